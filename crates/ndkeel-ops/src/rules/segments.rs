//! Rules of the ops over a ragged batch, whose segments lie end to end along one axis.

use ndkeel_core::{DType, Extent, Result, ensure, resolve_axis};

use super::{Resolved, Type, gives, layers, replace};
use crate::{Action, Args, Op, Reduction};

/// The number of segments that some offsets mark. Their values are checked when the job runs.
fn segments<E: Extent>(offsets: Type<'_, E>) -> Result<E> {
    let is_index = matches!(offsets.dtype, DType::I32 | DType::I64);
    ensure!(is_index, DType, "offsets must be int32 or int64");
    let is_list = offsets.shape.len() == 1 && E::of(1).can_be_at_most(&offsets.shape[0]);
    ensure!(is_list, Shape, "offsets must be [segments + 1]");
    Ok(offsets.shape[0].minus(&E::of(1)))
}

pub(crate) fn reduce<E: Extent>(
    op: Op,
    inputs: &[Type<'_, E>],
    args: Args<'_>,
) -> Result<Resolved<E>> {
    let (Type { dtype, shape }, count) = (inputs[0], segments(inputs[1])?);
    let axis = resolve_axis(args.index(0)?, shape.len())?;
    let kind = match op {
        Op::SEGMENT_SUM => Reduction::Sum,
        Op::SEGMENT_MEAN => Reduction::Mean,
        Op::SEGMENT_MAX => Reduction::Max,
        _ => Reduction::Min,
    };
    gives(dtype, replace(shape, axis, &[count]), Action::SegmentReduce { kind, axis })
}

pub(crate) fn attention<E: Extent>(
    op: Op,
    inputs: &[Type<'_, E>],
    args: Args<'_>,
) -> Result<Resolved<E>> {
    segments(inputs[3])?;
    let mut resolved = layers::attention(op, &inputs[..3], args)?;
    let [queries, keys] = [0, 1].map(|n| &inputs[n].shape[inputs[n].shape.len() - 2]);
    ensure!(queries == keys, Shape, "query and key have different numbers of tokens");
    if let Action::Attention { causal, scale } = resolved.action {
        resolved.action = Action::SegmentAttention { causal, scale };
    }
    Ok(resolved)
}
