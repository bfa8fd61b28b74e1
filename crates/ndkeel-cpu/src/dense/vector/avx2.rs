//! Sixteen registers of 256 bits.

use std::arch::x86_64::*;

use super::{Vector, bf16, f16, methods};

#[target_feature(enable = "avx2,fma,f16c")]
fn enter<R>(work: impl FnOnce() -> R) -> R {
    work()
}

impl Vector for __m256 {
    type Lane = f32;
    type Mask = __m256i;
    const LANES: usize = 8;
    const ACROSS: usize = 2;

    #[inline(always)]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        enter(work)
    }

    methods! {
        fn splat(value: f32) -> Self = _mm256_set1_ps(value);
        fn load(from: *const f32) -> Self = from.cast::<Self>().read_unaligned();
        fn store(self, to: *mut f32) = to.cast::<Self>().write_unaligned(self);
        fn add(self, other: Self) -> Self = _mm256_add_ps(self, other);
        fn mul_add(self, factor: Self, addend: Self) -> Self = _mm256_fmadd_ps(self, factor, addend);
        // Only the top bit of a lane counts.
        fn mask(bits: u32) -> __m256i = _mm256_sllv_epi32(
            _mm256_set1_epi32(bits as i32),
            _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24),
        );
        fn load_masked(from: *const f32, mask: __m256i) -> Self = _mm256_maskload_ps(from, mask);
        fn select(self, mask: __m256i, other: Self) -> Self =
            _mm256_blendv_ps(other, self, _mm256_castsi256_ps(mask));
        // A comparison that holds gives all ones, which is a NaN.
        fn max(self, other: Self) -> Self =
            _mm256_or_ps(_mm256_max_ps(self, other), _mm256_cmp_ps::<_CMP_UNORD_Q>(self, other));
        fn evens(self, next: Self) -> Self = _mm256_castpd_ps(_mm256_permute4x64_pd::<0xD8>(
            _mm256_castps_pd(_mm256_shuffle_ps::<0x88>(self, next)),
        ));
        fn interleave(self, other: Self) -> [Self; 2] = {
            let (low, high) = (_mm256_unpacklo_ps(self, other), _mm256_unpackhi_ps(self, other));
            [_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high)]
        };
        fn load_f16(from: *const f16) -> Self = _mm256_cvtph_ps(_mm_loadu_si128(from.cast()));
        fn load_bf16(from: *const bf16) -> Self = _mm256_castsi256_ps(_mm256_slli_epi32::<16>(
            _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast())),
        ));
    }

    #[inline(always)]
    unsafe fn load_transposed(from: *const f32, stride: isize) -> [Self; 4] {
        // Rows four apart share a register, so no shuffle has to cross its middle.
        let mut rows = [Self::zero(); 4];
        for (index, row) in (0..).zip(&mut rows) {
            let low = from.offset(index * stride);
            *row = _mm256_loadu2_m128(low.offset(4 * stride), low);
        }
        let [a, b, c, d] = rows;
        let (ab, cd) = (_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d));
        let (ab_high, cd_high) = (_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d));
        [
            _mm256_shuffle_ps::<0x44>(ab, cd),
            _mm256_shuffle_ps::<0xEE>(ab, cd),
            _mm256_shuffle_ps::<0x44>(ab_high, cd_high),
            _mm256_shuffle_ps::<0xEE>(ab_high, cd_high),
        ]
    }
}

impl Vector for __m256d {
    type Lane = f64;
    type Mask = __m256i;
    const LANES: usize = 4;
    const ACROSS: usize = 2;

    #[inline(always)]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        enter(work)
    }

    methods! {
        fn splat(value: f64) -> Self = _mm256_set1_pd(value);
        fn load(from: *const f64) -> Self = from.cast::<Self>().read_unaligned();
        fn store(self, to: *mut f64) = to.cast::<Self>().write_unaligned(self);
        fn add(self, other: Self) -> Self = _mm256_add_pd(self, other);
        fn mul_add(self, factor: Self, addend: Self) -> Self = _mm256_fmadd_pd(self, factor, addend);
        fn mask(bits: u32) -> __m256i =
            _mm256_sllv_epi64(_mm256_set1_epi64x(bits.into()), _mm256_setr_epi64x(63, 62, 61, 60));
        fn load_masked(from: *const f64, mask: __m256i) -> Self = _mm256_maskload_pd(from, mask);
        fn select(self, mask: __m256i, other: Self) -> Self =
            _mm256_blendv_pd(other, self, _mm256_castsi256_pd(mask));
    }

    #[inline(always)]
    unsafe fn load_transposed(from: *const f64, stride: isize) -> [Self; 4] {
        let mut columns = [Self::zero(); 4];
        for column in [0, 2] {
            let top = from.add(column);
            let even = _mm256_loadu2_m128d(top.offset(2 * stride), top);
            let odd = _mm256_loadu2_m128d(top.offset(3 * stride), top.offset(stride));
            columns[column] = _mm256_unpacklo_pd(even, odd);
            columns[column + 1] = _mm256_unpackhi_pd(even, odd);
        }
        columns
    }
}
