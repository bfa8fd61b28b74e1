//! What a cache's handles and holders share: the table, the counters, the budget and the arena.
//!
//! The table is never locked while memory is allocated or a block is dropped, since either may call
//! straight back in, to reclaim memory or to say that a source is gone.

use std::ops::Range;
use std::sync::{Arc, PoisonError, atomic::Ordering::Relaxed};

use ndkeel_core::Result;
use ndkeel_memory::{Arena, Block, Context, Reclaim, Watcher};

use crate::{
    CacheStats, Holder,
    hits::Hits,
    holder::{Owner, Usage},
    key::{Key, Kind},
    sync::{AtomicU64, AtomicUsize, Mutex, RwLock},
    table::{Candidate, Table},
};

/// An entry costs the host a few hundred bytes however small it is, so their number is bounded too.
const MAX_ENTRIES: usize = 16_384;

/// A descriptor's values stay on the host as its key, outside the budget, so they have a bound too.
const MAX_KEY_BYTES: usize = 64 << 20;

/// Eviction clears this fraction of a bound beyond what it must, to pay for its scan.
const SLACK: usize = 8;

/// The default budget is this fraction of the context's limit. It is large so that a model's
/// packed weights fit.
const DEFAULT_SHARE: usize = 4;

/// The default budget where the context has no limit.
const DEFAULT_BUDGET: usize = 4 << 30;

/// The optional forms of one source may take this many times its size: enough for a weight that is
/// used both as it is and transposed.
const FORMS_PER_SOURCE: usize = 2;

/// Constants up to this many bytes share arenas.
const SMALL: usize = 256;

/// An arena holds this many of the smallest. One constant in use keeps it all, so it is modest.
const ARENA_SLOTS: usize = 64;

/// On the host, so do the matrices of a small model, once the cache holds a few of them. Only
/// larger blocks get huge pages, from which weights are read half as fast again.
const MEDIUM: Range<usize> = 64 << 10..4 << 20;
const MEDIUM_ARENA: usize = 16 << 20;

/// Under a limit of fewer arenas than this, an arena's unused part is worth more than it saves.
const MIN_ARENAS_IN_LIMIT: usize = 64;

pub(crate) struct Store {
    pub context: Context,
    pub budget: Mutex<Option<usize>>,
    /// The sum of the bytes of the holders in the table.
    pub bytes: AtomicUsize,
    hasher: ahash::RandomState,
    table: RwLock<Table>,
    /// Held until what was evicted is dropped, so that a thread short of memory waits for it.
    evicting: Mutex<()>,
    /// For small blocks, and for medium ones.
    arenas: [Mutex<Option<Arena>>; 2],
    hits: Hits,
    misses: AtomicU64,
    evictions: AtomicU64,
}

impl Store {
    pub(crate) fn new(context: &Context) -> Arc<Self> {
        let store = Arc::new(Self {
            context: context.clone(),
            budget: Mutex::new(None),
            bytes: AtomicUsize::new(0),
            hasher: ahash::RandomState::new(),
            table: RwLock::default(),
            evicting: Mutex::new(()),
            arenas: [Mutex::new(None), Mutex::new(None)],
            hits: Hits::default(),
            misses: AtomicU64::new(0),
            evictions: AtomicU64::new(0),
        });
        context.add_reclaim(Arc::<Self>::downgrade(&store));
        store
    }

    /// What `pick` finds in the key's holder, or else what `make` makes of that holder.
    #[inline]
    pub(crate) fn request<T>(
        self: &Arc<Self>,
        key: Key<'_>,
        pick: impl FnOnce(&Holder) -> Option<T>,
        make: impl FnOnce(Holder) -> Result<T>,
    ) -> Result<T> {
        self.find(key, pick).map_or_else(|| make(self.miss(key)), Ok)
    }

    /// What `pick` finds in the key's holder, if there is one.
    #[inline]
    pub(crate) fn find<T>(
        &self,
        key: Key<'_>,
        pick: impl FnOnce(&Holder) -> Option<T>,
    ) -> Option<T> {
        let hash = self.hasher.hash_one(key);
        let found = self.read().get(hash, key).and_then(pick);
        found.inspect(|_| self.hits.count())
    }

    /// Whether a form of `source` would leave the budget and the context's limit some slack, and so
    /// push nothing out, and would not give its source too many.
    pub(crate) fn has_room_for(&self, source: &Block, bytes: usize) -> bool {
        let fits = |used: usize, bound| used.saturating_add(bytes) <= low_water(bound);
        let (root, offset) = source.root();
        fits(self.bytes.load(Relaxed), self.budget())
            && fits(self.context.stats().live, self.context.limit())
            && !self.context.is_short()
            && match self.read().derived_bytes(root, (offset, source.len())) {
                0 => true,
                held => held + bytes <= FORMS_PER_SOURCE * source.len(),
            }
    }

