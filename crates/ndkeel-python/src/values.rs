//! Elements from and to Python's numbers, lists, bytes and text.

use ndkeel::{Runtime, Scalar, Tensor};
use ndkeel_core::{MAX_RANK, error};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyMemoryError, PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt, PyList, PyTuple};

use crate::array::{Array, Given};
use crate::device;
use crate::dtype::DType;
use crate::elementwise::number;
use crate::errors::{Outcome, RecordingError};
use crate::work::{FEW, sized, work};

pub(crate) fn ensure_readable() -> PyResult<()> {
    if !Runtime::is_recording() {
        return Ok(());
    }
    Err(RecordingError::new_err(
        "a compiled or differentiated function is recorded before its arrays have values, so its Python \
         code cannot branch on one or read one; choose with ndkeel.where, or do this outside the function",
    ))
}

fn read(py: Python<'_>, x: &Tensor) -> Outcome<Vec<u8>> {
    ensure_readable()?;
    sized(py, x.runtime(), || x.len() <= FEW, || x.to_bytes())
}

fn object(py: Python<'_>, number: Scalar) -> PyResult<Bound<'_, PyAny>> {
    match number {
        Scalar::Bool(flag) => flag.into_bound_py_any(py),
        Scalar::Int(number) => number.into_bound_py_any(py),
        Scalar::UInt(number) => number.into_bound_py_any(py),
        _ => number.to_f64().into_bound_py_any(py),
    }
}

pub(crate) fn item<'py>(py: Python<'py>, x: &Tensor) -> Outcome<Bound<'py, PyAny>> {
    ensure_readable()?;
    let len = x.len();
    if len != 1 {
        let remedy = "for a truth value, use ndkeel.any or ndkeel.all";
        return Err(error!(Shape, "an array of {len} elements is not one number; {remedy}").into());
    }
    let number = Scalar::decode(x.dtype(), &read(py, x)?).next();
    Ok(object(py, number.expect("there is one element"))?)
}

/// The element of an array that has no axes.
pub(crate) fn scalar<'py>(py: Python<'py>, x: &Tensor) -> Outcome<Bound<'py, PyAny>> {
    if x.rank() > 0 {
        return Err(PyTypeError::new_err("only an array with no axes converts to a number").into());
    }
    item(py, x)
}

