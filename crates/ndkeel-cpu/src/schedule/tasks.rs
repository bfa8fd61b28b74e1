//! Shares out lowered jobs by their estimated cost, and runs them.
//!
//! A step is one phase of the jobs of one wave, laid end to end on a line of nanoseconds. Equal
//! stretches of that line are the chunks that threads take, so a large job is cut and small ones
//! are bunched by the same rule. Cheap steps stay on the caller's thread.
#![allow(unsafe_code)]

use std::ops::Range;

use ndkeel_constants::Holder;
use ndkeel_core::{Error, Result};
use ndkeel_memory::Context;
use parking_lot::Mutex;

use crate::kernels::kernel::{Kernel, Needs, Parts, Slot};
use crate::memory::operand::Ptr;
use crate::memory::prefetch::{FIRST_BYTES, Prefetch};
use crate::memory::scratch::{Buffer, Scratch};
use crate::pool::{ThreadPool, WORTH_SHARING};
use crate::simd::cache::prefetch;

/// The nanoseconds that any job takes, to be called and to fetch its first lines.
const JOB_COST: u64 = 15;

/// The most chunks for each thread. More would even out the end of a step, but would cut
/// matrix products into less efficient pieces.
const MOST_CHUNKS: u64 = 4;

/// A thread gets several chunks only if each is this many times what cutting it off costs. A
/// step's first job stands for the others.
const CHUNK_TO_CUT: u64 = 40;

/// How many jobs ahead operands are prefetched.
const FETCHED_AHEAD: usize = 3;

/// A kernel's error, and the number of its job.
pub(crate) type Failure = (usize, Error);

/// One phase of a job, or all of a job that is too small to share.
struct Task {
    job: usize,
    /// `None` stands for every phase in turn, as a single part.
    phase: Option<u32>,
    parts: usize,
    /// Where in its step it ends, in nanoseconds.
    end: u64,
    /// Where its shared memory starts, and its bytes.
    shared: usize,
    room: usize,
    prefetch: Prefetch,
}

/// The working memory of one launch. A backend keeps these for the next.
#[derive(Default)]
pub(crate) struct Memory {
    threads: Vec<Mutex<Buffer>>,
    shared: Buffer,
    /// The packed weights of the launch that is running.
    pins: Vec<Holder>,
}

impl Memory {
    /// Frees the buffers that count against the limit, and says whether there were any.
    pub(crate) fn give_back(&mut self) -> bool {
        let buffers = self.threads.iter_mut().map(Mutex::get_mut).chain([&mut self.shared]);
        buffers.map(Buffer::give_back).filter(|&freed| freed).count() > 0
    }
}

/// The order in which some kernels run, and how threads share them. It names each kernel by its
/// place among the slots that every method is given.
#[derive(Default)]
pub(crate) struct TaskList {
    tasks: Vec<Task>,
    /// Where each step's tasks end.
    steps: Vec<usize>,
    /// The jobs that read a packed weight.
    packed: Vec<usize>,
    scratch: usize,
    shared: usize,
    /// The nanoseconds in the steps that are worth sharing.
    shareable: u64,
}

impl TaskList {
    pub(crate) fn clear(&mut self) {
        self.tasks.clear();
        self.steps.clear();
        self.packed.clear();
        (self.scratch, self.shared, self.shareable) = (0, 0, 0);
    }

    /// Makes room for jobs of one phase each, so that adding them does not allocate.
    pub(crate) fn reserve(&mut self, jobs: usize, waves: usize) {
        self.tasks.reserve(jobs);
        self.steps.reserve(waves);
    }

    /// The working memory that one thread would need.
    pub(crate) fn bytes(&self) -> usize {
        self.scratch.saturating_add(self.shared)
    }

    pub(crate) fn is_shareable(&self) -> bool {
        self.shareable > 0
    }

    pub(crate) fn has_packed(&self) -> bool {
        !self.packed.is_empty()
    }

