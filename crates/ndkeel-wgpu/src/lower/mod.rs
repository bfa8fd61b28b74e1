//! From a job to tasks: the passes that run it, each a kernel with a count of workgroups and a
//! record of words.
//!
//! Kernels never see a device's limits. [`Lowering::split`] hands them operands that each lie in
//! one slab, and the schedule takes care of bindings and of how many workgroups fit a dispatch.

mod kernel;
mod operand;
mod scratch;
mod split;
mod task;
mod walk;
mod work;

use ndkeel_core::{DType, Layout, Result, Shape, ensure};
use ndkeel_memory::Context;
use smallvec::SmallVec;

pub(crate) use self::kernel::{AnyKernel, Kernel};
pub(crate) use self::operand::Operand;
pub(crate) use self::scratch::{Scratch, User};
pub(crate) use self::split::{Cuts, run_in_one_slab};
pub(crate) use self::task::Task;
pub(crate) use self::walk::Walk;
pub(crate) use self::work::Work;
use crate::Capabilities;

/// The tasks of one job.
pub(crate) type Tasks = SmallVec<[Task; 1]>;

/// Where scratch memory comes from.
pub(crate) enum Memory<'a> {
    Real {
        context: &'a Context,
        scratch: &'a mut Scratch,
        user: User,
    },
    /// The tasks will not run, so this buffer stands for every slab.
    Rehearsal(&'a wgpu::Buffer),
}

/// Collects the tasks of one job.
pub(crate) struct Lowering<'a> {
    capabilities: &'a Capabilities,
    memory: Memory<'a>,
    tasks: Tasks,
    step: u32,
    epilogue: Option<&'a Work<'a>>,
    took_epilogue: bool,
}

impl<'a> Lowering<'a> {
    pub(crate) fn new(capabilities: &'a Capabilities, memory: Memory<'a>) -> Self {
        Self {
            capabilities,
            memory,
            tasks: Tasks::new(),
            step: 0,
            epilogue: None,
            took_epilogue: false,
        }
    }

    pub(crate) fn capabilities(&self) -> &'a Capabilities {
        self.capabilities
    }

    /// Adds a pass of `groups` workgroups, and lends out its record to be filled in. It runs
    /// together with the others since the last [`barrier`](Self::barrier).
    pub(crate) fn task(&mut self, kernel: impl Kernel, groups: usize) -> &mut Task {
        self.push(AnyKernel::new(kernel), groups)
    }

    fn push(&mut self, kernel: AnyKernel, groups: usize) -> &mut Task {
        let groups = u32::try_from(groups).expect("an operand in one slab needs fewer workgroups");
        let (words, slabs, links) = Default::default();
        self.tasks.push(Task {
            kernel,
            groups,
            step: self.step,
            words,
            slabs,
            links,
            checks: false,
        });
        self.tasks.last_mut().expect("one was just pushed")
    }

    /// Makes the tasks that follow wait for those so far.
    pub(crate) fn barrier(&mut self) {
        self.step += 1;
    }

    /// A contiguous array with any contents, aligned to 16 bytes, that lasts for the job. One that
    /// is larger than a binding spans several slabs, as any operand may.
    pub(crate) fn scratch(&mut self, dtype: DType, shape: &[usize]) -> Result<Operand> {
        let (bytes, layout) =
            ((Shape::count(shape)? * dtype.size()).max(1), Layout::contiguous(shape)?);
        match &mut self.memory {
            Memory::Real { context, scratch, user } => {
                Operand::new(&scratch.take(context, *user, bytes)?, dtype, layout)
            }
            Memory::Rehearsal(slab) => Ok(Operand::rehearsal(
                slab,
                self.capabilities.max_binding,
                (0, bytes),
                dtype,
                layout,
            )),
        }
    }

    /// An `Unsupported` error unless shaders can compute in `dtype`.
    pub(crate) fn require(&self, dtype: DType) -> Result<()> {
        let able = dtype != DType::F64 || self.capabilities.float64;
        ensure!(able, Unsupported, "the adapter has no float64 arithmetic");
        Ok(())
    }

    pub(crate) fn offer_epilogue(&mut self, epilogue: Option<&'a Work<'a>>) {
        self.epilogue = epilogue;
    }

    /// The elementwise job that may run as this one's last step, if there is one and it is
    /// `wanted`. Whoever gets it must run it. Its one output is this job's, and is among its inputs.
    pub(crate) fn take_epilogue(
        &mut self,
        wanted: impl FnOnce(&Work<'_>) -> bool,
    ) -> Option<&'a Work<'a>> {
        let taken = self.epilogue.take_if(|epilogue| wanted(epilogue));
        self.took_epilogue |= taken.is_some();
        taken
    }

    pub(crate) fn took_epilogue(&self) -> bool {
        self.took_epilogue
    }

    pub(crate) fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    pub(crate) fn finish(mut self) -> Tasks {
        self.tasks.retain(|task| task.groups > 0);
        self.tasks
    }
}