/// The elements in row-major order, in one list.
#[pyfunction]
pub(crate) fn to_list(py: Python<'_>, x: Given) -> Outcome<Bound<'_, PyList>> {
    let (bytes, list) = (read(py, &x.0)?, PyList::empty(py));
    Scalar::decode(x.0.dtype(), &bytes).try_for_each(|it| list.append(object(py, it)?))?;
    Ok(list)
}

/// The elements in row-major order, little-endian.
#[pyfunction]
pub(crate) fn to_bytes(py: Python<'_>, x: Given) -> Outcome<Bound<'_, PyBytes>> {
    let bytes = read(py, &x.0)?;
    Ok(PyBytes::new_with(py, bytes.len(), |room| {
        room.copy_from_slice(&bytes);
        Ok(())
    })?)
}

/// The inverse of `to_bytes`.
#[pyfunction]
pub(crate) fn from_bytes(
    bytes: &[u8],
    dtype: &DType,
    shape: Vec<usize>,
    device: &Bound<'_, PyAny>,
) -> Outcome<Array> {
    let runtime = device::runtime(Some(device))?;
    work(device.py(), &runtime, || runtime.from_bytes(dtype.0, &shape[..], bytes)).map(Array::of)
}

/// The elements as NumPy's `str` has them, or as its `repr` does.
#[pyfunction]
pub(crate) fn text(py: Python<'_>, x: Given, is_repr: bool) -> Outcome<String> {
    work(py, x.0.runtime(), || if is_repr { x.0.to_repr() } else { x.0.to_text() })
}

/// The numbers of nested lists.
#[derive(Default)]
struct Nest {
    shape: Vec<usize>,
    numbers: Vec<Scalar>,
    /// The depth of the numbers, once one has been seen.
    rank: Option<usize>,
    /// Whether an integer is beyond 64 bits, and so is among the numbers as a float.
    is_vast: bool,
}

impl Nest {
    /// False if it meets anything but a list, a tuple or a number.
    fn add(&mut self, object: &Bound<'_, PyAny>, depth: usize) -> PyResult<bool> {
        let ragged = || PyValueError::new_err("the lists of one level differ in length");
        if !(object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>()) {
            let number = match number(object) {
                Some(number) => number,
                None if object.is_instance_of::<PyInt>() => {
                    self.is_vast = true;
                    Scalar::Float(object.extract()?)
                }
                None => return Ok(false),
            };
            if *self.rank.get_or_insert(self.shape.len()) != depth {
                return Err(ragged());
            }
            self.numbers.try_reserve(1).map_err(|it| PyMemoryError::new_err(it.to_string()))?;
            self.numbers.push(number);
            return Ok(true);
        }
        if depth == MAX_RANK {
            return Err(PyValueError::new_err(format!("lists nest deeper than {MAX_RANK}")));
        }
        if depth == self.shape.len() && self.rank.is_none() {
            self.shape.push(object.len()?);
        }
        if self.shape.get(depth) != Some(&object.len()?) {
            return Err(ragged());
        }
        for item in object.try_iter()? {
            if !self.add(&item?, depth + 1)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// As in NumPy: bool, else int64, else uint64 where only that fits, else a float.
    fn dtype(&self, float: ndkeel::DType) -> PyResult<ndkeel::DType> {
        let any = |test: fn(&Scalar) -> bool| self.numbers.iter().any(test);
        if self.is_vast {
            return Err(PyOverflowError::new_err(
                "an integer is beyond 64 bits; name a float dtype",
            ));
        }
        Ok(if self.numbers.is_empty() || any(|it| matches!(it, Scalar::Float(_))) {
            float
        } else if any(|it| matches!(it, Scalar::UInt(_))) {
            if any(|it| matches!(it, Scalar::Int(..0))) { float } else { ndkeel::DType::U64 }
        } else if any(|it| matches!(it, Scalar::Int(_))) {
            ndkeel::DType::I64
        } else {
            ndkeel::DType::Bool
        })
    }
}

/// An array of a number or of nested lists of them. None if they hold anything else.
#[pyfunction]
pub(crate) fn from_lists(
    lists: &Bound<'_, PyAny>,
    dtype: Option<PyRef<'_, DType>>,
    float: &DType,
    device: &Bound<'_, PyAny>,
) -> Outcome<Option<Array>> {
    let (mut nest, runtime) = (Nest::default(), device::runtime(Some(device))?);
    if !nest.add(lists, 0)? {
        return Ok(None);
    }
    let dtype = dtype.map_or_else(|| nest.dtype(float.0), |it| Ok(it.0))?;
    let mut bytes = Vec::with_capacity(nest.numbers.len() * dtype.size());
    for &number in &nest.numbers {
        let whole = match number {
            Scalar::Float(real) if dtype.is_integer() && real.is_nan() => {
                return Err(error!(Argument, "{dtype} cannot hold NaN").into());
            }
            Scalar::Float(real) if dtype.is_integer() => Scalar::Float(real.trunc()),
            other => other,
        };
        let bits = whole.to_bits_checked(dtype);
        let bits = bits.map_err(|error| PyOverflowError::new_err(error.to_string()))?;
        bytes.extend_from_slice(&bits.to_le_bytes()[..dtype.size()]);
    }
    let make = || runtime.from_bytes(dtype, &nest.shape[..], &bytes);
    Ok(Some(Array::of(sized(lists.py(), &runtime, || nest.numbers.len() <= FEW, make)?)))
}
