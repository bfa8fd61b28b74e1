//! Slicing with Rust's ranges.

use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo};

use ndkeel_core::{Result, ensure};

use super::Tensor;

#[allow(unreachable_pub)]
mod sealed {
    pub trait Indices {
        /// Applies itself from `axis` on, and moves that past the axes that it leaves.
        fn apply(self, tensor: &super::Tensor, axis: &mut i64) -> super::Result<super::Tensor>;
    }
}

/// An integer, a range, or a tuple of them: see [`Tensor::at`].
pub trait Indices: sealed::Indices {}

impl<T: sealed::Indices> Indices for T {}

impl Tensor {
    /// A view by NumPy's rules: `x.at((.., 1..3, -1))` is `x[:, 1:3, -1]`. A range is clamped to its
    /// axis, and an integer removes it.
    pub fn at(&self, indices: impl Indices) -> Result<Self> {
        indices.apply(self, &mut 0)
    }

    fn pick(&self, axis: i64, index: i64) -> Result<Self> {
        let extent = self.extent(axis)?;
        let inside = (-extent.bounds().1..extent.bounds().1).contains(&index);
        ensure!(inside, Shape, "index {index} is outside an axis of {extent}: {self:?}");
        match index {
            ..0 if extent.fixed().is_some() => {
                self.slice(axis, Some(index), (index != -1).then(|| index + 1), 1)
            }
            ..0 => self.narrow(axis, extent + index, 1),
            _ => self.narrow(axis, index, 1),
        }?
        .squeeze(axis)
    }

    fn range(&self, axis: &mut i64, start: Option<i64>, stop: Option<i64>) -> Result<Self> {
        *axis += 1;
        self.slice(*axis - 1, start, stop, 1)
    }
}

fn wide(index: impl TryInto<i64>) -> i64 {
    index.try_into().unwrap_or(i64::MAX)
}

macro_rules! indices {
    ($($type:ty => |$it:ident, $tensor:ident, $axis:ident| $view:expr;)*) => {$(
        impl sealed::Indices for $type {
            fn apply(self, $tensor: &Tensor, $axis: &mut i64) -> Result<Tensor> {
                let $it = self;
                $view
            }
        }
    )*};
    ($($int:ty),*) => {$(indices! {
        $int => |it, x, axis| x.pick(*axis, wide(it));
        Range<$int> => |it, x, axis| x.range(axis, Some(wide(it.start)), Some(wide(it.end)));
        RangeFrom<$int> => |it, x, axis| x.range(axis, Some(wide(it.start)), None);
        RangeTo<$int> => |it, x, axis| x.range(axis, None, Some(wide(it.end)));
        RangeInclusive<$int> => |it, x, axis| {
            let stop = Some(wide(*it.end()).saturating_add(1)).filter(|&stop| stop != 0);
            x.range(axis, Some(wide(*it.start())), stop)
        };
    })*};
}

indices!(i32, i64, usize);
indices!(RangeFull => |_it, x, axis| x.range(axis, None, None););

macro_rules! tuples {
    ($(($($part:ident $n:tt),*))*) => {$(
        impl<$($part: Indices),*> sealed::Indices for ($($part,)*) {
            fn apply(self, tensor: &Tensor, axis: &mut i64) -> Result<Tensor> {
                $(let tensor = &self.$n.apply(tensor, axis)?;)*
                Ok(tensor.clone())
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));
