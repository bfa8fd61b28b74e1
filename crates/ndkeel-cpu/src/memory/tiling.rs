//! From a job's operands to [tiles](Tile).
//!
//! A tile of an input is checked against the span of that input. The tiles of an output come from a
//! [`Tiling`], which can only reorder, merge and cut the output's own axes. So different parts get
//! different elements, and the scheduler gives each [part](Parts) to one thread.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::atomic::{AtomicU32, AtomicU64};

use ndkeel_core::{DType, Result, Shape};
use ndkeel_surface::{Array, Job};

use super::operand::{Operand, Ptr};
use super::prefetch::Prefetch;
use super::tile::{Stack, Tile, TileMut};
use super::walk::{Axis, Cut, Walk, lines, partition_point};
use crate::simd::copy::Strided;

/// The two axes of a tile.
pub(crate) const DOWN: usize = 0;
pub(crate) const ACROSS: usize = 1;

/// Some consecutive parts of a kernel's phase, which no other call is given.
pub(crate) struct Parts<'a> {
    range: Range<usize>,
    shared: &'a [AtomicU64],
    /// Whether they are of the first phase.
    is_first: bool,
    /// The job that is likely to run next on this thread.
    pub(crate) next: &'a Prefetch,
}

/// Shows that the running kernel's operands are borrowed.
#[derive(Clone, Copy)]
pub(crate) struct Running<'a>(pub(super) PhantomData<&'a ()>);

impl<'a> Parts<'a> {
    /// # Safety
    ///
    /// They go to one kernel. During `'a` its job's blocks are borrowed and have not moved since it
    /// was lowered, any packed weight is pinned, its earlier phases are complete, and nobody else
    /// runs these parts.
    #[inline(always)]
    pub(crate) unsafe fn new(range: Range<usize>) -> Self {
        Self { range, shared: &[], is_first: true, next: Prefetch::NOTHING }
    }

    /// # Safety
    ///
    /// The kernel's shared memory is these aligned bytes, and lasts for `'a`. The parts are of `phase`.
    #[inline(always)]
    pub(crate) unsafe fn sharing(self, start: *mut u8, bytes: usize, phase: usize) -> Self {
        let start = if bytes == 0 { std::ptr::dangling() } else { start.cast_const().cast() };
        // SAFETY: the caller's promise.
        let shared = unsafe { from_raw_parts(start, bytes.div_ceil(size_of::<u64>())) };
        Self { shared, is_first: phase == 0, ..self }
    }

    #[inline(always)]
    pub(crate) fn before(self, next: &'a Prefetch) -> Self {
        Self { next, ..self }
    }

    #[inline(always)]
    pub(crate) fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    #[inline(always)]
    pub(crate) fn running(&self) -> Running<'a> {
        Running(PhantomData)
    }

    /// The memory that all parts and phases share. A kernel uses it either so, or else as plain bytes
    /// that its first phase fills and the others read.
    pub(crate) fn shared(&self) -> &'a [AtomicU64] {
        self.shared
    }

    /// In a first phase where each part fills `each` bytes in turn: those of these parts.
    pub(crate) fn own_shared(self, each: usize) -> &'a mut [u8] {
        let bytes = self.range.start.strict_mul(each)..self.range.end.strict_mul(each);
        // SAFETY: they are these parts' alone, and the right to the parts has been given up.
        unsafe { from_raw_parts_mut(self.shared_to_fill(bytes.clone()).0, bytes.len()) }
    }

    pub(super) fn shared_to_fill(&self, bytes: Range<usize>) -> Ptr {
        assert!(self.is_first && bytes.end <= size_of_val(self.shared));
        Ptr(self.shared.as_ptr().cast::<u8>().cast_mut().wrapping_add(bytes.start))
    }

    pub(crate) fn filled_shared(&self) -> &'a [u8] {
        assert!(!self.is_first);
        // SAFETY: only the first phase writes plain bytes, and it is complete.
        unsafe { from_raw_parts(self.shared.as_ptr().cast(), size_of_val(self.shared)) }
    }
}

