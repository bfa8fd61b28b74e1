//! Everything that merges the terms of rows: reductions of one operand and of two, pooling,
//! softmax and the norms of layers. They are one kernel, and differ in a line of `rules`.

mod passes;
mod pool;
mod rules;
mod shader;

use std::cmp::Reverse;

use ndkeel_core::{Result, Shape, error};
use ndkeel_ops::{PairReduction, Reduction};
use smallvec::SmallVec;

pub(super) use self::passes::Fold;
pub(super) use self::pool::pool;
pub(super) use self::rules::Kind;
use crate::lower::{Lowering, Operand};

pub(crate) fn reduce(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    [x]: [&Operand; 1],
    (reduction, axes): (Reduction, u64),
    subgroups: bool,
) -> Result<()> {
    let reduced = (0..x.shape().len()).filter(|axis| axes >> axis & 1 == 1);
    let count: f64 = reduced.clone().map(|axis| x.shape()[axis] as f64).product();
    let freedom = |correction: f64| if count < correction { 0.0 } else { count - correction };
    let (kind, parameter) = match reduction {
        Reduction::Sum => (Kind::Sum, 0.0),
        Reduction::Prod => (Kind::Product, 0.0),
        Reduction::Mean => (Kind::Mean, count),
        Reduction::Max => (Kind::Max, 0.0),
        Reduction::Min => (Kind::Min, 0.0),
        Reduction::Var(correction) => (Kind::Variance, freedom(correction)),
        Reduction::Std(correction) => (Kind::Deviation, freedom(correction)),
        Reduction::LogSumExp => (Kind::LogSumExp, 0.0),
        Reduction::Norm(1.0) => (Kind::Norm1, 0.0),
        Reduction::Norm(2.0) => (Kind::Norm2, 0.0),
        Reduction::Norm(f64::INFINITY) => (Kind::NormInfinity, 0.0),
        Reduction::Norm(order) if order.abs() < 1.0 => (Kind::FractionalNorm, order),
        Reduction::Norm(order) => (Kind::Norm, order),
        Reduction::All => (Kind::All, 0.0),
        Reduction::Any => (Kind::Any, 0.0),
        Reduction::CountNonzero => (Kind::CountNonzero, 0.0),
        Reduction::ArgMax => (Kind::ArgMax, 0.0),
        Reduction::ArgMin => (Kind::ArgMin, 0.0),
        other => return Err(error!(Unsupported, "it has no kernel for {other:?}")),
    };
    let with_terms = |result: &Operand| {
        let mut missing = reduced.clone().filter(|_| out.shape().len() < x.shape().len());
        missing.try_fold(result.clone(), |result, axis| result.expand_dims(axis))
    };
    let fold = Fold { kind, axes, parameters: [parameter, parameter.recip()], subgroups };
    let inputs = std::slice::from_ref(x);
    let [prologue, epilogue] = fold.neighbours(lowering, out, inputs)?;
    let epilogue = epilogue.map(|it| it.map(with_terms)).transpose()?;
    fold.lower_between(lowering, &with_terms(out)?, inputs, &[prologue, epilogue])
}

pub(super) fn reduce_pair(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    mut inputs: [&Operand; 2],
    (reduction, axis): (PairReduction, usize),
) -> Result<()> {
    // All of them are symmetric, and lanes are arranged to suit the first input.
    inputs.sort_by_key(|input| Reverse(input.view().len()));
    let shape = Shape::broadcast(inputs[0].shape(), inputs[1].shape())?;
    let inputs = [inputs[0].broadcast_to(&shape)?, inputs[1].broadcast_to(&shape)?];
    let parameters = [shape[axis] as f64, 0.0];
    let fold = Fold { parameters, ..Fold::new(Kind::Pair(reduction), 1 << axis) };
    fold.lower(lowering, &out.expand_dims(axis)?, &inputs)
}

pub(super) fn softmax(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    [x]: [&Operand; 1],
    (axis, log): (usize, bool),
) -> Result<()> {
    let kind = if log { Kind::LogSoftmax } else { Kind::Softmax };
    spread(lowering, Fold::new(kind, 1 << axis), out, std::slice::from_ref(x))
}

/// The inputs are `x`, a weight, and for a layer norm a bias.
pub(super) fn norm(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    inputs: &[Operand],
    (kind, eps): (Kind, f64),
) -> Result<()> {
    let (shape, axis) = (out.shape(), out.shape().len() - 1);
    let mut inputs: SmallVec<[_; 3]> = inputs.iter().cloned().collect();
    for weight in inputs.iter_mut().filter(|input| input.dtype() != out.dtype()) {
        // A fold's inputs have one dtype, and a weight is only one row.
        let wide = lowering.scratch(out.dtype(), weight.shape())?;
        super::copy(lowering, &wide, weight)?;
        lowering.barrier();
        *weight = wide;
    }
    let inputs = inputs.iter().map(|input| input.broadcast_to(shape));
    let fold = Fold { parameters: [shape[axis] as f64, eps], ..Fold::new(kind, 1 << axis) };
    spread(lowering, fold, out, &inputs.collect::<Result<SmallVec<[_; 3]>>>()?)
}

fn spread(
    lowering: &mut Lowering<'_>,
    fold: Fold,
    out: &Operand,
    inputs: &[Operand],
) -> Result<()> {
    let neighbours = fold.neighbours(lowering, out, inputs)?;
    fold.lower_between(lowering, out, inputs, &neighbours)
}
