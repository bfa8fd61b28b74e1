//! The device as the executor sees it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ndkeel_constants::ConstantCache;
use ndkeel_core::{DType, ErrorKind, Result};
use ndkeel_memory::{Block, Context, Stream};
use ndkeel_ops::Op;
use ndkeel_ops::random::Key;
use ndkeel_platform::{Backend, Commands, Compiled, Helper, Invocation, Stage, Verdict};
use ndkeel_surface::{Array, Job};

use crate::commands::HelperCommands;
use crate::device::{Gpu, Queued};
use crate::lower::{Lowering, Memory, Operand, Scratch, Work};
use crate::program::GpuProgram;
use crate::subgroups::SubgroupReductions;
use crate::{AdapterInfo, Capabilities, Options, kernels};

/// Enough for a whole step of Adam with its scalars. A chain whose operands lie in more slabs than
/// a dispatch can bind has its smallest gathered.
const FUSION_LIMIT: usize = 20;

/// ndkeel's kernels on one wgpu device.
pub struct GpuBackend {
    pub(crate) gpu: Arc<Gpu>,
    context: Arc<Context>,
    constants: ConstantCache,
}

impl GpuBackend {
    /// Opens a device. No kernel is compiled until a job needs it.
    pub fn new(options: Options) -> Result<Self> {
        let (gpu, context) = Gpu::new(options.open()?)?;
        Ok(Self { gpu, constants: ConstantCache::new(&context), context })
    }

    /// The adapter that it runs on.
    pub fn adapter(&self) -> &AdapterInfo {
        &self.gpu.adapter
    }

    /// What its kernels may use of the adapter.
    pub fn capabilities(&self) -> Capabilities {
        self.gpu.capabilities
    }

    /// The wgpu device.
    pub fn device(&self) -> &wgpu::Device {
        &self.gpu.device
    }

    /// The wgpu queue.
    pub fn queue(&self) -> &wgpu::Queue {
        &self.gpu.queue
    }

    /// Lowers a job now, so that its errors are its caller's, and queues it.
    pub(crate) fn enqueue(
        &self,
        job: &Job<'_>,
        key: Key,
        lower: impl FnOnce(&mut Lowering<'_>, &Work<'_>) -> Result<()>,
    ) -> Result<()> {
        self.context().ensure_same(job.output().block().context())?;
        let (work, mut scratch) = (Work::new(job, key, Operand::of)?, Scratch::default());
        let memory = Memory::Real { context: self.context(), scratch: &mut scratch, user: (0, 0) };
        let mut lowering = Lowering::new(&self.gpu.capabilities, memory);
        lower(&mut lowering, &work)?;
        let tasks = lowering.finish();
        let scratch: Vec<_> = scratch.into_blocks().collect();
        let scratch_bytes = scratch.iter().map(Block::len).sum();
        let blocks = job.arrays().map(|array| array.block().clone()).chain(scratch).collect();
        let (outputs, inputs) = (work.outputs(), work.inputs());
        self.gpu.enqueue(Queued { tasks, outputs, inputs, blocks, scratch_bytes })
    }

    /// Lowers a job over stand-ins for its memory.
    fn rehearse(&self, job: &Job<'_>) -> Result<()> {
        let (slab, max_binding) = (&self.gpu.fault, self.gpu.capabilities.max_binding);
        let work = Work::new(job, Key::default(), |array| {
            let bytes = (array.block().offset(), array.block().len());
            Ok(Operand::rehearsal(slab, max_binding, bytes, array.dtype(), array.view().into()))
        })?;
        kernels::lower(&mut Lowering::new(&self.gpu.capabilities, Memory::Rehearsal(slab)), &work)
    }
}

impl Backend for GpuBackend {
    fn context(&self) -> &Context {
        &self.context
    }

    fn constants(&self) -> &ConstantCache {
        &self.constants
    }

    fn description(&self) -> String {
        self.adapter().to_string()
    }

    fn supports(&self, job: &Job<'_>) -> Verdict {
        let Capabilities { max_binding, float64, .. } = self.gpu.capabilities;
        let fits = |array: Array<'_>| array.block().root_block().len() <= max_binding;
        let mut steps = job.chain().into_iter().flat_map(|chain| chain.steps());
        let is_double = job.arrays().any(|array| array.dtype() == DType::F64)
            || steps.any(|step| step.result() == DType::F64);
        let routine = kernels::is_routine(job.action()) && (float64 || !is_double);
        if job.is_empty() || routine && job.arrays().all(fits) {
            return Ok(());
        }
        // Tensors that no device could hold are refused when they are allocated, and at once.
        if job.arrays().any(|array| array.block().len() > self.context().limit()) {
            return Ok(());
        }
        match self.rehearse(job) {
            Err(refusal) if refusal.kind() == ErrorKind::Unsupported => Err(refusal.to_string()),
            // Any other error is the job's own, which running it reports.
            _ => Ok(()),
        }
    }

    fn run(&self, call: &mut Invocation<'_>) -> Result<()> {
        self.enqueue(call.job(), call.key(), kernels::lower)
    }

    fn compile(&self, stage: Stage<'_>) -> Result<Option<Compiled>> {
        Ok(Some(stage.compiled(GpuProgram::new(&self.gpu, self.context(), stage)?)))
    }

    fn submit(&self) -> Result<()> {
        self.gpu.flush()
    }

    fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        self.gpu.time(work)
    }

    fn fusion_limit(&self) -> usize {
        if self.gpu.shares_dispatches { FUSION_LIMIT } else { 0 }
    }

    fn with_commands(
        &self,
        helper: &mut dyn FnMut(Option<&mut dyn Commands>) -> Result<()>,
    ) -> Result<()> {
        let mut commands = HelperCommands::new(self);
        self.gpu.guarded(|| helper(Some(&mut commands))).flatten()?;
        commands.submit()
    }

    fn helpers(&self) -> Vec<(Op, Arc<dyn Helper>)> {
        let (gpu, context, constants) =
            (self.gpu.clone(), self.context.clone(), self.constants.clone());
        let helper: Arc<dyn Helper> =
            Arc::new(SubgroupReductions(Self { gpu, context, constants }));
        SubgroupReductions::OPS.map(|op| (op, helper.clone())).into()
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        self.gpu.counters.by_name()
    }
}

impl Drop for GpuBackend {
    /// Queued jobs hold blocks, which hold the context, which holds the queue.
    fn drop(&mut self) {
        // A failure has already emptied the queue, and any block that remains will report it.
        let _ = self.gpu.flush();
    }
}

impl fmt::Debug for GpuBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GpuBackend({})", self.adapter())
    }
}
