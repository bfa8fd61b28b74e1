//! An output as a batch of matrices, cut into cells that are each a part.
//!
//! Cells are small, so that any number of threads can share them evenly. A thread gets its
//! consecutive cells as a few large boxes, so that a product packs each operand as seldom as it can.
//! The grid only reshapes its output, and so different boxes have different elements.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use ndkeel_core::DType;

use super::operand::Ptr;
use super::tile::TileMut;
use super::tiling::{Parts, Target};
use super::walk::{Axis, Walk, lines};
use crate::simd::copy::Strided;

/// The axes of a grid.
pub(crate) const MATRICES: usize = 0;
pub(crate) const ROWS: usize = 1;
pub(crate) const COLUMNS: usize = 2;

/// An extent cut into cells of whole grains, which differ in size by at most one grain.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Split {
    extent: usize,
    grain: usize,
    count: usize,
}

impl Split {
    #[inline]
    pub(crate) fn among(extent: usize, grain: usize, count: usize) -> Self {
        Self { extent, grain, count }
    }

    /// Cells of one grain each.
    #[inline]
    pub(crate) fn every(extent: usize, grain: usize) -> Self {
        Self::among(extent, grain, extent.div_ceil(grain))
    }

    #[inline]
    pub(crate) fn whole(extent: usize) -> Self {
        Self::among(extent, 1, 1)
    }

    /// The places of some cells.
    #[inline]
    pub(crate) fn places(&self, cells: Range<usize>) -> Range<usize> {
        let edge = |cell: usize| match cell {
            0 => 0,
            _ if cell >= self.count => self.extent,
            _ => {
                let grains = self.extent.div_ceil(self.grain) as u128;
                (cell as u128 * grains / self.count as u128) as usize * self.grain
            }
        };
        edge(cells.start)..edge(cells.end)
    }
}

/// How the matrices, their rows and their columns are cut, and how the cells are numbered.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cells {
    splits: [Split; 3],
    /// The axes, from the one that threads split first.
    order: [u8; 3],
    from_both_ends: bool,
}

impl Cells {
    #[inline]
    pub(crate) fn new(splits: [Split; 3], order: [usize; 3]) -> Self {
        assert!([MATRICES, ROWS, COLUMNS].iter().all(|axis| order.contains(axis)));
        Self { splits, order: order.map(|axis| axis as u8), from_both_ends: false }
    }

    /// Takes the cells of the second axis from its two ends in turn. Where their cost rises along
    /// it, any range of parts then costs alike.
    pub(crate) fn zigzag(self) -> Self {
        Self { from_both_ends: true, ..self }
    }

    #[inline]
    fn parts(&self) -> usize {
        self.splits.iter().map(|split| split.count).product()
    }

    #[inline]
    fn shape(&self) -> [usize; 3] {
        self.splits.map(|split| split.extent)
    }

    /// Takes the largest box of cells from the front of some parts.
    #[inline]
    fn take(&self, parts: &mut Range<usize>) -> [Range<usize>; 3] {
        let mut cells = self.splits.map(|split| 0..split.count);
        let mut each = self.parts();
        for (depth, axis) in self.order.map(usize::from).into_iter().enumerate() {
            if parts.start.is_multiple_of(each) && parts.len() >= each {
                break;
            }
            let count = self.splits[axis].count;
            each /= count;
            let at = parts.start / each % count;
            let whole = if parts.start.is_multiple_of(each) { parts.len() / each } else { 0 };
            if depth == 1 && self.from_both_ends {
                let at = if at.is_multiple_of(2) { at / 2 } else { count - 1 - at / 2 };
                cells[axis] = at..at + 1;
            } else {
                cells[axis] = at..count.min(at + whole.max(1));
            }
            if whole > 0 {
                break;
            }
        }
        parts.start += cells.iter().map(Range::len).product::<usize>();
        cells
    }
}

pub(crate) struct Grid {
    /// `None` stands for the kernel's shared memory.
    start: Option<Ptr>,
    dtype: DType,
    matrices: Walk<1>,
    steps: [isize; 2],
    /// Where one step cannot walk a row, as with some images: the width of its lines, and their step.
    lines: Option<(usize, isize)>,
    cells: Cells,
}

