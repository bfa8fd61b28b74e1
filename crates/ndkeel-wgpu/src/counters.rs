//! How much has been asked of the driver.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Totals since the backend was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters<T = u64> {
    /// Command buffers handed to the queue.
    pub submissions: T,
    /// Dispatches recorded.
    pub dispatches: T,
    /// Shaders compiled.
    pub pipelines: T,
    /// Buffers created: slabs, job tables and staging memory.
    pub buffers: T,
    /// Bind groups created.
    pub bind_groups: T,
    /// Bytes of job tables sent to the device.
    pub table_bytes: T,
}

impl Counters {
    /// What has been added since `earlier`.
    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        Self {
            submissions: self.submissions.wrapping_sub(earlier.submissions),
            dispatches: self.dispatches.wrapping_sub(earlier.dispatches),
            pipelines: self.pipelines.wrapping_sub(earlier.pipelines),
            buffers: self.buffers.wrapping_sub(earlier.buffers),
            bind_groups: self.bind_groups.wrapping_sub(earlier.bind_groups),
            table_bytes: self.table_bytes.wrapping_sub(earlier.table_bytes),
        }
    }
}

impl Counters<AtomicU64> {
    pub(crate) fn add(&self, counter: impl FnOnce(&Self) -> &AtomicU64, amount: usize) {
        counter(self).fetch_add(amount as u64, Relaxed);
    }

    pub(crate) fn load(&self) -> Counters {
        Counters {
            submissions: self.submissions.load(Relaxed),
            dispatches: self.dispatches.load(Relaxed),
            pipelines: self.pipelines.load(Relaxed),
            buffers: self.buffers.load(Relaxed),
            bind_groups: self.bind_groups.load(Relaxed),
            table_bytes: self.table_bytes.load(Relaxed),
        }
    }
}
