//! The ops that work along axes: reductions, scans and sorts.

use ndkeel_core::{DType, Extent, Result, Shape, ensure, resolve_axes, resolve_axis};

use super::row::*;
use super::{Resolved, Type, alike, broadcast, count, gives, replace};
use crate::{Action, Args, Family, Op};

const KEEPDIMS: Param = param("keepdims", Flag).or(L::Bool(false));

rows! {
    /// The sum. Integers and bool widen to 64 bits.
    Reduce 0 SUM "sum": ANY, reduce, [X, AXES, KEEPDIMS];
    /// Whether no element is zero.
    Reduce 1 ALL "all": ANY, reduce, [X, AXES, KEEPDIMS];
    /// Whether any element is not zero.
    Reduce 2 ANY "any": ANY, reduce, [X, AXES, KEEPDIMS];
    /// How many elements are not zero, as int64.
    Reduce 3 COUNT_NONZERO "count_nonzero": ANY, reduce, [X, AXES, KEEPDIMS];
    /// The product. Integers widen to 64 bits.
    Reduce 4 PROD "prod": NUMBERS, reduce, [X, AXES, KEEPDIMS];
    /// The mean; float32 for integers.
    Reduce 5 MEAN "mean": NUMBERS, reduce, [X, AXES, KEEPDIMS];
    /// The greatest element, or NaN if there is one.
    Reduce 6 MAX "max": NUMBERS, reduce, [X, AXES, KEEPDIMS];
    /// The least element, or NaN if there is one.
    Reduce 7 MIN "min": NUMBERS, reduce, [X, AXES, KEEPDIMS];
    /// The variance, divided by the count less `correction`; float32 for integers.
    Reduce 8 VAR "var": NUMBERS, reduce,
        [X, AXES, KEEPDIMS, param("correction", Real).or(L::Int(0))];
    /// The square root of `var`.
    Reduce 9 STD "std": NUMBERS, reduce,
        [X, AXES, KEEPDIMS, param("correction", Real).or(L::Int(0))];
    /// `log(sum(exp(x)))`, without overflow on the way.
    Reduce 10 LOGSUMEXP "logsumexp": FLOATS, reduce, [X, AXES, KEEPDIMS];
    /// The norm of order `ord`, which may be `inf`.
    Reduce 11 VECTOR_NORM "vector_norm": FLOATS, reduce,
        [X, AXES, KEEPDIMS, param("ord", Real).or(L::Int(2))];

    /// The position of the first maximum, as int64. NaN counts as one.
    IndexReduce 0 ARGMAX "argmax": NUMBERS, reduce, [X, AXES, KEEPDIMS];
    /// The position of the first minimum, as int64. NaN counts as one.
    IndexReduce 1 ARGMIN "argmin": NUMBERS, reduce, [X, AXES, KEEPDIMS];

    /// The dot product along an axis.
    PairReduce 0 VECDOT "vecdot": FLOATS, pair, [X1, X2, LAST_AXIS];
    /// The root of the sum of squared differences.
    PairReduce 1 EUCLIDEAN_DISTANCE "euclidean_distance": FLOATS, pair,
        [X1, X2, LAST_AXIS];
    /// The sum of absolute differences.
    PairReduce 2 MANHATTAN_DISTANCE "manhattan_distance": FLOATS, pair,
        [X1, X2, LAST_AXIS];
    /// The share of places that differ.
    PairReduce 3 HAMMING_DISTANCE "hamming_distance": FLOATS, pair, [X1, X2, LAST_AXIS];
    /// The cosine of the angle between vectors, or 0 if either is zero.
    PairReduce 4 COSINE_SIMILARITY "cosine_similarity": FLOATS, pair, [X1, X2, LAST_AXIS];
    /// One less the sum of minima over the sum of maxima, or 0 if that is zero.
    PairReduce 5 JACCARD_DISTANCE "jaccard_distance": FLOATS, pair, [X1, X2, LAST_AXIS];

    /// Running sums. Integers widen to 64 bits.
    Scan 0 CUMULATIVE_SUM "cumulative_sum": NUMBERS, scan, [X, param("axis", Int)];
    /// Running products. Integers widen to 64 bits.
    Scan 1 CUMULATIVE_PROD "cumulative_prod": NUMBERS, scan, [X, param("axis", Int)];

    /// The positions that sort an axis, as int64.
    Sort 0 ARGSORT "argsort": NUMBERS, sort,
        [X, LAST_AXIS, param("descending", Flag).or(L::Bool(false))];
    /// Sorts an axis. It is stable in both directions, and ranks NaN above everything.
    Sort 1 SORT "sort": NUMBERS, sort,
        [X, LAST_AXIS, param("descending", Flag).or(L::Bool(false))];
    /// The positions of the `k` greatest, greatest first, as int64.
    Sort 2 ARG_TOP_K "arg_top_k": NUMBERS, top_k, [X, param("k", Int), LAST_AXIS];
}

