//! The primitives under the borrow protocol, in one place so that loom can stand in for them.

pub(crate) use std::{
    sync::{Condvar, Mutex, MutexGuard, atomic::AtomicU64},
    thread_local,
};
