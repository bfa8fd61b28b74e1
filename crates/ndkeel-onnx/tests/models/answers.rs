//! Each sample at several shapes, on each device.

use ndkeel::{DType, Result, Runtime, Tensor};
use ndkeel_io::TensorFile;
use ndkeel_onnx::{Model, ModelFile, Port};

use crate::sample;

fn runtimes() -> Result<Vec<Runtime>> {
    let gpu =
        || ndkeel_testkit::present("gpu", Runtime::builder().device("gpu").strict(true).build());
    Ok([Runtime::cpu()?].into_iter().chain(cfg!(feature = "wgpu").then(gpu).flatten()).collect())
}

#[track_caller]
pub(crate) fn assert_close(got: &Tensor, wanted: &Tensor, what: &str) -> Result<()> {
    assert_eq!((got.dtype(), got.shape()), (wanted.dtype(), wanted.shape()), "{what}");
    let [a, b] = [got, wanted].map(|it| it.astype(DType::F32)?.to_vec::<f32>());
    let (a, b) = (a?, b?);
    let allowed = if got.dtype().is_float() {
        1e-5 * b.iter().fold(1.0f32, |most, it| most.max(it.abs()))
    } else {
        0.0
    };
    assert!(a.iter().zip(&b).all(|(a, b)| (a - b).abs() <= allowed), "{what}:\n{got}\n{wanted}");
    Ok(())
}

/// Checks every run of a sample. Gives how many plans each had needed by its end, and the last's.
fn check(rt: &Runtime, name: &str) -> Result<(Vec<usize>, String)> {
    let model = Model::open(rt, sample(&format!("{name}.onnx")))?;
    let (file, mut runs, mut explanation) =
        (TensorFile::open(sample(&format!("{name}.npz")))?, Vec::new(), String::new());
    for run in 0..file.names().len() / (model.inputs().len() + model.outputs().len()) {
        let tensors = model.inputs().map(|it| file.load(rt, &format!("{run}/{}", it.name())));
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        let inputs: Vec<_> = model.inputs().map(Port::name).zip(&tensors).collect();
        runs.push((model.run(&inputs)?, model.plans_recorded()));
        explanation = model.explain(&inputs)?;
    }
    assert!(!runs.is_empty());
    // Compared last, since later runs must leave earlier outputs alone.
    for (run, (outputs, _)) in runs.iter().enumerate() {
        for (output, got) in outputs.iter() {
            let key = format!("{run}/{output}");
            assert_close(got, &file.load(rt, &key)?, &format!("{name} {key} on {}", rt.device()))?;
        }
    }
    Ok((runs.iter().map(|it| it.1).collect(), explanation))
}

#[test]
fn one_plan_serves_every_shape_until_a_bound_is_passed() -> Result<()> {
    for rt in runtimes()? {
        let (plans, explanation) = check(&rt, "encoder")?;
        assert_eq!(plans, [1, 1, 1, 2, 2, 2]);
        assert!(
            ["layer_norm", "attention", "gelu"].iter().all(|it| explanation.contains(it)),
            "{explanation}"
        );
        assert!(
            !["softmax", "mean", "erf"].iter().any(|it| explanation.contains(it)),
            "{explanation}"
        );
    }
    Ok(())
}

#[test]
fn a_growing_cache_is_planned_rarely() -> Result<()> {
    for rt in runtimes()? {
        let (plans, _) = check(&rt, "decoder")?;
        assert!(plans[plans.len() - 1] <= plans.len() / 2, "{plans:?}");
    }
    Ok(())
}

#[test]
fn windows_cuts_control_flow_and_recurrences_agree() -> Result<()> {
    let names = ["images", "cuts", "control", "recurrent"];
    runtimes()?
        .iter()
        .try_for_each(|rt| names.iter().try_for_each(|name| check(rt, name).map(drop)))
}

#[test]
fn quantised_products_run_on_integer_kernels() -> Result<()> {
    for rt in runtimes()? {
        let (_, explanation) = check(&rt, "quantised")?;
        let count = |op: &str| explanation.lines().filter(|it| it.contains(op)).count();
        assert_eq!([count("integer_linear"), count("quantized_linear")], [3, 1], "{explanation}");
    }
    Ok(())
}

#[test]
#[allow(unsafe_code)]
fn external_data_is_read_or_mapped_and_large_inputs_are_not_kept_stale() -> Result<()> {
    let (rt, folder) = (Runtime::cpu()?, tempfile::tempdir().unwrap());
    let path = folder.path().join("model.onnx");
    std::fs::copy(sample("external.onnx"), &path).unwrap();
    std::fs::write(
        folder.path().join("weights.bin"),
        [9f32, 1.0, 2.0].map(f32::to_le_bytes).concat(),
    )
    .unwrap();
    // SAFETY: nothing else knows the folder.
    for file in [ModelFile::open(&path)?, unsafe { ModelFile::map(&path) }?] {
        let model = Model::load(&rt, file)?;
        // An input that fills its bound is used in place, and any other is copied.
        for (rows, value) in [(10_000, 1.0), (10_000, 2.0), (3, 3.0), (10_000, 4.0)] {
            let y = model.run(&[("x", &rt.full([rows, 2], value, DType::F32)?)])?;
            assert_eq!(y["y"].to_vec::<f32>()?, [value + 1.0, value + 2.0].repeat(rows));
        }
        assert_eq!(model.plans_recorded(), 1);
    }
    Ok(())
}