impl Grid {
    /// Reshapes an output that is not empty. One step must walk down a matrix.
    #[inline]
    pub(crate) fn new(out: Target<'_>, cells: Cells) -> Self {
        Self::over(Some(out.first()), out.dtype, out.walk(), cells)
    }

    /// Whether an output can be matrices of this shape, where its last axis is the columns.
    #[inline]
    pub(crate) fn fits(out: &Target<'_>, [rows, columns]: [usize; 2]) -> bool {
        let mut walk = out.walk();
        walk.peel(columns);
        walk.innermost().extent.is_multiple_of(rows)
    }

    /// Results in row-major order that a first phase leaves in shared memory.
    pub(crate) fn shared(dtype: DType, cells: Cells) -> Self {
        let extent = cells.shape().into_iter().fold(1, usize::strict_mul);
        Self::over(None, dtype, [Axis { extent, steps: [1] }].into_iter().collect(), cells)
    }

    #[inline]
    fn over(start: Option<Ptr>, dtype: DType, mut walk: Walk<1>, cells: Cells) -> Self {
        let [matrices, rows, columns] = cells.shape();
        let width = walk.innermost().extent.min(columns);
        let [across, next_line, down] = [width, columns / width, rows].map(|it| walk.peel(it));
        assert!(columns.is_multiple_of(width) && walk.len() == matrices);
        let lines = (width < columns).then_some((width, next_line));
        Self { start, dtype, matrices: walk, steps: [down, across], lines, cells }
    }

    /// Cuts it into other cells.
    #[inline]
    pub(crate) fn recut(self, cells: Cells) -> Self {
        assert!(cells.shape() == self.cells.shape());
        Self { cells, ..self }
    }

    #[inline]
    pub(crate) fn parts(&self) -> usize {
        self.cells.parts()
    }

    /// Whether each row is contiguous, and of this dtype.
    #[inline]
    pub(crate) fn has_rows_of(&self, dtype: DType) -> bool {
        self.dtype == dtype && self.steps[1] == 1 && self.lines.is_none()
    }

    /// The boxes that make up some parts.
    #[inline]
    pub(crate) fn regions<'a>(&'a self, parts: Parts<'a>) -> impl Iterator<Item = Region<'a>> {
        let bytes = || self.cells.shape().iter().product::<usize>() * self.dtype.size();
        let start = self.start.unwrap_or_else(|| parts.shared_to_fill(0..bytes()));
        let mut parts = parts.range();
        assert!(parts.end <= self.cells.parts());
        std::iter::from_fn(move || {
            let cells = (!parts.is_empty()).then(|| self.cells.take(&mut parts))?;
            let places = [0, 1, 2].map(|axis| self.cells.splits[axis].places(cells[axis].clone()));
            Some(Region { grid: self, start, cells, places })
        })
    }
}

/// A box of a grid, which is the caller's alone.
pub(crate) struct Region<'a> {
    grid: &'a Grid,
    start: Ptr,
    cells: [Range<usize>; 3],
    places: [Range<usize>; 3],
}

impl Region<'_> {
    /// Its matrices, rows and columns.
    #[inline]
    pub(crate) fn places(&self) -> [Range<usize>; 3] {
        self.places.clone()
    }

    #[inline]
    pub(crate) fn cells(&self, axis: usize) -> Range<usize> {
        self.cells[axis].clone()
    }

    /// Some of its rows and columns in one of its matrices.
    #[inline]
    pub(crate) fn piece(
        &mut self,
        matrix: usize,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Piece<'_> {
        let Self { grid, start, places: [matrices, own_rows, own_columns], .. } = self;
        assert!(
            matrices.contains(&matrix) & covers(own_rows, &rows) & covers(own_columns, &columns)
        );
        let start = Ptr(start.at(grid.matrices.offsets(matrix)[0] * grid.dtype.size() as isize));
        Piece { grid, start, matrix, rows, columns }
    }
}

