//! The slow path of borrowing: a context's queue of waiting threads, and its leases.
//!
//! A *lease* is the holds of a [`BorrowSet`](super::BorrowSet), left in place between launches.
//! Whoever runs into one comes here and *recalls* it, for that block alone, so that a launch has to
//! take only the blocks that somebody else has used since the last.

use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError};

use ahash::AHashMap;
use smallvec::SmallVec;

use super::{
    Claim,
    state::{Hold, Refusal},
};
use crate::{
    Block,
    sync::{Condvar, Mutex, MutexGuard},
};

#[derive(Default)]
pub(crate) struct Monitor {
    table: Mutex<Table>,
    changed: Condvar,
}

#[derive(Default)]
pub(super) struct Table {
    /// In order of arrival.
    waiters: Vec<Waiter>,
    leases: AHashMap<u64, Lease>,
    /// The leases that name each root, besides its own [`Lessee`].
    lessees: AHashMap<usize, SmallVec<[u64; 2]>>,
    last_ticket: u64,
}

/// One lease that names a root, or zero. Most roots have no other, and so are in no map. The table's
/// lock guards it.
#[derive(Default)]
pub(crate) struct Lessee(AtomicU64);

struct Waiter {
    ticket: u64,
    root: Block,
    hold: Hold,
}

pub(super) struct Lease {
    claims: Arc<[Claim<Block>]>,
    /// Which claims the lease holds.
    pub held: Vec<bool>,
    /// The claims that the next launch must take. It has room for all of them.
    pub missing: Vec<usize>,
    /// A launch is under way, so nothing may be recalled.
    pub running: bool,
}

impl Lease {
    /// Releases a claim, if the lease holds it. The caller wakes the queue.
    fn give_up(&mut self, index: usize) {
        if std::mem::take(&mut self.held[index]) {
            let claim = &self.claims[index];
            claim.root.state().release(claim.hold(), false);
            self.missing.push(index);
        }
    }

    pub(super) fn give_up_all(&mut self) {
        (0..self.claims.len()).for_each(|index| self.give_up(index));
    }
}

impl Table {
    pub(super) fn add_lease(&mut self, claims: Arc<[Claim<Block>]>) -> u64 {
        let ticket = self.ticket();
        for Claim { root, .. } in claims.iter() {
            match root.lessee().0.load(Relaxed) {
                0 => root.lessee().0.store(ticket, Relaxed),
                _ => self.lessees.entry(root.key()).or_default().push(ticket),
            }
        }
        let (held, missing) = (vec![false; claims.len()], (0..claims.len()).collect());
        self.leases.insert(ticket, Lease { claims, held, missing, running: false });
        ticket
    }

    pub(super) fn lease(&mut self, ticket: u64) -> &mut Lease {
        self.leases.get_mut(&ticket).expect("a lease lasts as long as its set")
    }

    /// The set still has the claims, so no block is dropped under the lock.
    pub(super) fn remove_lease(&mut self, ticket: u64) {
        let Some(mut lease) = self.leases.remove(&ticket) else { return };
        lease.give_up_all();
        for Claim { root, .. } in lease.claims.iter() {
            if root.lessee().0.load(Relaxed) == ticket {
                root.lessee().0.store(0, Relaxed);
            } else if let Entry::Occupied(mut others) = self.lessees.entry(root.key()) {
                others.get_mut().retain(|other| *other != ticket);
                if others.get().is_empty() {
                    others.remove();
                }
            }
        }
    }

    fn ticket(&mut self) -> u64 {
        self.last_ticket += 1;
        self.last_ticket
    }

    /// Releases every idle lease that is in the way of the `n`-th waiter.
    fn recall(&mut self, n: usize) {
        let waiter = &self.waiters[n];
        let (first, key) = (waiter.root.lessee().0.load(Relaxed), waiter.root.key());
        let others = self.lessees.get(&key).into_iter().flatten().copied();
        for ticket in others.chain((first != 0).then_some(first)) {
            let lease = self.leases.get_mut(&ticket).expect("lessees are removed with the lease");
            let index = lease.claims.partition_point(|claim| claim.root.key() < key);
            if !lease.running && (waiter.hold.is_exclusive() || lease.claims[index].writes()) {
                lease.give_up(index);
            }
        }
    }
}

impl Monitor {
    pub(super) fn lock(&self) -> MutexGuard<'_, Table> {
        // No foreign code runs under the lock, so a panic cannot leave the table half changed.
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets the queue try again. Leases are recalled here and not when a waiter wakes, or a thread
    /// that launches in a loop would always get in first.
    pub(super) fn wake(&self, mut table: MutexGuard<'_, Table>) {
        if !table.waiters.is_empty() {
            (0..table.waiters.len()).for_each(|n| table.recall(n));
            self.changed.notify_all();
        }
    }

    /// Takes a hold in its turn. If the thread may not wait, it takes it out of turn or not at all.
    pub(super) fn queue(&self, block: &Block, hold: Hold, may_wait: bool) -> Result<(), Refusal> {
        let mut table = self.lock();
        let (ticket, place) = (table.ticket(), table.waiters.len());
        table.waiters.push(Waiter { ticket, root: block.clone(), hold });
        block.state().set_queued(true);
        table.recall(place);
        let outcome = loop {
            let first = table.waiters.iter().find(|waiter| waiter.root.same_root(block));
            let my_turn = first.is_some_and(|first| first.ticket == ticket);
            match block.state().try_hold(hold, my_turn || !may_wait) {
                Err(Refusal::Wait) if may_wait => {
                    table = self.changed.wait(table).unwrap_or_else(PoisonError::into_inner);
                }
                outcome => break outcome,
            }
        };
        table.waiters.retain(|waiter| waiter.ticket != ticket);
        block.state().set_queued(table.waiters.iter().any(|waiter| waiter.root.same_root(block)));
        self.wake(table);
        outcome
    }
}
