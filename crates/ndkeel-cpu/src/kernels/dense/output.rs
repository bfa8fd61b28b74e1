//! The way from a tile of sums to the output, and through the epilogue while it is in cache.
#![allow(unsafe_code)]

use std::ops::Range;

use ndkeel_core::Result;

use super::matrix::Matrix;
use super::micro::Routines;
use crate::kernels::elementwise::Epilogue;
use crate::memory::operand::Operand;
use crate::memory::scratch::Scratch;

/// Where a kernel's results go: matrices whose rows follow each other in row-major order.
#[derive(Clone)]
pub(super) struct Output {
    /// The first matrix.
    pub matrix: Matrix,
    pub columns: usize,
    /// If a row is an image that one stride cannot walk: its width, and the step between lines.
    pub lines: Option<(usize, isize)>,
    pub epilogue: Option<Epilogue>,
}

/// A tile of one of the output's matrices.
#[derive(Clone)]
pub(super) struct OutputTile {
    /// The elements from the first matrix to this one.
    pub offset: isize,
    /// The rows in all the matrices before this one.
    pub rows_before: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl Output {
    /// The output of a convolution or a pool: a row of pixels for each channel.
    pub(super) fn of_images(output: Operand<'_>, epilogue: Option<Epilogue>) -> Self {
        let (merged, width) = (output.merged_stride(2), output.extent(1));
        Self {
            matrix: Matrix { column: merged.unwrap_or(output.stride(1)), ..output.matrix(3, 1) },
            columns: output.extent(2) * width,
            lines: merged.is_none().then(|| (width, output.stride(2))),
            epilogue,
        }
    }

    /// Whether sums can be kept in the output itself.
    #[inline]
    fn is_direct(&self, routines: &Routines) -> bool {
        self.matrix.has_rows_of(routines.dtype) && self.lines.is_none()
    }

    /// The scratch for [`stage`](Self::stage) and [`finish`](Self::finish).
    #[inline]
    pub(super) fn room(&self, routines: &Routines, [rows, columns]: [usize; 2]) -> usize {
        let staged = if self.is_direct(routines) { 0 } else { routines.room(rows * columns) };
        staged + self.epilogue.as_ref().map_or(0, Epilogue::scratch_bytes)
    }

    /// Room for the sums of a tile, unless the output can hold them.
    #[inline]
    pub(super) fn stage(
        &self,
        routines: &Routines,
        size: [usize; 2],
        scratch: &mut Scratch<'_>,
    ) -> Option<Matrix> {
        (!self.is_direct(routines)).then(|| routines.take(scratch, size))
    }

    /// Where a tile's sums are kept.
    #[inline]
    pub(super) fn sums(&self, tile: &OutputTile, stage: Option<Matrix>) -> Matrix {
        stage.unwrap_or(self.matrix.shifted(tile.offset).at(tile.rows.start, tile.columns.start))
    }

    /// Moves some of a tile's rows, counted from its top, to the output, and runs the epilogue.
    ///
    /// # Safety
    ///
    /// The tile lies in the output and belongs to this thread, and those sums are final.
    #[inline]
    pub(super) unsafe fn finish(
        &self,
        routines: &Routines,
        (tile, stage): (&OutputTile, Option<Matrix>),
        rows: Range<usize>,
        scratch: &mut Scratch<'_>,
    ) -> Result<()> {
        let top = tile.rows.start;
        let done = OutputTile { rows: top + rows.start..top + rows.end, ..tile.clone() };
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(stage) = stage {
                self.store(routines, &done, stage.at(rows.start, 0));
            }
            self.follow_up(&done, scratch)
        }
    }

    /// Copies sums to a tile, under the conditions of [`finish`](Self::finish).
    pub(super) unsafe fn store(&self, routines: &Routines, tile: &OutputTile, sums: Matrix) {
        let Range { start: left, end: right } = tile.columns;
        let (width, step) = self.lines.unwrap_or((self.columns, 0));
        for line in left / width..right.div_ceil(width) {
            let (first, end) = (left.max(line * width), right.min((line + 1) * width));
            let to = self.matrix.shifted(tile.offset + line as isize * step);
            let size = [tile.rows.len(), end - first];
            // SAFETY: the caller's promise, and this is the tile's share of one line.
            unsafe {
                routines.write(
                    sums.at(0, first - left),
                    size,
                    to.at(tile.rows.start, first - line * width),
                )
            };
        }
    }

    /// Runs the epilogue on a tile that this thread has stored.
    #[inline]
    pub(super) unsafe fn follow_up(
        &self,
        tile: &OutputTile,
        scratch: &mut Scratch<'_>,
    ) -> Result<()> {
        let Some(epilogue) = &self.epilogue else { return Ok(()) };
        let (rows, len) = (tile.rows.len(), tile.columns.len());
        let first = (tile.rows_before + tile.rows.start) * self.columns + tile.columns.start;
        if len == self.columns {
            // SAFETY: these are the tile's elements, which the caller has written.
            return unsafe { epilogue.apply(first..first + rows * len, scratch.rest()) };
        }
        let mut starts = (0..rows).map(|row| first + row * self.columns);
        // SAFETY: as above.
        unsafe { starts.try_for_each(|start| epilogue.apply(start..start + len, scratch.rest())) }
    }
}
