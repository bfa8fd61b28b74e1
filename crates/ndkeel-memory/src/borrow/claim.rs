//! Claims: what a launch needs of each root, once its uses of that root are merged.
#![allow(unsafe_code)]

use ndkeel_core::Result;

use super::{Access, Hold, State, acquire, release, wake};
use crate::Block;

/// What the uses of one root need, as bits that merge by union.
pub(super) type Needs = u8;
const CONTENTS: Needs = 1;
const EXCLUSIVE: Needs = 2;
const ZEROS: Needs = 4;

/// The operands of any one op but a concatenation fit in this many claims.
const FEW: usize = 5;

#[derive(Clone, Copy)]
pub(super) struct Claim<B> {
    pub root: B,
    pub needs: Needs,
}

impl<B> Claim<B> {
    #[inline]
    pub(super) fn writes(&self) -> bool {
        self.needs & EXCLUSIVE != 0
    }

    #[inline]
    pub(super) fn hold(&self) -> Hold {
        if self.writes() { Hold::Write } else { Hold::Read }
    }

    pub(super) fn as_ref(&self) -> Claim<&B> {
        Claim { root: &self.root, needs: self.needs }
    }
}

impl<'a> Claim<&'a Block> {
    /// `None` for a read of a frozen block, which nothing can disturb.
    #[inline]
    pub(super) fn new(block: &'a Block, access: Access) -> Option<Self> {
        let root = block.root_block();
        let needs = match access {
            Access::Read if root.is_frozen() => return None,
            Access::Read => CONTENTS,
            Access::Overwrite if block.len() == root.len() => EXCLUSIVE,
            Access::Write | Access::Overwrite => EXCLUSIVE | ZEROS,
        };
        Some(Self { root, needs })
    }

    /// Allocates and zeroes the root, which is held as the claim says, if it needs that.
    #[inline]
    fn provide(&self) -> Result<()> {
        self.root.allocate()?;
        if self.needs & ZEROS != 0 && !self.root.is_initialized() {
            // SAFETY: the root is allocated, and a claim that needs zeros is exclusive.
            unsafe { self.root.zero_root() }?;
        }
        Ok(())
    }
}

/// The claims of an eager op, which are too few to be worth sorting or putting on the heap.
#[derive(Default)]
pub(super) struct Few<'a> {
    /// Each root with its state, which would otherwise be three loads away after every barrier.
    roots: [Option<(&'a Block, &'a State)>; FEW],
    /// A byte for each root. Stored as bytes and moved as a word, they would stall the processor.
    needs: u64,
}

impl<'a> Few<'a> {
    /// Adds or merges a claim, and says whether there was room.
    #[inline]
    pub(super) fn add(&mut self, claim: Claim<&'a Block>) -> bool {
        let state = claim.root.state();
        for (index, slot) in self.roots.iter_mut().enumerate() {
            if slot.is_none_or(|known| std::ptr::eq(known.1, state)) {
                *slot = Some((claim.root, state));
                self.needs |= u64::from(claim.needs) << (8 * index);
                return true;
            }
        }
        false
    }

    #[inline]
    pub(super) fn iter(&self) -> impl Iterator<Item = Claim<&'a Block>> + Clone {
        (0..FEW).map_while(|index| Some(self.get(index)?.0))
    }

    /// Takes all the holds or none.
    #[inline]
    pub(super) fn acquire(&self) -> Result<()> {
        // While nothing is waited for, the order does not matter.
        for index in 0..FEW {
            let Some((claim, state)) = self.get(index) else { break };
            if state.try_hold(claim.hold(), false).is_err() {
                return self.acquire_in_order(index);
            }
        }
        Ok(())
    }

    /// As [`prepare`].
    #[inline]
    pub(super) fn prepare(&self) -> Result<()> {
        for index in 0..FEW {
            let Some((claim, state)) = self.get(index) else { break };
            if claim.needs & CONTENTS != 0 && !state.is_initialized() {
                return claim.root.ensure_initialized();
            }
        }
        for index in 0..FEW {
            let Some((claim, _)) = self.get(index) else { break };
            claim.provide()?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn release(&self, committed: bool) {
        for index in 0..FEW {
            let Some((claim, state)) = self.get(index) else { break };
            if state.release(claim.hold(), committed && claim.writes()) {
                wake(claim.root);
            }
        }
    }

    #[inline]
    fn get(&self, index: usize) -> Option<(Claim<&'a Block>, &'a State)> {
        let (root, state) = self.roots[index]?;
        Some((Claim { root, needs: (self.needs >> (8 * index)) as Needs }, state))
    }

    /// Lets go of the first `held` claims and starts again, waiting where it must.
    #[cold]
    fn acquire_in_order(&self, held: usize) -> Result<()> {
        release_all(self.iter().take(held), false);
        let mut claims: smallvec::SmallVec<[_; FEW]> = self.iter().collect();
        claims.sort_unstable_by_key(|claim| claim.root.key());
        acquire_all(&claims)
    }
}

/// Leaves one claim for each root, in the order in which roots are waited for.
pub(super) fn merge(claims: &mut Vec<Claim<&Block>>) {
    claims.sort_unstable_by_key(|claim| claim.root.key());
    claims.dedup_by(|later, kept| {
        let same = later.root == kept.root;
        kept.needs |= if same { later.needs } else { 0 };
        same
    });
}

/// Takes all the holds or none. The claims are [merged](merge).
pub(super) fn acquire_all(claims: &[Claim<&Block>]) -> Result<()> {
    claims.iter().enumerate().try_for_each(|(count, claim)| {
        acquire(claim.root, claim.hold())
            .inspect_err(|_| release_all(claims[..count].iter().copied(), false))
    })
}

#[inline]
pub(super) fn release_all<'a>(claims: impl Iterator<Item = Claim<&'a Block>>, committed: bool) {
    for claim in claims {
        release(claim.root, claim.hold(), committed && claim.writes());
    }
}

/// Checks, allocates and zeroes roots that are held as their claims say.
#[inline]
pub(super) fn prepare<'a>(claims: impl Iterator<Item = Claim<&'a Block>> + Clone) -> Result<()> {
    for claim in claims.clone() {
        if claim.needs & CONTENTS != 0 {
            claim.root.ensure_initialized()?;
        }
    }
    for claim in claims {
        claim.provide()?;
    }
    Ok(())
}
