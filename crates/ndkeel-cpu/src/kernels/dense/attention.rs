//! Attention, a block of queries against a block of keys at a time, so no score is kept for long.
//!
//! Everything is computed transposed, with a column for each query. Keys and values are then the
//! left operands of their products, which are read where they orientation, and only the queries are ever
//! copied: that suits short sentences. A few queries cannot fill a vector, so decoding takes them
//! one by one and spreads the keys over the lanes instead.
#![allow(unsafe_code)]

use std::ops::Range;

use ndkeel_core::Result;

use super::matrix::Matrix;
use super::micro::{DEPTH_BLOCK, Routines};
use super::product::{Multiplier, Product, Right};
use super::softmax::{GROUP, HALF, Softmax};
use crate::kernels::kernel::{Kernel, Needs, Parts, Phase};
use crate::kernels::offsets::Offsets;
use crate::memory::operand::Operand;
use crate::memory::scratch::Scratch;
use crate::memory::walk::{Axis, Walk, lines, pieces};
use crate::simd::{Level, Real};

/// The fewest queries that share vectors.
const FEW_QUERIES: usize = 4;

/// The queries of a part, and the keys that they meet at a time. They make whole tiles, and
/// their scores stay in L1.
const QUERY_BLOCK: usize = 64;
const KEY_BLOCK: usize = 96;

pub(super) struct Attention<T> {
    routines: &'static Routines,
    softmax: Softmax<T>,
    /// Steps the query, key, value, output and mask.
    batch: Walk<5>,
    first: Head,
    /// Of a key and of a value.
    widths: [usize; 2],
    causal: bool,
    scale: f64,
}

/// One head's matrices, each with a row for each token.
#[derive(Clone, Copy)]
struct Head {
    query: Matrix,
    key: Matrix,
    value: Matrix,
    output: Matrix,
    mask: Option<Matrix>,
    queries: usize,
    keys: usize,
}

impl Head {
    /// The queries that are attended with together.
    fn block(&self) -> usize {
        if self.queries < FEW_QUERIES { 1 } else { QUERY_BLOCK }
    }

    /// Some of its tokens, as both queries and keys.
    fn segment(&self, tokens: Range<usize>) -> Self {
        let [query, key, value, output] =
            [self.query, self.key, self.value, self.output].map(|side| side.at(tokens.start, 0));
        Self { query, key, value, output, mask: None, queries: tokens.len(), keys: tokens.len() }
    }
}

/// One call's working memory. Each buffer is whole rows of `pitch`, with a column for each query.
struct Buffers<'a, T> {
    multiplier: Multiplier,
    pitch: usize,
    queries: &'a mut [T],
    scores: &'a mut [T],
    results: &'a mut [T],
    /// Four rows, such as of the maxima.
    state: &'a mut [T],
    /// For decoding, keys that cannot be read in place.
    keys: &'a mut [T],
}

