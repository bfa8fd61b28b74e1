//! From tasks to dispatches and the table that they read.
//!
//! Tasks that may run together, and that have one shader and few enough slabs between them, share a
//! dispatch. A directory in the table tells each of its workgroups which task it belongs to. So the
//! number of dispatches follows the kinds of work in a wave, not the number of jobs.

use std::mem;
use std::ops::Range;

use ndkeel_core::Result;
use smallvec::SmallVec;

use super::driver::Driver;
use super::gate::Handle;
use super::pace::{BUDGET, Cost};
use super::pipelines::{HEADER, Pipeline, Pipelines, Slabs};
use super::placement::PlacedTask;
use super::shaders::{Purpose, Shaders};
use crate::lower::Task;

/// A task with more workgroups than this fills a GPU alone. It gets its own dispatch, which needs
/// no directory entry for each workgroup.
const SHARED_GROUPS: u32 = 4096;
/// The words before a record: its fault record if it checks, its first workgroup, and its case.
const PREFIX: usize = 3;
/// The most slices that a dispatch is cut into for the sake of time, since each has a header.
const MOST_SLICES: f64 = 16_384.0;

/// Workgroups that are little enough for one submission, and few enough for one dispatch.
pub(super) struct Slice {
    pub(super) pipeline: Pipeline,
    pub(super) slabs: Handle<wgpu::BindGroup>,
    /// The byte offset of its header in the table.
    pub(super) header: u32,
    pub(super) groups: u32,
    /// Whether the dispatch of the slice before it can go on through these workgroups.
    pub(super) continues: bool,
    pub(super) wave: u32,
    pub(super) cost: Cost,
}

#[derive(Default)]
pub(crate) struct Dispatches {
    pub(crate) table: Vec<u32>,
    pub(super) slices: Vec<Slice>,
    /// The job of each fault record.
    pub(super) checked: Vec<usize>,
    /// For each task, where its record starts and which of `bound` it was linked against.
    places: Vec<(usize, usize)>,
    bound: Vec<Slabs>,
}

#[derive(Clone, Copy)]
pub(crate) struct Scheduled<'a> {
    pub(crate) wave: u32,
    pub(crate) job: usize,
    pub(crate) placed: &'a PlacedTask,
}

/// Tasks that share a dispatch.
struct Bundle {
    wave: u32,
    shader: usize,
    slabs: Slabs,
    tasks: Vec<usize>,
}

/// An upper bound on the words of table that a task takes, apart from headers.
pub(crate) fn table_words(placed: &PlacedTask) -> usize {
    let entries = if placed.task.groups > SHARED_GROUPS { 1 } else { placed.task.groups };
    PREFIX + placed.words.len() + entries as usize
}

impl Scheduled<'_> {
    /// The words of table that it may come to need besides, as its extents change: its share of a
    /// directory, or else a header of its own, and the same for a task that other extents add.
    pub(crate) fn reserve(&self, driver: &Driver) -> usize {
        table_words(self.placed) + 2 * driver.header_alignment
    }
}

