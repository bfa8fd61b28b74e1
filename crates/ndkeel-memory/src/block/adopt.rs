//! Blocks over memory that already exists. Adopted memory counts against the limit like any other.
#![allow(unsafe_code)]

use std::{ops::Range, ptr::NonNull, sync::Arc};

use bytemuck::Pod;
use ndkeel_core::{Result, ensure};

use super::Storage;
use crate::{
    Block, Context, Pages, Segment, Slab, allocator::WORD, borrow::State, host::HostSlab,
    pool::CountedSlab,
};

impl Context {
    /// A block of the vector's elements. The host takes the vector over; a device copies it.
    pub fn adopt_vec<T: Pod + Send>(&self, mut elements: Vec<T>) -> Result<Block> {
        if !self.is_host() {
            return self.block_from_bytes(bytemuck::cast_slice(&elements));
        }
        // Spare capacity would be memory that the limit does not see.
        elements.shrink_to_fit();
        let len = size_of_val(elements.as_slice());
        let address = NonNull::new(elements.as_mut_ptr().cast()).expect("a vector is never null");
        // SAFETY: the elements have no padding and any bytes are valid for them. They stay where
        // they are when the vector moves, and only the slab has it from now on.
        self.adopt_host(unsafe { HostSlab::new(address, len, elements) })
    }

    /// A frozen block of the owner's bytes, such as a mapped file. The host keeps the owner and
    /// reads them in place; a device copies them.
    pub fn adopt_read_only(
        &self,
        owner: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Result<Block> {
        self.adopt_shared(Arc::new(owner), None)
    }

    /// As [`adopt_read_only`](Self::adopt_read_only), for bytes that need not stay in memory once a
    /// kernel has packed them, or a device has copied them.
    #[doc(hidden)]
    pub fn adopt_pages(&self, owner: impl Pages) -> Result<Block> {
        let owner = Arc::new(owner);
        let block = self.adopt_shared(owner.clone(), Some(owner.clone()))?;
        if !self.is_host() {
            owner.release(0..block.len());
        }
        Ok(block)
    }

    /// The bytes may lie inside the owner, so it must not move once it has lent them.
    fn adopt_shared(
        &self,
        owner: Arc<impl AsRef<[u8]> + Send + Sync + 'static>,
        pages: Option<Arc<dyn Pages>>,
    ) -> Result<Block> {
        let bytes: &[u8] = (*owner).as_ref();
        let block = if self.is_host() {
            let (address, len) = (NonNull::from(bytes).cast(), bytes.len());
            // SAFETY: the shared borrow could last as long as the `Arc`, which is only ever
            // shared, and the block is frozen before anybody else sees it.
            let mut slab = unsafe { HostSlab::new(address, len, owner) };
            slab.pages = pages;
            self.adopt_host(slab)?
        } else {
            self.block_from_bytes(bytes)?
        };
        block.freeze()?;
        Ok(block)
    }

    /// A host block over another library's memory. `release` is called exactly once: when the block
    /// is freed or dropped, or before this returns if it fails.
    ///
    /// # Safety
    ///
    /// Until then `address` must be valid for reads of `len` initialised bytes, and for writes too
    /// unless the block is frozen at once. Nobody else may write them while the block is borrowed,
    /// viewed or frozen, nor read them while it is being written.
    pub unsafe fn adopt_foreign(
        &self,
        address: NonNull<u8>,
        len: usize,
        release: impl FnOnce() + Send + 'static,
    ) -> Result<Block> {
        let owner = OnDrop(Some(release));
        ensure!(self.is_host(), Unsupported, "{} cannot adopt host memory", self.device());
        // SAFETY: the caller's promise.
        self.adopt_host(unsafe { HostSlab::new(address, len, owner) })
    }

    /// A device block over the first `len` bytes of a slab that the backend has from elsewhere,
    /// such as an application's buffer. The slab must reach to the end of the block's last word.
    pub fn adopt_slab(&self, slab: Box<dyn Slab>, len: usize) -> Result<Block> {
        ensure!(!self.is_host(), Unsupported, "the host adopts memory, not slabs");
        let most = self.max_slab();
        ensure!(len <= most, Argument, "a slab holds at most {most} bytes, not {len}");
        self.adopt(slab, len, len.next_multiple_of(WORD))
    }

    fn adopt_host(&self, slab: HostSlab) -> Result<Block> {
        let len = slab.len();
        self.adopt(Box::new(slab), len, len)
    }

    fn adopt(&self, memory: Box<dyn Slab>, len: usize, counted: usize) -> Result<Block> {
        let slab = CountedSlab::new(memory, self.pool().reserve_outside(counted)?);
        let storage = Storage::lent(Segment { slab, offset: 0, len }, None);
        Ok(Block::new(self, len, State::new(true), storage))
    }
}

impl Block {
    /// Says that some bytes will not be read soon, as they have been packed. If they are
    /// [pages](Context::adopt_pages), they leave the process's memory until they are.
    #[doc(hidden)]
    pub fn release_pages(&self, bytes: Range<usize>) {
        for segment in self.storage().clip(self.offset() + bytes.start, bytes.len()) {
            let host = segment.slab().downcast_ref::<HostSlab>();
            if let Some(pages) = host.and_then(|slab| slab.pages.as_ref()) {
                pages.release(segment.offset..segment.offset + segment.len);
            }
        }
    }
}

struct OnDrop<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        if let Some(release) = self.0.take() {
            release();
        }
    }
}
