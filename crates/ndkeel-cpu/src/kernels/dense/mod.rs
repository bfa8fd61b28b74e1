//! Matrix products and what is built on them: `matmul`, `linear`, attention, convolutions and pools.
//!
//! The order of every sum depends on the shapes alone: not on strides, packing, batching or threads.
//! No library promises that, which is why these kernels are ndkeel's own.
//!
//! From the bottom up: [`crate::micro`] has the inner loops, [`product`] blocks them for the caches,
//! and [`sharing`] shares the work between threads.

mod attention;
mod conv;
mod depthwise;
mod filters;
mod images;
mod matmul;
mod operand;
mod output;
mod packed;
mod product;
mod sharing;
mod stencil;
#[cfg(test)]
mod tests;
mod winograd;

use ndkeel_core::{DType, Result, error};
use ndkeel_ops::{Action, Window};
use ndkeel_surface::Job;

use self::filters::Filters;
use self::images::Images;
use self::matmul::Factors;
use self::stencil::{Kind, Stencil};
use crate::kernels::frozen::Frozen;
use crate::kernels::kernel::Slot;
use crate::kernels::lowering::Lowering;
use crate::memory::tiling::{Input, Target};
use crate::micro::Routines;

/// Puts the kernel of a job that has something to write in `slot`.
pub(crate) fn lower(cx: &Lowering<'_>, job: &Job<'_>, slot: &mut Slot) -> Result<()> {
    let input = |index| Input::of(job.input(index)?);
    let optional = |index| job.inputs().get(index).map(|&array| Input::of(array)).transpose();
    let (first, out) = (input(0)?, Target::of(job, 0)?);
    let (routines, frozen) = (Routines::new(cx.level, out.dtype), Frozen::of(cx, job));
    let images = |window: Window, out: &Target<'_>| {
        let settings = [window.kernel(), window.stride(), window.padding(), window.dilation()];
        Images::new(routines, (&first, out), settings, cx.epilogue)
    };
    match job.action() {
        action @ (Action::Matmul | Action::Linear) => {
            let factors = match action {
                Action::Matmul => Factors::of_matmul(&first, &input(1)?),
                _ => Factors::of_linear(&first, &input(1)?, optional(2)?),
            };
            factors.lower(routines, (out, cx.epilogue), frozen, slot)?;
        }
        Action::Attention { .. } | Action::SegmentAttention { .. } => {
            let is_double = out.dtype == DType::F64;
            let lower = if is_double { attention::lower::<f64> } else { attention::lower::<f32> };
            lower(routines, job.action(), [first, input(1)?, input(2)?], optional(3)?, out, slot)
        }
        Action::Conv2d { window, groups } => {
            let filters = Filters::new(&input(1)?, optional(2)?);
            conv::lower(images(window, &out), out, (filters, frozen), groups, slot)?
        }
        Action::MaxPool2d(window) => slot.put(Stencil::new(images(window, &out), Kind::Max, out)),
        Action::AvgPool2d(window) => slot.put(Stencil::new(images(window, &out), Kind::Mean, out)),
        _ => return Err(error!(Unsupported, "{} is not a product", job.op())),
    }
    Ok(())
}
