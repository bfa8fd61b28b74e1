//! The two loops over a contiguous row from which reductions and normalisations are made.
//!
//! Both are inlined into a function that is compiled for a level. They take closures, which must be
//! inlined too.
#![allow(unsafe_code)]

use crate::isa::{Isa, Simd};
use crate::lanes::LANES;
use crate::real::Real;

/// Independent accumulators: four AVX2 vectors of float32, which hides the latency of an addition.
const WIDE: usize = 32;
const NARROW: usize = 8;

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
    let mut narrow = [identity; NARROW];
    let mut at = 0;
    if const { !matches!(S::ISA, Isa::Portable) } && len >= WIDE {
        let mut wide = [identity; WIDE];
        while at + WIDE <= len {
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
    let [a, b, c, d, e, f, g, h] = std::hint::black_box(narrow);
    join(join(join(join(a, e), join(b, f)), join(join(c, g), join(d, h))), rest)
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
        // SAFETY: no turn reaches past `len`.
        unsafe { *out.add(at).cast() = turn };
        next += LANES;
    }
}
