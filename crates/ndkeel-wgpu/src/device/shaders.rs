//! Which shader runs each task: its kernel's own, or a mixture that lets it share a dispatch.

use std::any::TypeId;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use ahash::{AHashMap, AHashSet};
use ndkeel_core::Result;
use smallvec::SmallVec;

use super::pipelines::{Cases, MOST_CASES, Pipeline, Pipelines, SHARED_SLABS};
use super::placement::{PlacedTask, PlacedTasks};
use crate::lower::AnyKernel;

/// Up to this many kernels of one type in a wave keep their own shaders, unless they meet again: a
/// dispatch costs microseconds, and compiling a shader for the mixture costs milliseconds.
const SEPARATE_KERNELS: usize = 3;

/// What dispatches are made for.
pub(crate) enum Purpose<'a> {
    /// They will run only once.
    Eager,
    Plan,
    /// A plan that follows parameters keeps to the pipelines that it has.
    FreePlan(&'a mut Repertoire),
}

/// The shaders of a plan, each with its pipelines by their number of slabs.
#[derive(Default)]
pub(crate) struct Repertoire(Vec<(Cases, BTreeMap<usize, Pipeline>)>);

impl Repertoire {
    fn pipelines(&self, cases: &Cases) -> Option<&BTreeMap<usize, Pipeline>> {
        self.0.iter().find(|known| known.0 == *cases).map(|known| &known.1)
    }

    fn pipeline(&mut self, pipelines: &Pipelines, cases: &Cases, slabs: usize) -> Result<Pipeline> {
        if let Some(pipeline) = self.pipelines(cases).and_then(|known| known.get(&slabs)) {
            return Ok(pipeline.clone());
        }
        let pipeline = pipelines.pipeline(cases, slabs)?;
        let place = self.0.iter().position(|known| known.0 == *cases).unwrap_or_else(|| {
            self.0.push((cases.clone(), BTreeMap::new()));
            self.0.len() - 1
        });
        self.0[place].1.insert(slabs, pipeline.clone());
        Ok(pipeline)
    }

    /// The shaders that have a kernel, and a pipeline for this many slabs or more.
    fn serving(&self, kernel: &AnyKernel, slabs: usize) -> impl Iterator<Item = &Cases> {
        let roomy = self.0.iter().filter(move |known| known.1.range(slabs..).next().is_some());
        roomy.map(|known| &known.0).filter(move |cases| cases.contains(kernel))
    }

    /// Compiles each job's spare kernels for the slabs that its tasks have. A family shares a shader.
    pub(crate) fn add_spares<'a>(
        &mut self,
        pipelines: &Pipelines,
        jobs: impl Iterator<Item = (&'a Vec<AnyKernel>, &'a PlacedTasks)>,
    ) -> Result<()> {
        let mut wanted = Vec::<(Vec<AnyKernel>, usize)>::new();
        for (spares, tasks) in jobs {
            let slabs = tasks.iter().map(|placed| placed.slabs.len()).max().unwrap_or(1);
            for spare in spares.iter().filter(|it| self.serving(it, slabs).next().is_none()) {
                let is_kin = |cases: &[AnyKernel]| {
                    let has_room = cases.len() < MOST_CASES && spare.family().is_some();
                    cases.contains(spare) || has_room && cases[0].family() == spare.family()
                };
                match wanted.iter_mut().find(|it| is_kin(&it.0)) {
                    Some((cases, most)) => {
                        *most = slabs.max(*most);
                        cases.extend((!cases.contains(spare)).then(|| spare.clone()));
                    }
                    None => wanted.push((vec![spare.clone()], slabs)),
                }
            }
        }
        let wanted: Vec<(Cases, _)> = wanted.into_iter().map(|it| (it.0.into(), it.1)).collect();
        pipelines.compile_ahead(&wanted.iter().map(|it| (&it.0, it.1)).collect::<Vec<_>>());
        wanted.iter().try_for_each(|it| self.pipeline(pipelines, &it.0, it.1).map(drop))
    }
}

