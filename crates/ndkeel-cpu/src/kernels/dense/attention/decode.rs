//! Attention with so few queries that the keys fill the vectors instead.
//!
//! It waits for memory, so the heads that share keys (mates) go through them together. The keys are
//! cut into chunks, each of which leaves a record: for each mate its results, its greatest score and
//! its total weight. Threads can then share a long cache however few heads it has.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use ndkeel_core::Result;

use super::heads::{Head, Heads, lowest, share};
use super::softmax::GROUP;
use crate::kernels::dense::output::store;
use crate::kernels::dense::product::{Multiplier, Product, Right};
use crate::kernels::kernel::{Kernel, Needs, Parts, Phase};
use crate::memory::grid::Grid;
use crate::memory::scratch::Scratch;
use crate::memory::tile::{Tile, TileMut};
use crate::memory::walk::pieces;
use crate::micro::{Addend, DEPTH_BLOCK};
use crate::simd::Real;

/// The most heads that go through the keys together.
const MOST_MATES: usize = 8;

/// The nanoseconds to fetch a byte of the cache.
const FETCHING: f32 = 0.03;

/// Gives each of the mates by its number.
type Mates<'a> = &'a dyn Fn(usize) -> Head<'a>;

/// One call's working memory.
pub(super) struct Decode<'a, T> {
    heads: &'a Heads<T>,
    mates: usize,
    multiplier: Multiplier<'a>,
    queries: &'a mut [T],
    scores: &'a mut [T],
    /// For keys that cannot be read in place.
    keys: &'a mut [T],
    record: &'a mut [T],
}

impl<'a, T: Real> Decode<'a, T> {
    /// The largest product, and the elements of each buffer.
    fn sizes(heads: &Heads<T>, mates: usize) -> ([usize; 3], [usize; 4]) {
        let (rows, [width, value_width]) = (mates.min(MOST_MATES), heads.widths);
        let padded = heads.routines.padded(width);
        let lens = [rows * padded, rows * DEPTH_BLOCK, GROUP * padded, record_len(heads, mates)];
        ([rows, value_width, DEPTH_BLOCK], lens)
    }

    pub(super) fn room(heads: &Heads<T>, mates: usize) -> usize {
        let (largest, lens) = Self::sizes(heads, mates);
        let rooms = lens.into_iter().map(Scratch::room::<T>);
        rooms.fold(Multiplier::room(heads.routines, largest), usize::saturating_add)
    }

    pub(super) fn new(heads: &'a Heads<T>, mates: usize, mut scratch: Scratch<'a>) -> Self {
        let (largest, lens) = Self::sizes(heads, mates);
        let multiplier = Multiplier::new(heads.routines, largest, &mut scratch);
        let [queries, scores, keys, record] = lens.map(|len| scratch.take(len));
        Self { heads, mates, multiplier, queries, scores, keys, record }
    }

