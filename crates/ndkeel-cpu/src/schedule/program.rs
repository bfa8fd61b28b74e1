//! A compiled stage: each job lowered once, and a list of tasks that replays them.
#![allow(unsafe_code)]

use std::{any::Any, sync::Arc};

use ndkeel_constants::WeakHolder;
use ndkeel_core::Result;
use ndkeel_ops::Action;
use ndkeel_ops::random::Key;
use ndkeel_platform::{Launch, Lowered, Program, Stage};

use crate::kernels::elementwise::Cached;
use crate::kernels::kernel::Slot;
use crate::kernels::lowering::Lowering;
use crate::kernels::{self, elementwise};
use crate::memory::prefetch::Prefetch;
use crate::schedule::machine::Machine;
use crate::schedule::tasks::TaskList;

/// The output elements from which an epilogue pays. A smaller product is still in L1 when its
/// elementwise job runs on its own.
const WORTH_AN_EPILOGUE: usize = 8192;

/// The launches after which a job that lost its packed weight asks for it again.
const REPACK_INTERVAL: u32 = 64;

/// A job's part in a product with an epilogue.
#[derive(Clone, Copy, Default)]
enum Role {
    #[default]
    Alone,
    /// It applies this job as its last step.
    Product(usize),
    /// It is the last step of this job, and does not run in its own place.
    Epilogue(usize),
}

pub(crate) struct CpuProgram {
    machine: Arc<Machine>,
    /// These three have an entry for each job.
    slots: Vec<Slot>,
    roles: Vec<Role>,
    prefetches: Vec<Prefetch>,
    /// The jobs that need each launch's key.
    random: Vec<usize>,
    /// The jobs that have lost their packed weights, and the launches until they ask again.
    unpacked: Vec<usize>,
    until_repack: u32,
    tasks: TaskList,
    /// Whether a job has been lowered since the tasks were listed.
    stale: bool,
}

impl CpuProgram {
    pub(crate) fn new(machine: Arc<Machine>, stage: Stage<'_>) -> Result<Self> {
        let mut program = Self {
            machine,
            slots: (0..stage.len()).map(|_| Slot::default()).collect(),
            roles: vec![Role::Alone; stage.len()],
            prefetches: vec![Prefetch::default(); stage.len()],
            random: Vec::new(),
            unpacked: Vec::new(),
            until_repack: 0,
            tasks: TaskList::default(),
            stale: true,
        };
        for n in 0..stage.len() {
            let large = |_: &usize| stage.job(n).output().view().len() >= WORTH_AN_EPILOGUE;
            if let Some(last) = stage.epilogue(n).filter(large) {
                (program.roles[n], program.roles[last]) = (Role::Product(last), Role::Epilogue(n));
            }
            if !matches!(program.roles[n], Role::Epilogue(_)) && program.lower(stage, n, true)? {
                program.random.push(n);
            }
        }
        program.tasks.reserve(stage.len(), stage.waves().len());
        program.list_tasks(stage);
        // Whatever a launch would have to allocate or start is ready before the first one.
        let Self { machine, tasks, .. } = &program;
        machine.with_caller(|caller| machine.provide(tasks, &mut caller.memory))?;
        if tasks.is_shareable() {
            machine.pool.start();
        }
        Ok(program)
    }

