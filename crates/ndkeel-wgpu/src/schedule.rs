//! From tasks to dispatches and the table that they read.
//!
//! Tasks that may run together, and that have one shader and few enough slabs between them, share a
//! dispatch. A directory in the table tells each of its workgroups which task it belongs to. So the
//! number of dispatches follows the kinds of work in a wave, not the number of jobs.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::ops::Range;

use ahash::{AHashMap, AHashSet};
use ndkeel_core::Result;
use smallvec::SmallVec;

use crate::device::{Cases, Gpu, Slabs};
use crate::lower::{AnyKernel, Task};

/// A task with more workgroups than this fills a GPU alone. It gets its own dispatch, which needs
/// no directory entry for each workgroup.
const SHARED_GROUPS: u32 = 4096;
/// Sharing a dispatch stops at this many slabs, since each one lengthens every load's switch.
pub(crate) const SHARED_SLABS: usize = 6;
/// Up to this many kernels of one type in a wave keep their own shaders: a dispatch costs
/// microseconds, and compiling a shader for the mixture costs milliseconds.
const SEPARATE_KERNELS: usize = 3;
/// The words before a record: the task's first workgroup, and its case.
const PREFIX: usize = 2;
/// The words that a dispatch's header takes as a uniform binding.
pub(crate) const HEADER: usize = 4;

pub(crate) struct Dispatch {
    pub(crate) pipeline: wgpu::ComputePipeline,
    pub(crate) slabs: wgpu::BindGroup,
    /// The byte offset of its header in the table.
    pub(crate) header: u32,
    pub(crate) groups: u32,
    pub(crate) wave: u32,
}

#[derive(Default)]
pub(crate) struct Schedule {
    pub(crate) table: Vec<u32>,
    pub(crate) dispatches: Vec<Dispatch>,
    /// Whether any task may find an index out of range.
    pub(crate) checks: bool,
    /// For each task, where its record starts and which of `bound` it was linked against.
    places: Vec<(usize, usize)>,
    bound: Vec<Slabs>,
}

/// Tasks that share a dispatch.
struct Batch {
    wave: u32,
    shader: usize,
    slabs: Slabs,
    tasks: Vec<usize>,
}

/// An upper bound on the words of table that a task takes, apart from headers.
pub(crate) fn table_words(task: &Task) -> usize {
    let entries = if task.groups > SHARED_GROUPS { 1 } else { task.groups };
    PREFIX + task.words.len() + entries as usize
}

impl Schedule {
    /// Schedules tasks that each come with their wave. `eager` ones will run only once.
    pub(crate) fn new(gpu: &Gpu, tasks: &[(u32, &Task)], eager: bool) -> Result<Self> {
        let level = |&k: &usize| (tasks[k].0, tasks[k].1.step);
        let mut order: Vec<usize> = (0..tasks.len()).collect();
        order.sort_by_key(level);
        let levels: Vec<&[usize]> = order.chunk_by(|a, b| level(a) == level(b)).collect();
        let (shaders, choices) = choose_shaders(gpu, tasks, &levels);

        let mut schedule = Self { places: vec![(0, 0); tasks.len()], ..Self::default() };
        let mut open = vec![SmallVec::<[usize; 2]>::new(); shaders.len()];
        let mut batches: Vec<Batch> = Vec::new();
        for level in levels {
            let earlier = batches.len();
            for &k in level {
                let (task, shader) = (tasks[k].1, choices[k].0);
                let shares = gpu.shares_dispatches && task.groups <= SHARED_GROUPS;
                let takes = |&&batch: &&usize| shares && batches[batch].has_room_for(task);
                // Only the latest few are tried, which keeps this linear.
                let batch = open[shader].iter().rev().take(8).find(takes).copied();
                let batch = batch.unwrap_or_else(|| {
                    open[shader].extend(shares.then_some(batches.len()));
                    batches.push(Batch {
                        wave: tasks[k].0,
                        shader,
                        slabs: Slabs::new(),
                        tasks: Vec::new(),
                    });
                    batches.len() - 1
                });
                batches[batch].add(k, task);
            }
            for batch in &mut batches[earlier..] {
                open[batch.shader].clear();
                // A mixture is slow to compile and large, and eager tasks' slabs vary from flush to
                // flush. So they use a version for one slab, or one for all that they may share.
                if eager && shaders[batch.shader].len() > 1 && batch.slabs.len() > 1 {
                    let missing = SHARED_SLABS.saturating_sub(batch.slabs.len());
                    batch.slabs.extend(gpu.fillers[..missing].iter().cloned());
                }
            }
        }
        if !eager {
            let mut wanted: Vec<_> = batches.iter().map(|it| (it.shader, it.slabs.len())).collect();
            wanted.sort_unstable();
            wanted.dedup();
            let wanted = wanted.iter().map(|&(shader, slabs)| (&shaders[shader], slabs));
            gpu.compile_ahead(&wanted.collect::<Vec<_>>());
        }
        for batch in batches {
            let pipeline = gpu.pipeline(&shaders[batch.shader], batch.slabs.len())?;
            schedule.append(gpu, batch, &pipeline, |k| (tasks[k].1, choices[k].1));
        }
        Ok(schedule)
    }

