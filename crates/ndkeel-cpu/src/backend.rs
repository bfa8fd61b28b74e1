//! The backend, its options, and the path of an eager job.
#![allow(unsafe_code)]

use std::{fmt, sync::Arc};

use ndkeel_constants::ConstantCache;
use ndkeel_core::{Result, ensure};
use ndkeel_memory::Context;
use ndkeel_ops::Action;
use ndkeel_platform::{Backend, Compiled, Invocation, Lowered, Stage, Verdict};
use ndkeel_surface::Job;

use crate::kernels;
use crate::kernels::elementwise::{Cached, Direct, MOST_OPERANDS};
use crate::memory::prefetch::Prefetch;
use crate::pool::WORTH_SHARING;
use crate::schedule::machine::{CallerState, Machine};
use crate::schedule::program::CpuProgram;
use crate::schedule::tasks::Memory;
use crate::simd::{Isa, Level};

/// The most threads that may be asked for.
const MOST_THREADS: usize = 1024;

/// The most working memory that is kept after an eager job, such as a sort of a huge line.
const KEPT_BYTES: usize = 64 << 20;

/// How to make a [`CpuBackend`].
#[derive(Clone, Debug, Default)]
pub struct Options {
    threads: usize,
    isa: Option<Isa>,
    context: Option<Context>,
}

impl Options {
    /// The number of threads, the caller's included. Zero, the default, is one for each processor.
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// The instruction set. The default is the one that `NDKEEL_ISA` names, or else the best.
    #[must_use]
    pub fn isa(self, isa: Isa) -> Self {
        Self { isa: Some(isa), ..self }
    }

    /// A host context to use rather than a new one, for its allocator or to share its blocks.
    #[must_use]
    pub fn context(self, context: Context) -> Self {
        Self { context: Some(context), ..self }
    }
}

/// The built-in kernels for the host's processor.
///
/// It owns its threads, which start with the first work that is worth sharing and end with it and
/// its programs.
pub struct CpuBackend(Arc<Machine>);

impl CpuBackend {
    /// Fails if the processor lacks the instruction set, or the context is not the host's.
    pub fn new(options: Options) -> Result<Self> {
        let Options { threads, isa, context } = options;
        ensure!(
            threads <= MOST_THREADS,
            Argument,
            "{threads} threads are more than the limit of {MOST_THREADS}"
        );
        let threads = match threads {
            0 => std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS),
            threads => threads,
        };
        let context = context.unwrap_or_else(Context::host);
        ensure!(
            context.is_host(),
            DeviceMismatch,
            "the CPU cannot use the memory of {}",
            context.device()
        );
        let machine = Arc::new(Machine::new(Level::choose(isa)?, &context, threads));
        context.add_reclaim(Arc::<Machine>::downgrade(&machine));
        Ok(Self(machine))
    }

    /// The instruction set that its kernels use.
    pub fn isa(&self) -> Isa {
        self.0.level.isa()
    }

    /// The most threads that work on one launch.
    pub fn threads(&self) -> usize {
        self.0.pool.threads()
    }

    #[inline(never)]
    fn lower_and_run(&self, call: &Invocation<'_>) -> Result<()> {
        let machine = &*self.0;
        machine.with_caller(|CallerState { memory, slot, tasks }| {
            // A packed weight may be given up before it is pinned. The job then does without.
            let mut pack = true;
            let outcome = loop {
                let lowering = machine.lowering(call.key(), std::mem::take(&mut pack));
                kernels::lower(&lowering, call.job(), slot)?;
                let slots = std::slice::from_ref(slot);
                tasks.clear();
                tasks.add_wave(slots, [(0, Prefetch::default())].into_iter());
                if let Err(error) = machine.provide(tasks, memory) {
                    break Err(error);
                }
                // SAFETY: an invocation holds its job's borrows, and the kernel is that job's.
                if let Some(outcome) = unsafe { machine.run(tasks, slots, memory) } {
                    break outcome.map_err(|(_, error)| error);
                }
            };
            slot.clear();
            if tasks.bytes() > KEPT_BYTES {
                *memory = Memory::default();
            }
            outcome
        })
    }
}

impl Backend for CpuBackend {
    fn context(&self) -> &Context {
        self.0.weights.constants.context()
    }

    fn constants(&self) -> &ConstantCache {
        &self.0.weights.constants
    }

    fn description(&self) -> String {
        let plural = if self.threads() == 1 { "" } else { "s" };
        format!("{} with {}, {} thread{plural}", std::env::consts::ARCH, self.isa(), self.threads())
    }

    fn supports(&self, job: &Job<'_>) -> Verdict {
        if matches!(job.action(), Action::Custom) { Err("it has no kernel".into()) } else { Ok(()) }
    }

    fn run(&self, call: &mut Invocation<'_>) -> Result<()> {
        match Direct::of(self.0.level, call.job()) {
            Some(direct) if direct.cost() < WORTH_SHARING as f32 => {
                // SAFETY: an invocation holds its job's borrows.
                unsafe { direct.run_whole() };
                Ok(())
            }
            _ => self.lower_and_run(call),
        }
    }

    fn lower(&self, job: &Job<'_>) -> Option<Box<dyn Lowered>> {
        Some(Box::new(Cached::of(self.0.level, job)?))
    }

    fn compile(&self, stage: Stage<'_>) -> Result<Option<Compiled>> {
        Ok(Some(stage.compiled(CpuProgram::new(Arc::clone(&self.0), stage)?)))
    }

    fn fusion_limit(&self) -> usize {
        MOST_OPERANDS
    }
}

impl fmt::Debug for CpuBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CpuBackend")
            .field("isa", &self.isa())
            .field("threads", &self.threads())
            .finish()
    }
}
