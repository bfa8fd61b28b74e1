//! A compiled stage: each job lowered once, and a timetable that replays them.
#![allow(unsafe_code)]

use std::sync::Arc;

use ndkeel_core::Result;
use ndkeel_ops::Action;
use ndkeel_ops::random::Key;
use ndkeel_platform::{Launch, Program, Stage};

use crate::backend::Machine;
use crate::elementwise;
use crate::kernel::Slot;
use crate::lowering::Lowering;
use crate::timetable::{Openings, Timetable};

/// The output elements from which an epilogue pays. A smaller product is still in L1 when its
/// elementwise job runs on its own.
const WORTH_AN_EPILOGUE: usize = 8192;

/// How a job is tied to another.
#[derive(Clone, Copy, Default)]
enum Tie {
    #[default]
    None,
    /// It applies this job as its last step.
    Head(usize),
    /// It is the last step of this job, and does not run in its own place.
    Epilogue(usize),
}

#[derive(Default)]
struct Lowered {
    slot: Slot,
    tie: Tie,
    openings: Openings,
}

pub(crate) struct CpuProgram {
    machine: Arc<Machine>,
    jobs: Vec<Lowered>,
    /// The jobs that need each launch's key.
    random: Vec<usize>,
    /// It points at the kernels, so it is made again whenever one may have moved.
    timetable: Timetable,
}

impl CpuProgram {
    pub(crate) fn new(machine: Arc<Machine>, stage: Stage<'_>) -> Result<Self> {
        let jobs = (0..stage.len()).map(|_| Lowered::default()).collect();
        let mut program =
            Self { machine, jobs, random: Vec::new(), timetable: Timetable::default() };
        for n in 0..stage.len() {
            if let Some(last) = stage
                .epilogue(n)
                .filter(|_| stage.job(n).output().view().len() >= WORTH_AN_EPILOGUE)
            {
                (program.jobs[n].tie, program.jobs[last].tie) = (Tie::Head(last), Tie::Epilogue(n));
            }
            if !matches!(program.jobs[n].tie, Tie::Epilogue(_))
                && program.lower(stage, n, Key::default())?.draws()
            {
                program.random.push(n);
            }
        }
        program.timetable.reserve(stage.len(), stage.waves().len());
        program.arrange(stage);
        // Whatever a launch would have to allocate or start is ready before the first one.
        program
            .machine
            .with_desk(|desk| program.timetable.provide(&mut desk.memory, &program.machine))?;
        if program.timetable.is_shareable() {
            program.machine.crew.start();
        }
        Ok(program)
    }

    /// Lowers a job together with any that it is tied to, and returns its action.
    fn lower(&mut self, stage: Stage<'_>, n: usize, key: Key) -> Result<Action> {
        let level = self.machine.level;
        let epilogue = match self.jobs[n].tie {
            Tie::None => None,
            Tie::Head(last) => Some(elementwise::lower_epilogue(
                level,
                &stage.job(last),
                &mut self.jobs[last].slot,
            )?),
            Tie::Epilogue(head) => return self.lower(stage, head, key),
        };
        let (job, Machine { constants, crew, .. }) = (stage.job(n), &*self.machine);
        let key = if job.action().draws() { key.advance(stage.draw(n)) } else { key };
        let outcome =
            Lowering { level, constants, crew, key, epilogue, resizable: stage.is_resizable(n) }
                .lower(&job, &mut self.jobs[n].slot);
        self.jobs[n].openings = Openings::of(&job);
        outcome.map(|()| job.action()).map_err(|error| job.blame(error))
    }

    fn arrange(&mut self, stage: Stage<'_>) {
        self.timetable.clear();
        for wave in stage.waves() {
            let own = wave.filter(|&n| !matches!(self.jobs[n].tie, Tie::Epilogue(_)));
            self.timetable.add_wave(
                own.filter_map(|n| Some((n, self.jobs[n].slot.get()?, self.jobs[n].openings))),
            );
        }
    }
}

impl Program for CpuProgram {
    fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let (stage, changed) = (launch.stage(), launch.changed());
        // If one fails, the next launch lists them all again, so no stale timetable ever runs.
        for &n in changed {
            self.lower(stage, n, launch.key())?;
        }
        // Only the key differs, so these kernels keep their places and their costs.
        for at in 0..self.random.len() {
            self.lower(stage, self.random[at], launch.key())?;
        }
        if !changed.is_empty() {
            self.arrange(stage);
        }
        self.machine.with_desk(|desk| {
            self.timetable.provide(&mut desk.memory, &self.machine)?;
            // SAFETY: a launch holds the stage's borrows, and every job that changed is lowered anew.
            let outcome = unsafe { self.timetable.run(&self.machine.crew, &mut desk.memory) };
            outcome.map_err(|(n, error)| stage.job(n).blame(error))
        })
    }

    fn kernel(&self, n: usize) -> String {
        let name = match self.jobs.get(n) {
            Some(Lowered { tie: Tie::Epilogue(_), .. }) => "epilogue",
            job => job.and_then(|job| job.slot.get()).map_or("nothing", |kernel| kernel.name()),
        };
        format!("{}/{}", self.machine.level.isa(), name.to_lowercase())
    }
}