impl Dispatches {
    /// Unless there is `room` for directories, only tasks of a few workgroups share a dispatch.
    pub(crate) fn new(
        pipelines: &Pipelines,
        tasks: &[Scheduled<'_>],
        mut purpose: Purpose<'_>,
        room: bool,
    ) -> Result<Self> {
        let most_shared =
            if room { SHARED_GROUPS } else { pipelines.driver.header_alignment as u32 };
        let level = |&k: &usize| (tasks[k].wave, tasks[k].placed.task.step);
        let mut order: Vec<usize> = (0..tasks.len()).collect();
        order.sort_by_key(level);
        let levels: Vec<&[usize]> = order.chunk_by(|a, b| level(a) == level(b)).collect();
        let placed: Vec<_> = tasks.iter().map(|it| it.placed).collect();
        let Shaders { shaders, choices } = Shaders::choose(pipelines, &placed, &levels, &purpose);

        let mut dispatches = Self { places: vec![(0, 0); tasks.len()], ..Self::default() };
        let mut open = vec![SmallVec::<[usize; 2]>::new(); shaders.len()];
        let mut bundles: Vec<Bundle> = Vec::new();
        for level in levels {
            let earlier = bundles.len();
            for &k in level {
                let (placed, shader) = (tasks[k].placed, choices[k].0);
                let shares =
                    pipelines.driver.shares_dispatches && placed.task.groups <= most_shared;
                let most = purpose.most_slabs(&shaders[shader]);
                let takes = |&&it: &&usize| shares && bundles[it].has_room_for(placed, most);
                // Only the latest few are tried, which keeps this linear.
                let bundle = open[shader].iter().rev().take(8).find(takes).copied();
                let bundle = bundle.unwrap_or_else(|| {
                    open[shader].extend(shares.then_some(bundles.len()));
                    bundles.push(Bundle {
                        wave: tasks[k].wave,
                        shader,
                        slabs: Slabs::new(),
                        tasks: Vec::new(),
                    });
                    bundles.len() - 1
                });
                bundles[bundle].add(k, placed);
            }
            for bundle in &mut bundles[earlier..] {
                open[bundle.shader].clear();
                let bound = purpose.slabs_to_bind(&shaders[bundle.shader], bundle.slabs.len());
                let missing = bound - bundle.slabs.len();
                bundle.slabs.extend(pipelines.fillers[..missing].iter().cloned());
            }
        }
        if purpose.is_new_plan() {
            let mut wanted: Vec<_> = bundles.iter().map(|it| (it.shader, it.slabs.len())).collect();
            wanted.sort_unstable();
            wanted.dedup();
            let wanted = wanted.iter().map(|&(shader, slabs)| (&shaders[shader], slabs));
            pipelines.compile_ahead(&wanted.collect::<Vec<_>>());
        }
        for bundle in bundles {
            let pipeline =
                purpose.pipeline(pipelines, &shaders[bundle.shader], bundle.slabs.len())?;
            dispatches.append(pipelines, bundle, &pipeline, |k| (tasks[k], choices[k].1));
        }
        Ok(dispatches)
    }

    fn append<'a>(
        &mut self,
        pipelines: &Pipelines,
        bundle: Bundle,
        pipeline: &Pipeline,
        task_and_case: impl Fn(usize) -> (Scheduled<'a>, u32),
    ) {
        let (driver, slabs) = (&pipelines.driver, pipelines.bind(&bundle.slabs));
        self.bound.push(bundle.slabs);
        let mut groups = 0;
        for &k in &bundle.tasks {
            let (Scheduled { job, placed, .. }, case) = task_and_case(k);
            if placed.task.checks {
                self.table.push(self.checked.len() as u32);
                self.checked.push(job);
            }
            self.table.extend([groups, case]);
            self.places[k] = (self.table.len(), self.bound.len() - 1);
            self.table.resize(self.table.len() + placed.words.len(), 0);
            self.rewrite(k, placed);
            groups += placed.task.groups;
        }

        let (directory, task) = (self.table.len() as u32, |k| &*task_and_case(k).0.placed.task);
        let alone = bundle.tasks.len() == 1;
        for &k in &bundle.tasks {
            let entries = if alone { 1 } else { task(k).groups as usize };
            self.table.extend(std::iter::repeat_n(self.places[k].0 as u32, entries));
        }
        // A task has fewer than 2³¹ workgroups, so that shift sends them all to the one entry.
        let shift = if alone { 31 } else { 0 };
        let mut first = 0;
        let tasks = bundle.tasks.iter().map(|&k| task(k));
        for (groups, cost) in slices(tasks, driver.capabilities.max_workgroups) {
            let header = self.table.len().next_multiple_of(driver.header_alignment);
            self.table.resize(header, 0);
            self.table.extend::<[u32; HEADER]>([directory, shift, first, 0]);
            let (pipeline, slabs, wave) = (pipeline.clone(), slabs.clone(), bundle.wave);
            let (header, continues) = (header as u32 * 4, first > 0);
            self.slices.push(Slice { pipeline, slabs, header, groups, continues, wave, cost });
            first += groups;
        }
    }

    /// Puts a task's record in the place of the `k`-th, which it must [fit](PlacedTask::fits), and
    /// returns the words of the table that it takes.
    pub(crate) fn rewrite(&mut self, k: usize, placed: &PlacedTask) -> Range<usize> {
        let (start, bound) = self.places[k];
        let record = &mut self.table[start..start + placed.words.len()];
        record.copy_from_slice(&placed.words);
        for &(link, _) in &placed.task.addresses {
            let slab = &placed.slabs[record[link] as usize];
            let slot = self.bound[bound].iter().position(|other| other == slab);
            record[link] = slot.expect("a dispatch binds its tasks' slabs") as u32;
        }
        start..start + placed.words.len()
    }
}

/// The workgroups and the cost of each slice of tasks that run one after another.
fn slices<'a>(
    tasks: impl Iterator<Item = &'a Task> + Clone,
    most: u32,
) -> SmallVec<[(u32, Cost); 1]> {
    let work: f64 = tasks.clone().map(|it| Cost::of_one(it.effort) * f64::from(it.groups)).sum();
    let (budget, mut slices) = (BUDGET.max(work / MOST_SLICES), SmallVec::new());
    let (mut groups, mut cost) = (0, Cost::default());
    for task in tasks {
        let mut left = task.groups;
        while left > 0 {
            let affordable = ((budget - cost.work) / Cost::of_one(task.effort)) as u32;
            match left.min(most - groups).min(affordable.max(u32::from(groups == 0))) {
                0 => slices.push((mem::take(&mut groups), mem::take(&mut cost))),
                taken => {
                    cost.add(task.effort, taken);
                    (groups, left) = (groups + taken, left - taken);
                }
            }
        }
    }
    slices.push((groups, cost));
    slices
}

impl Bundle {
    fn has_room_for(&self, placed: &PlacedTask, most: usize) -> bool {
        let new = placed.slabs.iter().filter(|slab| !self.slabs.contains(slab)).count();
        new == 0 || self.slabs.len() + new <= most
    }

    fn add(&mut self, k: usize, placed: &PlacedTask) {
        for slab in &placed.slabs {
            if !self.slabs.contains(slab) {
                self.slabs.push(slab.clone());
            }
        }
        self.tasks.push(k);
    }
}
