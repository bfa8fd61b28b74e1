//! Which bytes of its root block an array may touch.
//!
//! An array casts two shadows: the range of its addresses, and their range modulo a pitch. Arrays
//! that share a byte overlap in both, so a gap in either proves them disjoint. The first separates
//! the rows of a matrix, and the second its columns.

use std::ops::Range;

use smallvec::SmallVec;

use crate::Array;

/// The range of the array's addresses, in bytes from the start of the root.
pub(crate) fn extent(array: Array<'_>) -> Range<usize> {
    let bytes = array.bytes();
    array.block.offset() + bytes.start..array.block.offset() + bytes.end
}

/// Each axis's step in bytes, and how many steps it takes.
fn steps(array: Array<'_>) -> impl Iterator<Item = (usize, usize)> {
    array.view.steps().map(move |(n, stride)| (stride.unsigned_abs() * array.dtype.size(), n - 1))
}

/// The smallest step that leaves a gap, if any does.
pub(crate) fn pitch(array: Array<'_>) -> Option<usize> {
    let mut steps: SmallVec<[_; 8]> = steps(array).collect();
    steps.sort_unstable();
    let next = |run, &(step, count)| if step > run { Err(step) } else { Ok(run + step * count) };
    steps.iter().try_fold(array.dtype.size(), next).err()
}

/// The range of a non-empty array's addresses modulo `pitch`.
pub(crate) fn columns(array: Array<'_>, pitch: usize) -> Range<usize> {
    let start = extent(array).start % pitch;
    let reach: usize = steps(array).map(|(step, count)| step % pitch * count).sum();
    let end = start + reach + array.dtype.size();
    if end <= pitch { start..end } else { 0..pitch }
}

/// Whether two arrays of one root might share a byte.
pub(crate) fn may_overlap(a: Array<'_>, b: Array<'_>) -> bool {
    let meet = |a: Range<usize>, b: Range<usize>| a.start.max(b.start) < a.end.min(b.end);
    meet(extent(a), extent(b))
        && [pitch(a), pitch(b)].into_iter().flatten().all(|p| meet(columns(a, p), columns(b, p)))
}
