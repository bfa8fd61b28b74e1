//! Sorts integers: by a quicksort that partitions a vector at a time and ends in a sorting network
//! where the level has those, and otherwise with the standard library.

use std::ops::{BitXor, Not};

use bytemuck::Pod;

use crate::simd::{Simd, SortKey, Sorter};

/// So few keys are sorted by exchanging neighbours before they could be padded to a network.
const FEW: usize = 5;

/// An integer that can be sorted.
pub(crate) trait Key:
    Pod + Ord + Send + Sync + Not<Output = Self> + BitXor<Output = Self>
{
    /// Sorts `keys`, and may scribble on as many of `spare`.
    fn sort<S: Simd>(keys: &mut [Self], _spare: &mut [Self]) {
        keys.sort_unstable();
    }
}

impl Key for i32 {
    fn sort<S: Simd>(keys: &mut [Self], spare: &mut [Self]) {
        sort(S::Narrow::sorter(), keys, spare);
    }
}

impl Key for i64 {
    fn sort<S: Simd>(keys: &mut [Self], spare: &mut [Self]) {
        sort(S::Narrow::sorter(), keys, spare);
    }
}

impl Key for i128 {}

fn sort<K: SortKey>(sorter: Option<Sorter<K>>, keys: &mut [K], spare: &mut [K]) {
    if keys.len() <= FEW {
        for at in (1..keys.len()).rev().flat_map(|end| 0..end) {
            (keys[at], keys[at + 1]) = (keys[at].min(keys[at + 1]), keys[at].max(keys[at + 1]));
        }
        return;
    }
    match sorter {
        Some(sorter) => {
            quicksort(&sorter, keys, &mut spare[..keys.len()], true, 2 * keys.len().ilog2())
        }
        None => keys.sort_unstable(),
    }
}

/// Sorts `keys` into themselves if `home`, else into `other`, which is as long. After `patience`
/// levels the pivots have been bad, and the standard sort takes over.
fn quicksort<K: SortKey>(
    sorter: &Sorter<K>,
    keys: &mut [K],
    other: &mut [K],
    home: bool,
    patience: u32,
) {
    let Sorter { partition, network, few } = *sorter;
    if keys.len() <= few {
        return network(keys, (!home).then_some(other));
    }
    if patience == 0 {
        keys.sort_unstable();
        return if !home {
            other.copy_from_slice(keys)
        };
    }

    let pivot = ninther(keys);
    let mut split = partition(keys, other, pivot);
    // If the pivot is the greatest key, its equals go to the end and are in their places.
    let settled = split == keys.len();
    if settled {
        split = if pivot == K::MIN { 0 } else { partition(keys, other, pivot - K::from(1)) };
    }
    let ((low, high), (low_other, high_other)) =
        (other.split_at_mut(split), keys.split_at_mut(split));
    quicksort(sorter, low, low_other, !home, patience - 1);
    match (settled, home) {
        (false, _) => quicksort(sorter, high, high_other, !home, patience - 1),
        (true, true) => high_other.fill(pivot),
        (true, false) => high.fill(pivot),
    }
}

/// The median of the medians of three sets of three keys.
#[inline(always)]
fn ninther<K: SortKey>(keys: &[K]) -> K {
    let median = |a: K, b: K, c: K| a.min(b).max(a.max(b).min(c));
    let sample = |n: usize| keys[n * (keys.len() / 9) + 1];
    let third = |n: usize| median(sample(n), sample(n + 1), sample(n + 2));
    median(third(0), third(3), third(6))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::{Level, dispatch};

    fn check<K: Key + std::fmt::Debug>(key: impl Fn(u64) -> K) {
        let patterns: [fn(u64) -> u64; 5] = [
            |n| (n ^ n >> 3).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29),
            |n| n,
            |n| !n,
            |n| [1 << 63, 1 << 31, u64::MAX >> 1, u64::MAX >> 33, 0][(n * n / 7 % 5) as usize],
            |_| 1 << 63,
        ];
        for (level, pattern) in Level::all().flat_map(|level| patterns.map(|it| (level, it))) {
            for len in (0..200).chain([1000, 20_011]) {
                let mut keys: Vec<K> = (0..len).map(pattern).map(&key).collect();
                let mut expected = keys.clone();
                dispatch!(level, K::sort(&mut keys, &mut expected.clone()));
                expected.sort_unstable();
                assert_eq!(keys, expected);
            }
        }
    }

    #[test]
    fn it_agrees_with_the_standard_sort() {
        check(|bits| bits as i32);
        check(|bits| bits as i64);
    }
}