impl<T: Real> Attention<T> {
    pub(super) fn new(
        level: Level,
        [query, key, value, output]: [Operand<'_>; 4],
        mask: Option<Operand<'_>>,
        causal: bool,
        scale: f64,
    ) -> Self {
        let mut batch = Walk::default();
        for back in (3..=output.view.rank()).rev() {
            let operands = [Some(query), Some(key), Some(value), Some(output), mask];
            let steps = operands.map(|side| side.map_or(0, |side| side.stride(back)));
            batch.push(Axis { extent: output.extent(back), steps });
        }
        let [queries, keys] = [query.extent(2), key.extent(2)];
        let widths = [key.extent(1), value.extent(1)];
        let [query, key, value, output] = [query, key, value, output].map(|side| side.matrix(2, 1));
        let mask = mask.map(|mask| mask.matrix(2, 1));
        Self {
            routines: Routines::new(level, T::DTYPE),
            softmax: Softmax::new(level),
            batch,
            first: Head { query, key, value, output, mask, queries, keys },
            widths,
            causal,
            scale,
        }
    }

    fn head(&self, index: usize) -> Head {
        let ([query, key, value, output, mask], first) = (self.batch.offsets(index), self.first);
        Head {
            query: first.query.shifted(query),
            key: first.key.shifted(key),
            value: first.value.shifted(value),
            output: first.output.shifted(output),
            mask: first.mask.map(|first| first.shifted(mask)),
            ..first
        }
    }

    /// The scratch that [`buffers`](Self::buffers) takes.
    fn room(&self, head: &Head) -> usize {
        let (largest, sizes) = self.sizes(head);
        let rooms = sizes.map(|[rows, pitch]| self.routines.room(rows.saturating_mul(pitch)));
        rooms.into_iter().fold(Multiplier::room(self.routines, largest), usize::saturating_add)
    }

    fn buffers<'a>(&self, head: &Head, mut scratch: Scratch<'a>) -> Buffers<'a, T> {
        let (largest, sizes) = self.sizes(head);
        let multiplier = Multiplier::new(self.routines, largest, &mut scratch);
        let [queries, scores, results, state, keys] =
            sizes.map(|[rows, pitch]| scratch.take(rows * pitch));
        Buffers { multiplier, pitch: sizes[3][1], queries, scores, results, state, keys }
    }

    /// About the nanoseconds that a head takes.
    fn cost(&self, head: &Head) -> f32 {
        /// An exponential costs about as much as this many terms.
        const EXPONENTIAL: usize = 16;
        let depth = self.widths[0] + self.widths[1] + EXPONENTIAL;
        100.0 + self.routines.cost([head.queries, self.visible(head, head.queries / 2), depth])
    }

    /// Attends with the queries of a head's `turn`-th block.
    ///
    /// # Safety
    ///
    /// The head is the job's, those rows of its output are this caller's, and the buffers are for it.
    unsafe fn run_block(
        &self,
        buffers: &mut Buffers<'_, T>,
        head: &Head,
        turn: usize,
    ) -> Result<()> {
        // Later queries see more keys. Taken from both ends in turn, any range costs alike.
        let (block, blocks) = (head.block(), head.queries.div_ceil(head.block()));
        let start = block * if turn.is_multiple_of(2) { turn / 2 } else { blocks - 1 - turn / 2 };
        // SAFETY: the caller's promise.
        unsafe {
            match block {
                1 => self.decode(buffers, head, start),
                _ => self.attend(buffers, head, start..head.queries.min(start + block)),
            }
        }
    }

    /// The largest product, and the extents of the [`Buffers`]'s matrices.
    fn sizes(&self, head: &Head) -> ([usize; 3], [[usize; 2]; 5]) {
        let [width, value_width] = self.widths;
        if head.block() > 1 {
            let pitch = head.block().min(head.queries.next_multiple_of(GROUP));
            let [queries, scores, results, state] =
                [width, KEY_BLOCK, value_width, 4].map(|rows| [rows, pitch]);
            let largest = [KEY_BLOCK.max(value_width), pitch, KEY_BLOCK.max(width)];
            return (largest, [queries, scores, results, state, [0; 2]]);
        }
        let keys = if self.first.key.has_rows_of(T::DTYPE) { 0 } else { GROUP };
        let sizes = [[1, width], [1, DEPTH_BLOCK], [1, value_width], [2, GROUP], [keys, width]];
        ([1, value_width, DEPTH_BLOCK], sizes)
    }

    /// How many keys, from the first, the causal rule lets a query see.
    fn visible(&self, head: &Head, query: usize) -> usize {
        if self.causal { (query + 1 + head.keys).saturating_sub(head.queries) } else { head.keys }
    }

    /// Sets the scores that may not be attended to, which have a row for each key, to −∞.
    unsafe fn hide(
        &self,
        head: &Head,
        (scores, pitch): (&mut [T], usize),
        keys: Range<usize>,
        queries: Range<usize>,
    ) {
        for key in keys.start.max(self.visible(head, queries.start))..keys.end {
            let blind = (key + head.queries - head.keys).min(queries.end) - queries.start;
            scores[(key - keys.start) * pitch..][..blind].fill(-T::INFINITY);
        }
        let Some(mask) = head.mask.map(|mask| mask.at(queries.start, keys.start)) else { return };
        // SAFETY: the caller passes keys and queries of the head, whose mask has all of them.
        let sees = |query, key| unsafe { *mask.element::<u8>(query, key) != 0 };
        for key in 0..keys.len() {
            let scores = &mut scores[key * pitch..][..queries.len()];
            if mask.row != 0 {
                for (query, score) in scores.iter_mut().enumerate() {
                    *score = [-T::INFINITY, *score][usize::from(sees(query, key))];
                }
            } else if !sees(0, key) {
                scores.fill(-T::INFINITY);
            }
        }
    }

    /// Attends with a block of queries.
    unsafe fn attend(
        &self,
        buffers: &mut Buffers<'_, T>,
        head: &Head,
        queries: Range<usize>,
    ) -> Result<()> {
        let Buffers { multiplier, pitch, queries: scaled, scores, results, state, .. } = buffers;
        let (Softmax { raise, exponentiate, scale }, [width, value_width]) =
            (self.softmax, self.widths);
        let (columns, pitch) = (queries.len(), *pitch);
        let rows = |buffer: &mut [T]| Matrix::of(buffer, pitch);
        // Whole vectors are cheaper than masked ones. The columns past the queries hold zeros.
        let padded = columns.next_multiple_of(self.routines.lanes.max(HALF));
        let mut state = &mut **state;
        let [maxima, totals, factors, unused] = [lowest(), T::ZERO, T::of(self.scale), T::ZERO]
            .map(|first| {
                let row = &mut state.split_off_mut(..pitch).expect("there are four rows")[..padded];
                row.fill(first);
                row
            });
        if columns < padded {
            scaled.fill(T::ZERO);
        }
        let visible = self.visible(head, queries.end - 1);
        if visible == 0 {
            results.fill(T::ZERO);
        }
        // SAFETY: the queries and the visible keys are the head's, and `sizes` has made each buffer
        // and the multiplier large enough for a block of them.
        unsafe {
            self.routines.read(
                head.query.at(queries.start, 0).transposed(),
                [width, columns],
                rows(scaled),
            );
            scale(scaled, pitch, factors);
            for keys in pieces(0..visible, KEY_BLOCK) {
                let scores = &mut scores[..keys.len() * pitch];
                let product = Product {
                    rows: keys.len(),
                    columns: padded,
                    depth: width,
                    left: head.key.at(keys.start, 0),
                    right: Right::Matrix(rows(scaled)),
                    sums: rows(scores),
                    addend: None,
                };
                multiplier.multiply(&product)?;
                self.hide(head, (scores, pitch), keys.clone(), queries.clone());
                factors.copy_from_slice(maxima);
                raise(scores, pitch, maxima);
                if keys.start > 0 {
                    // What was summed so far is measured from the old maxima.
                    exponentiate(factors, padded, maxima, unused);
                    scale(totals, padded, factors);
                    scale(results, pitch, factors);
                }
                exponentiate(scores, pitch, maxima, totals);
                let sums = rows(results);
                multiplier.multiply(&Product {
                    rows: value_width,
                    depth: keys.len(),
                    left: head.value.at(keys.start, 0).transposed(),
                    right: Right::Matrix(rows(scores)),
                    sums,
                    addend: (keys.start > 0).then_some(sums),
                    ..product
                })?;
            }
            totals.iter_mut().for_each(|total| *total = share(*total));
            scale(results, pitch, totals);
            self.routines.write(
                rows(results).transposed(),
                [columns, value_width],
                head.output.at(queries.start, 0),
            );
        }
        Ok(())
    }

    /// Attends with one query.
    unsafe fn decode(&self, buffers: &mut Buffers<'_, T>, head: &Head, query: usize) -> Result<()> {
        let Buffers { multiplier, queries: scaled, scores, results, state, keys: spare, .. } =
            buffers;
        let (routines, [width, value_width]) = (self.routines, self.widths);
        let (maxima, totals) = state.split_at_mut(GROUP);
        let (mut maximum, mut total) = (lowest::<T>(), T::ZERO);
        results.fill(T::ZERO);
        // SAFETY: as in `attend`.
        unsafe {
            routines.read(head.query.at(query, 0), [1, width], Matrix::of(scaled, width));
            scaled.iter_mut().for_each(|term| *term = *term * T::of(self.scale));
            for keys in pieces(0..self.visible(head, query), DEPTH_BLOCK) {
                let scores = &mut scores[..keys.len().next_multiple_of(GROUP)];
                let together = if head.key.has_rows_of(T::DTYPE) { DEPTH_BLOCK } else { GROUP };
                for some in pieces(keys.clone(), together) {
                    let size = [some.len(), width];
                    let rows = routines.as_rows(
                        head.key.at(some.start, 0),
                        size,
                        Matrix::of(spare, width),
                    );
                    let to = scores[some.start - keys.start..].as_mut_ptr();
                    (routines.dots)(&rows, size, scaled.as_ptr().cast(), to.cast());
                }
                self.hide(head, (scores, 1), keys.clone(), query..query + 1);

                // Folded into a few columns, the scores are a softmax's like any other.
                scores[keys.len()..].fill(-T::INFINITY);
                let old = maximum;
                maxima.fill(old);
                (self.softmax.raise)(scores, GROUP, maxima);
                maximum = maxima.iter().fold(old, |best, &lane| best.at_least(lane));
                maxima.fill(maximum);
                totals.fill(T::ZERO);
                (self.softmax.exponentiate)(scores, GROUP, maxima, totals);
                if keys.start > 0 {
                    let factor = T::of((old - maximum).to_f64().exp());
                    results.iter_mut().for_each(|sum| *sum = *sum * factor);
                    total = total * factor;
                }
                total = total + totals.iter().fold(T::ZERO, |sum, &lane| sum + lane);

                for columns in pieces(0..value_width, routines.column_block()) {
                    let sums = Matrix::of(results, value_width).at(0, columns.start);
                    multiplier.multiply(&Product {
                        rows: 1,
                        columns: columns.len(),
                        depth: keys.len(),
                        left: Matrix::of(scores, DEPTH_BLOCK),
                        right: Right::Matrix(head.value.at(keys.start, columns.start)),
                        sums,
                        addend: Some(sums),
                    })?;
                }
            }
            let factor = share(total);
            results.iter_mut().for_each(|sum| *sum = *sum * factor);
            routines.write(
                Matrix::of(results, value_width),
                [1, value_width],
                head.output.at(query, 0),
            );
        }
        Ok(())
    }
}

