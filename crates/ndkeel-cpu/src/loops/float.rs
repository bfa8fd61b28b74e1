//! One floating-point lane, as the formulas see it.

use std::marker::PhantomData;
use std::ops::{Add, Div, Mul, Neg, Sub};

use ndkeel_ops::formula::{Float, Number};

use crate::math;
use crate::simd::{Real, Simd};

#[derive(Clone, Copy)]
pub(crate) struct FloatLane<S, T> {
    pub(crate) value: T,
    /// Whether a primitive may answer NaN where it would otherwise branch to libm. It is a
    /// constant once a formula is inlined.
    branch_free: bool,
    level: PhantomData<S>,
}

impl<S: Simd, T: Real> FloatLane<S, T> {
    #[inline(always)]
    pub(crate) fn new(value: T, branch_free: bool) -> Self {
        Self { value, branch_free, level: PhantomData }
    }

    #[inline(always)]
    fn with(self, value: T) -> Self {
        Self { value, ..self }
    }

    /// The answer of a primitive that gives up on some arguments, or else libm's.
    #[inline(always)]
    fn unless_given_up(self, quick: T, exact: fn(f64) -> f64) -> Self {
        self.with(if self.branch_free || !quick.is_nan() {
            quick
        } else {
            T::of(exact(self.value.to_f64()))
        })
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident)*) => {$(
        impl<S: Simd, T: Real> $trait for FloatLane<S, T> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.with(self.value.$method(other.value))
            }
        }
    )*};
}

operators!(Add add Sub sub Mul mul Div div);

impl<S: Simd, T: Real> Neg for FloatLane<S, T> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self.with(-self.value)
    }
}

impl<S: Simd, T: Real> Number for FloatLane<S, T> {
    type Mask = bool;

    #[inline(always)]
    fn lit(self, value: f64) -> Self {
        self.with(T::of(value))
    }

    #[inline(always)]
    fn equals(self, other: Self) -> bool {
        self.value == other.value
    }

    #[inline(always)]
    fn below(self, other: Self) -> bool {
        self.value < other.value
    }

    #[inline(always)]
    fn at_most(self, other: Self) -> bool {
        self.value <= other.value
    }

    #[inline(always)]
    fn select(mask: bool, yes: Self, no: Self) -> Self {
        yes.with(if mask { yes.value } else { no.value })
    }
}

/// Implements methods of one operand by functions of the lane's value.
macro_rules! through {
    ($($method:ident: $function:expr;)*) => {$(
        #[inline(always)]
        fn $method(self) -> Self {
            self.with($function(self.value))
        }
    )*};
}

impl<S: Simd, T: Real> Float for FloatLane<S, T> {
    through! {
        abs: T::abs;
        floor: T::floor;
        ceil: T::ceil;
        trunc: T::trunc;
        rint: T::round_ties_even;
        sqrt: T::sqrt;
        exp: math::exp::<S, T>;
        expm1: math::expm1::<S, T>;
        log: math::log::<S, T>;
        log1p: math::log1p::<S, T>;
        log2: math::log2::<S, T>;
        log10: math::log10::<S, T>;
        asin: math::asin::<S, T>;
        acos: math::acos::<S, T>;
        atan: math::atan::<S, T>;
        tanh: math::tanh::<S, T>;
        erf: math::erf::<S, T>;
        erfc: math::erfc::<S, T>;
        normal_cdf: math::normal_cdf::<S, T>;
    }

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.value.is_nan()
    }

    #[inline(always)]
    fn is_infinite(self) -> bool {
        self.value.abs() == T::INFINITY
    }

    #[inline(always)]
    fn sign_bit(self) -> bool {
        self.value.is_sign_negative()
    }

    #[inline(always)]
    fn copysign(self, sign: Self) -> Self {
        self.with(self.value.copysign(sign.value))
    }

    #[inline(always)]
    fn fmod(self, divisor: Self) -> Self {
        let quick = math::fmod::<S, T>(self.value, divisor.value);
        self.with(if self.branch_free || !quick.is_nan() {
            quick
        } else {
            self.value % divisor.value
        })
    }

    #[inline(always)]
    fn pow(self, exponent: Self) -> Self {
        self.with(math::pow::<S, T>(self.value, exponent.value))
    }

    #[inline(always)]
    fn sin(self) -> Self {
        self.unless_given_up(math::sin::<S, T>(self.value), libm::sin)
    }

    #[inline(always)]
    fn cos(self) -> Self {
        self.unless_given_up(math::cos::<S, T>(self.value), libm::cos)
    }

    #[inline(always)]
    fn tan(self) -> Self {
        self.unless_given_up(math::tan::<S, T>(self.value), libm::tan)
    }

    #[inline(always)]
    fn atan2(self, x: Self) -> Self {
        self.with(math::atan2::<S, T>(self.value, x.value))
    }
}
