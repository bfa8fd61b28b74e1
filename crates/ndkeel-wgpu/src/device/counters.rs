//! How much has been asked of the driver.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Totals since the backend was made.
#[derive(Default)]
pub(crate) struct Counters {
    /// Jobs whose tasks had to be worked out, as no job like them was known.
    pub(crate) lowerings: AtomicU64,
    pub(crate) submissions: AtomicU64,
    pub(crate) dispatches: AtomicU64,
    pub(crate) pipelines: AtomicU64,
    /// Slabs, job tables and staging memory.
    pub(crate) buffers: AtomicU64,
    pub(crate) bind_groups: AtomicU64,
    /// Bytes of job tables sent to the device.
    pub(crate) table_bytes: AtomicU64,
    /// Products that were run only to check or to time a kernel.
    pub(crate) trials: AtomicU64,
    /// Features of the adapter that gave a wrong answer, and so are not used.
    pub(crate) failed_checks: AtomicU64,
}

impl Counters {
    pub(crate) fn add(&self, counter: impl FnOnce(&Self) -> &AtomicU64, amount: usize) {
        counter(self).fetch_add(amount as u64, Relaxed);
    }

    pub(crate) fn by_name(&self) -> Vec<(&'static str, u64)> {
        let counters = [
            ("submissions", &self.submissions),
            ("dispatches", &self.dispatches),
            ("pipelines", &self.pipelines),
            ("buffers", &self.buffers),
            ("bind_groups", &self.bind_groups),
            ("table_bytes", &self.table_bytes),
            ("lowerings", &self.lowerings),
            ("trials", &self.trials),
            ("failed_checks", &self.failed_checks),
        ];
        counters.map(|(name, total)| (name, total.load(Relaxed))).into()
    }
}
