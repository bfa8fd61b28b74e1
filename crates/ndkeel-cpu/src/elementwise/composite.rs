//! Layers that are elementwise programs over suitable views of their operands.

use ndkeel_core::{Layout, Result, Shape, Strides, View, error};
use ndkeel_ops::Op;
use ndkeel_ops::formula::Formula;

use super::steps::Assembler;
use crate::isa::Level;
use crate::kernel::{Ptr, Slot};
use crate::walk::Operand;

fn apply(assembler: &mut Assembler<'_>, op: Op, operands: &[u8]) -> Result<u8> {
    let formula = Formula::of(op).ok_or_else(|| error!(NotFound, "{op} has no formula"))?;
    assembler.map(formula, operands)
}

/// The inputs are `x`, and a weight, bias, mean and variance for each place along its axis 1.
pub(crate) fn lower_batch_norm(
    level: Level,
    out: &Operand<'_>,
    inputs: &[Operand<'_>],
    eps: f64,
    slot: &mut Slot,
) -> Result<()> {
    let mut shape: Shape = out.shape()[1..].iter().map(|_| 1).collect();
    shape[0] = out.shape()[1];
    let strides: [Strides; 4] =
        std::array::from_fn(|n| Strides::from_elem(inputs[n + 1].step(0, 1), shape.len()));
    let (kernel, dtype) = (slot.reuse::<super::Tiled>(), out.dtype.compute());
    let scalar = Layout::contiguous([])?;
    let eps = Operand {
        start: kernel.hold(ndkeel_core::Scalar::from(eps).to_bits(dtype)),
        dtype,
        view: scalar.view(),
    };
    let mut operands = [inputs[0], inputs[1], inputs[2], inputs[3], inputs[4], eps, *out];
    for (operand, strides) in operands[1..].iter_mut().zip(&strides) {
        operand.view = View::new(&shape, strides, operand.view.offset())?;
    }

    Assembler::with(level, &operands, 6, &mut |assembler| {
        let [x, weight, bias, mean, variance, eps] =
            [0, 1, 2, 3, 4, 5].map(|input| assembler.widen(input));
        let spread = apply(assembler, Op::ADD, &[variance, eps])?;
        let deviation = apply(assembler, Op::SQRT, &[spread])?;
        let scale = apply(assembler, Op::DIVIDE, &[weight, deviation])?;
        let centred = apply(assembler, Op::SUBTRACT, &[x, mean])?;
        let result = apply(assembler, Op::AXPY, &[scale, centred, bias])?;
        let result = assembler.narrow(result, out.dtype);
        assembler.finish([result].into_iter(), false, kernel);
        Ok(())
    })
}

/// The inputs are `x`, cosines and sines. Each half of the pairs is an operand of its own.
pub(crate) fn lower_rope(
    level: Level,
    out: &Operand<'_>,
    inputs: &[Operand<'_>],
    interleaved: bool,
    slot: &mut Slot,
) -> Result<()> {
    let (mut shape, last) = (Shape::from(out.shape()), out.view.rank() - 1);
    shape[last] /= 2;
    let strides = [&inputs[0], out].map(|whole| {
        let mut strides = Strides::from_slice(whole.view.strides());
        strides[last] *= if interleaved && shape[last] > 1 { 2 } else { 1 };
        strides
    });
    let halves = |whole: &Operand<'_>, side: usize| -> Result<[Operand<'_>; 2]> {
        let view = View::new(&shape, &strides[side], whole.view.offset())?;
        let gap = whole.view.strides()[last] * if interleaved { 1 } else { shape[last] as isize };
        let starts = [whole.start, Ptr(whole.start.at(gap * whole.dtype.size() as isize))];
        Ok(starts.map(|start| Operand { start, dtype: whole.dtype, view }))
    };
    let ([a, b], [first, second]) = (halves(&inputs[0], 0)?, halves(out, 1)?);
    let operands = [a, b, inputs[1], inputs[2], first, second];

    Assembler::with(level, &operands, 4, &mut |assembler| {
        let [a, b, cos, sin] = [0, 1, 2, 3].map(|input| assembler.widen(input));
        let mut turn = |op, own, other| -> Result<u8> {
            let straight = apply(assembler, Op::MULTIPLY, &[own, cos])?;
            let crossed = apply(assembler, Op::MULTIPLY, &[other, sin])?;
            let result = apply(assembler, op, &[straight, crossed])?;
            Ok(assembler.narrow(result, out.dtype))
        };
        let results = [turn(Op::SUBTRACT, a, b)?, turn(Op::ADD, b, a)?];
        assembler.finish(results.into_iter(), false, slot.reuse());
        Ok(())
    })
}
