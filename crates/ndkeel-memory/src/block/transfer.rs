//! Copies between blocks and host bytes.
//!
//! Any byte range may be copied. An allocator sees only whole words, so a ragged end goes through a
//! word of its own.
#![allow(unsafe_code)]

use std::{ops::Range, ptr, sync::atomic::Ordering::Relaxed};

use bytemuck::Pod;
use ndkeel_core::Result;

use crate::{Access, Block, Borrow, Context, Segment, allocator::WORD, host};

/// A copy between two devices passes through the host in pieces of this size.
const RELAY: usize = 16 << 20;

impl Block {
    /// Copies the bytes from `offset` on into `into`, waiting for the device if need be.
    pub fn copy_to_host(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        self.ensure_range(offset, into.len())?;
        Borrow::take([(self, Access::Read)])?.copy_to_host(self, offset, into)
    }

    /// Copies `from` into the block at `offset`. The rest of an unwritten block becomes zero.
    pub fn copy_from_host(&self, offset: usize, from: &[u8]) -> Result<()> {
        self.ensure_range(offset, from.len())?;
        let access = if from.len() == self.len() { Access::Overwrite } else { Access::Write };
        let mut borrow = Borrow::take([(self, access)])?;
        borrow.copy_from_host(self, offset, from)?;
        borrow.commit();
        Ok(())
    }

    /// A copy of the elements, from any device.
    pub fn to_vec<T: Pod>(&self) -> Result<Vec<T>> {
        if self.len().checked_rem(size_of::<T>()) != Some(0) {
            return Err(self.not_a_slice_of::<T>("its size is not a whole number of them"));
        }
        let borrow = Borrow::take([(self, Access::Read)])?;
        let mut elements = bytemuck::try_zeroed_vec(self.len() / size_of::<T>())
            .map_err(|()| host::refused(self.len()))?;
        borrow.copy_to_host(self, 0, bytemuck::cast_slice_mut(&mut elements))?;
        Ok(elements)
    }

    /// A copy of the block in any context, this one included.
    pub fn copy_to(&self, context: &Context) -> Result<Block> {
        let copy = context.block(self.len())?;
        let borrow = Borrow::take([(self, Access::Read), (&copy, Access::Overwrite)])?;
        // SAFETY: both blocks are borrowed, they are the same size, and the copy is ours alone.
        unsafe {
            if let Some(from) = self.host_ptr() {
                copy.write_held(0, std::slice::from_raw_parts(from.as_ptr(), self.len()))?;
            } else if let Some(into) = copy.host_ptr() {
                self.read_held(0, std::slice::from_raw_parts_mut(into.as_ptr(), self.len()))?;
            } else {
                let mut relay = vec![0; RELAY.min(self.len())];
                for offset in (0..self.len()).step_by(RELAY) {
                    let piece = &mut relay[..RELAY.min(self.len() - offset)];
                    self.read_held(offset, piece)?;
                    copy.write_held(offset, piece)?;
                }
            }
        }
        borrow.commit();
        Ok(copy)
    }

    /// # Safety
    ///
    /// The root must be allocated, and nobody may write or free it during the call.
    unsafe fn read_held(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        self.ensure_range(offset, into.len())?;
        if let Some(address) = self.host_ptr() {
            // SAFETY: the range is inside the block, and `into` is exclusive and so not part of it.
            unsafe {
                ptr::copy_nonoverlapping(
                    address.add(offset).as_ptr(),
                    into.as_mut_ptr(),
                    into.len(),
                )
            };
            return Ok(());
        }
        let pool = self.context().pool();
        let _span = tracing::debug_span!("download", bytes = into.len()).entered();
        let bytes = offset..offset + into.len();
        let mut rest = into;
        for segment in self.storage().clip(self.offset() + offset, rest.len()) {
            let into = rest.split_off_mut(..segment.len).expect("the segments cover the range");
            let words =
                segment.offset / WORD * WORD..(segment.offset + segment.len).div_ceil(WORD) * WORD;
            if words.len() == into.len() {
                pool.allocator.read(segment.slab(), words.start, into)?;
            } else {
                // One larger read costs less than three, since each waits for the device.
                let mut whole = bytemuck::try_zeroed_vec::<u8>(words.len())
                    .map_err(|()| host::refused(words.len()))?;
                pool.allocator.read(segment.slab(), words.start, &mut whole)?;
                into.copy_from_slice(&whole[segment.offset - words.start..][..segment.len]);
            }
            pool.downloaded.fetch_add(segment.len as u64, Relaxed);
        }
        self.context().stream().verify(self, bytes)
    }

