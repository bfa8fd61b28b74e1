//! A quicksort that partitions a vector at a time, and ends in a sorting network.
//!
//! Each partition goes from one buffer to the other, so it needs no branch on the data. A key is
//! one or two 32-bit words, and every shuffle is a permutation of words.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use super::Key;
use crate::isa::{Isa, Level};

/// The words in a vector.
const WORDS: usize = 8;

/// The vectors that the largest network sorts: half of the registers.
const NETWORK: usize = 8;

/// So few keys are sorted by exchanging neighbours before they could be padded to a network.
const FEW: usize = 5;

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

/// A signed integer of 32 or 64 bits.
pub(super) trait Lane: Key {
    const MAX: Self;
    const WORDS: usize = size_of::<Self>() / 4;
    const LANES: usize = WORDS / Self::WORDS;

    fn predecessor(self) -> Option<Self>;
}

impl Lane for i32 {
    const MAX: Self = Self::MAX;

    fn predecessor(self) -> Option<Self> {
        self.checked_sub(1)
    }
}

impl Lane for i64 {
    const MAX: Self = Self::MAX;

    fn predecessor(self) -> Option<Self> {
        self.checked_sub(1)
    }
}

pub(super) fn sort<K: Lane>(level: Level, keys: &mut [K], spare: &mut [K]) {
    if keys.len() <= FEW {
        for at in (1..keys.len()).rev().flat_map(|end| 0..end) {
            (keys[at], keys[at + 1]) = (keys[at].min(keys[at + 1]), keys[at].max(keys[at + 1]));
        }
        return;
    }
    if level.isa() == Isa::Portable {
        return keys.sort_unstable();
    }
    let patience = 2 * keys.len().ilog2();
    // SAFETY: the other levels have AVX2, and every processor with that has POPCNT.
    unsafe { quicksort(keys, &mut spare[..keys.len()], true, patience) }
}

/// Sorts `keys` into themselves if `home`, else into `other`, which is as long. After `patience`
/// levels the pivots have been bad, and the standard sort takes over.
#[target_feature(enable = "avx2,popcnt")]
fn quicksort<K: Lane>(keys: &mut [K], other: &mut [K], home: bool, patience: u32) {
    if keys.len() <= NETWORK * K::LANES {
        let mut vectors = [_mm256_setzero_si256(); NETWORK];
        let padded: &mut [K] = bytemuck::cast_slice_mut(&mut vectors);
        padded.fill(K::MAX);
        padded[..keys.len()].copy_from_slice(keys);
        match keys.len().div_ceil(K::LANES) {
            0..=2 => network::<K, 2>(&mut vectors),
            3..=4 => network::<K, 4>(&mut vectors),
            _ => network::<K, NETWORK>(&mut vectors),
        }
        let sorted = &bytemuck::cast_slice(&vectors)[..keys.len()];
        return (if home { keys } else { other }).copy_from_slice(sorted);
    }
    if patience == 0 {
        keys.sort_unstable();
        return if !home {
            other.copy_from_slice(keys)
        };
    }

    let pivot = ninther(keys);
    let mut split = partition(keys, other, pivot);
    // If the pivot is the greatest key, its equals go to the end and are in their places.
    let settled = split == keys.len();
    if settled {
        split = pivot.predecessor().map_or(0, |below| partition(keys, other, below));
    }
    let ((low, high), (low_other, high_other)) =
        (other.split_at_mut(split), keys.split_at_mut(split));
    quicksort(low, low_other, !home, patience - 1);
    match (settled, home) {
        (false, _) => quicksort(high, high_other, !home, patience - 1),
        (true, true) => high_other.fill(pivot),
        (true, false) => high.fill(pivot),
    }
}

/// The median of the medians of three sets of three keys.
#[inline(always)]
fn ninther<K: Lane>(keys: &[K]) -> K {
    let median = |a: K, b: K, c: K| a.min(b).max(a.max(b).min(c));
    let sample = |n: usize| keys[n * (keys.len() / 9) + 1];
    let third = |n: usize| median(sample(n), sample(n + 1), sample(n + 2));
    median(third(0), third(3), third(6))
}

