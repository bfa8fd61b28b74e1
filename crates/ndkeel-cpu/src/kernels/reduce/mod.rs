//! Reductions of one or two operands over any axes.
//!
//! Neighbouring results form a group, and a group's terms are cut into blocks. An inner loop folds
//! one block, and the blocks' totals are joined pairwise. The tree depends on the operands' layout
//! alone, so sums are accurate along any axis and have the same bits on any number of threads.
#![allow(unsafe_code)]

mod position;
mod recipe;
mod terms;

use std::ops::Range;

use ndkeel_core::{Result, Shape};
use ndkeel_ops::{PairReduction, Reduction};

use self::recipe::{Finish, MOST_PASSES, Recipe, Request, Totals};
use self::terms::{Block, LONG_ROW, Orientation, Pass};
use crate::kernels::kernel::{Kernel, NANOS_PER_BYTE, Needs, Phase, Slot};
use crate::kernels::offsets::Offsets;
use crate::loops::LANES;
use crate::loops::fold::{BLOCK, INTERLEAVED};
use crate::memory::operand::{Operand, Ptr};
use crate::memory::port::{Port, Rows, Staging};
use crate::memory::scratch::Scratch;
use crate::memory::walk::{Axis, Cut, Walk, distance, lines};
use crate::simd::Level;

/// The elements in a block that has many results: a staged one must stay in L1.
const TILE: usize = 4096;

/// The results in a group that lies in columns, so that each row is read in long runs.
const WIDE_GROUP: usize = 1024;

/// The fewest and most rows in a block of columns. Each is a stream for the prefetcher, and they
/// are added one after another.
const COLUMN_ROWS: Range<usize> = 8..64;

/// With fewer groups than this, the terms of a large reduction are shared out as well.
const ENOUGH_PARTS: usize = 32;

/// The terms below which one part is not worth cutting further.
const SEGMENT: usize = 32_768;

/// The widest accumulator, in bytes.
const ACCUMULATOR: usize = 16;

pub(crate) fn lower(
    level: Level,
    out: &Operand<'_>,
    x: &Operand<'_>,
    kind: Reduction,
    axes: u64,
    slot: &mut Slot,
) -> Result<()> {
    build(level, out, [x, x], x.shape(), (axes, None), slot, &|request| request.single(kind))
}

