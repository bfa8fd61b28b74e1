//! An array as a register, for any processor. It is built to be small.

use std::array::from_fn;

use bytemuck::{Pod, Zeroable, cast};
use half::f16;

use super::{Dot, first};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Words([u32; 4]);

impl Words {
    fn zip<T: Pod>(self, other: Self, combine: impl Fn(T, T) -> T) -> Self {
        Self(from_fn(|lane| cast(combine(cast(self.0[lane]), cast(other.0[lane])))))
    }
}

impl Dot for Words {
    const WIDE: bool = false;
    const UNSIGNED: bool = false;

    #[inline(never)]
    fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(never)]
    fn dot(self, weights: &[Self], words: &[u32], _: usize) -> Self {
        let mut products = [0; 16];
        for (&weights, &word) in weights.iter().zip(words) {
            let [weights, words]: [[i8; 16]; 2] = cast([weights, Self::splat(word)]);
            (0..16).for_each(|n| products[n] += i32::from(weights[n]) * i32::from(words[n]));
        }
        self.add(Self(from_fn(|lane| products[4 * lane..][..4].iter().sum::<i32>() as u32)))
    }

    fn splat(word: u32) -> Self {
        Self([word; 4])
    }

    fn load_u8(from: &[u8]) -> Self {
        Self(first::<[u8; 4]>(from).map(u32::from))
    }

    fn load_u16(from: &[u8]) -> Self {
        Self(first::<[u16; 4]>(from).map(u32::from))
    }

    #[inline(never)]
    fn load_f16(from: &[u8]) -> Self {
        cast(first::<[f16; 4]>(from).map(f16::to_f32))
    }

    fn and(self, other: Self) -> Self {
        self.zip(other, |a: u32, b| a & b)
    }

    fn or(self, other: Self) -> Self {
        self.zip(other, |a: u32, b| a | b)
    }

    fn xor(self, other: Self) -> Self {
        self.zip(other, |a: u32, b| a ^ b)
    }

    fn add(self, other: Self) -> Self {
        self.zip(other, u32::wrapping_add)
    }

    fn shift_left(self, bits: usize) -> Self {
        Self(self.0.map(|lane| lane << bits))
    }

    fn shift_right(self, bits: usize) -> Self {
        Self(self.0.map(|lane| lane >> bits))
    }

    #[inline(never)]
    fn look_up(self, table: [u8; 16]) -> Self {
        cast(cast::<_, [u8; 16]>(self).map(|byte| table[usize::from(byte % 16)]))
    }

    fn to_float(self) -> Self {
        cast(self.0.map(|lane| lane as i32 as f32))
    }

    fn mul(self, other: Self) -> Self {
        self.zip(other, |a: f32, b| a * b)
    }

    /// Not fused: where the processor cannot fuse, that would be a call for each lane.
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self.mul(factor).zip(addend, |a: f32, b| a + b)
    }
}
