//! Threads that help the caller through a step of work.
//!
//! Handing a closure to rayon from outside takes 5–10 µs and now and then allocates, and a launch
//! has many short steps. So one task stays in the pool for good. When woken it spreads over the
//! pool's threads, and they watch one atomic word for steps until the caller has been quiet for a
//! while. The caller works too and never waits for a helper to arrive: it takes over the share of
//! any that is late.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::UnsafeCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long helpers keep watching after a step. It bridges the serial code between a model's
/// large ops, and bounds the processor time that an idle runtime burns.
const PATIENCE: Duration = Duration::from_micros(500);

/// The nanoseconds of shareable work that justify waking sleeping helpers, which costs the caller
/// a system call and takes them tens of microseconds.
const WORTH_WAKING: u64 = 100_000;

/// Spins between offers of the processor to other threads, in case there are too few cores.
const SPINS: u32 = 256;

// The fields of `Board::gate`. The lowest bits count the helpers inside the step.
const OPEN: u64 = 1 << 31;
const NEXT_STEP: u64 = 1 << 32;
const INSIDE: u64 = OPEN - 1;

/// Runs one chunk, given the thread's number and the chunk's.
type Task<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// A value with cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

/// What the caller and the helpers share.
struct Board {
    gate: Apart<AtomicU64>,
    /// The task and the chunks in each thread's share. Written only behind a shut and empty gate.
    step: UnsafeCell<Option<(Task<'static>, usize)>>,
    /// How many chunks of each thread's share have been claimed.
    claimed: Box<[Apart<AtomicUsize>]>,
    /// Set by a caller that wants help, and cleared when the helpers leave.
    awake: AtomicBool,
    /// Keeps helpers watching. Only thread 1 writes it, so none misses the call to leave.
    watching: AtomicBool,
    dismissed: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: the gate orders the writes to `step` against its reads; the rest is `Sync`.
unsafe impl Sync for Board {}

/// The started helpers.
struct Helpers {
    board: Arc<Board>,
    leader: Thread,
    _pool: rayon::ThreadPool,
}

/// The caller, as thread 0, and its helpers. They start when they are first worth having.
pub(crate) struct Crew {
    threads: usize,
    helpers: OnceLock<Option<Helpers>>,
    /// Held by the one caller that is being helped.
    turn: Mutex<()>,
    /// Nanoseconds of shareable work done alone since the helpers were last woken.
    unaided: AtomicU64,
}

impl Crew {
    pub(crate) fn new(threads: usize) -> Self {
        Self { threads, helpers: OnceLock::new(), turn: Mutex::new(()), unaided: AtomicU64::new(0) }
    }

    #[inline]
    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    /// Starts the threads, asleep. If the system refuses them, the caller works alone.
    pub(crate) fn start(&self) {
        self.helpers();
    }

    fn helpers(&self) -> Option<&Helpers> {
        self.helpers.get_or_init(|| Helpers::start(self.threads)).as_ref()
    }

    /// Announces `cost` nanoseconds of shareable work, and says whether help can be expected.
    pub(crate) fn summon(&self, cost: u64) -> bool {
        if self.helpers.get().and_then(Option::as_ref).is_some_and(|h| h.board.awake.load(Relaxed))
        {
            return true;
        }
        if self.unaided.fetch_add(cost, Relaxed).saturating_add(cost) < WORTH_WAKING {
            return false;
        }
        self.unaided.store(0, Relaxed);
        self.helpers().inspect(|helpers| helpers.wake()).is_some()
    }

    /// Runs chunks `0..share * threads`. Thread `t` starts at `t * share`, so equal steps put
    /// equal data in equal caches. Returns false, having run nothing, if the helpers are taken.
    pub(crate) fn run(&self, share: usize, task: Task<'_>) -> bool {
        let (Some(_turn), Some(Helpers { board, .. })) = (self.turn.try_lock(), self.helpers())
        else {
            return false;
        };
        board.claimed.iter().for_each(|claimed| claimed.0.store(0, Relaxed));
        // SAFETY: the gate is shut and empty, and `turn` keeps other callers out. The task is used
        // only inside the gate, which is shut and empty again before this function ends.
        unsafe { *board.step.get() = Some((std::mem::transmute::<Task, Task>(task), share)) };
        board.gate.0.fetch_add(NEXT_STEP | OPEN, Release);
        board.work(0, task, share);
        board.gate.0.fetch_and(!OPEN, Relaxed);
        let mut spins = 0;
        while board.gate.0.load(Acquire) & INSIDE != 0 {
            pause(&mut spins);
        }
        let panic = board.panic.lock().take();
        panic.is_none_or(|panic| resume_unwind(panic))
    }
}

impl Helpers {
    fn start(threads: usize) -> Option<Self> {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads.checked_sub(1).filter(|&helpers| helpers > 0)?)
            .thread_name(|index| format!("ndkeel-{}", index + 1))
            .build()
            .inspect_err(|error| tracing::warn!(%error, "no threads; the CPU runs on one"))
            .ok()?;
        let board = Arc::new(Board {
            gate: Apart::default(),
            step: UnsafeCell::new(None),
            claimed: (0..threads).map(|_| Apart::default()).collect(),
            awake: AtomicBool::new(false),
            watching: AtomicBool::new(false),
            dismissed: AtomicBool::new(false),
            panic: Mutex::new(None),
        });
        // A thread allocates as it starts. Have that over before any launch counts on it.
        pool.broadcast(|_| ());
        let (sender, receiver) = mpsc::sync_channel(1);
        let shared = Arc::clone(&board);
        pool.spawn(move || {
            let _ = sender.send(thread::current());
            while !shared.dismissed.load(Acquire) {
                if shared.awake.load(Acquire) {
                    shared.watching.store(true, Relaxed);
                    shared.spread(1..threads);
                } else {
                    thread::park();
                }
            }
        });
        Some(Self { board, leader: receiver.recv().ok()?, _pool: pool })
    }

    fn wake(&self) {
        self.board.awake.store(true, Release);
        self.leader.unpark();
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        self.board.dismissed.store(true, Release);
        self.leader.unpark();
    }
}

impl Board {
    /// Puts a pool thread to watch under each of these numbers.
    fn spread(&self, threads: Range<usize>) {
        let middle = threads.start + threads.len() / 2;
        if middle == threads.start {
            return self.watch(middle);
        }
        rayon::join(|| self.spread(threads.start..middle), || self.spread(middle..threads.end));
    }

