//! Running sums and products.

use std::num::Wrapping;
use std::ops::{Add, Mul};

use ndkeel_core::DType;

use super::{Batch, Lines, Simple};
use crate::isa::{Level, multiversion};
use crate::kernel::Slot;
use crate::walk::Operand;

/// Lines that advance together, to hide the latency of each one's chain of additions.
const ABREAST: usize = 4;

pub(crate) fn lower(
    level: Level,
    out: &Operand<'_>,
    x: &Operand<'_>,
    axis: usize,
    product: bool,
    slot: &mut Slot,
) {
    fn of<T: Running>(level: Level, product: bool) -> unsafe fn(&Batch) {
        if product { scan::<T, true>(level) } else { scan::<T, false>(level) }
    }
    let dtype = out.dtype.compute();
    let run = match dtype {
        DType::F32 => of::<f32>(level, product),
        DType::F64 => of::<f64>(level, product),
        _ => of::<u64>(level, product),
    };
    Lines::new(level, out, x, axis, [dtype; 2]).with(Simple { run, weight: 0.8 }, slot);
}

/// An element, and the type that its running total is kept in.
trait Running: Copy + 'static {
    type Total: Copy + Add<Output = Self::Total> + Mul<Output = Self::Total>;

    fn widen(self) -> Self::Total;
    fn narrow(total: Self::Total) -> Self;
}

macro_rules! running {
    ($($type:ty: $total:ty, |$value:ident| $widen:expr, $narrow:expr;)*) => {$(
        impl Running for $type {
            type Total = $total;

            #[inline(always)]
            fn widen(self) -> $total {
                let $value = self;
                $widen
            }

            #[inline(always)]
            fn narrow($value: $total) -> Self {
                $narrow
            }
        }
    )*};
}

// A float32 total would stop growing after 2²⁴ equal terms.
running! {
    f32: f64, |value| value.into(), value as f32;
    f64: f64, |value| value, value;
    u64: Wrapping<u64>, |value| Wrapping(value), value.0;
}

multiversion! { narrow
    unsafe fn scan<S, T: Running; PRODUCT: bool>(batch: &Batch) {
        let whole = batch.count / ABREAST * ABREAST;
        // SAFETY: every line named is one of the batch's.
        unsafe {
            for first in (0..whole).step_by(ABREAST) {
                abreast::<T, PRODUCT, ABREAST>(batch, first);
            }
            for line in whole..batch.count {
                abreast::<T, PRODUCT, 1>(batch, line);
            }
        }
    }
}

#[inline(always)]
unsafe fn abreast<T: Running, const PRODUCT: bool, const N: usize>(batch: &Batch, first: usize) {
    let lines: [_; N] = std::array::from_fn(|n| {
        (batch.input.row::<T>(first + n), batch.output.row::<T>(first + n))
    });
    // SAFETY: each line has `len` elements, and at least one.
    unsafe {
        let mut totals = lines.map(|(x, out)| {
            *out = *x;
            (*x).widen()
        });
        for at in 1..batch.len {
            for (total, (x, out)) in totals.iter_mut().zip(lines) {
                let term = (*x.add(at)).widen();
                *total = if PRODUCT { *total * term } else { *total + term };
                *out.add(at) = T::narrow(*total);
            }
        }
    }
}
