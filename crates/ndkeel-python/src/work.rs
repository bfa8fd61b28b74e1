//! The two ways into ndkeel: with the GIL for what is brief, and without it for the rest.
//!
//! Either turns a panic into a `RuntimeError`. A `fork` waits for the work that runs without the GIL,
//! so that the child inherits no lock or borrow from a thread that it does not have.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};

use ndkeel::{Result, Runtime};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::errors::{Failure, Outcome};

/// Up to this many elements an op keeps the GIL, as getting it back can take 5 ms.
pub(crate) const FEW: usize = 4096;

/// How many threads are at work without the GIL.
static AT_WORK: AtomicUsize = AtomicUsize::new(0);
static HAS_DRIVER: AtomicBool = AtomicBool::new(false);
/// Whether this is a forked child, and the GPU's driver its parent's.
static LOST_DRIVER: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_AT_WORK: Cell<bool> = const { Cell::new(false) };
}

/// Runs `body` with the GIL.
#[inline(always)]
pub(crate) fn briefly<T>(body: impl FnOnce() -> Result<T>) -> Outcome<T> {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(result) => Ok(result?),
        Err(panic) => Err(panicked(&*panic)),
    }
}

#[cold]
fn panicked(panic: &(dyn std::any::Any + Send)) -> Failure {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    PyRuntimeError::new_err(format!("ndkeel panicked, which is a bug: {text}")).into()
}

/// Runs `body` without the GIL. It may not call Python.
pub(crate) fn released<T: Send>(
    py: Python<'_>,
    body: impl FnOnce() -> Result<T> + Send,
) -> Outcome<T> {
    // Counted with the GIL, which a thread that forks holds.
    AT_WORK.fetch_add(1, SeqCst);
    py.detach(|| {
        IS_AT_WORK.set(true);
        let outcome = briefly(body);
        IS_AT_WORK.set(false);
        AT_WORK.fetch_sub(1, SeqCst);
        outcome
    })
}

/// Runs ops of any size on a runtime. Recording them is brief.
pub(crate) fn work<T: Send>(
    py: Python<'_>,
    runtime: &Runtime,
    body: impl FnOnce() -> Result<T> + Send,
) -> Outcome<T> {
    if !runtime.context().is_host() {
        use_driver()?;
    }
    if Runtime::is_recording() { briefly(body) } else { released(py, body) }
}

/// [`work`], which keeps the GIL if it is on the CPU and `is_small`. That is not asked in a recording.
#[inline(always)]
pub(crate) fn sized<T: Send>(
    py: Python<'_>,
    runtime: &Runtime,
    is_small: impl FnOnce() -> bool,
    body: impl FnOnce() -> Result<T> + Send,
) -> Outcome<T> {
    if runtime.context().is_host() && !Runtime::is_recording() && is_small() {
        return briefly(body);
    }
    work(py, runtime, body)
}

/// Comes before any use of a GPU. A driver's threads do not survive a fork, and a call would wait for them.
pub(crate) fn use_driver() -> PyResult<()> {
    HAS_DRIVER.store(true, Relaxed);
    if has_lost_driver() {
        return Err(PyRuntimeError::new_err(
            "a GPU cannot be used after a fork from a process that used one; \
             start processes with multiprocessing's 'spawn' or 'forkserver'",
        ));
    }
    Ok(())
}

#[inline]
pub(crate) fn has_lost_driver() -> bool {
    LOST_DRIVER.load(Relaxed)
}

/// PyO3 fills a lazy static, as of `intern!`, without the GIL. A child that is forked meanwhile would
/// wait for it for ever. So this crate has none that outlasts the import, and fills PyO3's own here.
pub(crate) fn watch_forks(py: Python<'_>) -> PyResult<()> {
    let class = py.get_type::<pyo3::panic::PanicException>();
    class.name().and(class.qualname())?;
    let _ = pyo3::types::PyList::empty(py).try_iter()?.size_hint();
    #[cfg(unix)]
    {
        extern "C" fn before() {
            // A driver may fork to start a program, in the midst of the very work that this waits for.
            // SAFETY: any thread may ask, and one that is not Python's gets null.
            let is_pythons = !unsafe { pyo3::ffi::PyGILState_GetThisThreadState() }.is_null();
            while is_pythons && !IS_AT_WORK.get() && AT_WORK.load(SeqCst) > 0 {
                std::thread::sleep(std::time::Duration::from_micros(100));
            }
        }
        extern "C" fn in_child() {
            AT_WORK.store(0, SeqCst);
            LOST_DRIVER.store(HAS_DRIVER.load(Relaxed), Relaxed);
        }
        // SAFETY: the handlers take no lock, and Python never unloads a module.
        unsafe { libc::pthread_atfork(Some(before), None, Some(in_child)) };
    }
    Ok(())
}

/// Panics, so that a test can see what becomes of that.
#[pyfunction]
pub(crate) fn panic(py: Python<'_>) -> Outcome<()> {
    released(py, || panic!("on request"))
}
