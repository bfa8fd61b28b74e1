//! One integer lane, as the formulas see it.

use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Neg, Not, Sub};

use ndkeel_ops::formula::{Int, Number};

#[derive(Clone, Copy)]
pub(super) struct IntLane<T>(pub(super) T);

macro_rules! operators {
    ($type:ty: $($trait:ident $method:ident $by:ident),*) => {$(
        impl $trait for IntLane<$type> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$by(other.0))
            }
        }
    )*};
}

macro_rules! lanes {
    ($($type:ty)*) => {$(
        operators!($type: Add add wrapping_add, Sub sub wrapping_sub, Mul mul wrapping_mul);
        operators!($type: BitAnd bitand bitand, BitOr bitor bitor, BitXor bitxor bitxor);

        impl Neg for IntLane<$type> {
            type Output = Self;

            #[inline(always)]
            fn neg(self) -> Self {
                Self(self.0.wrapping_neg())
            }
        }

        impl Not for IntLane<$type> {
            type Output = Self;

            #[inline(always)]
            fn not(self) -> Self {
                Self(!self.0)
            }
        }

        impl Number for IntLane<$type> {
            type Mask = bool;

            #[inline(always)]
            fn lit(self, value: f64) -> Self {
                Self(value as i64 as $type)
            }

            #[inline(always)]
            fn equals(self, other: Self) -> bool {
                self.0 == other.0
            }

            #[inline(always)]
            fn below(self, other: Self) -> bool {
                self.0 < other.0
            }

            #[inline(always)]
            fn at_most(self, other: Self) -> bool {
                self.0 <= other.0
            }

            #[inline(always)]
            fn select(mask: bool, yes: Self, no: Self) -> Self {
                Self(if mask { yes.0 } else { no.0 })
            }
        }

        impl Int for IntLane<$type> {
            #[inline(always)]
            fn bits(self) -> u32 {
                <$type>::BITS
            }

            #[inline(always)]
            fn quotient(self, divisor: Self) -> Self {
                if <$type>::BITS > 32 {
                    return Self(self.0.wrapping_div(divisor.0));
                }
                // No processor divides vectors of integers, but float64 is exact for these. Adding
                // 1.5 · 2⁵² leaves the whole number in the low bits.
                let whole = (self.0 as f64 / divisor.0 as f64).trunc();
                Self((whole + (3u64 << 51) as f64).to_bits() as $type)
            }

            #[inline(always)]
            fn shift_left(self, count: Self) -> Self {
                Self(self.0.wrapping_shl(count.0 as u32))
            }

            #[inline(always)]
            fn shift_right(self, count: Self) -> Self {
                Self(self.0.wrapping_shr(count.0 as u32))
            }
        }
    )*};
}

lanes!(i8 i16 i32 i64 u8 u16 u32 u64);