/// An operand as its job has it.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a>(Operand<'a>);

impl<'a> Input<'a> {
    #[inline]
    pub(crate) fn of(array: Array<'a>) -> Result<Self> {
        Operand::of(array).map(Self)
    }

    #[inline]
    pub(crate) fn source(&self) -> Source {
        let (span, origin) = (self.view.span(), self.view.offset() as isize);
        let reach = [span.start as isize - origin, span.end as isize - origin];
        Source { start: self.start, reach, dtype: self.dtype }
    }
}

impl<'a> Deref for Input<'a> {
    type Target = Operand<'a>;

    #[inline(always)]
    fn deref(&self) -> &Operand<'a> {
        &self.0
    }
}

/// What a kernel keeps of an input. Offsets count elements from the one whose indices are all zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Source {
    start: Ptr,
    /// The least offset, and one more than the greatest.
    reach: [isize; 2],
    dtype: DType,
}

impl Source {
    #[inline(always)]
    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline(always)]
    pub(crate) fn tile<'a>(
        &self,
        running: Running<'a>,
        offset: isize,
        steps: [isize; 2],
        shape: [usize; 2],
    ) -> Tile<'a> {
        self.stack(running, offset, [0, steps[0], steps[1]], [1, shape[0], shape[1]]).first
    }

    #[inline(always)]
    pub(crate) fn stack<'a>(
        &self,
        _: Running<'a>,
        offset: isize,
        steps: [isize; 3],
        shape: [usize; 3],
    ) -> Stack<'a> {
        let (mut low, mut high, mut overflowed) = (offset as i128, offset as i128, false);
        for n in 0..3 {
            let (reach, over) = steps[n].overflowing_mul(shape[n] as isize - 1);
            (low, high) = (low + reach.min(0) as i128, high + reach.max(0) as i128);
            overflowed |= over | ((shape[n] as isize) < 0);
        }
        let inside = !overflowed & (low >= self.reach[0] as i128) & (high < self.reach[1] as i128);
        assert!(inside || shape.contains(&0), "a tile reaches outside its operand");
        let start = self.start.at(offset.wrapping_mul(self.dtype.size() as isize));
        let at = Strided { start, down: steps[1], across: steps[2] };
        // SAFETY: every layer lies within an operand of the running job, which is aligned.
        let first = unsafe { Tile::new(at, self.dtype, [shape[1], shape[2]]) };
        Stack { first, step: steps[0], len: shape[0] }
    }
}

/// An output, or a box within one, that no kernel has claimed yet.
pub(crate) struct Target<'a> {
    whole: Operand<'a>,
    start: Ptr,
    /// The extents of a box.
    narrowed: Option<Shape>,
}

impl<'a> Target<'a> {
    /// Lowering asks for each output once.
    #[inline]
    pub(crate) fn of(job: &Job<'a>, output: usize) -> Result<Self> {
        Operand::of(job.outputs()[output]).map(Self::whole)
    }

    #[inline]
    fn whole(whole: Operand<'a>) -> Self {
        Self { whole, start: whole.start, narrowed: None }
    }

    #[cfg(test)]
    pub(crate) fn of_array(array: Array<'a>) -> Self {
        Self::whole(Operand::of(array).unwrap())
    }

    #[inline]
    pub(super) fn first(&self) -> Ptr {
        self.start
    }

    /// Its elements in row-major order.
    #[inline]
    pub(super) fn walk(&self) -> Walk<1> {
        (0..self.view.rank()).map(|axis| Axis::of(self.extents(), axis, [&self.whole])).collect()
    }

    #[inline]
    pub(crate) fn extents(&self) -> &[usize] {
        self.narrowed.as_ref().map_or(self.whole.shape(), |shape| &shape[..])
    }

