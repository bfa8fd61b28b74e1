//! Softmax and its logarithm.

use ndkeel_core::DType;

use super::{LineTile, Lines, MOST_COLUMNS, SideBySide, Simple};
use crate::kernels::kernel::Slot;
use crate::loops::LANES;
use crate::loops::fold::{fill, fold_reading, sum};
use crate::math::exp_below_zero;
use crate::memory::operand::Operand;
use crate::simd::{Level, Real, Simd, multiversion};

pub(crate) fn lower(
    level: Level,
    out: &Operand<'_>,
    x: &Operand<'_>,
    axis: usize,
    log: bool,
    slot: &mut Slot,
) {
    fn of<T: Real>(level: Level, log: bool, side_by_side: bool) -> unsafe fn(&LineTile) {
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
    unsafe fn columns<S, T: Real; LOG: bool>(tile: &LineTile) {
        let (mut peaks, mut totals) = ([-T::INFINITY; MOST_COLUMNS], [0.0; MOST_COLUMNS]);
        let (peaks, totals) = (&mut peaks[..tile.count], &mut totals[..tile.count]);
        // SAFETY: each place is within the lines.
        let places = || (0..tile.len).map(|at| unsafe { tile.across::<T>(at) });
        for (x, _) in places() {
            peaks.iter_mut().zip(x).for_each(|(peak, &x)| *peak = peak.at_least(x));
        }
        for (x, out) in places() {
            for line in 0..tile.count {
                let power = exp_below_zero::<S, T>(x[line] - peaks[line]);
                out[line] = if LOG { x[line] - peaks[line] } else { power };
                totals[line] += power.to_f64();
            }
        }
        for (scale, &total) in peaks.iter_mut().zip(&*totals) {
            *scale = T::of(if LOG { crate::math::log::<S, f64>(total) } else { 1.0 / total });
        }
        for (_, out) in places() {
            for (out, &scale) in out.iter_mut().zip(&*peaks) {
                *out = if LOG { *out - scale } else { *out * scale };
            }
        }
    }
}

multiversion! {
    unsafe fn rows<S, T: Real; LOG: bool>(tile: &LineTile) {
        // A line shorter than a turn is padded with what adds nothing.
        let [mut short, mut result] = [[-T::INFINITY; LANES]; 2];
        for line in 0..tile.count {
            let out = tile.output.row::<T>(line);
            // SAFETY: both lines have `len` elements, and both buffers a full turn.
            unsafe {
                let mut x = tile.input.row::<T>(line);
                if tile.len < LANES {
                    short.as_mut_ptr().copy_from_nonoverlapping(x, tile.len);
                    x = short.as_mut_ptr();
                }
                let target = if tile.len < LANES { result.as_mut_ptr() } else { out };
                one_line::<S, T, LOG>(target, x, tile.len.max(LANES));
                if tile.len < LANES {
                    out.copy_from_nonoverlapping(target, tile.len);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn one_line<S: Simd, T: Real, const LOG: bool>(out: *mut T, x: *const T, len: usize) {
    // SAFETY: both lines have `len` elements, which is at least a turn.
    unsafe {
        // The peak passes over a NaN, which reaches the whole line through the sum.
        let peak = fold_reading::<S, _, _>(x, len, -T::INFINITY, |at| *x.add(at), T::at_least);
        if LOG {
            let total = sum::<S, _>(
                len,
                #[inline(always)]
                |at| exp_below_zero::<S, T>(*x.add(at) - peak),
            );
            let shift = T::of(total.ln());
            fill(out, len, |at| *x.add(at) - peak - shift);
        } else {
            fill(
                out,
                len,
                #[inline(always)]
                |at| exp_below_zero::<S, T>(*x.add(at) - peak),
            );
            let scale = T::of(1.0 / sum::<S, _>(len, |at| *out.add(at)));
            std::slice::from_raw_parts_mut(out, len).iter_mut().for_each(|out| *out = *out * scale);
        }
    }
}
