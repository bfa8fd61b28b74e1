//! `sdot` multiplies four pairs of bytes into a lane at once. Without it, products widen to 16 bits.

use std::arch::aarch64::*;
use std::arch::asm;

use bytemuck::{Pod, Zeroable, cast};

use super::{Dot, first, intrinsics};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Quad<const SDOT: bool>(uint32x4_t);

#[inline]
#[target_feature(enable = "dotprod")]
fn with_sdot<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// Its intrinsic is not stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sums: int32x4_t, weights: int8x16_t, words: int8x16_t) -> int32x4_t {
    // SAFETY: it changes only `sums`.
    unsafe {
        asm!("sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) weights, in(vreg) words,
            options(pure, nomem, nostack, preserves_flags));
    }
    sums
}

impl<const SDOT: bool> Dot for Quad<SDOT> {
    const WIDE: bool = true;
    const UNSIGNED: bool = false;

    #[inline(always)]
    fn enter<R>(work: impl FnOnce() -> R) -> R {
        // SAFETY: `with_dot` gives this type only to a processor that has its instructions.
        if SDOT { unsafe { with_sdot(work) } } else { work() }
    }

    intrinsics! {
        fn dot(self, weights: &[Self], words: &[u32], _: usize) = {
            let mut sums: int32x4_t = cast(self);
            for n in 0..weights.len() {
                let (weight, word): (int8x16_t, int8x16_t) = (cast(weights[n]), cast(vdupq_n_u32(words[n])));
                sums = if SDOT {
                    sdot(sums, weight, word)
                } else {
                    let low = vmull_s8(vget_low_s8(weight), vget_low_s8(word));
                    vpadalq_s16(sums, vpaddq_s16(low, vmull_high_s8(weight, word)))
                };
            }
            sums
        };
        fn splat(word: u32) = vdupq_n_u32(word);
        fn load_u8(from: &[u8]) = vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(first::<u32>(from).into()))));
        fn load_u16(from: &[u8]) = vmovl_u16(first(from));
        fn load_f16(from: &[u8]) = {
            let floats: float32x4_t;
            asm!("fcvtl {:v}.4s, {:v}.4h", out(vreg) floats, in(vreg) first::<uint16x4_t>(from),
                options(pure, nomem, nostack, preserves_flags));
            floats
        };
        fn and(self, other: Self) = vandq_u32(self.0, other.0);
        fn or(self, other: Self) = vorrq_u32(self.0, other.0);
        fn xor(self, other: Self) = veorq_u32(self.0, other.0);
        fn add(self, other: Self) = vaddq_u32(self.0, other.0);
        fn shift_left(self, bits: usize) = vshlq_u32(self.0, vdupq_n_s32(bits as i32));
        fn shift_right(self, bits: usize) = vshlq_u32(self.0, vdupq_n_s32(-(bits as i32)));
        fn look_up(self, table: [u8; 16]) = vqtbl1q_u8(cast(table), cast(self));
        fn to_float(self) = vcvtq_f32_s32(cast(self));
        fn mul(self, other: Self) = vmulq_f32(cast(self), cast(other));
        fn mul_add(self, factor: Self, addend: Self) = vfmaq_f32(cast(addend), cast(self), cast(factor));
    }
}
