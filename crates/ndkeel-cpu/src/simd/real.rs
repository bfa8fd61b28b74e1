//! What float32 and float64 have in common, so that a kernel is written once for both.
#![allow(unsafe_code)]

use std::num::Wrapping;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Rem, Shl, Shr, Sub};

use bytemuck::Pod;
use ndkeel_core::Element;

use super::target::Simd;

/// A floating-point type that the processor computes in.
pub(crate) trait Real:
    Pod
    + Element
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Rem<Output = Self>
    + Neg<Output = Self>
{
    /// The unsigned integer of the same size.
    type Word: Copy
        + Ord
        + Add<Output = Self::Word>
        + Sub<Output = Self::Word>
        + BitAnd<Output = Self::Word>
        + BitOr<Output = Self::Word>
        + BitXor<Output = Self::Word>
        + Shl<usize, Output = Self::Word>
        + Shr<usize, Output = Self::Word>;

    /// Whether this is float32.
    const SINGLE: bool = size_of::<Self>() == 4;
    /// The bits after the binary point.
    const MANTISSA: usize = if Self::SINGLE { 23 } else { 52 };
    const ZERO: Self;
    const ONE: Self;
    const INFINITY: Self;
    const NAN: Self;

    /// The nearest value.
    fn of(value: f64) -> Self;
    fn to_f64(self) -> f64;
    fn bits(self) -> Self::Word;
    fn from_bits(bits: Self::Word) -> Self;
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    fn trunc(self) -> Self;
    fn round_ties_even(self) -> Self;
    fn copysign(self, sign: Self) -> Self;
    fn is_nan(self) -> bool;
    fn is_sign_negative(self) -> bool;
    fn mul_add(self, factor: Self, term: Self) -> Self;

    /// A constant that depends on the precision.
    #[inline(always)]
    fn either(single: f64, double: f64) -> Self {
        Self::of(if Self::SINGLE { single } else { double })
    }

    /// `self * factor + term` in the level's fastest way, fused or not.
    #[inline(always)]
    fn mad<S: Simd>(self, factor: Self, term: Self) -> Self {
        if S::FMA { self.mul_add(factor, term) } else { self * factor + term }
    }

    /// `self * factor + term` with an exact product, at every level.
    #[inline(always)]
    fn fused<S: Simd>(self, factor: Self, term: Self) -> Self {
        if Self::SINGLE && !S::FMA {
            return Self::of(self.to_f64() * factor.to_f64() + term.to_f64());
        }
        self.mul_add(factor, term)
    }

    /// Truncates to an integer between two bounds, with NaN giving 0. Rust's own saturating `as` does
    /// not vectorise on x86.
    #[inline(always)]
    fn saturate(self, low: i32, high: i32) -> i32 {
        let (low, high) = (Self::of(low.into()), Self::of(high.into()));
        assert!(high.to_f64() <= i32::MAX.into(), "the bound has been rounded up");
        let inside = if self.is_nan() { Self::ZERO } else { self };
        // SAFETY: it is not NaN, and both bounds lie within the range of `i32`.
        unsafe { inside.at_least(low).at_most(high).to_f64().to_int_unchecked() }
    }

    /// The smaller one, in one instruction. A NaN in `self` stays, and one in `bound` is ignored.
    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        if bound < self { bound } else { self }
    }

    /// The larger one, in one instruction. A NaN in `self` stays, and one in `bound` is ignored.
    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        if bound > self { bound } else { self }
    }
}

/// Implements methods by the inherent ones of the same names.
macro_rules! inherent {
    ($($name:ident($($argument:ident),*) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $name(self $(, $argument: Self)*) -> $result {
            Self::$name(self $(, $argument)*)
        }
    )*};
}

macro_rules! real {
    ($($type:ty: $bits:ty),*) => {$(
        impl Real for $type {
            type Word = Wrapping<$bits>;

            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const INFINITY: Self = Self::INFINITY;
            const NAN: Self = Self::NAN;

            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn to_f64(self) -> f64 {
                self.into()
            }

            #[inline(always)]
            fn bits(self) -> Self::Word {
                Wrapping(self.to_bits())
            }

            #[inline(always)]
            fn from_bits(bits: Self::Word) -> Self {
                Self::from_bits(bits.0)
            }

            inherent! {
                abs() -> Self;
                sqrt() -> Self;
                floor() -> Self;
                ceil() -> Self;
                trunc() -> Self;
                round_ties_even() -> Self;
                copysign(sign) -> Self;
                is_nan() -> bool;
                is_sign_negative() -> bool;
                mul_add(factor, term) -> Self;
            }
        }
    )*};
}

real!(f32: u32, f64: u64);
