//! Running a Python function as a recording.

use std::cell::RefCell;

use ndkeel::{Recording, Result, Runtime};
use pyo3::prelude::*;

use crate::device::Device;
use crate::errors::{Outcome, callback};
use crate::work::{briefly, use_driver, work};

thread_local! {
    static RUNTIME: RefCell<Option<Runtime>> = const { RefCell::new(None) };
}

/// The runtime on which this thread is recording.
pub(crate) fn runtime() -> Option<Runtime> {
    Runtime::is_recording().then(|| RUNTIME.with_borrow(Clone::clone)).flatten()
}

/// Records `ops`, which run on this thread and keep the GIL.
pub(crate) fn capture<T: Send>(
    runtime: &Runtime,
    ops: impl FnOnce() -> Result<T> + Send,
) -> Outcome<(Recording, T)> {
    if !runtime.context().is_host() {
        use_driver()?;
    }
    let before = RUNTIME.replace(Some(runtime.clone()));
    let outcome = briefly(|| runtime.capture(ops));
    RUNTIME.set(before);
    outcome
}

/// Whether this thread is inside a compiled or differentiated function.
#[pyfunction]
pub(crate) fn is_recording() -> bool {
    Runtime::is_recording()
}

/// Records a function and launches it once, unless there is a recording for it to join.
#[pyfunction]
pub(crate) fn run_recorded(
    py: Python<'_>,
    device: &Device,
    function: Py<PyAny>,
) -> Outcome<Py<PyAny>> {
    if Runtime::is_recording() {
        return Ok(function.call0(py)?);
    }
    let (recording, results) = capture(&device.0, || callback(|py| function.call0(py)))?;
    work(py, &device.0, || recording.plan()?.launch())?;
    Ok(results)
}
