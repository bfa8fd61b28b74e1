//! The error function, its complement, and the normal distribution function.

use std::hint::select_unpredictable;

use super::coefficients::{ERF, ERFC, NORMAL};
use super::exp::{exp_below_zero, moderate_expm1, near_one, reduce_product, scale};
use super::polynomial::bias;
use crate::simd::{Real, Simd};

#[inline(always)]
pub(crate) fn erf<S: Simd, T: Real>(x: T) -> T {
    // One polynomial serves float32 up to 4, where the result is one. float64 needs two.
    let end = T::either(4.0, 1.0);
    let a = x.abs().at_most(end);
    let near = moderate_expm1::<S, T>(ERF.at::<S, T>(a).mad::<S>(-a, -a));
    let far = if T::SINGLE { near } else { tail::<S, T>(x.abs()) - T::ONE };
    select_unpredictable(a < end, near, far).copysign(x)
}

#[inline(always)]
pub(crate) fn erfc<S: Simd, T: Real>(x: T) -> T {
    // Near zero the form that erf has rounds fewer times.
    let a = x.abs().at_most(T::of(0.75));
    let near = exp_below_zero::<S, T>(ERF.at::<S, T>(a).mad::<S>(-a, -a));
    let tail = select_unpredictable(a < T::of(0.75), near, tail::<S, T>(x.abs()));
    if x < T::ZERO { T::of(2.0) - tail } else { tail }
}

/// `erfc(a)` for `a ≥ 0`.
#[inline(always)]
fn tail<S: Simd, T: Real>(a: T) -> T {
    // Just past the point where the result rounds to zero.
    let a = a.at_most(T::either(10.2, 27.4));
    let two = T::of(2.0);
    let correction = ERFC.at::<S, T>((a - two) / (a + two));
    let (r, n) = reduce_product::<S, T>(a, -a, bias::<T>() + bias());
    let bell = near_one::<S, T>(r);
    scale(bell.mad::<S>(correction, bell) / a.mad::<S>(two, T::ONE), n)
}

/// Φ(x). Going through [`erfc`] would magnify the rounding of `x / √2`, and divide twice.
#[inline(always)]
pub(crate) fn normal_cdf<S: Simd, T: Real>(x: T) -> T {
    // Here the exponent field of 2ⁿ is zero, so most subnormal results are too.
    let a = x.abs().at_most(T::either(13.27, 37.66));
    let t = T::of(4.0) / (a + T::of(4.0));
    let factor = NORMAL.at::<S, T>(t - T::of(0.5)) * t;
    let (r, n) = reduce_product::<S, T>(a, a * T::of(-0.5), bias());
    let tail = near_one::<S, T>(r) * (factor * T::from_bits(n << T::MANTISSA));
    if x < T::ZERO { tail } else { T::ONE - tail }
}
