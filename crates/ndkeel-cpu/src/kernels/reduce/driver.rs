//! The kernels of reductions: they cut the operands into blocks for a recipe's passes.
#![allow(unsafe_code)]

use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use ndkeel_core::Result;

use super::recipe::{Finish, MOST_PASSES, Recipe, Totals};
use super::terms::{Orientation, Pass, TermBlock};
use crate::kernels::kernel::{Kernel, Needs, Phase};
use crate::kernels::offsets::Offsets;
use crate::memory::operand::Ptr;
use crate::memory::port::{Port, Staging};
use crate::memory::rows::{Rows, RowsMut};
use crate::memory::scratch::Scratch;
use crate::memory::walk::{Axis, Cut, Walk, lines};

/// The widest accumulator, in bytes.
const ACCUMULATOR: usize = 16;

/// A reduction that is one block, read and written in place.
pub(super) struct Single {
    pub(super) fold: fn(&mut [u8], &TermBlock<'_>),
    pub(super) out: Ptr,
    pub(super) inputs: [(Ptr, isize); 2],
    pub(super) shape: [usize; 2],
    /// The bytes in an element of the inputs, and of the output.
    pub(super) sizes: [usize; 2],
    pub(super) results: usize,
    pub(super) cost: f32,
}

impl Kernel for Single {
    fn phase(&self, _: usize) -> Phase {
        Phase { parts: 1, cost: self.cost }
    }

    unsafe fn run(&self, _: usize, _: Range<usize>, _: Scratch<'_>) -> Result<()> {
        // SAFETY: the block is the whole of the operands, and the output overlaps no input.
        let (inputs, out) = unsafe {
            let rows =
                |(start, pitch): (Ptr, _)| Rows::new(start.0, pitch, self.sizes[0], self.shape);
            (
                [rows(self.inputs[0]), rows(self.inputs[1])],
                from_raw_parts_mut(self.out.0, self.results * self.sizes[1]),
            )
        };
        (self.fold)(out, &TermBlock { inputs, earlier: &[], position: 0, param: 0.0 });
        Ok(())
    }
}

pub(super) struct Reduce {
    pub(super) recipe: Recipe,
    pub(super) finish: fn(&Recipe, &mut [u8], Totals<'_>),
    pub(super) orientation: Orientation,
    pub(super) inputs: (Port, Option<Port>),
    pub(super) output: Port,
    /// The results' axes, with steps in both inputs and the output. `across` is the inner one.
    pub(super) kept: Walk<3>,
    pub(super) across: Axis<3>,
    /// The results in a group. The last one along `across` also takes those left over.
    pub(super) width: usize,
    pub(super) widest: usize,
    pub(super) groups: usize,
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
    offsets: [isize; 3],
    results: usize,
    staging: [Staging; 2],
    earlier: &'a [u8],
    /// Cuts its terms along the inner reduced axis into blocks.
    terms: Cut,
}

impl Reduce {
    fn passes(&self) -> usize {
        self.recipe.passes.iter().flatten().count()
    }

    /// The bytes that a group's accumulators take.
    fn pitch(&self) -> usize {
        Scratch::room::<[u8; ACCUMULATOR]>(self.widest)
    }

    /// The sets of accumulators that a thread needs: one for each pass and each level of the tree.
    fn depth(&self) -> usize {
        MOST_PASSES + self.blocks.ilog2() as usize + 1
    }

    /// The offsets of a group in the inputs and the output, and its number of results.
    #[inline]
    fn locate(&self, group: usize) -> ([isize; 3], usize) {
        let (outer, place) =
            if self.groups == 1 { (group, 0) } else { (group / self.groups, group % self.groups) };
        let offsets = self.across.advance(self.kept.offsets(outer), place * self.width);
        (offsets, if place + 1 == self.groups { self.widest } else { self.width })
    }

