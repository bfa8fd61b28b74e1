//! Copies a matrix of any strides into panels or rows, in the type of the sums.

use super::Routines;
use super::panels::{PanelsMut, RawPanels};
use crate::memory::tile::{Tile, TileMut};
use crate::simd::cache::{LINE, prefetch_line};
use crate::simd::copy::Strided;
use crate::simd::{MAX_LANES, Stored, Vector, first_lanes};

/// A run this short has ended before a prefetcher locks on to it.
const SHORT_RUN_BYTES: usize = 512;

pub(super) type Loop = unsafe fn(&Strided, [usize; 2], &RawPanels);

impl Routines {
    /// Copies any matrix to the corner of some panels.
    #[inline]
    pub(crate) fn pack(&self, from: Tile<'_>, to: PanelsMut<'_>) {
        let ([rows, columns], to) = (from.shape(), to.0);
        assert!(to.dtype == self.dtype && to.width == self.panel);
        assert!(rows <= to.shape[0] && columns <= to.shape[1]);
        if rows > 0 && columns > 0 {
            // SAFETY: both have that many elements, and the panels are borrowed for writing.
            unsafe { (self.reading(from.dtype()).copy)(&from.strided(), from.shape(), &to.raw) };
        }
    }

    /// Copies any matrix to the corner of contiguous rows, and gives the copy.
    #[inline]
    pub(crate) fn read<'a>(&self, from: Tile<'_>, to: TileMut<'a>) -> Tile<'a> {
        let mut to = to.part(0..from.rows(), 0..from.columns());
        self.pack(from, PanelsMut::side_by_side(to.lend(), self.panel));
        to.into_view()
    }

    /// The matrix itself if vectors of sums can be loaded from its rows, or else its copy.
    #[inline]
    pub(crate) fn as_rows<'a>(&self, from: Tile<'a>, spare: TileMut<'a>) -> Tile<'a> {
        if self.can_load(from) { from } else { self.read(from, spare) }
    }
}

/// Copies `rows` by `columns` elements.
pub(super) unsafe fn copy<V: Vector, S: Stored<V>>(
    from: &Strided,
    [rows, columns]: [usize; 2],
    to: &RawPanels,
) {
    let (from, to) = (*from, *to);
    let target = |row: usize, column| {
        to.column::<V::Lane>(column, V::PANEL).offset(row as isize * to.first.down)
    };
    V::enter(
        #[inline(always)]
        || {
            let whole = columns - columns % V::LANES;
            // The corner that vectors cover.
            let mut done = [0, 0];
            if from.across == 1 {
                let mask = V::mask(first_lanes(columns - whole));
                for row in 0..rows {
                    let source = from.at::<S>(row, 0);
                    for column in (0..whole).step_by(V::LANES) {
                        S::load(source.add(column)).store(target(row, column));
                    }
                    if S::NATIVE && whole < columns {
                        V::load_masked(source.add(whole).cast(), mask)
                            .store_first(target(row, whole), columns - whole);
                    }
                }
                done = [rows, if S::NATIVE { columns } else { whole }];
            } else if const { V::TUNED } && from.down == 1 {
                let step = if S::NATIVE { 4 } else { V::LANES.max(4) };
                done = [rows - rows % step, whole];
                for column in (0..whole).step_by(V::LANES) {
                    // Short runs far apart: the hardware does not see the next ones coming.
                    if rows * size_of::<S>() <= SHORT_RUN_BYTES {
                        for later in column + 2 * V::LANES..columns.min(column + 3 * V::LANES) {
                            for row in
                                (0..rows + LINE / size_of::<S>() - 1).step_by(LINE / size_of::<S>())
                            {
                                prefetch_line(from.at::<S>(row.min(rows - 1), later));
                            }
                        }
                    }
                    for row in (0..done[0]).step_by(step) {
                        let source = from.at::<S>(row, column);
                        transpose::<V, S>(source, from.across, target(row, column), to.first.down);
                    }
                }
            }
            for row in if done[1] == columns { done[0] } else { 0 }..rows {
                for column in if row < done[0] { done[1] } else { 0 }..columns {
                    *target(row, column) = (*from.at::<S>(row, column)).widen();
                }
            }
        },
    );
}

/// Turns `LANES` runs into rows. A run has four elements, or `LANES` if they need widening.
#[inline(always)]
unsafe fn transpose<V: Vector, S: Stored<V>>(
    from: *const S,
    stride: isize,
    to: *mut V::Lane,
    pitch: isize,
) {
    let mut widened = [V::zero(); MAX_LANES];
    let (mut source, mut apart, mut rows) = (from.cast::<V::Lane>(), stride, 4);
    if !S::NATIVE {
        for (run, slot) in (0..).zip(&mut widened[..V::LANES]) {
            *slot = S::load(from.offset(run * stride));
        }
        (source, apart, rows) = (widened.as_ptr().cast(), V::LANES as isize, V::LANES as isize);
    }
    for first in (0..rows).step_by(4) {
        for (row, vector) in (first..).zip(V::load_transposed(source.offset(first), apart)) {
            vector.store(to.offset(row * pitch));
        }
    }
}
