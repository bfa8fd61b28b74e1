//! What a backend sees of a batch: a run of jobs that are all its own.

use std::{fmt, ops::Range};

use ndkeel_core::SharedLayout;
use ndkeel_ops::random::Key;
use ndkeel_surface::{Job, Schedule};
use smallvec::SmallVec;

use crate::{Executor, Input, Lowered, Program};

/// Consecutive jobs of a [`Schedule`], numbered from zero.
#[derive(Clone, Copy, Debug)]
pub struct Stage<'a> {
    executor: &'a Executor,
    schedule: &'a Schedule,
    start: usize,
    end: usize,
}

impl<'a> Stage<'a> {
    pub(crate) fn new(executor: &'a Executor, schedule: &'a Schedule, jobs: &Range<usize>) -> Self {
        Self { executor, schedule, start: jobs.start, end: jobs.end }
    }

    /// The number of jobs, which is never zero.
    #[allow(clippy::len_without_is_empty)]
    #[inline]
    pub fn len(self) -> usize {
        self.end - self.start
    }

    /// The `n`-th job. It has something to write, unless it is resizable. It panics past the end.
    #[inline]
    pub fn job(self, n: usize) -> Job<'a> {
        assert!(n < self.len(), "job {n} is past the end of the stage");
        self.schedule.job(self.start + n)
    }

    /// The jobs of each wave. Those of one wave share no byte that any of them writes, though
    /// their spans may interleave and they may share a word.
    pub fn waves(self) -> impl ExactSizeIterator<Item = Range<usize>> + Clone + 'a {
        let waves = self.schedule.wave_of(self.start)..self.schedule.wave_of(self.end - 1) + 1;
        waves.map(move |wave| {
            let jobs = self.schedule.wave(wave);
            jobs.start.max(self.start) - self.start..jobs.end.min(self.end) - self.start
        })
    }

    /// A job of the next wave that may run as the last step of the `n`-th, instead of in its own
    /// place. The `n`-th is a matmul, linear or conv2d, or on a device a reduction, softmax or norm.
    /// The other is elementwise, its one output is exactly that job's contiguous output and one of its
    /// inputs, and its other inputs are ready.
    pub fn epilogue(self, n: usize) -> Option<usize> {
        let epilogue = self.schedule.epilogue(self.start + n)?;
        (epilogue < self.end).then(|| epilogue - self.start)
    }

    /// A job of the wave before, on a device, that may run as the first step of the `n`-th instead of
    /// in its own place. It is elementwise or an RMS norm, and its one result is that job's first
    /// input. All who read that result have this prologue, and either all run it or none does.
    pub fn prologue(self, n: usize) -> Option<usize> {
        let first = self.schedule.prologue(self.start + n)?;
        let wave = self.schedule.wave(self.schedule.wave_of(self.start + n));
        let mut beyond = self.end.min(wave.end)..wave.end;
        let is_whole = beyond.all(|other| self.schedule.prologue(other) != Some(first));
        first.checked_sub(self.start).filter(|_| is_whole)
    }

    /// The layouts of the `n`-th job's arrays in terms of the parameters, outputs first.
    pub fn free_layouts(self, n: usize) -> impl Iterator<Item = SharedLayout> + 'a {
        self.schedule.free_layouts(self.start + n)
    }

    /// Whether the `n`-th job follows parameters, and so is likely to change between launches.
    pub fn is_resizable(self, n: usize) -> bool {
        self.schedule.is_free(self.start + n)
    }

    /// Shows `visit` the kernel that the backend has [lowered](crate::Backend::lower) for calls like
    /// the `n`-th job, if this thread's eager calls or plans make such calls repeatedly.
    #[doc(hidden)]
    pub fn cached<T>(self, n: usize, visit: impl FnOnce(&dyn Lowered) -> Option<T>) -> Option<T> {
        let (job, mut layouts) = (self.job(n), self.schedule.layouts(self.start + n)?);
        let (dtype, result) = (job.output().dtype(), layouts.next()?);
        let inputs = job.inputs().iter().zip(layouts).map(|(array, layout)| Input {
            block: array.block(),
            dtype: array.dtype(),
            layout: Some(layout),
        });
        let inputs: SmallVec<[_; 3]> = inputs.collect();
        let key = self.executor.key(job.op(), &inputs, job.args())?;
        // An eager call gives its result the layout that the entry has.
        if ndkeel_core::Layout::contiguous(result.shape()).is_ok_and(|new| new == **result) {
            key.offer(&inputs, dtype, result, || self.executor.backend().lower(&job));
        }
        key.find(|entry| visit(entry.kernel.as_deref()?))
    }

    /// How many streams after a launch's [key](Launch::key) the `n`-th job's own comes.
    #[inline]
    pub fn draw(self, n: usize) -> u64 {
        self.schedule.draw(self.start + n)
    }

    /// Wraps this stage's program so that nothing but its own batch can launch it. The program may
    /// therefore keep addresses: they hold for every job that has not changed.
    pub fn compiled(self, program: impl Program + 'static) -> Compiled {
        Compiled { program: Box::new(program), stage: self.identity() }
    }

    pub(crate) fn identity(self) -> (u64, usize) {
        (self.schedule.id(), self.start)
    }
}

/// A [`Program`] that is tied to its stage.
pub struct Compiled {
    pub(crate) program: Box<dyn Program>,
    pub(crate) stage: (u64, usize),
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiled").finish_non_exhaustive()
    }
}

/// One launch of a stage. While it exists, the stage's blocks are borrowed.
#[derive(Debug)]
pub struct Launch<'a> {
    pub(crate) stage: Stage<'a>,
    pub(crate) changed: &'a [usize],
    pub(crate) key: Key,
}

impl<'a> Launch<'a> {
    /// The jobs as they are now.
    pub fn stage(&self) -> Stage<'a> {
        self.stage
    }

    /// The jobs, in order, whose blocks, layouts or arguments have changed since the last
    /// launch that succeeded. Their ops, dtypes, ranks and waves stay.
    pub fn changed(&self) -> &'a [usize] {
        self.changed
    }

    /// The first of this launch's random streams.
    pub fn key(&self) -> Key {
        self.key
    }
}
