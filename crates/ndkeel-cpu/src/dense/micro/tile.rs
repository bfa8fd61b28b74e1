//! The register tile: up to six rows of sums, a few vectors across.
//!
//! Whatever the tile's shape, each sum starts at zero and takes its terms in order, one
//! multiply-add each. That is why no choice of tile, packing or threads changes a bit.

use crate::dense::matrix::{Matrix, Panels};
use crate::dense::number::{Native, Stored};
use crate::dense::vector::{Vector, first_lanes};

/// The rows of a full tile.
pub(in crate::dense) const TILE_ROWS: usize = 6;

/// The most rows that read half-precision panels directly. More rows share one conversion.
pub(in crate::dense) const HALF_ROWS: usize = 3;

/// `sums = addend + left · right`, over few enough terms to sum in one go.
#[derive(Clone, Copy)]
pub(in crate::dense) struct Block {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    /// In the type of the sums, with any strides.
    pub left: Matrix,
    pub right: Panels,
    /// Its rows are contiguous.
    pub sums: Matrix,
    /// Its rows are contiguous. It may be `sums`.
    pub addend: Option<Matrix>,
}

impl Block {
    /// Drops the first `count` rows.
    #[inline(always)]
    fn skip_rows<T>(&mut self, count: usize) {
        self.rows -= count;
        for matrix in [&mut self.left, &mut self.sums].into_iter().chain(&mut self.addend) {
            matrix.start = matrix.element::<T>(count, 0).cast();
        }
    }
}

/// Multiplies by panels in the type of the sums.
pub(super) unsafe fn multiply<V: Vector>(block: &Block) {
    let mut block = *block;
    while block.rows > 0 {
        // Fewer than four rows have too few sums to hide a multiply-add's latency.
        let rows = if matches!(block.rows, 7..=9) { 4 } else { block.rows.min(TILE_ROWS) };
        match rows {
            1 => strip::<V, Native<V::Lane>, 1, 8>(&block),
            2 => strip::<V, Native<V::Lane>, 2, 4>(&block),
            3 => strip::<V, Native<V::Lane>, 3, 4>(&block),
            4 => strip::<V, Native<V::Lane>, 4, 0>(&block),
            5 => strip::<V, Native<V::Lane>, 5, 0>(&block),
            _ => strip::<V, Native<V::Lane>, 6, 0>(&block),
        }
        block.skip_rows::<V::Lane>(rows);
    }
}

/// Multiplies at most [`HALF_ROWS`] rows by half-precision panels, which are padded to whole
/// vectors.
pub(super) unsafe fn multiply_half<V: Vector, S: Stored<V>>(block: &Block) {
    match block.rows {
        1 => strip::<V, S, 1, 8>(block),
        2 => strip::<V, S, 2, 4>(block),
        _ => strip::<V, S, HALF_ROWS, 4>(block),
    }
}

/// The block's first `ROWS` rows, in tiles of `WIDE` vectors (unless that is zero), then of one
/// panel, then of what is left.
#[inline(always)]
unsafe fn strip<V: Vector, S: Stored<V>, const ROWS: usize, const WIDE: usize>(block: &Block) {
    V::enter(
        #[inline(always)]
        || {
            let mut column = 0;
            if const { WIDE > V::ACROSS } {
                while column + WIDE * V::LANES <= block.columns {
                    tile::<V, S, ROWS, WIDE, false>(block, column);
                    column += WIDE * V::LANES;
                }
            }
            while column + V::PANEL <= block.columns {
                if const { V::ACROSS == 2 } {
                    tile::<V, S, ROWS, 2, false>(block, column);
                } else {
                    tile::<V, S, ROWS, 4, false>(block, column);
                }
                column += V::PANEL;
            }
            while column + V::LANES < block.columns {
                tile::<V, S, ROWS, 2, true>(block, column);
                column += 2 * V::LANES;
            }
            if column < block.columns {
                tile::<V, S, ROWS, 1, true>(block, column);
            }
        },
    );
}

/// One tile of `ACROSS` vectors. At an `EDGE`, the last may reach past the block.
#[inline(always)]
unsafe fn tile<V: Vector, S: Stored<V>, const ROWS: usize, const ACROSS: usize, const EDGE: bool>(
    block: &Block,
    column: usize,
) {
    let Block { left, right: panels, .. } = *block;
    let last = (block.columns - column - (ACROSS - 1) * V::LANES).min(V::LANES);
    let mask = V::mask(first_lanes(last));
    let partial = |vector: usize| EDGE && vector == ACROSS - 1;

    let mut sums = [[V::zero(); ACROSS]; ROWS];
    for row in 0..ROWS {
        V::prefetch(block.sums.element::<V::Lane>(row, 0).wrapping_add(column + V::LANES));
    }
    let mut factors = left.start.cast::<V::Lane>().cast_const();
    let mut terms = panels.column::<S>(column, V::PANEL).cast_const();
    for _ in 0..block.depth {
        let mut right = [V::zero(); ACROSS];
        for (vector, slot) in right.iter_mut().enumerate() {
            let from = terms.add(vector / V::ACROSS * panels.step + vector % V::ACROSS * V::LANES);
            let masked = S::NATIVE && partial(vector);
            *slot = if masked { V::load_masked(from.cast(), mask) } else { S::load(from) };
        }
        for (row, sums) in sums.iter_mut().enumerate() {
            let factor = V::splat(*factors.offset(row as isize * left.row));
            for (sum, term) in sums.iter_mut().zip(right) {
                *sum = factor.mul_add(term, *sum);
            }
        }
        factors = factors.wrapping_offset(left.column);
        terms = terms.wrapping_offset(panels.first.row);
    }

    if let Some(addend) = block.addend {
        for (row, sums) in sums.iter_mut().enumerate() {
            for (vector, sum) in sums.iter_mut().enumerate() {
                let from = addend.element::<V::Lane>(row, 0).add(column + vector * V::LANES);
                let old = if partial(vector) { V::load_masked(from, mask) } else { V::load(from) };
                *sum = sum.add(old);
            }
        }
    }
    let output = block.sums;
    for (row, sums) in sums.into_iter().enumerate() {
        for (vector, sum) in sums.into_iter().enumerate() {
            let to = output.element::<V::Lane>(row, 0).add(column + vector * V::LANES);
            if partial(vector) { sum.store_first(to, last) } else { sum.store(to) }
        }
    }
}