    /// The key's holder, which is added if there is none.
    #[cold]
    pub(crate) fn miss(self: &Arc<Self>, key: Key<'_>) -> Holder {
        let hash = self.hasher.hash_one(key);
        self.misses.fetch_add(1, Relaxed);
        let bytes = Arc::<[u8]>::from(key.bytes);
        let mut table = self.write();
        if let Some(holder) = table.get(hash, key) {
            return holder.clone();
        }
        let values =
            if let Kind::Values(dtype) = key.kind { Some((dtype, bytes.clone())) } else { None };
        let holder = Holder::with(&self.context, Some(Arc::<Self>::downgrade(self)), values);
        table.insert(hash, key.kind, bytes, holder.clone());
        let crowded = table.len() > MAX_ENTRIES || table.key_bytes() > MAX_KEY_BYTES;
        drop(table);
        if crowded {
            self.evict(&|_, _, table| {
                table.len() > low_water(MAX_ENTRIES) || table.key_bytes() > low_water(MAX_KEY_BYTES)
            });
        }
        holder
    }

    pub(crate) fn budget(&self) -> usize {
        self.budget.lock().unwrap_or_else(|| match self.context.limit() {
            usize::MAX => DEFAULT_BUDGET,
            limit => limit / DEFAULT_SHARE,
        })
    }

    pub(crate) fn clear(&self) {
        self.evict(&|_, _, _| true);
        self.drop_arenas();
    }

    pub(crate) fn stats(&self) -> CacheStats {
        CacheStats {
            entries: self.read().len(),
            bytes: self.bytes.load(Relaxed),
            budget: self.budget(),
            hits: self.hits.total(),
            misses: self.misses.load(Relaxed),
            evictions: self.evictions.load(Relaxed),
        }
    }

    /// Offers each entry to `goes`, with the bytes and entries that are left, and returns how many
    /// went. The longest unused come first, and those in use last.
    fn evict(&self, goes: &dyn Fn(&Candidate, usize, &Table) -> bool) -> usize {
        let _evicting = self.evicting.lock();
        let mut table = self.write();
        let mut candidates = table.candidates();
        candidates.sort_unstable_by_key(|it| (it.usage, it.last_used));
        candidates.retain(|it| goes(it, self.bytes.load(Relaxed), &table) && table.remove(it));
        drop(table);
        let evicted = candidates.len();
        self.evictions.fetch_add(evicted as u64, Relaxed);
        drop(candidates);
        evicted
    }

    fn drop_arenas(&self) -> bool {
        let arenas = self.arenas.each_ref().map(|arena| arena.lock().take());
        arenas.iter().any(Option::is_some)
    }

    // No foreign code runs under the table's lock, so a panic cannot leave it half changed.
    #[inline]
    fn read(&self) -> impl std::ops::Deref<Target = Table> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> impl std::ops::DerefMut<Target = Table> {
        self.table.write().unwrap_or_else(PoisonError::into_inner)
    }
}

fn low_water(bound: usize) -> usize {
    bound - bound / SLACK
}

impl Owner for Store {
    fn block(&self, bytes: usize) -> Result<Block> {
        let is_medium = MEDIUM.contains(&bytes)
            && self.context.is_host()
            && self.bytes.load(Relaxed) >= MEDIUM.end;
        let arena_bytes =
            if is_medium { MEDIUM_ARENA } else { ARENA_SLOTS * self.context.alignment() };
        if bytes > SMALL && !is_medium || self.context.limit() / MIN_ARENAS_IN_LIMIT < arena_bytes {
            return self.context.block(bytes);
        }
        let current = &self.arenas[usize::from(is_medium)];
        let cut = current.lock().as_mut().and_then(|arena| arena.block(bytes));
        let renew = || {
            // Where there is no room for an arena there may still be room for the constant.
            let mut arena = Arena::new(&self.context, arena_bytes).ok()?;
            let block = arena.block(bytes);
            let _full = current.lock().replace(arena);
            block
        };
        cut.or_else(renew).map_or_else(|| self.context.block(bytes), Ok)
    }

    fn bytes(&self) -> &AtomicUsize {
        &self.bytes
    }

    fn enforce_budget(&self) {
        let budget = self.budget();
        if self.bytes.load(Relaxed) > budget {
            // One constant that can never fit must not push out all those that can.
            self.evict(&|it, _, _| it.bytes > budget);
        }
        if self.bytes.load(Relaxed) > budget {
            self.evict(&|it, bytes, _| it.bytes > 0 && bytes > low_water(budget));
        }
    }
}

impl Reclaim for Store {
    fn reclaim(&self, wanted: usize) -> bool {
        let target = self.bytes.load(Relaxed).saturating_sub(wanted);
        self.evict(&|it, bytes, _| it.usage != Usage::Pinned && bytes > target) > 0
            || self.drop_arenas()
    }
}

impl Watcher for Store {
    fn dropped(&self, id: u64) {
        let orphans = self.write().remove_derived(id);
        drop(orphans);
    }
}