pub(crate) fn lower_segments(
    level: Level,
    out: &Operand<'_>,
    [x, offsets]: [&Operand<'_>; 2],
    kind: Reduction,
    axis: usize,
    slot: &mut Slot,
) -> Result<()> {
    let axes = (1 << axis, Some(Offsets::new(offsets, x.shape()[axis])));
    build(level, out, [x, x], x.shape(), axes, slot, &|request| request.single(kind))
}

pub(crate) fn lower_pair(
    level: Level,
    out: &Operand<'_>,
    inputs: [&Operand<'_>; 2],
    kind: PairReduction,
    axis: usize,
    slot: &mut Slot,
) -> Result<()> {
    let shape = Shape::broadcast(inputs[0].shape(), inputs[1].shape())?;
    build(level, out, inputs, &shape, (1 << axis, None), slot, &|request| request.pair(kind))
}

/// With offsets, there is one axis, and each of its segments is reduced.
fn build(
    level: Level,
    out: &Operand<'_>,
    [a, b]: [&Operand<'_>; 2],
    shape: &[usize],
    (axes, offsets): (u64, Option<Offsets>),
    slot: &mut Slot,
    recipe: &dyn Fn(Request) -> Result<Recipe>,
) -> Result<()> {
    let (mut kept, mut reduced) = (Walk::<3>::default(), Walk::<2>::default());
    let mut out_axis = 0;
    for axis in 0..shape.len() {
        let Axis { extent, steps: [a, b] } = Axis::of(shape, axis, [a, b]);
        let gone = axes >> axis & 1 == 1;
        match gone {
            true => reduced.push(Axis { extent, steps: [a, b] }),
            false => kept.push(Axis { extent, steps: [a, b, out.step(out_axis, out.view.rank())] }),
        }
        out_axis += usize::from(!gone || out.view.rank() == shape.len());
    }
    let count = reduced.len();
    if count == 0 {
        reduced = [Axis { extent: 0, steps: [1, 1] }].into_iter().collect();
    }
    let request = |orientation| Request { level, orientation, dtype: a.dtype, count: count as f64 };
    let mut made = recipe(request(Orientation::Rows))?;

    // Inner loops go to the axes that are nearest in memory, of those long enough for a vector.
    let rank = |extent: usize, step| (LANES.saturating_sub(extent), distance(step));
    let across = kept.remove_least(|axis| rank(axis.extent, axis.steps[0]));
    let along = if made.finish == Finish::Position {
        reduced.pop()
    } else {
        reduced = reduced.following(0);
        reduced.remove_least(|axis| rank(axis.extent, axis.steps[0]))
    };
    let typical = offsets.map_or(along.extent, |offsets| offsets.typical());
    let nearer = rank(across.extent, across.steps[0]) < rank(typical, along.steps[0]);
    let orientation =
        if nearer && across.extent >= LANES { Orientation::Columns } else { Orientation::Rows };
    if orientation == Orientation::Columns {
        made = recipe(request(orientation))?;
    }

    let port = |input: usize, operand| {
        let step = if along.extent > 1 { along.steps[input] } else { 1 };
        let steps = [across.steps[input], step];
        let steps =
            if orientation == Orientation::Rows { steps } else { [along.steps[input], steps[0]] };
        Port::reader(level, operand, made.reads, steps)
    };
    let inputs = (port(0, a), (!std::ptr::eq(a, b)).then(|| port(1, b)));
    let output = Port::writer(
        level,
        out,
        made.gives,
        [0, if across.extent > 1 { across.steps[2] } else { 1 }],
    );
    let direct = inputs.0.is_direct() && inputs.1.is_none_or(|port| port.is_direct());
    let interleaves = made.passes.iter().flatten().all(|pass| pass.interleaves);
    let (width, terms) = match orientation {
        // A few results that lie side by side are transposed together, in one pass over memory.
        Orientation::Rows if !direct && across.steps[0] == 1 && across.extent < LANES => {
            (across.extent, TILE / LANES)
        }
        Orientation::Rows if direct && interleaves && along.extent >= LONG_ROW => {
            (INTERLEAVED, SEGMENT)
        }
        Orientation::Rows => ((TILE / along.extent.max(1)).clamp(1, WIDE_GROUP), BLOCK),
        Orientation::Columns => {
            // Positions are dear to merge, so their blocks are tall.
            let wide = direct && made.finish != Finish::Position;
            let width = if wide { WIDE_GROUP } else { TILE / LANES }.min(across.extent);
            let rows = if wide || !direct { TILE / width } else { COLUMN_ROWS.end };
            (width, rows.clamp(COLUMN_ROWS.start, COLUMN_ROWS.end))
        }
    };
    let (terms, groups) = (Cut::new(along.extent, terms), (across.extent / width).max(1));
    let (blocks, all_groups) = (reduced.len() * terms.count, kept.len() * groups);
    let results = kept.len() * across.extent;
    let bytes = a.dtype.size() * if inputs.1.is_some() { 2 } else { 1 };
    let cost = results as f32 * (count as f32 * bytes as f32 * NANOS_PER_BYTE + 1.0);

    if let (Finish::Total, 1, 1, true, Some(pass)) =
        (made.finish, blocks, all_groups, direct, made.passes[0])
        && output.is_direct()
        && offsets.is_none()
    {
        let inputs = [inputs.0, inputs.1.unwrap_or(inputs.0)];
        let inputs = inputs.map(|port| port.rows(Staging::NONE, 0, 0));
        let inputs = inputs.map(|rows| (Ptr(rows.start), rows.pitch));
        slot.put(Single { fold: pass.fold, out: out.start, inputs, results, len: count, cost });
        return Ok(());
    }

    let wanted = (ENOUGH_PARTS / all_groups)
        .min(count.saturating_mul(width.min(across.extent)) / SEGMENT)
        .max(1);
    let segments = Cut::new(blocks, blocks.div_ceil(wanted).next_power_of_two());
    let finish = recipe::finish(level);
    let widest = across.extent - (groups - 1) * width;
    let all = Reduce {
        recipe: made,
        finish,
        orientation,
        inputs,
        output,
        kept,
        across,
        width,
        widest,
        groups,
        reduced,
        along,
        terms,
        blocks,
        segments,
        cost: if direct { cost } else { 4.0 * cost },
    };
    match offsets {
        Some(offsets) => {
            let step = out.step(axes.ilog2() as usize, shape.len());
            slot.put(SegmentReduce { all, offsets, step })
        }
        None => slot.put(all),
    }
    Ok(())
}

/// A reduction that is one block, read and written in place.
struct Single {
    fold: unsafe fn(*mut u8, &Block),
    out: Ptr,
    inputs: [(Ptr, isize); 2],
    results: usize,
    len: usize,
    cost: f32,
}

impl Kernel for Single {
    fn phase(&self, _: usize) -> Phase {
        Phase { parts: 1, cost: self.cost }
    }

    unsafe fn run(&self, _: usize, _: Range<usize>, _: Scratch<'_>) -> Result<()> {
        let rows = |(start, pitch): (Ptr, isize)| Rows { start: start.0, pitch };
        let inputs = [rows(self.inputs[0]), rows(self.inputs[1])];
        let (results, len, earlier) = (self.results, self.len, std::ptr::null());
        // SAFETY: the block is the whole of the operands, and a first pass reads no earlier one.
        unsafe {
            (self.fold)(
                self.out.0,
                &Block { inputs, earlier, results, len, position: 0, param: 0.0 },
            )
        };
        Ok(())
    }
}

struct Reduce {
    recipe: Recipe,
    finish: unsafe fn(&Recipe, *mut u8, Totals, usize),
    orientation: Orientation,
    inputs: (Port, Option<Port>),
    output: Port,
    /// The results' axes, with steps in both inputs and the output. `across` is the inner one.
    kept: Walk<3>,
    across: Axis<3>,
    /// The results in a group. The last one along `across` also takes those left over.
    width: usize,
    widest: usize,
    groups: usize,
    /// The reduced axes. `along` is the inner one, and `terms` cuts it into blocks.
    reduced: Walk<2>,
    along: Axis<2>,
    terms: Cut,
    blocks: usize,
    /// Cuts a group's blocks into parts. With several, each pass has a phase that folds them into
    /// shared memory and another that joins them.
    segments: Cut,
    cost: f32,
}

/// One group, as one thread works on it.
struct Group {
    offsets: [isize; 3],
    results: usize,
    staging: [Staging; 2],
    earlier: *const u8,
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

    /// Folds a range of blocks into `into`, using the sets of accumulators from `spare` on.
    unsafe fn tree(
        &self,
        pass: &Pass,
        group: &Group,
        blocks: Range<usize>,
        into: *mut u8,
        spare: *mut u8,
    ) {
        // SAFETY: the blocks lie within the inputs, and a right half is at most half as long, so
        // `depth` covers the sets that are used.
        unsafe {
            if blocks.len() > 1 {
                let middle = blocks.start + blocks.len().next_power_of_two() / 2;
                self.tree(pass, group, blocks.start..middle, into, spare);
                self.tree(pass, group, middle..blocks.end, spare, spare.add(self.pitch()));
                return (pass.merge)(into, spare, group.results);
            }
            let (outer, start, len) = group.terms.locate(blocks.start);
            let offsets = self.along.advance(self.reduced.offsets(outer), start);
            let results = group.results;
            let (rows, columns) =
                if self.orientation == Orientation::Rows { (results, len) } else { (len, results) };
            let load = |port: &Port, input: usize| {
                port.load(
                    group.staging[input],
                    group.offsets[input] + offsets[input],
                    rows,
                    columns,
                )
            };
            let first = load(&self.inputs.0, 0);
            let inputs = [first, self.inputs.1.as_ref().map_or(first, |port| load(port, 1))];
            let (position, param) = (outer * self.along.extent + start, self.recipe.param);
            (pass.fold)(
                into,
                &Block { inputs, earlier: group.earlier, results, len, position, param },
            );
        }
    }
}

impl Kernel for Reduce {
    fn needs(&self) -> Needs {
        let tile = self.widest * self.terms.size;
        let staging = self.inputs.0.room(tile) + self.inputs.1.map_or(0, |port| port.room(tile));
        let scratch = staging + self.output.room(self.widest) + self.depth() * self.pitch();
        match self.segments.count {
            1 => Needs { scratch, ..Needs::default() },
            segments => {
                let shared =
                    self.kept.len() * self.groups * self.passes() * segments * self.pitch();
                Needs { phases: 2 * self.passes(), scratch, shared }
            }
        }
    }

    fn phase(&self, phase: usize) -> Phase {
        let parts = self.kept.len() * self.groups;
        match self.segments.count {
            1 => Phase { parts, cost: self.cost * self.passes() as f32 },
            segments if phase.is_multiple_of(2) => {
                Phase { parts: parts * segments, cost: self.cost }
            }
            segments => Phase { parts, cost: (parts * segments * self.widest) as f32 },
        }
    }

    unsafe fn run(
        &self,
        phase: usize,
        parts: Range<usize>,
        mut scratch: Scratch<'_>,
    ) -> Result<()> {
        let (tile, pitch, segments) =
            (self.widest * self.terms.size, self.pitch(), self.segments.count);
        let first = self.inputs.0.stage(&mut scratch, tile);
        let staging = [first, self.inputs.1.map_or(first, |port| port.stage(&mut scratch, tile))];
        let out_staging = self.output.stage(&mut scratch, self.widest);
        let private = scratch.take::<u8>(self.depth() * pitch).as_mut_ptr();
        let (spare, passes) = (private.wrapping_add(MOST_PASSES * pitch), self.passes());
        let folding = segments > 1 && phase.is_multiple_of(2);

        for part in parts {
            let (index, blocks_start, blocks_len) = match folding {
                true => self.segments.locate(part),
                false => (part, 0, self.blocks),
            };
            let (offsets, results) = self.locate(index);
            let totals: [*mut u8; MOST_PASSES] = std::array::from_fn(|pass| match segments {
                1 => private.wrapping_add(pass * pitch),
                _ => {
                    scratch.shared::<u8>().wrapping_add((index * passes + pass) * segments * pitch)
                }
            });
            let group = Group { offsets, results, staging, earlier: totals[0], terms: self.terms };
            let blocks = blocks_start..blocks_start + blocks_len;
            // SAFETY: this part alone writes its accumulators and its group's results, and reads
            // only those of phases that are complete.
            unsafe {
                for (number, pass) in self.recipe.passes.iter().flatten().enumerate() {
                    if segments == 1 || phase == 2 * number {
                        let segment = if folding { part % segments } else { 0 };
                        self.tree(
                            pass,
                            &group,
                            blocks.clone(),
                            totals[number].add(segment * pitch),
                            spare,
                        );
                    } else if phase == 2 * number + 1 {
                        join_segments(pass, totals[number], pitch, segments, results);
                    }
                }
                if segments == 1 || phase + 1 == 2 * passes {
                    let out = self.output.rows(out_staging, offsets[2], results).start;
                    (self.finish)(&self.recipe, out, totals.map(<*mut u8>::cast_const), results);
                    self.output.store(out_staging, offsets[2], 1, results);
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
struct SegmentReduce {
    /// The reduction of the whole axis.
    all: Reduce,
    offsets: Offsets,
    /// From one segment's results to the next's.
    step: isize,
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
        let totals = scratch.take::<u8>(all.depth() * all.pitch()).as_mut_ptr();
        for (index, own) in lines(parts, offsets.extent + offsets.segments) {
            let ([x, _, out], results) = all.locate(index);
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
                        Group { offsets: [x, x, out], results, staging, earlier: totals, terms };
                    all.tree(&pass, &group, 0..terms.count, totals, totals.add(all.pitch()));
                    let to = all.output.rows(out_staging, out, results).start;
                    (all.finish)(&recipe, to, [totals; MOST_PASSES], results);
                    all.output.store(out_staging, out, 1, results);
                }
            }
        }
        Ok(())
    }
}

/// Joins sets of accumulators pairwise, into the first.
unsafe fn join_segments(pass: &Pass, sets: *mut u8, pitch: usize, count: usize, results: usize) {
    let mut gap = 1;
    while gap < count {
        for left in (0..count - gap).step_by(2 * gap) {
            // SAFETY: the caller has `count` sets.
            unsafe {
                (pass.merge)(sets.add(left * pitch), sets.add((left + gap) * pitch), results)
            };
        }
        gap *= 2;
    }
}
