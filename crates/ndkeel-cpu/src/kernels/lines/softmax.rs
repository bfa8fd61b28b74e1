//! Softmax and its logarithm.

use ndkeel_core::DType;

use super::driver::{LineTile, Lines, MOST_COLUMNS, SideBySide, Simple};
use crate::kernels::kernel::Slot;
use crate::loops::LANES;
use crate::math::exp_below_zero;
use crate::memory::tiling::{Input, Target};
use crate::simd::fold::{fill, fold, sum};
use crate::simd::{Level, Real, Simd, multiversion};

/// The terms of a column that are added up in their own precision, before they join its total.
const COLUMN_BLOCK: usize = 32;

pub(crate) fn lower(
    level: Level,
    out: Target<'_>,
    x: &Input<'_>,
    axis: usize,
    log: bool,
    slot: &mut Slot,
) {
    fn of<T: Real>(level: Level, log: bool, side_by_side: bool) -> fn(&mut LineTile<'_>) {
        match (log, side_by_side) {
            (false, false) => rows::<T, false>(level),
            (true, false) => rows::<T, true>(level),
            (false, true) => columns::<T, false>(level),
            (true, true) => columns::<T, true>(level),
        }
    }
    let dtype = x.dtype.compute();
    let lines = Lines::new(
        level,
        out,
        x,
        axis,
        [dtype; 2],
        Some(SideBySide { fewest: LANES, short: 2 * LANES }),
    );
    let (run, weight) = match dtype {
        DType::F64 => (of::<f64>(level, log, lines.side_by_side), 1.5),
        _ => (of::<f32>(level, log, lines.side_by_side), 0.5),
    };
    lines.with(Simple { run, weight }, slot);
}

multiversion! { narrow
    fn columns<S, T: Real; LOG: bool>(tile: &mut LineTile<'_>) {
        let (input, output) = (tile.input, &mut tile.output);
        let (len, count) = (input.rows(), input.columns());
        let (mut peaks, mut totals) = ([-T::INFINITY; MOST_COLUMNS], [0.0; MOST_COLUMNS]);
        let (peaks, totals) = (&mut peaks[..count], &mut totals[..count]);
        for at in 0..len {
            peaks.iter_mut().zip(input.row(at)).for_each(|(peak, &x)| *peak = peak.at_least(x));
        }
        let sums = &mut [T::ZERO; MOST_COLUMNS][..count];
        for at in 0..len {
            let (x, out) = (&input.row::<T>(at)[..count], &mut output.row::<T>(at)[..count]);
            for line in 0..count {
                let power = exp_below_zero::<S, T>(x[line] - peaks[line]);
                out[line] = if LOG { x[line] - peaks[line] } else { power };
                sums[line] = sums[line] + power;
            }
            if (at + 1).is_multiple_of(COLUMN_BLOCK) || at + 1 == len {
                for (total, sum) in totals.iter_mut().zip(&mut *sums) {
                    *total += std::mem::replace(sum, T::ZERO).to_f64();
                }
            }
        }
        for (scale, &total) in peaks.iter_mut().zip(&*totals) {
            *scale = if LOG { crate::math::log::<S, T>(T::of(total)) } else { T::of(1.0 / total) };
        }
        for at in 0..len {
            for (out, &scale) in output.row::<T>(at).iter_mut().zip(&*peaks) {
                *out = if LOG { *out - scale } else { *out * scale };
            }
        }
    }
}

multiversion! {
    fn rows<S, T: Real; LOG: bool>(tile: &mut LineTile<'_>) {
        // A line shorter than a turn is padded with what adds nothing.
        let ([mut short, mut result], len) = ([[-T::INFINITY; LANES]; 2], tile.input.columns());
        for line in 0..tile.input.rows() {
            let (mut x, out) = (tile.input.row::<T>(line), tile.output.row::<T>(line));
            if len < LANES {
                short[..len].copy_from_slice(x);
                x = &short;
            }
            one_line::<S, T, LOG>(if len < LANES { &mut result } else { out }, x);
            if len < LANES {
                out.copy_from_slice(&result[..len]);
            }
        }
    }
}

#[inline(always)]
fn one_line<S: Simd, T: Real, const LOG: bool>(out: &mut [T], x: &[T]) {
    // The peak passes over a NaN, which reaches the whole line through the sum.
    let peak = fold::<S, true, T, T, T>((x, x), -T::INFINITY, |x, _| x, T::at_least);
    fill(
        out,
        [x; 3],
        #[inline(always)]
        |x, _, _| exp_below_zero::<S, T>(x - peak),
    );
    let total = sum::<S, T>(out, |power| power);
    if LOG {
        let shift = T::of(total.ln());
        fill(out, [x; 3], |x, _, _| x - peak - shift);
    } else {
        let scale = T::of(1.0 / total);
        out.iter_mut().for_each(|out| *out = *out * scale);
    }
}