impl<T: Real> Kernel for Attention<T> {
    fn needs(&self) -> Needs {
        Needs { scratch: self.room(&self.first), ..Needs::default() }
    }

    fn phase(&self, _: usize) -> Phase {
        let (heads, first) = (self.batch.len(), &self.first);
        let parts = heads * first.queries.div_ceil(first.block());
        Phase { parts, cost: heads as f32 * self.cost(first) }
    }

    fn run(&self, _: usize, parts: Parts<'_>, scratch: Scratch<'_>) -> Result<()> {
        let parts = parts.range();
        let mut buffers = self.buffers(&self.first, scratch);
        for (head, turns) in lines(parts, self.first.queries.div_ceil(self.first.block())) {
            let head = self.head(head);
            // SAFETY: the caller's promise, and each part is one block of a head.
            unsafe {
                turns.into_iter().try_for_each(|turn| self.run_block(&mut buffers, &head, turn))
            }?;
        }
        Ok(())
    }
}

/// Attention within each segment, with the bits that a job for each would give. A part is one token
/// of one head, and the `n`-th block of a segment goes with the token at which `n` blocks end.
pub(super) struct SegmentAttention<T> {
    pub all: Attention<T>,
    pub offsets: Offsets,
}

impl<T: Real> Kernel for SegmentAttention<T> {
    fn needs(&self) -> Needs {
        let room = |tokens| self.all.room(&self.all.first.segment(0..tokens));
        Needs { phases: 2, scratch: room(1).max(room(self.offsets.extent)), shared: 0 }
    }

