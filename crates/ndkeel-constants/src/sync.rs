//! The primitives under the cache, in one place so that loom can stand in for them.

#[cfg(not(ndkeel_loom))]
pub(crate) use {
    // Readers on different threads lock different cache lines, and a writer locks them all.
    crossbeam_utils::sync::ShardedLock as RwLock,
    parking_lot::{Mutex, ReentrantMutex},
    std::sync::atomic::{AtomicU64, AtomicUsize},
};
#[cfg(ndkeel_loom)]
pub(crate) use {
    loom::sync::RwLock,
    loom::sync::atomic::{AtomicU64, AtomicUsize},
    model::{Mutex, Mutex as ReentrantMutex},
};

#[cfg(ndkeel_loom)]
mod model {
    /// Loom's mutex with the interface of `parking_lot`'s.
    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
            self.0.lock().expect("a model stops at its first panic")
        }
    }
}
