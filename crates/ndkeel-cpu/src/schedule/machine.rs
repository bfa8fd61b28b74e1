//! What a backend shares with its programs: the instruction set, the threads and working memory.
#![allow(unsafe_code)]

use ndkeel_core::Result;
use ndkeel_memory::{Context, Reclaim};
use ndkeel_ops::random::Key;
use parking_lot::Mutex;

use crate::kernels::kernel::Slot;
use crate::kernels::lowering::Lowering;
use crate::memory::weights::WeightCache;
use crate::pool::ThreadPool;
use crate::schedule::tasks::{Failure, Memory, TaskList};
use crate::simd::Level;

pub(crate) struct Machine {
    pub(crate) level: Level,
    pub(crate) weights: WeightCache,
    pub(crate) pool: ThreadPool,
    /// That of a program with one calling thread, which is the usual case.
    caller: Mutex<CallerState>,
    spare_callers: Mutex<Vec<CallerState>>,
}

/// What one caller works with. Keeping it makes later calls free of allocation.
#[derive(Default)]
pub(crate) struct CallerState {
    pub(crate) memory: Memory,
    /// The kernel and the tasks of an eager job.
    pub(crate) slot: Slot,
    pub(crate) tasks: TaskList,
}

impl Machine {
    pub(crate) fn new(level: Level, context: &Context, threads: usize) -> Self {
        Self {
            level,
            weights: WeightCache::new(context),
            pool: ThreadPool::new(threads),
            caller: Mutex::default(),
            spare_callers: Mutex::default(),
        }
    }

    /// How to lower a plain job, with packed weights if `pack`.
    #[inline]
    pub(crate) fn lowering(&self, key: Key, pack: bool) -> Lowering<'_> {
        let Self { level, weights, pool, .. } = self;
        let weights = pack.then_some(weights);
        Lowering { level: *level, weights, pool, key, epilogue: None, resizable: false }
    }

    pub(crate) fn with_caller<T>(&self, work: impl FnOnce(&mut CallerState) -> T) -> T {
        if let Some(mut caller) = self.caller.try_lock() {
            return work(&mut caller);
        }
        let mut caller = self.spare_callers.lock().pop().unwrap_or_default();
        let result = work(&mut caller);
        self.spare_callers.lock().push(caller);
        result
    }

    /// Makes `memory` large enough for the tasks.
    #[inline]
    pub(crate) fn provide(&self, tasks: &TaskList, memory: &mut Memory) -> Result<()> {
        tasks.provide(memory, self.pool.threads(), self.weights.constants.context())
    }

    /// As [`TaskList::run`], and under its conditions.
    #[inline]
    pub(crate) unsafe fn run(
        &self,
        tasks: &TaskList,
        slots: &[Slot],
        memory: &mut Memory,
    ) -> Option<Result<(), Failure>> {
        let _user = tasks.has_packed().then(|| self.weights.enter());
        // SAFETY: the caller's promise.
        unsafe { tasks.run(slots, &self.pool, memory) }
    }
}

impl Reclaim for Machine {
    fn reclaim(&self, wanted: usize) -> bool {
        let freed = {
            // The thread that asks may be the first caller.
            let (mut first, mut spares) = (self.caller.try_lock(), self.spare_callers.lock());
            let callers = first.as_deref_mut().into_iter().chain(spares.iter_mut());
            callers.map(|caller| caller.memory.give_back()).filter(|&freed| freed).count() > 0
        };
        freed || self.weights.reclaim(wanted)
    }
}
