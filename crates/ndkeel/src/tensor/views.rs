//! The view ops: another layout over the same memory.

use ndkeel_core::{Layout, Result, Shape, error, resolve_axis};
use ndkeel_ops::{Args, ArgsBuf, Op, Type};
use smallvec::SmallVec;

use super::arguments::listed;
use super::{Axes, Tensor};
use crate::moving::{self, Moving, Point};
use crate::{Affine, Integer};

impl Tensor {
    /// The same elements in row-major order under another shape, in which one extent may be −1 for
    /// the rest. It copies only where strides cannot express that.
    pub fn reshape<E: TryInto<i64> + Copy>(&self, shape: impl AsRef<[E]>) -> Result<Self> {
        let extents = shape.as_ref().iter().map(|&extent| extent.try_into().unwrap_or(i64::MAX));
        let extents: SmallVec<[i64; 6]> = extents.collect();
        self.view(Op::RESHAPE, ArgsBuf::new().int_array(&extents).args())
    }

    /// The axes in the order that `axes` lists them.
    pub fn permute_dims(&self, axes: impl AsRef<[i64]>) -> Result<Self> {
        self.view(Op::PERMUTE_DIMS, ArgsBuf::new().int_array(axes.as_ref()).args())
    }

    /// Swaps two axes.
    pub fn transpose(&self, a: i64, b: i64) -> Result<Self> {
        let mut axes: SmallVec<[i64; 6]> = (0..self.rank() as i64).collect();
        let axis = |axis| resolve_axis(axis, self.rank()).map_err(|it| it.context("transpose"));
        axes.swap(axis(a)?, axis(b)?);
        self.permute_dims(axes)
    }

    /// Swaps the last two axes: the `matrix_transpose` op.
    #[doc(alias = "matrix_transpose")]
    pub fn t(&self) -> Result<Self> {
        self.view(Op::MATRIX_TRANSPOSE, Args::NONE)
    }

    /// Reverses axes.
    pub fn flip(&self, axes: impl Axes) -> Result<Self> {
        self.view(Op::FLIP, listed(&axes).args())
    }

    /// Repeats along new leading axes, and along axes of extent one.
    pub fn broadcast_to(&self, shape: impl Into<Shape>) -> Result<Self> {
        self.view(Op::BROADCAST_TO, ArgsBuf::new().shape(&shape.into()).args())
    }

    /// Inserts an axis of extent one, which becomes axis `axis`.
    pub fn expand_dims(&self, axis: i64) -> Result<Self> {
        self.view(Op::EXPAND_DIMS, ArgsBuf::new().index(axis).args())
    }

    /// Removes axes of extent one.
    pub fn squeeze(&self, axes: impl Axes) -> Result<Self> {
        self.view(Op::SQUEEZE, listed(&axes).args())
    }

    /// Python's `start:stop:step` along one axis.
    pub fn slice(
        &self,
        axis: i64,
        start: Option<i64>,
        stop: Option<i64>,
        step: i64,
    ) -> Result<Self> {
        let args = ArgsBuf::new().index(axis).index(step);
        self.view(Op::SLICE, args.int_array(start.as_slice()).int_array(stop.as_slice()).args())
    }

    /// `len` elements from `start` along one axis. They must fit.
    ///
    /// Either may depend on [`Integer`] parameters: `cache.narrow(1, 0, &position + 1)`. Made while
    /// recording, such a view follows its parameters from launch to launch, as do the results of ops
    /// on it; it must then fit for all their values. Otherwise it takes their current values.
    pub fn narrow(
        &self,
        axis: i64,
        start: impl Into<Affine>,
        len: impl Into<Affine>,
    ) -> Result<Self> {
        let (start, len) = (start.into(), len.into());
        let parameters = start.terms.iter().chain(&len.terms).map(|term| &term.0);
        self.derive(Op::NARROW, parameters, &|layout, at| {
            layout.narrow(axis, start.at(at), len.at(at))
        })
    }

    /// This tensor if its elements lie one after another in row-major order, else a copy.
    pub fn contiguous(&self) -> Result<Self> {
        let dense = self.moving.is_none() && self.layout.view().is_contiguous();
        if dense { Ok(self.clone()) } else { self.copy() }
    }

    pub(crate) fn view(&self, op: Op, args: Args<'_>) -> Result<Self> {
        let rule = |layout: &Layout, _: Point<'_>| {
            let needs_copy = || error!(Unsupported, "strides cannot follow the parameters here");
            op.view(layout, args)?.ok_or_else(needs_copy)
        };
        match self.derive(op, [].into_iter(), &rule) {
            Err(error) if op == Op::RESHAPE && error.kind() == crate::ErrorKind::Unsupported => {
                self.copy()?.derive(op, [].into_iter(), &rule)
            }
            view => view,
        }
    }

    fn derive<'a>(
        &'a self,
        op: Op,
        parameters: impl Iterator<Item = &'a Integer>,
        rule: &dyn Fn(&Layout, Point<'_>) -> Result<Layout>,
    ) -> Result<Self> {
        let mut parameters = parameters.chain(self.parameters()).peekable();
        let at = |point: Point<'_>| rule(&self.layout_at(point)?, point);
        let view = match parameters.peek() {
            None => rule(&self.layout, &moving::current).map(|layout| self.with_layout(layout)),
            Some(_) if !self.runtime.recordings().is_on() => {
                at(&moving::current).map(|layout| self.with_layout(layout))
            }
            Some(_) => Moving::of_view(parameters, at)
                .and_then(|moving| self.with_layout(at(&moving::greatest)?).following(moving)),
        };
        view.map_err(|error| op.blame(error, &[Type::new(self.dtype, self.layout.shape())]))
    }
}
