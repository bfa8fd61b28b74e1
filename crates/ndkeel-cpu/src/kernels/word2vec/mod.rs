//! The word2vec aggregates: from a list of words to the steps that it stands for.
//!
//! An ordered job is one part. A relaxed one is cut anywhere, since a word's window and random
//! numbers depend on its position alone, and its threads share the tables with no lock.
#![allow(unsafe_code)]

mod update;

use std::ops::Range;

use ndkeel_core::{Error, Result, error};
use ndkeel_ops::aggregate::{Aggregate, Model};
use ndkeel_ops::random::Key;
use ndkeel_surface::Job;

use self::update::{GROUP, Update};
use crate::kernels::kernel::{Kernel, Needs, Phase, Slot};
use crate::memory::operand::{Operand, Ptr};
use crate::memory::scratch::Scratch;
use crate::simd::{Level, Simd, Vector, dispatch, multiversion};

/// The words in one part of a relaxed job.
const PART: usize = 64;
/// The cost of one element of one visited row, which is seldom in the nearest cache.
const NANOS_PER_ELEMENT: f32 = 0.4;

/// An operand of two axes, or of one as a single column.
#[derive(Clone, Copy)]
struct Grid<T> {
    start: Ptr<T>,
    shape: [usize; 2],
    steps: [isize; 2],
    /// What an error calls its rows.
    name: &'static str,
}

impl<T> Grid<T> {
    fn of(job: &Job<'_>, input: u8, name: &'static str) -> Result<Self> {
        let operand = Operand::of(job.input(input.into())?)?;
        let shape = [0, 1].map(|axis| operand.shape().get(axis).copied().unwrap_or(1));
        let steps = [0, 1].map(|axis| operand.view.strides().get(axis).copied().unwrap_or(1));
        Ok(Self { start: Ptr(operand.start.0.cast()), shape, steps, name })
    }

    /// The start of a row that an index tensor names.
    #[inline(always)]
    fn row(&self, index: i32) -> Result<*mut T> {
        if index < 0 || index as usize >= self.shape[0] {
            return Err(stray(index, self.shape[0], self.name));
        }
        Ok(self.start.at(index as isize * self.steps[0]))
    }
}

#[cold]
fn stray(index: i32, rows: usize, name: &str) -> Error {
    error!(IndexOutOfRange, "index {index} is out of range for {name}, which has {rows} rows")
}

impl Grid<i32> {
    /// # Safety
    ///
    /// The operand is borrowed, and `column` is one of its columns.
    #[inline(always)]
    unsafe fn get(&self, row: i32, column: usize) -> Result<i32> {
        let place = self.row(row)?.wrapping_offset(column as isize * self.steps[1]);
        // SAFETY: both indices are within the shape.
        Ok(unsafe { place.read() })
    }
}

#[derive(Clone, Copy)]
struct Setup {
    train: unsafe fn(&Setup, &[usize], Range<usize>, Scratch<'_>) -> Result<()>,
    settings: Aggregate,
    key: Key,
    inputs: Grid<f32>,
    outputs: Grid<f32>,
    words: Grid<i32>,
    targets: Grid<i32>,
    paths: Option<Grid<i32>>,
    noise: Option<Grid<i32>>,
    alpha: Ptr<f32>,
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
    let optional = |input: Option<u8>, name| input.map(|n| Grid::of(job, n, name)).transpose();
    let (inputs, outputs) = (Grid::of(job, 0, "inputs")?, Grid::of(job, 1, "outputs")?);
    let dense = inputs.steps[1] == 1 && outputs.steps[1] == 1;
    let can_share = dispatch!(level, shares());
    let setup = Setup {
        train: match dense && (can_share || !settings.relaxed) {
            true => train::<true>(level),
            false => train::<false>(level),
        },
        settings,
        key,
        inputs,
        outputs,
        words: Grid::of(job, 2, "words")?,
        targets: Grid::of(job, settings.targets.unwrap_or(2), "targets")?,
        paths: optional(settings.paths, "paths")?.filter(|paths| paths.shape[1] > 0),
        noise: optional(settings.noise, "noise")?.filter(|noise| noise.shape[0] > 0),
        alpha: Ptr(Operand::of(job.input(5)?)?.start.0.cast()),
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

fn shares<S: Simd>() -> bool {
    <S::Narrow as Simd>::F32::SHARES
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

    unsafe fn run(&self, _: usize, parts: Range<usize>, scratch: Scratch<'_>) -> Result<()> {
        let Some(setup) = &self.setup else { return Ok(()) };
        let count = setup.words.shape[0];
        let part = if setup.settings.relaxed { PART } else { count };
        let words = parts.start * part..count.min(parts.end * part);
        // SAFETY: the caller's. `lower` chose accesses that fit the strides, and that threads may share
        // if there is more than one part.
        unsafe { (setup.train)(setup, &self.bounds, words, scratch) }
    }
}

multiversion! {
    narrow
    /// With `DENSE`, the tables' rows are contiguous.
    unsafe fn train<S; DENSE: bool>(
        setup: &Setup,
        bounds: &[usize],
        words: Range<usize>,
        scratch: Scratch<'_>,
    ) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { train_with::<S, DENSE>(setup, bounds, words, scratch) }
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

/// # Safety
///
/// As for [`Kernel::run`]; and `DENSE` suits the tables' strides and any other threads.
#[inline(always)]
unsafe fn train_with<S: Simd, const DENSE: bool>(
    setup: &Setup,
    bounds: &[usize],
    positions: Range<usize>,
    scratch: Scratch<'_>,
) -> Result<()> {
    let Setup { settings, inputs, words, targets, key, .. } = setup;
    let mut sentence = bounds.partition_point(|&bound| bound <= positions.start).saturating_sub(1);
    // SAFETY: the operands are borrowed, every row comes from `Grid::row`, which checks it, and the
    // rule has checked the columns. Positions fit an `i32`, by the rule too.
    unsafe {
        let (strides, alpha) = ([inputs.steps[1], setup.outputs.steps[1]], setup.alpha.0.read());
        let mut step =
            Update::<S, DENSE>::new(inputs.shape[1], strides, alpha, settings.infer, scratch);
        for at in positions {
            while bounds[sentence + 1] <= at {
                sentence += 1;
            }
            let mut draws =
                Draws { key: *key, first_block: (at as u64) << 32, used: 0, block: [0; 4] };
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
                visit(setup, &mut step, targets.get(at as i32, 0)?, &mut draws)?;
                for source in sources {
                    step.scatter(inputs.row(words.get(source as i32, 0)?)?);
                }
            }
        }
    }
    Ok(())
}

/// Takes a step through the target's nodes, its own row and its negatives.
///
/// # Safety
///
/// As for [`train_with`].
#[inline(always)]
unsafe fn visit<S: Simd, const DENSE: bool>(
    Setup { settings, outputs, paths, noise, .. }: &Setup,
    step: &mut Update<'_, S, DENSE>,
    target: i32,
    draws: &mut Draws,
) -> Result<()> {
    // SAFETY: the caller's.
    unsafe {
        if let Some(paths) = paths {
            for depth in 0..paths.shape[1] {
                let entry @ 0.. = paths.get(target, depth)? else { break };
                step.visit(outputs.row(entry / 2)?, entry % 2 == 0, true);
            }
        }
        if let Some(noise) = noise {
            step.visit(outputs.row(target)?, true, false);
            for _ in 0..settings.negative {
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
    }
    Ok(())
}
