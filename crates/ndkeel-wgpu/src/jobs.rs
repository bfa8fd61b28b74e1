//! A job's way to the device, for the backend and for its helpers.

use std::ops::Range;
use std::sync::Arc;

use ndkeel_core::{ErrorKind, Result, error};
use ndkeel_memory::{Block, Context};
use ndkeel_ops::random::Key;
use ndkeel_platform::Verdict;
use ndkeel_surface::{Array, Job};

use crate::device::{Chain, Gpu, Lower, Scratch, buffer_of, place};
use crate::kernels::LARGE;
use crate::lower::Lowered;
use crate::lowerings::{Lowerings, Method, Setting};
use crate::options::Options;
use crate::trial::Bench;
use crate::tuning::{DeviceTuner, Tuning};

pub(crate) struct Jobs {
    pub(crate) gpu: Arc<Gpu>,
    pub(crate) context: Arc<Context>,
    lowerings: Arc<Lowerings>,
    /// The same, as a queued chain knows it.
    lower_chain: Lower,
    tuning: Tuning,
}

impl Jobs {
    pub(crate) fn new(options: Options) -> Result<Self> {
        let (gpu, context) = Gpu::new(options.open()?)?;
        let lowerings = Arc::new(Lowerings::new(gpu.driver.clone()));
        let shared = lowerings.clone();
        let lower_chain: Lower = Arc::new(move |work| shared.of_recipe(work));
        Ok(Self { gpu, context, lowerings, lower_chain, tuning: Tuning::default() })
    }

    pub(crate) fn tuner(&self) -> DeviceTuner<'_> {
        let bench = Bench { gpu: &self.gpu, context: &self.context, lowerings: &self.lowerings };
        DeviceTuner { tuning: &self.tuning, bench }
    }

    /// The tasks of a job that has something to write. The first to need it may run a trial.
    pub(crate) fn lower(
        &self,
        method: Method,
        job: &Job<'_>,
        setting: &Setting<'_>,
    ) -> Result<Arc<Lowered>> {
        self.lowerings.get(method, job, setting, &self.tuner())
    }

    /// Whether the job can be lowered. Running it then finds its tasks ready.
    pub(crate) fn supports(&self, method: Method, job: &Job<'_>) -> Verdict {
        // Tensors that no device could hold are refused when they are allocated, and at once.
        let is_impossible = |array: Array<'_>| array.block().len() > self.context.limit();
        if job.is_empty() || job.arrays().any(is_impossible) {
            return Ok(());
        }
        match self.lower(method, job, &Setting::default()) {
            Err(refusal) if refusal.kind() == ErrorKind::Unsupported => Err(refusal.to_string()),
            // Any other error is the job's own, which running it reports.
            _ => Ok(()),
        }
    }

    /// Lowers a job now, so that its errors are its caller's, and queues it.
    pub(crate) fn enqueue(&self, method: Method, job: &Job<'_>, key: Key) -> Result<()> {
        self.context.ensure_same(job.output().block().context())?;
        // A small job shares a dispatch with others, and a shader of its own would not pay.
        let may_fuse = method == Method::BuiltIn && self.gpu.driver.shares_dispatches;
        if may_fuse
            && job.output().view().len() >= LARGE
            && let Some(chain) = Chain::of(job, &self.gpu.driver.capabilities, &self.lower_chain)?
        {
            return self.gpu.stream.enqueue_chain(chain);
        }
        let is_foreign = matches!(method, Method::Source(_));
        let (lowered, mut scratch) =
            (self.lower(method, job, &Setting::default())?, Scratch::default());
        let tasks =
            place(&lowered, job.arrays(), key, |bytes| scratch.take(&self.context, (0, 0), bytes))?;
        // Compiled now, a user's mistake is this call's error and not the end of the queue.
        let foreign = tasks.iter().filter(|_| is_foreign);
        self.gpu.pipelines.compile_alone(foreign.map(|it| (&it.task.kernel, it.slabs.len())))?;
        self.gpu.stream.enqueue(job, tasks, scratch.into_blocks().collect())
    }

    /// The one buffer that holds a block, and the block's bytes in it.
    pub(crate) fn locate(&self, block: &Block) -> Result<(wgpu::Buffer, Range<u64>)> {
        self.context.ensure_same(block.context())?;
        let mut segments = block.segments();
        let count = segments.len();
        let segment = segments.next().filter(|_| count == 1);
        let segment =
            segment.ok_or_else(|| error!(Unsupported, "{block} lies in {count} buffers"))?;
        let start = segment.offset() as u64;
        Ok(((**buffer_of(segment.slab())?).clone(), start..start + segment.len() as u64))
    }
}

impl Drop for Jobs {
    /// Queued jobs hold blocks, which hold the context, which holds the queue.
    fn drop(&mut self) {
        // A failure has already emptied the queue, and any block that remains will report it.
        let _ = self.gpu.stream.flush();
        self.gpu.pipelines.save();
    }
}
