//! The primitives under the cache, in one place so that loom can stand in for them.

pub(crate) use std::sync::atomic::{AtomicU64, AtomicUsize};

/// Readers on different threads lock different cache lines, and a writer locks them all.
pub(crate) use crossbeam_utils::sync::ShardedLock as RwLock;
pub(crate) use parking_lot::{Mutex, ReentrantMutex};
