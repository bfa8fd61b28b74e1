//! The packing of a frozen weight into panels.

use std::ops::Range;

use ndkeel_constants::WeakHolder;
use ndkeel_core::{DType, Result};

use super::operand::Matrix;
use crate::kernels::frozen::Frozen;
use crate::memory::tile::{Tile, TileMut};
use crate::memory::tiling::Running;
use crate::memory::walk::pieces;
use crate::memory::weights::Form;
use crate::micro::{DEPTH_BLOCK, Panels, Routines};

/// A weight in panels that each run through all its rows. It keeps its own dtype, so half
/// precision halves the bytes that a product reads.
pub(super) struct Packed {
    form: Form,
    dtype: DType,
    /// The panels, and the rows and columns of each.
    shape: [usize; 3],
}

impl Packed {
    pub(super) fn new(
        routines: &Routines,
        frozen: Frozen<'_>,
        weight: &Matrix,
    ) -> Result<Option<Self>> {
        let Matrix { shape: [rows, columns], steps: [down, across], .. } = *weight;
        let (dtype, width, count) = (weight.dtype(), routines.panel, routines.panels(columns));
        let key = [rows, columns, down as usize, across as usize, width, dtype.code().into()];
        let bytes = width.saturating_mul(rows * dtype.size());
        let pack = |running: Running<'_>, panels: Range<usize>, to: &mut [u8]| {
            if panels.end == count {
                to.rchunks_mut(bytes).take(1).for_each(|last| last.fill(0));
            }
            // Block by block, so that a weight with contiguous rows is read from cache.
            for terms in pieces(0..rows, DEPTH_BLOCK) {
                let block = weight.at(running, 0).some_rows(terms.clone());
                for (panel, to) in panels.clone().zip(to.chunks_exact_mut(bytes)) {
                    let from = block.some_columns(panel * width..columns.min((panel + 1) * width));
                    let to = TileMut::in_bytes(to, dtype, [rows, width]);
                    let mut to = to.part(terms.clone(), 0..from.columns());
                    match dtype == routines.dtype {
                        true => _ = routines.read(from, to),
                        false => to.copy_from(routines.level, from),
                    }
                }
            }
        };
        let form = frozen.form(b"cpupanel", key, [count, bytes], across > down.abs(), &pack)?;
        Ok(form.map(|form| Self { form, dtype, shape: [count, rows, width] }))
    }

    pub(super) fn holder(&self) -> &WeakHolder {
        &self.form.holder
    }

    #[inline]
    pub(super) fn panels<'a>(&self, running: Running<'a>) -> Panels<'a> {
        let [count, rows, width] = self.shape;
        let all = Tile::in_bytes(self.form.bytes(running), self.dtype, [count, rows * width]);
        Panels::packed(all, [rows, width])
    }
}
