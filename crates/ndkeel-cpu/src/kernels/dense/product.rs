//! One tile of a matrix product, cut into blocks that fit the caches.
//!
//! A block of the right operand is packed into panels that stay in L2, and six rows of the left
//! at a time sweep across it from L1. The left is read where it lies, so a small product copies
//! nothing. Each block's sums start from zero and are then added to the total, which keeps long
//! sums accurate and fixes their order whatever the tile.
#![allow(unsafe_code)]

use std::ops::Range;

use ndkeel_core::Result;

use super::matrix::{Matrix, Panels};
use super::micro::{Ahead, Block, DEPTH_BLOCK, Routines, TILE_ROWS};
use crate::memory::scratch::Scratch;
use crate::memory::walk::pieces;
use crate::simd::cache::{LINE, l2_bytes};

/// The bytes in a row of a packed block, where L2 has less than a mebibyte and where it has more. The
/// block takes at most half of L2 wherever that has half a mebibyte. A still wider one would save
/// little, and would count against the memory limit.
const BLOCK_ROW_BYTES: [usize; 2] = [1024, 2048];

/// The rows that are converted, or finished, together: their sums are still in L2 afterwards.
pub(super) const ROW_CHUNK: usize = 8 * TILE_ROWS;

/// Up to this many rows, packing the right operand costs more than their reading it in place.
const UNPACKED_ROWS: usize = 2 * TILE_ROWS;

/// A block that spans at most this many bytes stays in L1 as it lies.
const UNPACKED_BYTES: usize = 32 << 10;

/// From this many panels on, turning a transposed left operand into rows pays.
const TRANSPOSED_PANELS: usize = 6;

/// Up to this many rows, a product waits for a packed weight more than it gains from wide blocks.
const STREAMED_ROWS: usize = 3 * ROW_CHUNK;

/// The vectors across the widest tile of one row.
const STREAMED_VECTORS: usize = 8;

/// Where the right operand's blocks come from.
#[derive(Clone, Copy)]
pub(super) enum Right<'a> {
    Matrix(Matrix),
    /// Packed already, and padded to whole panels.
    Packed(Panels),
    /// Writes the given rows of the tile's columns into panels.
    Gathered(&'a dyn Fn(Range<usize>, Panels)),
}

/// `sums = addend + left · right`.
pub(super) struct Product<'a> {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub left: Matrix,
    pub right: Right<'a>,
    /// Contiguous rows in the type of the sums.
    pub sums: Matrix,
    /// Any matrix, or `sums` itself.
    pub addend: Option<Matrix>,
}

/// A thread's means to compute products.
pub(super) struct Multiplier {
    pub routines: &'static Routines,
    left: Matrix,
    right: Panels,
}

impl Routines {
    /// The most columns that a [`Product`] may have.
    pub(super) fn column_block(&self) -> usize {
        BLOCK_ROW_BYTES[usize::from(l2_bytes() >= 2 * DEPTH_BLOCK * BLOCK_ROW_BYTES[1])]
            / self.dtype.size()
    }

    /// About how many nanoseconds a product of these rows, columns and depth takes.
    pub(super) fn cost(&self, [rows, columns, depth]: [usize; 3]) -> f32 {
        // Two multiply-adds a cycle; fetching the right operand counts as a few more rows, and
        // storing a tile as a few more terms.
        let vectors = columns.div_ceil(self.lanes) as f32;
        30.0 + (rows + 4) as f32 * vectors * (depth + 4) as f32 / 6.0
    }

    /// The scratch for `len` sums.
    pub(super) fn room(&self, len: usize) -> usize {
        Scratch::room::<u8>(len.saturating_mul(self.dtype.size()))
    }

    /// Cuts a matrix of sums off the scratch.
    pub(super) fn take(&self, scratch: &mut Scratch<'_>, [rows, pitch]: [usize; 2]) -> Matrix {
        let bytes = scratch.take::<u8>(rows * pitch * self.dtype.size());
        Matrix::rows(bytes.as_mut_ptr(), self.dtype, pitch)
    }
}

