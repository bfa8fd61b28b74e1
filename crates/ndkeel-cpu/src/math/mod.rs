//! Transcendental functions of one lane, for float32 and float64.
//!
//! None of them branches, calls or looks anything up, so a loop over one becomes vector code at
//! whatever level it is compiled for. Each reduces its argument to a short range and applies a
//! polynomial.
//!
//! Where that would lose accuracy (the sine of 10³⁰, say) a function returns NaN, and its caller
//! computes those few lanes again with libm. Such a function says so.

mod coefficients;
mod erf;
mod exp;
mod log;
mod power;
mod trig;

pub(crate) use erf::{erf, erfc, normal_cdf};
pub(crate) use exp::{exp, exp_below_zero, expm1, tanh};
pub(crate) use log::{log, log1p, log2, log10};
pub(crate) use power::{fmod, pow};
pub(crate) use trig::{acos, asin, atan, atan2, cos, sin, tan};

use crate::isa::Simd;
use crate::real::Real;

/// Coefficients for each precision, lowest power first.
struct Polynomial {
    single: &'static [f32],
    double: &'static [f64],
}

impl Polynomial {
    /// The value at `x`, by Horner's rule.
    #[inline(always)]
    fn at<S: Simd, T: Real>(&self, x: T) -> T {
        let mut power = if T::SINGLE { self.single.len() } else { self.double.len() } - 1;
        let mut sum = self.coefficient::<T>(power);
        while power > 0 {
            power -= 1;
            sum = sum.mad::<S>(x, self.coefficient(power));
        }
        sum
    }

    /// `x + x³ P(x²)`, the form of an odd function with slope one.
    #[inline(always)]
    fn odd<S: Simd, T: Real>(&self, x: T) -> T {
        let square = x * x;
        (self.at::<S, T>(square) * square).mad::<S>(x, x)
    }

    #[inline(always)]
    fn coefficient<T: Real>(&self, power: usize) -> T {
        T::of(if T::SINGLE { self.single[power].into() } else { self.double[power] })
    }
}

/// Adding this rounds a number to a whole one, and leaves that in the low bits of the sum.
#[inline(always)]
fn rounder<T: Real>() -> T {
    T::of((3u64 << (T::MANTISSA - 1)) as f64)
}

/// The bias of the exponent field.
#[inline(always)]
fn bias<T: Real>() -> T {
    T::either(127.0, 1023.0)
}

/// Negates `x` if the top bit of `sign` is set.
#[inline(always)]
fn flip<T: Real>(x: T, sign: T::Word) -> T {
    T::from_bits(x.bits() ^ (sign & T::of(-0.0).bits()))
}
