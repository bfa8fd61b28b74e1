//! Polynomials, and the tricks with bits by which arguments are reduced to their ranges.

use crate::simd::{Real, Simd};

/// Coefficients for each precision, lowest power first.
pub(super) struct Polynomial {
    pub(super) single: &'static [f32],
    pub(super) double: &'static [f64],
}

impl Polynomial {
    /// The value at `x`, by Horner's rule.
    #[inline(always)]
    pub(super) fn at<S: Simd, T: Real>(&self, x: T) -> T {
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
    pub(super) fn odd<S: Simd, T: Real>(&self, x: T) -> T {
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
pub(super) fn rounder<T: Real>() -> T {
    T::of((3u64 << (T::MANTISSA - 1)) as f64)
}

/// The bias of the exponent field.
#[inline(always)]
pub(super) fn bias<T: Real>() -> T {
    T::either(127.0, 1023.0)
}

/// Negates `x` if the top bit of `sign` is set.
#[inline(always)]
pub(super) fn flip<T: Real>(x: T, sign: T::Word) -> T {
    T::from_bits(x.bits() ^ (sign & T::of(-0.0).bits()))
}
