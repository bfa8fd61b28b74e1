//! Attention of a block of queries against a block of keys at a time, so no score is kept for long.
//!
//! Everything is computed transposed, with a column for each query. Keys and values are then the
//! left operands of their products, which are read where they lie, and only the queries are ever
//! copied: that suits short sentences.

use std::ops::Range;

use super::heads::{Head, Heads, lowest, share};
use super::softmax::{GROUP, HALF, Softmax};
use crate::kernels::dense::product::{Multiplier, Product, Right};
use crate::memory::scratch::Scratch;
use crate::memory::tile::{Tile, TileMut};
use crate::memory::walk::pieces;
use crate::micro::Addend;
use crate::simd::Real;

/// The queries of a block, and the keys that they meet at a time. They make whole tiles, and
/// their scores stay in L1.
pub(super) const QUERY_BLOCK: usize = 64;
const KEY_BLOCK: usize = 96;

/// One call's working memory. Each buffer is whole rows of `pitch`, with a column for each query.
pub(super) struct Blocks<'a, T> {
    heads: &'a Heads<T>,
    multiplier: Multiplier<'a>,
    pitch: usize,
    queries: &'a mut [T],
    scores: &'a mut [T],
    results: &'a mut [T],
    /// Four rows, such as of the maxima.
    state: &'a mut [T],
    /// A block of keys or values that were in half precision.
    widened: &'a mut [T],
}

impl<'a, T: Real> Blocks<'a, T> {
    /// The largest product for a head with this many queries, and the extents of the buffers.
    fn sizes(heads: &Heads<T>, queries: usize) -> ([usize; 3], [[usize; 2]; 5]) {
        let [width, value_width] = heads.widths;
        let pitch = QUERY_BLOCK.min(queries.next_multiple_of(GROUP));
        let [queries, scores, results, state] =
            [width, KEY_BLOCK, value_width, 4].map(|rows| [rows, pitch]);
        let is_native = heads.matrices[1..].iter().all(|matrix| matrix.dtype() == T::DTYPE);
        let widened = [if is_native { 0 } else { KEY_BLOCK }, width.max(value_width)];
        let largest = [KEY_BLOCK.max(value_width), pitch, KEY_BLOCK.max(width)];
        (largest, [queries, scores, results, state, widened])
    }

    pub(super) fn room(heads: &Heads<T>) -> usize {
        let (largest, sizes) = Self::sizes(heads, heads.tokens[0]);
        let rooms = sizes.map(|[rows, pitch]| Scratch::room::<T>(rows.saturating_mul(pitch)));
        rooms.into_iter().fold(Multiplier::room(heads.routines, largest), usize::saturating_add)
    }

    pub(super) fn new(heads: &'a Heads<T>, queries: usize, mut scratch: Scratch<'a>) -> Self {
        let (largest, sizes) = Self::sizes(heads, queries);
        let multiplier = Multiplier::new(heads.routines, largest, &mut scratch);
        let [queries, scores, results, state, widened] =
            sizes.map(|[rows, pitch]| scratch.take(rows * pitch));
        Self { heads, multiplier, pitch: largest[1], queries, scores, results, state, widened }
    }

    /// Attends with a block of queries, and gives a row of results for each.
    pub(super) fn attend(&mut self, head: &Head<'_>, queries: Range<usize>) -> Tile<'_> {
        let Self { heads, multiplier, pitch, queries: scaled, scores, results, state, widened } =
            self;
        let (Softmax { raise, exponentiate, scale }, [width, value_width]) =
            (heads.softmax, heads.widths);
        let (routines, columns, pitch) = (heads.routines, queries.len(), *pitch);
        // Whole vectors are cheaper than masked ones. The columns past the queries hold zeros.
        let padded = columns.next_multiple_of(routines.lanes.max(HALF));
        let mut state = &mut **state;
        let [maxima, totals, factors, unused] = [lowest(), T::ZERO, T::of(heads.scale), T::ZERO]
            .map(|first| {
                let row = &mut state.split_off_mut(..pitch).expect("there are four rows")[..padded];
                row.fill(first);
                row
            });
        if columns < padded {
            scaled.fill(T::ZERO);
        }
        let [first, last] =
            [queries.start, queries.end - 1].map(|it| heads.visible(head.tokens(), it));
        let visible = first.start..last.end;
        if visible.is_empty() {
            results.fill(T::ZERO);
        }
        let own = head.query.some_rows(queries.clone()).transposed();
        routines.read(own, TileMut::of(scaled, [width, pitch]));
        scale(scaled, pitch, factors);
        for keys in pieces(visible.clone(), KEY_BLOCK) {
            let (scores, count) = (&mut scores[..keys.len() * pitch], keys.len());
            let left = as_sums(heads, head.key.some_rows(keys.clone()), widened);
            let right = Right::Matrix(Tile::of(scaled, [width, pitch]).some_columns(0..padded));
            let mut sums = TileMut::of(scores, [count, pitch]).part(0..count, 0..padded);
            multiplier.run(&Product { left, right, addend: Addend::Nothing }, &mut sums);
            head.apply_mask((scores, pitch), keys.clone(), queries.clone());
            hide(heads, head.tokens(), (scores, pitch), keys.clone(), queries.clone());
            factors.copy_from_slice(maxima);
            raise(scores, pitch, maxima);
            let is_first = keys.start == visible.start;
            if !is_first {
                // What was summed so far is measured from the old maxima.
                exponentiate(factors, padded, maxima, unused);
                scale(totals, padded, factors);
                scale(results, pitch, factors);
            }
            exponentiate(scores, pitch, maxima, totals);
            let left = as_sums(heads, head.value.some_rows(keys), widened).transposed();
            let right = Right::Matrix(Tile::of(scores, [count, pitch]).some_columns(0..padded));
            let addend = if is_first { Addend::Nothing } else { Addend::Sums };
            let mut sums =
                TileMut::of(results, [value_width, pitch]).part(0..value_width, 0..padded);
            multiplier.run(&Product { left, right, addend }, &mut sums);
        }
        totals.iter_mut().for_each(|total| *total = share(*total));
        scale(results, pitch, totals);
        Tile::of(results, [value_width, pitch]).some_columns(0..columns).transposed()
    }
}

/// Some keys or values in the type of the sums: where they lie, or else in `spare`.
fn as_sums<'a, T: Real>(heads: &Heads<T>, rows: Tile<'a>, spare: &'a mut [T]) -> Tile<'a> {
    if rows.dtype() == T::DTYPE {
        return rows;
    }
    heads.routines.read(rows, TileMut::of(spare, rows.shape()))
}

/// Sets the scores that are not [visible](Heads::visible), which have a row for each key, to −∞.
fn hide<T: Real>(
    heads: &Heads<T>,
    tokens: [usize; 2],
    (scores, pitch): (&mut [T], usize),
    keys: Range<usize>,
    queries: Range<usize>,
) {
    // The first query that is lined up with a key, or with any after it.
    let reaching = |key: usize| {
        (key + tokens[0]).saturating_sub(tokens[1]).clamp(queries.start, queries.end)
            - queries.start
    };
    for key in keys.start.max(heads.visible(tokens, queries.start).end)..keys.end {
        scores[(key - keys.start) * pitch..][..reaching(key)].fill(-T::INFINITY);
    }
    for key in keys.start..keys.end.min(heads.visible(tokens, queries.end - 1).start) {
        let hidden = reaching(key + heads.window)..queries.len();
        scores[(key - keys.start) * pitch..][hidden].fill(-T::INFINITY);
    }
}