/// Copies the keys up to `pivot` to the front of `to`, and the rest to its back. Returns how many
/// are in front.
#[target_feature(enable = "avx2,popcnt")]
fn partition<K: Lane>(from: &[K], to: &mut [K], pivot: K) -> usize {
    assert_eq!(from.len(), to.len());
    let (odd, whole) = from.split_at(from.len() % K::LANES);
    let (mut front, mut back) = (0, to.len());
    for &key in odd {
        (to[front], to[back - 1]) = (key, key);
        (front, back) = (front + usize::from(key <= pivot), back - usize::from(key > pivot));
    }
    let pivots = bytemuck::pod_read_unaligned(&bytemuck::cast_slice(&[pivot; WORDS])[..32]);
    for keys in whole.chunks_exact(K::LANES) {
        // SAFETY: the gap between `front` and `back` is as long as the keys that are left, so it
        // is a whole number of vectors and at least one. Each store's surplus lands in that gap.
        unsafe {
            let keys = _mm256_loadu_si256(keys.as_ptr().cast());
            let above = _mm256_movemask_ps(_mm256_castsi256_ps(greater::<K>(keys, pivots))) as u8;
            let order =
                _mm256_cvtepu8_epi32(_mm_loadl_epi64(ORDERS[usize::from(above)].as_ptr().cast()));
            let split = _mm256_permutevar8x32_epi32(keys, order);
            _mm256_storeu_si256(to.as_mut_ptr().add(front).cast(), split);
            _mm256_storeu_si256(to.as_mut_ptr().add(back - K::LANES).cast(), split);
            let above = above.count_ones() as usize / K::WORDS;
            (front, back) = (front + K::LANES - above, back - above);
        }
    }
    front
}

#[inline]
#[target_feature(enable = "avx2")]
fn greater<K: Lane>(a: __m256i, b: __m256i) -> __m256i {
    if K::WORDS == 1 { _mm256_cmpgt_epi32(a, b) } else { _mm256_cmpgt_epi64(a, b) }
}

/// The lesser and the greater of each pair of lanes.
#[inline]
#[target_feature(enable = "avx2")]
fn ordered<K: Lane>(a: __m256i, b: __m256i) -> (__m256i, __m256i) {
    if K::WORDS == 1 {
        return (_mm256_min_epi32(a, b), _mm256_max_epi32(a, b));
    }
    let swap = greater::<K>(a, b);
    (_mm256_blendv_epi8(a, b, swap), _mm256_blendv_epi8(b, a, swap))
}

/// Moves each word to the place whose number differs in the bits of `flip`.
#[inline]
#[target_feature(enable = "avx2")]
fn shuffled<K: Lane>(vector: __m256i, flip: i32) -> __m256i {
    // The words of one key stay in order.
    let flip = _mm256_set1_epi32(flip & -(K::WORDS as i32));
    _mm256_permutevar8x32_epi32(
        vector,
        _mm256_xor_si256(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), flip),
    )
}

/// Orders the pairs of keys that [`shuffled`] exchanges. `UPPER` marks the later word of each pair.
#[inline]
#[target_feature(enable = "avx2")]
fn exchange<K: Lane, const FLIP: i32, const UPPER: i32>(vector: __m256i) -> __m256i {
    if FLIP < K::WORDS as i32 {
        return vector;
    }
    let (low, high) = ordered::<K>(vector, shuffled::<K>(vector, FLIP));
    _mm256_blend_epi32::<UPPER>(low, high)
}

/// Batcher's bitonic sort of the first `N` vectors.
#[target_feature(enable = "avx2")]
fn network<K: Lane, const N: usize>(vectors: &mut [__m256i; NETWORK]) {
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
fn merge<K: Lane, const N: usize, const RUN: usize>(v: &mut [__m256i; N]) {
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