    /// Folds a range of blocks into a group's accumulators, using the sets of them in `spare`.
    ///
    /// # Safety
    ///
    /// The inputs are borrowed, and the group's blocks lie within them.
    unsafe fn tree(
        &self,
        pass: &Pass,
        group: &Group<'_>,
        blocks: Range<usize>,
        into: &mut [u8],
        spare: &mut [u8],
    ) {
        if blocks.len() > 1 {
            // A right half is at most half as long, so `depth` covers the sets that are used.
            let middle = blocks.start + blocks.len().next_power_of_two() / 2;
            // SAFETY: the caller's promise.
            unsafe {
                self.tree(pass, group, blocks.start..middle, into, spare);
                let (right, rest) = spare.split_at_mut(self.pitch());
                self.tree(pass, group, middle..blocks.end, &mut right[..into.len()], rest);
            }
            return (pass.merge)(into, &spare[..into.len()]);
        }
        let (outer, start, len) = group.terms.locate(blocks.start);
        let offsets = self.along.advance(self.reduced.offsets(outer), start);
        let [rows, columns] = self.orientation.shape(group.results, len);
        // SAFETY: the caller's promise, and the staging is not used again until the fold is done.
        let load = |port: &Port, input: usize| unsafe {
            port.load(group.staging[input], group.offsets[input] + offsets[input], rows, columns)
        };
        let first = load(&self.inputs.0, 0);
        let inputs = [first, self.inputs.1.as_ref().map_or(first, |port| load(port, 1))];
        let (position, param) = (outer * self.along.extent + start, self.recipe.param);
        (pass.fold)(into, &TermBlock { inputs, earlier: group.earlier, position, param });
    }
}

impl Kernel for Reduce {
    fn needs(&self) -> Needs {
        let tile = self.widest * self.terms.size;
        let staging = self.inputs.0.room(tile) + self.inputs.1.map_or(0, |port| port.room(tile));
        let scratch = staging + self.output.room(self.widest) + self.depth() * self.pitch();
        match self.spans.count {
            1 => Needs { scratch, ..Needs::default() },
            spans => {
                let shared = self.kept.len() * self.groups * self.passes() * spans * self.pitch();
                Needs { phases: 2 * self.passes(), scratch, shared }
            }
        }
    }

    fn phase(&self, phase: usize) -> Phase {
        let parts = self.kept.len() * self.groups;
        match self.spans.count {
            1 => Phase { parts, cost: self.cost * self.passes() as f32 },
            spans if phase.is_multiple_of(2) => Phase { parts: parts * spans, cost: self.cost },
            spans => Phase { parts, cost: (parts * spans * self.widest) as f32 },
        }
    }

    unsafe fn run(
        &self,
        phase: usize,
        parts: Range<usize>,
        mut scratch: Scratch<'_>,
    ) -> Result<()> {
        let (tile, pitch, spans) = (self.widest * self.terms.size, self.pitch(), self.spans.count);
        let first = self.inputs.0.stage(&mut scratch, tile);
        let staging = [first, self.inputs.1.map_or(first, |port| port.stage(&mut scratch, tile))];
        let out_staging = self.output.stage(&mut scratch, self.widest);
        let (private, spare) =
            scratch.take::<u8>(self.depth() * pitch).split_at_mut(MOST_PASSES * pitch);
        let (private, passes) = (private.as_mut_ptr(), self.passes());
        let folding = spans > 1 && phase.is_multiple_of(2);

        for part in parts {
            let (index, blocks_start, blocks_len) = match folding {
                true => self.spans.locate(part),
                false => (part, 0, self.blocks),
            };
            let (offsets, results) = self.locate(index);
            let totals: [*mut u8; MOST_PASSES] =
                std::array::from_fn(|pass| match (spans, pass.min(passes - 1)) {
                    (1, pass) => private.wrapping_add(pass * pitch),
                    (_, pass) => {
                        scratch.shared::<u8>().wrapping_add((index * passes + pass) * spans * pitch)
                    }
                });
            let (blocks, bytes) =
                (blocks_start..blocks_start + blocks_len, results * self.recipe.size());
            // SAFETY: this part alone writes its accumulators and its group's results, and reads
            // only those of passes that are complete.
            unsafe {
                for (number, pass) in self.recipe.passes.iter().flatten().enumerate() {
                    if spans == 1 || phase == 2 * number {
                        let earlier =
                            if number > 0 { from_raw_parts(totals[0], bytes) } else { &[] };
                        let group = Group { offsets, results, staging, earlier, terms: self.terms };
                        let span = if folding { part % spans } else { 0 };
                        let into = from_raw_parts_mut(totals[number].add(span * pitch), bytes);
                        self.tree(pass, &group, blocks.clone(), into, spare);
                    } else if phase == 2 * number + 1 {
                        join_spans(
                            pass,
                            from_raw_parts_mut(totals[number], spans * pitch),
                            pitch,
                            bytes,
                        );
                    }
                }
                if spans == 1 || phase + 1 == 2 * passes {
                    let totals = totals.map(|totals| from_raw_parts(totals, bytes));
                    let finish =
                        |mut out: RowsMut<'_>| (self.finish)(&self.recipe, out.bytes(0), totals);
                    self.output.write(out_staging, offsets[2], [1, results], finish);
                }
            }
        }
        Ok(())
    }
}

/// A reduction in one pass of each segment of an axis.
///
/// Each group has a part for each place along the axis and one more for each segment. A segment goes
/// with the part that counts the places and segments before it, so long and empty ones share out evenly.
pub(super) struct SegmentReduce {
    /// The reduction of the whole axis.
    pub(super) all: Reduce,
    pub(super) offsets: Offsets,
    /// From one segment's results to the next's.
    pub(super) step: isize,
}

impl Kernel for SegmentReduce {
    fn needs(&self) -> Needs {
        Needs { phases: 2, shared: 0, ..self.all.needs() }
    }

