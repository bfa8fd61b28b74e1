//! The kernels of reductions: they cut the operands into blocks for a recipe's passes.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ndkeel_core::Result;

use super::recipe::{Finish, MOST_PASSES, Recipe, Totals};
use super::terms::{Orientation, Pass, TermBlock};
use crate::kernels::kernel::{Kernel, Needs, Parts, Phase};
use crate::kernels::offsets::Offsets;
use crate::memory::port::{Port, Reader, Staging};
use crate::memory::scratch::Scratch;
use crate::memory::tile::{Tile, TileMut};
use crate::memory::tiling::{ACROSS, Position, Running, Source, Tiling, Undivided};
use crate::memory::walk::{Axis, Cut, Walk};

/// The widest accumulator, in bytes.
const ACCUMULATOR: usize = 16;

/// A reduction that is one block, read and written in place.
pub(super) struct Single {
    pub(super) fold: fn(&mut [u8], &TermBlock<'_>),
    pub(super) out: Undivided,
    /// Each with the step from one row to the next.
    pub(super) inputs: ((Source, isize), Option<(Source, isize)>),
    pub(super) shape: [usize; 2],
    pub(super) cost: f32,
}

impl Kernel for Single {
    fn phase(&self, _: usize) -> Phase {
        Phase { parts: 1, cost: self.cost }
    }

    fn run(&self, _: usize, parts: Parts<'_>, _: Scratch<'_>) -> Result<()> {
        let tile = |(x, pitch): &(Source, _)| x.tile(parts.running(), 0, [*pitch, 1], self.shape);
        let first = tile(&self.inputs.0);
        let inputs = [first, self.inputs.1.as_ref().map_or(first, tile)];
        (self.fold)(
            self.out.bytes(parts),
            &TermBlock { inputs, earlier: &[], position: 0, param: 0.0 },
        );
        Ok(())
    }
}

pub(super) struct Reduce {
    pub(super) recipe: Recipe,
    pub(super) finish: fn(&Recipe, &mut [u8], Totals<'_>),
    pub(super) orientation: Orientation,
    pub(super) inputs: (Reader, Option<Reader>),
    pub(super) output: Port,
    /// Each tile is one group of results, with its offsets in both inputs.
    pub(super) groups: Tiling<3>,
    /// The reduced axes. `along` is the inner one, and `terms` cuts it into blocks.
    pub(super) reduced: Walk<2>,
    pub(super) along: Axis<2>,
    pub(super) terms: Cut,
    pub(super) blocks: usize,
    /// Cuts a group's blocks into parts. With several, each pass has a phase that folds them into
    /// shared memory and another that joins them.
    pub(super) spans: Cut,
    pub(super) cost: f32,
}

/// One group, as one thread works on it.
struct Group<'a> {
    running: Running<'a>,
    offsets: [isize; 2],
    results: usize,
    earlier: &'a [u8],
    /// Cuts its terms along the inner reduced axis into blocks.
    terms: Cut,
}

/// One thread's memory.
struct Buffers<'a> {
    inputs: [Staging<'a>; 2],
    output: Staging<'a>,
    /// A set of accumulators for each pass, and more for the levels of the tree.
    totals: &'a mut [u8],
    spare: &'a mut [u8],
}

impl Reduce {
    fn passes(&self) -> impl Iterator<Item = &Pass> {
        self.recipe.passes.iter().flatten()
    }

    /// The bytes that a group's accumulators take.
    fn pitch(&self) -> usize {
        Scratch::room::<[u8; ACCUMULATOR]>(self.groups.longest(ACROSS))
    }

    /// The bytes in all of a thread's accumulators.
    fn accumulators(&self) -> usize {
        (MOST_PASSES + self.blocks.ilog2() as usize + 1) * self.pitch()
    }

