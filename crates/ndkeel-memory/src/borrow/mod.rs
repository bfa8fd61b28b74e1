//! Run-time borrows, which let safe code share blocks between threads.
//!
//! A root has many readers or one writer. Three rules exclude deadlock: a launch takes its roots in
//! a fixed order; nobody waits for a host view; and a thread that is inside a launch never waits.
#![allow(unsafe_code)]

mod monitor;
mod set;
mod state;

use std::{cell::Cell, fmt, marker::PhantomData, sync::MutexGuard};

use ndkeel_core::{Error, Result, ensure, error};
use smallvec::SmallVec;

pub use self::set::BorrowSet;
use self::state::Refusal;
pub(crate) use self::{
    monitor::Monitor,
    state::{Hold, State},
};
use crate::{Block, sync::DEPTH};

/// What a launch does with a block. An op that updates in place both reads and writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// Reads what was there before the launch, so the block must have been written.
    Read,
    /// Writes some of the bytes. An unwritten block is zeroed first.
    Write,
    /// Writes every byte before it reads any, so nothing is zeroed.
    Overwrite,
}

/// What the uses of one root need, as bits that merge by union.
type Needs = u8;
const CONTENTS: Needs = 1;
const EXCLUSIVE: Needs = 2;
const ZEROS: Needs = 4;

#[derive(Clone, Copy)]
struct Claim<B> {
    root: B,
    needs: Needs,
}

/// Room for the operands of any one op but a concatenation.
type Claims<'a> = SmallVec<[Claim<&'a Block>; 6]>;

impl<B> Claim<B> {
    #[inline]
    fn writes(&self) -> bool {
        self.needs & EXCLUSIVE != 0
    }

    #[inline]
    fn hold(&self) -> Hold {
        if self.writes() { Hold::Write } else { Hold::Read }
    }

    fn as_ref(&self) -> Claim<&B> {
        Claim { root: &self.root, needs: self.needs }
    }
}

impl<'a> Claim<&'a Block> {
    /// `None` for a read of a frozen block, which nothing can disturb.
    #[inline]
    fn new(block: &'a Block, access: Access) -> Option<Self> {
        let root = block.root_block();
        let needs = match access {
            Access::Read if root.is_frozen() => return None,
            Access::Read => CONTENTS,
            Access::Overwrite if block.len() == root.len() => EXCLUSIVE,
            Access::Write | Access::Overwrite => EXCLUSIVE | ZEROS,
        };
        Some(Self { root, needs })
    }
}

/// Leaves one claim for each root, in the order in which roots are taken.
#[inline]
fn merge(claims: &mut Claims<'_>) {
    claims.sort_unstable_by_key(|claim| claim.root.key());
    claims.dedup_by(|later, kept| {
        let same = later.root == kept.root;
        kept.needs |= if same { later.needs } else { 0 };
        same
    });
}

/// Checks, allocates and zeroes roots that are held as their claims say.
#[inline]
fn prepare<'a>(claims: impl Iterator<Item = Claim<&'a Block>> + Clone) -> Result<()> {
    for claim in claims.clone().filter(|claim| claim.needs & CONTENTS != 0) {
        claim.root.ensure_initialized()?;
    }
    for claim in claims {
        claim.root.allocate()?;
        if claim.needs & ZEROS != 0 && !claim.root.is_initialized() {
            // SAFETY: the root is allocated, and a claim that needs zeros is exclusive.
            unsafe { claim.root.zero_root() }?;
        }
    }
    Ok(())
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
    claims: Claims<'a>,
    set: Option<&'a mut BorrowSet>,
    committed: bool,
    /// It counts in its thread's `DEPTH`, so it may be shared but not sent.
    _thread: PhantomData<MutexGuard<'a, ()>>,
}

impl<'a> Borrow<'a> {
    /// Borrows blocks for one launch, and gives memory to those that have none.
    ///
    /// Uses of one root are merged, in no order: if any is a `Read`, the root must have been written
    /// already. Launches on other threads are waited for. A conflict with a host view is `Busy`, and
    /// so is any conflict if this thread has another `Borrow`. Those errors, and `Uninitialized`,
    /// `Freed` and `ReadOnly`, come before anything has changed.
    #[inline]
    pub fn take(uses: impl IntoIterator<Item = (&'a Block, Access)>) -> Result<Self> {
        let mut claims = Claims::new();
        for (block, access) in uses {
            if let Some(claim) = Claim::new(block, access) {
                claims.push(claim);
            }
        }
        merge(&mut claims);
        for (count, claim) in claims.iter().enumerate() {
            if let Err(error) = acquire(claim.root, claim.hold()) {
                claims[..count].iter().for_each(|held| release(held.root, held.hold(), false));
                return Err(error);
            }
        }
        let borrow = Self::new(claims, None);
        prepare(borrow.claims.iter().copied())?;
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
        let writes = match &self.set {
            Some(set) => find(&set.claims, block.key(), Block::key),
            None => find(&self.claims, block.key(), |root| root.key()),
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

    fn of_set(set: &'a mut BorrowSet) -> Result<Self> {
        let borrow = Self::new(Claims::new(), Some(set));
        borrow.set.as_deref().map_or(Ok(()), BorrowSet::prepare)?;
        Ok(borrow)
    }

    #[inline]
    fn new(claims: Claims<'a>, set: Option<&'a mut BorrowSet>) -> Self {
        DEPTH.with(|depth| depth.set(depth.get() + 1));
        Self { claims, set, committed: false, _thread: PhantomData }
    }
}

impl Drop for Borrow<'_> {
    #[inline]
    fn drop(&mut self) {
        DEPTH.with(|depth| depth.set(depth.get() - 1));
        for claim in &self.claims {
            release(claim.root, claim.hold(), self.committed && claim.writes());
        }
        if let Some(set) = &mut self.set {
            set.finish(self.committed);
        }
    }
}

impl fmt::Debug for Borrow<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let roots = self.set.as_ref().map_or(self.claims.len(), |set| set.claims.len());
        write!(f, "Borrow({roots} blocks)")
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
