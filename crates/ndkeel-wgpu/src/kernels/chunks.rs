//! Cuts the axis that a job sums over, so that each part can run as a job of its own.

use std::ops::Range;

use ndkeel_core::{Result, ensure};

use crate::lower::{Lowering, Operand, run_in_one_slab};

/// Each is a task or more, and has its own copy of the output.
const MOST_CHUNKS: usize = 1 << 16;
/// What [`Lowering::split`] may have to gather should take at most this share of a binding, which
/// leaves room for a job's other operands.
const GATHERED_SHARE: usize = 8;

/// An operand, the axis to cut, and how many elements at each place along it cannot be parted.
pub(super) type Along<'a> = (&'a Operand, usize, usize);

/// Ranges of at most `longest` that cover the axis. They end where an operand passes from one slab
/// to the next, if that spares copying it. An empty axis gets one empty range.
pub(super) fn chunks(
    lowering: &Lowering<'_>,
    operands: &[Along<'_>],
    mut longest: usize,
) -> Result<Vec<Range<usize>>> {
    let (extent, room) = (operands[0].0.shape()[operands[0].1], gathered_bytes(lowering));
    let mut seamed = Vec::new();
    for &(operand, axis, width) in operands.iter().filter(|it| it.0.place().is_none()) {
        longest = longest.min(room / (width * operand.dtype().size()).max(1));
        let step = |axis: usize| operand.stride(axis).unsigned_abs();
        if step(axis) <= room && (0..operand.shape().len()).all(|other| step(other) <= step(axis)) {
            seamed.push((operand, axis));
        }
    }
    let count = extent.div_ceil(longest.max(1)).max(1);
    ensure!(count <= MOST_CHUNKS, Unsupported, "a sum of {extent} terms takes too many parts");
    // Parts of even length balance the work, and multiples of four keep vector loads aligned.
    let even = extent.div_ceil(count).next_multiple_of(4).min(longest.max(1));
    let (mut ranges, mut start) = (Vec::new(), 0);
    while start < extent || ranges.is_empty() {
        let mut len = even.min(extent - start);
        for &(operand, axis) in &seamed {
            len = len.min(run_in_one_slab(operand, axis, start)?);
        }
        ranges.push(start..start + len);
        start += len;
    }
    Ok(ranges)
}

pub(super) fn gathered_bytes(lowering: &Lowering<'_>) -> usize {
    lowering.capabilities().max_binding / GATHERED_SHARE
}
