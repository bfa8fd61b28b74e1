//! Working memory for kernels. It is reserved before a launch, so running allocates nothing.

use bytemuck::Pod;
use ndkeel_core::{Error, ErrorKind, Result};
use ndkeel_memory::{Charge, Context};

use super::operand::Ptr;
use crate::simd::cache::LINE;

/// Up to this size a buffer is overhead like its thread's stack, and does not count against the
/// context's limit. Small jobs then work however full the memory is.
const UNCOUNTED: usize = 1 << 20;

/// Memory that only grows. It has a line to spare, so that what it lends starts at one.
#[derive(Default)]
pub(crate) struct Buffer(Vec<u8>, Option<Charge>);

impl Buffer {
    /// Makes room for `bytes`. The contents are lost if it has to grow.
    #[inline]
    pub(crate) fn reserve(&mut self, bytes: usize, context: &Context) -> Result<()> {
        if bytes <= self.len() { Ok(()) } else { self.grow(bytes, context) }
    }

    #[cold]
    fn grow(&mut self, bytes: usize, context: &Context) -> Result<()> {
        // Doubling keeps a length that rises by one each launch from allocating each time.
        let doubled = bytes.max(2 * self.len());
        *self = Self::default();
        let (bytes, charge) = if bytes <= UNCOUNTED {
            (doubled.min(UNCOUNTED), None)
        } else {
            let charge = context.charge(doubled).or_else(|_| context.charge(bytes))?;
            (charge.bytes(), Some(charge))
        };
        let lines = bytemuck::try_zeroed_vec(bytes.saturating_add(2 * LINE - 1) / LINE * LINE)
            .map_err(|()| {
                let kind =
                    ErrorKind::OutOfMemory { requested: bytes, in_use: 0, limit: usize::MAX };
                Error::new(
                    kind,
                    format!("the host has no room for {bytes} bytes of working memory"),
                )
            })?;
        *self = Self(lines, charge);
        Ok(())
    }

    /// Frees it if it counts against the limit, and says whether it did.
    pub(crate) fn give_back(&mut self) -> bool {
        self.1.is_some() && std::mem::take(self).len() > 0
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.len().saturating_sub(LINE)
    }

    #[inline]
    pub(crate) fn ptr(&mut self) -> Ptr {
        Ptr(self.aligned().as_mut_ptr())
    }

    #[inline]
    fn aligned(&mut self) -> &mut [u8] {
        let skipped = self.0.as_ptr().addr().wrapping_neg() % LINE;
        self.0.get_mut(skipped..).unwrap_or_default()
    }

    /// Lends the whole buffer to one call of a kernel.
    #[inline]
    pub(crate) fn scratch(&mut self) -> Scratch<'_> {
        Scratch { free: self.aligned() }
    }
}

/// The memory of one call of a kernel. It holds whatever the last kernel left there.
pub(crate) struct Scratch<'a> {
    free: &'a mut [u8],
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
        let (taken, rest) = std::mem::take(&mut self.free).split_at_mut(Self::room::<T>(len));
        self.free = rest;
        match len {
            0 => &mut [],
            _ => bytemuck::cast_slice_mut(&mut taken[..len * size_of::<T>()]),
        }
    }

    /// What is left, lent for a while.
    #[inline]
    pub(crate) fn rest(&mut self) -> Scratch<'_> {
        Scratch { free: self.free }
    }
}
