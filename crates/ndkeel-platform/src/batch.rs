//! A surface that is planned once and launched many times.

use std::time::Duration;
use std::{fmt, ops::Range};

use ahash::AHashMap;
use ndkeel_core::{Error, Layout, Result, ensure};
use ndkeel_memory::BorrowSet;
use ndkeel_ops::Op;
use ndkeel_surface::{Array, Job, Planner, Schedule, Surface};

use crate::executor::{Route, guarded};
use crate::{Compiled, Executor, Explanation, Invocation, Launch, Stage};

/// Jobs that one party runs: a stretch of the backend's, or one job of a helper or of the host.
pub(crate) struct Step {
    pub(crate) jobs: Range<usize>,
    pub(crate) compiled: Option<Compiled>,
    /// The jobs that the program has yet to lower again, counted from the start of the step.
    changed: Vec<usize>,
}

/// A planned surface with its kernels and memory. Launching it checks and allocates nothing.
pub struct Batch {
    pub(crate) executor: Executor,
    pub(crate) schedule: Schedule,
    /// The routes of all jobs but those that went straight to the built-in kernel.
    pub(crate) routes: AHashMap<usize, Route>,
    pub(crate) steps: Vec<Step>,
    borrows: BorrowSet,
    /// A job changed hands, so the steps have to be made anew.
    stale: bool,
}

impl Batch {
    pub(crate) fn new(executor: Executor, surface: Surface, resizable: &[usize]) -> Result<Self> {
        let (mut chosen, mut apart) = (AHashMap::new(), vec![false; surface.len()]);
        for (n, job) in surface.jobs().enumerate().filter(|(_, job)| !executor.is_plain(job)) {
            let route = executor.route(&job).map_err(|error| blame(error, Some(n), &job))?;
            apart[n] = !route.is_builtin();
            chosen.insert(n, route);
        }
        let planner = Planner::new().fuse(executor.backend().fusion_limit());
        let schedule = planner.resizable(resizable).keep_apart(&apart).plan(surface)?;

        let mut routes = AHashMap::new();
        for n in 0..schedule.len() {
            let route = match schedule.origin(n) {
                Some(origin) => chosen.remove(&origin),
                None if executor.is_plain(&schedule.job(n)) => None,
                None => Some(executor.route(&schedule.job(n))?),
            };
            routes.extend(route.map(|route| (n, route)));
        }
        // A chain answers for the helpers that declined its steps.
        let mut fused: Vec<_> = chosen.into_iter().filter(|it| !it.1.declined.is_empty()).collect();
        fused.sort_by_key(|it| it.0);
        for (origin, route) in fused {
            if let Some(n) = schedule.place_of(origin) {
                routes.entry(n).or_insert(Route::PLAIN).declined.extend(route.declined);
            }
        }
        let borrows = borrows(&executor, &schedule, &routes)?;
        let mut batch =
            Self { executor, schedule, routes, steps: Vec::new(), borrows, stale: true };
        batch.compile()?;
        Ok(batch)
    }

    /// The jobs and their waves.
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// Runs the jobs. A device may still be at work when this returns.
    ///
    /// An unwritten, freed, frozen or busy block fails it before anything has changed. After a later
    /// failure, each block that it writes holds old values, new ones or a mix, and one that had never
    /// been written still counts as unwritten. The batch can be launched again.
    pub fn launch(&mut self) -> Result<()> {
        let _span = tracing::debug_span!("launch", jobs = self.schedule.len()).entered();
        self.compile()?;
        let Self { executor, schedule, routes, .. } = self;
        let mut borrow = self.borrows.take()?;
        let key = executor.draw(schedule.draws());
        for Step { jobs, compiled, changed } in &mut self.steps {
            if let Some(compiled) = compiled {
                changed.sort_unstable();
                changed.dedup();
                compiled.program.launch(&Launch {
                    stage: Stage::new(schedule, jobs),
                    changed,
                    key,
                })?;
                changed.clear();
                continue;
            }
            for (n, job) in jobs.clone().map(|n| (n, schedule.job(n))).filter(|it| !it.1.is_empty())
            {
                let key = key.advance(schedule.draw(n));
                let outcome = match routes.get(&n) {
                    Some(route) => executor.perform(route, &job, key, &mut borrow),
                    None => executor.backend().run(&mut Invocation::new(&job, key, None)),
                };
                outcome.map_err(|error| blame(error, schedule.origin(n), &job))?;
            }
        }
        executor.backend().submit()?;
        borrow.commit();
        Ok(())
    }

