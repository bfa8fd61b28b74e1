//! A stage that is lowered and scheduled once, and launched many times.
//!
//! A launch lowers again only the jobs that changed. If their tasks keep their kernels and sizes,
//! the new records go straight into the table. Otherwise the dispatches are worked out again from
//! the tasks already at hand. Either way only words that differ are sent to the device. What other
//! values of the parameters will need, pipelines and room in the table, is made at the start.

use std::ops::Range;
use std::sync::Arc;

use ndkeel_core::Result;
use ndkeel_memory::Block;
use ndkeel_ops::random::Key;
use ndkeel_platform::{Launch, Program, Stage};
use smallvec::SmallVec;

use crate::device::{
    Dispatches, Footprint, PlacedTasks, Purpose, Repertoire, Scheduled, Scratch, Table, place,
    table_words,
};
use crate::jobs::Jobs;
use crate::lower::{Freedom, Lowered};
use crate::lowerings::{Method, Setting};

/// A table is begun anew after this many words, so that none comes near a binding's limit.
const PART_WORDS: usize = 4 << 20;
/// Changes that are closer than this many words go in one copy, which costs less than two.
const GAP: usize = 64;

#[derive(Default)]
struct Entry {
    wave: u32,
    tasks: PlacedTasks,
    /// The number of its first task in its part's dispatches.
    first: usize,
    /// The job whose tasks may take this one's place, and whether they have.
    leader: Option<(usize, bool)>,
    /// The jobs that run this one as their first step. It has no tasks if there are any.
    followers: SmallVec<[usize; 2]>,
    remark: Option<&'static str>,
    /// For a job whose kernels could change with the parameters.
    free: Option<Box<Free>>,
}

#[derive(Default)]
struct Free {
    /// Of each array.
    freedoms: Vec<Freedom>,
    /// Its first tasks, and the scratch memory that they and all later ones have.
    precedent: Option<Arc<Lowered>>,
    scratch: Vec<Block>,
}

impl Entry {
    fn new(stage: Stage<'_>, n: usize, wave: u32) -> Self {
        let free = stage.is_resizable(n).then(|| {
            let freedoms = stage.free_layouts(n).map(|layout| Freedom::of(&layout)).collect();
            Box::new(Free { freedoms, ..Free::default() })
        });
        let free = free.filter(|free| free.freedoms.iter().any(|it| it.matters()));
        Self { wave, free, ..Self::default() }
    }

    fn freedoms(&self) -> &[Freedom] {
        self.free.as_ref().map_or(&[], |free| &free.freedoms)
    }
}

