//! A map of bounded size that forgets what has gone unused the longest.

use std::hash::Hash;

use ahash::AHashMap;

pub(super) struct Cache<K, V> {
    /// Each value with the time of its latest use.
    entries: AHashMap<K, (V, u64)>,
    capacity: usize,
    clock: u64,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub(super) fn new(capacity: usize) -> Self {
        Self { entries: AHashMap::new(), capacity, clock: 0 }
    }

    pub(super) fn get(&mut self, key: &K) -> Option<V> {
        self.clock += 1;
        let (value, used) = self.entries.get_mut(key)?;
        *used = self.clock;
        Some(value.clone())
    }

    /// The search for the oldest entry costs far less than making a value did.
    pub(super) fn insert(&mut self, key: K, value: V) {
        self.clock += 1;
        if self.entries.len() >= self.capacity {
            let oldest = self.entries.values().map(|entry| entry.1).min();
            self.entries.retain(|_, entry| Some(entry.1) != oldest);
        }
        self.entries.insert(key, (value, self.clock));
    }

    pub(super) fn remove_where(&mut self, unwanted: impl Fn(&K) -> bool) {
        self.entries.retain(|key, _| !unwanted(key));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forgets_the_least_recently_used() {
        let mut cache = Cache::new(2);
        cache.insert('a', 1);
        cache.insert('b', 2);
        cache.get(&'a');
        cache.insert('c', 3);
        assert_eq!(['a', 'b', 'c'].map(|key| cache.get(&key)), [Some(1), None, Some(3)]);
    }
}