    /// Lowers a job together with its product or epilogue, and says whether it draws random numbers.
    fn lower(&mut self, stage: Stage<'_>, n: usize, pack: bool) -> Result<bool> {
        let (job, machine) = (stage.job(n), &*self.machine);
        self.stale = true;
        let epilogue = match self.roles[n] {
            Role::Epilogue(product) => return self.lower(stage, product, pack),
            Role::Product(last) if !job.is_empty() => {
                let slot = &mut self.slots[last];
                Some(elementwise::lower_epilogue(machine.level, &stage.job(last), slot)?)
            }
            _ => None,
        };
        let (plain, resizable) = (machine.lowering(Key::default(), pack), stage.is_resizable(n));
        let slot = &mut self.slots[n];
        // Only a kernel that walks strides is dearer to lower than to look up.
        let walks = || {
            job.inputs().iter().any(|it| {
                !it.view().is_contiguous()
                    || it.view().len() > 1 && it.shape() != job.output().shape()
            })
        };
        let copy = |kernel: &dyn Lowered| {
            (kernel as &dyn Any).downcast_ref::<Cached>()?.copy_for(&job, slot)
        };
        let cached =
            matches!(job.action(), Action::Map(_)) && walks() && stage.cached(n, copy).is_some();
        let lowering = Lowering { epilogue, resizable, ..plain };
        let outcome = if cached { Ok(()) } else { kernels::lower(&lowering, &job, slot) };
        self.prefetches[n] = Prefetch::of(&job);
        outcome.map(|()| job.action().draws()).map_err(|error| job.blame(error))
    }

    fn list_tasks(&mut self, stage: Stage<'_>) {
        self.tasks.clear();
        for wave in stage.waves() {
            let own = wave.filter(|&n| !matches!(self.roles[n], Role::Epilogue(_)));
            self.tasks.add_wave(&self.slots, own.map(|n| (n, self.prefetches[n])));
        }
        self.stale = false;
    }

    fn packed(&self, n: usize) -> Option<&WeakHolder> {
        self.slots[n].get()?.packed()
    }

    /// Has the jobs whose packed weights the cache has given up read their weights as they are.
    #[cold]
    fn do_without_lost_weights(&mut self, stage: Stage<'_>) -> Result<()> {
        for n in 0..stage.len() {
            if self.packed(n).is_some_and(|packed| packed.upgrade().is_none()) {
                self.lower(stage, n, false)?;
                self.unpacked.push(n);
            }
        }
        self.until_repack = REPACK_INTERVAL;
        Ok(())
    }

    /// Packs those weights again, as far as there is room.
    #[cold]
    fn repack(&mut self, stage: Stage<'_>) -> Result<()> {
        self.until_repack = REPACK_INTERVAL;
        for at in (0..self.unpacked.len()).rev() {
            self.lower(stage, self.unpacked[at], true)?;
            if self.packed(self.unpacked[at]).is_some() {
                self.unpacked.swap_remove(at);
            }
        }
        Ok(())
    }
}

impl Program for CpuProgram {
    fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let stage = launch.stage();
        // If one fails, the next launch lists them all again.
        for &n in launch.changed() {
            self.lower(stage, n, true)?;
        }
        for &n in &self.random {
            if let Some(kernel) = self.slots[n].get_mut() {
                kernel.reseed(launch.key().advance(stage.draw(n)));
            }
        }
        if !self.unpacked.is_empty() {
            match self.until_repack {
                0 => self.repack(stage)?,
                _ => self.until_repack -= 1,
            }
        }
        loop {
            if self.stale {
                self.list_tasks(stage);
            }
            let Self { machine, tasks, slots, .. } = &*self;
            let outcome = machine.with_caller(|caller| {
                // SAFETY: a launch holds the stage's borrows, and every job that changed has been
                // lowered and listed again.
                let run = |memory| unsafe { machine.run(tasks, slots, memory) };
                machine.provide(tasks, &mut caller.memory).map(|()| run(&mut caller.memory))
            })?;
            match outcome {
                Some(outcome) => return outcome.map_err(|(n, error)| stage.job(n).blame(error)),
                None => self.do_without_lost_weights(stage)?,
            }
        }
    }

    fn kernel(&self, n: usize) -> String {
        let name = match self.roles.get(n) {
            Some(Role::Epilogue(_)) => "epilogue",
            _ => self.slots.get(n).and_then(Slot::get).map_or("nothing", |kernel| kernel.name()),
        };
        format!("{}/{}", self.machine.level.isa(), name.to_lowercase())
    }
}
