//! Run-time borrows, which let safe code share blocks between threads.
//!
//! A root has many readers or one writer. Three rules exclude deadlock: a launch waits for its roots in
//! a fixed order; nobody waits for a host view; and a thread that is inside a launch never waits.

mod claim;
mod monitor;
mod set;
mod state;

use std::{cell::Cell, fmt, marker::PhantomData, sync::MutexGuard};

use ndkeel_core::{Error, Result, ensure, error};

pub use self::set::BorrowSet;
use self::{
    claim::{Claim, Few},
    state::Refusal,
};
pub(crate) use self::{
    monitor::{Lessee, Monitor},
    state::{Hold, State},
};
use crate::{Block, sync::DEPTH};

/// What a launch does with a block. An op that updates in place both reads and writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// Reads what was there before the launch, so the block must have been written.
    Read,
    /// Writes some of the bytes. An unwritten block is zeroed first.
    Write,
    /// Writes every byte before it reads any, so nothing is zeroed.
    Overwrite,
}

/// The right to use some blocks' bytes, through their addresses or segments, until it is dropped.
///
/// ```
/// use ndkeel_memory::{Access, Borrow, Context};
///
/// let context = Context::host();
/// let (input, output) = (context.block_from_bytes(&[1, 2])?, context.block(2)?);
///
/// let mut borrow = Borrow::take([(&input, Access::Read), (&output, Access::Overwrite)])?;
/// let mut bytes = [0; 2];
/// borrow.copy_to_host(&input, 0, &mut bytes)?;
/// borrow.copy_from_host(&output, 0, &bytes.map(|byte| byte * 10))?;
/// borrow.commit();
///
/// assert_eq!(output.to_vec::<u8>()?, [10, 20]);
/// # Ok::<(), ndkeel_core::Error>(())
/// ```
#[must_use = "dropping a borrow ends it"]
pub struct Borrow<'a> {
    few: Few<'a>,
    many: Many<'a>,
    committed: bool,
    /// It counts in its thread's `DEPTH`, so it may be shared but not sent.
    _thread: PhantomData<MutexGuard<'a, ()>>,
}

