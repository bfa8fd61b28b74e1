//! A stage that is lowered and scheduled once, and launched many times.
//!
//! A launch lowers again only the jobs that changed. If their tasks keep their kernels and sizes,
//! the new records go straight into the table. Otherwise the dispatches are worked out again from
//! the tasks already at hand. Either way only words that differ are sent to the device.

use std::ops::Range;
use std::sync::Arc;

use ndkeel_core::Result;
use ndkeel_ops::random::Key;
use ndkeel_platform::{Launch, Program, Stage};
use ndkeel_surface::Job;

use crate::device::{
    Dispatches, Footprint, PlacedTasks, Scheduled, Scratch, Table, place, table_words,
};
use crate::jobs::Jobs;
use crate::lowerings::Method;

/// A table is begun anew after this many words, so that none comes near a binding's limit.
const PART_WORDS: usize = 4 << 20;
/// Changes that are closer than this many words go in one copy, which costs less than two.
const GAP: usize = 64;

struct Entry {
    wave: u32,
    tasks: PlacedTasks,
    /// The number of its first task in its part's dispatches.
    first: usize,
    /// The job whose tasks may take this one's place, and whether they have.
    leader: Option<(usize, bool)>,
}

/// Consecutive jobs that share a table.
struct Part {
    jobs: Range<usize>,
    dispatches: Dispatches,
    /// Of each job.
    footprints: Arc<Vec<Footprint>>,
    table: Option<Table>,
    /// Whether the dispatches no longer fit the tasks.
    stale: bool,
    /// The words that the device has yet to get.
    unsent: Vec<Range<usize>>,
}

pub(crate) struct GpuProgram {
    device: Arc<Jobs>,
    jobs: Vec<Entry>,
    /// The jobs that draw new numbers at each launch.
    random: Vec<usize>,
    /// The jobs to lower at the next launch. They stay here if it fails.
    pending: Vec<usize>,
    scratch: Scratch,
    parts: Vec<Part>,
}

impl GpuProgram {
    pub(crate) fn new(device: Arc<Jobs>, stage: Stage<'_>) -> Result<Self> {
        let waves = (0..).zip(stage.waves()).flat_map(|(wave, jobs)| jobs.map(move |_| wave));
        let unlowered = |wave| Entry { wave, tasks: PlacedTasks::new(), first: 0, leader: None };
        let is_random = |&n: &usize| stage.job(n).action().draws();
        let mut program = Self {
            device,
            jobs: waves.map(unlowered).collect(),
            random: (0..stage.len()).filter(is_random).collect(),
            pending: Vec::new(),
            scratch: Scratch::default(),
            parts: Vec::new(),
        };
        let (mut start, mut words) = (0, 0);
        for n in 0..stage.len() {
            program.jobs[n].tasks = program.lower(stage, n, Key::default())?;
            words += program.jobs[n].tasks.iter().map(table_words).sum::<usize>();
            if words >= PART_WORDS || n + 1 == stage.len() {
                let (jobs, dispatches, unsent) = (start..n + 1, Dispatches::default(), Vec::new());
                let footprints =
                    Arc::new(jobs.clone().map(|n| Footprint::of(&stage.job(n))).collect());
                program.parts.push(Part {
                    jobs,
                    dispatches,
                    footprints,
                    table: None,
                    stale: true,
                    unsent,
                });
                (start, words) = (n + 1, 0);
            }
        }
        program.reschedule()?;
        Ok(program)
    }

    fn lower(&mut self, stage: Stage<'_>, n: usize, key: Key) -> Result<PlacedTasks> {
        let (job, epilogue) = (stage.job(n), stage.epilogue(n));
        if let Some(next) = epilogue {
            self.jobs[next].leader = Some((n, false));
        }
        if job.is_empty() || matches!(self.jobs[n].leader, Some((_, true))) {
            return Ok(PlacedTasks::new());
        }
        let offered = epilogue.map(|next| stage.job(next));
        let lowered = self.device.lowerings.get(Method::BuiltIn, &job, offered.as_ref());
        let lowered = lowered.map_err(|error| job.blame(error))?;
        let arrays = job.arrays().chain(offered.iter().flat_map(Job::arrays));
        let scratch =
            |bytes| self.scratch.take(&self.device.context, (self.jobs[n].wave, n), bytes);
        let tasks = place(&lowered, arrays, key.advance(stage.draw(n)), scratch);
        let tasks = tasks.map_err(|error| job.blame(error))?;
        if let Some(next) = epilogue {
            self.jobs[next].leader = Some((n, lowered.took_epilogue));
        }
        Ok(tasks)
    }

