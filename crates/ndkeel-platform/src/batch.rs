//! A graph that is planned once and launched many times.

use std::time::Duration;
use std::{fmt, ops::Range};

use ahash::{AHashMap, AHashSet};
use ndkeel_core::{Error, Result, ensure};
use ndkeel_memory::BorrowSet;
use ndkeel_ops::Op;
use ndkeel_surface::{Array, Graph, Job, Node, Planner, Schedule, Value};

use crate::executor::{Route, guarded};
use crate::{Compiled, Executor, Explanation, Invocation, Launch, Stage};

const UPDATED: &str = "an update makes the borrows";

/// Jobs that one party runs: a stretch of the backend's, or one job of a helper or of the host.
pub(crate) struct Section {
    pub(crate) jobs: Range<usize>,
    pub(crate) compiled: Option<Compiled>,
    /// The jobs that the program has yet to lower again, counted from the start of the step.
    changed: Vec<usize>,
}

/// A planned graph with its kernels and memory. Launching it checks and allocates nothing.
pub struct Batch {
    pub(crate) executor: Executor,
    pub(crate) schedule: Schedule,
    /// The routes of all jobs but those that went straight to the built-in kernel.
    pub(crate) routes: AHashMap<usize, Route>,
    pub(crate) steps: Vec<Section>,
    /// Absent from a binding until the next launch.
    borrows: Option<BorrowSet>,
    /// The jobs that have changed, and whose runners have yet to be asked again.
    changed: Vec<usize>,
    /// A job changed hands, so the steps have to be made anew.
    stale: bool,
}

impl Batch {
    pub(crate) fn new(executor: Executor, mut graph: Graph, apart: &[usize]) -> Result<Self> {
        let (mut chosen, mut apart) = (AHashMap::new(), apart.to_vec());
        let gains = if graph.context().is_host() { Vec::new() } else { gains_from_plan(&graph) };
        for (n, job) in graph.jobs()?.enumerate().filter(|(_, job)| !executor.is_plain(job)) {
            let route = executor.route_in_plan(&job, gains.get(n) == Some(&true));
            let route = route.map_err(|error| blame(error, Some(n), &job))?;
            apart.extend((!route.is_builtin()).then_some(n));
            chosen.insert(n, route);
        }
        let planner = Planner::new().fuse(executor.backend().fusion_limit());
        let schedule = planner.keep_apart(&apart).plan(graph)?;

        let mut routes = AHashMap::new();
        for n in 0..schedule.len() {
            let mut route = match schedule.origin(n) {
                Some(_) if chosen.is_empty() => continue,
                Some(origin) => chosen.remove(&origin),
                None if executor.is_plain(&schedule.job(n)) => None,
                None => Some(executor.route(&schedule.job(n))?),
            };
            // A chain answers for the helpers that declined its steps.
            for step in schedule.origins(n).filter_map(|origin| chosen.remove(&origin)) {
                route.get_or_insert(Route::PLAIN).declined.extend(step.declined);
            }
            routes.extend(route.map(|route| (n, route)));
        }
        let (steps, changed) = Default::default();
        let mut batch =
            Self { executor, schedule, routes, steps, borrows: None, changed, stale: true };
        batch.prepare()?;
        batch.changed.reserve(batch.schedule.free_jobs());
        Ok(batch)
    }

    /// The jobs and their waves.
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// Runs the jobs. A device may still be at work when this returns.
    ///
    /// Parameters or bindings that the jobs do not allow, or an unwritten, freed, frozen or busy
    /// block, fail it before anything has changed. After a later failure, each block that it writes holds old values, new ones or a mix, and one that had never
    /// been written still counts as unwritten. The batch can be launched again.
    pub fn launch(&mut self) -> Result<()> {
        self.start(true)
    }

    /// As [`launch`](Self::launch), but a device may hold the jobs back until something is read or
    /// launched, so that all of it is one submission.
    pub fn enqueue(&mut self) -> Result<()> {
        self.start(false)
    }

