//! Sixteen registers of 256 bits.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::cast;
use half::{bf16, f16};

use super::isa::Isa;
use super::target::{Simd, SortKey, Sorter};
use super::vector::{Vector, first_lanes, methods};

/// A register of float32 that every level of this architecture but the portable has.
pub(crate) type Register = __m256;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx2;

impl Simd for Avx2 {
    const ISA: Isa = Isa::Avx2;
    const STREAMED: usize = 32;

    type Narrow = Self;
    type F32 = __m256;
    type F64 = __m256d;

    #[inline(always)]
    fn widen_f16(from: [f16; 8]) -> Option<[f32; 8]> {
        // SAFETY: the level has F16C.
        Some(cast(unsafe { _mm256_cvtph_ps(cast(from)) }))
    }

    #[inline(always)]
    fn round_f16(from: [f32; 8]) -> Option<[f16; 8]> {
        // SAFETY: the level has F16C.
        Some(cast(unsafe { _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(from)) }))
    }

    fn sorter<K: SortKey>() -> Option<Sorter<K>> {
        Some(Sorter {
            // SAFETY: the level has AVX2 and POPCNT.
            partition: |from, to, pivot| unsafe { partition(from, to, pivot) },
            // SAFETY: the level has AVX2.
            network: |keys, to| unsafe { sort_few(keys, to) },
            few: NETWORK * lanes::<K>(),
        })
    }

    #[inline(always)]
    unsafe fn stream(to: *mut u8, from: *const u8) {
        _mm256_stream_si256(to.cast(), from.cast::<__m256i>().read_unaligned());
    }
}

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
        fn pair_sums(self, next: Self) -> Self = _mm256_castpd_ps(_mm256_permute4x64_pd::<0xD8>(
            _mm256_castps_pd(_mm256_hadd_ps(self, next)),
        ));
        fn interleave(self, other: Self) -> [Self; 2] = {
            let (low, high) = (_mm256_unpacklo_ps(self, other), _mm256_unpackhi_ps(self, other));
            [_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high)]
        };
        fn sum(self) -> f32 = {
            let four = _mm_add_ps(_mm256_castps256_ps128(self), _mm256_extractf128_ps::<1>(self));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        };
        fn load_f16(from: *const f16) -> Self = _mm256_cvtph_ps(_mm_loadu_si128(from.cast()));
        fn load_bf16(from: *const bf16) -> Self = _mm256_castsi256_ps(_mm256_slli_epi32::<16>(
            _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast())),
        ));
    }

    // Rust has no atomic vectors. The compiler cannot reason about a move in assembly, and x86 carries
    // one out as a relaxed access of each element: an aligned element is never torn.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn load_shared(from: *const f32, count: usize) -> Option<Self> {
        let lanes;
        if count >= Self::LANES {
            asm!("vmovups {}, [{}]", out(ymm_reg) lanes, in(reg) from,
                options(readonly, nostack, preserves_flags));
        } else {
            asm!("vmaskmovps {}, {}, [{}]", lateout(ymm_reg) lanes,
                in(ymm_reg) Self::mask(first_lanes(count)), in(reg) from,
                options(readonly, nostack, preserves_flags));
        }
        Some(lanes)
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn store_shared(self, to: *mut f32, count: usize) -> bool {
        if count >= Self::LANES {
            asm!("vmovups [{}], {}", in(reg) to, in(ymm_reg) self, options(nostack, preserves_flags));
        } else {
            asm!("vmaskmovps [{}], {}, {}", in(reg) to, in(ymm_reg) Self::mask(first_lanes(count)),
                in(ymm_reg) self, options(nostack, preserves_flags));
        }
        true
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

// Sorting. A key is one or two 32-bit words, and every shuffle is a permutation of words.

/// The words in a vector.
const WORDS: usize = 8;

/// The vectors that the largest network sorts: half of the registers.
const NETWORK: usize = 8;

/// For each mask of words, the order that puts those outside the mask first.
static ORDERS: [[u8; WORDS]; 256] = {
    let mut orders = [[0; WORDS]; 256];
    let mut entry = 0;
    while entry < 256 * WORDS {
        let (mask, word) = (entry / WORDS, entry % WORDS);
        let chosen_before = (mask & ((1 << word) - 1)).count_ones() as usize;
        let place = match mask >> word & 1 {
            0 => word - chosen_before,
            _ => WORDS - mask.count_ones() as usize + chosen_before,
        };
        orders[mask][place] = word as u8;
        entry += 1;
    }
    orders
};

const fn words<K>() -> usize {
    size_of::<K>() / 4
}

const fn lanes<K>() -> usize {
    WORDS / words::<K>()
}

#[target_feature(enable = "avx2")]
fn sort_few<K: SortKey>(keys: &mut [K], to: Option<&mut [K]>) {
    let mut vectors = [_mm256_setzero_si256(); NETWORK];
    let padded: &mut [K] = bytemuck::cast_slice_mut(&mut vectors);
    padded.fill(K::MAX);
    padded[..keys.len()].copy_from_slice(keys);
    match keys.len().div_ceil(lanes::<K>()) {
        0..=2 => network::<K, 2>(&mut vectors),
        3..=4 => network::<K, 4>(&mut vectors),
        _ => network::<K, NETWORK>(&mut vectors),
    }
    let sorted = &bytemuck::cast_slice(&vectors)[..keys.len()];
    to.unwrap_or(keys).copy_from_slice(sorted);
}

/// It goes from one buffer to the other, so it needs no branch on the data.
#[target_feature(enable = "avx2,popcnt")]
fn partition<K: SortKey>(from: &[K], to: &mut [K], pivot: K) -> usize {
    assert_eq!(from.len(), to.len());
    let (odd, whole) = from.split_at(from.len() % lanes::<K>());
    let (mut front, mut back) = (0, to.len());
    for &key in odd {
        (to[front], to[back - 1]) = (key, key);
        (front, back) = (front + usize::from(key <= pivot), back - usize::from(key > pivot));
    }
    let pivots = bytemuck::pod_read_unaligned(&bytemuck::cast_slice(&[pivot; WORDS])[..32]);
    for keys in whole.chunks_exact(lanes::<K>()) {
        // SAFETY: the gap between `front` and `back` is as long as the keys that are left, so it
        // is a whole number of vectors and at least one. Each store's surplus lands in that gap.
        unsafe {
            let keys = _mm256_loadu_si256(keys.as_ptr().cast());
            let above = _mm256_movemask_ps(_mm256_castsi256_ps(greater::<K>(keys, pivots))) as u8;
            let order =
                _mm256_cvtepu8_epi32(_mm_loadl_epi64(ORDERS[usize::from(above)].as_ptr().cast()));
            let split = _mm256_permutevar8x32_epi32(keys, order);
            _mm256_storeu_si256(to.as_mut_ptr().add(front).cast(), split);
            _mm256_storeu_si256(to.as_mut_ptr().add(back - lanes::<K>()).cast(), split);
            let above = above.count_ones() as usize / words::<K>();
            (front, back) = (front + lanes::<K>() - above, back - above);
        }
    }
    front
}

#[inline]
#[target_feature(enable = "avx2")]
fn greater<K: SortKey>(a: __m256i, b: __m256i) -> __m256i {
    if words::<K>() == 1 { _mm256_cmpgt_epi32(a, b) } else { _mm256_cmpgt_epi64(a, b) }
}

/// The lesser and the greater of each pair of lanes.
#[inline]
#[target_feature(enable = "avx2")]
fn ordered<K: SortKey>(a: __m256i, b: __m256i) -> (__m256i, __m256i) {
    if words::<K>() == 1 {
        return (_mm256_min_epi32(a, b), _mm256_max_epi32(a, b));
    }
    let swap = greater::<K>(a, b);
    (_mm256_blendv_epi8(a, b, swap), _mm256_blendv_epi8(b, a, swap))
}

/// Moves each word to the place whose number differs in the bits of `flip`.
#[inline]
#[target_feature(enable = "avx2")]
fn shuffled<K: SortKey>(vector: __m256i, flip: i32) -> __m256i {
    // The words of one key stay in order.
    let flip = _mm256_set1_epi32(flip & -(words::<K>() as i32));
    _mm256_permutevar8x32_epi32(
        vector,
        _mm256_xor_si256(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), flip),
    )
}

