//! The kernels, by family, and the choice of one for a job. [`kernel`] has their contract.

mod dense;
pub(crate) mod elementwise;
mod frozen;
mod generate;
mod integer;
pub(crate) mod kernel;
mod lines;
pub(crate) mod lowering;
mod moves;
mod offsets;
mod quantized;
mod reduce;
mod word2vec;

use ndkeel_core::{Result, error};
use ndkeel_ops::Action;
use ndkeel_surface::Job;
use smallvec::SmallVec;

use self::elementwise::composite;
use self::generate::Values;
use self::kernel::Slot;
use self::lines::{norm, scan, softmax, sort};
use self::lowering::Lowering;
use self::moves::{band, copies, gather, scatter};
use crate::memory::tiling::{Input, Target};

/// Puts the job's kernel in `slot`, or empties it if there is nothing to do.
pub(crate) fn lower(cx: &Lowering<'_>, job: &Job<'_>, slot: &mut Slot) -> Result<()> {
    let level = cx.level;
    match job.action() {
        _ if job.is_empty() => slot.clear(),
        Action::Map(_) | Action::Select | Action::Cast | Action::Chain => {
            elementwise::lower(level, job, slot)?
        }
        Action::Aggregate(settings) => word2vec::lower(level, job, settings, cx.key, slot)?,
        Action::Join { axis, stack } => {
            let inputs = job.inputs().iter().map(|&input| Input::of(input));
            copies::lower_join(level, Target::of(job, 0)?, inputs, axis, stack, slot)?;
        }
        Action::IntegerLinear => integer::lower(cx, job, slot)?,
        Action::QuantizedLinear(format) => quantized::lower_linear(cx, job, format, slot)?,
        Action::Matmul
        | Action::Linear
        | Action::Attention { .. }
        | Action::SegmentAttention { .. }
        | Action::Conv2d { .. }
        | Action::MaxPool2d(_)
        | Action::AvgPool2d(_) => dense::lower(cx, job, slot)?,
        _ => {
            let mut inputs = SmallVec::<[_; 5]>::new();
            for &input in job.inputs() {
                inputs.push(Input::of(input)?);
            }
            lower_operands(cx, job, Target::of(job, 0)?, &inputs, slot)?;
        }
    }
    Ok(())
}

fn lower_operands(
    cx: &Lowering<'_>,
    job: &Job<'_>,
    out: Target<'_>,
    inputs: &[Input<'_>],
    slot: &mut Slot,
) -> Result<()> {
    let level = cx.level;
    match (job.action(), inputs) {
        (Action::Count { start, step }, _) => {
            generate::lower(level, out, Values::Count { start, step }, slot)
        }
        (Action::Ramp { start, step, last }, _) => {
            generate::lower(level, out, Values::Ramp { start, step, last }, slot)
        }
        (Action::Random(distribution), _) => {
            generate::lower(level, out, Values::Random(distribution, cx.key), slot)
        }
        (Action::Reduce { kind, axes }, [x]) => reduce::lower(level, out, x, kind, axes, slot)?,
        (Action::SegmentReduce { kind, axis }, [x, offsets]) => {
            reduce::lower_segments(level, out, [x, offsets], kind, axis, slot)?
        }
        (Action::PairReduce { kind, axis }, [a, b]) => {
            reduce::lower_pair(level, out, [a, b], kind, axis, slot)?
        }
        (Action::Scan { product, axis }, [x]) => scan::lower(level, out, x, axis, product, slot),
        (Action::Sort { axis, descending, positions }, [x]) => {
            sort::lower(level, out, x, sort::Request { axis, descending, positions }, slot)
        }
        (Action::Take { axis }, [x, indices]) => {
            gather::lower_take(level, out, [x, indices], axis, slot)
        }
        (Action::TakeAlong { axis }, [x, indices]) => {
            gather::lower_take_along(level, out, [x, indices], axis, slot)
        }
        (Action::PutAlong { axis }, [_, indices, values]) => {
            scatter::lower(level, out, [indices, values], axis, false, slot)
        }
        (Action::IndexAdd { axis }, [_, indices, values]) => {
            scatter::lower(level, out, [indices, values], axis, true, slot)
        }
        (Action::Quantize(format) | Action::Dequantize(format), [x]) => {
            quantized::lower_conversion(level, out, x, format, slot)
        }
        (Action::Band { low, high }, [x]) => band::lower(level, out, x, low, high, slot),
        (Action::Pad, [x, value]) => {
            copies::lower_pad(level, out, [x, value], job.args().int_array(0)?, slot)
        }
        (Action::Softmax { axis, log }, [x]) => softmax::lower(level, out, x, axis, log, slot),
        (Action::LayerNorm { eps } | Action::RmsNorm { eps }, _) => {
            norm::lower(level, out, inputs, eps, slot)
        }
        (Action::Composite(layer), _) => composite::lower(level, &out, inputs, layer, slot)?,
        _ => return Err(error!(Unsupported, "the CPU has no kernel for {}", job.op())),
    }
    Ok(())
}
