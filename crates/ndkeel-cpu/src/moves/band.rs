//! Keeps some diagonals of each matrix and zeroes the rest: `tril`, `triu` and `eye`.
#![allow(unsafe_code)]

use std::ops::Range;

use ndkeel_core::Result;

use crate::isa::Level;
use crate::kernel::{Kernel, NANOS_PER_BYTE, Phase, Ptr, Slot};
use crate::scratch::Scratch;
use crate::strided::{Copier, Matrix, copier};
use crate::walk::{Axis, Operand, Walk};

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
        diagonals: low..high + 1,
    });
}

/// Each row is a part.
struct Band {
    copy: Copier,
    size: usize,
    /// The output and the input.
    starts: [Ptr; 2],
    matrices: Walk<2>,
    down: Axis<2>,
    across: Axis<2>,
    diagonals: Range<i64>,
}

impl Kernel for Band {
    fn phase(&self, _: usize) -> Phase {
        let parts = self.matrices.len() * self.down.extent;
        Phase {
            parts,
            cost: parts as f32 * (15.0 + (self.across.extent * self.size) as f32 * NANOS_PER_BYTE),
        }
    }

    unsafe fn run(&self, _: usize, parts: Range<usize>, _: Scratch<'_>) -> Result<()> {
        let (mut zero, width) = (0u64, self.across.extent);
        let zeros = Matrix { start: (&raw mut zero).cast(), down: 0, across: 0 };
        for part in parts {
            let row = part % self.down.extent;
            let offsets = self.down.advance(self.matrices.offsets(part / self.down.extent), row);
            let from = |side: usize, column| {
                let offset = self.across.advance(offsets, column)[side];
                let start = self.starts[side].at(offset * self.size as isize);
                Matrix { start, down: 0, across: self.across.steps[side] }
            };
            let column = |diagonal: i64| (diagonal + row as i64).clamp(0, width as i64) as usize;
            let (start, end) = (column(self.diagonals.start), column(self.diagonals.end));
            for (source, start, end) in
                [(zeros, 0, start), (from(1, start), start, end), (zeros, end, width)]
            {
                if start < end {
                    // SAFETY: the run lies within this part's row.
                    unsafe { (self.copy)(&from(0, start), &source, 1, end - start) };
                }
            }
        }
        Ok(())
    }
}
