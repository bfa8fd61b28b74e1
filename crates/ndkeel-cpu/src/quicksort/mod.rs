//! Sorts integers: with vectors on x86, and otherwise with the standard library.

#[cfg(target_arch = "x86_64")]
mod avx2;

use std::ops::{BitXor, Not};

use bytemuck::Pod;

use crate::isa::Level;

/// An integer that can be sorted.
pub(crate) trait Key:
    Pod + Ord + Send + Sync + Not<Output = Self> + BitXor<Output = Self>
{
    /// Sorts `keys`, and may scribble on as many of `spare`.
    fn sort(_level: Level, keys: &mut [Self], _spare: &mut [Self]) {
        keys.sort_unstable();
    }
}

impl Key for i32 {
    #[cfg(target_arch = "x86_64")]
    fn sort(level: Level, keys: &mut [Self], spare: &mut [Self]) {
        avx2::sort(level, keys, spare);
    }
}

impl Key for i64 {
    #[cfg(target_arch = "x86_64")]
    fn sort(level: Level, keys: &mut [Self], spare: &mut [Self]) {
        avx2::sort(level, keys, spare);
    }
}

impl Key for i128 {}

#[cfg(test)]
mod tests {
    use super::*;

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
                K::sort(level, &mut keys, &mut expected.clone());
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
