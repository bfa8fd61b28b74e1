//! The dtypes. There is one object for each, so they compare by identity.

use ndkeel_core::DTypeSet;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

/// The type of an array's elements, such as `ndkeel.float32`.
#[pyclass(frozen, module = "ndkeel")]
pub(crate) struct DType(pub(crate) ndkeel::DType);

#[pymethods]
impl DType {
    /// The name that NumPy uses.
    #[getter]
    fn name(&self) -> &'static str {
        self.0.name()
    }

    /// The bytes in one element.
    #[getter]
    fn itemsize(&self) -> usize {
        self.0.size()
    }

    /// 'b', 'i', 'u' or 'f', as in NumPy.
    #[getter]
    fn kind(&self) -> &'static str {
        match self.0 {
            ndkeel::DType::Bool => "b",
            dtype if dtype.is_float() => "f",
            dtype if dtype.is_signed() => "i",
            _ => "u",
        }
    }

    fn __str__(&self) -> &'static str {
        self.0.name()
    }

    fn __repr__(&self) -> String {
        format!("ndkeel.{}", self.0)
    }

    /// Pickle takes a name for that of a global.
    fn __reduce__(&self) -> &'static str {
        self.0.name()
    }
}

/// Every dtype, in the order of their codes.
#[pyfunction]
pub(crate) fn dtypes(py: Python<'_>) -> PyResult<&'static Vec<Py<DType>>> {
    static ALL: PyOnceLock<Vec<Py<DType>>> = PyOnceLock::new();
    ALL.get_or_try_init(py, || DTypeSet::ANY.iter().map(|it| Py::new(py, DType(it))).collect())
}

pub(crate) fn object(py: Python<'_>, dtype: ndkeel::DType) -> PyResult<&'static Py<DType>> {
    Ok(&dtypes(py)?[usize::from(dtype.code())])
}