    fn append<'a>(
        &mut self,
        gpu: &Gpu,
        batch: Batch,
        pipeline: &wgpu::ComputePipeline,
        task_and_case: impl Fn(usize) -> (&'a Task, u32),
    ) {
        let slabs = gpu.bind(&batch.slabs);
        self.bound.push(batch.slabs);
        let mut groups = 0;
        for &k in &batch.tasks {
            let (task, case) = task_and_case(k);
            self.table.extend([groups, case]);
            self.places[k] = (self.table.len(), self.bound.len() - 1);
            self.table.resize(self.table.len() + task.words.len(), 0);
            self.rewrite(k, task);
            self.checks |= task.checks;
            groups += task.groups;
        }

        let directory = self.table.len() as u32;
        let alone = batch.tasks.len() == 1;
        for &k in &batch.tasks {
            let entries = if alone { 1 } else { task_and_case(k).0.groups as usize };
            self.table.extend(std::iter::repeat_n(self.places[k].0 as u32, entries));
        }
        // A task has fewer than 2³¹ workgroups, so that shift sends them all to the one entry.
        let shift = if alone { 31 } else { 0 };
        let most = gpu.capabilities.max_workgroups;
        for first in (0..groups).step_by(most as usize) {
            let header = self.table.len().next_multiple_of(gpu.header_alignment / 4);
            self.table.resize(header, 0);
            self.table.extend::<[u32; HEADER]>([directory, shift, first, 0]);
            let (pipeline, slabs) = (pipeline.clone(), slabs.clone());
            let (header, groups) = (header as u32 * 4, most.min(groups - first));
            self.dispatches.push(Dispatch { pipeline, slabs, header, groups, wave: batch.wave });
        }
    }

    /// Puts `task`'s record in the place of the `k`-th, which it must [fit](Task::fits), and
    /// returns the words of the table that it takes.
    pub(crate) fn rewrite(&mut self, k: usize, task: &Task) -> Range<usize> {
        let (start, bound) = self.places[k];
        let record = &mut self.table[start..start + task.words.len()];
        record.copy_from_slice(&task.words);
        for &link in &task.links {
            let slab = &task.slabs[record[link as usize] as usize];
            let slot = self.bound[bound].iter().position(|other| other == slab);
            record[link as usize] = slot.expect("a dispatch binds its tasks' slabs") as u32;
        }
        start..start + task.words.len()
    }
}

impl Batch {
    fn has_room_for(&self, task: &Task) -> bool {
        let new = task.slabs.iter().filter(|slab| !self.slabs.contains(slab)).count();
        new == 0 || self.slabs.len() + new <= SHARED_SLABS
    }

    fn add(&mut self, k: usize, task: &Task) {
        for slab in &task.slabs {
            if !self.slabs.contains(slab) {
                self.slabs.push(slab.clone());
            }
        }
        self.tasks.push(k);
    }
}

/// The shaders to use, and for each task the one that runs it and its case there.
fn choose_shaders(
    gpu: &Gpu,
    tasks: &[(u32, &Task)],
    levels: &[&[usize]],
) -> (Vec<Cases>, Vec<(usize, u32)>) {
    struct Seen<'a> {
        kernel: &'a AnyKernel,
        family: Option<(TypeId, u32)>,
        level: usize,
    }

    let mut numbers: AHashMap<&AnyKernel, usize> = AHashMap::new();
    let mut kernels: Vec<Seen<'_>> = Vec::new();
    let mut kernel_of = vec![0; tasks.len()];
    let (mut present, mut crowded) = (AHashMap::<TypeId, usize>::new(), AHashSet::new());
    for (level, members) in levels.iter().enumerate() {
        present.clear();
        for &k in *members {
            let kernel = &tasks[k].1.kernel;
            kernel_of[k] = *numbers.entry(kernel).or_insert_with(|| {
                kernels.push(Seen { kernel, family: kernel.family(), level: usize::MAX });
                kernels.len() - 1
            });
            let seen = &mut kernels[kernel_of[k]];
            if std::mem::replace(&mut seen.level, level) != level
                && let Some((kind, _)) = seen.family
            {
                *present.entry(kind).or_default() += 1;
            }
        }
        crowded.extend(present.iter().filter(|it| *it.1 > SEPARATE_KERNELS).map(|it| *it.0));
    }
    let mut families: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for seen in kernels.iter().filter(|_| gpu.shares_dispatches) {
        if let Some(family) = seen.family.filter(|family| crowded.contains(&family.0)) {
            families.entry(family).or_default().push(seen.kernel);
        }
    }

    let mut shaders = Vec::new();
    let mut choices = vec![None; kernels.len()];
    for members in families.values() {
        for cases in gpu.mixtures(members) {
            for (case, kernel) in cases.iter().enumerate() {
                if let Some(&number) = numbers.get(kernel) {
                    choices[number].get_or_insert((shaders.len(), case as u32));
                }
            }
            shaders.push(cases);
        }
    }
    let choices = choices.into_iter().zip(kernels).map(|(choice, Seen { kernel, .. })| {
        choice.unwrap_or_else(|| {
            shaders.push([kernel.clone()].into());
            (shaders.len() - 1, 0)
        })
    });
    let choices: Vec<_> = choices.collect();
    (shaders, kernel_of.into_iter().map(|number| choices[number]).collect())
}
