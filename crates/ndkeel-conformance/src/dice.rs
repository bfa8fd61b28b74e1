//! The seeded choices from which cases are made.

use std::ops::RangeInclusive;

/// SplitMix64. It is written out here so that a seed in a bug report means the same cases for good.
#[derive(Clone, Debug)]
pub(crate) struct Dice(u64);

impl Dice {
    /// Dice that depend on the seed and a case's name alone, so that a case can be run by itself.
    pub(crate) fn new(seed: u64, name: &str) -> Self {
        name.bytes().fold(Self(seed), |mut dice, byte| Self(dice.word() ^ u64::from(byte)))
    }

    pub(crate) fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let x = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ x >> 31
    }

    pub(crate) fn below(&mut self, count: usize) -> usize {
        ((u128::from(self.word()) * count as u128) >> 64) as usize
    }

    pub(crate) fn count(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.below(range.end() - range.start() + 1)
    }

    pub(crate) fn int(&mut self, range: RangeInclusive<i64>) -> i64 {
        range.start() + self.below(range.end().abs_diff(*range.start()) as usize + 1) as i64
    }

    pub(crate) fn real(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * (self.word() >> 11) as f64 / (1u64 << 53) as f64
    }

    pub(crate) fn chance(&mut self, p: f64) -> bool {
        self.real(0.0, 1.0) < p
    }

    pub(crate) fn flip(&mut self) -> bool {
        self.chance(0.5)
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub(crate) fn permutation(&mut self, len: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..len).collect();
        (1..len).for_each(|n| order.swap(n, self.below(n + 1)));
        order
    }
}
