//! Elementwise jobs, alone or fused.
//!
//! One op over contiguous operands is a single call of a loop. Anything else is a short program of
//! such loops, run over tiles that stay in L1, or for cheap float32 ops through registers. Each step rounds as it would on its own, so fusion
//! changes no bits.

mod cached;
pub(crate) mod composite;
mod direct;
mod geometry;
mod registers;
mod steps;
mod tiled;

pub(crate) use cached::Cached;
pub(crate) use direct::Direct;
pub(crate) use steps::MOST_OPERANDS;
pub(crate) use tiled::{Epilogue, Tiled};

use ndkeel_core::{Result, error};
use ndkeel_ops::Action;
use ndkeel_surface::{Chain, Job};
use smallvec::SmallVec;

use self::steps::Assembler;
use crate::kernels::kernel::Slot;
use crate::kernels::moves::copies;
use crate::memory::operand::Operand;
use crate::memory::tiling::{Input, Target};
use crate::simd::Level;

/// Lowers a job that has a [chain](Job::chain).
pub(crate) fn lower(level: Level, job: &Job<'_>, slot: &mut Slot) -> Result<()> {
    if let Some(direct) = Direct::of(level, job) {
        slot.put(direct);
        return Ok(());
    }
    let (out, x) = (Target::of(job, 0)?, Input::of(job.inputs()[0])?);
    let moves = job.action() == Action::Cast && out.dtype == x.dtype;
    if moves && x.start.0 == out.start.0 {
        slot.clear();
    } else if moves && !(out.view.is_contiguous() && x.view.is_contiguous()) {
        copies::lower(level, out, &x, slot);
    } else {
        tile(level, job, false, slot.reuse())?;
    }
    Ok(())
}

/// Lowers a job so that another kernel can apply it to pieces of its output.
///
/// The result points into `slot`, and is good until that changes.
pub(crate) fn lower_epilogue(level: Level, job: &Job<'_>, slot: &mut Slot) -> Result<Epilogue> {
    let kernel = slot.reuse();
    tile(level, job, true, kernel)?;
    Ok(Epilogue::new(kernel))
}

fn tile(level: Level, job: &Job<'_>, in_order: bool, kernel: &mut Tiled) -> Result<()> {
    let chain = job.chain().ok_or_else(|| error!(Unsupported, "the job is not elementwise"))?;
    let mut operands = SmallVec::<[_; MOST_OPERANDS]>::new();
    for &array in job.inputs().iter().chain(job.outputs()) {
        operands.push(Operand::of(array)?);
    }
    Assembler::with(level, &operands, job.inputs().len(), &mut |assembler| {
        // The assembler's number for each of the chain's values. Those of the inputs agree.
        let mut values: [u8; MOST_OPERANDS + Chain::MAX_STEPS] = std::array::from_fn(|n| n as u8);
        for (result, step) in (job.inputs().len()..).zip(chain.steps()) {
            let mut from = [0; 3];
            from.iter_mut().zip(step.operands()).for_each(|(from, value)| *from = values[value]);
            values[result] = match step.action() {
                Action::Map(formula) => assembler.map(formula, &from[..formula.arity()])?,
                Action::Select => assembler.select(from),
                _ => assembler.cast(from[0], step.result()),
            };
        }
        assembler.finish(chain.stores().map(|value| values[value]), in_order, kernel);
        Ok(())
    })
}
