//! Matrix products and what is built on them: `matmul`, `linear`, attention, convolutions and pools.
//!
//! The order of every sum depends on the shapes alone: not on strides, packing, batching or threads.
//! No library promises that, which is why these kernels are ndkeel's own.
//!
//! From the bottom up: [`micro`] has the inner loops, [`product`] blocks them for the caches, and
//! [`tiling`] shares the work between threads. Only the first is generic, so the rest is compiled once.
//!
//! # Safety
//!
//! Operands may interleave with what other threads write, so they are raw addresses throughout and
//! never slices. Lowering takes every address and extent from a checked job. An unsafe function
//! here asks that its matrices are valid over the extents that it is given, and keeps within them.

mod attention;
mod conv;
mod depthwise;
mod filters;
mod frozen;
mod images;
mod matmul;
mod matrix;
mod micro;
mod operand;
mod output;
mod product;
mod softmax;
mod stencil;
#[cfg(test)]
mod tests;
mod tiling;
mod windows;
mod winograd;

use ndkeel_core::{DType, Result, error};
use ndkeel_ops::{Action, Window};
use ndkeel_surface::Job;

use self::attention::{Attention, SegmentAttention};
use self::frozen::Frozen;
use self::images::Images;
use self::matmul::Matmul;
use self::micro::Routines;
use self::stencil::{Kind, Stencil};
use crate::kernels::kernel::Slot;
use crate::kernels::lowering::Lowering;
use crate::kernels::offsets::Offsets;
use crate::memory::operand::Operand;
use crate::memory::tiling::Input;
use crate::simd::{Level, Real};

/// Puts the kernel of a job that has something to write in `slot`.
pub(crate) fn lower(cx: &Lowering<'_>, job: &Job<'_>, slot: &mut Slot) -> Result<()> {
    let input = |index| Operand::of(job.input(index)?);
    let optional = |index| job.inputs().get(index).map(|&array| Operand::of(array)).transpose();
    let (first, output) = (input(0)?, Operand::of(job.output())?);
    let routines = Routines::new(cx.level, output.dtype);
    let images = |window: Window| {
        let settings = [window.kernel(), window.stride(), window.padding(), window.dilation()];
        Images::new(routines, [first, output], settings, cx.epilogue)
    };
    // A part of a constant that moves between launches would be packed anew at each.
    let frozen = job.inputs().get(1).and_then(|weight| {
        let source = weight.block();
        let stays = || !cx.resizable || weight.bytes().len() == source.len();
        let cache = cx.weights.filter(|_| source.is_frozen() && stays())?;
        Some(Frozen { cache, source, pool: cx.pool })
    });
    match job.action() {
        action @ (Action::Matmul | Action::Linear) => {
            let operands = [first, input(1)?, output];
            let mut kernel = match action {
                Action::Matmul => Matmul::new(routines, operands, cx.epilogue),
                _ => Matmul::linear(routines, operands, optional(2)?, cx.epilogue),
            };
            frozen.map_or(Ok(()), |frozen| kernel.pack_right(frozen, operands[1]))?;
            kernel.put(slot);
        }
        Action::Attention { causal, scale } | Action::SegmentAttention { causal, scale } => {
            let operands = [first, input(1)?, input(2)?, output];
            let lower = if output.dtype == DType::F64 { attend::<f64> } else { attend::<f32> };
            let last = job.inputs().get(3).map(|&array| Input::of(array)).transpose()?;
            lower(cx.level, operands, last, causal, scale, slot)
        }
        Action::Conv2d { window, groups } => {
            conv::lower(images(window), input(1)?, optional(2)?, frozen, groups, slot)?
        }
        Action::MaxPool2d(window) => slot.put(Stencil::new(images(window), Kind::Max)),
        Action::AvgPool2d(window) => slot.put(Stencil::new(images(window), Kind::Mean)),
        _ => return Err(error!(Unsupported, "{} is not a product", job.op())),
    }
    Ok(())
}

/// `last` is a bool mask, or else the offsets of segments.
fn attend<T: Real>(
    level: Level,
    operands: [Operand<'_>; 4],
    last: Option<Input<'_>>,
    causal: bool,
    scale: f64,
    slot: &mut Slot,
) {
    let mask = last.map(|last| *last).filter(|last| last.dtype == DType::Bool);
    let all = Attention::<T>::new(level, operands, mask, causal, scale);
    match last.filter(|_| mask.is_none()) {
        Some(offsets) => slot
            .put(SegmentAttention { all, offsets: Offsets::new(&offsets, operands[0].extent(2)) }),
        None => slot.put(all),
    }
}