    /// Adds jobs that may run together.
    pub(crate) fn add_wave(
        &mut self,
        slots: &[Slot],
        wave: impl Iterator<Item = (usize, Prefetch)> + Clone,
    ) {
        let (mut phase, mut phases) = (0, 1);
        while phase < phases {
            let (mut end, mut shared) = (0u64, 0usize);
            for (job, prefetch) in wave.clone() {
                let Some(kernel) = slots[job].get() else { continue };
                if phase == 0 && kernel.packed().is_some() {
                    self.packed.push(job);
                }
                let needs = kernel.needs();
                let room = Scratch::room::<u8>(needs.shared);
                let whole = (needs.phases > 1 || room > 0)
                    .then(|| cost(kernel, needs))
                    .filter(|&cost| cost < WORTH_SHARING);
                let mut task = Task { job, phase: None, parts: 1, end, shared, room, prefetch };
                if let Some(cost) = whole {
                    self.scratch = self.scratch.max(needs.scratch.saturating_add(room));
                    task.parts = usize::from(phase == 0);
                    task.end += cost;
                } else {
                    (phases, shared) = (phases.max(needs.phases), shared.saturating_add(room));
                    self.scratch = self.scratch.max(needs.scratch);
                    let size = (phase < needs.phases).then(|| kernel.phase(phase));
                    (task.phase, task.parts) = (Some(phase as u32), size.map_or(0, |it| it.parts));
                    task.end += size.map_or(0, |size| nanoseconds(size.cost));
                }
                if task.parts > 0 {
                    end = task.end;
                    self.tasks.push(task);
                }
            }
            self.shared = self.shared.max(shared);
            let step = &self.tasks[self.steps.last().copied().unwrap_or(0)..];
            self.shareable += if is_worth_sharing(step) { end } else { 0 };
            self.steps.push(self.tasks.len());
            phase += 1;
        }
    }

    /// Makes `memory` large enough to run with.
    pub(crate) fn provide(
        &self,
        memory: &mut Memory,
        threads: usize,
        context: &Context,
    ) -> Result<()> {
        let threads = if self.is_shareable() { threads } else { 1 };
        if memory.threads.len() < threads {
            memory.threads.resize_with(threads, Mutex::default);
        }
        memory.pins.reserve(self.packed.len());
        memory.threads[..threads]
            .iter_mut()
            .try_for_each(|buffer| buffer.get_mut().reserve(self.scratch, context))?;
        memory.shared.reserve(self.shared, context)
    }

    /// Runs every step, or stops after one that fails. Gives `None`, having run nothing, if a
    /// packed weight is gone.
    ///
    /// # Safety
    ///
    /// The list was made from these kernels, their blocks are borrowed, and `memory` has been
    /// [provided](Self::provide).
    pub(crate) unsafe fn run(
        &self,
        slots: &[Slot],
        pool: &ThreadPool,
        memory: &mut Memory,
    ) -> Option<Result<(), Failure>> {
        let Memory { threads, shared, pins } = memory;
        pins.clear();
        pins.extend(self.packed.iter().map_while(|&job| slots[job].get()?.packed()?.upgrade()));
        let outcome = (pins.len() == self.packed.len())
            .then(|| self.run_steps(&Runner { slots, shared: shared.ptr() }, pool, threads));
        pins.clear();
        outcome
    }

    #[inline]
    fn run_steps(
        &self,
        runner: &Runner<'_>,
        pool: &ThreadPool,
        buffers: &mut [Mutex<Buffer>],
    ) -> Result<(), Failure> {
        let alone = !self.is_shareable() || pool.threads() == 1 || !pool.wake(self.shareable);
        if alone && !tracing::span_enabled!(tracing::Level::DEBUG) {
            return runner.run_all(&self.tasks, buffers[0].get_mut());
        }
        let mut start = 0;
        for &end in &self.steps {
            let step = &self.tasks[std::mem::replace(&mut start, end)..end];
            let _span = tracing::debug_span!("wave", kernels = step.len()).entered();
            match if alone { None } else { runner.share(step, pool, buffers) } {
                Some(outcome) => outcome?,
                None => runner.run_all(step, buffers[0].get_mut())?,
            }
        }
        Ok(())
    }
}

/// Bounded, so that the sum of any number of them cannot overflow.
fn nanoseconds(cost: f32) -> u64 {
    JOB_COST + (cost as u64).min(1 << 40)
}

fn cost(kernel: &dyn Kernel, needs: Needs) -> u64 {
    nanoseconds((0..needs.phases).map(|phase| kernel.phase(phase).cost).sum())
}

fn is_worth_sharing(step: &[Task]) -> bool {
    step.last().is_some_and(|last| last.end >= WORTH_SHARING && (step.len() > 1 || last.parts > 1))
}

/// Calls the kernels. Only [`TaskList::run`] makes one, and hands it the steps in order.
struct Runner<'a> {
    slots: &'a [Slot],
    shared: Ptr,
}

