//! The caching pool, which stands between blocks and the allocator and enforces the limit.
//!
//! A request is served from the cache if it can be. Otherwise the pool grows, first giving back
//! idle slabs if it is short of room; then it asks the reclaim hooks; only then does it refuse.

mod bins;
mod budget;
mod ranges;

use std::sync::{
    Arc, Weak,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use ndkeel_core::{DeviceId, Error, ErrorKind, Result, ensure};
use parking_lot::Mutex;

pub(crate) use self::budget::{CountedSlab, Reservation};
use self::{bins::Bins, budget::Budget, ranges::Ranges};
use crate::{Allocator, Reclaim, Segment, host};

/// The pool keeps as many idle bytes as its blocks ever used at once, or this many if that is more.
const MIN_IDLE: usize = 32 << 20;

/// A device's first slab. Each later one doubles what the pool holds.
const FIRST_SHARED_SLAB: usize = 4 << 20;

/// A shared slab is at most this fraction of the limit, since one small block can pin all of it.
const SHARED_SLABS_IN_LIMIT: usize = 8;

/// Other threads may take what the hooks release, so they are asked again, but not for ever.
const RECLAIM_ROUNDS: usize = 16;

/// A context's counters. Sizes are bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// What blocks and charges use now.
    pub live: usize,
    /// What counts against the limit: `live`, padding, and the cache.
    pub reserved: usize,
    /// The most that was ever reserved.
    pub peak: usize,
    /// The most that may be reserved.
    pub limit: usize,
    /// How many blocks, or segments of blocks, the pool has given memory to.
    pub allocations: u64,
    /// How many slabs it has had from the device for them.
    pub slab_allocations: u64,
    /// Bytes copied from the host to a device. Zero for the host itself.
    pub uploaded: u64,
    /// Bytes copied from a device to the host. Zero for the host itself.
    pub downloaded: u64,
}

pub(crate) struct Pool {
    pub device: DeviceId,
    pub allocator: Arc<dyn Allocator>,
    pub is_host: bool,
    pub alignment: usize,
    pub max_slab: usize,
    pub uploaded: AtomicU64,
    pub downloaded: AtomicU64,
    budget: Arc<Budget>,
    /// Held briefly, and never around foreign code: dropping a block needs it.
    cache: Mutex<Cache>,
    /// Held while slabs are made or evicted, so that nobody is refused room that is on its way back.
    growth: Mutex<()>,
    hooks: Mutex<Vec<Weak<dyn Reclaim>>>,
    /// Each allocation that is asking the hooks for memory holds a clone.
    pub shortage: Arc<()>,
}

/// The host uses only `bins`, and a device only `ranges`.
#[derive(Default)]
struct Cache {
    bins: Bins,
    ranges: Ranges,
    live: usize,
    peak_live: usize,
    allocations: u64,
    slab_allocations: u64,
}

impl Cache {
    #[inline]
    fn count(&mut self, len: usize) {
        self.live += len;
        self.peak_live = self.peak_live.max(self.live);
        self.allocations += 1;
    }

    fn hoards(&self) -> bool {
        self.bins.idle_bytes() + self.ranges.idle_bytes() > self.peak_live.max(MIN_IDLE)
    }
}

impl Pool {
    pub(crate) fn new(device: DeviceId, allocator: Arc<dyn Allocator>) -> Self {
        let is_host = allocator.is_host();
        let alignment = match is_host {
            true => host::ALIGNMENT,
            false => allocator.alignment().clamp(host::ALIGNMENT, 1 << 30).next_power_of_two(),
        };
        let max_slab = allocator.max_slab().clamp(alignment, isize::MAX as usize);
        Self {
            device,
            is_host,
            alignment,
            max_slab: max_slab - max_slab % alignment,
            uploaded: AtomicU64::new(0),
            downloaded: AtomicU64::new(0),
            budget: Arc::new(Budget { limit: allocator.capacity().into(), ..Budget::default() }),
            allocator,
            cache: Mutex::default(),
            growth: Mutex::default(),
            hooks: Mutex::default(),
            shortage: Arc::default(),
        }
    }

