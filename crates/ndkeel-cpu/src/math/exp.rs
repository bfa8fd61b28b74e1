//! The exponential, and the functions that are one step from it.

use std::f64::consts::LOG2_E;

use super::coefficients::EXP;
use super::polynomial::{bias, rounder};
use crate::simd::{Real, Simd};

/// Splits `x` into `n ln 2 + r`. Returns `r`, and a word with `n + offset` in its low bits.
#[inline(always)]
pub(super) fn reduce<S: Simd, T: Real>(x: T, offset: T) -> (T, T::Word) {
    let (n, word, [high, low]) = multiple::<S, T>(x, offset);
    (n.mad::<S>(low, n.mad::<S>(high, x)), word)
}

/// [`reduce`] of `a · b`, without the rounding of that product, which the exponential would magnify.
#[inline(always)]
pub(super) fn reduce_product<S: Simd, T: Real>(a: T, b: T, offset: T) -> (T, T::Word) {
    let (n, word, [high, low]) = multiple::<S, T>(a * b, offset);
    let rest = if S::FMA {
        a.mad::<S>(b, n * high)
    } else {
        n.mad::<S>(high, a * b) + a.fused::<S>(b, -(a * b))
    };
    (n.mad::<S>(low, rest), word)
}

/// The `n` of [`reduce`], its word, and −ln 2 in two parts.
#[inline(always)]
fn multiple<S: Simd, T: Real>(x: T, offset: T) -> (T, T::Word, [T; 2]) {
    let rounder = rounder::<T>() + offset;
    let sum = x.mad::<S>(T::of(LOG2_E), rounder);
    // The first part ends in zeros, so its product with `n` is exact.
    let high = T::either(-0.693_145_751_953_125, -0.693_147_180_369_123_8);
    let low = T::either(-1.428_606_820_309_417_3e-6, -1.908_214_929_270_587_7e-10);
    (sum - rounder, sum.bits(), [high, low])
}

/// `exp(r)` for a reduced argument.
#[inline(always)]
pub(super) fn near_one<S: Simd, T: Real>(r: T) -> T {
    EXP.at::<S, T>(r).mad::<S>(r, T::ONE).mad::<S>(r, T::ONE)
}

/// `exp(r) − 1` for a reduced argument.
#[inline(always)]
fn near_zero<S: Simd, T: Real>(r: T) -> T {
    EXP.at::<S, T>(r).mad::<S>(r * r, r)
}

/// `x · 2ⁿ`, where `n` carries twice the bias. Two steps reach subnormals and infinity.
#[inline(always)]
pub(super) fn scale<T: Real>(x: T, n: T::Word) -> T {
    let half = (n >> 1) << T::MANTISSA;
    x * T::from_bits(half) * T::from_bits((n << T::MANTISSA) - half)
}

#[inline(always)]
pub(crate) fn exp<S: Simd, T: Real>(x: T) -> T {
    // Just past the points where the result rounds to zero and to infinity.
    let x = x.at_least(T::either(-104.0, -746.0)).at_most(T::either(89.0, 710.0));
    let (r, n) = reduce::<S, T>(x, bias::<T>() + bias());
    scale(near_one::<S, T>(r), n)
}

/// A quicker [`exp`] for `x ≤ 0`, as in a softmax. Most subnormal results become zero.
#[inline(always)]
pub(crate) fn exp_below_zero<S: Simd, T: Real>(x: T) -> T {
    // Here the exponent field of 2ⁿ is zero.
    let (r, n) = reduce::<S, T>(x.at_least(T::either(-88.0, -709.0)), bias());
    near_one::<S, T>(r) * T::from_bits(n << T::MANTISSA)
}

/// `exp(x) − 1` where 2ⁿ is a normal number.
#[inline(always)]
pub(super) fn moderate_expm1<S: Simd, T: Real>(x: T) -> T {
    let (r, n) = reduce::<S, T>(x, bias());
    let power = T::from_bits(n << T::MANTISSA);
    power.mad::<S>(near_zero::<S, T>(r), power - T::ONE)
}

#[inline(always)]
pub(crate) fn expm1<S: Simd, T: Real>(x: T) -> T {
    // Half of the result is computed, since 2ⁿ overflows a little before the result does.
    let (r, n) = reduce::<S, T>(
        x.at_least(T::of(-40.0)).at_most(T::either(89.0, 710.0)),
        bias::<T>() - T::ONE,
    );
    let power = T::from_bits(n << T::MANTISSA);
    let half = power.mad::<S>(near_zero::<S, T>(r), power - T::of(0.5));
    if x.abs() < T::of(1e-20) { x } else { half + half }
}

#[inline(always)]
pub(crate) fn tanh<S: Simd, T: Real>(x: T) -> T {
    // Past 20 the result is one in either precision.
    let size = x.abs().at_most(T::of(20.0));
    let grown = moderate_expm1::<S, T>(size + size);
    (grown / (grown + T::of(2.0))).copysign(x)
}
