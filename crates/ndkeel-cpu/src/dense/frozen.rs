//! Constant weights, packed into panels once and kept in the constant cache.

use ndkeel_constants::ConstantCache;
use ndkeel_core::{Result, error};
use ndkeel_memory::Block;

use super::matrix::{Matrix, Panels};
use super::micro::{Routines, scatter};
use super::tiling::pieces;

/// Names this form among those that the cache derives from a block.
const TAG: u64 = u64::from_le_bytes(*b"cpupanel");

/// The rows packed at a time, so that a weight with contiguous rows is read from cache.
const PACKED_ROWS: usize = 256;

/// A weight in panels that each run through all its rows. It keeps its own dtype, so half
/// precision halves the bytes that a product reads.
pub(super) struct Packed {
    /// Pins the memory: the cache may drop its own handle at any time.
    _block: Block,
    panels: Panels,
}

impl Packed {
    /// The packed form of `weight`, which starts `offset` elements into the frozen `source`.
    ///
    /// # Safety
    ///
    /// `weight` is valid over `rows` by `columns`.
    pub(super) unsafe fn new(
        routines: &Routines,
        cache: &ConstantCache,
        (source, offset): (&Block, usize),
        weight: Matrix,
        [rows, columns]: [usize; 2],
    ) -> Result<Self> {
        let (dtype, width) = (weight.dtype, routines.panel);
        let layout = [offset, rows, columns, weight.row as usize, weight.column as usize, width, dtype.code().into()];
        let bytes = (routines.panels(columns) * width).saturating_mul(rows * dtype.size());
        let panels = |start| Panels { first: Matrix::rows(start, dtype, width), step: rows * width };
        let block = cache.derived(source, &layout.map(|word| word as u64), TAG, bytes, |block| {
            // It starts as zeros, which pad the last panel.
            let mut view = block.view_mut::<u8>()?;
            let packed = panels(view.as_mut_ptr());
            for rows in pieces(0..rows, PACKED_ROWS) {
                for (panel, columns) in pieces(0..columns, width).enumerate() {
                    let (from, to) = (weight.at(rows.start, columns.start), packed.at(rows.start, panel));
                    match dtype == routines.dtype {
                        true => routines.pack(from, [rows.len(), columns.len()], to),
                        false => scatter::<u16>(from, [rows.len(), columns.len()], to.first),
                    }
                }
            }
            Ok(())
        })?;
        let start = block.host_ptr().ok_or_else(|| error!(Freed, "{block} has no memory"))?;
        Ok(Self { panels: panels(start.as_ptr()), _block: block })
    }

    #[inline]
    pub(super) fn panels(&self) -> Panels {
        self.panels
    }
}
