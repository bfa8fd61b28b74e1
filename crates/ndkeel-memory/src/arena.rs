//! Bump allocation: many blocks cut from one, side by side.

use ndkeel_core::Result;

use crate::{Block, Context};

/// A stretch of device memory that is handed out front to back.
///
/// Unlike a sub-block, each block from an arena is written, frozen and borrowed on its own. Each
/// keeps all of the arena's memory alive, so none can dangle.
#[doc(hidden)]
#[derive(Debug)]
pub struct Arena {
    backing: Block,
    used: usize,
}

impl Arena {
    /// Allocates an arena of `bytes` bytes, or of one whole slab if that is less.
    pub fn new(context: &Context, bytes: usize) -> Result<Self> {
        let backing = context.block(context.pool().padded(bytes.min(context.max_slab())))?;
        backing.allocate()?;
        Ok(Self { backing, used: 0 })
    }

    /// The bytes that it can hand out in all.
    pub fn capacity(&self) -> usize {
        self.backing.len()
    }

    /// An unwritten, aligned block of `bytes` bytes, if that many are left.
    pub fn block(&mut self, bytes: usize) -> Option<Block> {
        if bytes > self.capacity() - self.used {
            return None;
        }
        let block = self.backing.carve(self.used, bytes);
        self.used += self.backing.context().pool().padded(bytes);
        Some(block)
    }

    /// Starts again from the front if every block from it is gone, and says whether it did.
    pub fn reset(&mut self) -> bool {
        let unused = self.backing.is_unique();
        if unused {
            self.used = 0;
        }
        unused
    }
}
