//! The word2vec aggregates: from a list of words to the steps that it stands for.
//!
//! An ordered job is one part. A relaxed one is cut anywhere, since a word's window and random
//! numbers depend on its position alone, and its threads share the tables with no lock.

mod update;

use std::ops::Range;
use std::sync::atomic::AtomicU32;

use ndkeel_core::{Error, Result, View, error};
use ndkeel_ops::aggregate::{Aggregate, Model};
use ndkeel_ops::random::Key;
use ndkeel_surface::Job;

use self::update::{GROUP, Update};
use crate::kernels::kernel::{Kernel, Needs, Parts, Phase, Slot};
use crate::memory::scratch::Scratch;
use crate::memory::tile::Tile;
use crate::memory::tiling::{Input, Racing, Running, Source, Target};
use crate::simd::{Level, Simd, multiversion};

/// The words in one part of a relaxed job.
const PART: usize = 64;
/// The cost of one element of one visited row, which is seldom in the nearest cache.
const NANOS_PER_ELEMENT: f32 = 0.4;

/// An operand of two axes, or of one as a single column.
#[derive(Clone, Copy)]
struct Grid<T> {
    elements: T,
    shape: [usize; 2],
    steps: [isize; 2],
    /// What an error calls its rows.
    name: &'static str,
}

impl<T> Grid<T> {
    fn new(elements: T, view: View<'_>, name: &'static str) -> Self {
        let shape = [0, 1].map(|axis| view.shape().get(axis).copied().unwrap_or(1));
        let steps = [0, 1].map(|axis| view.strides().get(axis).copied().unwrap_or(1));
        Self { elements, shape, steps, name }
    }

    #[inline(always)]
    fn with<U>(&self, elements: U) -> Grid<U> {
        Grid { elements, shape: self.shape, steps: self.steps, name: self.name }
    }

    /// The row that an index tensor names.
    #[inline(always)]
    fn checked(&self, index: i32) -> Result<usize> {
        match index as usize {
            row if row < self.shape[0] => Ok(row),
            _ => Err(stray(index, self.shape[0], self.name)),
        }
    }
}

impl Grid<Source> {
    #[inline(always)]
    fn open<'a>(&self, running: Running<'a>) -> Grid<Tile<'a>> {
        self.with(self.elements.tile(running, 0, self.steps, self.shape))
    }
}

impl Grid<Tile<'_>> {
    #[inline(always)]
    fn get(&self, row: i32, column: usize) -> Result<i32> {
        Ok(self.elements.get(self.checked(row)?, column))
    }
}

/// A table's span, and the place there of its first element.
type Table<'a> = Grid<(&'a [AtomicU32], isize)>;

impl<'a> Table<'a> {
    /// The span of a row.
    #[inline(always)]
    fn row(&self, index: i32) -> Result<&'a [AtomicU32]> {
        let ((words, origin), [down, across]) = (self.elements, self.steps);
        let first = origin + self.checked(index)? as isize * down;
        let Some(last) = self.shape[1].checked_sub(1) else { return Ok(&[]) };
        let reach = last as isize * across;
        Ok(&words[(first + reach.min(0)) as usize..][..reach.unsigned_abs() + 1])
    }
}

#[cold]
fn stray(index: i32, rows: usize, name: &str) -> Error {
    error!(IndexOutOfRange, "index {index} is out of range for {name}, which has {rows} rows")
}

type Train = fn(&Setup, Running<'_>, &[usize], Range<usize>, Scratch<'_>) -> Result<()>;

#[derive(Clone, Copy)]
struct Setup {
    train: Train,
    settings: Aggregate,
    key: Key,
    inputs: Grid<Racing>,
    outputs: Grid<Racing>,
    words: Grid<Source>,
    targets: Grid<Source>,
    paths: Option<Grid<Source>>,
    noise: Option<Grid<Source>>,
    alpha: Source,
}

#[derive(Default)]
struct Word2vec {
    setup: Option<Setup>,
    /// Where each sentence starts, and then where the last one ends.
    bounds: Vec<usize>,
}

