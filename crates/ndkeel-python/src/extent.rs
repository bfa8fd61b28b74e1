//! The extent of a free axis, as a compiled function sees it in a shape.

use std::hash::{DefaultHasher, Hash, Hasher};

use ndkeel::{Dim, Integer};
use pyo3::IntoPyObjectExt;
use pyo3::basic::CompareOp;
use pyo3::prelude::*;

use crate::device;
use crate::errors::{Outcome, RecordingError};

/// An integer that differs from call to call of a compiled function.
///
/// With `+`, `-`, `*` and `//` it makes others. It can be a size, a slice's bound or an operand.
#[pyclass(frozen, module = "ndkeel")]
pub(crate) struct Extent {
    pub(crate) dim: Dim,
    /// What sets it, if it is an axis's own.
    pub(crate) parameter: Option<Integer>,
}

/// An `int` or an [`Extent`].
pub(crate) struct Size(pub(crate) Dim);

impl FromPyObject<'_, '_> for Size {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match object.cast::<Extent>() {
            Ok(extent) => Ok(Self(extent.get().dim.clone())),
            Err(_) => object.extract::<i64>().map(|number| Self(number.into())),
        }
    }
}

impl<'py> IntoPyObject<'py> for Size {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        match self.0.fixed() {
            Some(number) => number.into_bound_py_any(py),
            None => Extent { dim: self.0, parameter: None }.into_bound_py_any(py),
        }
    }
}

impl Extent {
    fn varies(&self) -> PyErr {
        let (least, most) = self.dim.bounds();
        RecordingError::new_err(format!(
            "Python code cannot branch on or count with the extent of a free axis, which may be from \
             {least} to {most} at a later call; use x.shape as a size or an operand, or do not make the axis free"
        ))
    }
}

#[pymethods]
impl Extent {
    #[new]
    fn new(least: usize, most: usize) -> Outcome<Self> {
        let parameter = device::cpu()?.integer(least..=most)?;
        Ok(Self { dim: Dim::from(&parameter), parameter: Some(parameter) })
    }

    fn __add__(&self, other: Size) -> Size {
        Size(&self.dim + other.0)
    }

    fn __radd__(&self, other: Size) -> Size {
        Size(other.0 + &self.dim)
    }

    fn __sub__(&self, other: Size) -> Size {
        Size(&self.dim - other.0)
    }

    fn __rsub__(&self, other: Size) -> Size {
        Size(other.0 - &self.dim)
    }

    fn __mul__(&self, other: Size) -> Size {
        Size(&self.dim * other.0)
    }

    fn __rmul__(&self, other: Size) -> Size {
        Size(other.0 * &self.dim)
    }

    fn __floordiv__(&self, other: Size) -> Size {
        Size(&self.dim / other.0)
    }

    fn __rfloordiv__(&self, other: Size) -> Size {
        Size(other.0 / &self.dim)
    }

    fn __neg__(&self) -> Size {
        Size(&self.dim * -1)
    }

    /// It answers only if the answer is the same at every call.
    fn __richcmp__(&self, other: Size, op: CompareOp) -> PyResult<bool> {
        let (least, most) = (&self.dim - other.0).bounds();
        let answer = |difference: i64| op.matches(difference.cmp(&0));
        let is_settled = [most, 0.clamp(least, most)].iter().all(|&it| answer(it) == answer(least));
        if is_settled { Ok(answer(least)) } else { Err(self.varies()) }
    }

    fn __bool__(&self) -> PyResult<bool> {
        self.__richcmp__(Size(0.into()), CompareOp::Ne)
    }

    fn __index__(&self) -> PyResult<i64> {
        Err(self.varies())
    }

    fn __hash__(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.dim.hash(&mut hasher);
        hasher.finish()
    }

    fn __repr__(&self) -> String {
        self.dim.to_string()
    }
}
