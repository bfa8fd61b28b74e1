//! The typed arguments of tensor methods.

use std::ops::RangeFull;

use ndkeel_ops::ArgsBuf;

use crate::creation::signed;

#[allow(unreachable_pub)]
pub(super) mod sealed {
    pub trait Axes {
        const KEEP: bool = false;

        /// `None` for all of them.
        fn listed(&self) -> Option<&[i64]>;
    }

    pub trait Pair {
        fn pair(self) -> [i64; 2];
    }
}

/// The axes to reduce: one (`-1`), several (`[0, 2]`) or all (`..`), in [`Keep`] to keep them.
pub trait Axes: sealed::Axes {}

impl<T: sealed::Axes> Axes for T {}

/// Leaves the reduced axes in the result, with extent one: `x.mean(Keep(-1))`.
#[derive(Clone, Copy, Debug)]
pub struct Keep<A>(pub A);

impl sealed::Axes for i64 {
    fn listed(&self) -> Option<&[i64]> {
        Some(std::slice::from_ref(self))
    }
}

impl<const N: usize> sealed::Axes for [i64; N] {
    fn listed(&self) -> Option<&[i64]> {
        Some(self)
    }
}

impl sealed::Axes for &[i64] {
    fn listed(&self) -> Option<&[i64]> {
        Some(self)
    }
}

impl sealed::Axes for RangeFull {
    fn listed(&self) -> Option<&[i64]> {
        None
    }
}

impl<A: Axes> sealed::Axes for Keep<A> {
    const KEEP: bool = true;

    fn listed(&self) -> Option<&[i64]> {
        self.0.listed()
    }
}

/// The axes as an optional integer array.
pub(super) fn listed(axes: &impl Axes) -> ArgsBuf {
    axes.listed().into_iter().fold(ArgsBuf::new(), ArgsBuf::int_array)
}

/// The `axis` and `keepdims` of a reduction.
pub(super) fn reduced<A: Axes>(axes: A) -> ArgsBuf {
    listed(&axes).index(A::KEEP)
}

/// A setting of a 2-d window: one number for both directions, or `[down, across]`.
pub trait Pair: sealed::Pair {}

impl<T: sealed::Pair> Pair for T {}

impl sealed::Pair for usize {
    fn pair(self) -> [i64; 2] {
        [signed(self); 2]
    }
}

impl sealed::Pair for [usize; 2] {
    fn pair(self) -> [i64; 2] {
        self.map(signed)
    }
}

/// The settings of [`Tensor::conv2d`](crate::Tensor::conv2d): `Conv::new().stride(2).padding(1)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Conv {
    stride: [i64; 2],
    padding: [i64; 2],
    dilation: [i64; 2],
    groups: i64,
}

impl Conv {
    /// Stride and dilation of one, no padding, and one group.
    pub const fn new() -> Self {
        Self { stride: [1; 2], padding: [0; 2], dilation: [1; 2], groups: 1 }
    }

    /// The distance between windows.
    pub fn stride(self, stride: impl Pair) -> Self {
        Self { stride: stride.pair(), ..self }
    }

    /// The zeros on each side of the image.
    pub fn padding(self, padding: impl Pair) -> Self {
        Self { padding: padding.pair(), ..self }
    }

    /// The distance between a filter's taps.
    pub fn dilation(self, dilation: impl Pair) -> Self {
        Self { dilation: dilation.pair(), ..self }
    }

    /// The number of groups into which channels and filters are split.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups: signed(groups), ..self }
    }

    pub(super) fn args(self) -> ArgsBuf {
        pairs([self.stride, self.padding, self.dilation]).index(self.groups)
    }
}

impl Default for Conv {
    fn default() -> Self {
        Self::new()
    }
}

pub(super) fn pairs(pairs: [[i64; 2]; 3]) -> ArgsBuf {
    pairs.iter().fold(ArgsBuf::new(), |args, pair| args.int_array(pair))
}
