//! Sums of products: matmul, linear and conv2d.
//!
//! Each becomes a `Contraction`, which two kernels can run. `tiles` reuses both factors through
//! workgroup memory and registers. `dots` takes what has no reuse to gain: one row, small jobs and
//! depthwise filters. Both end in a `LastStep` that adds the bias and runs a fused epilogue.

mod contraction;
mod convolution;
mod dots;
mod last_step;
mod method;
mod tiles;

use std::ops::Range;

use ndkeel_core::{BlockFormat, Result, Shape};

use self::contraction::{Contraction, Sizes};
pub(super) use self::convolution::conv2d;
use self::last_step::LastStep;
use self::method::Method;
use super::chunks::{chunks, gathered_bytes};
use super::fold::{Fold, Kind};
use super::quantized;
use crate::lower::{Cuts, Lowering, Operand};

pub(super) fn matmul(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    [a, b]: [&Operand; 2],
) -> Result<()> {
    let (one_row, one_column) = (a.shape().len() == 1, b.shape().len() == 1);
    // Both get an axis for the other's rows or columns, and then their terms.
    let a = if one_column { a.clone() } else { a.expand_dims(a.shape().len() - 1)? };
    let mut b = if one_column { b.clone() } else { transposed(b)? };
    if !one_row && !one_column {
        b = b.expand_dims(b.shape().len() - 2)?;
    }
    multiply(lowering, out, [&a, &b], None)
}

pub(super) fn linear(lowering: &mut Lowering<'_>, out: &Operand, inputs: &[Operand]) -> Result<()> {
    let x = inputs[0].expand_dims(inputs[0].shape().len() - 1)?;
    multiply(lowering, out, [&x, &inputs[1]], inputs.get(2))
}

/// The inputs are `x`, the weight's blocks and any bias. The kernels decode weights as they fetch them.
pub(super) fn quantized_linear(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    inputs: &[Operand],
    format: BlockFormat,
) -> Result<()> {
    let (rank, depth) = (out.shape().len(), inputs[0].shape()[out.shape().len() - 1]);
    let spread = |factor: Operand| {
        let terms = factor.shape()[factor.shape().len() - 1];
        factor.broadcast_to(&out.shape().iter().copied().chain([terms]).collect::<Shape>())
    };
    let a = spread(inputs[0].expand_dims(rank - 1)?)?;
    let b = spread(quantized::with_dense_rows(lowering, &inputs[1])?)?;
    let sizes = Contraction::with_blocks(&a, &b, format).sizes();
    let longest = sizes.longest(out.dtype()).min(gathered_bytes(lowering) / 4);
    let each = longest.next_multiple_of(format.elements());
    let parts: Vec<_> =
        (0..depth.max(1)).step_by(each).map(|it| it..depth.min(it + each)).collect();
    in_parts(
        lowering,
        (out, inputs.get(2)),
        ([&a, &b], sizes),
        &parts,
        &mut |lowering, last, terms| {
            let bytes =
                b.narrow(rank, format.row_bytes(terms.start)?, format.row_bytes(terms.len())?)?;
            let operands = last.operands_with([a.narrow(rank, terms.start, terms.len())?, bytes]);
            let cuts =
                Cuts { outputs: 1, axes: rank, axis_of: &|axis, _| Some(axis), complete: false };
            lowering.split(&operands, cuts, &mut |lowering, operands, _| {
                let [own @ .., a, b] = operands else { unreachable!("the factors come last") };
                Contraction::with_blocks(a, b, format).lower(lowering, &last.recipe, own)
            })
        },
    )
}

fn transposed(matrices: &Operand) -> Result<Operand> {
    let mut axes: Vec<i64> = (0..matrices.shape().len() as i64).collect();
    axes.swap(matrices.shape().len() - 2, matrices.shape().len() - 1);
    Ok(matrices.with_layout(matrices.layout().permute(&axes)?))
}

/// The factors broadcast to the output's shape with one more axis, that of the terms.
fn multiply(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    factors: [&Operand; 2],
    bias: Option<&Operand>,
) -> Result<()> {
    lowering.require(out.dtype())?;
    let (rank, mut shape) = (out.shape().len(), out.shape().clone());
    shape.push(factors[0].shape()[factors[0].shape().len() - 1]);
    let [a, b] = [factors[0].broadcast_to(&shape)?, factors[1].broadcast_to(&shape)?];
    let sizes = Contraction::of(&a, &b).sizes();
    let parts = chunks(lowering, &[(&a, rank, 1), (&b, rank, 1)], sizes.longest(out.dtype()))?;
    in_parts(lowering, (out, bias), ([&a, &b], sizes), &parts, &mut |lowering, last, terms| {
        let narrowed = |factor: &Operand| factor.narrow(rank, terms.start, terms.len());
        let operands = last.operands_with([narrowed(&a)?, narrowed(&b)?]);
        let cuts = Cuts { outputs: 1, axes: rank, axis_of: &|axis, _| Some(axis), complete: false };
        lowering.split(&operands, cuts, &mut |lowering, operands, _| {
            let [own @ .., a, b] = operands else { unreachable!("the factors come last") };
            Contraction::of(a, b).lower(lowering, &last.recipe, own)
        })
    })
}

/// Lowers the sum over one range of terms.
type Part<'a> = dyn FnMut(&mut Lowering<'_>, &LastStep, Range<usize>) -> Result<()> + 'a;

/// Runs one part straight into the output, or several into scratch memory and then adds them up.
fn in_parts(
    lowering: &mut Lowering<'_>,
    (out, bias): (&Operand, Option<&Operand>),
    (factors, sizes): ([&Operand; 2], Sizes),
    parts: &[Range<usize>],
    part: &mut Part<'_>,
) -> Result<()> {
    if let [terms] = parts {
        let mut last = LastStep::new(out, bias)?;
        // An epilogue makes a shader of its own, and small jobs gain more from sharing one.
        let is_small = sizes.method(out.dtype()) == Method::Small;
        if !is_small && factors.iter().all(|factor| factor.place().is_some()) {
            last.take_epilogue(lowering)?;
        }
        return part(lowering, &last, terms.clone());
    }
    let shape: Shape = [parts.len()].iter().chain(out.shape().iter()).copied().collect();
    let partial = lowering.scratch(out.dtype().compute(), &shape)?;
    for (k, terms) in parts.iter().enumerate() {
        let last = LastStep::new(&partial.at(0, k)?, bias.filter(|_| k == 0))?;
        part(lowering, &last, terms.clone())?;
    }
    lowering.barrier();
    Fold::new(Kind::Sum, 1).lower(lowering, &out.expand_dims(0)?, &[partial])
}
