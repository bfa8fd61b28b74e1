//! Powers and remainders.

use super::exp::exp;
use super::log;
use super::polynomial::flip;
use crate::simd::{Real, Simd};

/// The logarithm needs more bits than its argument has. float64 has no wider type, so calls libm.
#[inline(always)]
pub(crate) fn pow<S: Simd, T: Real>(x: T, y: T) -> T {
    let (x, y) = (x.to_f64(), y.to_f64());
    T::of(if T::SINGLE { pow_single::<S>(x as f32, y as f32).into() } else { x.powf(y) })
}

#[inline(always)]
fn pow_single<S: Simd>(x: f32, y: f32) -> f32 {
    let (f, n) = log::reduce(f64::from(x.abs()));
    // log(1 + f) = 2 atanh(s). With |s| ≤ 1/5, seven terms of its series give 36 bits.
    let s = f / (f + 2.0);
    let mut series = 2.0 / 13.0;
    for odd in [11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = series.mad::<S>(s * s, 2.0 / odd);
    }
    let logarithm = n.mad::<S>(std::f64::consts::LN_2, series * s);
    // Zero and infinity come out as ∓710, which only a tiny exponent tells from the truth.
    let extreme = (x == 0.0) | (x.abs() == f32::INFINITY);
    let logarithm = logarithm * if extreme { f64::INFINITY } else { 1.0 };
    let size = exp::<S, f64>(logarithm * f64::from(y)) as f32;
    let size = if (x.abs() == 1.0) & !y.is_nan() { 1.0 } else { size };

    let whole = y.trunc() == y;
    let odd = whole & ((y * 0.5).trunc() != y * 0.5);
    let signed = if odd { flip(size, x.bits()) } else { size };
    let undefined = x.is_nan() | ((x < 0.0) & !whole & !extreme);
    let result = if undefined { f32::NAN } else { signed };
    if (y == 0.0) | (x == 1.0) { 1.0 } else { result }
}

/// The exact remainder, with the sign of `x`. Gives up, with NaN, on huge quotients.
#[inline(always)]
pub(crate) fn fmod<S: Simd, T: Real>(x: T, y: T) -> T {
    let (a, b) = (x.abs(), y.abs());
    // The quotient is right or one too large, and either way the product's remainder is exact.
    let quotient = (a / b).trunc();
    let rest = quotient.fused::<S>(-b, a);
    let rest = if rest < T::ZERO { rest + b } else { rest };
    if quotient < T::of((1u64 << T::MANTISSA) as f64) { rest.copysign(x) } else { T::NAN }
}
