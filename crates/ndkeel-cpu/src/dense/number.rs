//! The four types that products are summed in, and the types that their operands are stored in.

use half::{bf16, f16};
use ndkeel_core::Element;

use super::vector::Vector;

/// A type that sums are kept in. Integers wrap.
pub(super) trait Number: Element + 'static {
    const ONE: &'static Self;

    fn from_f64(value: f64) -> Self;
    fn to_f64(self) -> f64;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    /// The greater of the two, or NaN if either is.
    #[inline(always)]
    fn greater(self, other: Self) -> Self {
        if self > other || self.partial_cmp(&self).is_none() { self } else { other }
    }
}

macro_rules! number {
    ($($type:ty: $plus:path, $times:path;)*) => {$(
        impl Number for $type {
            const ONE: &'static Self = &(1 as Self);

            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn to_f64(self) -> f64 {
                self as f64
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }
    )*};
}

number! {
    f32: std::ops::Add::add, std::ops::Mul::mul;
    f64: std::ops::Add::add, std::ops::Mul::mul;
    i32: i32::wrapping_add, i32::wrapping_mul;
    i64: i64::wrapping_add, i64::wrapping_mul;
}

/// A type that loads into the lanes of `V`: the lane's own, or half precision.
pub(super) trait Stored<V: Vector>: Copy {
    /// Whether it is the lane's own type.
    const NATIVE: bool = false;

    fn widen(self) -> V::Lane;

    /// # Safety
    ///
    /// As for [`Vector::load`].
    unsafe fn load(from: *const Self) -> V;
}

/// A number stored as it is summed.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Native<T>(T);

impl<V: Vector> Stored<V> for Native<V::Lane> {
    const NATIVE: bool = true;

    #[inline(always)]
    fn widen(self) -> V::Lane {
        self.0
    }

    #[inline(always)]
    unsafe fn load(from: *const Self) -> V {
        V::load(from.cast())
    }
}

impl<V: Vector<Lane = f32>> Stored<V> for f16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self.to_f32()
    }

    #[inline(always)]
    unsafe fn load(from: *const Self) -> V {
        V::load_f16(from)
    }
}

impl<V: Vector<Lane = f32>> Stored<V> for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self.to_f32()
    }

    #[inline(always)]
    unsafe fn load(from: *const Self) -> V {
        V::load_bf16(from)
    }
}