impl Runner<'_> {
    /// Runs a step on the pool, unless it is too small or the pool is asleep or taken.
    fn share(
        &self,
        step: &[Task],
        pool: &ThreadPool,
        buffers: &[Mutex<Buffer>],
    ) -> Option<Result<(), Failure>> {
        let total = step.last()?.end;
        if !is_worth_sharing(step) || !pool.wake(total) {
            return None;
        }
        let threads = pool.threads() as u64;
        let cut = self.slots[step[0].job].get()?.cost_of_a_cut() as u64;
        let shortest = WORTH_SHARING.max(cut.min(total).saturating_mul(CHUNK_TO_CUT));
        let share = (total / threads / shortest).clamp(1, MOST_CHUNKS);
        // No chunk is so short that handing it over costs more than it does.
        let length = total.div_ceil(threads * share).max(WORTH_SHARING / 2);
        let failure = Mutex::new(None);
        let chunk = |thread: usize, chunk: usize| {
            let stretch = chunk as u64 * length..(chunk as u64 + 1) * length;
            // The earliest chunk's error is the one that a single thread would have met.
            if let Err(error) = self.run_stretch(step, stretch, &mut buffers[thread].lock()) {
                let mut failure = failure.lock();
                if failure.as_ref().is_none_or(|&(first, _)| chunk < first) {
                    *failure = Some((chunk, error));
                }
            }
        };
        let ran = pool.run(share as usize, &chunk);
        ran.then(|| failure.into_inner().map_or(Ok(()), |(_, error)| Err(error)))
    }

    fn run_all(&self, tasks: &[Task], buffer: &mut Buffer) -> Result<(), Failure> {
        tasks.iter().enumerate().try_for_each(|(n, task)| {
            self.prefetch_after(tasks, n);
            self.run(&tasks[n..], 0..task.parts, buffer)
        })
    }

    /// Runs the parts that lie in a stretch of a step.
    fn run_stretch(
        &self,
        step: &[Task],
        stretch: Range<u64>,
        buffer: &mut Buffer,
    ) -> Result<(), Failure> {
        let first = step.partition_point(|task| task.end <= stretch.start);
        let mut start = first.checked_sub(1).map_or(0, |before| step[before].end);
        for (n, task) in step.iter().enumerate().skip(first) {
            if start >= stretch.end {
                break;
            }
            self.prefetch_after(step, n);
            // Neighbouring stretches compute the same boundary, so they cover each part once.
            let boundary = |at: u64| match at {
                _ if at <= start => 0,
                _ if at >= task.end => task.parts,
                _ => ((at - start) as f64 / (task.end - start) as f64 * task.parts as f64)
                    .round()
                    .min(task.parts as f64) as usize,
            };
            let parts = boundary(stretch.start)..boundary(stretch.end).min(task.parts);
            if !parts.is_empty() {
                self.run(&step[n..], parts, buffer)?;
            }
            start = task.end;
        }
        Ok(())
    }

    /// Prefetches the kernel and the operands of a job that comes soon after the `n`-th.
    #[inline(always)]
    fn prefetch_after(&self, tasks: &[Task], n: usize) {
        if let Some(later) = tasks.get(n + 2 * FETCHED_AHEAD) {
            prefetch(self.slots.as_ptr().wrapping_add(later.job).cast(), 0..1);
        }
        let Some(task) = tasks.get(n + FETCHED_AHEAD) else { return };
        if let Some(kernel) = self.slots[task.job].get() {
            prefetch(std::ptr::from_ref(kernel).cast(), 0..size_of_val(kernel).min(FIRST_BYTES));
        }
        task.prefetch.fetch_first();
    }

    /// Runs some parts of the first task.
    #[inline(always)]
    fn run(&self, tasks: &[Task], parts: Range<usize>, buffer: &mut Buffer) -> Result<(), Failure> {
        let (task, next) = (&tasks[0], tasks.get(1).map_or(Prefetch::NOTHING, |it| &it.prefetch));
        let Some(kernel) = self.slots[task.job].get() else { return Ok(()) };
        // SAFETY: the promise of `TaskList::run`, which pinned the packed weights. Earlier steps are
        // complete, and each part of this one is run once.
        let outcome = unsafe {
            match task.phase {
                Some(phase) => {
                    let (shared, phase) = (self.shared.0.wrapping_add(task.shared), phase as usize);
                    let parts = Parts::new(parts).sharing(shared, task.room, phase);
                    kernel.run(phase, parts.before(next), buffer.scratch())
                }
                None => run_whole(kernel, buffer),
            }
        };
        outcome.map_err(|error| (task.job, error))
    }
}

/// Runs every phase, with the shared memory at the start of this thread's own.
unsafe fn run_whole(kernel: &dyn Kernel, buffer: &mut Buffer) -> Result<()> {
    let (needs, mut scratch) = (kernel.needs(), buffer.scratch());
    let room = Scratch::room::<u8>(needs.shared);
    let shared = scratch.take::<u8>(room).as_mut_ptr();
    (0..needs.phases).try_for_each(|phase| match kernel.phase(phase).parts {
        0 => Ok(()),
        // SAFETY: the caller's promise.
        parts => unsafe {
            let parts = Parts::new(0..parts).sharing(shared, room, phase);
            kernel.run(phase, parts, scratch.rest())
        },
    })
}
