//! Any bytes as an ONNX model: it is refused, or it runs on small inputs to an answer or an error.
#![no_main]

use std::sync::LazyLock;

use ndkeel::{DType, Result, Runtime};
use ndkeel_onnx::{Axis, Model, ModelFile, Port};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Runtime::builder().device("cpu").threads(1).memory_limit(1 << 22).build().unwrap()
});

fn run(file: ModelFile) -> Result<()> {
    // A loop that never ends is a valid model.
    let has_loop = file.to_string().contains("Loop");
    let model = Model::load(&RUNTIME, file)?;
    for free in [2, 5].into_iter().filter(|_| !has_loop) {
        let extent = |axis: &Axis| if let Axis::Fixed(extent) = axis { *extent } else { free };
        let input = |port: &Port| {
            let shape: Vec<_> = port.axes().unwrap_or_default().iter().map(extent).collect();
            RUNTIME.ones(shape, port.dtype().unwrap_or(DType::F32))
        };
        let tensors = model.inputs().map(input).collect::<Result<Vec<_>>>()?;
        model.run(&model.inputs().map(Port::name).zip(&tensors).collect::<Vec<_>>())?;
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = ModelFile::from_bytes(bytes.to_vec()).and_then(run);
});
