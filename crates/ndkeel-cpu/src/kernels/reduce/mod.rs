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
use crate::loops::fold::{BLOCK, INTERLEAVED};
use crate::memory::operand::{Operand, Ptr};
use crate::memory::port::{Port, Staging};
use crate::memory::walk::{Axis, Cut, Walk, distance};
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
const SPAN: usize = 32_768;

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
            (across.extent, (TILE / across.extent).min(BLOCK))
        }
        Orientation::Rows if direct && interleaves && along.extent >= LONG_ROW => {
            (INTERLEAVED, SPAN)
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
        let inputs = inputs.map(|port| port.place(Staging::NONE, 0, 0)).map(|it| (Ptr(it.0), it.1));
        let (shape, sizes) = (orientation.shape(results, count), [made.reads.size(), pass.size]);
        slot.put(Single { fold: pass.fold, out: out.start, inputs, shape, sizes, results, cost });
        return Ok(());
    }

    let wanted = (ENOUGH_PARTS / all_groups)
        .min(count.saturating_mul(width.min(across.extent)) / SPAN)
        .max(1);
    let spans = Cut::new(blocks, blocks.div_ceil(wanted).next_power_of_two());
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
        spans,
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