    fn phase(&self, phase: usize) -> Phase {
        /// The nanoseconds that it takes to start and finish a group.
        const EACH: f32 = 20.0;
        let (Self { all, offsets, .. }, groups) = (self, self.all.kept.len() * self.all.groups);
        let parts = groups * (offsets.extent + offsets.segments);
        let cost = all.cost + (groups * offsets.segments) as f32 * (EACH + 0.2 * all.widest as f32);
        if phase == 0 { offsets.checking() } else { Phase { parts, cost } }
    }

    unsafe fn run(
        &self,
        phase: usize,
        parts: Range<usize>,
        mut scratch: Scratch<'_>,
    ) -> Result<()> {
        let Self { all, offsets, step } = self;
        if phase == 0 {
            // SAFETY: the caller's promise.
            return unsafe { offsets.check() };
        }
        let (mut recipe, Some(pass)) = (all.recipe, all.recipe.passes[0]) else { return Ok(()) };
        let staging = [all.inputs.0.stage(&mut scratch, all.widest * all.terms.size); 2];
        let out_staging = all.output.stage(&mut scratch, all.widest);
        let (totals, spare) =
            scratch.take::<u8>(all.depth() * all.pitch()).split_at_mut(all.pitch());
        for (index, own) in lines(parts, offsets.extent + offsets.segments) {
            let ([x, _, out], results) = all.locate(index);
            let totals = &mut totals[..results * pass.size];
            // SAFETY: the first phase found every segment within the axis, and this part alone
            // writes the results of its segments.
            unsafe {
                let segments = offsets.skipping(|n, terms| n + terms.start < own.start);
                for (n, terms) in segments.take_while(|(n, terms)| n + terms.start < own.end) {
                    if let Finish::Share(count) = &mut recipe.finish {
                        *count = terms.len() as f64;
                    }
                    let x = x + terms.start as isize * all.along.steps[0];
                    let (out, terms) =
                        (out + n as isize * step, Cut::new(terms.len(), all.terms.size));
                    let group =
                        Group { offsets: [x, x, out], results, staging, earlier: &[], terms };
                    all.tree(&pass, &group, 0..terms.count, totals, spare);
                    all.output.write(out_staging, out, [1, results], |mut to| {
                        (all.finish)(&recipe, to.bytes(0), [totals; MOST_PASSES]);
                    });
                }
            }
        }
        Ok(())
    }
}

/// Joins sets of accumulators pairwise, into the first. Each has `bytes`, and they lie `pitch` apart.
fn join_spans(pass: &Pass, sets: &mut [u8], pitch: usize, bytes: usize) {
    let mut gap = pitch;
    while gap < sets.len() {
        for pair in sets.chunks_mut(2 * gap).filter(|pair| pair.len() > gap) {
            let (left, right) = pair.split_at_mut(gap);
            (pass.merge)(&mut left[..bytes], &right[..bytes]);
        }
        gap *= 2;
    }
}
