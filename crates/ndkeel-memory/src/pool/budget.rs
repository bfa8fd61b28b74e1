//! The count of bytes held against a device's limit.
//!
//! Bytes are counted before the device is asked for them and until after it has them back, so the
//! device never holds more than the limit, whatever the threads do.

use std::{
    ptr,
    sync::{
        Arc,
        atomic::{
            AtomicPtr, AtomicU64, AtomicUsize,
            Ordering::{AcqRel, Acquire, Relaxed},
        },
    },
};

use crate::{Slab, host::HostSlab};

#[derive(Debug, Default)]
pub(super) struct Budget {
    pub limit: AtomicUsize,
    pub reserved: AtomicUsize,
    pub peak: AtomicUsize,
    /// The part of `reserved` that the pool did not allocate: adopted memory and charges.
    pub outside: AtomicUsize,
}

impl Budget {
    pub(super) fn room(&self) -> usize {
        self.limit.load(Relaxed).saturating_sub(self.reserved.load(Acquire))
    }

    /// Called once the device has honoured a reservation, so that a refused one sets no record.
    pub(super) fn note_peak(&self) {
        self.peak.fetch_max(self.reserved.load(Acquire), Relaxed);
    }

    pub(super) fn reserve(self: &Arc<Self>, bytes: usize, outside: bool) -> Option<Reservation> {
        let limit = self.limit.load(Relaxed);
        let add = |held: usize| held.checked_add(bytes).filter(|&sum| sum <= limit || bytes == 0);
        self.reserved.fetch_update(AcqRel, Acquire, add).ok()?;
        if outside {
            self.outside.fetch_add(bytes, Relaxed);
        }
        Some(Reservation { budget: self.clone(), bytes, outside })
    }
}

/// Bytes of a budget, given back on drop.
#[derive(Debug)]
pub(crate) struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
    outside: bool,
}

impl Reservation {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.outside {
            self.budget.outside.fetch_sub(self.bytes, Relaxed);
        }
        self.budget.reserved.fetch_sub(self.bytes, AcqRel);
    }
}

/// A slab together with its share of the budget.
pub(crate) struct CountedSlab {
    // Declared before the reservation, so that it is dropped first.
    pub memory: Box<dyn Slab>,
    pub id: u64,
    /// Never changes; the atomic only makes the pointer `Sync`.
    host_address: AtomicPtr<u8>,
    reservation: Reservation,
}

impl CountedSlab {
    pub(crate) fn new(memory: Box<dyn Slab>, reservation: Reservation) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        // An allocator is safe code, so the size of what it returned is checked and not trusted.
        let host = memory.downcast_ref::<HostSlab>().filter(|it| it.len() >= reservation.bytes);
        let host_address = AtomicPtr::new(host.map_or(ptr::null_mut(), HostSlab::address));
        Arc::new(Self { memory, id: NEXT_ID.fetch_add(1, Relaxed), host_address, reservation })
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.reservation.bytes
    }

    /// The start of [`len`](Self::len) bytes of host memory, or null.
    #[inline]
    pub(crate) fn host_address(&self) -> *mut u8 {
        self.host_address.load(Relaxed)
    }
}
