//! The elementwise ops.

use ndkeel_core::{DType, Extent, Result, error};

use super::row::*;
use super::{Resolved, Type, alike, broadcast, dtype_at, gives, stretches};
use crate::formula::Formula;
use crate::{Action, Args, Op};

rows! {
    /// `x1` where the condition is true, else `x2`.
    Ternary 0 WHERE "where": BOOL, select,
        [param("condition", Tensor), param("x1", Operand), param("x2", Operand)];

    /// Converts. Floats truncate and saturate to integers, with NaN giving 0; integers wrap.
    Cast 0 ASTYPE "astype": ANY, astype, [X, param("dtype", Kind::DType)];
    /// The same values in memory of their own.
    Cast 1 COPY "copy": ANY, copy, [param("x", Operand)];
}

/// The commonest call, a formula of operands that broadcast to the first, without the general checks.
#[inline(always)]
pub(super) fn same_types(op: Op, inputs: &[Type<'_>], args: Args<'_>) -> Option<Resolved> {
    let (formula, (first, rest)) = (Formula::of(op)?, inputs.split_first()?);
    let fits = |input: &Type<'_>| input.dtype == first.dtype && stretches(input.shape, first.shape);
    let takes = formula.entry().dtypes.contains(first.dtype) && formula.arity() == inputs.len();
    (takes && args.is_empty() && rest.iter().all(fits)).then(|| Resolved {
        dtype: if formula.is_test() { DType::Bool } else { first.dtype },
        shape: first.shape.into(),
        action: Action::Map(formula),
    })
}

pub(crate) fn map<E: Extent>(op: Op, inputs: &[Type<'_, E>], _: Args<'_>) -> Result<Resolved<E>> {
    let formula = Formula::of(op).ok_or_else(|| error!(NotFound, "the op has no formula"))?;
    // Beside half precision, a number keeps float32's. The job widens, computes and rounds once.
    if let Some(half) = inputs.iter().map(|it| it.dtype).find(|it| it.compute() != *it) {
        let is_number = |it: &Type<'_, E>| it.dtype == DType::F32 && it.shape.is_empty();
        let fits = inputs.iter().all(|it| it.dtype == half || is_number(it));
        if fits && !formula.is_test() && inputs.iter().any(is_number) {
            return gives(half, broadcast(inputs)?, Action::Chain);
        }
    }
    let dtype = alike(inputs)?;
    let dtype = if formula.is_test() { DType::Bool } else { dtype };
    gives(dtype, broadcast(inputs)?, Action::Map(formula))
}

fn select<E: Extent>(_: Op, inputs: &[Type<'_, E>], _: Args<'_>) -> Result<Resolved<E>> {
    gives(alike(&inputs[1..])?, broadcast(inputs)?, Action::Select)
}

fn astype<E: Extent>(_: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    gives(dtype_at(args, 0)?, inputs[0].shape, Action::Cast)
}

fn copy<E: Extent>(_: Op, inputs: &[Type<'_, E>], _: Args<'_>) -> Result<Resolved<E>> {
    gives(inputs[0].dtype, inputs[0].shape, Action::Cast)
}
