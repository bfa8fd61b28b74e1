//! What an op takes where a tensor or a number will do.

use ndkeel_core::{Scalar, bf16, f16};

use crate::parameter::Cell;
use crate::{Integer, Real, Tensor};

pub(crate) use self::sealed::{Input, Sealed};

#[allow(unreachable_pub, missing_debug_implementations)]
mod sealed {
    use super::{Cell, Scalar, Tensor};

    #[derive(Clone, Copy)]
    pub enum Input<'a> {
        Tensor(&'a Tensor),
        Number(Scalar),
        Parameter(&'a Cell),
    }

    pub trait Sealed {
        fn input(&self) -> Input<'_>;
    }
}

/// A tensor, a plain number, or a [`Real`] or [`Integer`] parameter. A number takes the dtype of
/// the other operands; it is an error if that is an integer dtype which cannot hold it.
pub trait Operand: Sealed {}

impl<T: Sealed + ?Sized> Operand for T {}

impl<T: Sealed + ?Sized> Sealed for &T {
    #[inline]
    fn input(&self) -> Input<'_> {
        T::input(self)
    }
}

impl Sealed for Tensor {
    #[inline]
    fn input(&self) -> Input<'_> {
        Input::Tensor(self)
    }
}

impl Sealed for Real {
    fn input(&self) -> Input<'_> {
        Input::Parameter(&self.0)
    }
}

impl Sealed for Integer {
    fn input(&self) -> Input<'_> {
        Input::Parameter(&self.0)
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Sealed for $type {
            #[inline]
            fn input(&self) -> Input<'_> {
                Input::Number((*self).into())
            }
        }
    )*};
}

numbers!(Scalar, bool, i8, i16, i32, i64, u8, u16, u32, u64, usize, f16, bf16, f32, f64);
