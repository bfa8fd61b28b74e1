//! Stable sorts and the top k.
//!
//! Elements become unsigned keys, so every dtype takes the same kernels and float64 needs no
//! feature. Runs are sorted in workgroup memory and then merged in pairs. A run never keeps more
//! than the output can hold, so for a small k each pass has half the work of the one before.

use ndkeel_core::{DType, Result, Scalar, ensure};

use super::teams::countable;
use crate::lower::{Cuts, Kernel, Lowering, Operand, Walk};
use crate::wgsl::{Shader, Stores};

const LANES: usize = 256;
/// The most entries of three words, as a power of two, that fit every adapter's workgroup memory.
const BLOCK: usize = 1024;
/// The entries that a lane merges, which repays the search for where they start.
const SHARE: usize = 8;
/// About what a lane does in either kind of pass.
const ACCESSES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Sorting {
    /// Whether it merges runs, as opposed to making the first ones.
    merges: bool,
    /// Whether it writes the output.
    last: bool,
    /// Of an element.
    size: usize,
    positions: bool,
}

/// How one row's entries lie between passes. All runs but the last are full.
#[derive(Clone, Copy)]
struct Runs {
    entries: usize,
    len: usize,
}

impl Runs {
    /// What is left when each `span` of these entries becomes a run of at most `kept`.
    fn gathered(self, span: usize, kept: usize) -> Self {
        let len = span.min(kept);
        Self { entries: self.entries / span * len + (self.entries % span).min(len), len }
    }

    fn count(self) -> usize {
        self.entries.div_ceil(self.len)
    }
}

pub(super) fn sort(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    [x]: [&Operand; 1],
    (axis, descending, positions): (usize, bool, bool),
) -> Result<()> {
    let axis_of = &|other, _| (other != axis).then_some(other);
    let cuts = Cuts { outputs: 1, axes: x.shape().len(), axis_of, complete: false };
    lowering.split(&[out.clone(), x.clone()], cuts, &mut |lowering, operands, _| {
        sort_piece(lowering, [&operands[1], &operands[0]], axis, descending, positions)
    })
}

fn sort_piece(
    lowering: &mut Lowering<'_>,
    [x, out]: [&Operand; 2],
    axis: usize,
    descending: bool,
    positions: bool,
) -> Result<()> {
    let (mut shape, size) = (x.shape().clone(), x.dtype().size());
    let (len, kept) = (countable(shape[axis])?, out.shape()[axis]);
    shape[axis] = 1;
    let rows = Walk::unordered(&shape, 2, |k, axis| [x, out][k].stride(axis));
    countable(rows.len().saturating_mul(len))?;
    let span = len.next_power_of_two().min(BLOCK);
    let first_runs = Runs { entries: len, len: 1 }.gathered(span, kept);

    // Passes alternate between two arrays, and take as many rows at a time as those can hold.
    let (mut batch, mut arrays) = (rows.len(), [out.clone(), out.clone()]);
    if first_runs.count() > 1 {
        lowering.spare(Sorting { merges: false, last: true, size, positions });
        let words = first_runs.entries * (2 + size / 8);
        batch = batch.min(lowering.capabilities().max_binding / (4 * words));
        ensure!(batch > 0, Unsupported, "the keys of a row of {len} do not fit a binding");
        for array in &mut arrays[..(first_runs.count() - 1).min(2)] {
            *array = lowering.scratch(DType::U32, &[batch * words])?;
        }
    }
    for first_row in (0..rows.len()).step_by(batch) {
        let count = batch.min(rows.len() - first_row);
        let (mut before, mut runs) = (None::<Runs>, first_runs);
        for pass in 0.. {
            let last = runs.count() == 1;
            let kernel =
                Sorting { merges: before.is_some(), last, size, positions: positions && last };
            let groups = match before {
                None => (count * runs.count()).div_ceil(BLOCK / span),
                Some(_) => (count * runs.count() * runs.len.div_ceil(SHARE)).div_ceil(LANES),
            };
            if first_row + pass > 0 {
                lowering.barrier();
            }
            let task =
                lowering.task(kernel, groups).effort(LANES, ACCESSES).address(x).address(out);
            task.signed(x.stride(axis))
                .signed(out.stride(axis))
                .walk(&rows)
                .word(first_row)
                .word(count);
            task.address(&arrays[pass % 2]).word(runs.entries).word(runs.len);
            match before {
                None => task
                    .word(len)
                    .word(span)
                    .word(infinity(x.dtype()))
                    .pair(flip(x.dtype(), descending)),
                Some(before) => {
                    task.address(&arrays[1 - pass % 2]).word(before.entries).word(before.len)
                }
            };
            if last {
                break;
            }
            (before, runs) = (Some(runs), runs.gathered(2 * runs.len, kept));
        }
    }
    Ok(())
}

/// The word that has the sign and the exponent of a float's infinity, or zero for an integer.
fn infinity(dtype: DType) -> usize {
    match dtype.is_float() {
        true => {
            (Scalar::from(f64::INFINITY).to_bits(dtype) << (64 - 8 * dtype.size()) >> 32) as usize
        }
        false => 0,
    }
}

/// The bits to invert in a key, whose high word comes first.
fn flip(dtype: DType, descending: bool) -> u64 {
    let sign = u64::from(dtype.is_integer() && dtype.is_signed()) << 31;
    if descending { !sign } else { sign }
}

impl Kernel for Sorting {
    fn shader(cases: &[&Self]) -> Shader {
        let Self { merges, last, size, positions } = *cases[0];
        let pass = if merges { include_str!("merges.wgsl") } else { include_str!("blocks.wgsl") };
        let stored = if last && !positions { size } else { 8 };
        let stores = if stored < 4 { Stores::Bytes } else { Stores::Words };
        Shader::new([include_str!("entries.wgsl"), pass].concat(), LANES, stores)
            .with("$SIZE", size)
            .with("$STORED", stored)
            .with("$LAST", last)
            .with("$POSITIONS", positions)
            .with("$BLOCK", BLOCK)
            .with("$SHARE", SHARE)
    }
}
