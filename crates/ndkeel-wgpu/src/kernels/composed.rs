//! Ops that are elementwise work over well-chosen views, and so need no shader of their own.

use ndkeel_core::{DType, Result, Scalar, error};
use ndkeel_ops::formula::Formula;
use ndkeel_ops::{Composite, Op};

use super::{apply, copy, product};
use crate::lower::{Lowering, Operand, Work};
use crate::wgsl::{Operation, Recipe};

pub(super) fn join(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    inputs: &[Operand],
    (axis, stack): (usize, bool),
) -> Result<()> {
    let mut start = 0;
    for input in inputs {
        let input = match stack {
            true => input.with_layout(input.layout().expand_dims(axis as i64)?),
            false => input.clone(),
        };
        copy(lowering, &out.narrow(axis, start, input.shape()[axis])?, &input)?;
        start += input.shape()[axis];
    }
    Ok(())
}

/// Fills the margins of one axis after another, and copies the input into what is left.
pub(super) fn pad(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    [input, fill]: [&Operand; 2],
    widths: &[i64],
) -> Result<()> {
    let mut inside = out.clone();
    for (axis, margins) in widths.chunks_exact(2).enumerate() {
        let (before, len) = (margins[0] as usize, input.shape()[axis]);
        copy(lowering, &inside.narrow(axis, 0, before)?, fill)?;
        copy(lowering, &inside.narrow(axis, before + len, margins[1] as usize)?, fill)?;
        inside = inside.narrow(axis, before, len)?;
    }
    copy(lowering, &inside, input)
}

pub(super) fn layer(lowering: &mut Lowering<'_>, work: &Work, layer: Composite) -> Result<()> {
    let out = work.output();
    match layer {
        Composite::Rope { interleaved } => rope(lowering, out, work.last(), interleaved),
        Composite::BatchNorm { eps } => batch_norm(lowering, out, work.last(), eps),
        _ => Err(error!(Unsupported, "it has no kernel for this op")),
    }
}

fn rope(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    [x, cosines, sines]: [&Operand; 3],
    interleaved: bool,
) -> Result<()> {
    let half = x.shape()[x.shape().len() - 1] as i64 / 2;
    let side = |of: &Operand, second: i64| {
        let layout = match interleaved {
            true => of.layout().slice(-1, Some(second), None, 2),
            false => of.layout().narrow(-1, second * half, half),
        };
        layout.map(|layout| of.with_layout(layout))
    };
    let inputs = [side(x, 0)?, side(x, 1)?, cosines.clone(), sines.clone()];
    let (mut it, [a, b, cos, sin]) = Widened::new(&inputs);
    let products =
        [[a, cos], [b, sin], [b, cos], [a, sin]].map(|pair| it.apply(Op::MULTIPLY, &pair));
    let results = [it.apply(Op::SUBTRACT, &products[..2]), it.apply(Op::ADD, &products[2..])];
    apply(lowering, &it.finish(&results, out.dtype()), &[side(out, 0)?, side(out, 1)?], &inputs)
}

/// The inputs are `x`, and the weight, bias, mean and variance of each channel.
fn batch_norm(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    inputs: [&Operand; 5],
    eps: f64,
) -> Result<()> {
    let mut inputs = inputs.map(Operand::clone);
    for statistic in &mut inputs[1..] {
        for _ in 2..out.shape().len() {
            *statistic = statistic.with_layout(statistic.layout().expand_dims(-1)?);
        }
    }
    let (mut it, [x, weight, bias, mean, variance]) = Widened::new(&inputs);
    let eps =
        it.recipe.push(Operation::Constant(Scalar::from(eps).to_bits(it.dtype)), &[], it.dtype);
    let mut scale = it.apply(Op::ADD, &[variance, eps]);
    scale = it.apply(Op::RSQRT, &[scale]);
    let mut y = it.apply(Op::SUBTRACT, &[x, mean]);
    for (op, operand) in [(Op::MULTIPLY, scale), (Op::MULTIPLY, weight), (Op::ADD, bias)] {
        y = it.apply(op, &[y, operand]);
    }
    apply(lowering, &it.finish(&[y], out.dtype()), std::slice::from_ref(out), &inputs)
}

/// Widens both factors to int32, less their zero points, and multiplies those.
pub(super) fn integer_linear(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    [x, weight, of_x, of_weight]: [&Operand; 4],
) -> Result<()> {
    let mut centred = |inputs: [Operand; 2]| {
        let wide = lowering.scratch(DType::I32, inputs[0].shape())?;
        let (mut it, operands) = Widened::to(DType::I32, &inputs);
        let difference = it.apply(Op::SUBTRACT, &operands);
        let recipe = it.finish(&[difference], DType::I32);
        apply(lowering, &recipe, std::slice::from_ref(&wide), &inputs).map(|()| wide)
    };
    let factors = [
        centred([x.clone(), of_x.clone()])?,
        centred([weight.clone(), of_weight.expand_dims(1)?])?,
    ];
    lowering.barrier();
    if out.dtype() == DType::I32 {
        return product::linear(lowering, out, &factors);
    }
    // The epilogue belongs after the conversion, so the product must not take it.
    let sums = [lowering.scratch(DType::I32, out.shape())?];
    lowering.withhold_neighbours();
    product::linear(lowering, &sums[0], &factors)?;
    lowering.barrier();
    let (it, sum) = Widened::to(out.dtype(), &sums);
    apply(lowering, &it.finish(&sum, out.dtype()), std::slice::from_ref(out), &sums)
}

/// A recipe that rounds to half precision only at its end.
struct Widened {
    recipe: Recipe,
    dtype: DType,
}

impl Widened {
    /// The recipe, and the registers of its widened inputs.
    fn new<const N: usize>(inputs: &[Operand; N]) -> (Self, [u16; N]) {
        Self::to(inputs[0].dtype().compute(), inputs)
    }

    fn to<const N: usize>(dtype: DType, inputs: &[Operand; N]) -> (Self, [u16; N]) {
        let mut recipe = Recipe::new(inputs.iter().map(Operand::dtype));
        let registers = std::array::from_fn(|k| recipe.push(Operation::Cast, &[k as u16], dtype));
        (Self { recipe, dtype }, registers)
    }

    fn apply(&mut self, op: Op, registers: &[u16]) -> u16 {
        let formula = Formula::of(op).expect("the op is elementwise");
        self.recipe.push(Operation::Map(formula), registers, self.dtype)
    }

    fn finish(mut self, results: &[u16], dtype: DType) -> Recipe {
        for &result in results {
            let output = self.recipe.push(Operation::Cast, &[result], dtype);
            self.recipe.outputs.push(output);
        }
        self.recipe
    }
}
