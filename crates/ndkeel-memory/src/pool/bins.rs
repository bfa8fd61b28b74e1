//! The host's cache: each block has a slab to itself, and idle slabs wait in bins by size.
//!
//! Nothing fragments, and taking or returning a slab is a push or a pop.

use std::sync::Arc;

use super::CountedSlab;
use crate::host::ALIGNMENT;

/// There are 2³ sizes between one power of two and the next, so rounding wastes under an eighth.
const STEP_BITS: u32 = 3;

/// The index of the bin that serves `bytes`, which is not zero, and the size of its slabs.
#[inline]
pub(super) fn size_class(bytes: usize) -> (usize, usize) {
    let last_line = (bytes - 1) / ALIGNMENT;
    let shift = (last_line | 1).ilog2().saturating_sub(STEP_BITS);
    let step = last_line >> shift;
    (((shift as usize) << STEP_BITS) + step, ((step + 1) << shift) * ALIGNMENT)
}

#[derive(Default)]
pub(super) struct Bins {
    bins: Vec<Bin>,
    idle_bytes: usize,
    clock: u64,
}

#[derive(Default)]
struct Bin {
    slabs: Vec<Arc<CountedSlab>>,
    last_used: u64,
}

impl Bins {
    #[inline]
    pub(super) fn take(&mut self, bytes: usize) -> Option<Arc<CountedSlab>> {
        let slab = self.bins.get_mut(size_class(bytes).0)?.slabs.pop()?;
        self.idle_bytes -= slab.len();
        Some(slab)
    }

    /// Keeps a slab, or hands it back if it is not the size of a bin.
    #[inline]
    pub(super) fn put(&mut self, slab: Arc<CountedSlab>) -> Option<Arc<CountedSlab>> {
        let (index, size) = size_class(slab.len());
        if size != slab.len() {
            return Some(slab);
        }
        if index >= self.bins.len() {
            self.bins.resize_with(index + 1, Bin::default);
        }
        self.clock += 1;
        self.idle_bytes += size;
        let bin = &mut self.bins[index];
        bin.last_used = self.clock;
        bin.slabs.push(slab);
        None
    }

    pub(super) fn idle_bytes(&self) -> usize {
        self.idle_bytes
    }

    /// Takes out a slab of the size that has gone unused the longest.
    pub(super) fn evict(&mut self) -> Option<Arc<CountedSlab>> {
        let stocked = self.bins.iter_mut().filter(|bin| !bin.slabs.is_empty());
        let bin = stocked.min_by_key(|bin| bin.last_used)?;
        let slab = bin.slabs.pop()?;
        if bin.slabs.is_empty() {
            bin.slabs = Vec::new();
        }
        self.idle_bytes -= slab.len();
        Some(slab)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_are_consecutive_and_tight() {
        let mut bytes = 1;
        for expected in 0..400 {
            let (index, size) = size_class(bytes);
            assert_eq!((index, size_class(size)), (expected, (index, size)));
            assert!(size - bytes < ALIGNMENT.max(bytes / 8 + 1), "{bytes} takes {size}");
            bytes = size + 1;
        }
    }
}
