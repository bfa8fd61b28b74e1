//! Cuts a batch of matrices into parts for the scheduler, and joins ranges of parts into tiles.
//!
//! Parts are small, so that any number of threads can share them evenly. Consecutive parts are
//! computed as one rectangle, so a thread that gets many packs each operand as seldom as it can.

use std::ops::Range;

use ndkeel_core::Result;

use super::micro::{Routines, TILE_ROWS};
use super::product::ROW_CHUNK;
use crate::memory::walk::pieces;

/// About the columns of a part: at least a panel on every instruction set.
const PART_COLUMNS: usize = 64;

/// The most rows of a tile. They repay packing to within a per cent, and their sums stay in L3.
const MOST_ROWS: usize = 24 * ROW_CHUNK;

/// The `row_preference` of a product that packs its right operand: packing costs about this many
/// times more than reading the left operand again.
pub(super) const ROW_PREFERENCE: usize = 4;

/// The nanoseconds to read an element again from L3, and to pack, convert or gather one.
pub(super) const REREADING: f32 = 0.03;
pub(super) const PACKING: f32 = 0.15;

#[derive(Clone, Copy, Debug)]
pub(super) struct Tiling {
    /// The rows and columns of each matrix.
    size: [usize; 2],
    /// The most rows and columns of a tile.
    largest: [usize; 2],
    /// The parts along each axis, and the register tiles or panels that they share out.
    counts: [usize; 2],
    grains: [usize; 2],
    panel: usize,
    /// The axis along which threads split a matrix first.
    major: usize,
}

impl Tiling {
    /// Threads that split the rows each pack the same columns, so they do that only if there are
    /// `row_preference` times as many rows.
    #[inline]
    pub(super) fn new(routines: &Routines, size: [usize; 2], row_preference: usize) -> Self {
        let grains = [size[0].div_ceil(TILE_ROWS), routines.panels(size[1])];
        // An even number of parts, where there are several, halves evenly.
        let rows = size[0].div_ceil(ROW_CHUNK);
        Self {
            size,
            largest: [size[0].min(MOST_ROWS), size[1].min(routines.column_block())],
            counts: [rows + usize::from(rows > 1) * (rows % 2), size[1].div_ceil(PART_COLUMNS)],
            grains,
            panel: routines.panel,
            major: usize::from(size[0] / row_preference <= size[1]),
        }
    }

    /// The most rows and columns of a tile.
    pub(super) fn largest(&self) -> [usize; 2] {
        self.largest
    }

    /// Where a part begins along an axis. Parts differ in size by at most a tile or a panel.
    #[inline]
    fn edge(&self, axis: usize, part: usize) -> usize {
        if part == 0 || part == self.counts[axis] {
            return if part == 0 { 0 } else { self.size[axis] };
        }
        let grains = part as u128 * self.grains[axis] as u128 / self.counts[axis] as u128;
        grains as usize * [TILE_ROWS, self.panel][axis]
    }

    /// The nanoseconds lost by one more cut, given those that it takes to ready an element of the
    /// left operand and of the right.
    pub(super) fn cost_of_a_cut(&self, depth: usize, [left, right]: [f32; 2]) -> f32 {
        // A cut across the major axis repeats one whole operand, and a part's worth of the other.
        let mut repeated = [self.size[0].min(ROW_CHUNK), self.size[1].min(PART_COLUMNS)];
        repeated[1 - self.major] = self.largest[1 - self.major];
        depth as f32 * (repeated[0] as f32 * left + repeated[1] as f32 * right)
    }

    /// The parts of one matrix.
    pub(super) fn parts(&self) -> usize {
        self.counts.iter().product()
    }

    /// Visits the matrix number, rows and columns of tiles that cover some parts.
    #[inline]
    pub(super) fn visit(
        &self,
        mut parts: Range<usize>,
        mut visit: impl FnMut(usize, Range<usize>, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let (counts, major, minor) = (self.counts, self.major, 1 - self.major);
        let each = counts[0] * counts[1];
        while !parts.is_empty() {
            let (matrix, mut ranges) = (parts.start / each, [0..counts[0], 0..counts[1]]);
            let within = parts.start % each;
            if within > 0 || parts.len() < each {
                let (line, along) = (within / counts[minor], within % counts[minor]);
                let lines = if along == 0 { parts.len() / counts[minor] } else { 0 };
                ranges[major] = line..counts[major].min(line + lines.max(1));
                ranges[minor] = along..counts[minor].min(along + parts.len());
            }
            parts.start += ranges[0].len() * ranges[1].len();
            let [rows, columns] = [0, 1]
                .map(|axis| self.edge(axis, ranges[axis].start)..self.edge(axis, ranges[axis].end));
            for rows in pieces(rows, self.largest[0]) {
                for columns in pieces(columns.clone(), self.largest[1]) {
                    visit(matrix, rows.clone(), columns)?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ndkeel_core::DType;

    use super::*;
    use crate::simd::Level;

    #[test]
    fn any_grouping_of_parts_covers_each_element_once() {
        let level = Level::all().last().unwrap();
        for size in [[1, 1], [100, 700], [1300, 70], [49, 64]] {
            let tiling = Tiling::new(Routines::new(level, DType::F64), size, 1);
            for group in [1, 2, 5, 7, 1000] {
                let mut seen = vec![0u8; 3 * size[0] * size[1]];
                for parts in pieces(0..3 * tiling.parts(), group) {
                    let mark = |matrix: usize, rows: Range<usize>, columns: Range<usize>| {
                        assert!(rows.len() <= MOST_ROWS && columns.len() <= tiling.largest()[1]);
                        for row in rows {
                            let row = &mut seen[(matrix * size[0] + row) * size[1]..];
                            row[columns.clone()].iter_mut().for_each(|count| *count += 1);
                        }
                        Ok(())
                    };
                    tiling.visit(parts, mark).unwrap();
                }
                assert!(seen.iter().all(|&count| count == 1), "{size:?} in groups of {group}");
            }
        }
    }
}