    /// # Safety
    ///
    /// The root must be allocated and writable, and nobody else may use it during the call.
    unsafe fn write_held(&self, offset: usize, from: &[u8]) -> Result<()> {
        self.ensure_range(offset, from.len())?;
        if let Some(address) = self.host_ptr() {
            // SAFETY: the range is inside the block, of which `from` is no part as nobody uses it.
            unsafe {
                ptr::copy_nonoverlapping(from.as_ptr(), address.add(offset).as_ptr(), from.len())
            };
            return Ok(());
        }
        let pool = self.context().pool();
        let ends_root = self.offset() + offset + from.len() == self.root_block().len();
        let _span = tracing::debug_span!("upload", bytes = from.len()).entered();
        self.context().stream().overwriting(self, offset..offset + from.len())?;
        let mut rest = from;
        for segment in self.storage().clip(self.offset() + offset, from.len()) {
            let from = rest.split_off(..segment.len).expect("the segments cover the range");
            for part in split_at_words(&segment) {
                let (at, bytes) = (segment.offset + part.start, &from[part.clone()]);
                if at % WORD == 0 && bytes.len() % WORD == 0 {
                    pool.allocator.write(segment.slab(), at, bytes)?;
                    continue;
                }
                let (start, mut word) = (at / WORD * WORD, [0; WORD]);
                // What follows the root's last byte is padding, and not worth a wait to preserve.
                if at != start || !ends_root {
                    pool.allocator.read(segment.slab(), start, &mut word)?;
                }
                word[at - start..][..bytes.len()].copy_from_slice(bytes);
                pool.allocator.write(segment.slab(), start, &word)?;
            }
            pool.uploaded.fetch_add(segment.len as u64, Relaxed);
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The root must be allocated and writable, and nobody else may use it during the call.
    pub(crate) unsafe fn zero_root(&self) -> Result<()> {
        let root = self.root_block();
        if let Some(address) = root.host_ptr() {
            // SAFETY: the caller's promise.
            unsafe { address.write_bytes(0, root.len()) };
            return Ok(());
        }
        root.context().stream().overwriting(root, 0..root.len())?;
        let allocator = &root.context().pool().allocator;
        root.segments()
            .try_for_each(|it| allocator.zero(it.slab(), it.offset, it.len.next_multiple_of(WORD)))
    }
}

/// A segment's bytes before its first whole word, its whole words, and the rest, where it has any.
fn split_at_words(segment: &Segment) -> impl Iterator<Item = Range<usize>> {
    let head = (segment.offset.wrapping_neg() % WORD).min(segment.len);
    let tail = head + (segment.len - head) / WORD * WORD;
    [0..head, head..tail, tail..segment.len].into_iter().filter(|part| !part.is_empty())
}

impl Borrow<'_> {
    /// [`Block::copy_to_host`] for a block that this borrow covers. A block that is borrowed to be
    /// overwritten holds stale bytes until it has been.
    pub fn copy_to_host(&self, block: &Block, offset: usize, into: &mut [u8]) -> Result<()> {
        self.ensure_covers(block, Access::Read)?;
        // SAFETY: the borrow allocated the block and keeps other writers out, and a write through
        // the borrow itself needs `&mut self`.
        unsafe { block.read_held(offset, into) }
    }

    /// [`Block::copy_from_host`] for a block that this borrow may write.
    pub fn copy_from_host(&mut self, block: &Block, offset: usize, from: &[u8]) -> Result<()> {
        self.ensure_covers(block, Access::Write)?;
        // SAFETY: the borrow allocated the block and holds it exclusively.
        unsafe { block.write_held(offset, from) }
    }
}
