//! The composed ops by name, against PyTorch's answers.

use ndkeel::{DType, Runtime};
use ndkeel_io::TensorFile;

use super::Shell;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/command/samples/composed.npz");

#[test]
fn each_gives_what_pytorch_does() -> ndkeel::Result<()> {
    let (shell, rt, file) = (Shell::new(), Runtime::cpu()?, TensorFile::open(SAMPLES)?);
    let (expressions, names): (Vec<_>, Vec<_>) = file.names().partition(|it| it.contains('('));
    let inputs: Vec<_> = names.iter().map(|name| format!("{name}={SAMPLES}:{name}")).collect();
    for expression in &expressions {
        shell.eval(
            &[expression, "-o", "y.npy"]
                .into_iter()
                .chain(inputs.iter().map(String::as_str))
                .collect::<Vec<_>>(),
        );
        let (got, wanted) =
            (ndkeel_io::load(&rt, shell.path("y.npy"))?, file.load(&rt, expression)?);
        assert_eq!((got.dtype(), got.shape()), (wanted.dtype(), wanted.shape()), "{expression}");
        let error = (got - wanted)?.astype(DType::F32)?.abs()?.max(..)?.item::<f32>()?;
        assert!(error < 1e-5, "{expression}: {error}");
    }
    let is_checked = |name| expressions.iter().any(|it| it.starts_with(&format!("{name}(")));
    assert!(ndkeel::Composed::all().all(|op| is_checked(op.name()) || op.name() == "multinomial"));
    Ok(())
}

#[test]
fn multinomial_follows_its_chances() {
    let shell = Shell::new();
    let share: f64 =
        shell.eval(&["mean(multinomial(asarray([3, 0, 1]), 40000, True)) / 2"]).parse().unwrap();
    assert!((share - 0.25).abs() < 0.01, "{share}");
    assert_eq!(shell.eval(&["sum(square(multinomial(asarray([0, 9, 1, 0, 1]), 3)))"]), "21");
}