/// The reductions of one operand. The output's dtype says what an integer widens to.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The product.
    Prod,
    /// The mean.
    Mean,
    /// The largest, or NaN if there is one.
    Max,
    /// The smallest, or NaN if there is one.
    Min,
    /// The squared deviations over `max(count - correction, 0)`, given the correction.
    Var(f64),
    /// The square root of [`Var`](Self::Var).
    Std(f64),
    /// The logarithm of the sum of exponentials.
    LogSumExp,
    /// The norm of this order: finite and not zero, or infinity.
    Norm(f64),
    /// Whether none is zero.
    All,
    /// Whether any is not zero.
    Any,
    /// How many are not zero.
    CountNonzero,
    /// The row-major position, among the reduced axes, of the first NaN or else the first maximum.
    ArgMax,
    /// The same for the minimum.
    ArgMin,
}

/// The reductions of two operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PairReduction {
    /// `Σ a·b`.
    Dot,
    /// `√Σ (a − b)²`.
    Euclidean,
    /// `Σ |a − b|`.
    Manhattan,
    /// The share of places that differ.
    Hamming,
    /// `Σ a·b / √(Σ a² · Σ b²)`, or zero when that divisor is.
    Cosine,
    /// `1 − Σ min(a, b) / Σ max(a, b)`, or zero when that divisor is.
    Jaccard,
}

/// The dtype of a sum or a product.
fn widened(dtype: DType) -> DType {
    match dtype {
        _ if dtype.is_float() => dtype,
        _ if dtype.is_integer() && !dtype.is_signed() => DType::U64,
        _ => DType::I64,
    }
}

fn reduce<E: Extent>(op: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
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

fn pair<E: Extent>(op: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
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

fn scan<E: Extent>(op: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let Type { dtype, shape } = inputs[0];
    let axis = resolve_axis(args.index(0)?, shape.len())?;
    gives(widened(dtype), shape, Action::Scan { product: op == Op::CUMULATIVE_PROD, axis })
}

fn sort<E: Extent>(op: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let Type { dtype, shape } = inputs[0];
    let axis = resolve_axis(args.index(0)?, shape.len())?;
    let (descending, positions) = (args.index(1)? != 0, op == Op::ARGSORT);
    let dtype = if positions { DType::I64 } else { dtype };
    gives(dtype, shape, Action::Sort { axis, descending, positions })
}

fn top_k<E: Extent>(_: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let shape = inputs[0].shape;
    let (k, axis) = (count::<E>("k", args.size(0)?)?, resolve_axis(args.index(1)?, shape.len())?);
    ensure!(k.can_be_at_most(&shape[axis]), Shape, "k ({k}) is more than axis {axis} has");
    let action = Action::Sort { axis, descending: true, positions: true };
    gives(DType::I64, replace(shape, axis, &[k]), action)
}
