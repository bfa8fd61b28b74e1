//! Running sums and products.

use std::num::Wrapping;
use std::ops::{Add, Mul};

use ndkeel_core::DType;

use super::{INTERLEAVED, LineTile, Lines, MOST_COLUMNS, SideBySide, Simple};
use crate::kernels::kernel::Slot;
use crate::loops::LANES;
use crate::memory::operand::Operand;
use crate::memory::port::Rows;
use crate::simd::{Level, multiversion};

pub(crate) fn lower(
    level: Level,
    out: &Operand<'_>,
    x: &Operand<'_>,
    axis: usize,
    product: bool,
    slot: &mut Slot,
) {
    fn of<T: Running>(level: Level, product: bool, side_by_side: bool) -> unsafe fn(&LineTile) {
        match (product, side_by_side) {
            (false, false) => rows::<T, false>(level),
            (true, false) => rows::<T, true>(level),
            (false, true) => columns::<T, false>(level),
            (true, true) => columns::<T, true>(level),
        }
    }
    let dtype = out.dtype.compute();
    let lines =
        Lines::new(level, out, x, axis, [dtype; 2], Some(SideBySide { fewest: 2, short: 0 }));
    let run = match dtype {
        DType::F32 => of::<f32>(level, product, lines.side_by_side),
        DType::F64 => of::<f64>(level, product, lines.side_by_side),
        _ => of::<u64>(level, product, lines.side_by_side),
    };
    lines.with(Simple { run, weight: 0.6 }, slot);
}

/// An element, and the type that its running total is kept in.
trait Running: Copy + 'static {
    type Total: Copy + Default + Add<Output = Self::Total> + Mul<Output = Self::Total>;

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
    unsafe fn rows<S, T: Running; PRODUCT: bool>(tile: &LineTile) {
        // SAFETY: the caller's promise.
        unsafe { in_groups::<T, PRODUCT>(tile, [[tile.input.pitch, 1], [tile.output.pitch, 1]]) }
    }
}

/// Scans the lines a few at a time, given the steps from line to line and along one, in the input
/// and in the output.
#[inline(always)]
unsafe fn in_groups<T: Running, const PRODUCT: bool>(tile: &LineTile, steps: [[isize; 2]; 2]) {
    let whole = tile.count / INTERLEAVED * INTERLEAVED;
    // SAFETY: every line named is one of the tile's.
    unsafe {
        for first in (0..whole).step_by(INTERLEAVED) {
            interleaved::<T, PRODUCT, INTERLEAVED>(tile, first, steps);
        }
        for line in whole..tile.count {
            interleaved::<T, PRODUCT, 1>(tile, line, steps);
        }
    }
}

#[inline(always)]
unsafe fn interleaved<T: Running, const PRODUCT: bool, const N: usize>(
    tile: &LineTile,
    first: usize,
    [from, to]: [[isize; 2]; 2],
) {
    let lines: [_; N] = std::array::from_fn(|n| {
        let start =
            |rows: Rows, step| rows.row::<T>(0).wrapping_offset((first + n) as isize * step);
        (start(tile.input, from[0]), start(tile.output, to[0]))
    });
    // SAFETY: each line has `len` elements, and at least one.
    unsafe {
        let mut totals = lines.map(|(x, out)| {
            *out = *x;
            (*x).widen()
        });
        for at in 1..tile.len as isize {
            for (total, (x, out)) in totals.iter_mut().zip(lines) {
                let term = (*x.offset(at * from[1])).widen();
                *total = if PRODUCT { *total * term } else { *total + term };
                *out.offset(at * to[1]) = T::narrow(*total);
            }
        }
    }
}

multiversion! { narrow
    unsafe fn columns<S, T: Running; PRODUCT: bool>(tile: &LineTile) {
        if tile.count < LANES {
            // SAFETY: the caller's promise.
            return unsafe { in_groups::<T, PRODUCT>(tile, [[1, tile.input.pitch], [1, tile.output.pitch]]) };
        }
        let mut totals = [T::Total::default(); MOST_COLUMNS];
        for at in 0..tile.len {
            // SAFETY: the place is within the lines.
            let (x, out) = unsafe { tile.across::<T>(at) };
            for ((total, x), out) in totals.iter_mut().zip(x).zip(out) {
                let joined = if PRODUCT { *total * x.widen() } else { *total + x.widen() };
                *total = if at == 0 { x.widen() } else { joined };
                *out = T::narrow(*total);
            }
        }
    }
}
