//! What each instruction set provides.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use bytemuck::Pod;
use half::f16;

use super::isa::{Isa, Level};
use super::vector::Vector;

/// An instruction set, as a type.
///
/// Outside this layer such a type is only ever a generic parameter, which the macros of
/// [`versions`](super::versions) fill in from a [`Level`]. So code that has one may use its
/// instructions, and these functions are safe.
pub(crate) trait Simd: Copy + Send + Sync + 'static {
    const ISA: Isa;
    /// Whether it is more than the portable fallback, which is built to be small.
    const VECTORS: bool = !matches!(Self::ISA, Isa::Portable);
    /// Whether `mul_add` is one instruction. Without it, `f32::mul_add` is a library call.
    const FMA: bool = Self::VECTORS;
    /// The bytes that [`stream`](Self::stream) writes, or zero if the processor notices by itself
    /// that an output is not read again.
    const STREAMED: usize = 0;

    /// The level for loops that gain too little from the widest vectors to be built twice.
    type Narrow: Simd;
    type F32: Vector<Lane = f32>;
    type F64: Vector<Lane = f64>;

    /// Widens float16, if there is an instruction for it.
    #[inline(always)]
    fn widen_f16(_from: [f16; 8]) -> Option<[f32; 8]> {
        None
    }

    /// Rounds to float16, if there is an instruction for it.
    #[inline(always)]
    fn round_f16(_from: [f32; 8]) -> Option<[f16; 8]> {
        None
    }

    /// The vector steps of a quicksort, if it has them.
    fn sorter<K: SortKey>() -> Option<Sorter<K>> {
        None
    }

    /// Copies [`STREAMED`](Self::STREAMED) bytes past the cache.
    ///
    /// # Safety
    ///
    /// Both are valid for that many, and `to` is aligned to it. [`fence`](super::cache::fence)
    /// follows before anything else touches them.
    #[inline(always)]
    unsafe fn stream(_to: *mut u8, _from: *const u8) {}
}

/// A signed integer of 32 or 64 bits.
pub(crate) trait SortKey: Pod + Ord + From<i8> + std::ops::Sub<Output = Self> {
    const MIN: Self;
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    const MAX: Self;
}

impl SortKey for i32 {
    const MIN: Self = Self::MIN;
    const MAX: Self = Self::MAX;
}

impl SortKey for i64 {
    const MIN: Self = Self::MIN;
    const MAX: Self = Self::MAX;
}

#[derive(Clone, Copy)]
pub(crate) struct Sorter<K> {
    /// Copies the keys up to a pivot to the front of a second slice that is as long, and the rest to
    /// its back. Returns how many are in front.
    pub(crate) partition: fn(&[K], &mut [K], K) -> usize,
    /// Sorts at most `few` keys, into the second slice if there is one.
    pub(crate) network: fn(&mut [K], Option<&mut [K]>),
    pub(crate) few: usize,
}

/// What [`multiversion!`](super::multiversion) picks a version by.
pub(crate) trait Target: Copy {
    /// The instruction set, if it is known while compiling. No other version is then built.
    const FIXED: Option<Isa>;

    fn isa(self) -> Isa;
}

impl Target for Level {
    const FIXED: Option<Isa> = None;

    #[inline(always)]
    fn isa(self) -> Isa {
        self.isa()
    }
}

/// The target of code that has a [`Simd`] already.
#[derive(Clone, Copy)]
pub(crate) struct Fixed<S>(pub(crate) PhantomData<S>);

impl<S: Simd> Target for Fixed<S> {
    const FIXED: Option<Isa> = Some(S::ISA);

    #[inline(always)]
    fn isa(self) -> Isa {
        S::ISA
    }
}
