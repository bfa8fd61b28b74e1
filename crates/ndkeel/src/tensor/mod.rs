//! The tensor: a typed, strided view of a block.

mod arguments;
mod display;
mod elementwise;
mod methods;
mod operators;
mod segments;
mod slicing;
mod transfer;
mod views;

use std::{borrow::Cow, fmt, sync::Arc};

use ndkeel_core::{DType, DeviceId, Layout, Result, Shape, resolve_axis};
use ndkeel_memory::Block;
use ndkeel_ops::{Args, Op};
use ndkeel_surface::Array;

pub use self::arguments::{Axes, Conv, Keep, Pair};
pub use self::slicing::Indices;
use crate::moving::{self, Moving, Point};
use crate::operand::Input;
use crate::{Integer, Runtime};

/// An array of numbers on one device. Its rank and dtype are run-time values.
///
/// Clones and views share their elements, so a write through one shows in all. Any view is a valid
/// operand of any op. An axis given as a negative number counts from the end. An op gives a new
/// tensor, unless it is [directed](Self::out) to an existing one.
#[derive(Clone)]
pub struct Tensor {
    runtime: Runtime,
    pub(crate) block: Block,
    pub(crate) dtype: DType,
    /// If the layout follows parameters, the one at their greatest values.
    /// It is shared, so that a tensor is cheap to move and a result can take its operand's.
    pub(crate) layout: Arc<Layout>,
    pub(crate) moving: Option<Arc<Moving>>,
}

/// A tensor whose next op writes into a given output. It has [`Tensor`]'s ops, and each gives that
/// output back.
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing happens until an op is called"]
pub struct Directed<'a> {
    this: &'a Tensor,
    out: &'a Tensor,
}

impl Tensor {
    #[inline]
    pub(crate) fn new(
        runtime: &Runtime,
        block: Block,
        dtype: DType,
        layout: impl Into<Arc<Layout>>,
    ) -> Self {
        Self { runtime: runtime.clone(), block, dtype, layout: layout.into(), moving: None }
    }

    /// The runtime that it belongs to.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// The device that it is on.
    pub fn device(&self) -> DeviceId {
        self.block.device()
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its extents; those that follow a parameter, at its current value.
    pub fn shape(&self) -> Shape {
        self.layout().shape().clone()
    }

    /// The extent of one axis.
    pub fn dim(&self, axis: i64) -> Result<usize> {
        Ok(self.shape()[resolve_axis(axis, self.rank())?])
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.layout.shape().len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.layout().view().len()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where its elements lie in its [block](Self::block).
    pub fn layout(&self) -> Layout {
        self.layout_at(&moving::current).unwrap_or_else(|_| Layout::clone(&self.layout))
    }

    /// Its memory.
    pub fn block(&self) -> &Block {
        &self.block
    }

    /// Makes it a constant, with every view of its memory. Writing to it is then an error, and
    /// kernels may keep forms derived from it, such as a packed weight.
    pub fn freeze(self) -> Result<Self> {
        self.runtime.recordings().forbid("freezing a tensor")?;
        self.block.freeze()?;
        Ok(self)
    }

    /// Sends the result of the next op into `out`, which has that result's dtype and shape and may
    /// be any view: `a.out(&c).matmul(&b)?`. An input that `out` overlaps is copied first.
    pub fn out<'a>(&'a self, out: &'a Self) -> Directed<'a> {
        Directed { this: self, out }
    }

    /// Sends the result of the next op into this tensor: `x.in_place().multiply(0.5)?`.
    pub fn in_place(&self) -> Directed<'_> {
        self.out(self)
    }

    #[inline(always)]
    pub(crate) fn array(&self) -> Result<Array<'_>> {
        Array::new(&self.block, self.dtype, self.layout.view())
    }

    pub(crate) fn layout_at(&self, point: Point<'_>) -> Result<Layout> {
        self.moving
            .as_ref()
            .map_or_else(|| Ok(Layout::clone(&self.layout)), |moving| moving.at(point))
    }

    pub(crate) fn parameters(&self) -> impl Iterator<Item = &Integer> {
        self.moving.iter().flat_map(|moving| moving.parameters())
    }

    /// The tensor at its parameters' current values.
    pub(crate) fn settled(&self) -> Result<Cow<'_, Self>> {
        Ok(match &self.moving {
            None => Cow::Borrowed(self),
            Some(moving) => Cow::Owned(self.with_layout(moving.at(&moving::current)?)),
        })
    }

    /// The same memory under a layout that follows parameters, if there is one.
    pub(crate) fn following(self, moving: Option<Arc<Moving>>) -> Result<Self> {
        let Some(layout) = moving.as_ref().map(|it| it.at(&moving::greatest)) else {
            return Ok(self);
        };
        Ok(Self { layout: layout?.into(), moving, ..self })
    }

    fn with_layout(&self, layout: Layout) -> Self {
        Self::new(&self.runtime, self.block.clone(), self.dtype, layout)
    }

    #[inline]
    fn this(&self) -> &Self {
        self
    }

    #[inline]
    fn run(&self, op: Op, inputs: &[Input<'_>], args: Args<'_>) -> Result<Self> {
        self.runtime.dispatch(op, inputs, args, None)
    }
}

impl Directed<'_> {
    #[inline]
    fn this(&self) -> &Tensor {
        self.this
    }

    #[inline]
    fn run(&self, op: Op, inputs: &[Input<'_>], args: Args<'_>) -> Result<Tensor> {
        self.this.runtime.dispatch(op, inputs, args, Some(self.out))
    }
}

impl AsRef<Tensor> for Tensor {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}{} on {})", self.dtype, self.shape(), self.device())
    }
}

/// Gives both [`Tensor`] and [`Directed`] the same ops.
macro_rules! ops {
    ($($method:item)*) => {
        impl Tensor { $($method)* }
        impl Directed<'_> { $($method)* }
    };
}
use ops;
