//! The view ops: another layout over the same memory.

use ndkeel_core::{Dim, Result, SharedLayout, SignedSizes, Sizes, resolve_axis};
use ndkeel_ops::{Args, ArgsBuf, Op, Type};
use ndkeel_surface::{Graph, Value};
use smallvec::SmallVec;

use super::arguments::listed;
use super::{Axes, Basis, Tensor};
use crate::recording;

impl Tensor {
    /// The same elements in row-major order under another shape, in which one extent may be −1 for
    /// the rest. It copies only where strides cannot express that.
    pub fn reshape<E>(&self, shape: impl SignedSizes<E>) -> Result<Self> {
        self.view(Op::RESHAPE, ArgsBuf::new().dim_array(&SignedSizes::into_dims(shape)).args())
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
    pub fn broadcast_to(&self, shape: impl Sizes) -> Result<Self> {
        self.view(Op::BROADCAST_TO, ArgsBuf::new().dim_shape(&Sizes::into_dims(shape)).args())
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
        // The commonest view packs no arguments, unless something else needs them.
        let plain = self.fixed().filter(|_| self.is_settled() && !recording::is_on());
        if let Some(Ok(view)) = plain.map(|layout| layout.slice(axis, start, stop, step)) {
            return Ok(self.with_layout(view.into()));
        }
        let args = ArgsBuf::new().index(axis).index(step);
        self.view(Op::SLICE, args.int_array(start.as_slice()).int_array(stop.as_slice()).args())
    }

    /// `len` elements from `start` along one axis. They must fit.
    ///
    /// Either may depend on [`Integer`](crate::Integer) parameters: `cache.narrow(1, 0, &position +
    /// 1)`. Made while recording, such a view follows its parameters from launch to launch, as do the
    /// results of ops on it. With one parameter it must fit for all its values; with several, each
    /// launch checks that it fits. Made outside, it takes their current values, and a recording
    /// refuses it.
    pub fn narrow(&self, axis: i64, start: impl Into<Dim>, len: impl Into<Dim>) -> Result<Self> {
        let args = ArgsBuf::new().index(axis).dim_index(&start.into()).dim_index(&len.into());
        self.view(Op::NARROW, args.args())
    }

    /// This tensor if its elements lie one after another in row-major order, else a copy.
    pub fn contiguous(&self) -> Result<Self> {
        if recording::is_on() {
            return self.recorded(|graph, value| graph.contiguous(value));
        }
        if self.settled()?.array()?.view().is_contiguous() { Ok(self.clone()) } else { self.copy() }
    }

    #[inline]
    pub(crate) fn view(&self, op: Op, args: Args<'_>) -> Result<Self> {
        if self.format.is_some() {
            return self.quantized_view(op, args);
        }
        if recording::is_on() {
            return self.recorded(|graph, value| graph.apply(op, &[value], args));
        }
        let is_plain = args.dims().len() == 0;
        // A view of a result goes on following its launches, where it can.
        if let (SharedLayout::Free(layout), true) = (&self.layout, is_plain)
            && let Ok(Some(view)) = op.view(&**layout, args)
            && view.guards() == layout.guards()
        {
            return Ok(self.with_layout(view.into()).by(self.basis.clone()));
        }
        let this = self.settled()?;
        let layout = this.fixed().expect("it is settled");
        let view = op.view(&**layout, args);
        let Some(view) =
            view.map_err(|it| op.blame(it, &[Type::new(self.dtype, layout.shape())]))?
        else {
            return this.copy()?.view(op, args);
        };
        let follows = self.layout.is_free() || !is_plain;
        let basis =
            if follows { Some(Basis::now(self.basis.as_ref())) } else { self.basis.clone() };
        Ok(self.with_layout(view.into()).by(basis))
    }

    fn recorded(&self, add: impl FnOnce(&mut Graph, Value) -> Result<Value>) -> Result<Self> {
        recording::with(&self.runtime, |recording| {
            let value = recording.value(self)?;
            let view = add(&mut recording.graph, value).map(|value| recording.tensor(value))?;
            Ok(if view.block == self.block { view.by(self.basis.clone()) } else { view })
        })
    }
}