    #[inline]
    fn start(&mut self, submit: bool) -> Result<()> {
        let _span = tracing::debug_span!("launch", jobs = self.schedule.len()).entered();
        self.update()?;
        let Self { executor, schedule, routes, .. } = self;
        let mut borrow = self.borrows.as_mut().expect(UPDATED).take()?;
        let key = executor.draw(schedule.draws());
        for Section { jobs, compiled, changed } in &mut self.steps {
            if let Some(compiled) = compiled {
                changed.sort_unstable();
                changed.dedup();
                compiled.program.launch(&Launch {
                    stage: Stage::new(executor, schedule, jobs),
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
        if submit {
            executor.backend().submit()?;
        }
        borrow.commit();
        Ok(())
    }

    /// Launches it one job at a time, waiting for each, and gives the number of jobs and the time of
    /// each op, slowest first. Small jobs look slower here than they are when they share a launch.
    pub fn profile(&mut self) -> Result<Vec<(Op, usize, Duration)>> {
        let mut totals = AHashMap::new();
        for (op, _, spent) in self.time_jobs()? {
            let (count, time) = totals.entry(op).or_insert((0, Duration::ZERO));
            (*count, *time) = (*count + 1, *time + spent);
        }
        let mut rows: Vec<_> = totals.into_iter().map(|(op, it)| (op, it.0, it.1)).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.2));
        Ok(rows)
    }

    /// What [`profile`](Self::profile) adds up: each job's op, its position among the graph's jobs
    /// (for a fused chain, that of its last op), and its time.
    #[doc(hidden)]
    pub fn time_jobs(&mut self) -> Result<Vec<(Op, usize, Duration)>> {
        self.update()?;
        let Self { executor, schedule, routes, .. } = self;
        let (context, mut rows) = (executor.backend().context(), Vec::new());
        let (mut borrow, plain) = (self.borrows.as_mut().expect(UPDATED).take()?, Route::PLAIN);
        let key = executor.draw(schedule.draws());
        context.synchronize()?;
        for (n, job) in
            (0..schedule.len()).map(|n| (n, schedule.job(n))).filter(|it| !it.1.is_empty())
        {
            let (route, key) = (routes.get(&n).unwrap_or(&plain), key.advance(schedule.draw(n)));
            let run = &mut || executor.perform(route, &job, key, &mut borrow);
            let spent = executor.backend().time(run);
            let spent = spent.map_err(|error| blame(error, schedule.origin(n), &job))?;
            rows.push((job.op(), schedule.origins(n).max().unwrap_or(0), spent));
        }
        borrow.commit();
        Ok(rows)
    }

    /// What runs each job, and who declined it.
    pub fn explain(&self) -> Explanation {
        Explanation::of(self)
    }

    /// Makes later launches use `new` in the place of the recorded array `old`, whose dtype, shape
    /// and strides it has. A launch fails while memory that it writes is bound in two places.
    pub fn bind(&mut self, old: Array<'_>, new: Array<'_>) -> Result<()> {
        self.schedule.bind(old, new)?;
        self.borrows = None;
        Ok(())
    }

    /// Catches up with the bindings and the parameters. If it fails, the next call starts over.
    #[inline]
    fn update(&mut self) -> Result<()> {
        let outcome = self.schedule.update(&mut self.changed);
        while let Some(&n) = self.changed.last() {
            self.reroute(n)?;
            self.changed.pop();
        }
        outcome.and_then(|()| self.prepare())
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
            let route = self.executor.route_in_plan(&job, was_builtin);
            let route = route.map_err(|error| blame(error, self.schedule.origin(n), &job))?;
            self.stale |= route.is_builtin() != was_builtin;
            self.routes.insert(n, route);
        }
        Ok(())
    }

    #[inline]
    fn prepare(&mut self) -> Result<()> {
        if self.stale {
            self.compile()?;
        }
        if self.borrows.is_none() {
            let foreign = self.routes.values().any(|route| !route.is_builtin());
            let accesses = self.schedule.accesses().map(|it| guarded(it, foreign));
            self.borrows = Some(BorrowSet::new(self.executor.backend().context(), accesses)?);
        }
        Ok(())
    }

    /// Cuts the schedule into steps, and has the backend compile its own.
    fn compile(&mut self) -> Result<()> {
        let _span = tracing::debug_span!("compile", jobs = self.schedule.len()).entered();
        let Self { executor, schedule, routes, .. } = self;
        self.steps.clear();
        self.borrows = None;
        schedule.accesses().try_for_each(|(block, _)| block.allocate())?;
        let builtin = |n| routes.get(&n).is_none_or(Route::is_builtin);
        let mut start = 0;
        while start < schedule.len() {
            let end = (start..schedule.len()).find(|&n| builtin(n) != builtin(start));
            let jobs = start..end.unwrap_or(schedule.len());
            let stage = Stage::new(executor, schedule, &jobs);
            let compiled = if builtin(start) { executor.backend().compile(stage)? } else { None };
            let own = compiled.as_ref().is_none_or(|compiled| compiled.stage == stage.identity());
            ensure!(own, Argument, "the backend gave the program of another stage");
            let changed = Vec::with_capacity(schedule.free_jobs().min(jobs.len()));
            start = jobs.end;
            self.steps.push(Section { jobs, compiled, changed });
        }
        self.stale = false;
        Ok(())
    }
}

/// For each job, whether it follows parameters or has an elementwise job's result as its first input.
fn gains_from_plan(graph: &Graph) -> Vec<bool> {
    let mut results = AHashSet::<Value>::new();
    let gains = |node: &Node| {
        let is_fed = node.inputs().first().is_some_and(|input| results.contains(input));
        results.extend(node.outputs().iter().filter(|_| node.action().is_elementwise()));
        is_fed || node.is_free()
    };
    graph.nodes().iter().filter(|node| !node.is_view()).map(gains).collect()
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
