//! Picks the kernel for a job.

use ndkeel_core::{Result, error};
use ndkeel_ops::Action;
use ndkeel_ops::random::Key;
use ndkeel_surface::Job;
use smallvec::SmallVec;

pub(crate) use crate::elementwise::Epilogue;
use crate::generate::{self, Source};
use crate::isa::Level;
use crate::kernel::Slot;
use crate::lines::{norm, scan, softmax, sort};
use crate::moves::{band, copies, indexed};
use crate::pool::ThreadPool;
use crate::walk::Operand;
use crate::weights::WeightCache;
use crate::{aggregate, dense, elementwise, reduce};

/// What lowering a job depends on, besides the job.
#[derive(Clone, Copy)]
pub(crate) struct Lowering<'a> {
    pub(crate) level: Level,
    /// Where packed weights are kept, unless the job has to do without.
    pub(crate) weights: Option<&'a WeightCache>,
    pub(crate) pool: &'a ThreadPool,
    /// A random job's stream.
    pub(crate) key: Key,
    /// What a matmul, linear or conv2d must apply to every element of its output.
    pub(crate) epilogue: Option<Epilogue>,
    /// Whether the job's offsets and extents are likely to change between launches.
    pub(crate) resizable: bool,
}

impl Lowering<'_> {
    /// Puts the job's kernel in `slot`, or empties it if there is nothing to do.
    pub(crate) fn lower(&self, job: &Job<'_>, slot: &mut Slot) -> Result<()> {
        let level = self.level;
        match job.action() {
            _ if job.is_empty() => slot.clear(),
            Action::Map(_) | Action::Select | Action::Cast | Action::Chain => {
                elementwise::lower(level, job, slot)?
            }
            Action::Aggregate(settings) => aggregate::lower(level, job, settings, self.key, slot)?,
            Action::Join { axis, stack } => {
                let inputs = job.inputs().iter().map(|&input| Operand::of(input));
                copies::lower_join(level, &Operand::of(job.output())?, inputs, axis, stack, slot)?;
            }
            Action::Matmul
            | Action::Linear
            | Action::Attention { .. }
            | Action::SegmentAttention { .. }
            | Action::Conv2d { .. }
            | Action::MaxPool2d(_)
            | Action::AvgPool2d(_) => dense::lower(self, job, slot)?,
            _ => {
                let mut inputs = SmallVec::<[_; 5]>::new();
                for &input in job.inputs() {
                    inputs.push(Operand::of(input)?);
                }
                self.lower_operands(job, &Operand::of(job.output())?, &inputs, slot)?;
            }
        }
        Ok(())
    }

    fn lower_operands(
        &self,
        job: &Job<'_>,
        out: &Operand<'_>,
        inputs: &[Operand<'_>],
        slot: &mut Slot,
    ) -> Result<()> {
        let level = self.level;
        match (job.action(), inputs) {
            (Action::Count { start, step }, _) => {
                generate::lower(level, out, Source::Count { start, step }, slot)
            }
            (Action::Ramp { start, step, last }, _) => {
                generate::lower(level, out, Source::Ramp { start, step, last }, slot)
            }
            (Action::Random(distribution), _) => {
                generate::lower(level, out, Source::Random(distribution, self.key), slot)
            }
            (Action::Reduce { kind, axes }, [x]) => reduce::lower(level, out, x, kind, axes, slot)?,
            (Action::SegmentReduce { kind, axis }, [x, offsets]) => {
                reduce::lower_segments(level, out, [x, offsets], kind, axis, slot)?
            }
            (Action::PairReduce { kind, axis }, [a, b]) => {
                reduce::lower_pair(level, out, [a, b], kind, axis, slot)?
            }
            (Action::Scan { product, axis }, [x]) => {
                scan::lower(level, out, x, axis, product, slot)
            }
            (Action::Sort { axis, descending, positions }, [x]) => {
                sort::lower(level, out, x, sort::Request { axis, descending, positions }, slot)
            }
            (Action::Take { axis }, [x, indices]) => {
                indexed::lower_take(level, out, [x, indices], axis, slot)
            }
            (Action::TakeAlong { axis }, [x, indices]) => {
                indexed::lower_take_along(level, out, [x, indices], axis, slot)
            }
            (Action::PutAlong { axis }, [_, indices, values]) => {
                indexed::lower_scatter(level, out, [indices, values], axis, false, slot)
            }
            (Action::IndexAdd { axis }, [_, indices, values]) => {
                indexed::lower_scatter(level, out, [indices, values], axis, true, slot)
            }
            (Action::Band { low, high }, [x]) => band::lower(level, out, x, low, high, slot),
            (Action::Pad, [x, value]) => {
                copies::lower_pad(level, out, [x, value], job.args().int_array(0)?, slot)
            }
            (Action::Softmax { axis, log }, [x]) => softmax::lower(level, out, x, axis, log, slot),
            (Action::LayerNorm { eps } | Action::RmsNorm { eps }, _) => {
                norm::lower(level, out, inputs, eps, slot)
            }
            (Action::BatchNorm { eps }, _) => {
                elementwise::lower_batch_norm(level, out, inputs, eps, slot)?
            }
            (Action::Rope { interleaved }, _) => {
                elementwise::lower_rope(level, out, inputs, interleaved, slot)?
            }
            _ => return Err(error!(Unsupported, "the CPU has no kernel for {}", job.op())),
        }
        Ok(())
    }
}