    /// Launches it one job at a time, waiting for each, and gives the number of jobs and the time of
    /// each op, slowest first. Small jobs look slower here than they are when they share a launch.
    pub fn profile(&mut self) -> Result<Vec<(Op, usize, Duration)>> {
        let Self { executor, schedule, routes, .. } = self;
        let (context, mut totals) = (executor.backend().context(), AHashMap::new());
        let (mut borrow, plain) = (self.borrows.take()?, Route::PLAIN);
        let key = executor.draw(schedule.draws());
        context.synchronize()?;
        for (n, job) in
            (0..schedule.len()).map(|n| (n, schedule.job(n))).filter(|it| !it.1.is_empty())
        {
            let (route, key) = (routes.get(&n).unwrap_or(&plain), key.advance(schedule.draw(n)));
            let run = &mut || executor.perform(route, &job, key, &mut borrow);
            let spent = executor.backend().time(run);
            let spent = spent.map_err(|error| blame(error, schedule.origin(n), &job))?;
            let (count, time) = totals.entry(job.op()).or_insert((0, Duration::ZERO));
            (*count, *time) = (*count + 1, *time + spent);
        }
        borrow.commit();
        let mut rows: Vec<_> = totals.into_iter().map(|(op, it)| (op, it.0, it.1)).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.2));
        Ok(rows)
    }

    /// What runs each job, and who declined it.
    pub fn explain(&self) -> Explanation {
        Explanation::of(self)
    }

    /// Gives a resizable job, named by its position in the surface, new layouts within the same
    /// blocks: outputs first.
    pub fn resize(&mut self, origin: usize, layouts: &[Layout]) -> Result<()> {
        self.schedule.resize(origin, layouts)?.into_iter().try_for_each(|n| self.reroute(n))
    }

    /// Puts `new` in the place of the recorded array `old`, whose dtype, shape and strides it has.
    pub fn bind(&mut self, old: Array<'_>, new: Array<'_>) -> Result<()> {
        new.block().allocate()?;
        let jobs = self.schedule.bind(old, new)?;
        // Until the borrows and every job have caught up, no program may be launched.
        let stale = std::mem::replace(&mut self.stale, true);
        self.borrows = borrows(&self.executor, &self.schedule, &self.routes)?;
        self.stale = stale;
        jobs.into_iter().try_for_each(|n| self.reroute(n))
    }

    /// Notes that a job has changed, and checks that whoever ran it still can.
    fn reroute(&mut self, n: usize) -> Result<()> {
        let place = self.steps.partition_point(|step| step.jobs.end <= n);
        if let Some(step) = self.steps.get_mut(place).filter(|step| step.compiled.is_some()) {
            if step.changed.len() > 2 * step.jobs.len() {
                step.changed.sort_unstable();
                step.changed.dedup();
            }
            step.changed.push(n - step.jobs.start);
        }
        let job = self.schedule.job(n);
        if self.routes.contains_key(&n) || !self.executor.is_plain(&job) {
            let was_builtin = self.routes.get(&n).is_none_or(Route::is_builtin);
            let stale = std::mem::replace(&mut self.stale, true);
            let route = self.executor.route(&job);
            let route = route.map_err(|error| blame(error, self.schedule.origin(n), &job))?;
            self.stale = stale || route.is_builtin() != was_builtin;
            self.routes.insert(n, route);
        }
        Ok(())
    }

    /// Cuts the schedule into steps, and has the backend compile its own.
    fn compile(&mut self) -> Result<()> {
        if !self.stale {
            return Ok(());
        }
        let _span = tracing::debug_span!("compile", jobs = self.schedule.len()).entered();
        let Self { executor, schedule, routes, .. } = self;
        if !self.steps.is_empty() {
            self.steps.clear();
            for n in (0..schedule.len()).filter(|&n| !executor.is_plain(&schedule.job(n))) {
                routes.insert(n, executor.route(&schedule.job(n))?);
            }
        }
        schedule.accesses().try_for_each(|(block, _)| block.allocate())?;
        let builtin = |n| routes.get(&n).is_none_or(Route::is_builtin);
        let mut start = 0;
        while start < schedule.len() {
            let end = (start..schedule.len()).find(|&n| builtin(n) != builtin(start));
            let jobs = start..end.unwrap_or(schedule.len());
            let stage = Stage::new(schedule, &jobs);
            let compiled = if builtin(start) { executor.backend().compile(stage)? } else { None };
            let own = compiled.as_ref().is_none_or(|compiled| compiled.stage == stage.identity());
            ensure!(own, Argument, "the backend gave the program of another stage");
            start = jobs.end;
            self.steps.push(Step { jobs, compiled, changed: Vec::new() });
        }
        self.stale = false;
        Ok(())
    }
}

fn borrows(
    executor: &Executor,
    schedule: &Schedule,
    routes: &AHashMap<usize, Route>,
) -> Result<BorrowSet> {
    let foreign = routes.values().any(|route| !route.is_builtin());
    BorrowSet::new(executor.backend().context(), schedule.accesses().map(|it| guarded(it, foreign)))
}

#[cold]
fn blame(error: Error, origin: Option<usize>, job: &Job<'_>) -> Error {
    match origin {
        Some(n) => job.blame(error).context(format_args!("job {n}")),
        None => job.blame(error),
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Batch").field(&self.schedule).finish()
    }
}
