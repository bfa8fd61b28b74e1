//! The device as the executor sees it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ndkeel_constants::ConstantCache;
use ndkeel_core::{DType, Result};
use ndkeel_memory::Context;
use ndkeel_ops::Op;
use ndkeel_platform::{Backend, Commands, Compiled, Helper, Invocation, Stage, Verdict};
use ndkeel_surface::{Array, Job};

use crate::adapter::AdapterInfo;
use crate::commands::HelperCommands;
use crate::device::Driver;
use crate::jobs::Jobs;
use crate::kernels;
use crate::lower::Tuner;
use crate::lowerings::Method;
use crate::options::{Capabilities, Options};
use crate::program::GpuProgram;
use crate::subgroups::SubgroupReductions;

/// Enough for a whole step of Adam with its scalars. A chain whose operands lie in more slabs than
/// a dispatch can bind has its smallest gathered.
const FUSION_LIMIT: usize = 20;

/// ndkeel's kernels on one wgpu device.
pub struct GpuBackend {
    pub(crate) jobs: Arc<Jobs>,
    constants: ConstantCache,
}

impl GpuBackend {
    /// Opens a device. No kernel is compiled until a job needs it.
    pub fn new(options: Options) -> Result<Self> {
        let jobs = Arc::new(Jobs::new(options)?);
        Ok(Self { constants: ConstantCache::new(&jobs.context), jobs })
    }

    /// The adapter that it runs on.
    pub fn adapter(&self) -> &AdapterInfo {
        &self.driver().adapter
    }

    /// What its kernels may use of the adapter.
    pub fn capabilities(&self) -> Capabilities {
        self.driver().capabilities
    }

    /// Whether float16 and quantised products run on cooperative matrices: the adapter has them, and
    /// they gave the right answers for small products. The first call may run that check.
    pub fn uses_cooperative_matrices(&self) -> Result<bool> {
        Ok(self.jobs.tuner().matrices()?.is_some())
    }

    /// The wgpu device.
    pub fn device(&self) -> &wgpu::Device {
        &self.driver().device
    }

    /// The wgpu queue.
    pub fn queue(&self) -> &wgpu::Queue {
        &self.driver().queue
    }

    fn driver(&self) -> &Driver {
        &self.jobs.gpu.driver
    }
}

impl Backend for GpuBackend {
    fn context(&self) -> &Context {
        &self.jobs.context
    }

    fn constants(&self) -> &ConstantCache {
        &self.constants
    }

    fn description(&self) -> String {
        self.adapter().to_string()
    }

    fn supports(&self, job: &Job<'_>) -> Verdict {
        let Capabilities { max_binding, float64, .. } = self.driver().capabilities;
        let fits = |array: Array<'_>| array.block().root_block().len() <= max_binding;
        let mut steps = job.chain().into_iter().flat_map(|chain| chain.steps());
        let is_double = job.arrays().any(|array| array.dtype() == DType::F64)
            || steps.any(|step| step.result() == DType::F64);
        let routine = kernels::is_routine(job.action()) && (float64 || !is_double);
        if routine && job.arrays().all(fits) {
            Ok(())
        } else {
            self.jobs.supports(Method::BuiltIn, job)
        }
    }

    fn run(&self, call: &mut Invocation<'_>) -> Result<()> {
        self.jobs.enqueue(Method::BuiltIn, call.job(), call.key())
    }

    fn compile(&self, stage: Stage<'_>) -> Result<Option<Compiled>> {
        Ok(Some(stage.compiled(GpuProgram::new(self.jobs.clone(), stage)?)))
    }

    fn submit(&self) -> Result<()> {
        self.jobs.gpu.stream.flush()
    }

    fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        self.jobs.gpu.time(work)
    }

    fn fusion_limit(&self) -> usize {
        if self.driver().shares_dispatches { FUSION_LIMIT } else { 0 }
    }

    fn with_commands(
        &self,
        job: &Job<'_>,
        helper: &mut dyn FnMut(Option<&mut dyn Commands>) -> Result<()>,
    ) -> Result<()> {
        let mut commands = HelperCommands::new(&self.jobs);
        self.driver().scoped(|| helper(Some(&mut commands))).flatten()?;
        commands.finish(job)
    }

    fn helpers(&self) -> Vec<(Op, Arc<dyn Helper>)> {
        let helper: Arc<dyn Helper> = Arc::new(SubgroupReductions(self.jobs.clone()));
        SubgroupReductions::OPS.map(|op| (op, helper.clone())).into()
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        self.driver().counters.by_name()
    }
}

impl fmt::Debug for GpuBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GpuBackend({})", self.adapter())
    }
}
