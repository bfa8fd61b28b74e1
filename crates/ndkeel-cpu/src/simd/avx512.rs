//! Thirty-two registers of 512 bits.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

use std::arch::x86_64::*;

use half::{bf16, f16};

use super::avx2::Avx2;
use super::isa::Isa;
use super::target::Simd;
use super::vector::{Vector, first_lanes, methods};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx512;

impl Simd for Avx512 {
    const ISA: Isa = Isa::Avx512;
    const STREAMED: usize = 32;

    type Narrow = Avx2;
    type F32 = __m512;
    type F64 = __m512d;

    #[inline(always)]
    unsafe fn stream(to: *mut u8, from: *const u8) {
        Avx2::stream(to, from);
    }
}

#[target_feature(enable = "avx512f")]
fn enter<R>(work: impl FnOnce() -> R) -> R {
    work()
}

impl Vector for __m512 {
    type Lane = f32;
    type Mask = __mmask16;
    const LANES: usize = 16;
    const ACROSS: usize = 4;

    #[inline(always)]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        enter(work)
    }

    methods! {
        fn splat(value: f32) -> Self = _mm512_set1_ps(value);
        fn load(from: *const f32) -> Self = from.cast::<Self>().read_unaligned();
        fn store(self, to: *mut f32) = to.cast::<Self>().write_unaligned(self);
        fn add(self, other: Self) -> Self = _mm512_add_ps(self, other);
        fn mul_add(self, factor: Self, addend: Self) -> Self = _mm512_fmadd_ps(self, factor, addend);
        fn mask(bits: u32) -> __mmask16 = bits as __mmask16;
        fn load_masked(from: *const f32, mask: __mmask16) -> Self = _mm512_maskz_loadu_ps(mask, from);
        fn select(self, mask: __mmask16, other: Self) -> Self = _mm512_mask_blend_ps(mask, other, self);
        fn store_first(self, to: *mut f32, count: usize) =
            _mm512_mask_storeu_ps(to, first_lanes(count) as __mmask16, self);
        // The instruction gives its second operand when either is NaN.
        fn max(self, other: Self) -> Self =
            _mm512_mask_max_ps(self, _mm512_cmp_ps_mask::<_CMP_ORD_Q>(self, self), self, other);
        fn evens(self, next: Self) -> Self = _mm512_permutex2var_ps(
            self,
            _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30),
            next,
        );
        fn pair_sums(self, next: Self) -> Self = self.evens(next).add(_mm512_permutex2var_ps(
            self,
            _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31),
            next,
        ));
        fn load_f16(from: *const f16) -> Self = _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()));
        fn load_bf16(from: *const bf16) -> Self = _mm512_castsi512_ps(_mm512_slli_epi32::<16>(
            _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast())),
        ));
    }

    #[inline(always)]
    unsafe fn load_transposed(from: *const f32, stride: isize) -> [Self; 4] {
        let low = __m256::load_transposed(from, stride);
        let high = __m256::load_transposed(from.offset(8 * stride), stride);
        let mut columns = [Self::zero(); 4];
        for (index, column) in columns.iter_mut().enumerate() {
            let both = join(_mm256_castps_pd(low[index]), _mm256_castps_pd(high[index]));
            *column = _mm512_castpd_ps(both);
        }
        columns
    }
}

impl Vector for __m512d {
    type Lane = f64;
    type Mask = __mmask8;
    const LANES: usize = 8;
    const ACROSS: usize = 4;

    #[inline(always)]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        enter(work)
    }

    methods! {
        fn splat(value: f64) -> Self = _mm512_set1_pd(value);
        fn load(from: *const f64) -> Self = from.cast::<Self>().read_unaligned();
        fn store(self, to: *mut f64) = to.cast::<Self>().write_unaligned(self);
        fn add(self, other: Self) -> Self = _mm512_add_pd(self, other);
        fn mul_add(self, factor: Self, addend: Self) -> Self = _mm512_fmadd_pd(self, factor, addend);
        fn mask(bits: u32) -> __mmask8 = bits as __mmask8;
        fn load_masked(from: *const f64, mask: __mmask8) -> Self = _mm512_maskz_loadu_pd(mask, from);
        fn select(self, mask: __mmask8, other: Self) -> Self = _mm512_mask_blend_pd(mask, other, self);
        fn store_first(self, to: *mut f64, count: usize) =
            _mm512_mask_storeu_pd(to, first_lanes(count) as __mmask8, self);
    }

    #[inline(always)]
    unsafe fn load_transposed(from: *const f64, stride: isize) -> [Self; 4] {
        let [a, b, c, d] = __m256d::load_transposed(from, stride);
        let [e, f, g, h] = __m256d::load_transposed(from.offset(4 * stride), stride);
        [join(a, e), join(b, f), join(c, g), join(d, h)]
    }
}

#[inline(always)]
unsafe fn join(low: __m256d, high: __m256d) -> __m512d {
    _mm512_insertf64x4::<1>(_mm512_castpd256_pd512(low), high)
}
