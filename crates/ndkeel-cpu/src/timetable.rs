//! Shares out lowered jobs by their estimated cost, and runs them.
//!
//! A step is one phase of the jobs of one wave, laid end to end on a line of nanoseconds. Equal
//! stretches of that line are the chunks that threads take, so a large job is cut and small ones
//! are bunched by the same rule. Cheap steps stay on the caller's thread.
#![allow(unsafe_code)]

use std::ops::Range;

use ndkeel_core::{Error, Result};
use ndkeel_surface::Job;
use parking_lot::Mutex;

use crate::backend::Machine;
use crate::crew::Crew;
use crate::kernel::{Kernel, Needs, Ptr};
use crate::scratch::{Buffer, Scratch};
use crate::stream::prefetch;

/// The nanoseconds below which a step stays on one thread. Signalling takes well under one
/// microsecond; the rest allows for the operands' moving between caches.
pub(crate) const WORTH_SHARING: u64 = 10_000;

/// The nanoseconds that any job takes, to be called and to fetch its first lines.
const JOB_COST: u64 = 15;

/// The most chunks for each thread. More would even out the end of a step, but would cut
/// matrix products into less efficient pieces.
const MOST_CHUNKS: u64 = 4;

/// A thread gets several chunks only if each is this many times what cutting it off costs. A
/// step's first job stands for the others.
const CHUNK_TO_CUT: u64 = 40;

/// How many jobs ahead operands are prefetched, and how many of their bytes. With more, the requests
/// hold up those of the running job.
const FETCHED_AHEAD: usize = 3;
const OPENING: usize = 384;

/// One phase of a job, or all of a job that is too small to share.
struct Entry {
    kernel: *const dyn Kernel,
    job: usize,
    /// `None` stands for every phase in turn, as a single part.
    phase: Option<u32>,
    parts: usize,
    /// Where in its step it ends, in nanoseconds.
    end: u64,
    /// Where its shared memory starts.
    shared: usize,
    openings: Openings,
}

/// Where a job's first few operands begin, and how many of their bytes to fetch beforehand. A small
/// job is over before a prefetcher has found its operands, and would mostly wait for memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct Openings([(usize, u16); 3]);

impl Openings {
    pub(crate) fn of(job: &Job<'_>) -> Self {
        let mut openings = Self::default();
        for (opening, array) in openings.0.iter_mut().zip(job.arrays()) {
            let start = array.block().host_ptr().map_or(0, |start| start.as_ptr().addr());
            let bytes = array.bytes();
            *opening = (start + bytes.start, bytes.len().min(OPENING) as u16);
        }
        openings
    }
}

// SAFETY: the pointer stands for a shared reference to a kernel, which is `Sync`.
unsafe impl Send for Entry {}
// SAFETY: as for `Send`.
unsafe impl Sync for Entry {}

/// The working memory of one launch. A backend keeps these for the next.
#[derive(Default)]
pub(crate) struct Memory {
    threads: Vec<Mutex<Buffer>>,
    shared: Buffer,
}

impl Memory {
    /// Frees the buffers that count against the limit, and says whether there were any.
    pub(crate) fn give_back(&mut self) -> bool {
        let buffers = self.threads.iter_mut().map(Mutex::get_mut).chain([&mut self.shared]);
        buffers.map(Buffer::give_back).filter(|&freed| freed).count() > 0
    }
}

#[derive(Default)]
pub(crate) struct Timetable {
    entries: Vec<Entry>,
    /// Where each step's entries end.
    steps: Vec<usize>,
    scratch: usize,
    shared: usize,
    /// The nanoseconds in the steps that are worth sharing.
    shareable: u64,
}

impl Timetable {
    pub(crate) fn clear(&mut self) {
        self.entries.clear();
        self.steps.clear();
        (self.scratch, self.shared, self.shareable) = (0, 0, 0);
    }

    /// Makes room for jobs of one phase each, so that adding them does not allocate.
    pub(crate) fn reserve(&mut self, jobs: usize, waves: usize) {
        self.entries.reserve(jobs);
        self.steps.reserve(waves);
    }

    /// The working memory that one thread would need.
    pub(crate) fn bytes(&self) -> usize {
        self.scratch.saturating_add(self.shared)
    }

    pub(crate) fn is_shareable(&self) -> bool {
        self.shareable > 0
    }