/// Consecutive jobs that share a table.
#[derive(Default)]
struct Part {
    jobs: Range<usize>,
    dispatches: Dispatches,
    /// Of each job.
    footprints: Arc<Vec<Footprint>>,
    table: Option<Table>,
    /// Its pipelines, if any job's kernels could change with the parameters.
    repertoire: Option<Repertoire>,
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
        let is_random = |&n: &usize| stage.job(n).action().draws();
        let mut program = Self {
            device,
            jobs: waves.enumerate().map(|(n, wave)| Entry::new(stage, n, wave)).collect(),
            random: (0..stage.len()).filter(is_random).collect(),
            pending: Vec::new(),
            scratch: Scratch::default(),
            parts: Vec::new(),
        };
        program.choose_prologues(stage);
        let (mut start, mut words) = (0, 0);
        for n in 0..stage.len() {
            program.jobs[n].tasks = program.lower(stage, n, Key::default())?.unwrap_or_default();
            words += program.jobs[n].tasks.iter().map(table_words).sum::<usize>();
            if words >= PART_WORDS || n + 1 == stage.len() {
                let jobs = start..n + 1;
                let footprints =
                    Arc::new(jobs.clone().map(|n| Footprint::of(&stage.job(n))).collect());
                let varies = program.jobs[jobs.clone()].iter().any(|entry| entry.free.is_some());
                let repertoire = varies.then(Repertoire::default);
                let part = Part { jobs, footprints, repertoire, stale: true, ..Part::default() };
                program.parts.push(part);
                (start, words) = (n + 1, 0);
            }
        }
        program.reschedule()?;
        program.device.gpu.pipelines.save();
        Ok(program)
    }

    /// Finds the prologues that all their readers take. Later jobs choose first, since one that is
    /// itself a prologue takes none.
    fn choose_prologues(&mut self, stage: Stage<'_>) {
        let offers = (0..stage.len()).filter_map(|n| Some((stage.prologue(n)?, n)));
        let mut offers: Vec<_> = offers.collect();
        offers.sort_unstable();
        for readers in offers.chunk_by(|a, b| a.0 == b.0).rev() {
            self.jobs[readers[0].0].followers = readers.iter().map(|it| it.1).collect();
            let takes = |&(_, n): &(usize, usize)| {
                let setting = self.setting(stage, n);
                let lowered = || self.device.lower(Method::BuiltIn, &stage.job(n), &setting);
                let runs = self.jobs[n].followers.is_empty() && !stage.job(n).is_empty();
                runs && lowered().is_ok_and(|it| it.took_prologue)
            };
            if !readers.iter().all(takes) {
                self.jobs[readers[0].0].followers.clear();
            }
        }
    }

    /// The job that the `n`-th has to run as its first step.
    fn prologue(&self, stage: Stage<'_>, n: usize) -> Option<usize> {
        stage.prologue(n).filter(|&first| !self.jobs[first].followers.is_empty())
    }

    fn setting<'a>(&'a self, stage: Stage<'a>, n: usize) -> Setting<'a> {
        let neighbour = |n: usize| (stage.job(n), self.jobs[n].freedoms());
        Setting {
            freedoms: self.jobs[n].freedoms(),
            prologue: self.prologue(stage, n).map(neighbour),
            epilogue: stage.epilogue(n).map(neighbour),
            precedent: self.jobs[n].free.as_ref().and_then(|free| free.precedent.clone()),
        }
    }

    /// The job's tasks, unless it can no longer run its prologue.
    fn lower(&mut self, stage: Stage<'_>, n: usize, key: Key) -> Result<Option<PlacedTasks>> {
        let (job, epilogue, prologue) = (stage.job(n), stage.epilogue(n), self.prologue(stage, n));
        if let Some(next) = epilogue {
            self.jobs[next].leader = Some((n, false));
        }
        let Entry { leader, followers, .. } = &self.jobs[n];
        if job.is_empty() || matches!(leader, Some((_, true))) || !followers.is_empty() {
            return Ok(Some(PlacedTasks::new()));
        }
        let lowered = self.device.lower(Method::BuiltIn, &job, &self.setting(stage, n));
        let lowered = lowered.map_err(|error| job.blame(error))?;
        if prologue.is_some() && !lowered.took_prologue {
            return Ok(None);
        }
        let neighbours = [epilogue, prologue].map(|it| it.map(|n| stage.job(n)));
        let arrays = job.arrays().chain(neighbours.iter().flatten().flat_map(|it| it.arrays()));
        let (entry, mut turn) = (&mut self.jobs[n], 0);
        let scratch = |bytes| {
            let mut take = || self.scratch.take(&self.device.context, (entry.wave, n), bytes);
            let Some(free) = &mut entry.free else { return take() };
            // Those before `turn` are taken. The order is that of the precedent's, so the next fits.
            let fitting = (turn..free.scratch.len()).find(|&k| free.scratch[k].len() >= bytes);
            let found = fitting.unwrap_or(free.scratch.len());
            if fitting.is_none() {
                free.scratch.push(take()?);
            }
            free.scratch[turn..=found].rotate_right(1);
            turn += 1;
            Ok(free.scratch[turn - 1].clone())
        };
        let tasks = place(&lowered, arrays, key.advance(stage.draw(n)), scratch);
        let tasks = tasks.map_err(|error| job.blame(error))?;
        entry.remark = lowered.remark;
        if let Some(free) = &mut entry.free {
            free.precedent.get_or_insert_with(|| lowered.clone());
        }
        if let Some(next) = epilogue {
            self.jobs[next].leader = Some((n, lowered.took_epilogue));
        }
        Ok(Some(tasks))
    }

    /// Lowers the pending jobs, and patches the dispatches that they still fit.
    fn relower(&mut self, stage: Stage<'_>, key: Key) -> Result<()> {
        for k in 0..self.pending.len() {
            self.pending.extend(&self.jobs[self.pending[k]].followers);
        }
        for k in 0..self.pending.len() {
            let n = self.pending[k];
            self.pending.extend(stage.epilogue(n));
            self.pending.extend(self.jobs[n].leader.map(|(leader, _)| leader));
        }
        self.pending.sort_unstable();
        self.pending.dedup();
        let is_pending = |n: usize| self.pending.binary_search(&n).is_ok();
        self.scratch.release(|n| self.jobs[n].free.is_none() && is_pending(n));
        for k in 0..self.pending.len() {
            let n = self.pending[k];
            let Some(tasks) = self.lower(stage, n, key)? else {
                // From now on the prologue runs in its own place.
                let first = stage.prologue(n).expect("it had one to decline");
                self.pending.extend(std::mem::take(&mut self.jobs[first].followers));
                self.pending.push(first);
                return self.relower(stage, key);
            };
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
            let (entries, mut tasks) = (&mut self.jobs[part.jobs.clone()], Vec::new());
            entries.iter_mut().fold(0, |first, entry| {
                entry.first = first;
                first + entry.tasks.len()
            });
            for (job, entry) in entries.iter().enumerate() {
                tasks.extend(entry.tasks.iter().map(|placed| Scheduled {
                    wave: entry.wave,
                    job,
                    placed,
                }));
            }
            let gpu = &self.device.gpu;
            let mut dispatches = gpu.driver.guarded(|| {
                let purpose = part.repertoire.as_mut().map_or(Purpose::Plan, Purpose::FreePlan);
                Dispatches::new(&gpu.pipelines, &tasks, purpose, true)
            })??;
            let overflows = part.table.as_ref().is_some_and(|it| !it.has_room_for(&dispatches));
            let mut reserve = 0;
            if let Some(repertoire) = &mut part.repertoire {
                if overflows {
                    // Jobs that have become small enough to share a dispatch have no room to.
                    let purpose = Purpose::FreePlan(repertoire);
                    let apart = || Dispatches::new(&gpu.pipelines, &tasks, purpose, false);
                    dispatches = gpu.driver.guarded(apart)??;
                } else if part.table.is_none() {
                    let free = entries.iter().filter_map(|it| Some((it.free.as_ref()?, &it.tasks)));
                    let spares =
                        free.filter_map(|it| Some((&it.0.precedent.as_ref()?.spares, it.1)));
                    gpu.driver.guarded(|| repertoire.add_spares(&gpu.pipelines, spares))??;
                    reserve = tasks.iter().map(|it| it.reserve(&gpu.driver)).sum();
                }
            }
            let words = dispatches.table.len();
            if part.table.as_ref().is_none_or(|table| !table.has_room_for(&dispatches)) {
                // A table that had to grow once will again, as a sequence gets longer.
                let spare = if part.table.is_some() { words } else { words / 8 + reserve };
                part.table = Some(Table::new(&gpu.pipelines, &dispatches, spare)?);
                if part.repertoire.is_some() {
                    gpu.stream.reserve_repeated_uploads(4 * (words + spare));
                }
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
        } else if !self.jobs[n].followers.is_empty() {
            return "prologue".into();
        }
        let mut names: Vec<String> = Vec::new();
        for name in self.jobs[n].tasks.iter().map(|placed| placed.task.kernel.name()) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        let remark = self.jobs[n].remark.map(|remark| format!(" ({remark})"));
        names.join(" + ") + &remark.unwrap_or_default()
    }
}
