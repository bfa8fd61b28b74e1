//! The ops over a ragged batch, whose segments lie end to end along one axis.

use ndkeel_core::{DType, Extent, Result, ensure, resolve_axis};

use super::row::*;
use super::{Resolved, Type, gives, layers, replace};
use crate::{Action, Args, Op, Reduction};

const OFFSETS: Param = param("offsets", Tensor);
const SEGMENTS: [Param; 3] = [X, OFFSETS, param("axis", Int).or(L::Int(0))];

rows! {
    /// The sum of each segment `offsets[i]..offsets[i + 1]` of an axis; 0 if it is empty.
    Segment 0 SEGMENT_SUM "segment_sum": FLOATS, reduce, SEGMENTS;
    /// The mean of each segment; NaN if it is empty.
    Segment 1 SEGMENT_MEAN "segment_mean": FLOATS, reduce, SEGMENTS;
    /// The greatest element of each segment, or NaN if there is one; −∞ if it is empty.
    Segment 2 SEGMENT_MAX "segment_max": FLOATS, reduce, SEGMENTS;
    /// The least element of each segment, or NaN if there is one; ∞ if it is empty.
    Segment 3 SEGMENT_MIN "segment_min": FLOATS, reduce, SEGMENTS;
    /// Attention over `[..., tokens, width]` within each segment of the tokens. A token in none gives zeros.
    Segment 4 SEGMENT_ATTENTION "segment_attention": FLOATS, attention,
        [param("query", Tensor), param("key", Tensor), param("value", Tensor), OFFSETS,
         param("causal", Flag).or(L::Bool(false)), param("scale", Real).or(L::None)];
}

/// The number of segments that some offsets mark. Their values are checked when the job runs.
fn segments<E: Extent>(offsets: Type<'_, E>) -> Result<E> {
    let is_index = matches!(offsets.dtype, DType::I32 | DType::I64);
    ensure!(is_index, DType, "offsets must be int32 or int64");
    let is_list = offsets.shape.len() == 1 && E::of(1).can_be_at_most(&offsets.shape[0]);
    ensure!(is_list, Shape, "offsets must be [segments + 1]");
    Ok(offsets.shape[0].minus(&E::of(1)))
}

fn reduce<E: Extent>(op: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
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

fn attention<E: Extent>(op: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    segments(inputs[3])?;
    let mut resolved = layers::attention(op, &inputs[..3], args)?;
    let [queries, keys] = [0, 1].map(|n| &inputs[n].shape[inputs[n].shape.len() - 2]);
    ensure!(queries == keys, Shape, "query and key have different numbers of tokens");
    if let Action::Attention { causal, scale, .. } = resolved.action {
        resolved.action = Action::SegmentAttention { causal, scale };
    }
    Ok(resolved)
}