    /// Attends with one query of each mate, to no more keys than make a chunk. It gives a row of
    /// results for each mate.
    pub(super) fn attend(&mut self, mates: Mates<'_>, query: usize) -> Tile<'_> {
        self.chunk(mates, query, self.heads.visible(mates(0).tokens(), query));
        self.results()
    }

    /// Makes the record of some keys.
    fn chunk(&mut self, mates: Mates<'_>, query: usize, keys: Range<usize>) {
        let (heads, first) = (self.heads, mates(0));
        let (routines, [width, value_width]) = (heads.routines, heads.widths);
        let (pitch, padded) = (value_width + 2, routines.padded(width));
        let values = first.value.some_rows(keys.clone());
        for some in pieces(0..self.mates, MOST_MATES) {
            let (rows, mut own) = (some.len(), [first; MOST_MATES]);
            self.queries.fill(T::ZERO);
            for (n, mate) in some.clone().enumerate() {
                own[n] = if mate == 0 { first } else { mates(mate) };
                let to = TileMut::of(&mut self.queries[n * padded..], [1, padded]);
                routines.read(own[n].query.some_rows(query..query + 1), to);
            }
            self.queries.iter_mut().for_each(|term| *term = *term * T::of(heads.scale));
            self.score(rows, first.key.some_rows(keys.clone()), values);
            let record = &mut self.record[some.start * pitch..some.end * pitch];
            let lines =
                self.scores.chunks_exact_mut(DEPTH_BLOCK).zip(record.chunks_exact_mut(pitch));
            for (mate, (scores, record)) in own.iter().zip(lines) {
                let scores = &mut scores[..keys.len().next_multiple_of(GROUP)];
                mate.apply_mask((scores, 1), keys.clone(), query..query + 1);
                // Folded into a few columns, the scores are a softmax's like any other.
                scores[keys.len()..].fill(-T::INFINITY);
                let (mut maxima, mut totals) = ([lowest::<T>(); GROUP], [T::ZERO; GROUP]);
                (heads.softmax.raise)(scores, GROUP, &mut maxima);
                let maximum = maxima.into_iter().fold(lowest(), T::at_least);
                (heads.softmax.exponentiate)(scores, GROUP, &[maximum; GROUP], &mut totals);
                let total = totals.into_iter().fold(T::ZERO, |sum, lane| sum + lane);
                record[value_width..].copy_from_slice(&[maximum, total]);
            }
            let left = Tile::of(self.scores, [rows, DEPTH_BLOCK]).some_columns(0..keys.len());
            for columns in pieces(0..value_width, routines.column_block()) {
                let right = Right::Matrix(values.some_columns(columns.clone()));
                let mut sums = TileMut::of(record, [rows, pitch]).part(0..rows, columns);
                self.multiplier.run(&Product { left, right, addend: Addend::Nothing }, &mut sums);
            }
        }
    }

    /// Writes a row of scores for each of the buffer's queries, and fetches the values meanwhile.
    fn score(&mut self, rows: usize, keys: Tile<'_>, values: Tile<'_>) {
        let (routines, padded) = (self.heads.routines, self.heads.routines.padded(keys.columns()));
        let in_place = keys.has_rows() && keys.columns() == padded;
        if !in_place {
            self.keys.fill(T::ZERO);
        }
        for some in pieces(0..keys.rows(), if in_place { DEPTH_BLOCK } else { GROUP }) {
            let mut own = keys.some_rows(some.clone());
            if !in_place {
                routines.read(own, TileMut::of(self.keys, [GROUP, padded]));
                own = Tile::of(self.keys, [some.len(), padded]);
            }
            let scores = TileMut::of(self.scores, [rows, DEPTH_BLOCK]);
            let scores = scores.part(0..rows, some.start..DEPTH_BLOCK);
            routines.scores(
                Tile::of(self.queries, [rows, padded]),
                own,
                scores,
                values.some_rows(some),
            );
        }
    }

    /// Makes the record that of its own keys and those of `other`.
    fn merge(&mut self, other: &[T]) {
        let width = self.heads.widths[1];
        for (own, other) in
            self.record.chunks_exact_mut(width + 2).zip(other.chunks_exact(width + 2))
        {
            let maximum = own[width].at_least(other[width]);
            let [a, b] = [own[width], other[width]].map(|it| T::of((it - maximum).to_f64().exp()));
            own.iter_mut().zip(other).for_each(|(own, &other)| *own = *own * a + other * b);
            own[width] = maximum;
        }
    }

    /// The results in a record of all keys.
    fn results(&mut self) -> Tile<'_> {
        let width = self.heads.widths[1];
        for own in self.record.chunks_exact_mut(width + 2) {
            let factor = share(own[width + 1]);
            own.iter_mut().for_each(|sum| *sum = *sum * factor);
        }
        Tile::of(self.record, [self.mates, width + 2]).some_columns(0..width)
    }
}

fn record_len<T>(heads: &Heads<T>, mates: usize) -> usize {
    mates * (heads.widths[1] + 2)
}

