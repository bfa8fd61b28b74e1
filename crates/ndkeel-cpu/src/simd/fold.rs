//! The loops over a contiguous row from which reductions and normalisations are made.
//!
//! All are inlined into a function that is compiled for a level. They take closures, which must be
//! inlined too. Their slices are checked once and then indexed without checks: over chunks the
//! compiler unrolls these loops or lays their lanes out badly, which costs short rows a quarter.
#![allow(unsafe_code)]

use super::map::LANES;
use crate::simd::cache::look_ahead;
use crate::simd::{Real, Simd, inlined};

/// Independent accumulators: four AVX2 vectors of float32, which hides the latency of an addition.
const WIDE: usize = 32;
const NARROW: usize = 8;

/// The lines that [`fold_interleaved`] reads together.
pub(crate) const INTERLEAVED: usize = WIDE / NARROW;

/// The terms that one set of accumulators takes. Its rounding error grows with this length.
pub(crate) const BLOCK: usize = 2048;

/// Joins `term` of each pair of elements, and prefetches `a` if it comes `FROM_MEMORY`. The order
/// depends on the length alone.
#[inline(always)]
pub(crate) fn fold<S: Simd, const FROM_MEMORY: bool, T: Copy, U: Copy, A: Copy>(
    (a, b): (&[T], &[U]),
    identity: A,
    term: impl Fn(T, U) -> A,
    join: impl Fn(A, A) -> A,
) -> A {
    let (len, b, mut narrow, mut at) = (a.len(), &b[..a.len()], [identity; NARROW], 0);
    // SAFETY: both have `len` elements, and every loop below stays under that.
    let term = inlined(
        #[inline(always)]
        |at: usize| unsafe { term(*a.as_ptr().add(at), *b.as_ptr().add(at)) },
    );
    if const { S::VECTORS } && len >= WIDE {
        let mut wide = [identity; WIDE];
        while at + WIDE <= len {
            if FROM_MEMORY {
                look_ahead(a.as_ptr().wrapping_add(at), WIDE);
            }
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

/// Joins `term` of each element, for a few lines of one length at once. One core draws half as much
/// again from memory when it reads several places far apart. The order depends on the length alone.
#[inline(always)]
pub(crate) fn fold_interleaved<T: Copy, A: Copy>(
    lines: [&[T]; INTERLEAVED],
    identity: A,
    term: impl Fn(T) -> A,
    join: impl Fn(A, A) -> A,
) -> [A; INTERLEAVED] {
    let (mut totals, whole) = ([[identity; NARROW]; INTERLEAVED], lines[0].len() / NARROW);
    let [a, b, c, d] = lines.map(|line| &line.as_chunks::<NARROW>().0[..whole]);
    let mut at = 0;
    while at < whole {
        let (mut sums, end) = ([[identity; NARROW]; INTERLEAVED], whole.min(at + BLOCK / WIDE));
        while at < end {
            for (sums, terms) in sums.iter_mut().zip([a[at], b[at], c[at], d[at]]) {
                for (sum, element) in sums.iter_mut().zip(terms) {
                    *sum = join(*sum, term(element));
                }
            }
            at += 1;
        }
        // Left to see these joins, the compiler halves the vectors of the loop above.
        let sums = std::hint::black_box(sums);
        for (total, &sum) in totals.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
            *total = join(*total, sum);
        }
    }
    let (totals, mut results) = (std::hint::black_box(totals), [identity; INTERLEAVED]);
    for ((result, lanes), line) in results.iter_mut().zip(totals).zip(lines) {
        let rest = line.as_chunks::<NARROW>().1.iter().fold(identity, |it, &x| join(it, term(x)));
        *result = join(pairwise(lanes, &join), rest);
    }
    results
}

#[inline(always)]
fn pairwise<A>([a, b, c, d, e, f, g, h]: [A; NARROW], join: impl Fn(A, A) -> A) -> A {
    join(join(join(a, e), join(b, f)), join(join(c, g), join(d, h)))
}

/// The sum of `term` of each element, in blocks whose sums are added in float64.
#[inline(always)]
pub(crate) fn sum<S: Simd, T: Real>(x: &[T], term: impl Fn(T) -> T) -> f64 {
    let (mut total, mut start) = (0.0, 0);
    while start < x.len() {
        let block = &x[start..x.len().min(start + BLOCK)];
        start += block.len();
        total += fold::<S, false, T, T, T>(
            (block, block),
            T::ZERO,
            #[inline(always)]
            |x, _| term(x),
            T::add,
        )
        .to_f64();
    }
    total
}

/// Writes `value` of the inputs' elements at each place of `out`, which has at least [`LANES`].
#[inline(always)]
pub(crate) fn fill<T: Real>(out: &mut [T], [a, b, c]: [&[T]; 3], value: impl Fn(T, T, T) -> T) {
    let (len, mut next) = (out.len(), 0);
    let (a, b, c, last) = (&a[..len], &b[..len], &c[..len], len.strict_sub(LANES));
    while next < len {
        // The last turn may overlap the one before it.
        let (at, mut turn) = (next.min(last), [T::ZERO; LANES]);
        // SAFETY: all four have `len` elements, and no turn reaches past that.
        unsafe {
            for (at, slot) in (at..).zip(&mut turn) {
                *slot = value(*a.as_ptr().add(at), *b.as_ptr().add(at), *c.as_ptr().add(at));
            }
            look_ahead(out.as_ptr().add(at), LANES);
            *out.as_mut_ptr().add(at).cast() = turn;
        }
        next += LANES;
    }
}
