//! One tile of a matrix product, cut into blocks that fit the caches.
//!
//! A block of the right operand is packed into panels that stay in L2, and six rows of the left
//! at a time sweep across it from L1. The left is read where it lies, so a small product copies
//! nothing. Each block's sums start from zero and are then added to the total, which keeps long
//! sums accurate and fixes their order whatever the tile.

use std::ops::Range;

use ndkeel_core::DType;

use crate::memory::scratch::Scratch;
use crate::memory::tile::{Tile, TileMut};
use crate::memory::walk::pieces;
use crate::micro::{Addend, Ahead, DEPTH_BLOCK, Panels, PanelsMut, Routines, TILE_ROWS};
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
    Matrix(Tile<'a>),
    /// Packed already, and padded to whole panels.
    Packed(Panels<'a>),
    /// Writes the given rows into panels.
    Gathered(&'a dyn Fn(Range<usize>, PanelsMut<'_>)),
}

/// `addend + left · right`.
#[derive(Clone, Copy)]
pub(super) struct Product<'a> {
    pub left: Tile<'a>,
    pub right: Right<'a>,
    pub addend: Addend<'a>,
}

/// Where a product goes: contiguous rows in the type of the sums.
pub(super) trait Sums {
    fn shape(&self) -> [usize; 2];

    fn room_for(&mut self, rows: Range<usize>, columns: Range<usize>) -> TileMut<'_>;

    /// Takes note that some rows are final.
    fn finish(&mut self, _rows: Range<usize>) {}
}

impl Sums for TileMut<'_> {
    fn shape(&self) -> [usize; 2] {
        self.view().shape()
    }

    fn room_for(&mut self, rows: Range<usize>, columns: Range<usize>) -> TileMut<'_> {
        self.lend().part(rows, columns)
    }
}

/// A thread's means to compute products.
pub(super) struct Multiplier<'a> {
    routines: &'static Routines,
    left: TileMut<'a>,
    right: PanelsMut<'a>,
}

/// A block of the right operand, as a microkernel takes it.
#[derive(Clone, Copy)]
enum Terms<'a> {
    Panels(Panels<'a>, Ahead),
    Columns(Tile<'a>),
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
    #[inline]
    pub(super) fn take<'a>(&self, scratch: &mut Scratch<'a>, shape: [usize; 2]) -> TileMut<'a> {
        let bytes = scratch.take(shape[0] * shape[1] * self.dtype.size());
        TileMut::in_bytes(bytes, self.dtype, shape)
    }
}

impl<'a> Multiplier<'a> {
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
        scratch: &mut Scratch<'a>,
    ) -> Self {
        let ([left, right], depth) = (Self::buffers(routines, size), size[2].min(DEPTH_BLOCK));
        let right = PanelsMut::packed(routines.take(scratch, right), [depth, routines.panel]);
        Self { routines, left: routines.take(scratch, left), right }
    }

    /// Computes a product, and reports each chunk of rows once its sums are final.
    pub(super) fn run(&mut self, product: &Product<'_>, sums: &mut dyn Sums) {
        let [rows, columns] = sums.shape();
        let sweep = match product.right {
            Right::Packed(_) if rows <= STREAMED_ROWS => STREAMED_VECTORS * self.routines.lanes,
            Right::Matrix(matrix) if !matrix.has_rows() && rows <= UNPACKED_ROWS => {
                self.routines.panel
            }
            _ => columns,
        };
        // With few rows, memory is the limit. It is fastest read in a few long streams, so a few
        // columns are summed to the end before the next begin.
        pieces(0..columns, sweep).for_each(|columns| self.sweep(product, columns, sums));
    }

    fn sweep(&mut self, product: &Product<'_>, columns: Range<usize>, sums: &mut dyn Sums) {
        let (routines, [rows, depth]) = (self.routines, product.left.shape());
        let is_last = columns.end == sums.shape()[1];
        // An empty sum is one block of no terms.
        for block in 0..depth.div_ceil(DEPTH_BLOCK).max(1) {
            let terms = block * DEPTH_BLOCK..depth.min((block + 1) * DEPTH_BLOCK);
            let place = [terms.clone(), columns.clone()];
            let (mut first, mut right) =
                (0, right_block(routines, product, place, &mut self.right));
            while first < rows {
                // A few rows left over join the chunk before them in making full tiles.
                let left_over = (ROW_CHUNK + 1..ROW_CHUNK + 4).contains(&(rows - first));
                let count =
                    if left_over { ROW_CHUNK - TILE_ROWS } else { ROW_CHUNK.min(rows - first) };
                let chunk = first..first + count;
                let mut tile = sums.room_for(chunk.clone(), columns.clone());
                let addend = match product.addend {
                    _ if block > 0 => Addend::Sums,
                    Addend::Of(all) => match all.part(chunk.clone(), columns.clone()) {
                        own if routines.can_add(own) => Addend::Of(own),
                        own => {
                            routines.read(own, tile.lend());
                            Addend::Sums
                        }
                    },
                    other => other,
                };
                let mut left = product.left.part(chunk.clone(), terms.clone());
                let few_sweeps = columns.len() < TRANSPOSED_PANELS * routines.panel;
                let is_near = few_sweeps || is_compact(left.steps()[1], terms.len(), left.dtype());
                if left.dtype() != routines.dtype || !is_near {
                    left = routines.read(left, self.left.lend());
                }
                match &mut right {
                    Terms::Columns(right) => routines.multiply_row(left, *right, addend, tile),
                    Terms::Panels(right, ahead) => {
                        routines.multiply(left, *right, addend, tile, (*ahead, None));
                        let turns = terms.len() * count.div_ceil(TILE_ROWS);
                        ahead.offset += ahead.step * turns as isize;
                    }
                }
                if is_last && terms.end == depth {
                    sums.finish(chunk);
                }
                first += count;
            }
        }
    }
}