impl Multiplier {
    /// The extents of the buffers for the left and right operands. A line more than they need
    /// keeps their rows and panels out of each other's cache sets.
    fn buffers(routines: &Routines, [rows, columns, depth]: [usize; 3]) -> [[usize; 2]; 2] {
        let (depth, line) = (depth.min(DEPTH_BLOCK), LINE / 4);
        let panels = routines.panels(columns.min(routines.column_block()));
        [[rows.min(ROW_CHUNK), depth + line], [panels, depth * routines.panel + line]]
    }

    /// The scratch for products of at most these rows, columns and depth.
    pub(super) fn room(routines: &Routines, size: [usize; 3]) -> usize {
        Self::buffers(routines, size).iter().map(|[count, len]| routines.room(count * len)).sum()
    }

    #[inline]
    pub(super) fn new(
        routines: &'static Routines,
        size: [usize; 3],
        scratch: &mut Scratch<'_>,
    ) -> Self {
        let [left, right] = Self::buffers(routines, size);
        let first = Matrix { row: routines.panel as isize, ..routines.take(scratch, right) };
        Self {
            routines,
            left: routines.take(scratch, left),
            right: Panels { first, step: right[1] },
        }
    }

    /// Computes a product, and reports each chunk of rows once its sums are final.
    ///
    /// # Safety
    ///
    /// The matrices are valid over the product's extents, which are within those given to `new`,
    /// and the scratch has not been reused since.
    pub(super) unsafe fn run(
        &self,
        product: &Product<'_>,
        finished: &mut dyn FnMut(Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let sweep = match product.right {
            Right::Packed(_) if product.rows <= STREAMED_ROWS => {
                STREAMED_VECTORS * self.routines.lanes
            }
            Right::Matrix(matrix) if matrix.column != 1 && product.rows <= UNPACKED_ROWS => {
                self.routines.panel
            }
            _ => product.columns,
        };
        if sweep >= product.columns {
            // SAFETY: the caller's promise.
            return unsafe { self.run_blocks(product, finished) };
        }
        // With few rows, memory is the limit. It is fastest read in a few long streams, so a few
        // columns are summed to the end before the next begin.
        for columns in pieces(0..product.columns, sweep) {
            let right = match product.right {
                Right::Packed(panels) => {
                    Right::Packed(panels.at(0, self.routines.panels(columns.start)))
                }
                Right::Matrix(matrix) => Right::Matrix(matrix.at(0, columns.start)),
                gathered => gathered,
            };
            let sums = product.sums.at(0, columns.start);
            let addend = product.addend.map(|addend| addend.at(0, columns.start));
            let narrow = Product { columns: columns.len(), right, sums, addend, ..*product };
            // SAFETY: it is some columns of the caller's product.
            unsafe { self.run_blocks(&narrow, &mut |_| Ok(())) }?;
        }
        finished(0..product.rows)
    }

    unsafe fn run_blocks(
        &self,
        product: &Product<'_>,
        finished: &mut dyn FnMut(Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let Product { rows, columns, depth, .. } = *product;
        let routines = self.routines;
        // An empty sum is one block of no terms.
        for block in 0..depth.div_ceil(DEPTH_BLOCK).max(1) {
            let terms = block * DEPTH_BLOCK..depth.min((block + 1) * DEPTH_BLOCK);
            // SAFETY: these terms are the product's.
            let (right, multiply) = unsafe { self.right_block(product, terms.clone()) };
            let (mut first, mut ahead) = (0, self.ahead(product, right, terms.clone()));
            while first < rows {
                // A few rows left over join the chunk before them in making full tiles.
                let left_over = (ROW_CHUNK + 1..ROW_CHUNK + 4).contains(&(rows - first));
                let count =
                    if left_over { ROW_CHUNK - TILE_ROWS } else { ROW_CHUNK.min(rows - first) };
                let sums = product.sums.at(first, 0);
                let addend = match product.addend.map(|addend| addend.at(first, 0)) {
                    _ if block > 0 => Some(sums),
                    Some(addend)
                        if addend.dtype != routines.dtype || !matches!(addend.column, 0 | 1) =>
                    {
                        // SAFETY: both have this chunk of the product.
                        unsafe { routines.read(addend, [count, columns], sums) };
                        Some(sums)
                    }
                    addend => addend,
                };
                let mut left = product.left.at(first, terms.start);
                if !self.suits_as_left(left, terms.len(), columns) {
                    // SAFETY: the buffer holds a chunk of rows over a block of terms.
                    unsafe { routines.read(left, [count, terms.len()], self.left) };
                    left = self.left;
                }
                let block = Block {
                    rows: count,
                    columns,
                    depth: terms.len(),
                    left,
                    right,
                    sums,
                    addend,
                    ahead,
                };
                // SAFETY: each matrix is the product's own from this chunk and block on, or its copy.
                unsafe { multiply(&block) };
                ahead.offset += ahead.step * (terms.len() * count.div_ceil(TILE_ROWS)) as isize;
                if terms.end == depth {
                    finished(first..first + count)?;
                }
                first += count;
            }
        }
        Ok(())
    }

    /// As [`run`](Self::run), for a caller with nothing to do meanwhile.
    pub(super) unsafe fn multiply(&self, product: &Product<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run(product, &mut |_| Ok(())) }
    }

    /// A packed weight comes from memory, so the strips of one block share fetching the next.
    #[inline]
    fn ahead(&self, product: &Product<'_>, right: Panels, terms: Range<usize>) -> Ahead {
        let (size, row) = (right.first.dtype.size() as isize, right.first.row);
        let next = match product.right {
            _ if right.first.start == self.right.first.start || product.rows > STREAMED_ROWS => {
                return Ahead::default();
            }
            Right::Packed(_) if terms.end < product.depth => terms.len() as isize * row,
            Right::Packed(_) => {
                (self.routines.panels(product.columns) * right.step) as isize
                    - terms.start as isize * row
            }
            _ => return Ahead::default(),
        };
        let strips = product.rows.div_ceil(TILE_ROWS) as isize;
        Ahead { offset: next * size, step: (row * size + strips - 1) / strips }
    }

    fn suits_as_left(&self, left: Matrix, depth: usize, columns: usize) -> bool {
        let few_sweeps = columns < TRANSPOSED_PANELS * self.routines.panel;
        left.dtype == self.routines.dtype && (few_sweeps || is_compact(left.transposed(), depth))
    }

    /// Some rows of the right operand, and the loop that multiplies by them.
    #[inline]
    unsafe fn right_block(
        &self,
        product: &Product<'_>,
        terms: Range<usize>,
    ) -> (Panels, unsafe fn(&Block)) {
        let (routines, rows, size) = (self.routines, product.rows, [terms.len(), product.columns]);
        let reading = |panels: Panels| (panels, routines.reading(panels.first.dtype).multiply);
        match product.right {
            Right::Gathered(gather) => gather(terms, self.right),
            Right::Packed(panels)
                if panels.first.dtype == routines.dtype || rows <= STREAMED_ROWS =>
            {
                return reading(panels.at(terms.start, 0));
            }
            Right::Packed(panels) => {
                for panel in 0..routines.panels(product.columns) {
                    let from = panels.at(terms.start, panel).first;
                    // SAFETY: the weight is whole panels, and the buffer holds a block of them.
                    unsafe {
                        routines.pack(from, [terms.len(), routines.panel], self.right.at(0, panel))
                    };
                }
            }
            Right::Matrix(matrix) => {
                let block = matrix.at(terms.start, 0);
                let whole = routines.panels(product.columns) * routines.panel == product.columns;
                let in_place = match block.dtype == routines.dtype {
                    true if rows == 1 && whole && block.row == 1 && block.column != 1 => {
                        return (routines.side_by_side(block), routines.row_times_columns);
                    }
                    true => rows <= UNPACKED_ROWS || is_compact(block, terms.len()),
                    false => rows <= UNPACKED_ROWS && whole,
                };
                if in_place && block.column == 1 {
                    return reading(routines.side_by_side(block));
                }
                // SAFETY: the block lies within the product, and fits the buffer.
                unsafe { routines.pack(block, size, self.right) };
            }
        }
        reading(self.right)
    }
}

/// Whether some rows lie close enough together to be read in place again and again.
#[inline]
pub(super) fn is_compact(matrix: Matrix, rows: usize) -> bool {
    matrix.row.unsigned_abs().saturating_mul(rows * matrix.dtype.size()) <= UNPACKED_BYTES
}