/// The claims of a borrow that has no [`Few`], sorted.
enum Many<'a> {
    None,
    Listed(Vec<Claim<&'a Block>>),
    Set(&'a mut BorrowSet),
}

impl<'a> Borrow<'a> {
    /// Borrows blocks for one launch, and gives memory to those that have none.
    ///
    /// Uses of one root are merged, in no order: if any is a `Read`, the root must have been written
    /// already. Launches on other threads are waited for. A conflict with a host view is `Busy`, and
    /// so is any conflict if this thread has another `Borrow`. Those errors, and `Uninitialized`,
    /// `Freed` and `ReadOnly`, come before anything has changed.
    #[inline(always)]
    pub fn take(uses: impl IntoIterator<Item = (&'a Block, Access)>) -> Result<Self> {
        let mut few = Few::default();
        let mut claims = uses.into_iter().filter_map(|(block, access)| Claim::new(block, access));
        while let Some(claim) = claims.next() {
            if !few.add(claim) {
                return Self::of_many(few.iter().chain([claim]).chain(claims).collect());
            }
        }
        few.acquire()?;
        let borrow = Self::new(few, Many::None);
        borrow.few.prepare()?;
        Ok(borrow)
    }

    /// Ends the borrow and marks the blocks that it may write as initialised. Without this an
    /// unwritten block stays so, and what its memory held before is never seen.
    #[inline]
    pub fn commit(mut self) {
        self.committed = true;
    }

    /// Whether the borrow allows this use of `block`.
    pub fn covers(&self, block: &Block, access: Access) -> bool {
        fn find<B>(claims: &[Claim<B>], root: usize, key: fn(&B) -> usize) -> Option<bool> {
            let index = claims.binary_search_by_key(&root, |claim| key(&claim.root)).ok()?;
            Some(claims[index].writes())
        }
        let writes = match &self.many {
            Many::None => self.few.iter().find(|it| it.root.same_root(block)).map(|it| it.writes()),
            Many::Listed(claims) => find(claims, block.key(), |root| root.key()),
            Many::Set(set) => find(&set.claims, block.key(), Block::key),
        };
        match access {
            Access::Read => writes.is_some() || block.is_frozen(),
            Access::Write | Access::Overwrite => writes == Some(true),
        }
    }

    pub(crate) fn ensure_covers(&self, block: &Block, access: Access) -> Result<()> {
        ensure!(self.covers(block, access), Argument, "{block} is not borrowed for {access:?}");
        Ok(())
    }

    fn of_many(mut claims: Vec<Claim<&'a Block>>) -> Result<Self> {
        claim::merge(&mut claims);
        claim::acquire_all(&claims)?;
        Self::new(Few::default(), Many::Listed(claims)).prepared()
    }

    fn of_set(set: &'a mut BorrowSet) -> Result<Self> {
        Self::new(Few::default(), Many::Set(set)).prepared()
    }

    fn prepared(self) -> Result<Self> {
        match &self.many {
            Many::None => {}
            Many::Listed(claims) => claim::prepare(claims.iter().copied())?,
            Many::Set(set) => set.prepare()?,
        }
        Ok(self)
    }

    #[inline]
    fn new(few: Few<'a>, many: Many<'a>) -> Self {
        DEPTH.with(|depth| depth.set(depth.get() + 1));
        Self { few, many, committed: false, _thread: PhantomData }
    }
}

impl Drop for Borrow<'_> {
    #[inline]
    fn drop(&mut self) {
        DEPTH.with(|depth| depth.set(depth.get() - 1));
        match &mut self.many {
            Many::None => self.few.release(self.committed),
            Many::Listed(claims) => claim::release_all(claims.iter().copied(), self.committed),
            Many::Set(set) => set.finish(self.committed),
        }
    }
}

impl fmt::Debug for Borrow<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Borrow").finish_non_exhaustive()
    }
}

/// A hold on one block, with none of a [`Borrow`]'s checks.
pub(crate) struct Held<'a>(&'a Block, Option<Hold>);

impl Held<'_> {
    /// Leaves the hold, if one was needed, for the caller to [`release`].
    pub(crate) fn keep(mut self) -> Option<Hold> {
        self.1.take()
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        if let Some(hold) = self.1 {
            release(self.0, hold, false);
        }
    }
}

pub(crate) fn hold(block: &Block, hold: Hold) -> Result<Held<'_>> {
    if block.is_frozen() && !hold.is_exclusive() {
        return Ok(Held(block, None));
    }
    acquire(block, hold)?;
    Ok(Held(block, Some(hold)))
}

#[inline]
fn acquire(block: &Block, hold: Hold) -> Result<()> {
    block.state().try_hold(hold, false).or_else(|refusal| contend(block, hold, refusal))
}

#[cold]
fn contend(block: &Block, hold: Hold, refusal: Refusal) -> Result<()> {
    let outcome = match refusal {
        Refusal::Wait => block.context().monitor().queue(block, hold, DEPTH.with(Cell::get) == 0),
        refusal => Err(refusal),
    };
    outcome.map_err(|refusal| match refusal {
        Refusal::Freed => freed(block),
        Refusal::Frozen => error!(ReadOnly, "{block} is frozen, and cannot be written or freed"),
        Refusal::Viewed => error!(Busy, "{block} is held by a live host view"),
        Refusal::Wait => error!(Busy, "{block} is in use, and a launch cannot wait inside another"),
    })
}

#[inline]
pub(crate) fn release(block: &Block, hold: Hold, written: bool) {
    if block.state().release(hold, written) {
        wake(block);
    }
}

#[cold]
fn wake(block: &Block) {
    let monitor = block.context().monitor();
    monitor.wake(monitor.lock());
}

#[cold]
pub(crate) fn freed(block: &Block) -> Error {
    error!(Freed, "{block} is used after it was freed")
}
