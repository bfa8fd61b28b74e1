//! An exact counter that threads bump without sharing a cache line.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

const STRIPES: usize = 16;

#[derive(Default)]
pub(crate) struct Hits([CachePadded<AtomicU64>; STRIPES]);

impl Hits {
    #[inline]
    pub(crate) fn count(&self) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Relaxed));
        self.0[STRIPE.with(|stripe| stripe % STRIPES)].fetch_add(1, Relaxed);
    }

    pub(crate) fn total(&self) -> u64 {
        self.0.iter().map(|stripe| stripe.load(Relaxed)).sum()
    }
}
