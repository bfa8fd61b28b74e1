//! ndkeel's errors as exceptions of the usual classes, and exceptions on their way through ndkeel.

use std::cell::Cell;

use ndkeel::{Error, ErrorKind};
use pyo3::exceptions::{
    PyIndexError, PyKeyError, PyMemoryError, PyNotImplementedError, PyOSError, PyRuntimeError,
    PyTypeError, PyValueError,
};
use pyo3::prelude::*;

pyo3::create_exception!(
    ndkeel,
    RecordingError,
    PyRuntimeError,
    "A compiled or differentiated function did something that a replay could not repeat."
);

/// An exception, which `?` also makes of ndkeel's errors.
pub(crate) struct Failure(PyErr);

pub(crate) type Outcome<T> = Result<T, Failure>;

thread_local! {
    /// What a callback raised, while ndkeel unwinds with an error that stands for it.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// Calls Python from inside ndkeel. Its exception comes out on the other side unchanged.
pub(crate) fn callback<T>(call: impl FnOnce(Python<'_>) -> PyResult<T>) -> ndkeel::Result<T> {
    Python::attach(call).map_err(|raised| {
        RAISED.set(Some(raised));
        Error::new(ErrorKind::Argument, "a Python function raised an exception")
    })
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        use ErrorKind::*;
        let text = error.to_string();
        Self(RAISED.take().unwrap_or_else(|| match error.kind() {
            Shape | Argument | Overlap | ReadOnly | DeviceMismatch | Format => {
                PyValueError::new_err(text)
            }
            DType => PyTypeError::new_err(text),
            IndexOutOfRange => PyIndexError::new_err(text),
            OutOfMemory { .. } => PyMemoryError::new_err(text),
            Unsupported => PyNotImplementedError::new_err(text),
            Recording => RecordingError::new_err(text),
            NotFound => PyKeyError::new_err(text),
            // Given the number, Python picks a subclass such as `FileNotFoundError`.
            Io => match error_number(&text).filter(|_| cfg!(unix)) {
                Some(number) => PyOSError::new_err((number, text)),
                None => PyOSError::new_err(text),
            },
            _ => PyRuntimeError::new_err(text),
        }))
    }
}

fn error_number(text: &str) -> Option<i32> {
    text.rsplit_once("(os error ")?.1.split_once(')')?.0.parse().ok()
}

impl From<PyErr> for Failure {
    fn from(raised: PyErr) -> Self {
        Self(raised)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

/// The `TypeError` for an object of the wrong kind.
pub(crate) fn expected(wanted: &str, found: &Bound<'_, PyAny>) -> Failure {
    let name = found.get_type().name().map_or("this".into(), |name| name.to_string());
    PyTypeError::new_err(format!("expected {wanted}, not {name}")).into()
}
