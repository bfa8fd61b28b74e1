//! What an op takes where a tensor or a number will do.

use ndkeel_core::{Dim, Scalar, bf16, f16};

use crate::{Integer, Real, Tensor};

pub(crate) use self::sealed::{Input, Sealed};

#[allow(unreachable_pub, missing_debug_implementations)]
mod sealed {
    use super::{Dim, Real, Scalar, Tensor};

    #[derive(Clone, Copy)]
    pub enum Input<'a> {
        Tensor(&'a Tensor),
        Number(Scalar),
        Real(&'a Real),
        Dim(&'a Dim),
    }

    pub trait Sealed {
        fn input(&self) -> Input<'_>;
    }
}

/// A tensor, a plain number, a [`Real`] or [`Integer`] parameter, or a [`Dim`]. A number takes the
/// dtype of the other operands, and it is an error if that is an integer dtype which cannot hold it.
/// In arithmetic on half precision, it keeps float32's.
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
        Input::Real(self)
    }
}

impl Sealed for Integer {
    fn input(&self) -> Input<'_> {
        Input::Dim(&self.1)
    }
}

impl Sealed for Dim {
    fn input(&self) -> Input<'_> {
        Input::Dim(self)
    }
}

impl<'a> Input<'a> {
    #[inline]
    pub(crate) fn tensor(self) -> Option<&'a Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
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
