//! Registers that sum the products of bytes, for quantised weights.
//!
//! The instructions for that come and go within an [`Isa`], so these have a choice of their own.
//! Their sums are exact, and so it changes no bit.
#![allow(unsafe_code)]

#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use bytemuck::Pod;

use super::isa::{Isa, Level};

/// A register of 32-bit lanes, each of which is an integer, four bytes or a float.
///
/// As with [`Simd`](super::Simd), such a type is only ever a generic parameter outside this layer,
/// which [`with_dot`] fills in. So its methods are safe. They are fast only inside
/// [`enter`](Self::enter).
pub(crate) trait Dot: Pod {
    const LANES: usize = size_of::<Self>() / 4;
    /// Whether there are registers enough for a tile that is two of them wide.
    const WIDE: bool;
    /// Whether [`dot`](Self::dot) takes weights of eight bits as unsigned. If not, they are signed.
    const UNSIGNED: bool;
    /// Whether it is quicker with seven bits than with eight. A weight of seven may then be 128.
    const PREFERS_SEVEN_BITS: bool = false;

    /// Runs `work`, which must be marked `#[inline(always)]`, with the instructions enabled.
    fn enter<R>(work: impl FnOnce() -> R) -> R;

    /// Adds to each lane the products of its bytes in each of `weights`, which have `bits` bits, and
    /// the signed bytes of the word that goes with that. None of those is −128, and there are four
    /// words or eight.
    fn dot(self, weights: &[Self], words: &[u32], bits: usize) -> Self;

    fn splat(word: u32) -> Self;
    /// Widens the first bytes, or pairs of them, with zeros.
    fn load_u8(from: &[u8]) -> Self;
    fn load_u16(from: &[u8]) -> Self;
    fn load_f16(from: &[u8]) -> Self;
    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    fn add(self, other: Self) -> Self;
    fn shift_left(self, bits: usize) -> Self;
    fn shift_right(self, bits: usize) -> Self;
    /// Replaces each byte, which is below 16, by that entry of a table.
    fn look_up(self, table: [u8; 16]) -> Self;
    /// From signed integers.
    fn to_float(self) -> Self;
    fn mul(self, other: Self) -> Self;
    /// `self · factor + addend`, of floats.
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    #[inline(always)]
    fn load(from: &[u8]) -> Self {
        first(from)
    }

    #[inline(always)]
    fn store(self, to: &mut [u8]) {
        to[..size_of::<Self>()].copy_from_slice(bytemuck::bytes_of(&self));
    }
}

#[inline(always)]
fn first<T: Pod>(bytes: &[u8]) -> T {
    bytemuck::pod_read_unaligned(&bytes[..size_of::<T>()])
}

/// Something to make with whichever register a processor has.
pub(crate) trait WithDot: Copy {
    type Output;

    fn with<D: Dot>(self) -> Self::Output;
}

/// Makes it with the best register of a level, or with `extensions` false the plainest.
pub(crate) fn with_dot<W: WithDot>(level: Level, extensions: bool, make: W) -> W::Output {
    #[cfg(target_arch = "aarch64")]
    use std::arch::is_aarch64_feature_detected as has;
    #[cfg(target_arch = "x86_64")]
    use std::arch::is_x86_feature_detected as has;
    match (level.isa(), extensions) {
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512, true) if has!("avx512vnni") => make.with::<x86::Zmm>(),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2, true) if has!("avxvnni") => make.with::<x86::Ymm<true>>(),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2 | Isa::Avx512, _) => make.with::<x86::Ymm<false>>(),
        #[cfg(target_arch = "aarch64")]
        (Isa::Neon, true) if has!("dotprod") => make.with::<neon::Quad<true>>(),
        #[cfg(target_arch = "aarch64")]
        (Isa::Neon, _) => make.with::<neon::Quad<false>>(),
        _ => make.with::<portable::Words>(),
    }
}

/// Defines methods of [`Dot`] that are one expression of intrinsics each, always inlined.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident $parameters:tt = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name $parameters -> Self {
            // SAFETY: `with_dot` gives this type only to a processor that has its instructions.
            Self(bytemuck::cast(unsafe { $body }))
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use intrinsics;
