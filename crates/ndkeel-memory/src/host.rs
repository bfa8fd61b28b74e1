//! Slabs of the host's own memory.
#![allow(unsafe_code)]

use std::{any::Any, ops::Range, ptr::NonNull, sync::Arc};

use memmap2::{MmapMut, MmapRaw};
use ndkeel_core::{Error, ErrorKind, Result};

use crate::{Allocator, Slab, physical};

/// A cache line, and the widest SIMD register.
pub(crate) const ALIGNMENT: usize = 64;

/// From this size a slab is mapped, so that dropping it shrinks the process. The C allocator keeps
/// what it is given back, in one heap for each thread.
const MAP_FROM: usize = 64 << 10;

/// From this size a slab is sure to hold a whole aligned huge page.
#[cfg(target_os = "linux")]
const HUGE_PAGES_FROM: usize = 4 << 20;

/// Bytes that the system can drop from memory and fetch again, such as those of a mapped file.
pub trait Pages: AsRef<[u8]> + Send + Sync + 'static {
    /// Says that some of the bytes will not be read soon. They keep their values.
    fn release(&self, bytes: Range<usize>);
}

/// Host memory, and whatever keeps it alive. Every byte of it is initialised as far as the language
/// is concerned, so the worst that a mistaken commit can show is stale data.
pub(crate) struct HostSlab {
    address: NonNull<u8>,
    len: usize,
    _owner: Box<dyn Any + Send>,
    /// The owner again, if its memory can be released.
    pub(crate) pages: Option<Arc<dyn Pages>>,
}

// SAFETY: the owner is `Send`, and the address is just a way into it.
unsafe impl Send for HostSlab {}
// SAFETY: a shared slab gives out only its address; the owner is touched by the destructor alone.
unsafe impl Sync for HostSlab {}

impl Slab for HostSlab {}

impl HostSlab {
    /// # Safety
    ///
    /// Until `owner` is dropped, `address` must be valid for `len` initialised bytes that nobody
    /// else changes. Unless the block made of it is frozen, nobody else may read them either, and
    /// they must be writable.
    pub(crate) unsafe fn new(address: NonNull<u8>, len: usize, owner: impl Any + Send) -> Self {
        Self { address, len, _owner: Box::new(owner), pages: None }
    }

    pub(crate) fn address(&self) -> *mut u8 {
        self.address.as_ptr()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    fn on_heap(len: usize) -> Option<Self> {
        let mut bytes = Vec::<u8>::new();
        bytes.try_reserve_exact(len + ALIGNMENT).ok()?;
        bytes.resize(len + ALIGNMENT, 0);
        let start = bytes.as_mut_ptr();
        let address = NonNull::new(start.wrapping_add(start.addr().wrapping_neg() % ALIGNMENT))?;
        // SAFETY: the vector has `len` zeros after the aligned address, and moves without them.
        Some(unsafe { Self::new(address, len, bytes) })
    }

    fn mapped(len: usize) -> Option<Self> {
        let map = MmapRaw::from(MmapMut::map_anon(len).ok()?);
        #[cfg(target_os = "linux")]
        if len >= HUGE_PAGES_FROM {
            // A kernel without huge pages refuses, and the memory serves as it is.
            let _ = map.advise(memmap2::Advice::HugePage);
        }
        // SAFETY: a private anonymous mapping is `len` writable zeros until it is dropped.
        Some(unsafe { Self::new(NonNull::new(map.as_mut_ptr())?, len, map) })
    }
}

/// The allocator of [`Context::host`](crate::Context::host). Wrap it to count or refuse
/// allocations. It is also the host's [`Stream`](crate::Stream), on which nothing is ever pending.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct HostAllocator;

impl Allocator for HostAllocator {
    fn allocate(&self, bytes: usize) -> Result<Box<dyn Slab>> {
        let slab = match bytes < MAP_FROM {
            true => HostSlab::on_heap(bytes),
            false => HostSlab::mapped(bytes),
        };
        Ok(Box::new(slab.ok_or_else(|| refused(bytes))?))
    }

    fn capacity(&self) -> usize {
        physical::default_limit()
    }

    fn is_host(&self) -> bool {
        true
    }
}

/// The error for an allocation that the operating system would not make.
pub(crate) fn refused(requested: usize) -> Error {
    let kind = ErrorKind::OutOfMemory { requested, in_use: 0, limit: physical::default_limit() };
    Error::new(kind, format!("the system refused {requested} bytes of host memory"))
}