pub(crate) fn lower(
    level: Level,
    job: &Job<'_>,
    settings: Aggregate,
    key: Key,
    slot: &mut Slot,
) -> Result<()> {
    let list = |n: u8, name| {
        Input::of(job.input(n.into())?).map(|it| Grid::new(it.source(), it.view, name))
    };
    let table = |n: usize, name| {
        Target::of(job, n)
            .map(|it| (it.view, it.into_racing()))
            .map(|it| Grid::new(it.1, it.0, name))
    };
    let optional = |input: Option<u8>, name| input.map(|n| list(n, name)).transpose();
    let (inputs, outputs) = (table(0, "inputs")?, table(1, "outputs")?);
    let dense = inputs.steps[1] == 1 && outputs.steps[1] == 1;
    let setup = Setup {
        train: if dense { train::<true>(level) } else { train::<false>(level) },
        settings,
        key,
        inputs,
        outputs,
        words: list(2, "words")?,
        targets: list(settings.targets.unwrap_or(2), "targets")?,
        paths: optional(settings.paths, "paths")?.filter(|paths| paths.shape[1] > 0),
        noise: optional(settings.noise, "noise")?.filter(|noise| noise.shape[0] > 0),
        alpha: Input::of(job.input(5)?)?.source(),
    };
    let (kernel, mut end) = (slot.reuse::<Word2vec>(), 0);
    let lengths = job.args().int_arrays().iter().flatten();
    kernel.bounds.clear();
    kernel.bounds.extend([&0].into_iter().chain(lengths).map(|&length| {
        end += length as usize;
        end
    }));
    kernel.bounds.push(setup.words.shape[0]);
    kernel.setup = Some(setup);
    Ok(())
}

impl Kernel for Word2vec {
    fn reseed(&mut self, key: Key) {
        self.setup.iter_mut().for_each(|setup| setup.key = key);
    }

    fn needs(&self) -> Needs {
        let width = self.setup.map_or(0, |setup| setup.inputs.shape[1]);
        Needs {
            scratch: 2 * Scratch::room::<f32>(width.next_multiple_of(GROUP)),
            ..Needs::default()
        }
    }

    fn phase(&self, _: usize) -> Phase {
        let Some(Setup { settings, inputs, words, paths, .. }) = self.setup else {
            return Phase { parts: 0, cost: 0.0 };
        };
        let steps = if settings.model == Model::SkipGram { settings.window + 1 } else { 1 };
        let rows = 2 + usize::from(settings.negative) + paths.map_or(0, |paths| paths.shape[1] / 2);
        let elements =
            words.shape[0] as f32 * f32::from(steps) * rows as f32 * inputs.shape[1] as f32;
        let parts = if settings.relaxed { words.shape[0].div_ceil(PART) } else { 1 };
        Phase { parts, cost: elements * NANOS_PER_ELEMENT }
    }

    fn run(&self, _: usize, parts: Parts<'_>, scratch: Scratch<'_>) -> Result<()> {
        let Some(setup) = &self.setup else { return Ok(()) };
        let count = setup.words.shape[0];
        let part = if setup.settings.relaxed { PART } else { count };
        let words = parts.range().start * part..count.min(parts.range().end * part);
        (setup.train)(setup, parts.running(), &self.bounds, words, scratch)
    }
}

/// The random words of one position.
struct Draws {
    key: Key,
    first_block: u64,
    used: u64,
    block: [u32; 4],
}

impl Draws {
    /// The next word times `count`: a number below `count` in the high half.
    #[inline(always)]
    fn scaled(&mut self, count: usize) -> u64 {
        if self.used.is_multiple_of(4) {
            self.block = self.key.block(self.first_block + self.used / 4);
        }
        self.used += 1;
        u64::from(self.block[(self.used - 1) as usize % 4]) * count as u64
    }
}

