//! The tensor: a typed, strided view of a block.

mod arguments;
mod display;
mod elementwise;
mod methods;
mod operators;
mod quantized;
mod segments;
mod slicing;
mod transfer;
mod views;

use std::{borrow::Cow, fmt, sync::Arc};

use ndkeel_core::{
    BlockFormat, DType, DeviceId, Dim, Dims, Layout, Point, Result, Shape, SharedLayout, Sizes,
    error, resolve_axis,
};
use ndkeel_memory::Block;
use ndkeel_ops::{Args, Op};
use ndkeel_surface::Array;

pub use self::arguments::{Axes, Conv, Keep, Pair};
pub use self::slicing::Indices;
use crate::basis::Basis;
use crate::operand::Input;
use crate::{Runtime, recording};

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
    pub(crate) format: Option<BlockFormat>,
    pub(crate) layout: SharedLayout,
    pub(crate) basis: Option<Arc<Basis>>,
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
    pub(crate) fn new(runtime: &Runtime, block: Block, dtype: DType, layout: SharedLayout) -> Self {
        Self { runtime: runtime.clone(), block, dtype, format: None, layout, basis: None }
    }

    #[inline]
    pub(crate) fn by(self, basis: Option<Arc<Basis>>) -> Self {
        Self { basis, ..self }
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

    /// Its extents. Those of a plan's result are what the last launch computed.
    ///
    /// A plan would keep a plain number for ever. So while recording, asking this, [`len`](Self::len)
    /// or [`layout`](Self::layout) for one that follows a parameter fails the recording: ask for
    /// [`extents`](Self::extents).
    pub fn shape(&self) -> Shape {
        self.plain(|layout| layout.shape().iter().any(is_free), |layout| layout.shape().clone())
    }

    /// The extent of one axis. While recording, it must not follow a parameter.
    pub fn dim(&self, axis: i64) -> Result<usize> {
        let extent = self.extent(axis)?;
        let free = || {
            error!(Recording, "axis {axis} of {self:?} follows a parameter; ask for its `extent`")
        };
        extent.fixed().map(|extent| extent as usize).ok_or_else(free)
    }

    /// Its extents, which while recording follow their parameters. They can be sizes and operands.
    pub fn extents(&self) -> Dims {
        match &self.layout {
            SharedLayout::Free(layout) if recording::is_on() => layout.shape().clone(),
            _ => self.shape().into_dims(),
        }
    }

    /// One of its [`extents`](Self::extents): `x.sum(0)? / x.extent(0)?`.
    pub fn extent(&self, axis: i64) -> Result<Dim> {
        let axis = resolve_axis(axis, self.rank())?;
        Ok(self.fixed().map_or_else(|| self.extents()[axis].clone(), |it| it.shape()[axis].into()))
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.plain(|layout| is_free(&layout.shape().product()), |layout| layout.view().len())
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        let may_vanish = |it: &Dim| is_free(it) && it.bounds().0 <= 0;
        self.plain(|layout| layout.shape().iter().any(may_vanish), |it| it.view().is_empty())
    }

    /// Where its elements lie in its [block](Self::block). If it is quantised, see
    /// [`blocks`](Self::blocks).
    pub fn layout(&self) -> Layout {
        self.plain(|_| true, Layout::clone)
    }

    /// An answer from its present layout, which spoils a recording if it `varies` with parameters.
    fn plain<T>(&self, varies: impl Fn(&Layout<Dim>) -> bool, answer: impl Fn(&Layout) -> T) -> T {
        let free = match &self.layout {
            SharedLayout::Fixed(layout) => return answer(layout),
            SharedLayout::Free(free) => free,
        };
        if recording::is_on() && varies(free) {
            recording::spoil("reading an extent that follows a parameter", "ask for `extents`");
        }
        // Values that the view does not allow leave it its extents, and no elements to reach.
        let extents =
            |at: &Point| free.shape().iter().map(|it| it.at(at).max(0) as usize).collect::<Shape>();
        let layout = self.with_point(|at| free.at(at).or_else(|_| Layout::contiguous(extents(at))));
        answer(&layout.expect("no extent exceeds its bound, and those were checked"))
    }

    /// Its memory.
    pub fn block(&self) -> &Block {
        &self.block
    }

    /// Makes it a constant, with every view of its memory. Writing to it is then an error, and
    /// kernels may keep forms derived from it, such as a packed weight.
    pub fn freeze(self) -> Result<Self> {
        recording::forbid("freezing a tensor")?;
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
    pub(crate) fn fixed(&self) -> Option<&Arc<Layout>> {
        if let SharedLayout::Fixed(layout) = &self.layout { Some(layout) } else { None }
    }

    /// The array of a [settled](Self::settled) tensor.
    #[inline(always)]
    pub(crate) fn array(&self) -> Result<Array<'_>> {
        Array::new(&self.block, self.dtype, self.fixed().expect("the tensor is settled").view())
    }

    /// A [settled](Self::settled) tensor as the executor takes it.
    #[inline(always)]
    pub(crate) fn operand(&self) -> crate::platform::Input<'_> {
        crate::platform::Input { block: &self.block, dtype: self.dtype, layout: self.fixed() }
    }

    #[inline(always)]
    pub(crate) fn is_settled(&self) -> bool {
        self.basis.is_none() && self.format.is_none() && !self.layout.is_free()
    }

    /// The tensor with the plain layout that it has now. A quantised one has none.
    #[inline]
    pub(crate) fn settled(&self) -> Result<Cow<'_, Self>> {
        if self.is_settled() {
            return Ok(Cow::Borrowed(self));
        }
        self.format.map_or(Ok(()), |_| Err(self.needs_astype()))?;
        self.basis.as_deref().map_or(Ok(()), Basis::ensure_holds)?;
        Ok(Cow::Owned(
            self.with_layout(SharedLayout::Fixed(self.with_point(|at| self.layout.at(at))?)),
        ))
    }

    fn with_point<T>(&self, read: impl FnOnce(&Point) -> T) -> T {
        match &self.basis {
            Some(basis) => basis.with_point(read),
            None => read(Point::CURRENT),
        }
    }

    #[inline]
    fn with_layout(&self, layout: SharedLayout) -> Self {
        Self::new(&self.runtime, self.block.clone(), self.dtype, layout)
    }

    /// Whether both are the same elements in the same order; in a recording, for all parameters.
    pub(crate) fn is_same(&self, other: &Self) -> Result<bool> {
        if recording::is_on() && (self.layout.is_free() || other.layout.is_free()) {
            let alike = self.block == other.block && self.dtype == other.dtype;
            return Ok(alike && self.layout.symbolic().is_same(&other.layout.symbolic()));
        }
        Ok(self.settled()?.array()?.is_same(other.settled()?.array()?))
    }

    /// Whether the two might share a byte; in a recording, for any parameters.
    pub(crate) fn may_overlap(&self, other: &Self) -> Result<bool> {
        if recording::is_on() && (self.layout.is_free() || other.layout.is_free()) {
            return Ok(self.block.same_root(&other.block));
        }
        Ok(self.settled()?.array()?.may_overlap(other.settled()?.array()?))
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

fn is_free(dim: &Dim) -> bool {
    dim.fixed().is_none()
}

impl AsRef<Tensor> for Tensor {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.format.map_or_else(|| self.dtype.to_string(), |it| it.to_string());
        write!(f, "Tensor({kind}{} on {})", self.extents(), self.device())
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