/// A block of a product's right operand: where it lies, or else packed into `spare`.
#[inline]
fn right_block<'a>(
    routines: &Routines,
    product: &Product<'a>,
    [terms, columns]: [Range<usize>; 2],
    spare: &'a mut PanelsMut<'_>,
) -> Terms<'a> {
    let ([rows, depth], own) = (product.left.shape(), 0..terms.len());
    match product.right {
        Right::Gathered(gather) => gather(terms, spare.part(own.clone(), 0)),
        Right::Packed(all) if rows <= STREAMED_ROWS => {
            // It comes from memory, so the strips of one block share fetching the next.
            let ([row, panel], strips) = (all.byte_steps(), rows.div_ceil(TILE_ROWS));
            let offset = match terms.end < depth {
                true => terms.len() as isize * row,
                false => {
                    routines.panels(columns.len()) as isize * panel - terms.start as isize * row
                }
            };
            let ahead = Ahead { offset, step: (row as usize).div_ceil(strips) as isize };
            return Terms::Panels(all.part(terms, columns.start), ahead);
        }
        Right::Packed(all) if all.dtype() == routines.dtype => {
            return Terms::Panels(all.part(terms, columns.start), Ahead::default());
        }
        Right::Packed(all) => {
            for column in (0..columns.len()).step_by(routines.panel) {
                let panel = all.part(terms.clone(), columns.start + column).first();
                routines.pack(panel, spare.part(own.clone(), column));
            }
        }
        Right::Matrix(all) => {
            let whole = routines.panels(columns.len()) * routines.panel == columns.len();
            let block = all.part(terms, columns);
            let in_place = match block.dtype() == routines.dtype {
                true if rows == 1 && whole && block.steps()[0] == 1 && !block.has_rows() => {
                    return Terms::Columns(block);
                }
                true => {
                    rows <= UNPACKED_ROWS || is_compact(block.steps()[0], own.len(), block.dtype())
                }
                false => rows <= UNPACKED_ROWS && whole,
            };
            if in_place && block.has_rows() {
                return Terms::Panels(
                    Panels::side_by_side(block, routines.panel),
                    Ahead::default(),
                );
            }
            routines.pack(block, spare.part(own.clone(), 0));
        }
    }
    Terms::Panels(spare.view().part(own, 0), Ahead::default())
}

/// Whether some lines lie close enough together to be read in place again and again.
#[inline]
pub(super) fn is_compact(step: isize, lines: usize, dtype: DType) -> bool {
    step.unsigned_abs().saturating_mul(lines * dtype.size()) <= UNPACKED_BYTES
}
