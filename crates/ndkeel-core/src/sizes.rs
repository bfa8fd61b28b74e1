//! What a call takes where it wants a shape that may follow parameters.

use crate::{Dim, Dims, Shape};

/// A shape: plain extents such as `[2, 3]`, [`Dims`], or a tuple that mixes numbers and symbolic
/// extents, such as `(&n, 64)`.
pub trait Sizes {
    /// The extents.
    fn into_dims(self) -> Dims;
}

/// [`Sizes`] in which one extent may be −1, and an array may have any integer type `E`.
pub trait SignedSizes<E> {
    /// The extents.
    fn into_dims(self) -> Dims;
}

impl<S: Into<Shape>> Sizes for S {
    #[inline]
    fn into_dims(self) -> Dims {
        self.into().iter().map(|&extent| extent.into()).collect()
    }
}

impl<E: TryInto<i64> + Copy, S: AsRef<[E]>> SignedSizes<E> for S {
    #[inline]
    fn into_dims(self) -> Dims {
        self.as_ref().iter().map(|&extent| extent.try_into().unwrap_or(i64::MAX).into()).collect()
    }
}

macro_rules! symbolic {
    ($([$($part:ident),*] $type:ty => |$it:pat_param| $dims:expr;)*) => {$(
        impl<$($part: Into<Dim>),*> Sizes for $type {
            #[allow(non_snake_case)]
            fn into_dims(self) -> Dims {
                let $it = self;
                $dims
            }
        }

        impl<$($part: Into<Dim>),*> SignedSizes<Dim> for $type {
            fn into_dims(self) -> Dims {
                Sizes::into_dims(self)
            }
        }
    )*};
    ($(($($part:ident),*))*) => {
        symbolic!($([$($part),*] ($($part,)*) => |($($part,)*)| [$($part.into()),*].into();)*);
    };
}

symbolic! {
    [] Dims => |dims| dims;
    [] &Dims => |dims| dims.clone();
}

symbolic!((A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E)(A, B, C, D, E, F));