    #[inline]
    fn buffers<'a>(&self, mut scratch: Scratch<'a>) -> Buffers<'a> {
        let widest = self.groups.longest(ACROSS);
        let mut stage = |input: &Reader| input.port.stage(&mut scratch, widest * self.terms.size);
        let inputs = [stage(&self.inputs.0), self.inputs.1.as_ref().map(stage).unwrap_or_default()];
        let output = self.output.stage(&mut scratch, widest);
        let all = scratch.take::<u8>(self.accumulators());
        let (totals, spare) = all.split_at_mut(MOST_PASSES * self.pitch());
        Buffers { inputs, output, totals, spare }
    }

    fn group<'a>(&self, running: Running<'a>, at: &Position<3>, earlier: &'a [u8]) -> Group<'a> {
        let offsets = [at.offsets[1], at.offsets[2]];
        Group { running, offsets, results: at.shape[1], earlier, terms: self.terms }
    }

    /// Folds a range of blocks into a group's accumulators.
    fn fold(
        &self,
        pass: &Pass,
        group: &Group<'_>,
        blocks: Range<usize>,
        into: &mut [u8],
        (staging, spare): (&mut [Staging<'_>; 2], &mut [u8]),
    ) {
        self.tree(pass, blocks, into, spare, &mut |block, into| {
            let (outer, start, len) = group.terms.locate(block);
            let [a, b] = self.along.advance(self.reduced.offsets(outer), start);
            let (shape, [first, second]) =
                (self.orientation.shape(group.results, len), &mut *staging);
            let first = self.inputs.0.load(group.running, first, group.offsets[0] + a, shape);
            let inputs = match &self.inputs.1 {
                Some(input) => {
                    [first, input.load(group.running, second, group.offsets[1] + b, shape)]
                }
                None => [first; 2],
            };
            let (position, param) = (outer * self.along.extent + start, self.recipe.param);
            (pass.fold)(into, &TermBlock { inputs, earlier: group.earlier, position, param });
        });
    }

    /// Joins the accumulators that `leaf` gives for each of a range, pairwise.
    fn tree(
        &self,
        pass: &Pass,
        leaves: Range<usize>,
        into: &mut [u8],
        spare: &mut [u8],
        leaf: &mut impl FnMut(usize, &mut [u8]),
    ) {
        if leaves.len() <= 1 {
            return leaf(leaves.start, into);
        }
        // A right half is at most half as long, so there are enough spare sets.
        let middle = leaves.start + leaves.len().next_power_of_two() / 2;
        self.tree(pass, leaves.start..middle, into, spare, leaf);
        let (right, rest) = spare.split_at_mut(self.pitch());
        let right = &mut right[..into.len()];
        self.tree(pass, middle..leaves.end, right, rest, leaf);
        (pass.merge)(into, right);
    }

    /// Turns the passes' totals into a group's results.
    #[inline]
    fn deliver(&self, recipe: &Recipe, out: TileMut<'_>, totals: &[u8], staging: &mut Staging<'_>) {
        let (bytes, last) = (out.view().columns() * recipe.size(), self.passes().count() - 1);
        let totals: Totals<'_> =
            std::array::from_fn(|pass| &totals[pass.min(last) * self.pitch()..][..bytes]);
        if recipe.finish == Finish::Total {
            let totals = Tile::in_bytes(totals[0], recipe.gives, out.view().shape());
            return self.output.deliver_from(totals, staging, out);
        }
        self.output.write(staging, out, |mut out| (self.finish)(recipe, out.bytes(0), totals));
    }

    /// A phase of a reduction whose groups are cut into spans.
    fn run_spans(&self, phase: usize, mut parts: Parts<'_>, buffers: Buffers<'_>) {
        let Buffers { mut inputs, mut output, totals, spare } = buffers;
        let (running, shared, number) = (parts.running(), parts.shared(), phase / 2);
        let (pitch, spans, passes) = (self.pitch(), self.spans.count, self.passes().count());
        let Some(pass) = &self.recipe.passes[number] else { return };
        // A pass's total takes the place of its first span's.
        let set = |group: usize, pass: usize, span: usize| {
            &shared[((group * passes + pass) * spans + span) * pitch / 8..]
        };
        let bytes = |at: &Position<3>| at.shape[1] * self.recipe.size();
        if phase.is_multiple_of(2) {
            let (earlier, into) = totals.split_at_mut(pitch);
            for part in parts.range() {
                let (index, start, len) = self.spans.locate(part);
                let at = self.groups.position(index);
                let earlier = &mut earlier[..if number > 0 { bytes(&at) } else { 0 }];
                load(earlier, set(index, 0, 0));
                let (group, into) = (self.group(running, &at, earlier), &mut into[..bytes(&at)]);
                self.fold(pass, &group, start..start + len, into, (&mut inputs, spare));
                store(into, set(index, number, part % spans));
            }
            return;
        }
        for (index, (out, at)) in parts.range().zip(self.groups.tiles(&mut parts)) {
            let into = &mut totals[number * pitch..][..bytes(&at)];
            self.tree(pass, 0..spans, into, spare, &mut |span, to| {
                load(to, set(index, number, span))
            });
            store(into, set(index, number, 0));
            if number + 1 == passes {
                (0..number)
                    .for_each(|n| load(&mut totals[n * pitch..][..bytes(&at)], set(index, n, 0)));
                self.deliver(&self.recipe, out, totals, &mut output);
            }
        }
    }
}

impl Kernel for Reduce {
    fn needs(&self) -> Needs {
        let (widest, passes) = (self.groups.longest(ACROSS), self.passes().count());
        let room = |input: &Reader| input.port.room(widest * self.terms.size);
        let staging = room(&self.inputs.0) + self.inputs.1.as_ref().map_or(0, room);
        let scratch = staging + self.output.room(widest) + self.accumulators();
        match self.spans.count {
            1 => Needs { scratch, ..Needs::default() },
            spans => {
                let shared = self.groups.parts().len() * passes * spans * self.pitch();
                Needs { phases: 2 * passes, scratch, shared }
            }
        }
    }

    fn phase(&self, phase: usize) -> Phase {
        let parts = self.groups.parts().len();
        match self.spans.count {
            1 => Phase { parts, cost: self.cost * self.passes().count() as f32 },
            spans if phase.is_multiple_of(2) => Phase { parts: parts * spans, cost: self.cost },
            spans => Phase { parts, cost: (parts * spans * self.groups.longest(ACROSS)) as f32 },
        }
    }

    fn run(&self, phase: usize, mut parts: Parts<'_>, scratch: Scratch<'_>) -> Result<()> {
        let buffers = self.buffers(scratch);
        if self.spans.count > 1 {
            self.run_spans(phase, parts, buffers);
            return Ok(());
        }
        let (Buffers { mut inputs, mut output, totals, spare }, running) =
            (buffers, parts.running());
        for (out, at) in self.groups.tiles(&mut parts) {
            let bytes = at.shape[1] * self.recipe.size();
            for (number, pass) in self.passes().enumerate() {
                let (earlier, own) = totals.split_at_mut(number * self.pitch());
                let group = self.group(running, &at, earlier.get(..bytes).unwrap_or_default());
                self.fold(pass, &group, 0..self.blocks, &mut own[..bytes], (&mut inputs, spare));
            }
            self.deliver(&self.recipe, out, totals, &mut output);
        }
        Ok(())
    }
}

/// A reduction in one pass of each segment of an axis. A group's tile has a row for each segment.
pub(super) struct SegmentReduce {
    /// The reduction of the whole axis.
    pub(super) all: Reduce,
    pub(super) offsets: Offsets,
}

impl Kernel for SegmentReduce {
    fn needs(&self) -> Needs {
        Needs { phases: 2, shared: 0, ..self.all.needs() }
    }

    fn phase(&self, phase: usize) -> Phase {
        /// The nanoseconds that it takes to start and finish a group.
        const EACH: f32 = 20.0;
        let (Self { all, offsets }, groups) = (self, self.all.groups.parts().len());
        let (parts, widest) =
            (groups * (offsets.extent + offsets.segments), all.groups.longest(ACROSS));
        let cost = all.cost + (groups * offsets.segments) as f32 * (EACH + 0.2 * widest as f32);
        if phase == 0 { offsets.checking() } else { Phase { parts, cost } }
    }

    fn run(&self, phase: usize, parts: Parts<'_>, scratch: Scratch<'_>) -> Result<()> {
        let (Self { all, offsets }, running) = (self, parts.running());
        if phase == 0 {
            return offsets.check(running);
        }
        let (mut recipe, Some(pass)) = (all.recipe, &all.recipe.passes[0]) else { return Ok(()) };
        let Buffers { mut inputs, mut output, totals, spare } = all.buffers(scratch);
        let bounds = offsets.row(running);
        for (mut out, at) in all.groups.ragged_tiles(parts, bounds, offsets.extent) {
            for (row, segment) in (0..at.shape[0]).zip(at.corner[0]..) {
                let start = bounds.integer(segment);
                let (len, results) = ((bounds.integer(segment + 1) - start) as usize, at.shape[1]);
                if let Finish::Share(count) = &mut recipe.finish {
                    *count = len as f64;
                }
                let offsets = [at.offsets[1] + start as isize * all.along.steps[0]; 2];
                let terms = Cut::new(len, all.terms.size);
                let group = Group { running, offsets, results, earlier: &[], terms };
                let into = &mut totals[..results * pass.size];
                all.fold(pass, &group, 0..terms.count, into, (&mut inputs, spare));
                all.deliver(
                    &recipe,
                    out.lend().part(row..row + 1, 0..results),
                    totals,
                    &mut output,
                );
            }
        }
        Ok(())
    }
}

/// The end of a phase orders these, so they can be relaxed.
fn store(bytes: &[u8], to: &[AtomicU64]) {
    let ((words, rest), mut last) = (bytes.as_chunks::<8>(), [0; 8]);
    last[..rest.len()].copy_from_slice(rest);
    to.iter().zip(words).for_each(|(to, &word)| to.store(u64::from_ne_bytes(word), Relaxed));
    if !rest.is_empty() {
        to[words.len()].store(u64::from_ne_bytes(last), Relaxed);
    }
}

fn load(bytes: &mut [u8], from: &[AtomicU64]) {
    let (words, rest) = bytes.as_chunks_mut::<8>();
    words.iter_mut().zip(from).for_each(|(word, from)| *word = from.load(Relaxed).to_ne_bytes());
    if !rest.is_empty() {
        rest.copy_from_slice(&from[words.len()].load(Relaxed).to_ne_bytes()[..rest.len()]);
    }
}
