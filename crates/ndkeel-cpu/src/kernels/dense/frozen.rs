//! Frozen weights, and their packing into panels.
#![allow(unsafe_code)]

use ndkeel_constants::WeakHolder;
use ndkeel_core::Result;
use ndkeel_memory::Block;

use super::matrix::{Matrix, Panels};
use super::micro::{DEPTH_BLOCK, Routines, scatter};
use super::tiling::PACKING;
use crate::memory::walk::pieces;
use crate::memory::weights::WeightCache;
use crate::pool::{ThreadPool, WORTH_SHARING};

/// A frozen block that holds a weight, and the cache for its forms.
#[derive(Clone, Copy)]
pub(super) struct Frozen<'a> {
    pub cache: &'a WeightCache,
    pub source: &'a Block,
    /// Shares the making of a large form, most of which is the system's clearing of fresh pages.
    pub pool: &'a ThreadPool,
}

/// A weight in panels that each run through all its rows. It keeps its own dtype, so half
/// precision halves the bytes that a product reads.
pub(super) struct Packed {
    pub holder: WeakHolder,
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
    ) -> Result<Option<Self>> {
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
        let form =
            frozen.cache.form(b"cpupanel", (frozen.source, weight.start, key), bytes, |start| {
                let (count, threads) = (routines.panels(columns), frozen.pool.threads());
                let panels = panels(start);
                let pack = |_, share: usize| {
                    let own = share * count / threads..(share + 1) * count / threads;
                    if own.end == count && !own.is_empty() {
                        let last = panels.at(0, count - 1).first;
                        // SAFETY: the form has every panel, and the last is this share's.
                        unsafe { last.start.write_bytes(0, rows * width * dtype.size()) };
                    }
                    // Block by block, so that a weight with contiguous rows is read from cache.
                    for rows in pieces(0..rows, DEPTH_BLOCK) {
                        for panel in own.clone() {
                            let size = [rows.len(), width.min(columns - panel * width)];
                            let from = weight.at(rows.start, panel * width);
                            let to = panels.at(rows.start, panel);
                            match dtype == routines.dtype {
                                // SAFETY: the weight is the caller's promise, and the panel is this
                                // share's.
                                true => unsafe { routines.pack(from, size, to) },
                                // SAFETY: as above.
                                false => unsafe { scatter::<u16>(from, size, to.first) },
                            }
                        }
                    }
                };
                let cost = ((rows * columns) as f32 * PACKING) as u64;
                let helped = cost >= WORTH_SHARING && threads > 1 && frozen.pool.wake(cost);
                if !(helped && frozen.pool.run(1, &pack)) {
                    (0..threads).for_each(|share| pack(0, share));
                }
                Ok(())
            })?;
        Ok(form.map(|form| Self { panels: panels(form.start.0), holder: form.holder }))
    }

    #[inline]
    pub(super) fn panels(&self) -> Panels {
        self.panels
    }
}
