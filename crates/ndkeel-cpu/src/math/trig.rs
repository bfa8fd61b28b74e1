//! The circular functions and their inverses.

use std::f64::consts::{FRAC_1_PI, FRAC_2_PI, FRAC_PI_2, PI};

use super::coefficients::{ASIN, ATAN, SIN, TAN};
use super::polynomial::{flip, rounder};
use crate::simd::{Real, Simd};

/// `x − turns · π`, with π in three parts. NaN where `x` is too large for that to be enough.
#[inline(always)]
fn reduce<S: Simd, T: Real>(x: T, turns: T) -> T {
    let middle = T::either(8.742_277_657_347_586e-8, -1.224_646_799_147_353_2e-16);
    let low = T::either(3.430_249_020_011_763_7e-15, 2.994_769_809_718_339_7e-33);
    let r = turns.fused::<S>(low, turns.fused::<S>(middle, turns.fused::<S>(T::of(-PI), x)));
    if x.abs() < T::either(131_072.0, 1e9) { r } else { T::NAN }
}

/// The lowest bit of a rounded sum, moved to the place of the sign.
#[inline(always)]
fn parity<T: Real>(sum: T) -> T::Word {
    sum.bits() << (8 * size_of::<T>() - 1)
}

/// Gives up, with NaN, on huge arguments.
#[inline(always)]
pub(crate) fn sin<S: Simd, T: Real>(x: T) -> T {
    let sum = x.abs().mad::<S>(T::of(FRAC_1_PI), rounder());
    flip(SIN.odd::<S, T>(reduce::<S, T>(x.abs(), sum - rounder())), parity(sum) ^ x.bits())
}

/// Gives up, with NaN, on huge arguments.
#[inline(always)]
pub(crate) fn cos<S: Simd, T: Real>(x: T) -> T {
    let sum = x.abs().mad::<S>(T::of(FRAC_1_PI), T::of(0.5)) + rounder();
    flip(SIN.odd::<S, T>(reduce::<S, T>(x.abs(), sum - rounder() - T::of(0.5))), parity(sum))
}

/// Gives up, with NaN, on huge arguments.
#[inline(always)]
pub(crate) fn tan<S: Simd, T: Real>(x: T) -> T {
    let sum = x.abs().mad::<S>(T::of(FRAC_2_PI), rounder());
    let near = TAN.odd::<S, T>(reduce::<S, T>(x.abs(), (sum - rounder()) * T::of(0.5)));
    let odd = T::from_bits(parity(sum)).is_sign_negative();
    flip(if odd { -T::ONE / near } else { near }, x.bits())
}

/// `asin |x|` up to a half. Above that, where the slope is steep, half of `acos |x|`.
#[inline(always)]
fn half_angle<S: Simd, T: Real>(x: T) -> (T, bool) {
    let steep = x.abs() > T::of(0.5);
    let square = if steep { x.abs().mad::<S>(T::of(-0.5), T::of(0.5)) } else { x * x };
    let root = if steep { square.sqrt() } else { x.abs() };
    ((ASIN.at::<S, T>(square) * square).mad::<S>(root, root), steep)
}

#[inline(always)]
pub(crate) fn asin<S: Simd, T: Real>(x: T) -> T {
    let (angle, steep) = half_angle::<S, T>(x);
    (if steep { angle.mad::<S>(T::of(-2.0), T::of(FRAC_PI_2)) } else { angle }).copysign(x)
}

#[inline(always)]
pub(crate) fn acos<S: Simd, T: Real>(x: T) -> T {
    let (angle, steep) = half_angle::<S, T>(x);
    let signed = angle.copysign(x);
    let start = if x < T::ZERO { T::of(PI) } else { T::ZERO };
    if steep { signed.mad::<S>(T::of(2.0), start) } else { T::of(FRAC_PI_2) - signed }
}

#[inline(always)]
pub(crate) fn atan<S: Simd, T: Real>(x: T) -> T {
    let steep = x.abs() > T::ONE;
    let angle = ATAN.odd::<S, T>(if steep { T::ONE / x.abs() } else { x.abs() });
    (if steep { T::of(FRAC_PI_2) - angle } else { angle }).copysign(x)
}

#[inline(always)]
pub(crate) fn atan2<S: Simd, T: Real>(y: T, x: T) -> T {
    let (rise, run) = (y.abs(), x.abs());
    let steep = rise > run;
    let slope = if steep { run } else { rise } / if steep { rise } else { run };
    // Two zeros and two infinities have no quotient, but they do have an angle.
    let tied = if rise == T::ZERO { T::ZERO } else { T::ONE };
    let angle = ATAN.odd::<S, T>(if rise == run { tied } else { slope });
    let angle = if steep { T::of(FRAC_PI_2) - angle } else { angle };
    (if x.is_sign_negative() { T::of(PI) - angle } else { angle }).copysign(y)
}
