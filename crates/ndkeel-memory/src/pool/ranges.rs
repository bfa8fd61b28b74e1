//! A device's cache: blocks are ranges of a few large slabs.
//!
//! A GPU dispatch can bind only a handful of buffers, so the fewer slabs there are, the more jobs
//! one dispatch can run.

use std::sync::Arc;

use range_alloc::RangeAllocator;

use super::CountedSlab;

#[derive(Default)]
pub(super) struct Ranges(Vec<SharedSlab>);

struct SharedSlab {
    slab: Arc<CountedSlab>,
    free: RangeAllocator<usize>,
}

impl Ranges {
    /// A slab and the offset of `bytes` free bytes in it. Empty slabs come last, smallest first, so
    /// that a small block does not pin a large slab that could have been given back.
    pub(super) fn take(&mut self, bytes: usize) -> Option<(Arc<CountedSlab>, usize)> {
        let cut = |shared: &mut SharedSlab| {
            let range = shared.free.allocate_range(bytes).ok()?;
            Some((shared.slab.clone(), range.start))
        };
        self.0.iter_mut().filter(|it| !it.free.is_empty()).find_map(cut).or_else(|| {
            let empty = self.0.iter_mut().filter(|it| it.free.is_empty() && it.slab.len() >= bytes);
            cut(empty.min_by_key(|it| it.slab.len())?)
        })
    }

    /// Adds a slab whose first `bytes` bytes are taken.
    pub(super) fn add(&mut self, slab: Arc<CountedSlab>, bytes: usize) {
        let mut free = RangeAllocator::new(0..slab.len());
        free.allocate_range(bytes).expect("a new slab holds the block that it was made for");
        self.0.push(SharedSlab { slab, free });
    }

    pub(super) fn put(&mut self, slab: &CountedSlab, offset: usize, bytes: usize) {
        let shared = self.0.iter_mut().find(|it| it.slab.id == slab.id);
        shared.expect("a slab in use is never evicted").free.free_range(offset..offset + bytes);
    }

    pub(super) fn idle_bytes(&self) -> usize {
        self.0.iter().filter(|it| it.free.is_empty()).map(|it| it.slab.len()).sum()
    }

    /// Takes out the oldest empty slab.
    pub(super) fn evict(&mut self) -> Option<Arc<CountedSlab>> {
        let index = self.0.iter().position(|it| it.free.is_empty())?;
        Some(self.0.remove(index).slab)
    }
}
