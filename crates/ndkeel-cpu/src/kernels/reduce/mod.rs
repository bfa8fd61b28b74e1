//! Reductions of one or two operands over any axes.
//!
//! Neighbouring results form a group, and a group's terms are cut into blocks. An inner loop folds
//! one block, and the blocks' totals are joined pairwise. The tree depends on the operands' layout
//! alone, so sums are accurate along any axis and have the same bits on any number of threads.

mod driver;
mod position;
mod recipe;
mod terms;

use std::ops::Range;

use ndkeel_core::{Result, Shape};
use ndkeel_ops::{PairReduction, Reduction};

use self::driver::{Reduce, SegmentReduce, Single};
use self::recipe::{Finish, Recipe, Request};
use self::terms::{LONG_ROW, Orientation};
use crate::kernels::kernel::{NANOS_PER_BYTE, Slot};
use crate::kernels::offsets::Offsets;
use crate::loops::LANES;
use crate::memory::port::{Port, Reader};
use crate::memory::tiling::{ACROSS, Input, Target, Tiling};
use crate::memory::walk::{Axis, Cut, Walk, distance};
use crate::simd::Level;
use crate::simd::fold::{BLOCK, INTERLEAVED};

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
const SPAN: usize = 32_768;

pub(crate) fn lower(
    level: Level,
    out: Target<'_>,
    x: &Input<'_>,
    kind: Reduction,
    axes: u64,
    slot: &mut Slot,
) -> Result<()> {
    build(level, out, [x, x], x.shape(), (axes, None), slot, &|request| request.single(kind))
}

pub(crate) fn lower_segments(
    level: Level,
    out: Target<'_>,
    [x, offsets]: [&Input<'_>; 2],
    kind: Reduction,
    axis: usize,
    slot: &mut Slot,
) -> Result<()> {
    let axes = (1 << axis, Some(Offsets::new(offsets, x.shape()[axis])));
    build(level, out, [x, x], x.shape(), axes, slot, &|request| request.single(kind))
}

pub(crate) fn lower_pair(
    level: Level,
    out: Target<'_>,
    inputs: [&Input<'_>; 2],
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
    out: Target<'_>,
    [a, b]: [&Input<'_>; 2],
    shape: &[usize],
    (axes, offsets): (u64, Option<Offsets>),
    slot: &mut Slot,
    recipe: &dyn Fn(Request) -> Result<Recipe>,
) -> Result<()> {
    let is_reduced = |axis: &usize| axes >> axis & 1 == 1;
    let of = |axis| Axis::of(shape, axis, [a, b]);
    let mut reduced: Walk<2> = (0..shape.len()).filter(is_reduced).map(of).collect();
    let (stored, undivided, keeps) = (out.dtype, out.undivided(), out.view.rank() == shape.len());
    let segments = offsets.map(|_| axes.ilog2() as usize);
    let mut groups = Tiling::new(out, [segments, None], |own| {
        let axis = (0..shape.len()).filter(|axis| keeps || !is_reduced(axis)).nth(own);
        let [a, b] = axis.filter(|axis| !is_reduced(axis)).map_or([0; 2], |axis| of(axis).steps);
        [0, a, b]
    });
    let count = reduced.len();
    if count == 0 {
        reduced = [Axis { extent: 0, steps: [1, 1] }].into_iter().collect();
    }
    let request = |orientation| Request { level, orientation, dtype: a.dtype, count: count as f64 };
    let mut made = recipe(request(Orientation::Rows))?;

    // Inner loops go to the axes that are nearest in memory, of those long enough for a vector.
    let rank = |extent: usize, step| (LANES.saturating_sub(extent), distance(step));
    let across = groups.pick(ACROSS, |axis| rank(axis.extent, axis.steps[1]));
    let along = if made.finish == Finish::Position {
        reduced.pop()
    } else {
        reduced.follow(0);
        reduced.remove_least(|axis| rank(axis.extent, axis.steps[0]))
    };
    let typical = offsets.map_or(along.extent, |offsets| offsets.typical());
    let nearer = rank(across.extent, across.steps[1]) < rank(typical, along.steps[0]);
    let orientation =
        if nearer && across.extent >= LANES { Orientation::Columns } else { Orientation::Rows };
    if orientation == Orientation::Columns {
        made = recipe(request(orientation))?;
    }

    let reader = |input: usize, operand| {
        let steps = match orientation {
            Orientation::Rows => [across.steps[1 + input], along.step_of_a_row(input)],
            Orientation::Columns => [along.steps[input], across.steps[1 + input]],
        };
        Reader::new(level, operand, made.reads, steps)
    };
    let inputs = (reader(0, a), (!std::ptr::eq(a, b)).then(|| reader(1, b)));
    let output = Port::writing(level, stored, made.gives, across.step_of_a_row(0));
    let direct = inputs.0.port.is_direct && inputs.1.is_none_or(|input| input.port.is_direct);
    let interleaves = made.passes.iter().flatten().all(|pass| pass.interleaves);
    let (width, terms) = match orientation {
        // A few results that lie side by side are transposed together, in one pass over memory.
        Orientation::Rows if !direct && across.steps[1] == 1 && across.extent < LANES => {
            (across.extent, (TILE / across.extent).min(BLOCK))
        }
        Orientation::Rows if direct && interleaves && along.extent >= LONG_ROW => {
            (INTERLEAVED * (TILE / along.extent).max(1), SPAN)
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
    groups.cut_generously(ACROSS, width);
    let (terms, all_groups) = (Cut::new(along.extent, terms), groups.parts().len());
    let (blocks, results) = (reduced.len() * terms.count, groups.matrices() * across.extent);
    let bytes = a.dtype.size() * if inputs.1.is_some() { 2 } else { 1 };
    let cost = results as f32 * (count as f32 * bytes as f32 * NANOS_PER_BYTE + 1.0);

    if let (Finish::Total, 1, 1, true, Some(pass)) =
        (made.finish, blocks, all_groups, direct, made.passes[0])
        && let (true, Some(out), None) = (output.is_direct, undivided, offsets)
    {
        let kept = |input: Reader| (input.source, input.steps[0]);
        let (inputs, shape) =
            ((kept(inputs.0), inputs.1.map(kept)), orientation.shape(results, count));
        slot.put(Single { fold: pass.fold, out, inputs, shape, cost });
        return Ok(());
    }

    let wanted = (ENOUGH_PARTS / all_groups)
        .min(count.saturating_mul(width.min(across.extent)) / SPAN)
        .max(1);
    let spans = Cut::new(blocks, blocks.div_ceil(wanted).next_power_of_two());
    let finish = recipe::finish(level);
    let all = Reduce {
        recipe: made,
        finish,
        orientation,
        inputs,
        output,
        groups,
        reduced,
        along,
        terms,
        blocks,
        spans,
        cost: if direct { cost } else { 4.0 * cost },
    };
    match offsets {
        Some(offsets) => slot.put(SegmentReduce { all, offsets }),
        None => slot.put(all),
    }
    Ok(())
}
