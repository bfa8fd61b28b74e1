//! Softmax and its logarithm.

use ndkeel_core::DType;

use super::{Batch, Lines, Simple, padded};
use crate::isa::{Level, Simd, multiversion};
use crate::kernel::Slot;
use crate::lanes::LANES;
use crate::math::exp_below_zero;
use crate::real::Real;
use crate::row::{fill, fold, sum};
use crate::walk::Operand;

pub(crate) fn lower(
    level: Level,
    out: &Operand<'_>,
    x: &Operand<'_>,
    axis: usize,
    log: bool,
    slot: &mut Slot,
) {
    let dtype = x.dtype.compute();
    let (run, weight) = match (dtype, log) {
        (DType::F64, false) => (softmax::<f64, false>(level), 1.2),
        (DType::F64, true) => (softmax::<f64, true>(level), 1.2),
        (_, false) => (softmax::<f32, false>(level), 0.4),
        (_, true) => (softmax::<f32, true>(level), 0.4),
    };
    Lines::new(level, out, x, axis, [dtype; 2]).with(Simple { run, weight }, slot);
}

multiversion! {
    unsafe fn softmax<S, T: Real; LOG: bool>(batch: &Batch) {
        let [mut short, mut result] = [[T::ZERO; LANES]; 2];
        for line in 0..batch.count {
            let out = batch.output.row::<T>(line);
            // SAFETY: both lines have `len` elements, and both buffers a full turn.
            unsafe {
                let x = padded(batch.input.row(line), batch.len, -T::INFINITY, &mut short);
                let target = if batch.len < LANES { result.as_mut_ptr() } else { out };
                one_line::<S, T, LOG>(target, x, batch.len.max(LANES));
                if batch.len < LANES {
                    out.copy_from_nonoverlapping(target, batch.len);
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
        let peak = fold::<S, _>(len, -T::INFINITY, |at| *x.add(at), T::at_least);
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
            fill(out, len, |at| *out.add(at) * scale);
        }
    }
}
