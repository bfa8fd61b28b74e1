//! Rules of the ops that work along axes: reductions, scans and sorts.

use ndkeel_core::{DType, Extent, Result, Shape, ensure, resolve_axes, resolve_axis};

use super::{Resolved, Type, alike, broadcast, count, gives, replace};
use crate::{Action, Args, Family, Op, PairReduction, Reduction};

/// The dtype of a sum or a product.
fn widened(dtype: DType) -> DType {
    match dtype {
        _ if dtype.is_float() => dtype,
        _ if dtype.is_integer() && !dtype.is_signed() => DType::U64,
        _ => DType::I64,
    }
}

pub(crate) fn reduce<E: Extent>(
    op: Op,
    inputs: &[Type<'_, E>],
    args: Args<'_>,
) -> Result<Resolved<E>> {
    let Type { dtype, shape } = inputs[0];
    let listed = args.int_arrays().iter().next();
    let one_axis = listed.is_none_or(|axes| axes.len() == 1);
    ensure!(one_axis || op.family() != Family::IndexReduce, Argument, "takes one axis or none");
    let (axes, keepdims) = (resolve_axes(listed, shape.len())?, args.index(0)? != 0);
    let real = if dtype.is_float() { dtype } else { DType::F32 };
    let (kind, dtype) = match op {
        Op::SUM => (Reduction::Sum, widened(dtype)),
        Op::PROD => (Reduction::Prod, widened(dtype)),
        Op::ALL => (Reduction::All, DType::Bool),
        Op::ANY => (Reduction::Any, DType::Bool),
        Op::COUNT_NONZERO => (Reduction::CountNonzero, DType::I64),
        Op::MEAN => (Reduction::Mean, real),
        Op::MAX => (Reduction::Max, dtype),
        Op::MIN => (Reduction::Min, dtype),
        Op::VAR => (Reduction::Var(args.real(0)?), real),
        Op::STD => (Reduction::Std(args.real(0)?), real),
        Op::LOGSUMEXP => (Reduction::LogSumExp, dtype),
        Op::VECTOR_NORM => (Reduction::Norm(args.real(0)?), dtype),
        Op::ARGMAX => (Reduction::ArgMax, DType::I64),
        _ => (Reduction::ArgMin, DType::I64),
    };
    let extents = shape.iter().enumerate().map(|(axis, n)| (axes >> axis & 1 == 1, n));
    match kind {
        Reduction::Max | Reduction::Min | Reduction::ArgMax | Reduction::ArgMin => {
            let empty = extents.clone().any(|(reduced, n)| reduced && !E::of(1).can_be_at_most(n));
            ensure!(!empty, Shape, "an empty axis has no extreme");
        }
        Reduction::Norm(ord) => {
            ensure!(ord != 0.0 && ord > f64::NEG_INFINITY, Argument, "ord may not be {ord}");
        }
        _ => {}
    }
    let kept = extents.filter(|&(reduced, _)| keepdims || !reduced);
    let shape: Shape<E> =
        kept.map(|(reduced, n)| if reduced { E::of(1) } else { n.clone() }).collect();
    gives(dtype, shape, Action::Reduce { kind, axes })
}

pub(crate) fn pair<E: Extent>(
    op: Op,
    inputs: &[Type<'_, E>],
    args: Args<'_>,
) -> Result<Resolved<E>> {
    let (dtype, shape) = (alike(inputs)?, broadcast(inputs)?);
    Shape::count(&shape)?;
    let axis = resolve_axis(args.index(0)?, shape.len())?;
    let kind = match op {
        Op::VECDOT => PairReduction::Dot,
        Op::EUCLIDEAN_DISTANCE => PairReduction::Euclidean,
        Op::MANHATTAN_DISTANCE => PairReduction::Manhattan,
        Op::HAMMING_DISTANCE => PairReduction::Hamming,
        Op::COSINE_SIMILARITY => PairReduction::Cosine,
        _ => PairReduction::Jaccard,
    };
    gives(dtype, replace(&shape, axis, &[]), Action::PairReduce { kind, axis })
}

pub(crate) fn scan<E: Extent>(
    op: Op,
    inputs: &[Type<'_, E>],
    args: Args<'_>,
) -> Result<Resolved<E>> {
    let Type { dtype, shape } = inputs[0];
    let axis = resolve_axis(args.index(0)?, shape.len())?;
    gives(widened(dtype), shape, Action::Scan { product: op == Op::CUMULATIVE_PROD, axis })
}

pub(crate) fn sort<E: Extent>(
    op: Op,
    inputs: &[Type<'_, E>],
    args: Args<'_>,
) -> Result<Resolved<E>> {
    let Type { dtype, shape } = inputs[0];
    let axis = resolve_axis(args.index(0)?, shape.len())?;
    let (descending, positions) = (args.index(1)? != 0, op == Op::ARGSORT);
    let dtype = if positions { DType::I64 } else { dtype };
    gives(dtype, shape, Action::Sort { axis, descending, positions })
}

pub(crate) fn top_k<E: Extent>(
    _: Op,
    inputs: &[Type<'_, E>],
    args: Args<'_>,
) -> Result<Resolved<E>> {
    let shape = inputs[0].shape;
    let (k, axis) = (count::<E>("k", args.size(0)?)?, resolve_axis(args.index(1)?, shape.len())?);
    ensure!(k.can_be_at_most(&shape[axis]), Shape, "k ({k}) is more than axis {axis} has");
    let action = Action::Sort { axis, descending: true, positions: true };
    gives(DType::I64, replace(shape, axis, &[k]), action)
}
