//! The fast way to an op that takes only operands: arrays of one dtype, and numbers that it can hold.
//! Any other call goes to `_promotion.py`.

use ndkeel::ops::Args;
use ndkeel::{DType, Dim, Op, Operand, Scalar, Tensor};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyTuple};

use crate::array::Array;
use crate::call::may_share_foreign_memory;
use crate::errors::Outcome;
use crate::extent::Extent;
use crate::work::{FEW, sized};

/// What the op was written as.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Caller {
    Function,
    /// An operand that makes no array gives `NotImplemented`.
    Operator,
    /// The result goes into the first operand.
    InPlace,
}

#[derive(Clone, Copy)]
pub(crate) enum Input<'a> {
    Tensor(&'a Tensor),
    Number(Scalar),
    Extent(&'a Dim),
}

impl<'a> Input<'a> {
    #[inline(always)]
    pub(crate) fn of(object: &'a Bound<'_, PyAny>) -> Option<Self> {
        if let Ok(array) = object.cast_exact::<Array>() {
            return Some(Self::Tensor(&array.get().0));
        }
        if let Ok(extent) = object.cast_exact::<Extent>() {
            return Some(Self::Extent(&extent.get().dim));
        }
        number(object).map(Self::Number)
    }

    /// Whether it can stand beside arrays of `dtype` as it is.
    #[inline(always)]
    pub(crate) fn suits(self, dtype: DType) -> bool {
        match self {
            Self::Tensor(tensor) => tensor.dtype() == dtype,
            Self::Number(Scalar::Bool(_)) => true,
            Self::Number(Scalar::Float(_)) => dtype.is_float(),
            Self::Number(number) => dtype != DType::Bool && number.to_bits_checked(dtype).is_ok(),
            Self::Extent(_) => dtype != DType::Bool,
        }
    }

    #[inline(always)]
    fn tensor(self) -> Option<&'a Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    #[inline(always)]
    pub(crate) fn operand(&self) -> &dyn Operand {
        match self {
            Self::Tensor(tensor) => *tensor,
            Self::Number(number) => number,
            Self::Extent(dim) => *dim,
        }
    }
}

/// A Python bool, float, or int of 64 bits.
#[inline]
pub(crate) fn number(object: &Bound<'_, PyAny>) -> Option<Scalar> {
    if let Ok(real) = object.cast::<PyFloat>() {
        return Some(Scalar::Float(real.value()));
    }
    if let Ok(flag) = object.cast_exact::<PyBool>() {
        return Some(Scalar::Bool(flag.is_true()));
    }
    let whole = object.cast::<PyInt>().ok()?;
    whole.extract().map(Scalar::Int).or_else(|_| whole.extract().map(Scalar::UInt)).ok()
}

#[inline]
pub(crate) fn apply<'py, const N: usize>(
    op: Op,
    operands: [&Bound<'py, PyAny>; N],
    caller: Caller,
) -> Outcome<Bound<'py, PyAny>> {
    let py = operands[0].py();
    let Some((inputs, first)) = plain(op, operands, caller) else {
        return promoted(op, &operands, caller);
    };
    let (runtime, inputs) = (first.runtime(), &inputs);
    let is_small = || {
        // Operands of different sizes may broadcast to their product.
        let sizes = inputs.iter().filter_map(|it| it.tensor()).map(Tensor::len);
        sizes.fold(1, |all: usize, len| if len == all { all } else { all.saturating_mul(len) })
            <= FEW
    };
    if caller == Caller::InPlace {
        let write =
            || runtime.apply_into(first, op, &inputs.each_ref().map(Input::operand), Args::NONE);
        sized(py, runtime, is_small, write)?;
        return Ok(operands[0].clone());
    }
    let run = || runtime.apply(op, &inputs.each_ref().map(Input::operand), Args::NONE);
    Ok(Bound::new(py, Array::of(sized(py, runtime, is_small, run)?))?.into_any())
}

/// The inputs and the first array among them, if the op takes them as they are.
#[inline(always)]
fn plain<'a, const N: usize>(
    op: Op,
    operands: [&'a Bound<'_, PyAny>; N],
    caller: Caller,
) -> Option<([Input<'a>; N], &'a Tensor)> {
    let mut inputs = [Input::Number(Scalar::Bool(false)); N];
    for (input, operand) in inputs.iter_mut().zip(operands) {
        *input = Input::of(operand)?;
    }
    let (condition, values) = inputs.split_at(usize::from(op == Op::WHERE));
    let first = values.iter().find_map(|it| it.tensor())?;
    let takes = match condition {
        [condition] => condition.tensor()?.dtype() == DType::Bool,
        // The standard differs from the op at infinities.
        _ if op == Op::FLOOR_DIVIDE => first.dtype().is_integer(),
        _ => op.dtypes().contains(first.dtype()),
    };
    let is_shared =
        |it: &Input<'_>| it.tensor().is_some_and(|it| may_share_foreign_memory(first, it));
    let is_plain = takes
        && values.iter().all(|it| it.suits(first.dtype()))
        && inputs.iter().filter_map(|it| it.tensor()).all(|it| it.runtime() == first.runtime())
        && !(caller == Caller::InPlace && values.iter().any(is_shared));
    is_plain.then_some((inputs, first))
}

#[cold]
fn promoted<'py>(
    op: Op,
    operands: &[&Bound<'py, PyAny>],
    caller: Caller,
) -> Outcome<Bound<'py, PyAny>> {
    let py = operands[0].py();
    let name = match caller {
        Caller::Function => "apply",
        Caller::Operator => "operate",
        Caller::InPlace => "update",
    };
    Ok(crate::python(py, "_promotion", name)?.call1((op.name(), PyTuple::new(py, operands)?))?)
}

/// Applies the op with this code to one, two or three operands. None is never an operand.
#[pyfunction]
#[pyo3(signature = (code, a, b=None, c=None, /))]
pub(crate) fn elementwise<'py>(
    code: u64,
    a: &Bound<'py, PyAny>,
    b: Option<&Bound<'py, PyAny>>,
    c: Option<&Bound<'py, PyAny>>,
) -> Outcome<Bound<'py, PyAny>> {
    let op = Op::from_code(code).ok_or_else(|| PyTypeError::new_err("no op has this code"))?;
    match (op.params().len(), b, c) {
        (1, None, None) => apply(op, [a], Caller::Function),
        (2, Some(b), None) => apply(op, [a, b], Caller::Function),
        (3, Some(b), Some(c)) => apply(op, [a, b, c], Caller::Function),
        _ => {
            Err(PyTypeError::new_err(format!("{op}: expected an array or a number, not None"))
                .into())
        }
    }
}