/// A part is one chunk for one query, and in a second phase, if there are several, all its chunks.
pub(super) struct DecodeAttention<T> {
    heads: Heads<T>,
    mates: usize,
    chunks: usize,
    grid: Grid,
}

impl<T: Real> DecodeAttention<T> {
    pub(super) fn new(heads: Heads<T>, mates: usize, grid: Grid) -> Self {
        let chunks = heads.tokens[1].min(heads.window).div_ceil(DEPTH_BLOCK).max(1);
        Self { heads, mates, chunks, grid }
    }
}

impl<T: Real> Kernel for DecodeAttention<T> {
    fn needs(&self) -> Needs {
        let Self { ref heads, mates, chunks, ref grid } = *self;
        let records = grid.parts().saturating_mul(chunks);
        let shared = Scratch::room::<T>(records.saturating_mul(record_len(heads, mates)));
        let alone = Needs { scratch: Decode::room(heads, mates), ..Needs::default() };
        if chunks == 1 { alone } else { Needs { phases: 2, shared, ..alone } }
    }

    fn phase(&self, phase: usize) -> Phase {
        let Self { ref heads, mates, chunks, ref grid } = *self;
        let queries = grid.parts();
        if phase > 0 {
            let cost = queries as f32 * chunks as f32 * record_len(heads, mates) as f32 * 0.3;
            return Phase { parts: queries, cost };
        }
        let (keys, depth) = (heads.tokens[1].min(heads.window), heads.widths[0] + heads.widths[1]);
        let bytes = keys as f32 * (depth * heads.matrices[1].dtype().size()) as f32;
        let each = 100.0 + bytes * FETCHING + heads.routines.cost([mates, keys, depth]) / 2.0;
        Phase { parts: queries.saturating_mul(chunks), cost: queries as f32 * each }
    }

    fn run(&self, phase: usize, parts: Parts<'_>, scratch: Scratch<'_>) -> Result<()> {
        let Self { ref heads, mates, chunks, ref grid } = *self;
        let (running, len, tokens) = (parts.running(), record_len(heads, mates), heads.tokens);
        let mut decode = Decode::new(heads, mates, scratch);
        if chunks > 1 && phase == 0 {
            let (range, records) = (parts.range(), parts.own_shared(len * size_of::<T>()));
            for (part, record) in range.zip(cast_slice_mut(records).chunks_exact_mut(len)) {
                let (number, chunk) = (part / chunks, part % chunks);
                let (first, query) = (number / tokens[0] * mates, number % tokens[0]);
                let keys = heads.visible(tokens, query);
                let each = keys.len().div_ceil(chunks).next_multiple_of(GROUP);
                let edge = |chunk: usize| keys.end.min(keys.start + chunk * each);
                decode.chunk(
                    &|mate| heads.head(running, first + mate),
                    query,
                    edge(chunk)..edge(chunk + 1),
                );
                record.copy_from_slice(decode.record);
            }
            return Ok(());
        }
        let records: &[T] = if chunks > 1 { cast_slice(parts.filled_shared()) } else { &[] };
        for mut region in grid.regions(parts) {
            let [indices, queries, columns] = region.places();
            for first in indices.step_by(mates) {
                for query in queries.clone() {
                    let results = if chunks == 1 {
                        decode.attend(&|mate| heads.head(running, first + mate), query)
                    } else {
                        let own = &records[(first / mates * tokens[0] + query) * chunks * len..];
                        decode.record.copy_from_slice(&own[..len]);
                        own[len..chunks * len].chunks_exact(len).for_each(|it| decode.merge(it));
                        decode.results()
                    };
                    for mate in 0..mates {
                        let mut piece =
                            region.piece(first + mate, query..query + 1, columns.clone());
                        store(heads.routines, results.some_rows(mate..mate + 1), &mut piece, 0);
                    }
                }
            }
        }
        Ok(())
    }
}
