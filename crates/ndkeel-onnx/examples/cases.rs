//! Runs the cases that `cargo xtask onnx` has written: `cases FOLDER DEVICE [FILTER]`. Each is a pass
//! or a refusal, or it fails the command.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;

use ndkeel::{DType, ErrorKind, Runtime, Scalar, Tensor};
use ndkeel_io::TensorFile;
use ndkeel_onnx::{Model, ModelFile};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PASSED: &str = "passed";
const WRONG: &str = "wrong";
const REFUSED: &str = "refused";
const OTHER_DTYPES: &str = "refused for dtypes that ndkeel lacks";
/// The expected values are one generator's, so only the dtype and the shape can be checked.
const RANDOM: &str = "random";

const ROUNDING: &str = "off by rounding";

/// Cases whose tolerance is below the rounding error of their own expected values, each with an
/// absolute one that is not. They do not count as passed.
const ROUNDED: [(&str, f64); 3] = [
    // The exact 0 is expected as 1.9e-7.
    ("test_dft_inverse", 1e-5),
    ("test_dft_inverse_opset19", 1e-5),
    // Float16 is rounded at other steps, which differs by two units in the last place.
    ("test_attention_4d_causal_fp16_expanded", 1e-3),
];

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [folder, device, filter @ ..] = &arguments[..] else {
        return Err("usage: cases FOLDER DEVICE [FILTER]".into());
    };
    let rt = Runtime::builder().device(device).strict(true).build()?;
    let mut paths =
        std::fs::read_dir(folder)?.map(|it| Ok(it?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|it| it.extension().is_some_and(|it| it == "onnx"));
    paths.sort();
    let mut counts = BTreeMap::<_, usize>::new();
    for path in paths {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        if filter.iter().all(|it| name.contains(it)) {
            let (verdict, cause) =
                judge(&rt, &path).unwrap_or_else(|error| (WRONG, error.to_string()));
            *counts.entry(verdict).or_default() += 1;
            if !cause.is_empty() {
                println!("{verdict} {name}: {cause}");
            }
        }
    }
    let summary: Vec<_> =
        counts.iter().map(|(verdict, count)| format!("{count} {verdict}")).collect();
    println!("{}: {}", rt.description(), summary.join(", "));
    if counts.contains_key(WRONG) { Err("some answers are wrong".into()) } else { Ok(()) }
}

fn judge(rt: &Runtime, path: &Path) -> Result<(&'static str, String)> {
    let (file, data) =
        (ModelFile::from_bytes(std::fs::read(path)?)?, path.with_extension("safetensors"));
    let is_random = ["Bernoulli", "Random"].iter().any(|it| file.to_string().contains(it));
    let model = Model::load(rt, file);
    if !data.exists() {
        return model
            .map_or(Ok((OTHER_DTYPES, String::new())), |_| Err("it was not refused".into()));
    }
    let data = TensorFile::open(data)?;
    let outputs = model.and_then(|model| {
        let tensors = (0..model.inputs().len()).map(|n| data.load(rt, &format!("in{n}")));
        let tensors = tensors.collect::<ndkeel::Result<Vec<_>>>()?;
        model.run(&model.inputs().map(|it| it.name()).zip(&tensors).collect::<Vec<_>>())
    });
    let outputs = match outputs {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            return Ok((REFUSED, error.to_string()));
        }
        outputs => outputs?,
    };
    let tolerance = |key| data.metadata(key).unwrap_or_default().parse();
    for (n, (name, got)) in outputs.iter().enumerate() {
        let wanted = data.load(rt, &format!("out{n}"))?;
        if (got.dtype(), got.shape()) != (wanted.dtype(), wanted.shape()) {
            return Err(format!("{name} is {got:?}, not {wanted:?}").into());
        }
        let (rtol, atol) = (tolerance("rtol")?, tolerance("atol")?);
        if let (false, Err(difference)) = (is_random, compare(got, &wanted, [rtol, atol])) {
            let wider = ROUNDED.iter().find(|it| path.file_stem() == Some(it.0.as_ref()));
            let cause = format!("{name}: {difference}");
            return match wider.is_some_and(|it| compare(got, &wanted, [rtol, it.1]).is_ok()) {
                true => Ok((ROUNDING, cause)),
                false => Err(cause.into()),
            };
        }
    }
    Ok((if is_random { RANDOM } else { PASSED }, String::new()))
}

fn compare(got: &Tensor, wanted: &Tensor, [rtol, atol]: [f64; 2]) -> Result<()> {
    let (dtype, got, wanted): (DType, _, _) = (got.dtype(), got.to_bytes()?, wanted.to_bytes()?);
    for (n, (got, wanted)) in
        Scalar::decode(dtype, &got).zip(Scalar::decode(dtype, &wanted)).enumerate()
    {
        let (a, b) = (got.to_f64(), wanted.to_f64());
        let is_close =
            a.is_nan() && b.is_nan() || b.is_finite() && (a - b).abs() <= atol + rtol * b.abs();
        if !(got == wanted || dtype.is_float() && is_close) {
            return Err(format!("element {n} of {dtype} is {got}, not {wanted}").into());
        }
    }
    Ok(())
}
