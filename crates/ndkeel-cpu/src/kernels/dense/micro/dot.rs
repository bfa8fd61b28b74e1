//! Products with one row, whose other operand is contiguous along the sum.

use super::tile::Block;
use crate::kernels::dense::matrix::{Matrix, Panels};
use crate::simd::{Vector, first_lanes};

/// A block of one row whose right operand is not panels but one matrix with contiguous columns,
/// enough to fill whole panels. It transposes in registers, and so gives a tile's bits without a pass to pack.
pub(super) unsafe fn row_times_columns<V: Vector>(block: &Block) {
    let Block { left, right: Panels { first: right, .. }, columns, depth, sums, addend, .. } =
        *block;
    V::enter(
        #[inline(always)]
        || {
            for column in (0..columns).step_by(2 * V::LANES) {
                let mut pair = [V::zero(); 2];
                let starts = [0, V::LANES].map(|at| right.element::<V::Lane>(0, column + at));
                for first in (0..depth - depth % 4).step_by(4) {
                    for (sum, start) in pair.iter_mut().zip(starts) {
                        let terms = V::load_transposed(start.add(first), right.column);
                        for (index, term) in (first..).zip(terms) {
                            *sum = V::splat(*left.element(0, index)).mul_add(term, *sum);
                        }
                    }
                }
                for (mut sum, column) in pair.into_iter().zip([column, column + V::LANES]) {
                    for index in depth - depth % 4..depth {
                        let term = V::from_fn(|lane| *right.element(index, column + lane));
                        sum = V::splat(*left.element(0, index)).mul_add(term, sum);
                    }
                    if let Some(addend) = addend {
                        let from = addend.element(0, column);
                        sum = sum.add(if addend.column == 0 {
                            V::splat(*from)
                        } else {
                            V::load(from)
                        });
                    }
                    sum.store(sums.element(0, column));
                }
            }
        },
    );
}

/// Writes the dot product of `vector` with each of `matrix`'s rows, which are contiguous. Each
/// lane keeps a sum of its own, so the bits differ from a tile's: only the shape may choose this.
pub(super) unsafe fn dots<V: Vector>(
    matrix: &Matrix,
    [rows, len]: [usize; 2],
    vector: *const u8,
    results: *mut u8,
) {
    let (matrix, vector, results) = (*matrix, vector.cast::<V::Lane>(), results.cast::<V::Lane>());
    V::enter(
        #[inline(always)]
        || {
            let paired = len - len % (2 * V::LANES);
            for row in 0..rows {
                let terms = matrix.element::<V::Lane>(row, 0);
                let mut sums = [V::zero(); 2];
                for first in (0..paired).step_by(2 * V::LANES) {
                    for (sum, at) in sums.iter_mut().zip([first, first + V::LANES]) {
                        *sum = V::load(terms.add(at)).mul_add(V::load(vector.add(at)), *sum);
                    }
                }
                let mut sum = sums[0].add(sums[1]);
                for at in (paired..len).step_by(V::LANES) {
                    let mask = V::mask(first_lanes(V::LANES.min(len - at)));
                    let factor = V::load_masked(vector.add(at), mask);
                    sum = V::load_masked(terms.add(at), mask).mul_add(factor, sum);
                }
                *results.add(row) = sum.sum();
            }
        },
    );
}
