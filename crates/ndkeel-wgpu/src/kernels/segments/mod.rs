//! Reductions of the segments of a ragged batch, and the check of its offsets.
//!
//! The host does not know how long a segment is. So folds first reduce the axis in blocks, and those
//! in blocks again. Any segment is then a few terms from each level, which bounds a lane's work and
//! its rounding error whatever the offsets are.

use ndkeel_core::{DType, MAX_RANK, Result, ensure, error};
use ndkeel_ops::Reduction;

use super::fold::{Fold, Kind};
use super::teams::countable;
use crate::lower::{Cuts, Kernel, Lowering, Operand, Task, Walk};
use crate::wgsl::{Shader, Stores, slowness};

const LANES: usize = 64;
const BLOCK: usize = 32;
/// A level this short needs none above it.
const TOP: usize = 256;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Offsets;

impl Kernel for Offsets {
    fn shader(_: &[&Self]) -> Shader {
        Shader::new(include_str!("check.wgsl"), LANES, Stores::Words)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Segments {
    kind: Kind,
    dtype: DType,
}

impl Kernel for Segments {
    fn shader(cases: &[&Self]) -> Shader {
        let Self { kind, dtype } = *cases[0];
        let (neutral, combine) = match kind {
            Kind::Max => {
                ("negate_$SUM(infinity_$SUM())", "select(a, b, below_$SUM(a, b) | is_nan_$SUM(b))")
            }
            Kind::Min => ("infinity_$SUM()", "select(a, b, below_$SUM(b, a) | is_nan_$SUM(b))"),
            _ => ("$SUM()", "a + b"),
        };
        Shader::new(include_str!("reduce.wgsl"), LANES, Stores::of(dtype))
            .with("$BLOCK", BLOCK)
            .with("$NEUTRAL", neutral)
            .with("$COMBINE", combine)
            .with("$AVERAGES", kind == Kind::Mean)
            .with_dtype("$SUM", dtype.compute())
            .with_dtype("$DTYPE", dtype)
    }
}

/// Offsets into an axis of `extent`: `read_offsets`.
pub(super) fn record<'a>(task: &'a mut Task, offsets: &Operand, extent: usize) -> &'a mut Task {
    task.address(offsets).signed(offsets.stride(0)).word(offsets.dtype().size());
    task.word(offsets.shape()[0]).word(extent)
}

/// Adds the pass that reports an offset which is out of range or below the one before it.
pub(super) fn check(lowering: &mut Lowering<'_>, offsets: &Operand, extent: usize) -> Result<()> {
    let count = offsets.shape()[0];
    countable(extent.saturating_add(count))?;
    let cuts = Cuts { outputs: 0, axes: 0, axis_of: &|_, _| None, complete: false };
    lowering.split(std::slice::from_ref(offsets), cuts, &mut |lowering, placed, _| {
        let task = lowering.task(Offsets, count.div_ceil(LANES));
        record(task.effort(LANES, 4).checks_indices(), &placed[0], extent);
        Ok(())
    })
}

pub(super) fn reduce(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    [x, offsets]: [&Operand; 2],
    (reduction, axis): (Reduction, usize),
) -> Result<()> {
    let (dtype, extent) = (x.dtype(), x.shape()[axis]);
    let (kind, of_blocks) = match reduction {
        Reduction::Sum => (Kind::Sum, Kind::Sum),
        Reduction::Mean => (Kind::Mean, Kind::Sum),
        Reduction::Max => (Kind::Max, Kind::Max),
        Reduction::Min => (Kind::Min, Kind::Min),
        other => return Err(error!(Unsupported, "it has no kernel for {other:?} of segments")),
    };
    lowering.require(dtype)?;
    check(lowering, offsets, extent)?;

    let above = |&len: &usize| (len > TOP).then_some(len / BLOCK);
    let levels: Vec<_> = std::iter::successors(above(&extent), above).collect();
    let mut blocks = x.clone();
    if !levels.is_empty() {
        let mut shape = x.shape().clone();
        ensure!(shape.len() < MAX_RANK, Unsupported, "long segments need an axis to spare");
        shape[axis] = levels.iter().sum();
        blocks = lowering.scratch(dtype.compute(), &shape)?;
    }
    let (mut below, mut start) = (x.clone(), 0);
    for &len in &levels {
        let (level, terms) =
            (blocks.narrow(axis, start, len)?, below.narrow(axis, 0, len * BLOCK)?);
        let fold = Fold::new(of_blocks, 1 << (axis + 1));
        fold.lower(lowering, &level.expand_dims(axis + 1)?, &[terms.unfold(axis, len)?])?;
        lowering.barrier();
        (below, start) = (level, start + len);
    }

    let axis_of = &|other, k| (other != axis && k < 3).then_some(other);
    let cuts = Cuts { outputs: 1, axes: out.shape().len(), axis_of, complete: false };
    lowering.split(&[out, x, &blocks, offsets].map(Operand::clone), cuts, &mut |lowering, it, _| {
        // The last operand of the walk is the segment's number.
        let walk = Walk::unordered(it[0].shape(), 4, |k, other| match (k, other == axis) {
            (0, _) | (1 | 2, false) => it[k].stride(other),
            (3, true) => 1,
            _ => 0,
        });
        let terms = extent.min(TOP + 2 * BLOCK * levels.len()) * slowness(dtype);
        let task = lowering.task(Segments { kind, dtype }, walk.len().div_ceil(LANES));
        task.effort(LANES, terms + 4).at_most().word(walk.len()).walk(&walk);
        task.address(&it[0]).address(&it[1]).address(&it[2]);
        task.signed(it[1].stride(axis)).signed(it[2].stride(axis)).word(levels.len());
        record(task, &it[3], extent);
        Ok(())
    })
}