multiversion! {
    narrow
    /// With `DENSE`, the tables' rows are contiguous.
    fn train<S; DENSE: bool>(
        setup: &Setup,
        running: Running<'_>,
        bounds: &[usize],
        positions: Range<usize>,
        scratch: Scratch<'_>,
    ) -> Result<()> {
        train_with::<S, DENSE>(setup, running, bounds, positions, scratch)
    }
}

#[inline(always)]
fn train_with<S: Simd, const DENSE: bool>(
    setup: &Setup,
    running: Running<'_>,
    bounds: &[usize],
    positions: Range<usize>,
    scratch: Scratch<'_>,
) -> Result<()> {
    let Setup { settings, key, .. } = setup;
    let [inputs, outputs] =
        [setup.inputs, setup.outputs].map(|it| it.with(it.elements.words(running)));
    let [words, targets] = [setup.words, setup.targets].map(|it| it.open(running));
    let [paths, noise] = [setup.paths, setup.noise].map(|it| it.map(|it| it.open(running)));
    let alpha = setup.alpha.tile(running, 0, [0; 2], [1; 2]).get(0, 0);
    let strides = [inputs.steps[1], outputs.steps[1]];
    let mut step =
        Update::<S, DENSE>::new(inputs.shape[1], strides, alpha, settings.infer, scratch);
    let mut sentence = bounds.partition_point(|&bound| bound <= positions.start).saturating_sub(1);
    // Positions fit an `i32`, by the rule.
    for at in positions {
        while bounds[sentence + 1] <= at {
            sentence += 1;
        }
        let mut draws = Draws { key: *key, first_block: (at as u64) << 32, used: 0, block: [0; 4] };
        let less = (draws.scaled(settings.window.into()) >> 32) as usize;
        let reach = usize::from(settings.window) - if settings.shrink { less } else { 0 };
        let window = at.saturating_sub(reach).max(bounds[sentence])
            ..bounds[sentence + 1].min(at + reach + 1);
        // Each step takes its input from a run of the window, less the word itself.
        let (own, run) = match settings.model {
            Model::SkipGram => (at, 1),
            Model::Cbow => (at, window.len()),
            _ => (usize::MAX, 1),
        };
        for first in window.step_by(run) {
            let sources = (first..first + run).filter(|&source| source != own);
            step.clear();
            let mut count = 0;
            for source in sources.clone() {
                step.gather(inputs.row(words.get(source as i32, 0)?)?);
                count += 1;
            }
            if count == 0 {
                continue;
            }
            step.average(count);
            let target = targets.get(at as i32, 0)?;
            visit(&mut step, &outputs, [&paths, &noise], target, settings.negative, &mut draws)?;
            for source in sources {
                step.scatter(inputs.row(words.get(source as i32, 0)?)?);
            }
        }
    }
    Ok(())
}

/// Takes a step through the target's nodes, its own row and its negatives.
#[inline(always)]
fn visit<'a, S: Simd, const DENSE: bool>(
    step: &mut Update<'a, S, DENSE>,
    outputs: &Table<'a>,
    [paths, noise]: [&Option<Grid<Tile<'_>>>; 2],
    target: i32,
    negatives: u16,
    draws: &mut Draws,
) -> Result<()> {
    if let Some(paths) = paths {
        for depth in 0..paths.shape[1] {
            let entry @ 0.. = paths.get(target, depth)? else { break };
            step.visit(outputs.row(entry / 2)?, entry % 2 == 0, true);
        }
    }
    if let Some(noise) = noise {
        step.visit(outputs.row(target)?, true, false);
        for _ in 0..negatives {
            let scaled = draws.scaled(noise.shape[0]);
            let (row, fraction) = ((scaled >> 32) as i32, (scaled as u32 >> 1) as i32);
            let (share, alias) = (noise.get(row, 0)?, noise.get(row, 1)?);
            let drawn = std::hint::select_unpredictable(fraction < share, row, alias);
            if drawn != target {
                step.visit(outputs.row(drawn)?, false, false);
            }
        }
    }
    step.flush();
    Ok(())
}
