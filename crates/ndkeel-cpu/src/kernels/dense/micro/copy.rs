//! Copies a matrix of any strides into panels or rows, in the type of the sums.

use crate::kernels::dense::matrix::{Matrix, Panels};
use crate::simd::cache::{LINE, prefetch_line};
use crate::simd::{MAX_LANES, Stored, Vector, first_lanes};

/// A run this short has ended before a prefetcher locks on to it.
const SHORT_RUN_BYTES: usize = 512;

/// Copies `rows` by `columns` elements.
pub(super) unsafe fn copy<V: Vector, S: Stored<V>>(
    from: &Matrix,
    [rows, columns]: [usize; 2],
    to: &Panels,
) {
    let (from, to) = (*from, *to);
    let target = |row: usize, column| {
        to.column::<V::Lane>(column, V::PANEL).offset(row as isize * to.first.row)
    };
    V::enter(
        #[inline(always)]
        || {
            let whole = columns - columns % V::LANES;
            // The corner that vectors cover.
            let mut done = [0, 0];
            if from.column == 1 {
                let mask = V::mask(first_lanes(columns - whole));
                for row in 0..rows {
                    let source = from.element::<S>(row, 0);
                    for column in (0..whole).step_by(V::LANES) {
                        S::load(source.add(column)).store(target(row, column));
                    }
                    if S::NATIVE && whole < columns {
                        V::load_masked(source.add(whole).cast(), mask)
                            .store_first(target(row, whole), columns - whole);
                    }
                }
                done = [rows, if S::NATIVE { columns } else { whole }];
            } else if const { V::TUNED } && from.row == 1 {
                let step = if S::NATIVE { 4 } else { V::LANES.max(4) };
                done = [rows - rows % step, whole];
                for column in (0..whole).step_by(V::LANES) {
                    // Short runs far apart: the hardware does not see the next ones coming.
                    if rows * size_of::<S>() <= SHORT_RUN_BYTES {
                        for later in column + 2 * V::LANES..columns.min(column + 3 * V::LANES) {
                            for row in
                                (0..rows + LINE / size_of::<S>() - 1).step_by(LINE / size_of::<S>())
                            {
                                prefetch_line(from.element::<S>(row.min(rows - 1), later));
                            }
                        }
                    }
                    for row in (0..done[0]).step_by(step) {
                        let source = from.element::<S>(row, column);
                        transpose::<V, S>(source, from.column, target(row, column), to.first.row);
                    }
                }
            }
            for row in if done[1] == columns { done[0] } else { 0 }..rows {
                for column in if row < done[0] { done[1] } else { 0 }..columns {
                    *target(row, column) = (*from.element::<S>(row, column)).widen();
                }
            }
        },
    );
}

/// Turns `LANES` runs into rows. A run has four elements, or `LANES` if they need widening.
#[inline(always)]
unsafe fn transpose<V: Vector, S: Stored<V>>(
    from: *const S,
    stride: isize,
    to: *mut V::Lane,
    pitch: isize,
) {
    let mut widened = [V::zero(); MAX_LANES];
    let (mut source, mut apart, mut rows) = (from.cast::<V::Lane>(), stride, 4);
    if !S::NATIVE {
        for (run, slot) in (0..).zip(&mut widened[..V::LANES]) {
            *slot = S::load(from.offset(run * stride));
        }
        (source, apart, rows) = (widened.as_ptr().cast(), V::LANES as isize, V::LANES as isize);
    }
    for first in (0..rows).step_by(4) {
        for (row, vector) in (first..).zip(V::load_transposed(source.offset(first), apart)) {
            vector.store(to.offset(row * pitch));
        }
    }
}