    /// Refuses a block that would not fit even if nothing else were allocated.
    #[inline]
    pub(crate) fn ensure_possible(&self, bytes: usize) -> Result<()> {
        let largest = if self.is_host { self.max_slab } else { isize::MAX as usize };
        if bytes <= self.limit().min(largest) { Ok(()) } else { Err(self.out_of_memory(bytes)) }
    }

    /// A host slab for a block of `len` bytes, which is not zero.
    #[inline]
    pub(crate) fn allocate_slab(&self, len: usize) -> Result<Arc<CountedSlab>> {
        match self.reuse_slab(len) {
            Some(slab) => Ok(slab),
            None => Ok(self.reclaiming(len, &mut || self.grow(len))?.slab),
        }
    }

    #[inline]
    pub(crate) fn release_slab(&self, slab: Arc<CountedSlab>, len: usize) {
        let mut cache = self.cache.lock();
        cache.live -= len;
        let misfit = cache.bins.put(slab);
        drop(cache);
        drop(misfit);
    }

    /// Device memory for `len` bytes, from 1 to `max_slab`, of a block of `total` bytes.
    pub(crate) fn allocate_range(&self, len: usize, total: usize) -> Result<Segment> {
        self.reuse(len).map_or_else(|| self.reclaiming(total, &mut || self.grow(len)), Ok)
    }

    pub(crate) fn release_ranges(&self, segments: impl IntoIterator<Item = Segment>) {
        let mut cache = self.cache.lock();
        for segment in segments {
            cache.live -= segment.len;
            cache.ranges.put(&segment.slab, segment.offset, self.padded(segment.len));
        }
    }

    /// Counts memory that the pool did not allocate.
    pub(crate) fn reserve_outside(&self, bytes: usize) -> Result<Reservation> {
        if bytes > self.limit() {
            return Err(self.out_of_memory(bytes));
        }
        self.reclaiming(bytes, &mut || {
            let _growth = self.growth.lock();
            self.evict_while(|_| self.budget.room() < bytes);
            Ok(self.budget.reserve(bytes, true).inspect(|_| self.budget.note_peak()))
        })
    }

    pub(crate) fn trim(&self) -> usize {
        let _growth = self.growth.lock();
        self.evict_while(|_| true)
    }

    #[inline]
    pub(crate) fn limit(&self) -> usize {
        self.budget.limit.load(Relaxed)
    }

    pub(crate) fn set_limit(&self, bytes: usize) {
        self.budget.limit.store(bytes, Relaxed);
        let excess = || self.budget.reserved.load(Relaxed).saturating_sub(bytes);
        // Blocks in use stay valid, so failing to get under the new limit is no error.
        let _ = self.reclaiming(excess(), &mut || {
            let _growth = self.growth.lock();
            self.evict_while(|_| excess() > 0);
            Ok((excess() == 0).then_some(()))
        });
    }

    pub(crate) fn add_reclaim(&self, hook: Weak<dyn Reclaim>) {
        let mut hooks = self.hooks.lock();
        hooks.retain(|hook| hook.strong_count() > 0);
        hooks.push(hook);
    }

    pub(crate) fn stats(&self) -> Stats {
        let cache = self.cache.lock();
        Stats {
            live: cache.live + self.budget.outside.load(Relaxed),
            reserved: self.budget.reserved.load(Relaxed),
            peak: self.budget.peak.load(Relaxed),
            limit: self.limit(),
            allocations: cache.allocations,
            slab_allocations: cache.slab_allocations,
            uploaded: self.uploaded.load(Relaxed),
            downloaded: self.downloaded.load(Relaxed),
        }
    }

    pub(crate) fn padded(&self, len: usize) -> usize {
        len.next_multiple_of(self.alignment)
    }

    /// As [`allocate_slab`](Self::allocate_slab), but only from the cache.
    #[inline]
    pub(crate) fn reuse_slab(&self, len: usize) -> Option<Arc<CountedSlab>> {
        let mut cache = self.cache.lock();
        cache.bins.take(len).inspect(|_| cache.count(len))
    }

    fn reuse(&self, len: usize) -> Option<Segment> {
        if self.is_host {
            return self.reuse_slab(len).map(|slab| Segment { slab, offset: 0, len });
        }
        let mut cache = self.cache.lock();
        let (slab, offset) = cache.ranges.take(self.padded(len))?;
        cache.count(len);
        Some(Segment { slab, offset, len })
    }

