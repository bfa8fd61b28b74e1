//! The thread pool: workers that help one caller at a time through a step of work.
//!
//! A launch has many short steps, and handing one to rayon from outside its pool takes ten
//! microseconds (`examples/pool.rs`). So these workers watch one atomic word for steps until the
//! caller has been quiet for a while, and then sleep. The caller works too, and takes over the share
//! of any worker that is late.
//!
//! The caller holds borrows while it is here. It therefore waits only by spinning or yielding, and
//! never in a way that could run another of its application's tasks, as a rayon thread does when it
//! blocks on rayon.
#![allow(unsafe_code)]

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
#[cfg(not(ndkeel_loom))]
use std::{sync::atomic, thread};

use crossbeam_utils::CachePadded;
#[cfg(ndkeel_loom)]
use loom::{sync::atomic, thread};
use parking_lot::Mutex;

use self::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

/// How long workers keep watching after a step. It bridges the serial code between a model's
/// large ops, and bounds the processor time that an idle runtime burns.
const SPIN_TIME: Duration = Duration::from_micros(if cfg!(ndkeel_loom) { 0 } else { 500 });

/// The nanoseconds below which a step stays on one thread. Signalling takes well under one
/// microsecond; the rest allows for the operands' moving between caches.
pub(crate) const WORTH_SHARING: u64 = 10_000;

/// The nanoseconds of shareable work that justify waking the workers, which costs the caller a
/// system call and takes them tens of microseconds.
pub(crate) const WORTH_WAKING: u64 = 100_000;

/// Spins between offers of the processor to other threads, in case there are too few cores.
const SPINS: u32 = if cfg!(ndkeel_loom) { 1 } else { 256 };

// The fields of `Shared::gate`. The lowest bits count the workers inside the step.
const OPEN: u64 = 1 << 31;
const NEXT_STEP: u64 = 1 << 32;
const INSIDE: u64 = OPEN - 1;

/// Chunks of work that may run in any order. It lives on the caller's stack.
struct Chunks<'a> {
    /// Runs one chunk, given the thread's number and the chunk's.
    task: &'a (dyn Fn(usize, usize) + Sync),
    /// The chunks in each thread's share.
    share: usize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// What the caller and the workers share.
struct Shared {
    gate: CachePadded<AtomicU64>,
    /// Valid for a worker that is inside the gate.
    step: AtomicPtr<Chunks<'static>>,
    /// How many chunks of each thread's share have been claimed.
    claimed: Box<[CachePadded<AtomicUsize>]>,
    /// Odd while the workers should watch the gate. It counts up, so that a worker which misses a
    /// short sleep still sees that it has to wake others.
    wakes: AtomicU64,
    started: AtomicUsize,
    stopped: AtomicBool,
}

/// The started workers, which end when this is dropped.
struct Workers {
    shared: Arc<Shared>,
    /// From the last worker to the first.
    threads: Vec<thread::Thread>,
}

/// The caller, as thread 0, and its workers. They start when they are first worth having.
pub(crate) struct ThreadPool {
    threads: usize,
    workers: OnceLock<Option<Workers>>,
    /// Set by the one caller that is being helped.
    taken: CachePadded<AtomicBool>,
    /// Nanoseconds of shareable work done alone since the workers were last woken.
    unaided: AtomicU64,
}

impl ThreadPool {
    pub(crate) fn new(threads: usize) -> Self {
        let (taken, unaided) = (AtomicBool::new(false).into(), AtomicU64::new(0));
        Self { threads, workers: OnceLock::new(), taken, unaided }
    }

    #[inline]
    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    /// Starts the workers, asleep. If the system refuses them, the caller works alone.
    pub(crate) fn start(&self) {
        self.workers();
    }

    fn workers(&self) -> Option<&Workers> {
        self.workers.get_or_init(|| Workers::start(self.threads)).as_ref()
    }

    /// Announces `cost` nanoseconds of shareable work, and says whether help can be expected.
    pub(crate) fn wake(&self, cost: u64) -> bool {
        let started = self.workers.get().and_then(Option::as_ref);
        if started.is_some_and(|workers| workers.shared.wakes.load(Relaxed) % 2 == 1) {
            return true;
        }
        if self.unaided.fetch_add(cost, Relaxed).saturating_add(cost) < WORTH_WAKING {
            return false;
        }
        self.unaided.store(0, Relaxed);
        let Some(Workers { shared, threads }) = self.workers() else { return false };
        shared.wakes.fetch_or(1, Release);
        threads.last().inspect(|first| first.unpark()).is_some()
    }

    /// Runs chunks `0..share * threads`. Thread `t` starts at `t * share`, so equal steps put
    /// equal data in equal caches. Returns false, having run nothing, if the workers are taken.
    pub(crate) fn run(&self, share: usize, task: &(dyn Fn(usize, usize) + Sync)) -> bool {
        let Some(Workers { shared, .. }) = self.workers() else { return false };
        if self.taken.swap(true, Acquire) {
            return false;
        }
        let step = Chunks { task, share, panic: Mutex::new(None) };
        shared.claimed.iter().for_each(|claimed| claimed.store(0, Relaxed));
        shared.step.store(std::ptr::from_ref(&step).cast_mut().cast(), Relaxed);
        shared.gate.fetch_add(NEXT_STEP | OPEN, Release);
        shared.work(0, &step);
        shared.gate.fetch_and(!OPEN, Relaxed);
        let mut spins = 0;
        while shared.gate.load(Acquire) & INSIDE != 0 {
            pause(&mut spins);
        }
        self.taken.store(false, Release);
        step.panic.into_inner().is_none_or(|panic| resume_unwind(panic))
    }
}