    /// Takes away the first `len` places along an axis.
    pub(crate) fn split_off(&mut self, axis: usize, len: usize) -> Self {
        let (whole, start) = (self.whole, self.start);
        let rest = self.narrowed.get_or_insert_with(|| whole.shape().into());
        let mut first = rest.clone();
        (first[axis], rest[axis]) = (len, rest[axis].strict_sub(len));
        let step = whole.step(axis, whole.view.rank()).wrapping_mul(whole.dtype.size() as isize);
        self.start = Ptr(start.at(step.wrapping_mul(len as isize)));
        Self { whole, start, narrowed: Some(first) }
    }

    /// For a kernel of one part, if the output is contiguous.
    #[inline]
    pub(crate) fn undivided(&self) -> Option<Undivided> {
        let Operand { start, dtype, view } = self.whole;
        (self.narrowed.is_none() && view.is_contiguous() && !view.is_empty())
            .then(|| Undivided { start, bytes: view.len() * dtype.size() })
    }

    /// For threads that update the same 32-bit elements without a lock.
    pub(crate) fn into_racing(self) -> Racing {
        assert!(self.narrowed.is_none() && self.dtype.size() == size_of::<u32>());
        Racing(Input(self.whole).source())
    }
}

impl<'a> Deref for Target<'a> {
    type Target = Operand<'a>;

    #[inline(always)]
    fn deref(&self) -> &Operand<'a> {
        &self.whole
    }
}

/// An output that belongs to part 0.
pub(crate) struct Undivided {
    start: Ptr,
    bytes: usize,
}

impl Undivided {
    #[inline]
    pub(crate) fn bytes<'a>(&self, parts: Parts<'a>) -> &'a mut [u8] {
        assert!(parts.range.contains(&0));
        // SAFETY: the output is borrowed, and the only right to part 0 has been given up for it.
        unsafe { from_raw_parts_mut(self.start.0, self.bytes) }
    }
}

/// An output that any part may read and write, as atomics.
#[derive(Clone, Copy)]
pub(crate) struct Racing(Source);

impl Racing {
    /// Its span, and the place there of the element whose indices are all zero.
    #[inline]
    pub(crate) fn words<'a>(&self, _: Running<'a>) -> (&'a [AtomicU32], isize) {
        let Source { start, reach: [low, high], .. } = self.0;
        if low == high {
            return (&[], 0);
        }
        let first = start.0.cast::<AtomicU32>().wrapping_offset(low);
        // SAFETY: the span is borrowed for writing, and is aligned.
        (unsafe { from_raw_parts(first, (high - low) as usize) }, -low)
    }
}

/// An output cut into tiles, each a part, with `N` operands walked in step. The output is the first.
pub(crate) struct Tiling<const N: usize> {
    start: Ptr,
    dtype: DType,
    /// The axes that are not a tile's.
    outer: Walk<N>,
    axes: [Axis<N>; 2],
    cuts: [Cut; 2],
    /// The number of its first part.
    first: usize,
}

/// Where a tile is.
#[derive(Clone, Copy)]
pub(crate) struct Position<const N: usize> {
    /// Of its first element in each operand.
    pub(crate) offsets: [isize; N],
    pub(crate) shape: [usize; 2],
    /// The turn of the outer axes, and the first row and column there.
    pub(crate) outer: usize,
    pub(crate) corner: [usize; 2],
}

impl<const N: usize> Tiling<N> {
    /// `steps` gives the other operands' steps along an axis of the output. `axes` names those that
    /// are a tile's from the start, and so are never merged with others.
    #[inline]
    pub(crate) fn new(
        out: Target<'_>,
        axes: [Option<usize>; 2],
        steps: impl Fn(usize) -> [isize; N],
    ) -> Self {
        assert!(axes[DOWN].is_none() || axes[DOWN] != axes[ACROSS]);
        let shape = out.extents();
        let axis = |n: usize| {
            let mut steps = steps(n);
            steps[0] = out.step(n, shape.len());
            Axis { extent: shape[n], steps }
        };
        let outer = (0..shape.len()).filter(|&n| !axes.contains(&Some(n))).map(axis).collect();
        let axes = [axes[0].map_or(Axis::UNIT, axis), axes[1].map_or(Axis::UNIT, axis)];
        let cuts = [Cut::new(axes[0].extent, usize::MAX), Cut::new(axes[1].extent, usize::MAX)];
        Self { start: out.start, dtype: out.dtype, outer, axes, cuts, first: 0 }
    }

