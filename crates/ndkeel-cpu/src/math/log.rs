//! Logarithms.

use std::f64::consts::{LN_2, LOG2_E, LOG10_2, LOG10_E};

use super::coefficients::LOG;
use super::polynomial::{bias, rounder};
use crate::simd::{Real, Simd};

/// Splits a positive normal number into `2ⁿ (1 + f)` with `|f| ≤ 1/3`. Returns `f` and `n`.
#[inline(always)]
pub(super) fn reduce<T: Real>(x: T) -> (T, T) {
    let (one, rounder) = (T::ONE.bits(), rounder::<T>());
    let biased = (x.bits() + one - T::of(2.0 / 3.0).bits()) >> T::MANTISSA;
    let fraction = T::from_bits(x.bits() + one - (biased << T::MANTISSA)) - T::ONE;
    (fraction, T::from_bits(biased | rounder.bits()) - (rounder + bias()))
}

/// `log(2ⁿ (1 + f))`.
#[inline(always)]
fn assemble<S: Simd, T: Real>(f: T, n: T) -> T {
    n.mad::<S>(T::of(LN_2), near_one::<S, T>(f))
}

/// `log(1 + f)` for a reduced argument.
#[inline(always)]
fn near_one<S: Simd, T: Real>(f: T) -> T {
    LOG.at::<S, T>(f).mad::<S>(f * f, f)
}

/// Replaces `result` where `x` is not a positive finite number.
#[inline(always)]
fn at_the_ends<T: Real>(x: T, result: T) -> T {
    let result = if x < T::INFINITY { result } else { x };
    let result = if x < T::ZERO { T::NAN } else { result };
    if x == T::ZERO { -T::INFINITY } else { result }
}

/// [`reduce`] for subnormal numbers too.
#[inline(always)]
fn reduce_any<T: Real>(x: T) -> (T, T) {
    let subnormal = x < T::either(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE);
    let (f, n) = reduce(if subnormal { x * T::of((1u64 << 60) as f64) } else { x });
    (f, n - if subnormal { T::of(60.0) } else { T::ZERO })
}

#[inline(always)]
pub(crate) fn log<S: Simd, T: Real>(x: T) -> T {
    let (f, n) = reduce_any(x);
    at_the_ends(x, assemble::<S, T>(f, n))
}

#[inline(always)]
pub(crate) fn log2<S: Simd, T: Real>(x: T) -> T {
    let (f, n) = reduce_any(x);
    at_the_ends(x, near_one::<S, T>(f).mad::<S>(T::of(LOG2_E), n))
}

#[inline(always)]
pub(crate) fn log10<S: Simd, T: Real>(x: T) -> T {
    let (f, n) = reduce_any(x);
    // log10(2) in two parts makes the powers of ten come out whole.
    let low = n * T::either(-1.432_098_883_654_837_7e-8, -2.803_728_127_785_170_4e-18);
    let rest = near_one::<S, T>(f).mad::<S>(T::of(LOG10_E), low);
    at_the_ends(x, n.fused::<S>(T::of(LOG10_2), rest))
}

#[inline(always)]
pub(crate) fn log1p<S: Simd, T: Real>(x: T) -> T {
    let sum = x + T::ONE;
    let (f, n) = reduce(sum);
    // The first-order effect of what the addition rounded away.
    let lost = (x - (sum - T::ONE)) / sum;
    at_the_ends(sum, (assemble::<S, T>(f, n) + lost).copysign(x))
}
