//! Models and inputs that get an error.

use ndkeel::{DType, ErrorKind, Result, Runtime};
use ndkeel_onnx::{Axis, Model, Port};

use crate::sample;

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &[&str]) {
    let error = result.unwrap_err();
    assert!(
        error.kind() == kind && words.iter().all(|it| error.to_string().contains(it)),
        "{error:?}"
    );
}

#[test]
fn everything_that_is_missing_is_listed_at_once() -> Result<()> {
    let words = [
        "Frobnicate",
        "local.Twiddle",
        "Relu's attribute leak",
        "approximate = \"fast\"",
        "dtype string",
    ];
    assert_refused(
        Model::open(&Runtime::cpu()?, sample("missing.onnx")),
        ErrorKind::Unsupported,
        &words,
    );
    Ok(())
}

#[test]
fn functions_may_not_nest_or_multiply_without_end() -> Result<()> {
    let rt = Runtime::cpu()?;
    assert_refused(
        Model::open(&rt, sample("recursive.onnx")),
        ErrorKind::Format,
        &["deeper than 32"],
    );
    assert_refused(Model::open(&rt, sample("doubling.onnx")), ErrorKind::Format, &["more than"]);
    Ok(())
}

#[test]
fn external_data_stays_in_the_folder_and_in_its_file() -> Result<()> {
    let (rt, outer) = (Runtime::cpu()?, tempfile::tempdir().unwrap());
    let inner = outer.path().join("inner");
    std::fs::create_dir(&inner).unwrap();
    std::fs::write(outer.path().join("weights.bin"), [0; 12]).unwrap();
    let open = |name| {
        std::fs::copy(sample(name), inner.join(name))
            .map(|_| Model::open(&rt, inner.join(name)))
            .unwrap()
    };
    assert_refused(open("escaping.onnx"), ErrorKind::Format, &["leaves the model's folder"]);
    assert_refused(open("external.onnx"), ErrorKind::Io, &["weights.bin"]);
    std::fs::write(inner.join("weights.bin"), [0; 11]).unwrap();
    assert_refused(open("external.onnx"), ErrorKind::Format, &["truncated"]);
    #[cfg(unix)]
    {
        std::fs::remove_file(inner.join("weights.bin")).unwrap();
        std::os::unix::fs::symlink("../weights.bin", inner.join("weights.bin")).unwrap();
        assert_refused(open("external.onnx"), ErrorKind::Format, &["a link"]);
    }
    let bytes = std::fs::read(sample("external.onnx")).unwrap();
    assert_refused(Model::from_bytes(&rt, bytes), ErrorKind::Unsupported, &["no folder"]);
    Ok(())
}

#[test]
fn inputs_must_be_what_the_model_declares() -> Result<()> {
    let rt = Runtime::cpu()?;
    let (model, x) = (Model::open(&rt, sample("add.onnx"))?, rt.zeros([3, 2], DType::F32)?);
    assert_refused(model.run(&[]), ErrorKind::Argument, &["missing x", "x: float32[n, 2]"]);
    assert_refused(model.run(&[("x", &x), ("z", &x)]), ErrorKind::Argument, &["no input z"]);
    assert_refused(model.run(&[("x", &x.t()?)]), ErrorKind::Shape, &["float32[2, 3]"]);
    assert_refused(model.run(&[("x", &x.astype(DType::I64)?)]), ErrorKind::DType, &["int64"]);
    assert_refused(model.run(&[("x", &x.to(&Runtime::cpu()?)?)]), ErrorKind::DeviceMismatch, &[]);
    assert_refused(model.run(&[("x", &x)])?.get("z"), ErrorKind::NotFound, &["gives y"]);

    let encoder = Model::open(&rt, sample("encoder.onnx"))?;
    let (x, mask) = (rt.zeros([1, 12, 8], DType::F32)?, rt.zeros([1, 12], DType::F32)?);
    assert_refused(
        encoder.run(&[("x", &x), ("mask", &mask)]),
        ErrorKind::Shape,
        &["Add \"placed\"", "[11, 8]"],
    );
    Ok(())
}

#[test]
fn a_damaged_file_gives_an_answer_or_an_error() -> Result<()> {
    let rt = Runtime::builder().device("cpu").threads(1).memory_limit(1 << 24).build()?;
    let run = |bytes: Vec<u8>| {
        let model = Model::from_bytes(&rt, bytes)?;
        let extent = |axis: &Axis| if let Axis::Fixed(extent) = axis { *extent } else { 5 };
        let input = |port: &Port| {
            rt.ones(
                port.axes().unwrap_or_default().iter().map(extent).collect::<Vec<_>>(),
                port.dtype().unwrap_or(DType::F32),
            )
        };
        let tensors = model.inputs().map(input).collect::<Result<Vec<_>>>()?;
        model.run(&model.inputs().map(Port::name).zip(&tensors).collect::<Vec<_>>())
    };
    for name in ["encoder.onnx", "images.onnx", "cuts.onnx"] {
        let whole = std::fs::read(sample(name)).unwrap();
        run(whole.clone())?;
        let damage = rt.random_integers([300, 2], 0, 1 << 30, DType::I64)?.to_vec::<i64>()?;
        let mut refused = 0;
        for pair in damage.chunks(2) {
            let (mut bytes, at) = (whole.clone(), pair[0] as usize % whole.len());
            bytes[at] = pair[1] as u8;
            refused += usize::from(run(bytes).is_err());
            assert!(run(whole[..at / 2].to_vec()).is_err());
        }
        assert!((1..300).contains(&refused), "{name}: {refused}");
    }
    Ok(())
}
