//! The cache's entries, and the order in which they go.
//!
//! Entries leave in batches, so a hit need only stamp its entry and not reorder a list. Whatever is
//! removed is handed back, to be dropped after the table's lock is released.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use ahash::AHashMap;
use hashbrown::HashTable;
use smallvec::SmallVec;

use crate::{
    Holder,
    holder::Usage,
    key::{Key, Kind},
    sync::AtomicU64,
};

#[derive(Default)]
pub(crate) struct Table {
    entries: HashTable<Entry>,
    /// The hashes of the entries that derive from each source block.
    derived: AHashMap<u64, SmallVec<[u64; 2]>>,
    /// Counts insertions, so that in a steady state a hit writes nothing here.
    clock: u64,
    key_bytes: usize,
}

struct Entry {
    hash: u64,
    kind: Kind,
    bytes: Arc<[u8]>,
    holder: Holder,
    last_used: AtomicU64,
}

impl Entry {
    fn source(&self) -> Option<u64> {
        if let Kind::Derived { source, .. } = self.kind { Some(source) } else { None }
    }
}

/// An entry as a candidate for eviction.
pub(crate) struct Candidate {
    pub bytes: usize,
    pub usage: Usage,
    pub last_used: u64,
    hash: u64,
    holder: Holder,
}

impl Table {
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn key_bytes(&self) -> usize {
        self.key_bytes
    }

    #[inline]
    pub(crate) fn get(&self, hash: u64, key: Key<'_>) -> Option<&Holder> {
        let entry = self.entries.find(hash, |it| it.kind == key.kind && *it.bytes == *key.bytes)?;
        if entry.last_used.load(Relaxed) != self.clock {
            entry.last_used.store(self.clock, Relaxed);
        }
        Some(&entry.holder)
    }

    /// Adds an entry for a key that has none.
    pub(crate) fn insert(&mut self, hash: u64, kind: Kind, bytes: Arc<[u8]>, holder: Holder) {
        let entry = Entry { hash, kind, bytes, holder, last_used: AtomicU64::new(self.clock) };
        self.clock += 1;
        self.key_bytes += entry.bytes.len();
        if let Some(source) = entry.source() {
            self.derived.entry(source).or_default().push(hash);
        }
        self.entries.insert_unique(hash, entry, |it| it.hash);
    }

    /// The bytes of the forms that derive from this range of a root block.
    pub(crate) fn derived_bytes(&self, root: u64, range: (usize, usize)) -> usize {
        let of_range = |entry: &Entry| {
            matches!(entry.kind, Kind::Derived { source, offset, len, .. }
                if (source, (offset, len)) == (root, range))
        };
        let hashes = self.derived.get(&root).into_iter().flatten();
        let entries = hashes.filter_map(|&hash| self.entries.find(hash, |it| it.hash == hash));
        entries.filter(|it| of_range(it)).map(|it| it.holder.bytes()).sum()
    }

    pub(crate) fn candidates(&self) -> Vec<Candidate> {
        let candidate = |entry: &Entry| Candidate {
            bytes: entry.holder.bytes(),
            usage: entry.holder.usage(),
            last_used: entry.last_used.load(Relaxed),
            hash: entry.hash,
            holder: entry.holder.clone(),
        };
        self.entries.iter().map(candidate).collect()
    }

    pub(crate) fn remove(&mut self, victim: &Candidate) -> bool {
        let found = self.entries.find_entry(victim.hash, |it| it.holder == victim.holder);
        let Ok((entry, _)) = found.map(|found| found.remove()) else { return false };
        entry.holder.leave_cache();
        self.key_bytes -= entry.bytes.len();
        if let Some(source) = entry.source() {
            let hashes = self.derived.entry(source).or_default();
            hashes.iter().position(|&hash| hash == entry.hash).map(|at| hashes.swap_remove(at));
            if hashes.is_empty() {
                self.derived.remove(&source);
            }
        }
        true
    }

    pub(crate) fn remove_derived(&mut self, source: u64) -> Vec<Holder> {
        let hashes = self.derived.remove(&source).unwrap_or_default();
        let removed = hashes.into_iter().filter_map(|hash| {
            let found = self.entries.find_entry(hash, |it| it.source() == Some(source));
            let (entry, _) = found.ok()?.remove();
            self.key_bytes -= entry.bytes.len();
            Some(entry.holder)
        });
        removed.inspect(Holder::leave_cache).collect()
    }
}
