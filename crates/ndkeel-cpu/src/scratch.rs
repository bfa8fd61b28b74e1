//! Working memory for kernels. It is reserved before a launch, so running allocates nothing.
#![allow(unsafe_code)]

use bytemuck::{Pod, Zeroable};
use ndkeel_core::{Error, ErrorKind, Result};

use crate::kernel::Ptr;

/// The bytes in a cache line, and in the widest vector.
pub(crate) const LINE: usize = 64;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; LINE]);

// SAFETY: a line is 64 plain bytes with no padding.
unsafe impl Zeroable for Line {}
// SAFETY: as for `Zeroable`.
unsafe impl Pod for Line {}

/// Aligned memory that only grows.
#[derive(Default)]
pub(crate) struct Buffer(Vec<Line>);

impl Buffer {
    /// Makes room for `bytes`. The contents are lost if it has to grow.
    #[inline]
    pub(crate) fn reserve(&mut self, bytes: usize) -> Result<()> {
        if bytes <= self.len() { Ok(()) } else { self.grow(bytes) }
    }

    #[cold]
    fn grow(&mut self, bytes: usize) -> Result<()> {
        // Doubling keeps a length that rises by one each launch from allocating each time.
        let lines = bytes.div_ceil(LINE).max(2 * self.0.len());
        self.0 = Vec::new();
        self.0 = bytemuck::try_zeroed_vec(lines).map_err(|()| {
            let kind = ErrorKind::OutOfMemory { requested: bytes, in_use: 0, limit: usize::MAX };
            Error::new(kind, format!("the host has no room for {bytes} bytes of working memory"))
        })?;
        Ok(())
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.len() * LINE
    }

    #[inline]
    pub(crate) fn ptr(&mut self) -> Ptr {
        Ptr(self.0.as_mut_ptr().cast())
    }

    /// Lends the whole buffer to one call of a kernel.
    #[inline]
    pub(crate) fn scratch(&mut self, shared: Ptr) -> Scratch<'_> {
        Scratch { free: &mut self.0, shared }
    }
}

/// The memory of one call of a kernel. It holds whatever the last kernel left there.
pub(crate) struct Scratch<'a> {
    free: &'a mut [Line],
    shared: Ptr,
}

impl<'a> Scratch<'a> {
    /// The bytes that [`take`](Self::take) uses up for `len` elements.
    #[inline]
    pub(crate) const fn room<T>(len: usize) -> usize {
        len.saturating_mul(size_of::<T>()).saturating_add(LINE - 1) / LINE * LINE
    }

    /// Cuts off `len` private elements, aligned to a cache line.
    #[inline]
    pub(crate) fn take<T: Pod>(&mut self, len: usize) -> &'a mut [T] {
        let (taken, rest) =
            std::mem::take(&mut self.free).split_at_mut(Self::room::<T>(len) / LINE);
        self.free = rest;
        bytemuck::cast_slice_mut(
            &mut bytemuck::cast_slice_mut::<_, u8>(taken)[..len * size_of::<T>()],
        )
    }

    /// Cuts off `bytes` to serve as the shared memory, for a kernel that runs on this thread alone.
    pub(crate) fn share(&mut self, bytes: usize) {
        self.shared = Ptr(self.take::<u8>(bytes).as_mut_ptr());
    }

    /// What is left, lent for a while.
    #[inline]
    pub(crate) fn rest(&mut self) -> Scratch<'_> {
        Scratch { free: self.free, shared: self.shared }
    }

    /// The start of the memory that all parts and phases share, aligned to a cache line.
    #[inline]
    pub(crate) fn shared<T>(&self) -> *mut T {
        self.shared.0.cast()
    }
}
