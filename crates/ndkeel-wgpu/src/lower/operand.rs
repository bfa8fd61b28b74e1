//! A view together with the buffers that its block lies in.

use std::ops::Range;
use std::sync::Arc;

use ndkeel_core::{DType, Layout, Result, Shape, Strides, View, ensure, error};
use ndkeel_memory::Block;
use ndkeel_surface::Array;

use crate::device::buffer_of;

/// A run of a block's bytes that lies in one slab.
#[derive(Debug)]
struct Part {
    slab: wgpu::Buffer,
    /// Where it starts in the slab.
    offset: usize,
    /// Which of the block's bytes it holds.
    bytes: Range<usize>,
}

/// An input, an output or scratch memory, as a kernel sees it.
#[derive(Clone, Debug)]
pub(crate) struct Operand {
    parts: Arc<[Part]>,
    dtype: DType,
    layout: Layout,
}

impl Operand {
    /// An array whose block is allocated.
    pub(crate) fn of(array: Array<'_>) -> Result<Self> {
        Self::new(array.block(), array.dtype(), array.view().into())
    }

    pub(super) fn new(block: &Block, dtype: DType, layout: Layout) -> Result<Self> {
        let mut parts = Vec::new();
        for segment in block.segments() {
            let start = parts.last().map_or(0, |part: &Part| part.bytes.end);
            let slab = buffer_of(segment.slab())?.clone();
            parts.push(Part {
                slab,
                offset: segment.offset(),
                bytes: start..start + segment.len(),
            });
        }
        let operand = Self { parts: parts.into(), dtype, layout };
        let held = operand.parts.last().map_or(0, |part| part.bytes.end);
        ensure!(operand.bytes().end <= held, Uninitialized, "{block} has no memory for its view");
        Ok(operand)
    }

    /// A stand-in for a view of `len` bytes that start `offset` into their root, cut where the real
    /// ones will be. It shows whether a job can be lowered before the job has any memory.
    pub(crate) fn rehearsal(
        slab: &wgpu::Buffer,
        max_binding: usize,
        (offset, len): (usize, usize),
        dtype: DType,
        layout: Layout,
    ) -> Self {
        let parts = (offset / max_binding..(offset + len).div_ceil(max_binding)).map(|number| {
            let start = offset.max(number * max_binding);
            let end = (offset + len).min((number + 1) * max_binding);
            Part {
                slab: slab.clone(),
                offset: start % max_binding,
                bytes: start - offset..end - offset,
            }
        });
        Self { parts: parts.collect(), dtype, layout }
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
        Self { parts: self.parts.clone(), dtype: self.dtype, layout }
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
        Ok(Self { parts: self.parts.clone(), dtype, layout: view.into() })
    }

    /// The slab that holds all its elements, if one does, and the byte where the first one lies.
    pub(crate) fn place(&self) -> Option<(&wgpu::Buffer, usize)> {
        let bytes = self.bytes();
        let part = &self.parts[self.parts.partition_point(|part| part.bytes.end <= bytes.start)..];
        let part = part.first().filter(|part| bytes.end <= part.bytes.end)?;
        let first = if bytes.is_empty() { 0 } else { self.view().offset() * self.dtype.size() };
        Some((&part.slab, part.offset + (first - part.bytes.start)))
    }

    /// Whether the first element lies at a multiple of this many bytes in its slab.
    pub(crate) fn is_aligned(&self, bytes: usize) -> bool {
        self.place().is_some_and(|(_, first)| first % bytes == 0)
    }

    /// Each slab that it reaches into, with the bytes that it spans there.
    pub(crate) fn footprint(&self) -> impl Iterator<Item = (&wgpu::Buffer, Range<usize>)> {
        let bytes = self.bytes();
        self.parts.iter().filter_map(move |part| {
            let (start, end) = (bytes.start.max(part.bytes.start), bytes.end.min(part.bytes.end));
            let moved = |byte: usize| byte - part.bytes.start + part.offset;
            (start < end).then(|| (&part.slab, moved(start)..moved(end)))
        })
    }

    /// An empty view of a block that has no memory gets another operand's, since it needs an address.
    pub(crate) fn or_memory_of(self, other: &Self) -> Self {
        if self.parts.is_empty() { Self { parts: other.parts.clone(), ..self } } else { self }
    }

    /// The error for an operand that no way of splitting its job brings within one binding.
    pub(super) fn too_large(&self, max_binding: usize) -> ndkeel_core::Error {
        let (dtype, shape) = (self.dtype, self.shape());
        error!(
            Unsupported,
            "{dtype}{shape} cannot be split to fit a binding of {max_binding} bytes"
        )
    }

    fn bytes(&self) -> Range<usize> {
        let span = self.view().span();
        span.start * self.dtype.size()..span.end * self.dtype.size()
    }
}
