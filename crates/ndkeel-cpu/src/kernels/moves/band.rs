//! Keeps some diagonals of each matrix and zeroes the rest: `tril`, `triu` and `eye`.
#![allow(unsafe_code)]

use std::ops::Range;

use ndkeel_core::Result;

use crate::kernels::kernel::{Kernel, NANOS_PER_BYTE, Phase, Slot};
use crate::loops::copy::{Copier, Strided, copier};
use crate::memory::operand::{Operand, Ptr};
use crate::memory::scratch::Scratch;
use crate::memory::walk::{Axis, Cut, Walk};
use crate::simd::Level;

/// Keeps the elements where `low <= column - row <= high`.
pub(crate) fn lower(
    level: Level,
    out: &Operand<'_>,
    x: &Operand<'_>,
    low: i64,
    high: i64,
    slot: &mut Slot,
) {
    let (shape, size) = (out.shape(), out.dtype.size());
    let axis = |axis| Axis::of(shape, axis, [out, x]);
    slot.put(Band {
        copy: copier(level, size),
        size,
        starts: [out.start, x.start],
        matrices: (0..shape.len() - 2).map(axis).collect(),
        down: axis(shape.len() - 2),
        across: axis(shape.len() - 1),
        rows: Cut::new(shape[shape.len() - 2], PART / shape[shape.len() - 1]),
        diagonals: low..high + 1,
    });
}

/// About the elements in a part, which is some rows of one matrix.
const PART: usize = 4096;

struct Band {
    copy: Copier,
    size: usize,
    /// The output and the input.
    starts: [Ptr; 2],
    matrices: Walk<2>,
    down: Axis<2>,
    across: Axis<2>,
    rows: Cut,
    diagonals: Range<i64>,
}

impl Band {
    /// Copies or zeroes some rows and columns of the matrix at `offsets`.
    unsafe fn write(
        &self,
        offsets: [isize; 2],
        rows: Range<usize>,
        columns: Range<usize>,
        keep: bool,
    ) {
        if rows.is_empty() || columns.is_empty() {
            return;
        }
        let mut zero = 0u64;
        let zeros = Strided { start: (&raw mut zero).cast(), down: 0, across: 0 };
        let [to, from] = self.sides(offsets, rows.start, columns.start);
        // SAFETY: the caller keeps within its part.
        unsafe { (self.copy)(&to, if keep { &from } else { &zeros }, rows.len(), columns.len()) };
    }

    /// The output and the input from one element on.
    fn sides(&self, offsets: [isize; 2], row: usize, column: usize) -> [Strided; 2] {
        let offsets = self.across.advance(self.down.advance(offsets, row), column);
        [0, 1].map(|side| Strided {
            start: self.starts[side].at(offsets[side] * self.size as isize),
            down: self.down.steps[side],
            across: self.across.steps[side],
        })
    }
}

impl Kernel for Band {
    fn phase(&self, _: usize) -> Phase {
        let (matrices, [height, width]) =
            (self.matrices.len(), [self.down.extent, self.across.extent]);
        let each =
            15.0 * height.min(width) as f32 + (height * width * self.size) as f32 * NANOS_PER_BYTE;
        Phase { parts: matrices * self.rows.count, cost: matrices as f32 * each }
    }

    unsafe fn run(&self, _: usize, parts: Range<usize>, _: Scratch<'_>) -> Result<()> {
        let (Range { start: low, end: high }, width) = (self.diagonals.clone(), self.across.extent);
        for part in parts {
            let (matrix, top, count) = self.rows.locate(part);
            let (offsets, bottom) = (self.matrices.offsets(matrix), top + count);
            let row = |row: i64| row.clamp(top as i64, bottom as i64) as usize;
            let column = |column: i64| column.clamp(0, width as i64) as usize;
            // The rows that the band meets, and among those the rows that it covers.
            let met = row(1 - high)..row(width as i64 - low);
            let covered = row(width as i64 - high)..row(1 - low);
            let covered = if covered.is_empty() { met.end..met.end } else { covered };
            // SAFETY: every piece lies within this part's rows.
            unsafe {
                if high - low == 1 {
                    self.write(offsets, top..bottom, 0..width, false);
                    let sides = self.sides(offsets, met.start, column(met.start as i64 + low));
                    let [to, from] = sides.map(|it| Strided { across: it.down + it.across, ..it });
                    if !met.is_empty() {
                        (self.copy)(&to, &from, 1, met.len());
                    }
                    continue;
                }
                self.write(offsets, top..met.start, 0..width, false);
                self.write(offsets, covered.clone(), 0..width, true);
                self.write(offsets, met.end..bottom, 0..width, false);
                for row in (met.start..covered.start).chain(covered.end..met.end) {
                    let (start, end) = (column(row as i64 + low), column(row as i64 + high));
                    for (columns, keep) in
                        [(0..start, false), (start..end, true), (end..width, false)]
                    {
                        self.write(offsets, row..row + 1, columns, keep);
                    }
                }
            }
        }
        Ok(())
    }
}
