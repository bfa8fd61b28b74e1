//! The array, with its attributes and operators. `_methods.py` adds the methods that need no speed.
#![allow(unsafe_code)]
// The code that PyO3 generates is reported as ours when it comes out of a macro of ours.
#![allow(unsafe_op_in_unsafe_fn)]

use std::ffi::c_int;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ndkeel::{Op, Runtime, Tensor};
use pyo3::basic::CompareOp;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyTuple};

use crate::device::Device;
use crate::dtype::{self, DType};
use crate::elementwise::{Caller, apply};
use crate::errors::Outcome;
use crate::extent::Size;
use crate::{exchange, index, values, work};

/// An array of the Python array standard. `ndkeel.asarray` and its kin make one.
///
/// As in NumPy, a slice is a view: a write through one shows in all.
#[pyclass(frozen, weakref, module = "ndkeel")]
pub(crate) struct Array(pub(crate) Tensor, AtomicU64);

impl Array {
    #[inline]
    pub(crate) fn of(tensor: Tensor) -> Self {
        Self(tensor, AtomicU64::new(0))
    }

    /// A hash of its device, dtype, shape and strides, which a compiled function asks for at each
    /// call. Binding checks those itself, so a collision is an error and never a wrong result.
    pub(crate) fn kind(&self) -> u64 {
        if self.1.load(Relaxed) == 0 {
            let (layout, mut hasher) = (self.0.layout(), ahash::AHasher::default());
            (self.0.device(), self.0.dtype(), layout.shape()).hash(&mut hasher);
            layout.view().steps().for_each(|step| step.hash(&mut hasher));
            self.1.store(hasher.finish(), Relaxed);
        }
        self.1.load(Relaxed)
    }
}

impl Drop for Array {
    #[inline]
    fn drop(&mut self) {
        // Giving the memory back would call a driver that is the parent's.
        if work::has_lost_driver() && !self.0.runtime().context().is_host() {
            std::mem::forget(self.0.clone());
        }
    }
}

/// The tensor of an argument that is an [`Array`].
pub(crate) struct Given(pub(crate) Tensor);

impl FromPyObject<'_, '_> for Given {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(object.cast::<Array>()?.get().0.clone()))
    }
}

impl AsRef<Tensor> for Given {
    fn as_ref(&self) -> &Tensor {
        &self.0
    }
}

pub(crate) fn arrays(tensors: impl IntoIterator<Item = Tensor>) -> Vec<Array> {
    tensors.into_iter().map(Array::of).collect()
}

type Object<'py> = Bound<'py, PyAny>;

#[inline(always)]
fn binary<'py>(op: Op, left: &Object<'py>, right: &Object<'py>) -> Outcome<Object<'py>> {
    apply(op, [left, right], Caller::Operator)
}

fn no_modulus(modulus: &Object<'_>) -> PyResult<()> {
    if modulus.is_none() { Ok(()) } else { Err(PyTypeError::new_err("pow takes no modulus")) }
}

