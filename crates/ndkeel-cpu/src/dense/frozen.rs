//! Forms of constant weights that are made once and kept in the constant cache.

use ndkeel_constants::ConstantCache;
use ndkeel_core::{Result, error};
use ndkeel_memory::Block;

use super::matrix::{Matrix, Panels};
use super::micro::{Routines, scatter};
use super::product::DEPTH_BLOCK;
use super::tiling::pieces;
use crate::kernel::Ptr;

/// A frozen block that holds a weight, and the cache for its forms.
#[derive(Clone, Copy)]
pub(super) struct Frozen<'a> {
    pub cache: &'a ConstantCache,
    pub source: &'a Block,
}

/// A form's memory. Holding it pins the form: the cache may drop its own handle at any time.
pub(super) struct Form {
    _block: Block,
    pub start: Ptr,
}

impl Frozen<'_> {
    /// The form named `tag` of the weight that begins at `weight`, whose layout and all else that
    /// matters are in `key`. If it is new, `fill` writes it over `bytes` zeros.
    pub(super) fn form<const N: usize>(
        self,
        tag: &[u8; 8],
        (weight, key): (*mut u8, [usize; N]),
        bytes: usize,
        fill: impl FnOnce(*mut u8) -> Result<()>,
    ) -> Result<Form> {
        let address =
            |block: &Block| block.host_ptr().ok_or_else(|| error!(Freed, "{block} has no memory"));
        let mut words = [(weight.addr() - address(self.source)?.as_ptr().addr()) as u64; 16];
        words[1..=N].copy_from_slice(&key.map(|word| word as u64));
        let block = self.cache.derived(
            self.source,
            &words[..=N],
            u64::from_le_bytes(*tag),
            bytes,
            |block| fill(block.view_mut::<u8>()?.as_mut_ptr()),
        )?;
        Ok(Form { start: Ptr(address(&block)?.as_ptr()), _block: block })
    }
}

/// A weight in panels that each run through all its rows. It keeps its own dtype, so half
/// precision halves the bytes that a product reads.
pub(super) struct Packed {
    _form: Form,
    panels: Panels,
}

impl Packed {
    /// # Safety
    ///
    /// `weight` lies in the frozen block, over `rows` by `columns`.
    pub(super) unsafe fn new(
        routines: &Routines,
        frozen: Frozen<'_>,
        weight: Matrix,
        [rows, columns]: [usize; 2],
    ) -> Result<Self> {
        let (dtype, width) = (weight.dtype, routines.panel);
        let key = [
            rows,
            columns,
            weight.row as usize,
            weight.column as usize,
            width,
            dtype.code().into(),
        ];
        let bytes = (routines.panels(columns) * width).saturating_mul(rows * dtype.size());
        let panels =
            |start| Panels { first: Matrix::rows(start, dtype, width), step: rows * width };
        let form = frozen.form(b"cpupanel", (weight.start, key), bytes, |start| {
            // Block by block, so that a weight with contiguous rows is read from cache.
            for rows in pieces(0..rows, DEPTH_BLOCK) {
                for (panel, columns) in pieces(0..columns, width).enumerate() {
                    let (from, to) =
                        (weight.at(rows.start, columns.start), panels(start).at(rows.start, panel));
                    match dtype == routines.dtype {
                        true => routines.pack(from, [rows.len(), columns.len()], to),
                        false => scatter::<u16>(from, [rows.len(), columns.len()], to.first),
                    }
                }
            }
            Ok(())
        })?;
        Ok(Self { panels: panels(form.start.0), _form: form })
    }

    #[inline]
    pub(super) fn panels(&self) -> Panels {
        self.panels
    }
}
