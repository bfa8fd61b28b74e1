//! Steps that several composed ops take.

use ndkeel_core::{DType, Dim, Dims, Result};

use crate::{Tensor, recording};

/// What `derive` makes of `source` alone. If that is a constant, a plan does not repeat the work.
pub(super) fn derived(source: &Tensor, derive: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
    match recording::is_on() && source.block().is_frozen() && source.is_settled() {
        true => source.runtime().unrecorded(|| derive()?.freeze()),
        false => derive(),
    }
}

/// The sum of some terms, of which there is at least one.
pub(super) fn total(mut terms: impl Iterator<Item = Result<Tensor>>) -> Result<Tensor> {
    let first = terms.next().expect("there is a term")?;
    terms.try_fold(first, |sum, term| sum + term?)
}

/// `astype` that does not copy what has the dtype already.
pub(super) fn converted(x: Tensor, dtype: DType) -> Result<Tensor> {
    if x.dtype() == dtype { Ok(x) } else { x.astype(dtype) }
}

/// The extents of `x`, with `new` in place of those from `start` up to `end`.
pub(super) fn spliced(x: &Tensor, start: usize, end: usize, new: &[Dim]) -> Dims {
    let extents = x.extents();
    extents[..start].iter().chain(new).chain(&extents[end..]).cloned().collect()
}
