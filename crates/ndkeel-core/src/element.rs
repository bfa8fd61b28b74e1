//! The Rust types that stand for dtypes.

use std::fmt::Debug;

use half::{bf16, f16};

use crate::{DType, Scalar};

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that a tensor can hold. Sealed: there is one for each [`DType`].
pub trait Element:
    sealed::Sealed
    + bytemuck::NoUninit
    + bytemuck::CheckedBitPattern
    + Into<Scalar>
    + Debug
    + Default
    + PartialOrd
    + Send
    + Sync
{
    /// The dtype that this type stands for.
    const DTYPE: DType;

    /// A type of its size for which any bytes are valid: `u8` for bool, else itself.
    #[doc(hidden)]
    type Stored: bytemuck::Pod + Send;

    /// The elements that stored ones stand for, in the same allocation.
    #[doc(hidden)]
    fn from_stored(stored: Vec<Self::Stored>) -> Vec<Self>;

    /// Converts as the `astype` op does: integers wrap, floats saturate to integers with NaN
    /// giving 0, and anything but zero is true.
    fn from_scalar(value: Scalar) -> Self;
}

macro_rules! element {
    ($($type:ty: $dtype:ident as $variant:ident, |$value:ident| $convert:expr;)*) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;

            stored!($dtype);

            #[inline]
            fn from_scalar($value: Scalar) -> Self {
                $convert
            }
        }

        impl From<$type> for Scalar {
            #[inline]
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

macro_rules! stored {
    (Bool) => {
        type Stored = u8;

        fn from_stored(stored: Vec<u8>) -> Vec<Self> {
            stored.into_iter().map(|byte| byte != 0).collect()
        }
    };
    ($dtype:ident) => {
        type Stored = Self;

        fn from_stored(stored: Vec<Self>) -> Vec<Self> {
            stored
        }
    };
}

/// Rust's `as` has the semantics of `astype`.
macro_rules! cast {
    ($value:expr) => {
        match $value {
            Scalar::Bool(value) => u8::from(value) as _,
            Scalar::Int(value) => value as _,
            Scalar::UInt(value) => value as _,
            Scalar::Float(value) => value as _,
        }
    };
}

element! {
    bool: Bool as Bool, |value| value.to_f64() != 0.0;
    i8: I8 as Int, |value| cast!(value);
    i16: I16 as Int, |value| cast!(value);
    i32: I32 as Int, |value| cast!(value);
    i64: I64 as Int, |value| cast!(value);
    u8: U8 as UInt, |value| cast!(value);
    u16: U16 as UInt, |value| cast!(value);
    u32: U32 as UInt, |value| cast!(value);
    u64: U64 as UInt, |value| cast!(value);
    f16: F16 as Float, |value| f16::from_f32(round_to_odd(value.to_f64()));
    bf16: BF16 as Float, |value| bf16::from_f32(round_to_odd(value.to_f64()));
    f32: F32 as Float, |value| cast!(value);
    f64: F64 as Float, |value| cast!(value);
}

/// Narrows to the neighbour with an odd last bit when inexact, so that a second rounding to half
/// precision gives what a single one would have.
#[inline]
fn round_to_odd(value: f64) -> f32 {
    let near = value as f32;
    if f64::from(near) == value || !near.is_finite() {
        return near;
    }
    let toward_zero = near.to_bits() - u32::from(f64::from(near).abs() > value.abs());
    f32::from_bits(toward_zero | 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_precision_rounds_once() {
        let just_above_a_tie = 1.0 + 2f64.powi(-11) + 2f64.powi(-40);
        assert_eq!(f16::from_scalar(just_above_a_tie.into()).to_f64(), 1.0 + 2f64.powi(-10));
        assert_eq!(f16::from_scalar((1.0 + 2f64.powi(-11)).into()), f16::ONE);
        assert_eq!(bf16::from_scalar((-1e-300).into()).to_bits(), 0x8000);
    }

    #[test]
    fn floats_saturate_and_integers_wrap() {
        assert_eq!([300.0, -300.0, f64::NAN].map(|x| u8::from_scalar(x.into())), [255, 0, 0]);
        assert_eq!(u8::from_scalar(300.into()), 44);
    }
}
