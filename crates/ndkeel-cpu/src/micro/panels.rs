//! A matrix cut into panels of adjacent columns, each with contiguous rows. Plain rows are the case
//! in which the panels lie side by side.

use std::marker::PhantomData;
use std::ops::Range;

use ndkeel_core::DType;

use crate::memory::tile::{Tile, TileMut};
use crate::simd::copy::Strided;

/// What an inner loop gets of them.
#[derive(Clone, Copy)]
pub(super) struct RawPanels {
    /// The first panel.
    pub first: Strided,
    /// The elements from one panel to the next.
    pub step: usize,
}

impl RawPanels {
    /// The address of a column's first element, in panels `width` wide.
    #[inline(always)]
    pub(super) fn column<T>(self, column: usize, width: usize) -> *mut T {
        self.first.start.cast::<T>().wrapping_add(column / width * self.step + column % width)
    }
}

/// Panels to be read.
#[derive(Clone, Copy)]
pub(crate) struct Panels<'a> {
    pub(super) raw: RawPanels,
    pub(super) dtype: DType,
    /// A power of two.
    pub(super) width: usize,
    pub(super) shape: [usize; 2],
    life: PhantomData<&'a [u8]>,
}

/// Panels to be written.
pub(crate) struct PanelsMut<'a>(pub(super) Panels<'a>);

impl<'a> Panels<'a> {
    #[inline]
    pub(crate) fn side_by_side(rows: Tile<'a>, width: usize) -> Self {
        assert!(rows.has_rows() && width.is_power_of_two());
        let raw = RawPanels { first: rows.strided(), step: width };
        Self { raw, dtype: rows.dtype(), width, shape: rows.shape(), life: PhantomData }
    }

    /// A panel of `[rows, width]` from the start of each row of a tile.
    #[inline]
    pub(crate) fn packed(panels: Tile<'a>, [rows, width]: [usize; 2]) -> Self {
        let (step, shape) = (panels.steps()[0], [rows, panels.rows().strict_mul(width)]);
        assert!(panels.has_rows() && width.is_power_of_two() && step >= 0);
        assert!(rows.strict_mul(width) <= panels.columns());
        let first = Strided::packed(panels.strided().start, width);
        let raw = RawPanels { first, step: step as usize };
        Self { raw, dtype: panels.dtype(), width, shape, life: PhantomData }
    }

    #[inline]
    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    /// The bytes from one row to the next, and from one panel to the next.
    #[inline]
    pub(crate) fn byte_steps(&self) -> [isize; 2] {
        [self.raw.first.down, self.raw.step as isize].map(|it| it * self.dtype.size() as isize)
    }

    /// Some rows, from a column on that begins a panel.
    #[inline]
    pub(crate) fn part(mut self, rows: Range<usize>, column: usize) -> Self {
        assert!(rows.end <= self.shape[0] && column & (self.width - 1) == 0);
        let ([down, next], panel) = (self.byte_steps(), column >> self.width.trailing_zeros());
        let bytes = (rows.start as isize).wrapping_mul(down) + panel as isize * next;
        self.raw.first.start = self.raw.first.start.wrapping_offset(bytes);
        Self { shape: [rows.len(), self.shape[1].strict_sub(column)], ..self }
    }

    pub(crate) fn first(self) -> Tile<'a> {
        let shape = [self.shape[0], self.shape[1].min(self.width)];
        // SAFETY: they are some of its own elements.
        unsafe { Tile::new(self.raw.first, self.dtype, shape) }
    }
}

impl<'a> PanelsMut<'a> {
    #[inline]
    pub(crate) fn side_by_side(rows: TileMut<'a>, width: usize) -> Self {
        Self(Panels::side_by_side(rows.into_view(), width))
    }

    #[inline]
    pub(crate) fn packed(panels: TileMut<'a>, panel: [usize; 2]) -> Self {
        Self(Panels::packed(panels.into_view(), panel))
    }

    #[inline]
    pub(crate) fn view(&self) -> Panels<'_> {
        self.0
    }

    #[inline]
    pub(crate) fn part(&mut self, rows: Range<usize>, column: usize) -> PanelsMut<'_> {
        PanelsMut(self.0.part(rows, column))
    }
}