    /// Serves `len` bytes from a new slab, or gives `None` if there is no room for one.
    fn grow(&self, len: usize) -> Result<Option<Segment>> {
        let _growth = self.growth.lock();
        if let Some(segment) = self.reuse(len) {
            return Ok(Some(segment));
        }
        let (least, usual) = (self.padded(len), self.slab_size(len));
        self.evict_while(|cache| cache.hoards() || self.budget.room() < usual);
        let slab = match self.new_slab(usual)? {
            Some(slab) => slab,
            None => {
                self.evict_while(|_| true);
                let Some(slab) = self.new_slab(least)? else { return Ok(self.reuse(len)) };
                slab
            }
        };
        let mut cache = self.cache.lock();
        if !self.is_host {
            cache.ranges.add(slab.clone(), least);
        }
        cache.slab_allocations += 1;
        cache.count(len);
        Ok(Some(Segment { slab, offset: 0, len }))
    }

    /// The size of slab to make for `len` bytes when there is room to choose.
    fn slab_size(&self, len: usize) -> usize {
        let mut size = bins::size_class(len).1;
        if !self.is_host {
            let doubled = self.budget.reserved.load(Relaxed).max(FIRST_SHARED_SLAB);
            size = size.max(doubled.min(self.limit() / SHARED_SLABS_IN_LIMIT));
        }
        self.padded(size.min(self.max_slab))
    }

    fn new_slab(&self, bytes: usize) -> Result<Option<Arc<CountedSlab>>> {
        let Some(reservation) = self.budget.reserve(bytes, false) else { return Ok(None) };
        let slab = match self.allocator.allocate(bytes) {
            Ok(memory) => CountedSlab::new(memory, reservation),
            Err(error) if matches!(error.kind(), ErrorKind::OutOfMemory { .. }) => return Ok(None),
            Err(error) => return Err(error),
        };
        ensure!(
            !self.is_host || !slab.host_address().is_null(),
            Argument,
            "a host allocator must return a slab of {bytes} bytes from HostAllocator"
        );
        self.budget.note_peak();
        tracing::trace!(device = %self.device, bytes, "new slab");
        Ok(Some(slab))
    }

    /// Drops idle slabs for as long as `wanted` says, and returns their size.
    fn evict_while(&self, wanted: impl Fn(&Cache) -> bool) -> usize {
        let next = || {
            let mut cache = self.cache.lock();
            wanted(&cache).then(|| cache.bins.evict().or_else(|| cache.ranges.evict()))?
        };
        std::iter::from_fn(next).map(|slab| slab.len()).sum()
    }

    /// Repeats `attempt`, asking a hook for memory before each repeat, until none has any.
    #[cold]
    fn reclaiming<T>(
        &self,
        bytes: usize,
        attempt: &mut dyn FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        if let Some(done) = attempt()? {
            return Ok(done);
        }
        let _short = Arc::clone(&self.shortage);
        let hooks: Vec<_> = self.hooks.lock().iter().filter_map(Weak::upgrade).collect();
        for round in 0..RECLAIM_ROUNDS {
            // Freed ranges may be scattered, so each round asks for twice as much as the last.
            let wanted = bytes.max(self.alignment).saturating_mul(1 << round);
            let (mut released, allocations) = (false, self.cache.lock().allocations);
            for hook in &hooks {
                released |= hook.reclaim(wanted);
                // Even if it had nothing, it may have waited while another thread emptied it.
                if let Some(done) = attempt()? {
                    return Ok(done);
                }
            }
            // What other threads have allocated since may be theirs to give back.
            if !released && allocations == self.cache.lock().allocations {
                break;
            }
        }
        Err(self.out_of_memory(bytes))
    }

    #[cold]
    fn out_of_memory(&self, requested: usize) -> Error {
        let (in_use, limit) = (self.budget.reserved.load(Relaxed), self.limit());
        let allowed = match limit {
            usize::MAX => "no limit set".to_owned(),
            limit => format!("a limit of {limit}"),
        };
        let message = format!(
            "out of memory on {}: {requested} bytes asked for, with {in_use} in use and {allowed}",
            self.device
        );
        Error::new(ErrorKind::OutOfMemory { requested, in_use, limit }, message)
    }
}
