//! A job's operands, at their places in memory.
#![allow(unsafe_code)]

use ndkeel_core::{DType, Result, View, error};
use ndkeel_surface::Array;

/// A pointer into a job's operand, which a kernel may keep and share between threads.
#[derive(Debug)]
#[repr(transparent)]
pub(crate) struct Ptr<T = u8>(pub(crate) *mut T);

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

// SAFETY: it is only an address. Every use is unsafe, and needs the `Parts` of a kernel.
unsafe impl<T> Send for Ptr<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Ptr<T> {}

impl<T> Ptr<T> {
    /// The address `count` elements on.
    #[inline(always)]
    pub(crate) fn at(self, count: isize) -> *mut T {
        self.0.wrapping_offset(count)
    }
}

/// An input or output of a job, at its place in memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Operand<'a> {
    /// The element whose indices are all zero.
    pub(crate) start: Ptr,
    pub(crate) dtype: DType,
    pub(crate) view: View<'a>,
}

/// The address of an array's first element, if its block has memory on the host.
#[inline(always)]
pub(crate) fn start_of(array: Array<'_>) -> Option<Ptr> {
    let skipped = array.view().offset() * array.dtype().size();
    Some(Ptr(array.block().host_ptr()?.as_ptr().wrapping_add(skipped)))
}

impl<'a> Operand<'a> {
    #[inline]
    pub(crate) fn of(array: Array<'a>) -> Result<Self> {
        // An empty array may have no memory, and its address is only ever checked for alignment.
        let nowhere =
            || array.view().is_empty().then(|| Ptr(std::ptr::dangling_mut::<u64>().cast()));
        let start = start_of(array).or_else(nowhere);
        let start = start
            .ok_or_else(|| error!(DeviceMismatch, "{} is not in host memory", array.block()))?;
        Ok(Self { start, dtype: array.dtype(), view: array.view() })
    }

    #[inline]
    pub(crate) fn shape(&self) -> &'a [usize] {
        self.view.shape()
    }

    /// The step along `axis` of `rank` axes that this operand is broadcast to.
    #[inline]
    pub(crate) fn step(&self, axis: usize, rank: usize) -> isize {
        match (axis + self.view.rank()).checked_sub(rank) {
            Some(own) if self.shape()[own] > 1 => self.view.strides()[own],
            _ => 0,
        }
    }
}
