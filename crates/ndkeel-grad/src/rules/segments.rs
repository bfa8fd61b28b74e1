//! The rules of the reductions of a ragged batch.

use ndkeel::{DType, Dim, Result, Tensor, ops::Reduction};

use super::{Call, Gradients};
use crate::shapes::{cast, dims, widened};

/// For each of `len` places, how many offsets lie at or before it: one more than its segment's number.
/// Those in no segment have 0, or the number of offsets.
pub(super) fn numbers(offsets: &Tensor, len: &Dim) -> Result<Tensor> {
    let starts = offsets.runtime().zeros(dims([&(len + 1)]), DType::I64)?;
    starts.in_place().index_add(offsets, 1, 0)?.narrow(0, 0, len)?.cumulative_sum(0)
}

pub(super) fn reduce(call: &Call<'_>, kind: Reduction, axis: usize) -> Result<Gradients> {
    let (x, offsets, g) = (call.wide(0)?, &call.inputs[1], widened(call.g)?);
    let mut margins = vec![[0; 2]; x.rank()];
    margins[axis] = [1; 2];
    let (axis, numbers) = (axis as i64, numbers(offsets, &x.extents()[axis])?);
    // Gives each place the element of its segment.
    let spread = |each: &Tensor, outside: f64| each.pad(&margins, outside)?.take(&numbers, axis);
    let among =
        |hits: Tensor| spread(&(&g / hits.segment_sum(offsets, axis)?.maximum(1)?)?, 0.0)? * hits;
    call.each([&|| match kind {
        Reduction::Sum => spread(&g, 0.0),
        Reduction::Mean => among(call.rt.ones([], x.dtype())?.broadcast_to(x.extents())?),
        _ => among(cast(&x.equal(spread(&widened(call.y)?, f64::NAN)?)?, x.dtype())?),
    }])
}