    /// Adds kernels that may run together, each with the number that errors will name it by.
    pub(crate) fn add_wave<'a>(
        &mut self,
        wave: impl Iterator<Item = (usize, &'a dyn Kernel, Openings)> + Clone,
    ) {
        let (mut phase, mut phases) = (0, 1);
        while phase < phases {
            let (mut end, mut shared) = (0u64, 0usize);
            for (job, kernel, openings) in wave.clone() {
                let needs = kernel.needs();
                let room = Scratch::room::<u8>(needs.shared);
                let whole = (needs.phases > 1 || room > 0)
                    .then(|| cost(kernel, needs))
                    .filter(|&cost| cost < WORTH_SHARING);
                let mut entry = Entry { kernel, job, phase: None, parts: 1, end, shared, openings };
                if let Some(cost) = whole {
                    self.scratch = self.scratch.max(needs.scratch.saturating_add(room));
                    entry.parts = usize::from(phase == 0);
                    entry.end += cost;
                } else {
                    (phases, shared) = (phases.max(needs.phases), shared.saturating_add(room));
                    self.scratch = self.scratch.max(needs.scratch);
                    let size = (phase < needs.phases).then(|| kernel.phase(phase));
                    (entry.phase, entry.parts) =
                        (Some(phase as u32), size.map_or(0, |size| size.parts));
                    entry.end += size.map_or(0, |size| nanoseconds(size.cost));
                }
                if entry.parts > 0 {
                    end = entry.end;
                    self.entries.push(entry);
                }
            }
            self.shared = self.shared.max(shared);
            let step = &self.entries[self.steps.last().copied().unwrap_or(0)..];
            self.shareable += if is_worth_sharing(step) { end } else { 0 };
            self.steps.push(self.entries.len());
            phase += 1;
        }
    }

    /// Makes `memory` large enough to run with.
    pub(crate) fn provide(&self, memory: &mut Memory, machine: &Machine) -> Result<()> {
        let context = machine.constants.context();
        let threads = if self.is_shareable() { machine.crew.threads() } else { 1 };
        if memory.threads.len() < threads {
            memory.threads.resize_with(threads, Mutex::default);
        }
        memory.threads[..threads]
            .iter_mut()
            .try_for_each(|buffer| buffer.get_mut().reserve(self.scratch, context))?;
        memory.shared.reserve(self.shared, context)
    }

