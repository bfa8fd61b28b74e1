//! Rules of the elementwise ops.

use ndkeel_core::{DType, Result, error};

use super::{Resolved, Type, alike, broadcast, dtype_at, gives};
use crate::formula::Formula;
use crate::{Action, Args, Op};

/// The commonest call, a formula of operands that are alike or 0-d, without the general checks.
#[inline(always)]
pub(super) fn same_types(op: Op, inputs: &[Type<'_>], args: Args<'_>) -> Option<Resolved> {
    let (formula, (first, rest)) = (Formula::of(op)?, inputs.split_first()?);
    let fits = |input: &Type<'_>| {
        input.dtype == first.dtype && (input.shape.is_empty() || input.shape.iter().eq(first.shape))
    };
    let takes = formula.entry().dtypes.contains(first.dtype) && formula.arity() == inputs.len();
    (takes && args.is_empty() && rest.iter().all(fits)).then(|| Resolved {
        dtype: if formula.is_test() { DType::Bool } else { first.dtype },
        shape: first.shape.into(),
        action: Action::Map(formula),
    })
}

pub(crate) fn map(op: Op, inputs: &[Type<'_>], _: Args<'_>) -> Result<Resolved> {
    let formula = Formula::of(op).ok_or_else(|| error!(NotFound, "the op has no formula"))?;
    let dtype = alike(inputs)?;
    let dtype = if formula.is_test() { DType::Bool } else { dtype };
    gives(dtype, broadcast(inputs)?, Action::Map(formula))
}

pub(crate) fn select(_: Op, inputs: &[Type<'_>], _: Args<'_>) -> Result<Resolved> {
    gives(alike(&inputs[1..])?, broadcast(inputs)?, Action::Select)
}

pub(crate) fn astype(_: Op, inputs: &[Type<'_>], args: Args<'_>) -> Result<Resolved> {
    gives(dtype_at(args, 0)?, inputs[0].shape, Action::Cast)
}

pub(crate) fn copy(_: Op, inputs: &[Type<'_>], _: Args<'_>) -> Result<Resolved> {
    gives(inputs[0].dtype, inputs[0].shape, Action::Cast)
}
