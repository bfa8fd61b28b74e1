//! The operations from which formulas are built.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E, LOG10_E};
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

/// The outcome of a comparison.
pub trait Mask:
    Copy + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self> + Not<Output = Self>
{
}

impl<M> Mask for M where
    M: Copy + BitAnd<Output = M> + BitOr<Output = M> + BitXor<Output = M> + Not<Output = M>
{
}

/// What floats and integers share. Integers wrap, and a comparison with NaN is false.
pub trait Number:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Neg<Output = Self>
{
    /// What comparisons give.
    type Mask: Mask;

    /// A constant of the same type as `self`. For integers it is a small whole number.
    fn lit(self, value: f64) -> Self;
    /// `self == other`.
    fn equals(self, other: Self) -> Self::Mask;
    /// `self < other`.
    fn below(self, other: Self) -> Self::Mask;
    /// `self <= other`.
    fn at_most(self, other: Self) -> Self::Mask;
    /// `yes` where the mask holds, else `no`.
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;
}

/// A float32 or float64 value. Methods mean what C's functions do, special values included.
#[allow(missing_docs)]
pub trait Float: Number + Div<Output = Self> {
    fn is_nan(self) -> Self::Mask;
    fn is_infinite(self) -> Self::Mask;
    fn sign_bit(self) -> Self::Mask;
    fn abs(self) -> Self;
    fn copysign(self, sign: Self) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    fn trunc(self) -> Self;
    /// Rounds to the nearest whole number, and ties to even.
    fn rint(self) -> Self;
    fn fmod(self, divisor: Self) -> Self;
    fn sqrt(self) -> Self;
    fn pow(self, exponent: Self) -> Self;
    fn exp(self) -> Self;
    fn expm1(self) -> Self;
    fn log(self) -> Self;
    fn log1p(self) -> Self;
    fn sin(self) -> Self;
    fn cos(self) -> Self;
    fn tan(self) -> Self;
    fn asin(self) -> Self;
    fn acos(self) -> Self;
    fn atan(self) -> Self;
    fn atan2(self, x: Self) -> Self;
    fn tanh(self) -> Self;
    fn erf(self) -> Self;
    fn erfc(self) -> Self;

    /// Override it to be exact at powers of two.
    #[inline(always)]
    fn log2(self) -> Self {
        self.log() * self.lit(LOG2_E)
    }

    /// Override it to be exact at powers of ten.
    #[inline(always)]
    fn log10(self) -> Self {
        self.log() * self.lit(LOG10_E)
    }

    /// The standard normal distribution function. Scaling the argument costs accuracy in the tail.
    #[inline(always)]
    fn normal_cdf(self) -> Self {
        (self * self.lit(-FRAC_1_SQRT_2)).erfc() * self.lit(0.5)
    }
}

/// An integer of any width and signedness.
pub trait Int:
    Number + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self> + Not<Output = Self>
{
    /// The width of the type.
    fn bits(self) -> u32;
    /// The quotient, toward zero. The divisor is never zero, nor a signed −1.
    fn quotient(self, divisor: Self) -> Self;
    /// `self << count`. The count lies in `0..bits`.
    fn shift_left(self, count: Self) -> Self;
    /// `self >> count`, which keeps a sign. The count lies in `0..bits`.
    fn shift_right(self, count: Self) -> Self;
}

/// One formula as a type, so that a kernel can be compiled around it.
pub trait Body<V>: 'static {
    /// The op whose formula it is.
    const OP: crate::Op;
    /// How many operands it reads.
    const ARITY: usize;
    /// Whether the result is a truth value, given as 1 or 0, that is stored as bool.
    const TEST: bool;

    /// Applies it to the first [`ARITY`](Self::ARITY) operands.
    fn eval(operands: [V; 3]) -> V;
}

/// What a backend does with the [`Body`] of a formula that is chosen at run time.
pub trait Visitor<V> {
    /// What comes of it: a kernel, say.
    type Output;

    /// Receives the body.
    fn visit<B: Body<V>>(self) -> Self::Output;
}