/// A rectangle in one matrix. Its methods count from its own corner.
pub(crate) struct Piece<'a> {
    grid: &'a Grid,
    /// Of the matrix.
    start: Ptr,
    matrix: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl<'a> Piece<'a> {
    #[inline]
    pub(crate) fn shape(&self) -> [usize; 2] {
        [self.rows.len(), self.columns.len()]
    }

    /// The stretches of its columns that one step can walk.
    #[inline]
    pub(crate) fn lines(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let width = self.grid.lines.map_or(self.columns.end.max(1), |(width, _)| width);
        let first = self.columns.start;
        lines(self.columns.clone(), width).map(move |(line, own)| {
            line * width + own.start - first..line * width + own.end - first
        })
    }

    /// The columns lie in one of the [`lines`](Self::lines).
    #[inline]
    pub(crate) fn tile(&mut self, rows: Range<usize>, columns: Range<usize>) -> TileMut<'_> {
        assert!(rows.end <= self.rows.len() && columns.end <= self.columns.len());
        let Grid { dtype, steps: [down, across], lines, .. } = *self.grid;
        let (row, mut column) = (self.rows.start + rows.start, self.columns.start + columns.start);
        let mut offset = row as isize * down;
        if let Some((width, step)) = lines {
            (offset, column) = (offset + (column / width) as isize * step, column % width);
            assert!(column + columns.len() <= width);
        }
        let start = self.start.at((offset + column as isize * across) * dtype.size() as isize);
        // SAFETY: they are some elements of the region, which is borrowed.
        unsafe { TileMut::new(Strided { start, down, across }, dtype, [rows.len(), columns.len()]) }
    }

    /// All of it, which is one line.
    #[inline]
    pub(crate) fn whole(&mut self) -> TileMut<'_> {
        self.tile(0..self.rows.len(), 0..self.columns.len())
    }

    /// Lends some rows to another job on the same output.
    #[inline]
    pub(crate) fn elements(&mut self, rows: Range<usize>) -> Elements<'_> {
        assert!(rows.end <= self.rows.len() && self.grid.start.is_some());
        let [_, height, pitch] = self.grid.cells.shape();
        let first = (self.matrix * height + self.rows.start + rows.start) * pitch;
        let (len, count) = (self.columns.len(), rows.len());
        let [len, count] = if len == pitch { [len * count, 1] } else { [len, count] };
        Elements { first: first + self.columns.start, len, pitch, count, life: PhantomData }
    }
}

/// The right to some elements of an output.
pub(crate) struct Elements<'a> {
    first: usize,
    len: usize,
    pitch: usize,
    count: usize,
    life: PhantomData<&'a mut [u8]>,
}

impl Elements<'_> {
    /// Their places in the output's row-major order.
    #[inline]
    pub(crate) fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count).map(|n| self.first + n * self.pitch).map(|start| start..start + self.len)
    }
}

#[inline]
fn covers(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    (outer.start <= inner.start) & (inner.end <= outer.end)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::walk::pieces;

    #[test]
    fn any_grouping_of_parts_covers_each_element_once() {
        // Two matrices of five rows, each of which is two lines of three with a gap after them.
        let axes = [(10, 8), (2, 4), (3, 1)].map(|(extent, step)| Axis { extent, steps: [step] });
        let splits = [Split::every(2, 1), Split::among(5, 1, 3), Split::every(6, 4)];
        for (order, group) in [[0, 1, 2], [0, 2, 1], [2, 0, 1]].into_iter().zip([1, 5, 7]) {
            for cells in [Cells::new(splits, order), Cells::new(splits, order).zigzag()] {
                let mut values = [0u32; 80];
                let start = Some(Ptr(values.as_mut_ptr().cast()));
                let grid = Grid::over(start, DType::U32, axes.into_iter().collect(), cells);
                for parts in pieces(0..cells.parts(), group) {
                    // SAFETY: the values outlive the parts, and the ranges are disjoint.
                    for mut region in grid.regions(unsafe { Parts::new(parts) }) {
                        let [matrices, rows, columns] = region.places();
                        for matrix in matrices {
                            let mut piece = region.piece(matrix, rows.clone(), columns.clone());
                            for line in piece.lines() {
                                let mut tile = piece.tile(0..rows.len(), line);
                                for row in 0..rows.len() {
                                    tile.row::<u32>(row).iter_mut().for_each(|seen| *seen += 1);
                                }
                            }
                        }
                    }
                }
                assert_eq!(values, std::array::from_fn(|n| u32::from(n % 4 < 3)));
            }
        }
    }
}
