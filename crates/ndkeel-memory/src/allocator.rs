//! What a backend supplies so that a [`Context`](crate::Context) can manage its device.

use std::{any::Any, fmt, sync::Arc};

use ndkeel_core::{Result, error};

use crate::pool::CountedSlab;

/// The unit of a transfer to or from a device. GPUs copy nothing narrower.
pub(crate) const WORD: usize = 4;

/// One allocation of device memory, such as a GPU buffer. Dropping it gives the memory back.
///
/// Its destructor may drop blocks, but must not allocate from the context.
pub trait Slab: Any + Send + Sync {}

impl dyn Slab {
    /// The backend's own type behind the slab.
    pub fn downcast_ref<T: Slab>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }
}

/// The source of a device's slabs, and the way to their bytes.
///
/// Every offset and length that `read`, `write` and `zero` get is a multiple of four and lies
/// inside the slab. They are called with no lock held, and take effect in order with the work on
/// the device's [`Stream`](crate::Stream). A host allocator needs none of the three.
pub trait Allocator: Send + Sync + 'static {
    /// A new slab of `bytes` bytes, with any contents. After an `OutOfMemory` error the context
    /// gives back what it can and asks again. It must not allocate from the context.
    fn allocate(&self, bytes: usize) -> Result<Box<dyn Slab>>;

    /// The size of the largest slab. A larger block is cut into segments.
    fn max_slab(&self) -> usize {
        isize::MAX as usize
    }

    /// What the offset of a block in its slab must be a multiple of. It is rounded up to a power
    /// of two, and to at least 64.
    fn alignment(&self) -> usize {
        64
    }

    /// The limit that a new context starts with.
    fn capacity(&self) -> usize {
        usize::MAX
    }

    /// Whether the slabs come from [`HostAllocator`](crate::HostAllocator), so that blocks have
    /// host addresses.
    fn is_host(&self) -> bool {
        false
    }

    /// Copies out of a slab, after waiting for the work that writes it.
    fn read(&self, _slab: &dyn Slab, _offset: usize, _into: &mut [u8]) -> Result<()> {
        Err(error!(Unsupported, "this allocator cannot read its slabs"))
    }

    /// Copies into a slab.
    fn write(&self, _slab: &dyn Slab, _offset: usize, _from: &[u8]) -> Result<()> {
        Err(error!(Unsupported, "this allocator cannot write its slabs"))
    }

    /// Clears a range of a slab.
    fn zero(&self, slab: &dyn Slab, offset: usize, len: usize) -> Result<()> {
        static ZEROS: [u8; 4096] = [0; 4096];
        (0..len).step_by(ZEROS.len()).try_for_each(|done| {
            self.write(slab, offset + done, &ZEROS[..ZEROS.len().min(len - done)])
        })
    }
}

/// An owner of blocks that can let some go when memory runs short.
pub trait Reclaim: Send + Sync + 'static {
    /// Drops blocks, about `wanted` bytes of them if it can, and says whether it dropped any.
    ///
    /// The context holds no lock during the call. The call comes from inside whichever allocation
    /// found no room, so it must not wait for a lock that is held around an allocation.
    fn reclaim(&self, wanted: usize) -> bool;
}

/// A run of a block's bytes that lies in one slab.
#[derive(Clone)]
pub struct Segment {
    pub(crate) slab: Arc<CountedSlab>,
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

impl Segment {
    /// The slab.
    pub fn slab(&self) -> &dyn Slab {
        &*self.slab.memory
    }

    /// A number that no other slab of the process has, before or after.
    pub fn slab_id(&self) -> u64 {
        self.slab.id
    }

    /// Where in the slab the run starts, in bytes.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The bytes in the run, without padding.
    #[expect(clippy::len_without_is_empty, reason = "no segment is empty")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The host address of the run, or null on a device.
    #[inline]
    pub(crate) fn address(&self) -> *mut u8 {
        let base = self.slab.host_address();
        if base.is_null() { base } else { base.wrapping_add(self.offset) }
    }
}

impl fmt::Debug for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "slab {}[{}..{}]", self.slab_id(), self.offset, self.offset + self.len)
    }
}
