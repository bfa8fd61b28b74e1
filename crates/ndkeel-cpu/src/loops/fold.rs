//! The loops over a contiguous row from which reductions and normalisations are made.
//!
//! All are inlined into a function that is compiled for a level. They take closures, which must be
//! inlined too.
#![allow(unsafe_code)]

use super::map::LANES;
use crate::simd::cache::look_ahead;
use crate::simd::{Real, Simd};

/// Independent accumulators: four AVX2 vectors of float32, which hides the latency of an addition.
const WIDE: usize = 32;
const NARROW: usize = 8;

/// The lines that [`fold_interleaved`] reads together.
pub(crate) const INTERLEAVED: usize = WIDE / NARROW;

/// The terms that one set of accumulators takes. Its rounding error grows with this length.
pub(crate) const BLOCK: usize = 2048;

/// Joins `term(0..len)`. The order depends on `len` alone.
#[inline(always)]
pub(crate) fn fold<S: Simd, A: Copy>(
    len: usize,
    identity: A,
    term: impl Fn(usize) -> A,
    join: impl Fn(A, A) -> A,
) -> A {
    fold_reading::<S, A, ()>(std::ptr::null(), len, identity, term, join)
}

/// [`fold`], for terms that come from memory at `source`, which it prefetches.
#[inline(always)]
pub(crate) fn fold_reading<S: Simd, A: Copy, T>(
    source: *const T,
    len: usize,
    identity: A,
    term: impl Fn(usize) -> A,
    join: impl Fn(A, A) -> A,
) -> A {
    let mut narrow = [identity; NARROW];
    let mut at = 0;
    if const { S::VECTORS } && len >= WIDE {
        let mut wide = [identity; WIDE];
        while at + WIDE <= len {
            look_ahead(source.wrapping_add(at), WIDE);
            for (lane, sum) in wide.iter_mut().enumerate() {
                *sum = join(*sum, term(at + lane));
            }
            at += WIDE;
        }
        for (lane, sum) in narrow.iter_mut().enumerate() {
            let half = |start: usize| join(wide[start + lane], wide[start + lane + NARROW]);
            *sum = join(half(0), half(2 * NARROW));
        }
    }
    while at + NARROW <= len {
        for (lane, sum) in narrow.iter_mut().enumerate() {
            *sum = join(*sum, term(at + lane));
        }
        at += NARROW;
    }
    let mut rest = identity;
    for at in (at..len).take(NARROW - 1) {
        rest = join(rest, term(at));
    }
    // Left to see the last joins, the compiler lays the loops above out in pairs to suit them.
    join(pairwise(std::hint::black_box(narrow), &join), rest)
}

/// Joins `term(line, 0..len)` for each of a few lines at once. One core draws half as much again
/// from memory when it reads several places far apart. The order depends on `len` alone.
#[inline(always)]
pub(crate) fn fold_interleaved<A: Copy>(
    len: usize,
    identity: A,
    term: impl Fn(usize, usize) -> A,
    join: impl Fn(A, A) -> A,
) -> [A; INTERLEAVED] {
    let (mut totals, whole) = ([identity; INTERLEAVED * NARROW], len - len % NARROW);
    let mut at = 0;
    while at < whole {
        let (mut sums, end) =
            ([identity; INTERLEAVED * NARROW], whole.min(at + BLOCK / INTERLEAVED));
        while at < end {
            for (n, sum) in sums.iter_mut().enumerate() {
                *sum = join(*sum, term(n / NARROW, at + n % NARROW));
            }
            at += NARROW;
        }
        for (total, sum) in totals.iter_mut().zip(sums) {
            *total = join(*total, sum);
        }
    }
    let (totals, mut results) = (std::hint::black_box(totals), [identity; INTERLEAVED]);
    for (line, (result, lanes)) in results.iter_mut().zip(totals.as_chunks().0).enumerate() {
        let rest = (whole..len).take(NARROW - 1).fold(identity, |it, at| join(it, term(line, at)));
        *result = join(pairwise(*lanes, &join), rest);
    }
    results
}

#[inline(always)]
fn pairwise<A>([a, b, c, d, e, f, g, h]: [A; NARROW], join: impl Fn(A, A) -> A) -> A {
    join(join(join(a, e), join(b, f)), join(join(c, g), join(d, h)))
}

/// The sum of `term(0..len)`, in blocks whose sums are added in float64.
#[inline(always)]
pub(crate) fn sum<S: Simd, T: Real>(len: usize, term: impl Fn(usize) -> T) -> f64 {
    let (mut total, mut start) = (0.0, 0);
    while start < len {
        let len = BLOCK.min(len - start);
        total += fold::<S, T>(
            len,
            T::ZERO,
            #[inline(always)]
            |at| term(start + at),
            T::add,
        )
        .to_f64();
        start += len;
    }
    total
}

/// Writes `value(0..len)` to `out`. Some values are computed twice, so they may not depend on it.
///
/// # Safety
///
/// `out` is valid for `len` elements, and `len` is at least [`LANES`].
#[inline(always)]
pub(crate) unsafe fn fill<T: Real>(out: *mut T, len: usize, value: impl Fn(usize) -> T) {
    let mut next = 0;
    while next < len {
        // The last turn may overlap the one before it.
        let (at, mut turn) = (next.min(len - LANES), [T::ZERO; LANES]);
        for (lane, slot) in turn.iter_mut().enumerate() {
            *slot = value(at + lane);
        }
        look_ahead(out.wrapping_add(at), LANES);
        // SAFETY: no turn reaches past `len`.
        unsafe { *out.add(at).cast() = turn };
        next += LANES;
    }
}
