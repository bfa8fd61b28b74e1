//! Borrows that are worked out once and taken many times.

use std::{fmt, mem, sync::Arc};

use ndkeel_core::Result;

use super::{
    Access, Borrow, acquire,
    claim::{Claim, merge, prepare},
};
use crate::{Block, Context};

/// The blocks of a plan, merged and ordered once.
///
/// Taking it allocates nothing. After a committed launch its holds stay in place, and yield to
/// anyone who wants one of the blocks; so the next launch costs only as much as the number of
/// blocks that were used in between, however many the set has.
pub struct BorrowSet {
    context: Context,
    pub(super) claims: Arc<[Claim<Block>]>,
    lease: u64,
    /// The claims that the present launch had to take, in order. It has room for all of them.
    taken: Vec<usize>,
}

impl BorrowSet {
    /// Merges the uses as [`Borrow::take`] does. All the blocks must belong to `context`.
    pub fn new<'a>(
        context: &Context,
        uses: impl IntoIterator<Item = (&'a Block, Access)>,
    ) -> Result<Self> {
        let mut claims = Vec::new();
        for (block, access) in uses {
            context.ensure_same(block.context())?;
            claims.extend(Claim::new(block, access));
        }
        merge(&mut claims);
        let owned = claims.iter().map(|it| Claim { root: it.root.clone(), needs: it.needs });
        let claims: Arc<[_]> = owned.collect();
        let lease = context.monitor().lock().add_lease(claims.clone());
        let taken = Vec::with_capacity(claims.len());
        Ok(Self { context: context.clone(), claims, lease, taken })
    }

    /// Borrows the blocks, with the checks and effects of [`Borrow::take`].
    pub fn take(&mut self) -> Result<Borrow<'_>> {
        self.acquire()?;
        Borrow::of_set(self)
    }

    pub(super) fn prepare(&self) -> Result<()> {
        prepare(self.taken.iter().map(|&index| self.claims[index].as_ref()))
    }

    fn acquire(&mut self) -> Result<()> {
        let monitor = self.context.monitor();
        let mut table = monitor.lock();
        if table.lease(self.lease).running {
            // The last guard was leaked.
            drop(table);
            self.finish(false);
            return self.acquire();
        }
        if !table.lease(self.lease).missing.is_empty() {
            mem::swap(&mut table.lease(self.lease).missing, &mut self.taken);
            drop(table);
            // The rest of the lease can still be recalled, so waiting here cannot deadlock.
            self.taken.sort_unstable();
            for (count, &index) in self.taken.iter().enumerate() {
                let claim = &self.claims[index];
                if let Err(error) = acquire(&claim.root, claim.hold()) {
                    self.abandon(count, false);
                    return Err(error);
                }
            }
            table = monitor.lock();
            if !table.lease(self.lease).missing.is_empty() {
                // Part of it was. With no lease left, the second attempt has nothing to lose.
                drop(table);
                self.abandon(self.taken.len(), true);
                return self.acquire();
            }
        }
        table.lease(self.lease).running = true;
        Ok(())
    }

    /// Ends a launch. What it took joins the lease only if it is now sure to be initialised.
    pub(super) fn finish(&mut self, committed: bool) {
        if !committed {
            return self.abandon(self.taken.len(), false);
        }
        let mut table = self.context.monitor().lock();
        let lease = table.lease(self.lease);
        for index in self.taken.drain(..) {
            if self.claims[index].writes() {
                self.claims[index].root.state().mark_initialized();
            }
            lease.held[index] = true;
        }
        lease.running = false;
        self.context.monitor().wake(table);
    }

    /// Releases the first `count` of the claims being taken, and the lease too if `everything`.
    fn abandon(&mut self, count: usize, everything: bool) {
        let mut table = self.context.monitor().lock();
        let lease = table.lease(self.lease);
        for claim in self.taken[..count].iter().map(|&index| &self.claims[index]) {
            claim.root.state().release(claim.hold(), false);
        }
        lease.missing.append(&mut self.taken);
        lease.running = false;
        if everything {
            lease.give_up_all();
        }
        self.context.monitor().wake(table);
    }
}

impl Drop for BorrowSet {
    fn drop(&mut self) {
        self.finish(false);
        let mut table = self.context.monitor().lock();
        table.remove_lease(self.lease);
        self.context.monitor().wake(table);
    }
}

impl fmt::Debug for BorrowSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BorrowSet({} blocks on {})", self.claims.len(), self.context.device())
    }
}
