//! How threads share a batch of products.

use std::ops::Range;

use super::product::ROW_CHUNK;
use crate::kernels::kernel::Parts;
use crate::memory::grid::{COLUMNS, Cells, Grid, MATRICES, Piece, ROWS, Split};
use crate::memory::walk::pieces;
use crate::micro::{Routines, TILE_ROWS};

/// About the columns of a part: at least a panel on every instruction set.
const PART_COLUMNS: usize = 64;

/// The most rows of a piece. They repay packing to within a per cent, and their sums stay in L3.
const MOST_ROWS: usize = 24 * ROW_CHUNK;

/// The `row_preference` of a product that packs its right operand: packing costs about this many
/// times more than reading the left operand again.
pub(super) const ROW_PREFERENCE: usize = 4;

/// The nanoseconds to read an element again from L3, and to pack, convert or gather one.
pub(super) const REREADING: f32 = 0.03;
pub(super) const PACKING: f32 = 0.15;

#[derive(Clone, Copy, Debug)]
pub(super) struct Sharing {
    /// The rows and columns of each matrix.
    size: [usize; 2],
    /// The most rows and columns of a piece.
    pub largest: [usize; 2],
    /// Whether threads split a matrix's rows before its columns.
    by_rows: bool,
}

impl Sharing {
    /// Threads that split the rows each pack the same columns, so they do that only if there are
    /// `row_preference` times as many rows.
    #[inline]
    pub(super) fn new(routines: &Routines, size: [usize; 2], row_preference: usize) -> Self {
        let largest = [size[0].min(MOST_ROWS), size[1].min(routines.column_block())];
        Self { size, largest, by_rows: size[0] / row_preference > size[1] }
    }

    #[inline]
    pub(super) fn cells(&self, routines: &Routines, matrices: usize) -> Cells {
        let [rows, columns] = self.size;
        // An even number of parts, where there are several, halves evenly.
        let chunks = rows.div_ceil(ROW_CHUNK);
        let splits = [
            Split::every(matrices, 1),
            Split::among(rows, TILE_ROWS, chunks + usize::from(chunks > 1) * (chunks % 2)),
            Split::among(columns, routines.panel, columns.div_ceil(PART_COLUMNS)),
        ];
        let [major, minor] = if self.by_rows { [ROWS, COLUMNS] } else { [COLUMNS, ROWS] };
        Cells::new(splits, [MATRICES, major, minor])
    }

    /// The nanoseconds lost by one more cut, given those that it takes to ready an element of the
    /// left operand and of the right.
    pub(super) fn cost_of_a_cut(&self, depth: usize, [left, right]: [f32; 2]) -> f32 {
        // A cut repeats one whole operand, and a part's worth of the other.
        let mut repeated = [self.size[0].min(ROW_CHUNK), self.size[1].min(PART_COLUMNS)];
        repeated[usize::from(self.by_rows)] = self.largest[usize::from(self.by_rows)];
        depth as f32 * (repeated[0] as f32 * left + repeated[1] as f32 * right)
    }

    /// Visits the pieces that cover some parts, each with its matrix, rows and columns.
    #[inline]
    pub(super) fn visit(
        &self,
        grid: &Grid,
        parts: Parts<'_>,
        mut visit: impl FnMut(Piece<'_>, usize, Range<usize>, Range<usize>),
    ) {
        for mut region in grid.regions(parts) {
            let [matrices, rows, columns] = region.places();
            for matrix in matrices {
                for rows in pieces(rows.clone(), self.largest[0]) {
                    for columns in pieces(columns.clone(), self.largest[1]) {
                        let piece = region.piece(matrix, rows.clone(), columns.clone());
                        visit(piece, matrix, rows.clone(), columns);
                    }
                }
            }
        }
    }
}