    /// Lowers the pending jobs, and patches the dispatches that they still fit.
    fn relower(&mut self, stage: Stage<'_>, key: Key) -> Result<()> {
        for k in 0..self.pending.len() {
            let n = self.pending[k];
            self.pending.extend(stage.epilogue(n));
            self.pending.extend(self.jobs[n].leader.map(|(leader, _)| leader));
        }
        self.pending.sort_unstable();
        self.pending.dedup();
        self.scratch.release(|n| self.pending.binary_search(&n).is_ok());
        for k in 0..self.pending.len() {
            let n = self.pending[k];
            let tasks = self.lower(stage, n, key)?;
            let place = self.parts.partition_point(|part| part.jobs.end <= n);
            let (part, old) = (&mut self.parts[place], &mut self.jobs[n]);
            let pairs = || tasks.iter().zip(&old.tasks);
            part.stale |=
                tasks.len() != old.tasks.len() || !pairs().all(|(new, old)| new.fits(old));
            for (k, (new, before)) in pairs().enumerate() {
                if !part.stale && new.words != before.words {
                    part.unsent.push(part.dispatches.rewrite(old.first + k, new));
                }
            }
            old.tasks = tasks;
        }
        self.pending.clear();
        self.scratch.trim();
        Ok(())
    }

    fn reschedule(&mut self) -> Result<()> {
        for part in self.parts.iter_mut().filter(|part| part.stale) {
            let mut tasks = Vec::new();
            for (job, entry) in self.jobs[part.jobs.clone()].iter_mut().enumerate() {
                entry.first = tasks.len();
                tasks.extend(entry.tasks.iter().map(|placed| Scheduled {
                    wave: entry.wave,
                    job,
                    placed,
                }));
            }
            let gpu = &self.device.gpu;
            let dispatches =
                gpu.driver.guarded(|| Dispatches::new(&gpu.pipelines, &tasks, false))??;
            let words = dispatches.table.len();
            if part.table.as_ref().is_none_or(|table| !table.has_room_for(&dispatches)) {
                // A table that had to grow once will again, as a sequence gets longer.
                let spare = if part.table.is_some() { words } else { words / 8 };
                part.table = Some(Table::new(&gpu.pipelines, &dispatches, spare)?);
                part.dispatches.table.clear();
                part.unsent.clear();
            }
            let (old, new) = (&part.dispatches.table, &dispatches.table);
            part.unsent.retain_mut(|range| {
                range.end = range.end.min(words);
                range.start < range.end
            });
            for start in (0..words).step_by(GAP) {
                let run = start..words.min(start + GAP);
                if old.get(run.clone()) != Some(&new[run.clone()]) {
                    part.unsent.push(run);
                }
            }
            (part.dispatches, part.stale) = (dispatches, false);
        }
        Ok(())
    }
}

impl Program for GpuProgram {
    fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        for &n in launch.changed() {
            let place = self.parts.partition_point(|part| part.jobs.end <= n);
            let part = &mut self.parts[place];
            Arc::make_mut(&mut part.footprints)[n - part.jobs.start] =
                Footprint::of(&launch.stage().job(n));
        }
        self.pending.extend(launch.changed().iter().chain(&self.random));
        if !self.pending.is_empty() {
            self.relower(launch.stage(), launch.key())?;
        }
        self.reschedule()?;
        for part in &mut self.parts {
            let Some(table) = &part.table else { continue };
            part.unsent.sort_unstable_by_key(|range| range.start);
            part.unsent.dedup_by(|next, run| {
                let near = next.start <= run.end + GAP;
                run.end = if near { run.end.max(next.end) } else { run.end };
                near
            });
            let (stream, thread) = (&self.device.gpu.stream, std::thread::current().id());
            stream.reserve_uploads(4 * part.unsent.iter().map(Range::len).sum::<usize>());
            stream.record(|recorder| {
                recorder.drain()?;
                part.unsent
                    .drain(..)
                    .try_for_each(|words| recorder.update(table, &part.dispatches, words))?;
                recorder.dispatch(table, &part.dispatches, part.footprints.clone(), |_| thread)
            })?;
        }
        Ok(())
    }

    fn kernel(&self, n: usize) -> String {
        if matches!(self.jobs[n].leader, Some((_, true))) {
            return "epilogue".into();
        }
        let mut names: Vec<String> = Vec::new();
        for name in self.jobs[n].tasks.iter().map(|placed| placed.task.kernel.name()) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names.join(" + ")
    }
}
