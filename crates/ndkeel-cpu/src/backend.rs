//! The backend, its options, and the path of an eager job.
#![allow(unsafe_code)]

use std::{fmt, sync::Arc};

use ndkeel_constants::ConstantCache;
use ndkeel_core::{Result, ensure};
use ndkeel_memory::{Context, Reclaim};
use ndkeel_ops::Action;
use ndkeel_platform::{Backend, Compiled, Invocation, Stage, Verdict};
use ndkeel_surface::Job;
use parking_lot::Mutex;

use crate::crew::Crew;
use crate::elementwise::{Direct, MOST_OPERANDS};
use crate::isa::{Isa, Level};
use crate::kernel::Slot;
use crate::lowering::Lowering;
use crate::program::CpuProgram;
use crate::timetable::{Memory, Openings, Timetable, WORTH_SHARING};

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

/// What a backend shares with its programs.
pub(crate) struct Machine {
    pub(crate) level: Level,
    pub(crate) constants: ConstantCache,
    pub(crate) crew: Crew,
    /// The desk of a program with one calling thread, which is the usual case.
    desk: Mutex<Desk>,
    spare_desks: Mutex<Vec<Desk>>,
}

/// What one caller works with. Keeping it makes later calls free of allocation.
#[derive(Default)]
pub(crate) struct Desk {
    pub(crate) memory: Memory,
    slot: Slot,
    timetable: Timetable,
}

impl Machine {
    pub(crate) fn with_desk<T>(&self, work: impl FnOnce(&mut Desk) -> T) -> T {
        if let Some(mut desk) = self.desk.try_lock() {
            return work(&mut desk);
        }
        let mut desk = self.spare_desks.lock().pop().unwrap_or_default();
        let result = work(&mut desk);
        self.spare_desks.lock().push(desk);
        result
    }
}

impl Reclaim for Machine {
    fn reclaim(&self, _wanted: usize) -> bool {
        // The caller may be the one who is working at the first desk.
        let (mut first, mut spares) = (self.desk.try_lock(), self.spare_desks.lock());
        let desks = first.as_deref_mut().into_iter().chain(spares.iter_mut());
        desks.map(|desk| desk.memory.give_back()).filter(|&freed| freed).count() > 0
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
        let machine = Arc::new(Machine {
            level: Level::choose(isa)?,
            constants: ConstantCache::new(&context),
            crew: Crew::new(threads),
            desk: Mutex::default(),
            spare_desks: Mutex::default(),
        });
        context.add_reclaim(Arc::<Machine>::downgrade(&machine));
        Ok(Self(machine))
    }

    /// The instruction set that its kernels use.
    pub fn isa(&self) -> Isa {
        self.0.level.isa()
    }

    /// The most threads that work on one launch.
    pub fn threads(&self) -> usize {
        self.0.crew.threads()
    }

    #[inline(never)]
    fn lower_and_run(&self, call: &Invocation<'_>) -> Result<()> {
        let Machine { level, constants, crew, .. } = &*self.0;
        let lowering = Lowering {
            level: *level,
            constants,
            crew,
            key: call.key(),
            epilogue: None,
            resizable: false,
        };
        self.0.with_desk(|Desk { memory, slot, timetable }| {
            lowering.lower(call.job(), slot)?;
            timetable.clear();
            timetable
                .add_wave(slot.get().map(|kernel| (0, kernel, Openings::default())).into_iter());
            let outcome = timetable.provide(memory, &self.0).and_then(|()| {
                // SAFETY: an invocation holds its job's borrows, and the kernel is that job's.
                unsafe { timetable.run(crew, memory) }.map_err(|(_, error)| error)
            });
            // The kernel may pin a packed weight.
            slot.clear();
            if timetable.bytes() > KEPT_BYTES {
                *memory = Memory::default();
            }
            outcome
        })
    }
}

impl Backend for CpuBackend {
    fn context(&self) -> &Context {
        self.0.constants.context()
    }

    fn constants(&self) -> &ConstantCache {
        &self.0.constants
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
