//! One operand of a job.

use std::{fmt, ops::Range};

use ndkeel_core::{DType, Error, Result, View, error};
use ndkeel_memory::Block;
use ndkeel_ops::Type;

use crate::footprint;

/// A typed view that lies inside its block and is aligned for its dtype.
#[derive(Clone, Copy)]
pub struct Array<'a> {
    pub(crate) block: &'a Block,
    pub(crate) dtype: DType,
    pub(crate) view: View<'a>,
}

impl<'a> Array<'a> {
    /// Checks that the view fits the block.
    #[inline(always)]
    pub fn new(block: &'a Block, dtype: DType, view: View<'a>) -> Result<Self> {
        let address = block.host_ptr().map_or(block.offset(), |start| start.addr().get());
        let end = view.span().end * dtype.size();
        if end > block.len() || address & (dtype.size() - 1) != 0 {
            return Err(misfit(block, dtype, view.shape(), end));
        }
        Ok(Self { block, dtype, view })
    }

    /// The memory.
    #[inline]
    pub fn block(self) -> &'a Block {
        self.block
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// Where the elements lie, counted in elements from the start of the block.
    #[inline]
    pub fn view(self) -> View<'a> {
        self.view
    }

    /// The extents.
    #[inline]
    pub fn shape(self) -> &'a [usize] {
        self.view.shape()
    }

    /// The dtype and the extents.
    #[inline]
    pub fn ty(self) -> Type<'a> {
        Type::new(self.dtype, self.shape())
    }

    /// The smallest range of the block's bytes that holds every element.
    #[inline]
    pub fn bytes(self) -> Range<usize> {
        let span = self.view.span();
        span.start * self.dtype.size()..span.end * self.dtype.size()
    }

    /// Whether the elements are all of the block, in order.
    #[inline]
    pub(crate) fn fills_block(self) -> bool {
        self.view.len() * self.dtype.size() == self.block.len() && self.view.is_contiguous()
    }

    /// Whether both are the same elements of the same memory, in the same order.
    #[inline]
    pub fn is_same(self, other: Array<'_>) -> bool {
        let origin = |a: Array<'_>| a.block.offset() + a.view.offset() * a.dtype.size();
        self.block.same_root(other.block)
            && self.ty() == other.ty()
            && (self.view.is_empty()
                || origin(self) == origin(other) && self.view.steps().eq(other.view.steps()))
    }

    /// Whether the two might share a byte. Disjoint rows or columns of one tensor do not.
    #[inline(always)]
    pub fn may_overlap(self, other: Array<'_>) -> bool {
        self.block.same_root(other.block) && footprint::may_overlap(self, other)
    }
}

#[cold]
fn misfit(block: &Block, dtype: DType, shape: &[usize], end: usize) -> Error {
    match block.len() {
        len if end > len => {
            error!(Shape, "{dtype}{shape:?} reaches byte {end} of a block of {len}")
        }
        _ => error!(Argument, "{block} is not aligned for {dtype}"),
    }
}

impl fmt::Display for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ty().fmt(f)
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (strides, offset) = (self.view.strides(), self.view.offset());
        write!(f, "{self} with strides {strides:?} at {offset} in {}", self.block)
    }
}
