//! Keeps some diagonals of each matrix and zeroes the rest: `tril`, `triu` and `eye`.

use std::ops::Range;

use ndkeel_core::Result;

use crate::kernels::kernel::{Kernel, NANOS_PER_BYTE, Parts, Phase, Slot};
use crate::memory::scratch::Scratch;
use crate::memory::tile::TileMut;
use crate::memory::tiling::{DOWN, Input, Source, Target, Tiling};
use crate::simd::Level;

/// About the elements in a part, which is some rows of one matrix.
const PART: usize = 4096;

/// Keeps the elements where `low <= column - row <= high`.
pub(crate) fn lower(
    level: Level,
    out: Target<'_>,
    x: &Input<'_>,
    low: i64,
    high: i64,
    slot: &mut Slot,
) {
    let (rank, size) = (out.view.rank(), out.dtype.size());
    let [height, width] = [out.shape()[rank - 2], out.shape()[rank - 1]];
    let mut tiling = Tiling::new(out, [Some(rank - 2), Some(rank - 1)], |n| [0, x.step(n, rank)]);
    tiling.cut(DOWN, PART / width);
    let each = 15.0 * height.min(width) as f32 + (height * width * size) as f32 * NANOS_PER_BYTE;
    let cost = tiling.matrices() as f32 * each;
    slot.put(Band { level, tiling, x: x.source(), diagonals: low..high + 1, cost });
}

struct Band {
    level: Level,
    tiling: Tiling<2>,
    x: Source,
    diagonals: Range<i64>,
    cost: f32,
}

impl Kernel for Band {
    fn phase(&self, _: usize) -> Phase {
        Phase { parts: self.tiling.parts().len(), cost: self.cost }
    }

    fn run(&self, _: usize, mut parts: Parts<'_>, _: Scratch<'_>) -> Result<()> {
        let running = parts.running();
        for (mut out, at) in self.tiling.tiles(&mut parts) {
            let x = self.x.tile(running, at.offsets[1], self.tiling.steps(1), at.shape);
            let ([height, width], top) = (at.shape, at.corner[0] as i64);
            let (low, high) = (self.diagonals.start + top, self.diagonals.end + top);
            let row = |row: i64| row.clamp(0, height as i64) as usize;
            let column = |column: i64| column.clamp(0, width as i64) as usize;
            // The rows that the band meets, and among those the rows that it covers.
            let met = row(1 - high)..row(width as i64 - low);
            let covered = row(width as i64 - high)..row(1 - low);
            let covered = if covered.is_empty() { met.end..met.end } else { covered };
            if high - low == 1 {
                let columns = column(met.start as i64 + low)..width;
                out.copy_from(self.level, x.zeroed());
                let from = x.part(met.clone(), columns.clone()).diagonal();
                out.part(met, columns).diagonal().copy_from(self.level, from);
                continue;
            }
            let write = |out: &mut TileMut<'_>, rows: Range<usize>, columns: Range<usize>, keep| {
                if !rows.is_empty() && !columns.is_empty() {
                    let from =
                        if keep { x } else { x.zeroed() }.part(rows.clone(), columns.clone());
                    out.lend().part(rows, columns).copy_from(self.level, from);
                }
            };
            write(&mut out, 0..met.start, 0..width, false);
            write(&mut out, covered.clone(), 0..width, true);
            write(&mut out, met.end..height, 0..width, false);
            let (has_rows, size) = (x.has_rows() && out.view().has_rows(), x.dtype().size());
            for row in (met.start..covered.start).chain(covered.end..met.end) {
                let (start, end) = (column(row as i64 + low), column(row as i64 + high));
                if has_rows {
                    let (to, kept) = (out.bytes(row), start * size..end * size);
                    to[..kept.start].fill(0);
                    to[kept.end..].fill(0);
                    to[kept.clone()].copy_from_slice(&x.bytes(row)[kept]);
                    continue;
                }
                write(&mut out, row..row + 1, 0..start, false);
                write(&mut out, row..row + 1, start..end, true);
                write(&mut out, row..row + 1, end..width, false);
            }
        }
        Ok(())
    }
}
