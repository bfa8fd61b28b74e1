//! Layers that are elementwise programs over suitable views of their operands.

use ndkeel_core::{Layout, Result, Shape, Strides, View, error};
use ndkeel_ops::formula::Formula;
use ndkeel_ops::{Composite, Op};

use super::steps::Assembler;
use super::tiled::Tiled;
use crate::kernels::kernel::{Kernel, Needs, Parts, Phase, Slot};
use crate::memory::operand::{Operand, Ptr};
use crate::memory::scratch::Scratch;
use crate::memory::tiling::Input;
use crate::simd::Level;

pub(crate) fn lower(
    level: Level,
    out: &Operand<'_>,
    inputs: &[Input<'_>],
    layer: Composite,
    slot: &mut Slot,
) -> Result<()> {
    match layer {
        Composite::BatchNorm { eps } => batch_norm(level, out, inputs, eps, slot),
        Composite::Rope { interleaved } => rope(level, out, inputs, interleaved, slot),
        _ => Err(error!(Unsupported, "the CPU has no kernel for {layer:?}")),
    }
}

fn apply(assembler: &mut Assembler<'_>, op: Op, operands: &[u8]) -> Result<u8> {
    let formula = Formula::of(op).ok_or_else(|| error!(NotFound, "{op} has no formula"))?;
    assembler.map(formula, operands)
}

/// A batch norm: first each channel's scale, and then the elements.
#[derive(Default)]
struct BatchNorm {
    phases: [Tiled; 2],
    /// Written and read only through the addresses that the phases hold.
    scales: Vec<u64>,
}

impl Kernel for BatchNorm {
    fn needs(&self) -> Needs {
        let scratch = self.phases[0].needs().scratch.max(self.phases[1].needs().scratch);
        Needs { phases: 2, scratch, shared: 0 }
    }

    fn phase(&self, phase: usize) -> Phase {
        self.phases[phase].phase(0)
    }

    fn run(&self, phase: usize, parts: Parts<'_>, scratch: Scratch<'_>) -> Result<()> {
        self.phases[phase].run(0, parts, scratch)
    }
}

/// The inputs are `x`, and a weight, bias, mean and variance for each place along its axis 1.
fn batch_norm(
    level: Level,
    out: &Operand<'_>,
    inputs: &[Input<'_>],
    eps: f64,
    slot: &mut Slot,
) -> Result<()> {
    let (channels, dtype) = (out.shape()[1], out.dtype.compute());
    let BatchNorm { phases: [first, second], scales } = slot.reuse();
    scales.resize(channels, 0);
    let (scalar, vector) = (Layout::contiguous([])?, Layout::contiguous([channels])?);
    let eps = first.hold(ndkeel_core::Scalar::from(eps).to_bits(dtype));
    let eps = Operand { start: eps, dtype, view: scalar.view() };
    let scale = Operand { start: Ptr(scales.as_mut_ptr().cast()), dtype, view: vector.view() };
    Assembler::with(level, &[*inputs[1], *inputs[4], eps, scale], 3, &mut |assembler| {
        let [weight, variance, eps] = [0, 1, 2].map(|input| assembler.widen(input));
        let spread = apply(assembler, Op::ADD, &[variance, eps])?;
        let deviation = apply(assembler, Op::SQRT, &[spread])?;
        let scale = apply(assembler, Op::DIVIDE, &[weight, deviation])?;
        assembler.finish([scale].into_iter(), false, first);
        Ok(())
    })?;

    let mut shape: Shape = out.shape()[1..].iter().map(|_| 1).collect();
    shape[0] = channels;
    let mut operands = [*inputs[0], *inputs[3], scale, *inputs[2], *out];
    let strides: [Strides; 3] =
        std::array::from_fn(|n| Strides::from_elem(operands[n + 1].step(0, 1), shape.len()));
    for (operand, strides) in operands[1..].iter_mut().zip(&strides) {
        operand.view = View::new(&shape, strides, operand.view.offset())?;
    }
    Assembler::with(level, &operands, 4, &mut |assembler| {
        let [x, mean, scale, bias] = [0, 1, 2, 3].map(|input| assembler.widen(input));
        let centred = apply(assembler, Op::SUBTRACT, &[x, mean])?;
        let scaled = apply(assembler, Op::MULTIPLY, &[centred, scale])?;
        let result = apply(assembler, Op::ADD, &[scaled, bias])?;
        let result = assembler.narrow(result, out.dtype);
        assembler.finish([result].into_iter(), false, second);
        Ok(())
    })
}

/// The inputs are `x`, cosines and sines. Each half of the pairs is an operand of its own.
fn rope(
    level: Level,
    out: &Operand<'_>,
    inputs: &[Input<'_>],
    interleaved: bool,
    slot: &mut Slot,
) -> Result<()> {
    let (mut shape, last) = (Shape::from(out.shape()), out.view.rank() - 1);
    shape[last] /= 2;
    let strides = [&*inputs[0], out].map(|whole| {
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
    let operands = [a, b, *inputs[1], *inputs[2], first, second];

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