    /// Puts the outer axes in the order in which an operand lies in memory.
    #[inline]
    pub(crate) fn follow(&mut self, operand: usize) {
        self.outer.follow(operand);
    }

    /// Makes the innermost of the outer axes a side of the tiles.
    #[inline]
    pub(crate) fn pop(&mut self, side: usize) -> Axis<N> {
        let axis = self.outer.pop();
        self.set(side, axis)
    }

    /// Makes the outer axis with the least key a side of the tiles.
    #[inline]
    pub(crate) fn pick<K: Ord>(&mut self, side: usize, key: impl Fn(&Axis<N>) -> K) -> Axis<N> {
        let axis = self.outer.remove_least(key);
        self.set(side, axis)
    }

    #[inline]
    fn set(&mut self, side: usize, axis: Axis<N>) -> Axis<N> {
        assert!(self.axes[side].extent == 1);
        (self.axes[side], self.cuts[side]) = (axis, Cut::new(axis.extent, usize::MAX));
        axis
    }

    /// Cuts a side into pieces of at most `most`, and gives their length.
    #[inline]
    pub(crate) fn cut(&mut self, side: usize, most: usize) -> usize {
        self.cuts[side] = Cut::new(self.axes[side].extent, most);
        self.cuts[side].size
    }

    /// Cuts a side into pieces of at least `least`, as far as it is that long.
    #[inline]
    pub(crate) fn cut_generously(&mut self, side: usize, least: usize) {
        self.cuts[side] = Cut::generous(self.axes[side].extent, least);
    }

    /// Numbers its parts from `first` on, for a kernel with several boxes.
    pub(crate) fn start_at(&mut self, first: usize) {
        self.first = first;
    }

    #[inline]
    pub(crate) fn axis(&self, side: usize) -> Axis<N> {
        self.axes[side]
    }

    /// An operand's steps down and across a tile.
    #[inline]
    pub(crate) fn steps(&self, operand: usize) -> [isize; 2] {
        [self.axes[DOWN].steps[operand], self.axes[ACROSS].steps[operand]]
    }

    /// The longest that a side of a tile is.
    #[inline]
    pub(crate) fn longest(&self, side: usize) -> usize {
        self.cuts[side].longest()
    }

    /// The turns of the outer axes.
    #[inline]
    pub(crate) fn matrices(&self) -> usize {
        self.outer.len()
    }

    #[inline]
    pub(crate) fn parts(&self) -> Range<usize> {
        self.first..self.first + self.outer.len() * self.cuts[0].count * self.cuts[1].count
    }

    /// Where the `index`-th tile is.
    #[inline(always)]
    pub(crate) fn position(&self, index: usize) -> Position<N> {
        let (band, column, columns) = self.cuts[ACROSS].locate(index);
        let (outer, row, rows) = self.cuts[DOWN].locate(band);
        let offsets = self.axes[DOWN].advance(self.outer.offsets(outer), row);
        let offsets = self.axes[ACROSS].advance(offsets, column);
        Position { offsets, shape: [rows, columns], outer, corner: [row, column] }
    }

