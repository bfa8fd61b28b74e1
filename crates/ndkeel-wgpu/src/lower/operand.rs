//! A view, and how its memory lies across slabs.

use ndkeel_core::{DType, Layout, Result, Shape, Strides, View, error};

use super::freedom::Freedom;

/// The bytes of a vector load, which is the most alignment that any kernel cares about.
pub(crate) const VECTOR: usize = 16;

/// One of the slabs that an array or a scratch block lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    /// The number of the array or the block.
    pub(crate) source: usize,
    /// Which of its slabs.
    pub(crate) slab: usize,
}

/// An input, an output or scratch memory, as a kernel sees it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    source: usize,
    /// The first source that is known to lie in the same slab.
    pub(super) mate: usize,
    /// The byte of position zero, on a line that passes to the next slab at every `slab_bytes`.
    start: usize,
    slab_bytes: usize,
    dtype: DType,
    layout: Layout,
    pub(crate) freedom: Freedom,
}

impl Operand {
    pub(super) fn new(
        source: usize,
        start: usize,
        slab_bytes: usize,
        dtype: DType,
        layout: Layout,
    ) -> Self {
        Self { source, mate: source, start, slab_bytes, dtype, layout, freedom: Freedom::default() }
    }

    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.layout
    }

    pub(crate) fn view(&self) -> View<'_> {
        self.layout.view()
    }

    pub(crate) fn shape(&self) -> &Shape {
        self.layout.shape()
    }

    /// The step along an axis in bytes, which is zero where the extent is one.
    pub(crate) fn stride(&self, axis: usize) -> isize {
        let stride = if self.shape()[axis] == 1 { 0 } else { self.view().strides()[axis] };
        stride * self.dtype.size() as isize
    }

    /// The same memory under another layout, such as one made from [`layout`](Self::layout).
    pub(crate) fn with_layout(&self, layout: Layout) -> Self {
        Self { layout, ..*self }
    }

    /// The same memory under other extents and strides, from `shift` elements further on.
    pub(crate) fn restride(
        &self,
        shape: &[usize],
        strides: &[isize],
        shift: isize,
    ) -> Result<Self> {
        let offset = self.view().offset().wrapping_add_signed(shift);
        Ok(self.with_layout(View::new(shape, strides, offset)?.into()))
    }

    pub(crate) fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        match self.shape()[..] == *shape {
            true => Ok(self.clone()),
            false => Ok(self.with_layout(self.layout.broadcast_to(shape)?)),
        }
    }

    pub(crate) fn narrow(&self, axis: usize, start: usize, len: usize) -> Result<Self> {
        Ok(self.with_layout(self.layout.narrow(axis as i64, start as i64, len as i64)?))
    }

    /// One place along an axis, without that axis.
    pub(crate) fn at(&self, axis: usize, place: usize) -> Result<Self> {
        Ok(self.with_layout(self.narrow(axis, place, 1)?.layout.squeeze(Some(&[axis as i64]))?))
    }

    pub(crate) fn expand_dims(&self, axis: usize) -> Result<Self> {
        Ok(self.with_layout(self.layout.expand_dims(axis as i64)?))
    }

    /// Makes two axes of one, the outer with `count` places.
    pub(crate) fn unfold(&self, axis: usize, count: usize) -> Result<Self> {
        let mut shape = self.expand_dims(axis)?.shape().clone();
        (shape[axis], shape[axis + 1]) = (count, shape[axis + 1] / count);
        let mut strides = Strides::from_slice(self.view().strides());
        strides.insert(axis, strides[axis].wrapping_mul(shape[axis + 1] as isize));
        self.restride(&shape, &strides, 0)
    }

    /// The same view with one place along each axis on which it repeats.
    pub(super) fn without_repeats(&self) -> Result<Self> {
        let strides = Strides::from_slice(self.view().strides());
        let extents = self.shape().iter().zip(&strides);
        let shape: Shape =
            extents.map(|(&n, &stride)| if stride == 0 { n.min(1) } else { n }).collect();
        self.restride(&shape, &strides, 0)
    }

    /// Its memory as elements of another dtype, for scratch memory that is cut into several arrays.
    pub(super) fn retyped(&self, dtype: DType, shape: &[usize], byte: usize) -> Result<Self> {
        let dense = Layout::contiguous(shape)?;
        let view = View::new(shape, dense.view().strides(), byte / dtype.size())?;
        Ok(Self { dtype, layout: view.into(), ..*self })
    }

    /// The slab that holds all its elements, if one does, and the byte where the first one lies.
    pub(crate) fn place(&self) -> Option<(Place, usize)> {
        let (view, source) = (self.view(), self.source);
        if view.is_empty() {
            return Some((Place { source, slab: 0 }, 0));
        }
        let byte = |position: usize| self.start + position * self.dtype.size();
        let span = view.span();
        let slab = byte(span.start) / self.slab_bytes;
        (byte(span.end) <= (slab + 1) * self.slab_bytes)
            .then(|| (Place { source, slab }, byte(view.offset()) % self.slab_bytes))
    }

    /// Whether the first element lies at a multiple of this many bytes in its slab.
    pub(crate) fn is_aligned(&self, bytes: usize) -> bool {
        self.place().is_some_and(|(_, first)| first % bytes == 0)
    }

    /// The same for all values of a plan's parameters, which also keep its rows as aligned as they are.
    pub(crate) fn stays_aligned(&self, bytes: usize) -> bool {
        self.is_aligned(bytes) && !self.freedom.misaligns
    }

    /// The error for an operand that no way of splitting its job brings within one binding.
    pub(super) fn too_large(&self, max_binding: usize) -> ndkeel_core::Error {
        let (dtype, shape) = (self.dtype, self.shape());
        error!(
            Unsupported,
            "{dtype}{shape} cannot be split to fit a binding of {max_binding} bytes"
        )
    }
}
