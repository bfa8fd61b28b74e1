//! The running softmax of attention. Each query is a column, so nothing is summed across lanes.

use super::matrix::Matrix;
use crate::math::exp_below_zero;
use crate::simd::{Level, Real, Simd, Vector, multiversion};

/// Rows are padded to a multiple of this, the most lanes of any level.
pub(super) const GROUP: usize = 16;

/// The loops for one precision. Pointers are to a value for each column.
#[derive(Clone, Copy)]
pub(super) struct Softmax {
    /// Raises each maximum to its column's, passing over NaN.
    pub raise: unsafe fn(Matrix, [usize; 2], *mut u8),
    /// Replaces each element by the exponential of its distance below its column's maximum, and
    /// adds that to the column's total.
    pub exponentiate: unsafe fn(Matrix, [usize; 2], *const u8, *mut u8),
    /// Multiplies each column by its factor.
    pub scale: unsafe fn(Matrix, [usize; 2], *const u8),
}

impl Softmax {
    pub(super) fn new<T: Real>(level: Level) -> Self {
        Self {
            raise: raise::<T>(level),
            exponentiate: exponentiate::<T>(level),
            scale: scale::<T>(level),
        }
    }
}

/// The columns that are worked on together.
const fn group<S: Simd>() -> usize {
    if S::F32::LANES == GROUP { GROUP } else { GROUP / 2 }
}

#[inline(always)]
unsafe fn load<S: Simd, T: Real>(from: *const T) -> [T; GROUP] {
    let mut lanes = [T::ZERO; GROUP];
    lanes.as_mut_ptr().copy_from_nonoverlapping(from, group::<S>());
    lanes
}

#[inline(always)]
unsafe fn store<S: Simd, T: Real>(lanes: [T; GROUP], to: *mut T) {
    to.copy_from_nonoverlapping(lanes.as_ptr(), group::<S>());
}

/// `combine` of each pair of lanes.
#[inline(always)]
fn zip<S: Simd, T: Real>(
    mut left: [T; GROUP],
    right: [T; GROUP],
    combine: impl Fn(T, T) -> T,
) -> [T; GROUP] {
    for lane in 0..group::<S>() {
        left[lane] = combine(left[lane], right[lane]);
    }
    left
}

multiversion! {
    unsafe fn raise<S, T: Real>(scores: Matrix, size: [usize; 2], maxima: *mut u8) {
        for column in (0..size[1]).step_by(group::<S>()) {
            let place = maxima.cast::<T>().add(column);
            let mut best = load::<S, T>(place);
            for row in 0..size[0] {
                best = zip::<S, T>(best, load::<S, T>(scores.element::<T>(row, 0).add(column)), T::at_least);
            }
            store::<S, T>(best, place);
        }
    }
}

multiversion! {
    unsafe fn exponentiate<S, T: Real>(scores: Matrix, size: [usize; 2], maxima: *const u8, totals: *mut u8) {
        for column in (0..size[1]).step_by(group::<S>()) {
            let (maxima, mut sums) = (load::<S, T>(maxima.cast::<T>().add(column)), [T::ZERO; GROUP]);
            for row in 0..size[0] {
                let place = scores.element::<T>(row, 0).add(column);
                let weights = zip::<S, T>(load::<S, T>(place), maxima, #[inline(always)] |score, maximum| {
                    exp_below_zero::<S, T>(score - maximum)
                });
                store::<S, T>(weights, place);
                sums = zip::<S, T>(sums, weights, T::add);
            }
            let totals = totals.cast::<T>().add(column);
            store::<S, T>(zip::<S, T>(load::<S, T>(totals), sums, T::add), totals);
        }
    }
}

multiversion! {
    unsafe fn scale<S, T: Real>(matrix: Matrix, size: [usize; 2], factors: *const u8) {
        for column in (0..size[1]).step_by(group::<S>()) {
            let factors = load::<S, T>(factors.cast::<T>().add(column));
            for row in 0..size[0] {
                let place = matrix.element::<T>(row, 0).add(column);
                store::<S, T>(zip::<S, T>(load::<S, T>(place), factors, T::mul), place);
            }
        }
    }
}
