//! The native half of the Python package: the array, calls on the catalogue, and replays.
//!
//! What a small op or a replay passes through is here. All else is in `python/ndkeel`.

mod array;
mod call;
mod device;
mod dtype;
mod elementwise;
mod errors;
mod exchange;
mod extent;
mod files;
mod index;
mod linalg;
mod onnx;
mod recording;
mod replay;
mod training;
mod tree;
mod values;
mod work;

use pyo3::prelude::*;

/// A function of the package's Python half.
fn python<'py>(py: Python<'py>, module: &str, name: &str) -> PyResult<Bound<'py, PyAny>> {
    let loaded = py.import("ndkeel")?;
    loaded.getattr(module)?.getattr(name)
}

#[pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        array::Array,
        call::{assign, call, catalogue, may_share_memory, reinterpret, transfer},
        device::{Device, default_device, devices, seed, synchronize},
        dtype::{DType, dtypes},
        elementwise::elementwise,
        errors::RecordingError,
        exchange::{from_buffer, from_capsule, to_capsule},
        extent::Extent,
        files::{File, as_quantized, blocks, freeze, save},
        linalg::{LinAlgError, decompose},
        onnx::Model,
        recording::{is_recording, run_recorded},
        replay::Replay,
        training::{
            Optimizer, batch_norm, clip_norm, cross_entropy, custom_gradient, differentiate,
            dropout, recompute, stop_gradient,
        },
        tree::{flatten, rebuild},
        values::{from_bytes, from_lists, text, to_bytes, to_list},
        work::panic,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::work::watch_forks(module.py())?;
        module.add("version", env!("CARGO_PKG_VERSION"))
    }
}
