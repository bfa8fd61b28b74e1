//! Running sums and products.

use std::num::Wrapping;
use std::ops::{Add, Mul};

use bytemuck::Pod;
use ndkeel_core::DType;

use super::driver::{INTERLEAVED, LineTile, Lines, MOST_COLUMNS, SideBySide, Simple};
use crate::kernels::kernel::Slot;
use crate::loops::LANES;
use crate::memory::tiling::{Input, Target};
use crate::simd::{Level, multiversion};

pub(crate) fn lower(
    level: Level,
    out: Target<'_>,
    x: &Input<'_>,
    axis: usize,
    product: bool,
    slot: &mut Slot,
) {
    fn of<T: Running>(level: Level, product: bool, side_by_side: bool) -> fn(&mut LineTile<'_>) {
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
trait Running: Pod {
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

/// Takes a term into a total, and gives the result there.
#[inline(always)]
fn advance<T: Running, const PRODUCT: bool>(total: &mut T::Total, term: T) -> T {
    *total = if PRODUCT { *total * term.widen() } else { *total + term.widen() };
    T::narrow(*total)
}

multiversion! { narrow
    fn rows<S, T: Running; PRODUCT: bool>(tile: &mut LineTile<'_>) {
        let whole = tile.input.rows() / INTERLEAVED * INTERLEAVED;
        for first in (0..whole).step_by(INTERLEAVED) {
            some_rows::<T, PRODUCT, INTERLEAVED>(tile, first);
        }
        for line in whole..tile.input.rows() {
            some_rows::<T, PRODUCT, 1>(tile, line);
        }
    }
}

#[inline(always)]
fn some_rows<T: Running, const PRODUCT: bool, const N: usize>(
    tile: &mut LineTile<'_>,
    first: usize,
) {
    let len = tile.input.columns();
    let x: [&[T]; N] = std::array::from_fn(|n| &tile.input.row(first + n)[..len]);
    let mut out = tile.output.several::<T, N>(first).map(|out| &mut out[..len]);
    let mut totals: [_; N] = std::array::from_fn(|n| {
        out[n][0] = x[n][0];
        x[n][0].widen()
    });
    for at in 1..len {
        for n in 0..N {
            out[n][at] = advance::<T, PRODUCT>(&mut totals[n], x[n][at]);
        }
    }
}

multiversion! { narrow
    fn columns<S, T: Running; PRODUCT: bool>(tile: &mut LineTile<'_>) {
        let (input, count) = (tile.input, tile.input.columns());
        if count < LANES {
            // Too few for vectors, but their totals can stay in registers.
            let whole = count / INTERLEAVED * INTERLEAVED;
            for first in (0..whole).step_by(INTERLEAVED) {
                some_columns::<T, PRODUCT, INTERLEAVED>(tile, first);
            }
            return (whole..count).for_each(|line| some_columns::<T, PRODUCT, 1>(tile, line));
        }
        let mut totals = [T::Total::default(); MOST_COLUMNS];
        totals.iter_mut().zip(input.row::<T>(0)).for_each(|(total, x)| *total = x.widen());
        tile.output.row::<T>(0).copy_from_slice(input.row(0));
        for at in 1..input.rows() {
            for ((total, &x), out) in totals.iter_mut().zip(input.row(at)).zip(tile.output.row(at)) {
                *out = advance::<T, PRODUCT>(total, x);
            }
        }
    }
}

#[inline(always)]
fn some_columns<T: Running, const PRODUCT: bool, const N: usize>(
    tile: &mut LineTile<'_>,
    first: usize,
) {
    let (input, output) = (tile.input, &mut tile.output);
    let top = &input.row::<T>(0)[first..][..N];
    let mut totals: [_; N] = std::array::from_fn(|n| top[n].widen());
    output.row(0)[first..][..N].copy_from_slice(top);
    for at in 1..input.rows() {
        let (x, out) = (&input.row(at)[first..][..N], &mut output.row(at)[first..][..N]);
        for n in 0..N {
            out[n] = advance::<T, PRODUCT>(&mut totals[n], x[n]);
        }
    }
}