impl Purpose<'_> {
    fn repertoire(&self) -> Option<&Repertoire> {
        match self {
            Self::FreePlan(repertoire) if !repertoire.0.is_empty() => Some(repertoire),
            _ => None,
        }
    }

    /// Whether many of its pipelines are likely to be new.
    pub(super) fn is_new_plan(&self) -> bool {
        !matches!(self, Self::Eager) && self.repertoire().is_none()
    }

    /// The slabs at which tasks stop sharing a dispatch of a shader.
    pub(super) fn most_slabs(&self, cases: &Cases) -> usize {
        let compiled = self.repertoire().and_then(|it| it.pipelines(cases)?.last_key_value());
        compiled.map_or(SHARED_SLABS, |most| SHARED_SLABS.min(*most.0))
    }

    /// The slabs to bind, fillers included, for a dispatch that uses so many.
    pub(super) fn slabs_to_bind(&self, cases: &Cases, used: usize) -> usize {
        // A mixture is slow to compile and large, and eager tasks' slabs vary from flush to flush.
        // So they use a version for one slab, or one for all that they may share.
        if matches!(self, Self::Eager) && cases.len() > 1 && used > 1 {
            return used.max(SHARED_SLABS);
        }
        let compiled = self.repertoire().and_then(|it| it.pipelines(cases)?.range(used..).next());
        compiled.map_or(used, |least| *least.0)
    }

    pub(super) fn pipeline(
        &mut self,
        pipelines: &Pipelines,
        cases: &Cases,
        slabs: usize,
    ) -> Result<Pipeline> {
        match self {
            Self::FreePlan(repertoire) => repertoire.pipeline(pipelines, cases, slabs),
            _ => pipelines.pipeline(cases, slabs),
        }
    }
}

pub(super) struct Shaders {
    pub(super) shaders: Vec<Cases>,
    /// For each task, the shader that runs it and its case there.
    pub(super) choices: Vec<(usize, u32)>,
}

/// The distinct kernels of some tasks, by number.
struct Census<'a> {
    kernels: Vec<&'a AnyKernel>,
    of_task: Vec<usize>,
    /// Those of each level, in order.
    of_level: Vec<SmallVec<[usize; 4]>>,
}

impl Shaders {
    /// The tasks of one level may run together.
    pub(super) fn choose(
        pipelines: &Pipelines,
        tasks: &[&PlacedTask],
        levels: &[&[usize]],
        purpose: &Purpose<'_>,
    ) -> Self {
        let (census, repertoire) = (Census::of(tasks, levels), purpose.repertoire());
        let mixes = pipelines.driver.shares_dispatches && repertoire.is_none();
        let crowds = if mixes { census.crowds(pipelines) } else { AHashMap::new() };
        let recurring =
            if mixes && purpose.is_new_plan() { census.recurring() } else { AHashMap::new() };

        let mut this = Self { shaders: Vec::new(), choices: vec![(0, 0); tasks.len()] };
        let (mut numbers, mut chosen) = (AHashMap::<Cases, usize>::new(), AHashMap::new());
        for (level, members) in levels.iter().enumerate() {
            for &k in *members {
                let (number, present) = (census.of_task[k], &census.of_level[level]);
                let (kernel, met) = (census.kernels[number], recurring.get(&(level, number)));
                // Most choices hold for every level.
                let place = match repertoire {
                    Some(_) => Some((level, tasks[k].slabs.len())),
                    None => met.map(|_| (level, 0)),
                };
                this.choices[k] = *chosen.entry((number, place)).or_insert_with(|| {
                    let fit = |cases: &&Cases| {
                        let served =
                            present.iter().filter(|&&it| cases.contains(census.kernels[it]));
                        (served.count(), Reverse(cases.len()))
                    };
                    let known = repertoire
                        .and_then(|it| it.serving(kernel, tasks[k].slabs.len()).max_by_key(fit));
                    let cases = known.or(met).or(crowds.get(&number)).cloned();
                    let cases = cases.unwrap_or_else(|| [kernel.clone()].into());
                    let case = cases.iter().position(|it| it == kernel).expect("it was chosen so");
                    let shader = *numbers.entry(cases.clone()).or_insert_with(|| {
                        this.shaders.push(cases);
                        this.shaders.len() - 1
                    });
                    (shader, case as u32)
                });
            }
        }
        this
    }
}