/// PyO3 takes one block of methods, so the table of operators has to make all of it.
macro_rules! methods {
    ($($op:ident: $plain:ident $reflected:ident $in_place:ident;)*) => {
        #[pymethods]
        impl Array {
            /// The type of its elements.
            #[getter]
            fn dtype(&self, py: Python<'_>) -> PyResult<&'static Py<DType>> {
                dtype::object(py, self.0.dtype())
            }

            /// The device that it is on.
            #[getter]
            fn device(&self) -> Device {
                Device(self.0.runtime().clone())
            }

            /// The number of axes.
            #[getter]
            fn ndim(&self) -> usize {
                self.0.rank()
            }

            /// The extent along each axis. In a compiled function, a free axis has an `Extent`.
            #[getter]
            fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
                match Runtime::is_recording() {
                    true => PyTuple::new(py, self.0.extents().iter().cloned().map(Size)),
                    false => PyTuple::new(py, self.0.shape().iter()),
                }
            }

            /// The number of elements.
            #[getter]
            fn size(&self) -> Size {
                Size(self.0.extents().product())
            }

            /// The name of its block format if it is a quantised weight, else None.
            #[getter]
            fn format(&self) -> Option<String> {
                self.0.format().map(|format| format.to_string())
            }

            /// Whether it is read-only.
            #[getter]
            fn frozen(&self) -> bool {
                self.0.block().is_frozen()
            }

            /// The only element, as a Python number.
            fn item<'py>(&self, py: Python<'py>) -> Outcome<Object<'py>> {
                values::item(py, &self.0)
            }

            fn __bool__(&self, py: Python<'_>) -> PyResult<bool> {
                self.item(py)?.is_truthy()
            }

            fn __int__<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
                py.get_type::<PyInt>().call1((values::scalar(py, &self.0)?,))
            }

            fn __float__<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
                py.get_type::<PyFloat>().call1((values::scalar(py, &self.0)?,))
            }

            fn __index__<'py>(&self, py: Python<'py>) -> Outcome<Object<'py>> {
                if !self.0.dtype().is_integer() {
                    return Err(PyTypeError::new_err("only an integer array is an index").into());
                }
                values::scalar(py, &self.0)
            }

            fn __getitem__<'py>(this: &Bound<'py, Self>, key: &Object<'py>) -> Outcome<Object<'py>> {
                index::get(this, key)
            }

            fn __setitem__(this: &Bound<'_, Self>, key: &Object<'_>, value: &Object<'_>) -> Outcome<()> {
                index::set(this, key, value)
            }

            unsafe fn __getbuffer__(
                this: Bound<'_, Self>,
                view: *mut pyo3::ffi::Py_buffer,
                flags: c_int,
            ) -> PyResult<()> {
                // SAFETY: Python gives a view to fill.
                unsafe { exchange::fill_buffer(this, view, flags) }
            }

            unsafe fn __releasebuffer__(&self, view: *mut pyo3::ffi::Py_buffer) {
                // SAFETY: Python gives back each view that was filled, once.
                unsafe { exchange::release_buffer(view) }
            }

            fn __richcmp__<'py>(
                this: &Bound<'py, Self>,
                other: &Object<'py>,
                op: CompareOp,
            ) -> Outcome<Object<'py>> {
                let op = match op {
                    CompareOp::Lt => Op::LESS,
                    CompareOp::Le => Op::LESS_EQUAL,
                    CompareOp::Eq => Op::EQUAL,
                    CompareOp::Ne => Op::NOT_EQUAL,
                    CompareOp::Gt => Op::GREATER,
                    CompareOp::Ge => Op::GREATER_EQUAL,
                };
                binary(op, this, other)
            }

            fn __neg__<'py>(this: &Bound<'py, Self>) -> Outcome<Object<'py>> {
                apply(Op::NEGATIVE, [this], Caller::Function)
            }

            fn __abs__<'py>(this: &Bound<'py, Self>) -> Outcome<Object<'py>> {
                apply(Op::ABS, [this], Caller::Function)
            }

            fn __invert__<'py>(this: &Bound<'py, Self>) -> Outcome<Object<'py>> {
                apply(Op::BITWISE_INVERT, [this], Caller::Function)
            }

            fn __pow__<'py>(
                this: &Bound<'py, Self>,
                other: &Object<'py>,
                modulus: &Object<'py>,
            ) -> Outcome<Object<'py>> {
                no_modulus(modulus)?;
                let is_two = other.cast_exact::<PyInt>().is_ok_and(|power| *power == 2);
                if is_two && this.get().0.dtype() != ndkeel::DType::Bool {
                    return apply(Op::SQUARE, [this], Caller::Function);
                }
                binary(Op::POW, this, other)
            }

            fn __rpow__<'py>(
                this: &Bound<'py, Self>,
                other: &Object<'py>,
                modulus: &Object<'py>,
            ) -> Outcome<Object<'py>> {
                no_modulus(modulus)?;
                binary(Op::POW, other, this)
            }

            fn __ipow__<'py>(
                this: &Bound<'py, Self>,
                other: &Object<'py>,
                _modulus: &Object<'py>,
            ) -> Outcome<()> {
                apply(Op::POW, [this, other], Caller::InPlace).map(drop)
            }

            $(
                fn $plain<'py>(this: &Bound<'py, Self>, other: &Object<'py>) -> Outcome<Object<'py>> {
                    binary(Op::$op, this, other)
                }

                fn $reflected<'py>(this: &Bound<'py, Self>, other: &Object<'py>) -> Outcome<Object<'py>> {
                    binary(Op::$op, other, this)
                }

                fn $in_place<'py>(this: &Bound<'py, Self>, other: &Object<'py>) -> Outcome<()> {
                    apply(Op::$op, [this, other], Caller::InPlace).map(drop)
                }
            )*
        }
    };
}

methods! {
    ADD: __add__ __radd__ __iadd__;
    SUBTRACT: __sub__ __rsub__ __isub__;
    MULTIPLY: __mul__ __rmul__ __imul__;
    DIVIDE: __truediv__ __rtruediv__ __itruediv__;
    FLOOR_DIVIDE: __floordiv__ __rfloordiv__ __ifloordiv__;
    REMAINDER: __mod__ __rmod__ __imod__;
    MATMUL: __matmul__ __rmatmul__ __imatmul__;
    BITWISE_AND: __and__ __rand__ __iand__;
    BITWISE_OR: __or__ __ror__ __ior__;
    BITWISE_XOR: __xor__ __rxor__ __ixor__;
    BITWISE_LEFT_SHIFT: __lshift__ __rlshift__ __ilshift__;
    BITWISE_RIGHT_SHIFT: __rshift__ __rrshift__ __irshift__;
}
