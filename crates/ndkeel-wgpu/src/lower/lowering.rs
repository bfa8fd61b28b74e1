//! What a kernel adds its tasks to.
//!
//! A job that follows parameters is first lowered at their greatest values, and that is the
//! precedent for all others. They keep to its kernels and its scratch memory, so that a launch
//! compiles and allocates nothing. Each choice that depends on a size therefore goes through
//! [`Lowering::settle`], [`Lowering::holds`] or [`Lowering::may_use`].

use std::sync::Arc;

use ndkeel_core::{DType, Layout, Result, Shape, ensure};

use super::freedom::Freedom;
use super::kernel::{AnyKernel, Kernel};
use super::operand::Operand;
use super::task::Task;
use super::tuner::{Matrices, Tuner};
use super::work::Work;
use crate::options::Capabilities;

/// Adds the tasks that copy the second operand to the first.
type CopyKernel = fn(&mut Lowering<'_>, &Operand, &Operand) -> Result<()>;

/// The tasks of one job. Their sources are numbered: the job's arrays, those of any epilogue and
/// then any prologue that was offered, and the scratch blocks.
#[derive(Debug, Default)]
pub(crate) struct Lowered {
    pub(crate) tasks: Vec<Arc<Task>>,
    /// The bytes of each scratch block.
    pub(crate) scratch: Vec<usize>,
    pub(crate) took_epilogue: bool,
    pub(crate) took_prologue: bool,
    /// The kernels that other values of the parameters will need.
    pub(crate) spares: Vec<AnyKernel>,
    /// What `explain` says after the kernels.
    pub(crate) remark: Option<&'static str>,
    /// Each choice with its name, in order.
    choices: Vec<(&'static str, usize)>,
}

/// What a job may use besides its own operands.
#[derive(Clone, Copy, Default)]
pub(crate) struct Offers<'a> {
    pub(crate) prologue: Option<&'a Work>,
    pub(crate) epilogue: Option<&'a Work>,
    pub(crate) precedent: Option<&'a Lowered>,
}

/// Collects the tasks of one job.
pub(crate) struct Lowering<'a> {
    pub(super) capabilities: &'a Capabilities,
    pub(super) copy: CopyKernel,
    pub(super) step: u32,
    tuner: &'a dyn Tuner,
    tasks: Vec<Task>,
    arrays: usize,
    /// What all the operands have between them.
    freedom: Freedom,
    offers: Offers<'a>,
    lowered: Lowered,
}

impl<'a> Lowering<'a> {
    pub(crate) fn new(
        (capabilities, tuner): (&'a Capabilities, &'a dyn Tuner),
        copy: CopyKernel,
        work: &Work,
        offers: Offers<'a>,
    ) -> Self {
        let works = [Some(work), offers.epilogue, offers.prologue];
        let operands = || works.iter().flatten().flat_map(|it| &it.operands);
        let freedom = Freedom {
            resizes: operands().any(|it| it.freedom.resizes),
            misaligns: operands().any(|it| it.freedom.misaligns),
            parts: false,
        };
        let (arrays, (tasks, lowered)) = (operands().count(), Default::default());
        Self { capabilities, copy, step: 0, tuner, tasks, arrays, freedom, offers, lowered }
    }

    pub(crate) fn tuner(&self) -> &'a dyn Tuner {
        self.tuner
    }

    /// Whether the job follows parameters that could change its kernels.
    pub(crate) fn varies(&self) -> bool {
        self.freedom.matters()
    }

    /// What the precedent chose when it came here, or else the `natural` choice. The caller must
    /// be right with either.
    pub(crate) fn settle(&mut self, name: &'static str, natural: usize) -> usize {
        if !self.varies() {
            return natural;
        }
        let is_named = |choice: &&(&str, usize)| choice.0 == name;
        let turn = self.lowered.choices.iter().filter(is_named).count();
        let earlier =
            self.offers.precedent.and_then(|it| it.choices.iter().filter(is_named).nth(turn));
        let choice = earlier.copied().unwrap_or((name, natural));
        self.lowered.choices.push(choice);
        choice.1
    }

    /// [`settle`](Self::settle) for yes or no.
    pub(crate) fn prefers(&mut self, name: &'static str, natural: bool) -> bool {
        self.settle(name, natural.into()) == 1
    }

    /// Whether a kernel may rely on something that is so `now`: it must have been for the precedent.
    pub(crate) fn holds(&mut self, name: &'static str, now: bool) -> bool {
        self.prefers(name, now) && now
    }

    /// Whether a kernel is among those of the precedent, if there is one.
    pub(crate) fn may_use(&self, kernel: &impl Kernel) -> bool {
        self.offers.precedent.is_none_or(|precedent| {
            let used = precedent.tasks.iter().map(|task| &task.kernel);
            used.chain(&precedent.spares).any(|known| known.is(kernel))
        })
    }

    /// Has a kernel compiled that other values of the parameters may need.
    pub(crate) fn spare(&mut self, kernel: impl Kernel) {
        if self.varies() && self.offers.precedent.is_none() {
            self.lowered.spares.push(AnyKernel::new(kernel));
        }
    }

    /// The adapter's cooperative matrices. If they are wrong, `explain` says why a slower kernel runs.
    pub(crate) fn matrices(&mut self) -> Result<Option<Matrices>> {
        let matrices = self.tuner.matrices()?;
        if self.tuner.has_wrong_matrices() {
            self.lowered.remark = Some("the adapter's cooperative matrices failed their check");
        }
        Ok(matrices)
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
        let (source, layout) =
            (self.arrays + self.lowered.scratch.len(), Layout::contiguous(shape)?);
        self.lowered.scratch.push((Shape::count(shape)? * dtype.size()).max(1));
        let mut scratch = Operand::new(source, 0, self.capabilities.max_binding, dtype, layout);
        scratch.freedom = self.freedom;
        Ok(scratch)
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
        let taken = self.offers.epilogue.take_if(|epilogue| wanted(epilogue));
        self.lowered.took_epilogue |= taken.is_some();
        taken
    }

    /// The same for the job that makes this one's first input, which then has no values.
    pub(crate) fn take_prologue(&mut self, wanted: impl FnOnce(&Work) -> bool) -> Option<&'a Work> {
        let taken = self.offers.prologue.take_if(|prologue| wanted(prologue));
        self.lowered.took_prologue |= taken.is_some();
        taken
    }

    /// Leaves any prologue to run as a job of its own.
    pub(crate) fn take_no_prologue(&mut self) {
        self.offers.prologue = None;
    }

    /// Whether a prologue or an epilogue is on offer, or has been taken.
    pub(crate) fn has_neighbours(&self) -> bool {
        let Offers { prologue, epilogue, .. } = self.offers;
        prologue.or(epilogue).is_some() || self.lowered.took_prologue || self.lowered.took_epilogue
    }

    /// Leaves any prologue and epilogue to run as jobs of their own.
    pub(crate) fn withhold_neighbours(&mut self) {
        (self.offers.prologue, self.offers.epilogue) = (None, None);
    }

    pub(crate) fn finish(self) -> Lowered {
        let tasks = self.tasks.into_iter().filter(|task| task.groups > 0).map(Arc::new).collect();
        Lowered { tasks, ..self.lowered }
    }
}
