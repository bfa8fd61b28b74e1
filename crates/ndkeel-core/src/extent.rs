//! The arithmetic that shape rules and views are written in, once, for plain integers and for
//! [`Dim`]s. On plain integers it compiles to what one would write by hand.

use std::fmt::{Debug, Display};
use std::hash::Hash;

use crate::view::Contiguity;
use crate::{Dim, Guard};

/// An integer, plain or symbolic. A result that overflows stays too large for any shape.
pub trait Whole: sealed::Sealed + Clone + Default + Eq + Hash + Debug + Display + 'static {
    /// A constant.
    fn of(value: i64) -> Self;

    /// An argument whose current value is `word`, and which `dim` gives if it is symbolic.
    #[doc(hidden)]
    fn of_argument(word: i64, dim: Option<&Dim>) -> Self;

    /// Its value, if no parameter affects it.
    fn fixed(&self) -> Option<i64>;

    /// A bound on its values.
    fn most(&self) -> i64;

    /// The sum.
    fn plus(&self, other: &Self) -> Self;

    /// The difference.
    fn minus(&self, other: &Self) -> Self;

    /// The product.
    fn times(&self, other: &Self) -> Self;

    /// The quotient by a positive number, rounded down.
    fn over(&self, divisor: i64) -> Self;

    /// The quotient, if it is always exact.
    fn exactly_over(&self, divisor: &Self) -> Option<Self>;

    /// The sum of many.
    fn total(terms: impl Iterator<Item = Self>) -> Self;

    /// Whether it is never more than `other`.
    fn is_at_most(&self, other: &Self) -> bool;

    /// Whether it is never more than `other`, or a [`Guard`] could see to that.
    fn can_be_at_most(&self, other: &Self) -> bool;

    /// Whether it is always `value`.
    #[inline]
    fn is(&self, value: i64) -> bool {
        self.fixed() == Some(value)
    }
}

/// The length of an axis: a `usize` or a [`Dim`].
pub trait Extent: Whole {
    /// A stride, or any number that may be negative.
    type Signed: Whole;

    /// What a layout knows besides its numbers.
    #[doc(hidden)]
    type Facts: Clone + Debug + Eq + Hash;

    /// The same number, as one that may be negative.
    fn signed(&self) -> Self::Signed;

    /// The same number, which is not negative.
    fn unsigned(value: Self::Signed) -> Self;

    /// What a layout knows, given what the one that it is a view of knew.
    #[doc(hidden)]
    fn facts(shape: &[Self], strides: &[Self::Signed], before: Option<&Self::Facts>)
    -> Self::Facts;

    /// Whether `low <= high` holds, or can be made a condition of the layout.
    #[doc(hidden)]
    fn require(low: &Self::Signed, high: &Self::Signed, facts: &mut Self::Facts) -> bool;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! plain {
    ($($type:ty),*) => {$(
        impl sealed::Sealed for $type {}

        impl Whole for $type {
            #[inline]
            fn of(value: i64) -> Self {
                value as Self
            }

            #[inline]
            fn of_argument(word: i64, _: Option<&Dim>) -> Self {
                word as Self
            }

            #[inline]
            fn fixed(&self) -> Option<i64> {
                Some(self.most())
            }

            #[inline]
            fn most(&self) -> i64 {
                (*self).try_into().unwrap_or(i64::MAX)
            }

            #[inline]
            fn plus(&self, other: &Self) -> Self {
                self.saturating_add(*other)
            }

            #[inline]
            fn minus(&self, other: &Self) -> Self {
                self.saturating_sub(*other)
            }

            #[inline]
            fn times(&self, other: &Self) -> Self {
                self.saturating_mul(*other)
            }

            #[inline]
            fn over(&self, divisor: i64) -> Self {
                if divisor == 1 { *self } else { self.div_euclid(divisor as Self) }
            }

            #[inline]
            fn exactly_over(&self, divisor: &Self) -> Option<Self> {
                (self.checked_rem(*divisor)? == 0).then(|| self / divisor)
            }

            fn total(terms: impl Iterator<Item = Self>) -> Self {
                terms.fold(0, Self::saturating_add)
            }

            #[inline]
            fn is_at_most(&self, other: &Self) -> bool {
                self <= other
            }

            #[inline]
            fn can_be_at_most(&self, other: &Self) -> bool {
                self <= other
            }

            #[inline]
            fn is(&self, value: i64) -> bool {
                *self == value as Self
            }
        }
    )*};
}

plain!(usize, isize);

impl Extent for usize {
    type Signed = isize;
    type Facts = Contiguity;

    #[inline]
    fn signed(&self) -> isize {
        *self as isize
    }

    #[inline]
    fn unsigned(value: isize) -> Self {
        value as Self
    }

    #[inline]
    fn facts(shape: &[Self], strides: &[isize], _: Option<&Contiguity>) -> Contiguity {
        Contiguity::of(shape, strides)
    }

    #[inline]
    fn require(low: &isize, high: &isize, _: &mut Contiguity) -> bool {
        low <= high
    }
}

impl sealed::Sealed for Dim {}

impl Whole for Dim {
    fn of(value: i64) -> Self {
        value.into()
    }

    fn of_argument(word: i64, dim: Option<&Dim>) -> Self {
        dim.map_or(word.into(), Self::clone)
    }

    fn fixed(&self) -> Option<i64> {
        Self::fixed(self)
    }

    fn most(&self) -> i64 {
        self.bounds().1
    }

    fn plus(&self, other: &Self) -> Self {
        self + other
    }

    fn minus(&self, other: &Self) -> Self {
        self - other
    }

    fn times(&self, other: &Self) -> Self {
        self * other
    }

    fn over(&self, divisor: i64) -> Self {
        self / divisor
    }

    fn exactly_over(&self, divisor: &Self) -> Option<Self> {
        self.divided_exactly(divisor)
    }

    fn total(terms: impl Iterator<Item = Self>) -> Self {
        terms.sum()
    }

    fn is_at_most(&self, other: &Self) -> bool {
        let slack = other - self;
        !slack.is_too_large() && slack.bounds().0 >= 0
    }

    fn can_be_at_most(&self, other: &Self) -> bool {
        Guard::require(self, other, &mut Vec::new())
    }
}

impl Extent for Dim {
    type Signed = Self;
    type Facts = Vec<Guard>;

    fn signed(&self) -> Self {
        self.clone()
    }

    fn unsigned(value: Self) -> Self {
        value
    }

    fn facts(_: &[Self], _: &[Self], before: Option<&Vec<Guard>>) -> Vec<Guard> {
        before.cloned().unwrap_or_default()
    }

    fn require(low: &Self, high: &Self, guards: &mut Vec<Guard>) -> bool {
        Guard::require(low, high, guards)
    }
}