impl Workers {
    fn start(count: usize) -> Option<Self> {
        let shared = Arc::new(Shared {
            gate: AtomicU64::new(0).into(),
            step: AtomicPtr::new(std::ptr::null_mut()),
            claimed: (0..count).map(|_| AtomicUsize::new(0).into()).collect(),
            wakes: AtomicU64::new(0),
            started: AtomicUsize::new(0),
            stopped: AtomicBool::new(false),
        });
        let mut workers = Self { shared, threads: Vec::new() };
        for number in (1..count).rev() {
            // Worker `n` wakes workers `2n` and `2n + 1`, so the caller makes one system call.
            let children = (2 * number..count).take(2);
            let children: Vec<_> =
                children.map(|child| workers.threads[count - 1 - child].clone()).collect();
            let shared = Arc::clone(&workers.shared);
            let spawned = thread::Builder::new()
                .name(format!("ndkeel-{number}"))
                .spawn(move || shared.serve(number, &children))
                .inspect_err(|error| tracing::warn!(%error, "no threads; the CPU runs on one"));
            workers.threads.push(spawned.ok()?.thread().clone());
        }
        // A thread allocates as it starts. Have that over before any launch counts on it.
        while workers.shared.started.load(Acquire) < workers.threads.len() {
            thread::yield_now();
        }
        (count > 1).then_some(workers)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Release);
        self.threads.iter().for_each(thread::Thread::unpark);
    }
}

impl Shared {
    /// The life of a worker.
    fn serve(&self, thread: usize, children: &[thread::Thread]) {
        self.started.fetch_add(1, Release);
        while !self.stopped.load(Acquire) {
            match self.wakes.load(Acquire) {
                wakes if wakes % 2 == 1 => {
                    children.iter().for_each(thread::Thread::unpark);
                    self.watch(thread, wakes);
                }
                _ => thread::park(),
            }
        }
    }

    /// Joins each step that opens, until the workers go to sleep.
    fn watch(&self, thread: usize, wakes: u64) {
        let (mut joined, mut spins, mut idle_since) = (None, 0, None);
        while self.wakes.load(Relaxed) == wakes && !self.stopped.load(Relaxed) {
            let gate = self.gate.load(Relaxed);
            if gate & OPEN != 0 && joined != Some(gate / NEXT_STEP) {
                if self.gate.compare_exchange(gate, gate + 1, AcqRel, Relaxed).is_ok() {
                    // SAFETY: the caller stored the step before it opened the gate, and does not
                    // leave `run` while this thread is inside.
                    self.work(thread, unsafe { &*self.step.load(Relaxed) });
                    self.gate.fetch_sub(1, Release);
                    (joined, spins, idle_since) = (Some(gate / NEXT_STEP), 0, None);
                }
            } else if pause(&mut spins) && thread == 1 {
                // One thread decides for all. A step that is still open may have a successor.
                if gate & (OPEN | INSIDE) != 0 {
                    idle_since = None;
                } else if idle_since.get_or_insert_with(Instant::now).elapsed() >= SPIN_TIME {
                    self.wakes.fetch_add(1, Relaxed);
                }
            }
        }
    }

    /// Runs what is left of this thread's share, and then of the others'.
    fn work(&self, thread: usize, step: &Chunks<'_>) {
        let claim_all = || {
            for owner in (thread..self.claimed.len()).chain(0..thread) {
                let claimed = &self.claimed[owner];
                while claimed.load(Relaxed) < step.share {
                    let chunk = claimed.fetch_add(1, Relaxed);
                    if chunk < step.share {
                        (step.task)(thread, owner * step.share + chunk);
                    }
                }
            }
        };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(claim_all)) {
            *step.panic.lock() = Some(panic);
        }
    }
}

/// Waits for a moment. Returns true on the rare calls that gave up the processor.
fn pause(spins: &mut u32) -> bool {
    *spins += 1;
    if *spins < SPINS {
        std::hint::spin_loop();
        return false;
    }
    *spins = 0;
    thread::yield_now();
    true
}

#[cfg(all(test, not(ndkeel_loom)))]
mod tests {
    use super::*;

    #[test]
    fn every_chunk_runs_once_awake_or_asleep() {
        let pool = ThreadPool::new(5);
        for round in 0..200 {
            if round % 3 != 0 {
                assert!(pool.wake(WORTH_WAKING));
            }
            let runs: Vec<_> = (0..5 * 7).map(|_| AtomicUsize::new(0)).collect();
            assert!(pool.run(7, &|_, chunk| _ = runs[chunk].fetch_add(1, Relaxed)));
            assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
            if round % 50 == 0 {
                thread::sleep(2 * SPIN_TIME);
            }
        }
    }

    #[test]
    fn a_wake_reaches_every_worker() {
        let (pool, arrived) = (ThreadPool::new(6), AtomicUsize::new(0));
        // Each chunk waits for the others, so each needs a thread of its own.
        assert!(pool.run(1, &|_, _| {
            arrived.fetch_add(1, Relaxed);
            while arrived.load(Relaxed) < 6 {
                pool.wake(WORTH_WAKING);
                thread::yield_now();
            }
        }));
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
        let pool = ThreadPool::new(2);
        pool.wake(WORTH_WAKING);
        let failing = || pool.run(4, &|_, chunk| assert_ne!(chunk, 6));
        assert!(catch_unwind(AssertUnwindSafe(failing)).is_err());
        assert!(pool.run(4, &|_, _| ()));
    }
}