impl<'a> Census<'a> {
    fn of(tasks: &[&'a PlacedTask], levels: &[&[usize]]) -> Self {
        let (mut kernels, mut of_task) = (Vec::new(), vec![0; tasks.len()]);
        let (mut numbers, mut last_level) = (AHashMap::new(), Vec::new());
        let mut of_level = vec![SmallVec::<[usize; 4]>::new(); levels.len()];
        for (level, members) in levels.iter().enumerate() {
            for &k in *members {
                let kernel = &tasks[k].task.kernel;
                of_task[k] = *numbers.entry(kernel).or_insert_with(|| {
                    kernels.push(kernel);
                    last_level.push(usize::MAX);
                    kernels.len() - 1
                });
                if std::mem::replace(&mut last_level[of_task[k]], level) != level {
                    of_level[level].push(of_task[k]);
                }
            }
            of_level[level].sort_unstable();
        }
        Self { kernels, of_task, of_level }
    }

    /// A mixture for each kernel of a type of which some level has many.
    fn crowds(&self, pipelines: &Pipelines) -> AHashMap<usize, Cases> {
        let families: Vec<_> = self.kernels.iter().map(|kernel| kernel.family()).collect();
        let (mut present, mut crowded) = (AHashMap::<TypeId, usize>::new(), AHashSet::new());
        for level in self.of_level.iter().filter(|level| level.len() > SEPARATE_KERNELS) {
            present.clear();
            level
                .iter()
                .filter_map(|&it| families[it])
                .for_each(|it| *present.entry(it.0).or_default() += 1);
            crowded.extend(present.iter().filter(|it| *it.1 > SEPARATE_KERNELS).map(|it| *it.0));
        }
        let mut members = BTreeMap::<_, Vec<_>>::new();
        for (number, family) in families.into_iter().enumerate() {
            if let Some(family) = family.filter(|family| crowded.contains(&family.0)) {
                members.entry(family).or_default().push(number);
            }
        }
        let mut crowds = AHashMap::new();
        for numbers in members.values() {
            let kernels: Vec<_> = numbers.iter().map(|&number| self.kernels[number]).collect();
            let mixtures = pipelines.mixtures(&kernels);
            for (numbers, cases) in numbers.chunks(MOST_CASES).zip(mixtures) {
                crowds.extend(numbers.iter().map(|&number| (number, cases.clone())));
            }
        }
        crowds
    }

    /// By level and kernel, a mixture for the few kernels of a clan that meet in several levels, as
    /// those of a model's layers do.
    fn recurring(&self) -> AHashMap<(usize, usize), Cases> {
        let mut meetings = BTreeMap::<_, Vec<_>>::new();
        for (level, present) in self.of_level.iter().enumerate().filter(|it| it.1.len() > 1) {
            let mut clans = BTreeMap::<_, Vec<_>>::new();
            for &number in present {
                if let Some(clan) = self.kernels[number].clan() {
                    clans.entry(clan).or_default().push(number);
                }
            }
            for few in clans.into_values().filter(|it| (2..=SEPARATE_KERNELS).contains(&it.len())) {
                meetings.entry(few).or_default().push(level);
            }
        }
        let mut recurring = AHashMap::new();
        for (few, levels) in meetings.into_iter().filter(|it| it.1.len() > 1) {
            let cases: Cases = few.iter().map(|&number| self.kernels[number].clone()).collect();
            for level in levels {
                recurring.extend(few.iter().map(|&number| ((level, number), cases.clone())));
            }
        }
        recurring
    }
}
