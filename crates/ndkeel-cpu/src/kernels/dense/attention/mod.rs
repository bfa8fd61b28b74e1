//! The kernels of attention: over [`blocks`] of queries, for so few that they [`decode`] one at a
//! time, and within the segments of a ragged batch.

mod blocks;
mod decode;
mod heads;
mod softmax;

use ndkeel_core::Result;
use ndkeel_ops::Action;

use self::blocks::{Blocks, QUERY_BLOCK};
use self::decode::{Decode, DecodeAttention};
use self::heads::Heads;
use super::output::store;
use crate::kernels::kernel::{Kernel, Needs, Parts, Phase, Slot};
use crate::kernels::offsets::Offsets;
use crate::memory::grid::{COLUMNS, Cells, Grid, MATRICES, ROWS, Split};
use crate::memory::scratch::Scratch;
use crate::memory::tile::Tile;
use crate::memory::tiling::{Input, Target};
use crate::memory::walk::pieces;
use crate::micro::Routines;
use crate::simd::Real;

/// The fewest queries that share vectors.
const FEW_QUERIES: usize = 4;

/// The inputs are the query, key and value. `last` is a mask, or the offsets of segments.
pub(super) fn lower<T: Real>(
    routines: &'static Routines,
    action: Action,
    inputs: [Input<'_>; 3],
    last: Option<Input<'_>>,
    out: Target<'_>,
    slot: &mut Slot,
) {
    let (settings, mask, offsets) = match action {
        Action::Attention { causal, window, scale } => ((causal, window, scale), last, None),
        Action::SegmentAttention { causal, scale } => ((causal, None, scale), None, last),
        _ => unreachable!("it is attention"),
    };
    let heads = Heads::<T>::new(routines, inputs, mask, &out, settings);
    let (count, queries, width) = (heads.batch.len(), heads.tokens[0], heads.widths[1]);
    let cells = |mates, block| {
        let splits =
            [Split::every(count, mates), Split::every(queries, block), Split::whole(width)];
        Cells::new(splits, [MATRICES, ROWS, COLUMNS])
    };
    if let Some(offsets) = offsets.map(|offsets| Offsets::new(&offsets, queries)) {
        slot.put(SegmentAttention { heads, grid: Grid::new(out, cells(1, 1)), offsets });
    } else if queries < FEW_QUERIES {
        let group = heads.batch.innermost();
        let mates = if group.steps[1..3] == [0, 0] { group.extent } else { 1 };
        slot.put(DecodeAttention::new(heads, mates, Grid::new(out, cells(mates, 1))));
    } else {
        // Later queries see more keys.
        slot.put(Attention { heads, grid: Grid::new(out, cells(1, QUERY_BLOCK).zigzag()) });
    }
}

/// A part is one block of one head's queries.
struct Attention<T> {
    heads: Heads<T>,
    grid: Grid,
}

impl<T: Real> Kernel for Attention<T> {
    fn needs(&self) -> Needs {
        Needs { scratch: Blocks::room(&self.heads), ..Needs::default() }
    }

    fn phase(&self, _: usize) -> Phase {
        let Self { heads, grid } = self;
        Phase { parts: grid.parts(), cost: heads.batch.len() as f32 * heads.cost(heads.tokens) }
    }

    fn run(&self, _: usize, parts: Parts<'_>, scratch: Scratch<'_>) -> Result<()> {
        let (Self { heads, grid }, running) = (self, parts.running());
        let mut blocks = Blocks::new(heads, heads.tokens[0], scratch);
        for mut region in grid.regions(parts) {
            let [indices, queries, columns] = region.places();
            for (index, head) in indices.map(|index| (index, heads.head(running, index))) {
                for block in pieces(queries.clone(), QUERY_BLOCK) {
                    let results = blocks.attend(&head, block.clone());
                    store(
                        heads.routines,
                        results,
                        &mut region.piece(index, block, columns.clone()),
                        0,
                    );
                }
            }
        }
        Ok(())
    }
}

/// Attention within each segment, with the bits that a job for each would give. A part is one token
/// of one head. Two threads that share a block of queries both compute it, and each keeps its rows.
struct SegmentAttention<T> {
    heads: Heads<T>,
    grid: Grid,
    offsets: Offsets,
}

impl<T: Real> Kernel for SegmentAttention<T> {
    fn needs(&self) -> Needs {
        let scratch = Decode::room(&self.heads, 1).max(Blocks::room(&self.heads));
        Needs { phases: 2, scratch, shared: 0 }
    }

    fn phase(&self, phase: usize) -> Phase {
        let Self { heads, grid, offsets } = self;
        let segments = heads.batch.len() as f32 * offsets.segments.clamp(1, offsets.extent) as f32;
        let cost = segments * heads.cost([offsets.typical(); 2]);
        if phase == 0 { offsets.checking() } else { Phase { parts: grid.parts(), cost } }
    }

    fn run(&self, phase: usize, parts: Parts<'_>, mut scratch: Scratch<'_>) -> Result<()> {
        let (Self { heads, grid, offsets }, running) = (self, parts.running());
        if phase == 0 {
            return offsets.check(running);
        }
        let covered = offsets.covered(running);
        for mut region in grid.regions(parts) {
            let [indices, own, columns] = region.places();
            for (index, head) in indices.map(|index| (index, heads.head(running, index))) {
                let mut piece = region.piece(index, own.clone(), columns.clone());
                // Stores those of the results, for the tokens from `first` on, that are its own.
                let mut keep = |first: usize, results: Tile<'_>| {
                    let kept = first.max(own.start)..own.end.min(first + results.rows());
                    if !kept.is_empty() {
                        let results = results.some_rows(kept.start - first..kept.end - first);
                        store(heads.routines, results, &mut piece, kept.start - own.start);
                    }
                };
                for loose in [0..covered.start, covered.end..offsets.extent] {
                    keep(loose.start, Tile::zeros(T::DTYPE, [loose.len(), columns.len()]));
                }
                for tokens in offsets.after(running, own.start).take_while(|it| it.start < own.end)
                {
                    let (segment, len) = (head.segment(tokens.clone()), tokens.len());
                    let wanted =
                        own.start.saturating_sub(tokens.start)..len.min(own.end - tokens.start);
                    if len < FEW_QUERIES {
                        let mut decode = Decode::new(heads, 1, scratch.rest());
                        for query in wanted {
                            keep(tokens.start + query, decode.attend(&|_| segment, query));
                        }
                        continue;
                    }
                    let mut blocks = Blocks::new(heads, len, scratch.rest());
                    let all = pieces(wanted.start - wanted.start % QUERY_BLOCK..len, QUERY_BLOCK);
                    for block in all.take_while(|block| block.start < wanted.end) {
                        keep(tokens.start + block.start, blocks.attend(&segment, block));
                    }
                }
            }
        }
        Ok(())
    }
}
