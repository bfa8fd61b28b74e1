//! What a kernel adds its tasks to.

use std::sync::Arc;

use ndkeel_core::{DType, Layout, Result, Shape, ensure};

use super::kernel::{AnyKernel, Kernel};
use super::operand::Operand;
use super::task::Task;
use super::work::Work;
use crate::options::Capabilities;

/// Adds the tasks that copy the second operand to the first.
type CopyKernel = fn(&mut Lowering<'_>, &Operand, &Operand) -> Result<()>;

/// The tasks of one job. Their sources are numbered: the job's arrays, those of any epilogue that
/// was offered, and then the scratch blocks.
#[derive(Debug)]
pub(crate) struct Lowered {
    pub(crate) tasks: Vec<Arc<Task>>,
    /// The bytes of each scratch block.
    pub(crate) scratch: Vec<usize>,
    pub(crate) took_epilogue: bool,
}

/// Collects the tasks of one job.
pub(crate) struct Lowering<'a> {
    pub(super) capabilities: &'a Capabilities,
    pub(super) copy: CopyKernel,
    pub(super) step: u32,
    tasks: Vec<Task>,
    arrays: usize,
    scratch: Vec<usize>,
    epilogue: Option<&'a Work>,
    took_epilogue: bool,
}

impl<'a> Lowering<'a> {
    pub(crate) fn new(
        capabilities: &'a Capabilities,
        copy: CopyKernel,
        work: &Work,
        epilogue: Option<&'a Work>,
    ) -> Self {
        let arrays = work.operands.len() + epilogue.map_or(0, |it| it.operands.len());
        let (tasks, scratch) = Default::default();
        Self { capabilities, copy, step: 0, tasks, arrays, scratch, epilogue, took_epilogue: false }
    }

    pub(crate) fn capabilities(&self) -> &'a Capabilities {
        self.capabilities
    }

    /// Adds a pass of `groups` workgroups, and lends out its record to be filled in. It runs
    /// together with the others since the last [`barrier`](Self::barrier).
    pub(crate) fn task(&mut self, kernel: impl Kernel, groups: usize) -> &mut Task {
        let groups = u32::try_from(groups).expect("an operand in one slab needs fewer workgroups");
        self.tasks.push(Task::new(AnyKernel::new(kernel), groups, self.step));
        self.tasks.last_mut().expect("one was just pushed")
    }

    /// Makes the tasks that follow wait for those so far.
    pub(crate) fn barrier(&mut self) {
        self.step += 1;
    }

    /// A contiguous array with any contents, aligned to 16 bytes, that lasts for the job. One that
    /// is larger than a binding spans several slabs, as any operand may.
    pub(crate) fn scratch(&mut self, dtype: DType, shape: &[usize]) -> Result<Operand> {
        let source = self.arrays + self.scratch.len();
        self.scratch.push((Shape::count(shape)? * dtype.size()).max(1));
        Ok(Operand::new(
            source,
            0,
            self.capabilities.max_binding,
            dtype,
            Layout::contiguous(shape)?,
        ))
    }

    /// An `Unsupported` error unless shaders can compute in `dtype`.
    pub(crate) fn require(&self, dtype: DType) -> Result<()> {
        let able = dtype != DType::F64 || self.capabilities.float64;
        ensure!(able, Unsupported, "the adapter has no float64 arithmetic");
        Ok(())
    }

    /// The elementwise job that may run as this one's last step, if there is one and it is
    /// `wanted`. Whoever gets it must run it. Its one output is this job's, and is among its inputs.
    pub(crate) fn take_epilogue(&mut self, wanted: impl FnOnce(&Work) -> bool) -> Option<&'a Work> {
        let taken = self.epilogue.take_if(|epilogue| wanted(epilogue));
        self.took_epilogue |= taken.is_some();
        taken
    }

    /// Leaves any epilogue to run as a job of its own.
    pub(crate) fn withhold_epilogue(&mut self) {
        self.epilogue = None;
    }

    pub(crate) fn finish(self) -> Lowered {
        let tasks = self.tasks.into_iter().filter(|task| task.groups > 0).map(Arc::new).collect();
        Lowered { tasks, scratch: self.scratch, took_epilogue: self.took_epilogue }
    }
}
