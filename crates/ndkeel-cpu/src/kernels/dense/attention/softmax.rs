//! The running softmax of attention. Each query is a column, so nothing is summed across lanes.

use crate::math::exp_below_zero;
use crate::simd::{Level, Real, Vector, multiversion};

/// Rows are padded to a multiple of this, the most lanes of any level.
pub(super) const GROUP: usize = 16;

/// The columns that are in use are a multiple of this.
pub(super) const HALF: usize = GROUP / 2;

/// The loops for one precision. Each takes whole rows that lie a pitch apart, and a number for each of
/// their first columns.
#[derive(Clone, Copy)]
pub(super) struct Softmax<T> {
    /// Raises each maximum to its column's, passing over NaN.
    pub raise: fn(&mut [T], usize, &mut [T]),
    /// Replaces each element by the exponential of its distance below its column's maximum, and
    /// adds that to the column's total.
    pub exponentiate: fn(&mut [T], usize, &[T], &mut [T]),
    /// Multiplies each column by its factor.
    pub scale: fn(&mut [T], usize, &[T]),
}

impl<T: Real> Softmax<T> {
    pub(super) fn new(level: Level) -> Self {
        Self {
            raise: raise::<T>(level),
            exponentiate: exponentiate::<T>(level),
            scale: scale::<T>(level),
        }
    }
}

/// Calls `visit` with `N` columns of each row. Unlike `chunks`, this does not divide.
#[inline(always)]
fn each_row<T, const N: usize>(
    rows: &mut [T],
    column: usize,
    pitch: usize,
    mut visit: impl FnMut(&mut [T; N]),
) {
    let (mut at, end) = (column, rows.len().saturating_sub(N - 1));
    while at < end {
        visit(rows[at..].first_chunk_mut().expect("it ends within the rows"));
        at += pitch;
    }
}

/// Stores `combine` of each pair of lanes in the first.
#[inline(always)]
fn update<T: Real, const N: usize>(left: &mut [T; N], right: [T; N], combine: impl Fn(T, T) -> T) {
    let mut lanes = *left;
    for lane in 0..N {
        lanes[lane] = combine(lanes[lane], right[lane]);
    }
    *left = lanes;
}

multiversion! {
    fn raise<S, T: Real>(scores: &mut [T], pitch: usize, maxima: &mut [T]) {
        #[inline(always)]
        fn some<T: Real, const N: usize>(scores: &mut [T], column: usize, pitch: usize, maxima: &mut [T]) {
            for (n, place) in maxima.as_chunks_mut::<N>().0.iter_mut().enumerate() {
                let mut best = *place;
                each_row(scores, column + n * N, pitch, |row| update(&mut best, *row, T::at_least));
                *place = best;
            }
        }
        let (wide, rest) = maxima.split_at_mut(maxima.len() / GROUP * GROUP);
        some::<T, GROUP>(scores, 0, pitch, wide);
        some::<T, HALF>(scores, wide.len(), pitch, rest);
    }
}

multiversion! {
    fn exponentiate<S, T: Real>(scores: &mut [T], pitch: usize, maxima: &[T], totals: &mut [T]) {
        #[inline(always)]
        fn all<S: Simd, T: Real, const N: usize>(scores: &mut [T], pitch: usize, maxima: &[T], totals: &mut [T]) {
            let columns = maxima.as_chunks::<N>().0.iter().zip(totals.as_chunks_mut::<N>().0);
            for (n, (&maxima, totals)) in columns.enumerate() {
                let mut sums = [T::ZERO; N];
                each_row(scores, n * N, pitch, #[inline(always)] |row| {
                    update(row, maxima, #[inline(always)] |score, maximum| exp_below_zero::<S, T>(score - maximum));
                    update(&mut sums, *row, T::add);
                });
                update(totals, sums, T::add);
            }
        }
        // One vector at a time, since its constants take the other registers.
        if const { S::F32::LANES == GROUP } && maxima.len().is_multiple_of(GROUP) {
            all::<S, T, GROUP>(scores, pitch, maxima, totals);
        } else {
            all::<S, T, HALF>(scores, pitch, maxima, totals);
        }
    }
}

multiversion! {
    fn scale<S, T: Real>(matrix: &mut [T], pitch: usize, factors: &[T]) {
        let (wide, rest) = factors.as_chunks::<GROUP>();
        for (n, &factors) in wide.iter().enumerate() {
            each_row(matrix, n * GROUP, pitch, |row| update(row, factors, T::mul));
        }
        if let Some(&factors) = rest.first_chunk::<HALF>() {
            each_row(matrix, wide.len() * GROUP, pitch, |row| update(row, factors, T::mul));
        }
    }
}
