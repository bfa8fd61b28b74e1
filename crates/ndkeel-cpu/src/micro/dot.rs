//! Products with one row, whose other operand is contiguous along the sum.

use super::Routines;
use super::panels::RawPanels;
use super::tile::{Addend, Block};
use crate::memory::tile::{Tile, TileMut};
use crate::simd::{Vector, first_lanes};

pub(super) type Loop = unsafe fn([*const u8; 2], usize, *mut u8);

impl Routines {
    /// [`multiply`](Self::multiply) for one row, by contiguous columns that fill whole panels. It
    /// transposes in registers, and so gives a tile's bits without a pass to pack.
    pub(crate) fn multiply_row(
        &self,
        left: Tile<'_>,
        right: Tile<'_>,
        addend: Addend<'_>,
        sums: TileMut<'_>,
    ) {
        let raw = RawPanels { first: right.strided(), step: 0 };
        let block = Block::new(self, left, raw, addend, &sums);
        assert!(self.can_load(right.transposed()) && right.shape() == [block.depth, block.columns]);
        assert!(block.rows == 1 && block.columns.is_multiple_of(self.panel));
        // SAFETY: all four have been checked against each other.
        unsafe { (self.row_times_columns)(&block) };
    }

    /// The dot product of two contiguous rows. Each lane keeps a sum of its own, so the bits differ
    /// from a tile's: only the shape may choose this.
    #[inline]
    pub(crate) fn dot(&self, rows: [Tile<'_>; 2], to: TileMut<'_>) {
        let (len, to) = (rows[0].columns(), to.view());
        assert!(rows.iter().all(|&row| self.can_load(row) && row.shape() == [1, len]));
        assert!(self.can_load(to) && to.shape() == [1, 1]);
        let rows = rows.map(|row| row.strided().start.cast_const());
        // SAFETY: all three have been checked.
        unsafe { (self.dot)(rows, len, to.strided().start) };
    }
}

pub(super) unsafe fn row_times_columns<V: Vector>(block: &Block<'_>) {
    let Block { left, right: RawPanels { first: right, .. }, columns, depth, sums, addend, .. } =
        *block;
    V::enter(
        #[inline(always)]
        || {
            for column in (0..columns).step_by(2 * V::LANES) {
                let mut pair = [V::zero(); 2];
                let starts = [0, V::LANES].map(|at| right.at::<V::Lane>(0, column + at));
                for first in (0..depth - depth % 4).step_by(4) {
                    for (sum, start) in pair.iter_mut().zip(starts) {
                        let terms = V::load_transposed(start.add(first), right.across);
                        for (index, term) in (first..).zip(terms) {
                            *sum = V::splat(*left.at(0, index)).mul_add(term, *sum);
                        }
                    }
                }
                for (mut sum, column) in pair.into_iter().zip([column, column + V::LANES]) {
                    for index in depth - depth % 4..depth {
                        let term = V::from_fn(|lane| *right.at(index, column + lane));
                        sum = V::splat(*left.at(0, index)).mul_add(term, sum);
                    }
                    if let Some(addend) = addend {
                        let from = addend.at(0, column);
                        sum = sum.add(if addend.across == 0 {
                            V::splat(*from)
                        } else {
                            V::load(from)
                        });
                    }
                    sum.store(sums.at(0, column));
                }
            }
        },
    );
}

pub(super) unsafe fn dot<V: Vector>(rows: [*const u8; 2], len: usize, to: *mut u8) {
    let [left, right] = rows.map(<*const u8>::cast::<V::Lane>);
    V::enter(
        #[inline(always)]
        || {
            let (paired, mut sums) = (len - len % (2 * V::LANES), [V::zero(); 2]);
            for first in (0..paired).step_by(2 * V::LANES) {
                for (sum, at) in sums.iter_mut().zip([first, first + V::LANES]) {
                    *sum = V::load(left.add(at)).mul_add(V::load(right.add(at)), *sum);
                }
            }
            let mut sum = sums[0].add(sums[1]);
            for at in (paired..len).step_by(V::LANES) {
                let mask = V::mask(first_lanes(V::LANES.min(len - at)));
                let factor = V::load_masked(right.add(at), mask);
                sum = V::load_masked(left.add(at), mask).mul_add(factor, sum);
            }
            *to.cast() = sum.sum();
        },
    );
}
