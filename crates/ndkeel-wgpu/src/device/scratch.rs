//! Memory that a job needs between its passes. Jobs of different waves share it.

use ndkeel_core::Result;
use ndkeel_memory::{Block, Context};

/// A job's wave and its number.
type User = (u32, usize);

#[derive(Debug, Default)]
pub(crate) struct Scratch {
    /// Each with the jobs that use it, of which no two are in one wave.
    blocks: Vec<(Block, Vec<User>)>,
}

impl Scratch {
    /// An allocated block of at least `bytes` that no other job of the user's wave has.
    pub(crate) fn take(&mut self, context: &Context, user: User, bytes: usize) -> Result<Block> {
        let free = |(block, users): &&mut (Block, Vec<User>)| {
            block.len() >= bytes && users.iter().rev().all(|other| other.0 != user.0)
        };
        if let Some((block, users)) =
            self.blocks.iter_mut().filter(free).min_by_key(|it| it.0.len())
        {
            users.push(user);
            return Ok(block.clone());
        }
        // A job whose extents grow with each launch should not need a new block each time.
        let granule = (bytes.next_power_of_two() / 8).max(16);
        let block = context.block(bytes.next_multiple_of(granule))?;
        block.allocate()?;
        self.blocks.push((block.clone(), vec![user]));
        Ok(block)
    }

    /// Ends the claims of the jobs that are about to be lowered again.
    pub(crate) fn release(&mut self, is_stale: impl Fn(usize) -> bool) {
        self.blocks.iter_mut().for_each(|(_, users)| users.retain(|user| !is_stale(user.1)));
    }

    /// Drops the blocks that nobody uses.
    pub(crate) fn trim(&mut self) {
        self.blocks.retain(|(_, users)| !users.is_empty());
    }

    pub(crate) fn into_blocks(self) -> impl Iterator<Item = Block> {
        self.blocks.into_iter().map(|(block, _)| block)
    }
}
