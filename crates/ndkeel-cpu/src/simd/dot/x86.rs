//! VNNI multiplies four pairs of bytes into a lane at once. AVX2 goes through sums of 16 bits, which
//! narrow weights leave room to add up first.

use std::arch::x86_64::*;

use bytemuck::{Pod, Zeroable, cast};

use super::{Dot, first, intrinsics};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Ymm<const VNNI: bool>(__m256i);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Zmm(__m512i);

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c,avxvnni")]
fn with_avx_vnni<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
fn with_avx512_vnni<R>(work: impl FnOnce() -> R) -> R {
    work()
}

impl<const VNNI: bool> Dot for Ymm<VNNI> {
    const WIDE: bool = false;
    const UNSIGNED: bool = VNNI;
    const PREFERS_SEVEN_BITS: bool = !VNNI;

    #[inline(always)]
    fn enter<R>(work: impl FnOnce() -> R) -> R {
        // SAFETY: `with_dot` gives this type only to a processor that has its instructions.
        unsafe { if VNNI { with_avx_vnni(work) } else { with_avx2(work) } }
    }

    intrinsics! {
        fn dot(self, weights: &[Self], words: &[u32], bits: usize) = {
            // How many sums of two products fit 16 bits together.
            let together = weights.len().min(1 << 7usize.saturating_sub(bits));
            let (mut sums, mut pairs) = (self.0, _mm256_setzero_si256());
            for n in 0..weights.len() {
                let (weight, word) = (weights[n].0, _mm256_set1_epi32(words[n] as i32));
                if VNNI {
                    sums = _mm256_dpbusd_avx_epi32(sums, weight, word);
                    continue;
                }
                pairs = _mm256_add_epi16(pairs, match bits {
                    8 => _mm256_maddubs_epi16(_mm256_abs_epi8(weight), _mm256_sign_epi8(word, weight)),
                    _ => _mm256_maddubs_epi16(weight, word),
                });
                if (n + 1) % together == 0 {
                    sums = _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
                    pairs = _mm256_setzero_si256();
                }
            }
            sums
        };
        fn splat(word: u32) = _mm256_set1_epi32(word as i32);
        fn load_u8(from: &[u8]) = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(first(from)));
        fn load_u16(from: &[u8]) = _mm256_cvtepu16_epi32(first(from));
        fn load_f16(from: &[u8]) = _mm256_cvtph_ps(first(from));
        fn and(self, other: Self) = _mm256_and_si256(self.0, other.0);
        fn or(self, other: Self) = _mm256_or_si256(self.0, other.0);
        fn xor(self, other: Self) = _mm256_xor_si256(self.0, other.0);
        fn add(self, other: Self) = _mm256_add_epi32(self.0, other.0);
        fn shift_left(self, bits: usize) = _mm256_sllv_epi32(self.0, _mm256_set1_epi32(bits as i32));
        fn shift_right(self, bits: usize) = _mm256_srlv_epi32(self.0, _mm256_set1_epi32(bits as i32));
        fn look_up(self, table: [u8; 16]) = _mm256_shuffle_epi8(cast([table; 2]), self.0);
        fn to_float(self) = _mm256_cvtepi32_ps(self.0);
        fn mul(self, other: Self) = _mm256_mul_ps(cast(self), cast(other));
        fn mul_add(self, factor: Self, addend: Self) =
            _mm256_fmadd_ps(cast(self), cast(factor), cast(addend));
    }
}

impl Dot for Zmm {
    const WIDE: bool = true;
    const UNSIGNED: bool = true;

    #[inline(always)]
    fn enter<R>(work: impl FnOnce() -> R) -> R {
        // SAFETY: `with_dot` gives this type only to a processor that has its instructions.
        unsafe { with_avx512_vnni(work) }
    }

    intrinsics! {
        fn dot(self, weights: &[Self], words: &[u32], _: usize) = {
            let mut sums = self.0;
            for n in 0..weights.len() {
                sums = _mm512_dpbusd_epi32(sums, weights[n].0, _mm512_set1_epi32(words[n] as i32));
            }
            sums
        };
        fn splat(word: u32) = _mm512_set1_epi32(word as i32);
        fn load_u8(from: &[u8]) = _mm512_cvtepu8_epi32(first(from));
        fn load_u16(from: &[u8]) = _mm512_cvtepu16_epi32(first(from));
        fn load_f16(from: &[u8]) = _mm512_cvtph_ps(first(from));
        fn and(self, other: Self) = _mm512_and_si512(self.0, other.0);
        fn or(self, other: Self) = _mm512_or_si512(self.0, other.0);
        fn xor(self, other: Self) = _mm512_xor_si512(self.0, other.0);
        fn add(self, other: Self) = _mm512_add_epi32(self.0, other.0);
        fn shift_left(self, bits: usize) = _mm512_sllv_epi32(self.0, _mm512_set1_epi32(bits as i32));
        fn shift_right(self, bits: usize) = _mm512_srlv_epi32(self.0, _mm512_set1_epi32(bits as i32));
        fn look_up(self, table: [u8; 16]) = _mm512_shuffle_epi8(cast([table; 4]), self.0);
        fn to_float(self) = _mm512_cvtepi32_ps(self.0);
        fn mul(self, other: Self) = _mm512_mul_ps(cast(self), cast(other));
        fn mul_add(self, factor: Self, addend: Self) =
            _mm512_fmadd_ps(cast(self), cast(factor), cast(addend));
    }
}