    fn phase(&self, phase: usize) -> Phase {
        let (Self { all, offsets }, heads) = (self, self.all.batch.len());
        let each = all.cost(&all.first.segment(0..offsets.typical()));
        let cost = heads as f32 * offsets.segments.clamp(1, offsets.extent) as f32 * each;
        if phase == 0 { offsets.checking() } else { Phase { parts: heads * offsets.extent, cost } }
    }

    fn run(&self, phase: usize, parts: Parts<'_>, mut scratch: Scratch<'_>) -> Result<()> {
        let (Self { all, offsets }, running, parts) = (self, parts.running(), parts.range());
        if phase == 0 {
            return offsets.check(running);
        }
        let covered = offsets.covered(running);
        for (head, own) in lines(parts, offsets.extent) {
            let head = all.head(head);
            for loose in
                [own.start..own.end.min(covered.start), own.start.max(covered.end)..own.end]
            {
                let size = [loose.len(), all.widths[1]];
                // SAFETY: these rows are the head's, and this part's alone.
                unsafe {
                    all.routines.write(all.routines.zeros(), size, head.output.at(loose.start, 0))
                };
            }
            let segments = offsets.after(running, own.start);
            for tokens in segments.take_while(|it| it.start < own.end).filter(|it| !it.is_empty()) {
                let segment = head.segment(tokens.clone());
                let mut buffers = all.buffers(&segment, scratch.rest());
                let [first, end] = [own.start, own.end].map(|token| {
                    (token.clamp(tokens.start, tokens.end) - tokens.start).div_ceil(segment.block())
                });
                // SAFETY: the segment lies within the head, and each block goes with one part.
                unsafe {
                    (first..end).try_for_each(|turn| all.run_block(&mut buffers, &segment, turn))
                }?;
            }
        }
        Ok(())
    }
}

/// Where maxima start. It is finite, so that a hidden score's distance below it is never NaN.
fn lowest<T: Real>() -> T {
    T::either(f32::MIN.into(), f64::MIN)
}

/// What turns weights that add up to `total` into shares. With nothing to attend to, that is 0.
fn share<T: Real>(total: T) -> T {
    if total == T::ZERO { T::ZERO } else { T::ONE / total }
}