    /// Takes its own parts from the front of `parts`, and gives their tiles.
    #[inline]
    pub(crate) fn tiles<'a>(
        &self,
        parts: &mut Parts<'a>,
    ) -> impl Iterator<Item = (TileMut<'a>, Position<N>)> + use<'a, '_, N> {
        let (own, start) = (self.parts(), parts.range.start);
        let taken = start.max(own.start)..parts.range.end.min(own.end);
        parts.range.start = start.max(taken.end);
        // SAFETY: each is one of its parts, and the right to it has just been given up.
        taken.map(|part| unsafe { self.tile(part - self.first) })
    }

    /// For rows that stand for the segments which `offsets` mark along an axis of `places`. Each
    /// tile has a part for each place and each row, and a row goes with the part that counts the
    /// places and rows before it. So long segments and empty ones share out evenly.
    pub(crate) fn ragged_tiles<'a>(
        &self,
        parts: Parts<'a>,
        offsets: Tile<'a>,
        places: usize,
    ) -> impl Iterator<Item = (TileMut<'a>, Position<N>)> + use<'a, '_, N> {
        let rows = self.axes[DOWN].extent;
        // A binary search never goes back as `part` grows, whatever the offsets are.
        let boundary = move |part| {
            partition_point(rows, |n| n.wrapping_add(offsets.integer(n) as usize) < part)
        };
        lines(parts.range, places + rows).map(move |(index, own)| {
            assert!(index < self.parts().len());
            // SAFETY: it is a tile of the output, of which only these parts' rows are handed on.
            let (tile, position) = unsafe { self.tile(index) };
            let own = boundary(own.start)..boundary(own.end);
            let (corner, columns) = ([own.start, position.corner[1]], position.shape[1]);
            let position = Position { corner, shape: [own.len(), columns], ..position };
            (tile.part(own, 0..columns), position)
        })
    }

    /// # Safety
    ///
    /// There is such a tile, and it is the caller's during `'a`.
    #[inline(always)]
    unsafe fn tile<'a>(&self, index: usize) -> (TileMut<'a>, Position<N>) {
        let (position, [down, across]) = (self.position(index), self.steps(0));
        let start = self.start.at(position.offsets[0] * self.dtype.size() as isize);
        // SAFETY: the caller's promise, and a job's output does not overlap itself.
        let tile =
            unsafe { TileMut::new(Strided { start, down, across }, self.dtype, position.shape) };
        (tile, position)
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use ndkeel_core::View;

    use super::*;

    /// A `[2, 3, 5]` view that runs backwards along its last axis, and leaves gaps.
    fn operand(values: &mut [u32; 40]) -> Operand<'static> {
        let (start, view) = (values.as_mut_ptr(), View::new(&[2, 3, 5], &[6, 12, -1], 4).unwrap());
        Operand { start: Ptr(start.wrapping_add(4).cast()), dtype: DType::U32, view }
    }

    #[test]
    fn the_parts_of_all_boxes_cover_each_element_once() {
        let mut values = [0; 40];
        let mut rest = Target::whole(operand(&mut values));
        let mut end = 0;
        let tilings = [rest.split_off(1, 1), rest].map(|target| {
            let mut tiling = Tiling::new(target, [None; 2], |_| [0]);
            tiling.follow(0);
            tiling.pop(ACROSS);
            tiling.pop(DOWN);
            tiling.cut_generously(ACROSS, 2);
            tiling.cut(DOWN, 3);
            tiling.start_at(end);
            end = tiling.parts().end;
            tiling
        });
        for range in [0..1, 1..3, 3..end + 5] {
            // SAFETY: the values outlive the parts, and the ranges are disjoint.
            let mut parts = unsafe { Parts::new(range) };
            // A second request for the same parts gets nothing.
            for tiling in tilings.iter().chain(&tilings) {
                for (mut tile, Position { shape: [rows, columns], .. }) in tiling.tiles(&mut parts)
                {
                    (0..rows * columns)
                        .for_each(|n| *tile.at::<u32>(n / columns, n % columns) += 1);
                }
            }
        }
        assert_eq!(values, std::array::from_fn(|n| u32::from(n < 36 && n % 6 < 5)));
    }

    #[test]
    fn a_tile_outside_its_input_is_refused() {
        let mut values = std::array::from_fn(|n| n as u32);
        let (source, running) = (Input(operand(&mut values)).source(), Running(PhantomData));
        assert_eq!(source.tile(running, 6, [12, -1], [3, 5]).get::<u32>(2, 4), 30);
        for (offset, steps) in [(7, [12, -1]), (-1, [12, -1]), (0, [isize::MAX, 0])] {
            let tile = AssertUnwindSafe(|| source.tile(running, offset, steps, [3, 5]));
            assert!(catch_unwind(tile).is_err());
        }
    }
}
