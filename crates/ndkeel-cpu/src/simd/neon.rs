//! Thirty-two registers of 128 bits. NEON has no masked loads, so edges go lane by lane.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

use std::arch::aarch64::*;
use std::arch::asm;

use half::bf16;

use super::isa::Isa;
use super::target::Simd;
use super::vector::{Vector, methods};

/// A register of float32 that every level of this architecture but the portable has.
pub(crate) type Register = float32x4_t;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Neon;

impl Simd for Neon {
    const ISA: Isa = Isa::Neon;

    type Narrow = Self;
    type F32 = float32x4_t;
    type F64 = float64x2_t;
}

impl Vector for float32x4_t {
    type Lane = f32;
    type Mask = u32;
    const LANES: usize = 4;
    const ACROSS: usize = 4;

    #[inline(never)]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    methods! {
        fn splat(value: f32) -> Self = vdupq_n_f32(value);
        fn load(from: *const f32) -> Self = vld1q_f32(from);
        fn store(self, to: *mut f32) = vst1q_f32(to, self);
        fn add(self, other: Self) -> Self = vaddq_f32(self, other);
        fn mul_add(self, factor: Self, addend: Self) -> Self = vfmaq_f32(addend, self, factor);
        fn mask(bits: u32) -> u32 = bits & 0b1111;
        fn load_masked(from: *const f32, mask: u32) -> Self = match mask {
            0b1111 => Self::load(from),
            _ => Self::load(<[f32; 4]>::load_masked(from, mask).as_ptr()),
        };
        fn select(self, mask: u32, other: Self) -> Self =
            vbslq_f32(vtstq_u32(vdupq_n_u32(mask), vld1q_u32([1, 2, 4, 8].as_ptr())), self, other);
        fn max(self, other: Self) -> Self = vmaxq_f32(self, other);
        fn evens(self, next: Self) -> Self = vuzp1q_f32(self, next);
        fn pair_sums(self, next: Self) -> Self = vpaddq_f32(self, next);
        fn load_bf16(from: *const bf16) -> Self =
            vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(from.cast())));
    }

    // As on x86, assembly stands in for atomic vectors. These access each element whole.
    #[inline(always)]
    unsafe fn load_shared(from: *const f32, count: usize) -> Option<Self> {
        (count >= Self::LANES).then(|| {
            let lanes: Self;
            asm!("ld1 {{ {:v}.4s }}, [{}]", out(vreg) lanes, in(reg) from,
                options(readonly, nostack, preserves_flags));
            lanes
        })
    }

    #[inline(always)]
    unsafe fn store_shared(self, to: *mut f32, count: usize) -> bool {
        if count >= Self::LANES {
            asm!("st1 {{ {:v}.4s }}, [{}]", in(vreg) self, in(reg) to, options(nostack, preserves_flags));
        }
        count >= Self::LANES
    }

    #[inline(always)]
    unsafe fn load_transposed(from: *const f32, stride: isize) -> [Self; 4] {
        let [a, b, c, d] = [0, 1, 2, 3].map(|row| Self::load(from.offset(row * stride)));
        let (ac, bd) = (vzipq_f32(a, c), vzipq_f32(b, d));
        let (low, high) = (vzipq_f32(ac.0, bd.0), vzipq_f32(ac.1, bd.1));
        [low.0, low.1, high.0, high.1]
    }
}

impl Vector for float64x2_t {
    type Lane = f64;
    type Mask = u32;
    const LANES: usize = 2;
    const ACROSS: usize = 4;

    #[inline(never)]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    methods! {
        fn splat(value: f64) -> Self = vdupq_n_f64(value);
        fn load(from: *const f64) -> Self = vld1q_f64(from);
        fn store(self, to: *mut f64) = vst1q_f64(to, self);
        fn add(self, other: Self) -> Self = vaddq_f64(self, other);
        fn mul_add(self, factor: Self, addend: Self) -> Self = vfmaq_f64(addend, self, factor);
        fn mask(bits: u32) -> u32 = bits;
        fn load_masked(from: *const f64, mask: u32) -> Self =
            Self::load(<[f64; 2]>::load_masked(from, mask).as_ptr());
        fn select(self, mask: u32, other: Self) -> Self =
            vbslq_f64(vtstq_u64(vdupq_n_u64(mask.into()), vld1q_u64([1, 2].as_ptr())), self, other);
        fn max(self, other: Self) -> Self = vmaxq_f64(self, other);
        fn evens(self, next: Self) -> Self = vuzp1q_f64(self, next);
    }
}
