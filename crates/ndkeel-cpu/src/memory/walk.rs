//! Nests of loops that visit several operands in step.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;

use super::operand::Operand;

/// One loop: its extent, and each operand's step in elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis<const N: usize> {
    pub(crate) extent: usize,
    pub(crate) steps: [isize; N],
}

impl<const N: usize> Axis<N> {
    /// A loop that runs once.
    pub(crate) const UNIT: Self = Self { extent: 1, steps: [0; N] };

    /// An axis of the shape that the operands are broadcast to.
    #[inline]
    pub(crate) fn of(shape: &[usize], axis: usize, operands: [&Operand<'_>; N]) -> Self {
        Self {
            extent: shape[axis],
            steps: std::array::from_fn(|n| operands[n].step(axis, shape.len())),
        }
    }

    /// An operand's step, where a lone element counts as contiguous.
    #[inline]
    pub(crate) fn step_of_a_row(&self, operand: usize) -> isize {
        if self.extent > 1 { self.steps[operand] } else { 1 }
    }

    /// Moves each operand's offset `count` places along this axis.
    #[inline]
    pub(crate) fn advance(&self, offsets: [isize; N], count: usize) -> [isize; N] {
        std::array::from_fn(|operand| offsets[operand] + count as isize * self.steps[operand])
    }
}

/// A nest of loops, outermost first. Neighbours that step evenly through every operand are one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Walk<const N: usize>(SmallVec<[Axis<N>; 4]>);

impl<const N: usize> Walk<N> {
    /// Adds a loop inside the others.
    #[inline]
    pub(crate) fn push(&mut self, inner: Axis<N>) {
        let span: [_; N] =
            std::array::from_fn(|n| inner.steps[n].wrapping_mul(inner.extent as isize));
        match self.0.last_mut() {
            _ if inner.extent == 1 => {}
            Some(outer) if outer.steps == span => {
                *outer = Axis { extent: outer.extent * inner.extent, steps: inner.steps };
            }
            _ => self.0.push(inner),
        }
    }

    /// Puts the loops in the order in which one operand lies in memory.
    #[inline]
    pub(crate) fn follow(&mut self, operand: usize) {
        let key = |axis: &Axis<N>| Reverse(distance(axis.steps[operand]));
        if !self.0.is_sorted_by_key(key) {
            // Short slices are sorted by insertion, with no allocation.
            self.0.sort_by_key(key);
            *self = self.0.iter().copied().collect();
        }
    }

    /// Takes out the innermost loop.
    #[inline]
    pub(crate) fn pop(&mut self) -> Axis<N> {
        self.0.pop().unwrap_or(Axis::UNIT)
    }

    #[inline]
    pub(crate) fn innermost(&self) -> Axis<N> {
        self.0.last().copied().unwrap_or(Axis::UNIT)
    }

    /// Takes out the innermost loop if there is one and `wanted` says so.
    pub(crate) fn pop_if(&mut self, wanted: impl Fn(&Axis<N>) -> bool) -> Option<Axis<N>> {
        self.0.last().is_some_and(wanted).then(|| self.pop())
    }

    /// Exchanges two operands.
    pub(crate) fn swap(&mut self, first: usize, second: usize) {
        self.0.iter_mut().for_each(|axis| axis.steps.swap(first, second));
    }

    /// Whether an operand is the same on every turn.
    pub(crate) fn is_still(&self, operand: usize) -> bool {
        self.0.iter().all(|axis| axis.steps[operand] == 0)
    }

    /// Takes out the loop with the least key, the innermost of equals.
    pub(crate) fn remove_least<K: Ord>(&mut self, key: impl Fn(&Axis<N>) -> K) -> Axis<N> {
        let least = (0..self.0.len()).rev().min_by_key(|&at| key(&self.0[at]));
        least.map_or(Axis::UNIT, |at| self.0.remove(at))
    }

    /// The number of turns of the whole nest.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(|axis| axis.extent).product()
    }

    /// Each operand's offset on the `index`-th turn.
    #[inline]
    pub(crate) fn offsets(&self, mut index: usize) -> [isize; N] {
        let Some((outermost, rest)) = self.0.split_first() else { return [0; N] };
        let mut offsets = [0; N];
        for axis in rest.iter().rev() {
            offsets = axis.advance(offsets, index % axis.extent);
            index /= axis.extent;
        }
        outermost.advance(offsets, index)
    }
}

impl Walk<1> {
    /// Takes a loop of `extent`, which divides it, out of the innermost, and gives its step.
    #[inline]
    pub(crate) fn peel(&mut self, extent: usize) -> isize {
        if extent == 1 {
            return 1;
        }
        let Axis { extent: all, steps: [step] } = self.pop();
        if all != extent {
            assert!(all.is_multiple_of(extent));
            self.0.push(Axis { extent: all / extent, steps: [step * extent as isize] });
        }
        step
    }
}

impl<const N: usize> FromIterator<Axis<N>> for Walk<N> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Axis<N>>>(axes: I) -> Self {
        let mut walk = Self::default();
        axes.into_iter().for_each(|axis| walk.push(axis));
        walk
    }
}

/// Ranks steps by how well they suit an inner loop. A broadcast one reads nothing new, so is last.
#[inline]
pub(crate) fn distance(step: isize) -> usize {
    step.unsigned_abs().wrapping_sub(1)
}

/// An extent cut into pieces of one size, but for the last.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cut {
    extent: usize,
    pub(crate) size: usize,
    pub(crate) count: usize,
}

impl Cut {
    /// Pieces of `most`, or a single shorter one. An empty extent is one empty piece.
    #[inline]
    pub(crate) fn new(extent: usize, most: usize) -> Self {
        let most = most.max(1);
        match extent <= most {
            true => Self { extent, size: extent, count: 1 },
            false => Self { extent, size: most, count: extent.div_ceil(most) },
        }
    }

    /// Pieces of `least`, of which the last also takes what is left over, or a single shorter one.
    #[inline]
    pub(crate) fn generous(extent: usize, least: usize) -> Self {
        match extent < 2 * least {
            true => Self { extent, size: extent, count: 1 },
            false => Self { extent, size: least, count: extent / least },
        }
    }

    #[inline]
    pub(crate) fn longest(&self) -> usize {
        self.size.max(self.extent - (self.count - 1) * self.size)
    }

    /// Reads `index` as a piece within an outer index. Returns that, the start and the length.
    #[inline]
    pub(crate) fn locate(&self, index: usize) -> (usize, usize, usize) {
        let (outer, piece) = match self.count {
            1 => (index, 0),
            count if index < count => (0, index),
            count => (index / count, index % count),
        };
        let start = piece * self.size;
        (outer, start, if piece + 1 == self.count { self.extent - start } else { self.size })
    }
}

/// Reads some parts as lines of `len` places: the number of each line that they meet, and its places.
pub(crate) fn lines(
    parts: Range<usize>,
    len: usize,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    (parts.start / len..parts.end.div_ceil(len)).map(move |line| {
        (line, parts.start.saturating_sub(line * len)..len.min(parts.end - line * len))
    })
}

/// The first of `0..len` for which `before` is false, by a binary search.
#[inline]
pub(crate) fn partition_point(len: usize, before: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, len);
    while low < high {
        let middle = low + (high - low) / 2;
        if before(middle) { low = middle + 1 } else { high = middle }
    }
    low
}

/// Cuts a range into pieces of `len`, and a last that may be shorter.
#[inline]
pub(crate) fn pieces(mut range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let start = range.start;
        range.start = range.end.min(start.saturating_add(len));
        (start < range.end).then_some(start..range.start)
    })
}
