//! The way from a tile of sums to the output, and through the epilogue while it is in cache.

use std::ops::Range;

use bytemuck::Pod;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use ndkeel_core::{DType, Element};

use super::product::Sums;
use crate::kernels::elementwise::Epilogue;
use crate::memory::grid::{Grid, Piece};
use crate::memory::scratch::Scratch;
use crate::memory::tile::{Tile, TileMut};
use crate::memory::walk::pieces;
use crate::micro::Routines;
use crate::simd::Level;

/// Where a kernel's results go.
pub(super) struct Output {
    pub grid: Grid,
    pub epilogue: Option<Epilogue>,
}

/// One call's means to write there.
pub(super) struct Writer<'a> {
    routines: &'a Routines,
    epilogue: Option<Epilogue>,
    /// Room for the sums of a piece, unless the output can hold them.
    stage: Option<TileMut<'a>>,
    scratch: Scratch<'a>,
}

/// The sums of one piece of the output.
pub(super) struct Pending<'a, 'b>(pub &'a mut Writer<'b>, pub Piece<'a>);

impl Output {
    /// The scratch for a writer of pieces up to this size.
    #[inline]
    pub(super) fn room(&self, routines: &Routines, [rows, columns]: [usize; 2]) -> usize {
        let staged = if self.grid.has_rows_of(routines.dtype) { 0 } else { rows * columns };
        routines.room(staged) + self.epilogue.as_ref().map_or(0, Epilogue::scratch_bytes)
    }

    #[inline]
    pub(super) fn writer<'a>(
        &self,
        routines: &'a Routines,
        size: [usize; 2],
        mut scratch: Scratch<'a>,
    ) -> Writer<'a> {
        let is_direct = self.grid.has_rows_of(routines.dtype);
        let stage = (!is_direct).then(|| routines.take(&mut scratch, size));
        Writer { routines, epilogue: self.epilogue, stage, scratch }
    }
}

impl Writer<'_> {
    /// Runs the epilogue on some rows that have been stored.
    #[inline]
    pub(super) fn follow_up(&mut self, piece: &mut Piece<'_>, rows: Range<usize>) {
        if let Some(epilogue) = &self.epilogue {
            epilogue.apply(piece.elements(rows), self.scratch.rest());
        }
    }
}

impl Sums for Pending<'_, '_> {
    #[inline]
    fn shape(&self) -> [usize; 2] {
        self.1.shape()
    }

    #[inline]
    fn room_for(&mut self, rows: Range<usize>, columns: Range<usize>) -> TileMut<'_> {
        match &mut self.0.stage {
            Some(stage) => stage.lend().part(rows, columns),
            None => self.1.tile(rows, columns),
        }
    }

    #[inline]
    fn finish(&mut self, rows: Range<usize>) {
        let Self(writer, piece) = self;
        if let Some(stage) = &writer.stage {
            store(writer.routines, stage.view().some_rows(rows.clone()), piece, rows.start);
        }
        writer.follow_up(piece, rows);
    }
}

/// Copies sums to the rows of a piece from `top` on, rounding if it is of half precision.
pub(super) fn store(routines: &Routines, sums: Tile<'_>, piece: &mut Piece<'_>, top: usize) {
    for line in piece.lines() {
        let from = sums.some_columns(line.clone());
        let mut to = piece.tile(top..top + sums.rows(), line);
        match to.view().dtype() {
            DType::F16 => narrow::<f16>(routines.level, from, to),
            DType::BF16 => narrow::<bf16>(routines.level, from, to),
            _ if to.view().has_rows() => _ = routines.read(from, to),
            _ => to.copy_from(routines.level, from),
        }
    }
}

fn narrow<H: Element + Pod>(level: Level, from: Tile<'_>, mut to: TileMut<'_>)
where
    [H]: HalfFloatSliceExt,
{
    const PIECE: usize = 256;
    let (mut wide, mut rounded) = ([0f32; PIECE], [H::default(); PIECE]);
    for columns in pieces(0..from.columns(), PIECE) {
        for rows in pieces(0..from.rows(), PIECE / columns.len()) {
            let (shape, len) = ([rows.len(), columns.len()], rows.len() * columns.len());
            TileMut::of(&mut wide, shape)
                .copy_from(level, from.part(rows.clone(), columns.clone()));
            rounded[..len].convert_from_f32_slice(&wide[..len]);
            to.lend().part(rows, columns.clone()).copy_from(level, Tile::of(&rounded, shape));
        }
    }
}