/// Orders the pairs of keys that [`shuffled`] exchanges. `UPPER` marks the later word of each pair.
#[inline]
#[target_feature(enable = "avx2")]
fn exchange<K: SortKey, const FLIP: i32, const UPPER: i32>(vector: __m256i) -> __m256i {
    if FLIP < words::<K>() as i32 {
        return vector;
    }
    let (low, high) = ordered::<K>(vector, shuffled::<K>(vector, FLIP));
    _mm256_blend_epi32::<UPPER>(low, high)
}

/// Batcher's bitonic sort of the first `N` vectors.
#[target_feature(enable = "avx2")]
fn network<K: SortKey, const N: usize>(vectors: &mut [__m256i; NETWORK]) {
    let mut v = [_mm256_setzero_si256(); N];
    v.copy_from_slice(&vectors[..N]);
    for v in &mut v {
        *v = exchange::<K, 1, 0xaa>(exchange::<K, 3, 0xcc>(exchange::<K, 1, 0xaa>(*v)));
        *v = exchange::<K, 1, 0xaa>(exchange::<K, 2, 0xcc>(exchange::<K, 7, 0xf0>(*v)));
    }
    merge::<K, N, 2>(&mut v);
    merge::<K, N, 4>(&mut v);
    merge::<K, N, 8>(&mut v);
    vectors[..N].copy_from_slice(&v);
}

/// Merges sorted runs of `RUN / 2` vectors into runs of `RUN`.
#[inline]
#[target_feature(enable = "avx2")]
fn merge<K: SortKey, const N: usize, const RUN: usize>(v: &mut [__m256i; N]) {
    if RUN > N {
        return;
    }
    // Each key meets its mirror image. The upper halves come out reversed, which later steps allow.
    let before = *v;
    for pair in 0..N / 2 {
        let low = pair / (RUN / 2) * RUN + pair % (RUN / 2);
        (v[low], v[low + RUN / 2]) =
            ordered::<K>(before[low], shuffled::<K>(before[low ^ (RUN - 1)], 7));
    }
    for gap in [2, 1] {
        for pair in 0..if 4 * gap <= RUN { N / 2 } else { 0 } {
            let low = pair / gap * 2 * gap + pair % gap;
            (v[low], v[low + gap]) = ordered::<K>(v[low], v[low + gap]);
        }
    }
    for v in v {
        *v = exchange::<K, 1, 0xaa>(exchange::<K, 2, 0xcc>(exchange::<K, 4, 0xf0>(*v)));
    }
}