    /// Runs every step, or stops after one that fails and names the job.
    ///
    /// # Safety
    ///
    /// The kernels are alive and unchanged, their blocks are borrowed, and `memory` has been
    /// [provided](Self::provide).
    pub(crate) unsafe fn run(
        &self,
        crew: &Crew,
        memory: &mut Memory,
    ) -> Result<(), (usize, Error)> {
        let shared = memory.shared.ptr();
        let alone = !self.is_shareable() || crew.threads() == 1 || !crew.summon(self.shareable);
        if alone && !tracing::span_enabled!(tracing::Level::DEBUG) {
            // SAFETY: the caller's promise, and the entries are in an order in which they can run.
            return unsafe {
                run_stretch(&self.entries, None, memory.threads[0].get_mut(), shared)
            };
        }
        let mut start = 0;
        for &end in &self.steps {
            let step = &self.entries[std::mem::replace(&mut start, end)..end];
            let _span = tracing::debug_span!("wave", kernels = step.len()).entered();
            // SAFETY: the caller's promise, and earlier steps are complete.
            unsafe {
                match alone {
                    true => run_stretch(step, None, memory.threads[0].get_mut(), shared),
                    false => run_step(step, crew, memory, shared),
                }
            }?;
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

fn is_worth_sharing(step: &[Entry]) -> bool {
    step.last().is_some_and(|last| last.end >= WORTH_SHARING && (step.len() > 1 || last.parts > 1))
}

unsafe fn run_step(
    step: &[Entry],
    crew: &Crew,
    memory: &mut Memory,
    shared: Ptr,
) -> Result<(), (usize, Error)> {
    let total = step.last().map_or(0, |last| last.end);
    if is_worth_sharing(step) && crew.summon(total) {
        let threads = crew.threads() as u64;
        // SAFETY: the caller's promise that the kernels are alive.
        let cut = unsafe { &*step[0].kernel }.cost_of_a_cut() as u64;
        let shortest = WORTH_SHARING.max(cut.min(total).saturating_mul(CHUNK_TO_CUT));
        let share = (total / threads / shortest).clamp(1, MOST_CHUNKS);
        // No chunk is so short that handing it over costs more than it does.
        let length = total.div_ceil(threads * share).max(WORTH_SHARING / 2);
        let failure = Mutex::new(None);
        let chunk = |thread: usize, chunk: usize| {
            let stretch = chunk as u64 * length..(chunk as u64 + 1) * length;
            // SAFETY: the caller's promise, and each stretch is run once.
            let outcome = unsafe {
                run_stretch(step, Some(stretch), &mut memory.threads[thread].lock(), shared)
            };
            // The earliest chunk's error is the one that a single thread would have met.
            if let Err(error) = outcome {
                let mut failure = failure.lock();
                if failure.as_ref().is_none_or(|&(first, _)| chunk < first) {
                    *failure = Some((chunk, error));
                }
            }
        };
        if crew.run(share as usize, &chunk) {
            return failure.into_inner().map_or(Ok(()), |(_, error)| Err(error));
        }
    }
    // SAFETY: the caller's promise.
    unsafe { run_stretch(step, None, memory.threads[0].get_mut(), shared) }
}

/// Runs the parts that lie in a stretch of a step, or all that are listed.
unsafe fn run_stretch(
    entries: &[Entry],
    stretch: Option<Range<u64>>,
    buffer: &mut Buffer,
    shared: Ptr,
) -> Result<(), (usize, Error)> {
    let Some(stretch) = stretch else {
        return entries.iter().enumerate().try_for_each(|(n, entry)| {
            fetch_after(entries, n);
            // SAFETY: the caller's promise.
            unsafe { entry.run(0..entry.parts, buffer, shared) }
        });
    };
    let first = entries.partition_point(|entry| entry.end <= stretch.start);
    let mut start = first.checked_sub(1).map_or(0, |before| entries[before].end);
    for (n, entry) in entries.iter().enumerate().skip(first) {
        if start >= stretch.end {
            break;
        }
        fetch_after(entries, n);
        // Neighbouring stretches compute the same boundary, so they cover each part once.
        let boundary = |at: u64| match at {
            _ if at <= start => 0,
            _ if at >= entry.end => entry.parts,
            _ => ((at - start) as f64 / (entry.end - start) as f64 * entry.parts as f64)
                .round()
                .min(entry.parts as f64) as usize,
        };
        let parts = boundary(stretch.start)..boundary(stretch.end);
        if !parts.is_empty() {
            // SAFETY: the caller's promise.
            unsafe { entry.run(parts, buffer, shared) }?;
        }
        start = entry.end;
    }
    Ok(())
}

/// Prefetches the kernel and the operands of a job that comes soon after the `n`-th.
#[inline(always)]
fn fetch_after(entries: &[Entry], n: usize) {
    let Some(entry) = entries.get(n + FETCHED_AHEAD) else { return };
    // SAFETY: the kernels are alive while a timetable runs.
    prefetch(entry.kernel.cast(), 0..size_of_val(unsafe { &*entry.kernel }).min(OPENING));
    for (start, len) in entry.openings.0 {
        prefetch(std::ptr::without_provenance(start), 0..len.into());
    }
}

impl Entry {
    #[inline(always)]
    unsafe fn run(
        &self,
        parts: Range<usize>,
        buffer: &mut Buffer,
        shared: Ptr,
    ) -> Result<(), (usize, Error)> {
        // SAFETY: the promise of `Timetable::run`, which made room for this kernel's needs.
        let outcome = unsafe {
            match self.phase {
                Some(phase) => (*self.kernel).run(
                    phase as usize,
                    parts,
                    buffer.scratch(Ptr(shared.0.wrapping_add(self.shared))),
                ),
                None => run_whole(&*self.kernel, buffer),
            }
        };
        outcome.map_err(|error| (self.job, error))
    }
}

/// Runs every phase, with the shared memory at the start of this thread's own.
unsafe fn run_whole(kernel: &dyn Kernel, buffer: &mut Buffer) -> Result<()> {
    let (needs, start) = (kernel.needs(), buffer.ptr());
    let mut scratch = buffer.scratch(start);
    scratch.share(needs.shared);
    (0..needs.phases).try_for_each(|phase| match kernel.phase(phase).parts {
        0 => Ok(()),
        // SAFETY: the caller's promise.
        parts => unsafe { kernel.run(phase, 0..parts, scratch.rest()) },
    })
}