    /// Joins each step that opens, until the helpers go to sleep.
    fn watch(&self, thread: usize) {
        let (mut joined, mut spins, mut idle_since) = (None, 0, None);
        while self.watching.load(Relaxed) {
            let gate = self.gate.0.load(Relaxed);
            if gate & OPEN != 0 && joined != Some(gate / NEXT_STEP) {
                if self.gate.0.compare_exchange_weak(gate, gate + 1, AcqRel, Relaxed).is_ok() {
                    // SAFETY: this thread is inside the gate, so the step stays as it is.
                    if let Some((task, share)) = unsafe { *self.step.get() } {
                        self.work(thread, task, share);
                    }
                    self.gate.0.fetch_sub(1, Release);
                    (joined, spins, idle_since) = (Some(gate / NEXT_STEP), 0, None);
                }
            } else if pause(&mut spins) && thread == 1 {
                // One thread decides for all. A step that is still open may have a successor.
                if gate & OPEN != 0 || gate & INSIDE != 0 {
                    idle_since = None;
                } else if idle_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                    self.awake.store(false, Relaxed);
                    self.watching.store(false, Relaxed);
                }
            }
        }
    }

    /// Runs what is left of this thread's share, and then of the others'.
    fn work(&self, thread: usize, task: Task<'_>, share: usize) {
        let claim_all = || {
            for owner in (thread..self.claimed.len()).chain(0..thread) {
                let claimed = &self.claimed[owner].0;
                while claimed.load(Relaxed) < share {
                    let chunk = claimed.fetch_add(1, Relaxed);
                    if chunk < share {
                        task(thread, owner * share + chunk);
                    }
                }
            }
        };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(claim_all)) {
            *self.panic.lock() = Some(panic);
        }
    }
}

/// Waits for a moment. Returns true on the rare calls that gave up the processor.
fn pause(spins: &mut u32) -> bool {
    *spins = (*spins + 1) % SPINS;
    if *spins == 0 {
        thread::yield_now()
    } else {
        std::hint::spin_loop()
    }
    *spins == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_chunk_runs_once_awake_or_asleep() {
        let crew = Crew::new(5);
        for round in 0..200 {
            if round % 3 != 0 {
                assert!(crew.summon(WORTH_WAKING));
            }
            let runs: Vec<_> = (0..5 * 7).map(|_| AtomicUsize::new(0)).collect();
            assert!(crew.run(7, &|_, chunk| _ = runs[chunk].fetch_add(1, Relaxed)));
            assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
            if round % 50 == 0 {
                thread::sleep(2 * PATIENCE);
            }
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_crew_lives_on() {
        let crew = Crew::new(2);
        crew.summon(WORTH_WAKING);
        let failing = || crew.run(4, &|_, chunk| assert_ne!(chunk, 6));
        assert!(catch_unwind(AssertUnwindSafe(failing)).is_err());
        assert!(crew.run(4, &|_, _| ()));
    }
}
