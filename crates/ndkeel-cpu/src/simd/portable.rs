//! Arrays as vectors, for any processor and for integers.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

use super::isa::Isa;
use super::number::Number;
use super::target::Simd;
use super::vector::{Vector, methods};

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(crate) type Register = [f32; 4];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Portable;

impl Simd for Portable {
    const ISA: Isa = Isa::Portable;

    type Narrow = Self;
    type F32 = [f32; 4];
    type F64 = [f64; 2];
}

impl<T: Number, const N: usize> Vector for [T; N] {
    type Lane = T;
    type Mask = u32;
    const LANES: usize = N;
    const ACROSS: usize = 2;
    const TUNED: bool = false;

    #[inline(never)]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    methods! {
        fn splat(value: T) -> Self = [value; N];
        fn load(from: *const T) -> Self = from.cast::<Self>().read();
        fn store(self, to: *mut T) = to.cast::<Self>().write(self);
        fn add(self, other: Self) -> Self = Self::from_fn(|lane| self[lane].plus(other[lane]));
        // Not fused: where the processor cannot fuse, that would be a call for each lane.
        fn mul_add(self, factor: Self, addend: Self) -> Self =
            Self::from_fn(|lane| self[lane].times(factor[lane]).plus(addend[lane]));
        fn mask(bits: u32) -> u32 = bits;
        fn load_masked(from: *const T, mask: u32) -> Self = Self::from_fn(|lane| {
            if mask >> lane & 1 == 1 { *from.wrapping_add(lane) } else { T::default() }
        });
        fn select(self, mask: u32, other: Self) -> Self =
            Self::from_fn(|lane| if mask >> lane & 1 == 1 { self[lane] } else { other[lane] });
    }
}
