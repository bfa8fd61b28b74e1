//! Sums of products: matmul, linear and conv2d.
//!
//! Each becomes a `Contraction`, which three kernels can run. `tiles` reuses both factors through
//! workgroup memory and registers, or `cooperative` matrices. `matvec` streams a weight past a few
//! rows. `dots` takes what is left with no reuse to gain, such as small jobs and depthwise filters.
//! All end in a `LastStep` that adds the bias and runs a fused epilogue.

mod contraction;
mod convolution;
mod cooperative;
mod dots;
mod halves;
mod last_step;
mod matvec;
mod method;
mod parts;
mod tiles;
mod tiling;

use std::ops::Range;

use ndkeel_core::{BlockFormat, Result, Shape};

use self::contraction::Contraction;
pub(super) use self::convolution::conv2d;
use self::last_step::LastStep;
use self::matvec::FirstStep;
use self::method::Method;
use super::chunks::{chunks, gathered_bytes};
use super::fold::{Fold, Kind};
use super::quantized;
use crate::lower::{Cuts, Lowering, Operand, Tuned};

/// The tiles that a large product can have, in words and by number.
pub(crate) fn tiles_of(product: Tuned) -> Vec<String> {
    match product {
        Tuned::Plain => tiles::large(),
        Tuned::Cooperative => cooperative::QUARTERS.iter().map(|it| format!("{it:?}")).collect(),
    }
}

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
    let mut a = spread(inputs[0].expand_dims(rank - 1)?)?;
    let b = spread(quantized::with_dense_rows(lowering, &inputs[1])?)?;
    let whole = Contraction::with_blocks(&a, &b, format);
    let (method, sizes) = (whole.method(lowering), whole.sizes());
    let longest = whole.longest(lowering, method).min(gathered_bytes(lowering) / 4);
    let each = longest.next_multiple_of(format.elements());
    let parts: Vec<_> =
        (0..depth.max(1)).step_by(each).map(|it| it..depth.min(it + each)).collect();
    drop(whole);

    let mut units = None;
    if let Some([halves, own]) = halves::round(lowering, &inputs[0], (method, sizes))? {
        (a, units) = (spread(halves.expand_dims(rank - 1)?)?, Some(own));
    }
    let (whole, last) = (Contraction::with_blocks(&a, &b, format), [units.as_ref(), inputs.get(2)]);
    in_parts(lowering, (out, last), (&whole, method), &parts, &mut |lowering, steps, terms| {
        let bytes =
            b.narrow(rank, format.row_bytes(terms.start)?, format.row_bytes(terms.len())?)?;
        let factors = [a.narrow(rank, terms.start, terms.len())?, bytes];
        in_pieces(lowering, steps, factors, Some(format))
    })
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
    let whole = Contraction::of(&a, &b);
    let method = whole.method(lowering);
    let longest = whole.longest(lowering, method);
    let parts = chunks(lowering, &[(&a, rank, 1), (&b, rank, 1)], longest)?;
    in_parts(
        lowering,
        (out, [None, bias]),
        (&whole, method),
        &parts,
        &mut |lowering, steps, terms| {
            let narrowed = |factor: &Operand| factor.narrow(rank, terms.start, terms.len());
            in_pieces(lowering, steps, [narrowed(&a)?, narrowed(&b)?], None)
        },
    )
}

/// What makes the first factor, if anything does, and what becomes of the sums.
type Steps<'a> = (Option<&'a FirstStep>, &'a LastStep);

/// Lowers a product of matrices where its operands lie. One with a first step needs no cut.
fn in_pieces(
    lowering: &mut Lowering<'_>,
    (first, last): Steps<'_>,
    factors: [Operand; 2],
    format: Option<BlockFormat>,
) -> Result<()> {
    let axes = last.operands[0].shape().len();
    let cuts = Cuts { outputs: 1, axes, axis_of: &|axis, _| Some(axis), complete: false };
    lowering.split(&last.operands_with(factors), cuts, &mut |lowering, operands, _| {
        let [own @ .., a, b] = operands else { unreachable!("the factors come last") };
        let piece =
            format.map_or_else(|| Contraction::of(a, b), |it| Contraction::with_blocks(a, b, it));
        piece.lower(lowering, first, (&last.recipe, own))
    })
}

/// Lowers the sum over one range of terms.
type Part<'a> = dyn FnMut(&mut Lowering<'_>, Steps<'_>, Range<usize>) -> Result<()> + 'a;

/// Runs one part straight into the output, or several into scratch memory and then adds them up.
/// The output comes with the unit and the bias of its [`LastStep`].
fn in_parts(
    lowering: &mut Lowering<'_>,
    (out, [unit, bias]): (&Operand, [Option<&Operand>; 2]),
    (whole, method): (&Contraction<'_>, Method),
    parts: &[Range<usize>],
    part: &mut Part<'_>,
) -> Result<()> {
    let is_placed = |operand: &Operand| operand.place().is_some();
    let mut last = LastStep::new(out, [unit, bias])?;
    if let (false, [terms]) = (lowering.prefers("product in parts", parts.len() > 1), parts) {
        let mut first = None;
        // An epilogue makes a shader of its own, and small jobs gain more from sharing one.
        if method != Method::Small && whole.factors.into_iter().all(is_placed) {
            last.take_epilogue(lowering)?;
            if method == Method::Matvec && last.operands.iter().all(is_placed) {
                first = FirstStep::take(lowering, whole, last.operands.len())?;
            }
        }
        return part(lowering, (first.as_ref(), &last), terms.clone());
    }
    let shape: Shape = [parts.len()].iter().chain(out.shape().iter()).copied().collect();
    let partial = lowering.scratch(out.dtype().compute(), &shape)?;
    let are_few =
        parts.len() <= parts::MOST && last.operands.iter().chain([&partial]).all(is_placed);
    let are_few = lowering.holds("few parts", are_few);
    for (k, terms) in parts.iter().enumerate() {
        let own = if are_few { [None; 2] } else { [unit, bias.filter(|_| k == 0)] };
        part(lowering, (None, &LastStep::new(&partial.at(0, k)?, own)?), terms.clone())?;
    }
    lowering.barrier();
    if are_few {
        last.take_epilogue(lowering)?;
        return parts::add(lowering, &partial, &last);
    }
    Fold::new(Kind::Sum, 1).lower(lowering, &out.expand_dims(0)?, &[partial])
}
