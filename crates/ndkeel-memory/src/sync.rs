//! The primitives under the borrow protocol, in one place so that loom can stand in for them.

use std::cell::Cell;
#[cfg(not(ndkeel_loom))]
pub(crate) use std::sync::{Condvar, Mutex, MutexGuard, atomic::AtomicU64};

#[cfg(ndkeel_loom)]
pub(crate) use loom::sync::{Condvar, Mutex, MutexGuard, atomic::AtomicU64};

#[cfg(not(ndkeel_loom))]
thread_local! {
    /// How many [`Borrow`](crate::Borrow)s this thread has.
    pub(crate) static DEPTH: Cell<usize> = const { Cell::new(0) };
}

#[cfg(ndkeel_loom)]
loom::thread_local! {
    pub(crate) static DEPTH: Cell<usize> = Cell::new(0);
}
