//! Any text as an expression: parsed, recorded, planned, launched and printed, or refused.
#![no_main]

#[allow(dead_code)]
#[path = "../../src/expression/mod.rs"]
mod expression;
#[path = "../../src/machine.rs"]
mod machine;

use std::sync::LazyLock;

use ndkeel::{DType, Runtime};

/// The limit keeps the work small too, except over a broadcast view.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Runtime::builder().device("cpu").threads(1).memory_limit(1 << 18).build().unwrap()
});

libfuzzer_sys::fuzz_target!(|source: &str| {
    let Ok(steps) = expression::parse(source) else { return };
    let counting = |shape: &[usize], dtype| {
        let values: Vec<_> = (0..shape.iter().product::<usize>() as i32).collect();
        RUNTIME.tensor(&values, shape).and_then(|tensor| tensor.astype(dtype)).unwrap()
    };
    let inputs = machine::Inputs::from([
        ("x", counting(&[3, 4], DType::F32)),
        ("x1", counting(&[4, 4], DType::F32)),
        ("x2", counting(&[4], DType::F32)),
        ("m", counting(&[1, 2, 4, 4], DType::F32)),
        ("i", counting(&[1, 3], DType::I32)),
    ]);
    let Ok((plan, result)) = RUNTIME.record(|| machine::run(&RUNTIME, &steps, &inputs)) else {
        return;
    };
    if !source.contains("broadcast_to") && plan.launch().is_ok() {
        assert!(!result.to_string().is_empty());
    }
});
