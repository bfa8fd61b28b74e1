//! Reading and writing at indices.
//!
//! The indexed array is given the axes of the other operands, with the indexed axis as one more at
//! the end. One that spans several slabs is cut along that axis like any other, and each piece
//! serves the indices that fall in its window.

mod sorted;

use ndkeel_core::{DType, MAX_RANK, Result, Shape, Strides, ensure};

use super::{bits_of, copy};
use crate::lower::{Cuts, Kernel, Lowering, Operand, Task, Walk};
use crate::wgsl::{Shader, Stores};

const LANES: usize = 64;
/// The indices that one lane goes through in one pass, well within Mesa's limit on loops.
const PASS: usize = 16_384;
/// Lanes that share a line each read all its indices, so there are few of them.
const MOST_OWNERS: usize = 64;
/// With this many lanes a device is busy, and lines need not be shared.
const ENOUGH_LANES: usize = 16_384;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Gather {
    size: usize,
    index: DType,
}

impl Kernel for Gather {
    fn shader(cases: &[&Self]) -> Shader {
        let Self { size, index } = *cases[0];
        let stores = if size < 4 { Stores::Bytes } else { Stores::Words };
        Shader::new(include_str!("gather.wgsl"), LANES, stores)
            .with("$SIZE", size)
            .with_dtype("$INDEX", index)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Scatter {
    target: DType,
    value: DType,
    index: DType,
    adds: bool,
}

impl Kernel for Scatter {
    fn shader(cases: &[&Self]) -> Shader {
        let Self { target, value, index, adds } = *cases[0];
        Shader::new(include_str!("scatter.wgsl"), LANES, Stores::of(target))
            .with("$ADDS", adds)
            .with_dtype("$TARGET", target)
            .with_dtype("$VALUE", value)
            .with_dtype("$INDEX", index)
    }
}

/// The indices' axes replace `axis`.
pub(super) fn take(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    [source, indices]: [&Operand; 2],
    axis: usize,
) -> Result<()> {
    let after = source.shape().len() - axis - 1;
    let source = indexed(source, axis, indices.shape().len())?;
    gather(lowering, out, &source, &padded(indices, axis, after)?)
}

pub(super) fn take_along(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    [source, indices]: [&Operand; 2],
    axis: usize,
) -> Result<()> {
    gather(lowering, out, &indexed(source, axis, 1)?, indices)
}

pub(super) fn put_along(
    lowering: &mut Lowering<'_>,
    target: &Operand,
    [indices, values]: [&Operand; 2],
    axis: usize,
) -> Result<()> {
    let bits = bits_of(target.dtype());
    let kernel = Scatter { target: bits, value: bits, index: indices.dtype(), adds: false };
    scatter(lowering, kernel, target, [indices, values], axis)
}

pub(super) fn index_add(
    lowering: &mut Lowering<'_>,
    target: &Operand,
    [indices, values]: [&Operand; 2],
    axis: usize,
) -> Result<()> {
    let (dtype, wide) = (target.dtype(), target.dtype().compute());
    lowering.require(dtype)?;
    let indices = &padded(indices, axis, target.shape().len() - axis - 1)?;
    let kernel = Scatter { target: wide, value: dtype, index: indices.dtype(), adds: true };
    let add = |lowering: &mut Lowering<'_>, target: &Operand| {
        let is_done = sorted::add(lowering, kernel, target, [indices, values], axis)?;
        if is_done { Ok(()) } else { scatter(lowering, kernel, target, [indices, values], axis) }
    };
    if wide == dtype {
        return add(lowering, target);
    }
    let sums = lowering.scratch(wide, target.shape())?;
    copy(lowering, &sums, target)?;
    lowering.barrier();
    add(lowering, &sums)?;
    copy(lowering, target, &sums)
}

fn gather(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    source: &Operand,
    indices: &Operand,
) -> Result<()> {
    let rank = out.shape().len();
    let extent = source.shape()[rank];
    let axis_of = &|axis, k| (axis < rank || k == 1).then_some(axis);
    let cuts = Cuts { outputs: 1, axes: rank + 1, axis_of, complete: true };
    lowering.split(
        &[out, source, indices].map(Operand::clone),
        cuts,
        &mut |lowering, it, origin| {
            let walk = Walk::unordered(it[0].shape(), 3, |k, axis| it[k].stride(axis));
            let kernel = Gather { size: out.dtype().size(), index: indices.dtype() };
            let task = lowering.task(kernel, walk.len().div_ceil(LANES));
            describe(task.effort(LANES, 4).word(walk.len()), &walk, it, 1, (origin[rank], extent))
        },
    )
}

/// Repeated indices take effect in order. So each place along a line has one lane as its owner,
/// which goes through all the line's indices and acts on those that are its own.
fn scatter(
    lowering: &mut Lowering<'_>,
    kernel: Scatter,
    target: &Operand,
    [indices, values]: [&Operand; 2],
    axis: usize,
) -> Result<()> {
    let (rank, extent, count) = (target.shape().len(), target.shape()[axis], indices.shape()[axis]);
    let mut shape = target.shape().clone();
    shape[axis] = count;
    let (indices, values) = (indices.broadcast_to(&shape)?, values.broadcast_to(&shape)?);
    if shape.contains(&0) {
        return Ok(());
    }
    let target = indexed(target, axis, 1)?;
    // Pieces run at once, so the indices are cut here instead, into passes that follow each other.
    let per_pass = PASS.min(lowering.capabilities().max_binding / 8);
    let mut start = 0;
    while start < count {
        let mut len = per_pass.min(count - start);
        while len > 1
            && !(has_whole_lines(&indices, axis, start, len)?
                && has_whole_lines(&values, axis, start, len)?)
        {
            len /= 2;
        }
        let operands =
            [target.clone(), values.narrow(axis, start, len)?, indices.narrow(axis, start, len)?];
        let axis_of = &|cut, k| (cut != axis && (cut < rank || k == 0)).then_some(cut);
        let cuts = Cuts { outputs: 1, axes: rank + 1, axis_of, complete: true };
        lowering.split(&operands, cuts, &mut |lowering, it, origin| {
            let mut lines = it[1].shape().clone();
            lines[axis] = 1;
            let walk = Walk::unordered(&lines, 3, |k, axis| it[k].stride(axis));
            let owners = (ENOUGH_LANES / walk.len()).min(len).min(extent).clamp(1, MOST_OWNERS);
            let owners = 1 << owners.ilog2();
            let task = lowering.task(kernel, (walk.len() * owners).div_ceil(LANES));
            task.effort(LANES, 2 * len);
            task.word(walk.len())
                .word(owners)
                .word(len)
                .signed(it[1].stride(axis))
                .signed(it[2].stride(axis));
            describe(task, &walk, it, 0, (origin[rank], extent))
        })?;
        lowering.barrier();
        start += len;
    }
    Ok(())
}

/// Whether the first line of a run along an axis lies in one slab. If so, few others can straddle.
fn has_whole_lines(operand: &Operand, axis: usize, start: usize, len: usize) -> Result<bool> {
    let stride = operand.view().strides()[axis];
    Ok(operand.restride(&[len], &[stride], start as isize * stride)?.place().is_some())
}

/// The end of both kernels' records. Operand `array` is the indexed one, of which this piece has a
/// window that starts at `first`, along an axis of `extent`.
fn describe(
    task: &mut Task,
    walk: &Walk,
    operands: &[Operand],
    array: usize,
    (first, extent): (usize, usize),
) -> Result<()> {
    let most = u32::MAX as usize - 1;
    ensure!(extent <= most, Unsupported, "an indexed axis has more than {most} places");
    task.checks_indices().walk(walk);
    operands.iter().for_each(|operand| _ = task.address(operand));
    let last = operands[array].shape().len() - 1;
    task.word(extent)
        .word(first)
        .word(operands[array].shape()[last])
        .signed(operands[array].stride(last));
    Ok(())
}

/// The array with `axis` moved to the end, and `gap` axes of extent one in its place.
fn indexed(array: &Operand, axis: usize, gap: usize) -> Result<Operand> {
    let own = |k: usize| (array.shape()[k], array.view().strides()[k]);
    let before = (0..axis).map(own).chain(std::iter::repeat_n((1, 0), gap));
    rearranged(array, before.chain((axis + 1..array.shape().len()).chain([axis]).map(own)))
}

/// The operand between axes of extent one.
fn padded(operand: &Operand, before: usize, after: usize) -> Result<Operand> {
    let own = operand.shape().iter().copied().zip(operand.view().strides().iter().copied());
    let ones = |count| std::iter::repeat_n((1, 0), count);
    rearranged(operand, ones(before).chain(own).chain(ones(after)))
}

fn rearranged(
    operand: &Operand,
    axes: impl Iterator<Item = (usize, isize)> + Clone,
) -> Result<Operand> {
    let shape: Shape = axes.clone().map(|axis| axis.0).collect();
    ensure!(shape.len() <= MAX_RANK, Unsupported, "indexing needs an axis to spare");
    operand.restride(&shape, &axes.map(|axis| axis.1).collect::<Strides>(), 0)
}
