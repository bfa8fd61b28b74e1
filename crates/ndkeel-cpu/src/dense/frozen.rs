//! Forms of constant weights that are made once and kept in the constant cache.

use ndkeel_constants::ConstantCache;
use ndkeel_core::{Result, error};
use ndkeel_memory::{Access, Block, Borrow};

use super::matrix::{Matrix, Panels};
use super::micro::{Routines, scatter};
use super::product::DEPTH_BLOCK;
use super::tiling::{PACKING, pieces};
use crate::crew::Crew;
use crate::kernel::Ptr;
use crate::timetable::WORTH_SHARING;

/// A frozen block that holds a weight, and the cache for its forms.
#[derive(Clone, Copy)]
pub(super) struct Frozen<'a> {
    pub cache: &'a ConstantCache,
    pub source: &'a Block,
    /// Shares the making of a large form, most of which is the system's clearing of fresh pages.
    pub crew: &'a Crew,
}

/// A form's memory. Holding it pins the form: the cache may drop its own handle at any time.
pub(super) struct Form {
    _block: Block,
    pub start: Ptr,
}

impl Frozen<'_> {
    /// The form named `tag` of the weight that begins at `weight`, whose layout and all else that
    /// matters are in `key`. If it is new, `fill` writes all its `bytes`.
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
            |block| {
                let borrow = Borrow::take([(block, Access::Overwrite)])?;
                fill(address(block)?.as_ptr()).map(|()| borrow.commit())
            },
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
            let (count, threads) = (routines.panels(columns), frozen.crew.threads());
            let panels = panels(start);
            let pack = |_, share: usize| {
                let own = share * count / threads..(share + 1) * count / threads;
                if own.end == count && !own.is_empty() {
                    let last = panels.at(0, count - 1).first;
                    last.start.write_bytes(0, rows * width * dtype.size());
                }
                // Block by block, so that a weight with contiguous rows is read from cache.
                for rows in pieces(0..rows, DEPTH_BLOCK) {
                    for panel in own.clone() {
                        let size = [rows.len(), width.min(columns - panel * width)];
                        let from = weight.at(rows.start, panel * width);
                        let to = panels.at(rows.start, panel);
                        match dtype == routines.dtype {
                            true => routines.pack(from, size, to),
                            false => scatter::<u16>(from, size, to.first),
                        }
                    }
                }
            };
            let cost = ((rows * columns) as f32 * PACKING) as u64;
            let helped = cost >= WORTH_SHARING && threads > 1 && frozen.crew.summon(cost);
            if !(helped && frozen.crew.run(1, &pack)) {
                (0..threads).for_each(|share| pack(0, share));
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
