//! `take` and `take_along_axis`. The output, the input and the indices are walked in step, except
//! that along the indexed axis only the index moves the input.

use bytemuck::Pod;
use ndkeel_core::{DType, Result};

use super::index::{Index, out_of_range};
use crate::kernels::kernel::{Kernel, NANOS_PER_BYTE, Parts, Phase, Slot};
use crate::loops::LANES;
use crate::memory::scratch::Scratch;
use crate::memory::tile::{Stack, Tile, TileMut};
use crate::memory::tiling::{ACROSS, DOWN, Input, Source, Target, Tiling};
use crate::simd::Level;
use crate::simd::cache::prefetch;

/// The elements in a part.
const PART: usize = 4096;

/// `take`, in which the indices' axes replace `axis`.
pub(crate) fn lower_take(
    level: Level,
    out: Target<'_>,
    [x, indices]: [&Input<'_>; 2],
    axis: usize,
    slot: &mut Slot,
) {
    let (rank, inserted) = (x.view.rank(), indices.view.rank());
    let tiling = Tiling::new(out, [None; 2], |own| match own.checked_sub(axis) {
        None => [0, x.step(own, rank), 0],
        Some(among) if among < inserted => [0, 0, indices.step(among, inserted)],
        Some(_) => [0, x.step(own + 1 - inserted, rank), 0],
    });
    lower(level, tiling, [x, indices], axis, slot);
}

pub(crate) fn lower_take_along(
    level: Level,
    out: Target<'_>,
    [x, indices]: [&Input<'_>; 2],
    axis: usize,
    slot: &mut Slot,
) {
    let rank = out.view.rank();
    let steps = |own| [0, if own == axis { 0 } else { x.step(own, rank) }, indices.step(own, rank)];
    lower(level, Tiling::new(out, [None; 2], steps), [x, indices], axis, slot);
}

fn lower(
    level: Level,
    mut tiling: Tiling<3>,
    [x, indices]: [&Input<'_>; 2],
    axis: usize,
    slot: &mut Slot,
) {
    fn of<T: Pod>(indices: DType) -> Loop {
        match indices {
            DType::I32 => gather::<T, i32>,
            DType::U32 => gather::<T, u32>,
            _ => gather::<T, i64>,
        }
    }
    tiling.follow(0);
    let (across, down) = (tiling.pop(ACROSS), tiling.pop(DOWN));
    let columns = tiling.cut(ACROSS, PART);
    tiling.cut(DOWN, PART / columns);
    let size = x.dtype.size();
    let run = match size {
        1 => of::<u8>(indices.dtype),
        2 => of::<u16>(indices.dtype),
        4 => of::<u32>(indices.dtype),
        _ => of::<u64>(indices.dtype),
    };
    let each = if across.steps[2] == 0 { 3.0 * NANOS_PER_BYTE * size as f32 } else { 1.0 };
    let cost = (tiling.matrices() * down.extent) as f32 * (5.0 + each * across.extent as f32);
    let (extent, step) = (x.shape()[axis], x.step(axis, x.view.rank()));
    let (x, indices) = (x.source(), indices.source());
    slot.put(Gather { level, run, tiling, x, indices, axis, extent, step, cost });
}

/// Fills a tile, or gives the first index that is out of range. For each row of the tile, the stack
/// has a layer whose rows are the places along the indexed axis.
type Loop = fn(Level, TileMut<'_>, Stack<'_>, Tile<'_>) -> Result<(), i64>;

struct Gather {
    level: Level,
    run: Loop,
    tiling: Tiling<3>,
    x: Source,
    indices: Source,
    /// The indexed axis.
    axis: usize,
    extent: usize,
    step: isize,
    cost: f32,
}

impl Kernel for Gather {
    fn phase(&self, _: usize) -> Phase {
        Phase { parts: self.tiling.parts().len(), cost: self.cost }
    }

    fn run(&self, _: usize, mut parts: Parts<'_>, _: Scratch<'_>) -> Result<()> {
        let (running, [down, across]) = (parts.running(), self.tiling.steps(1));
        for (out, at) in self.tiling.tiles(&mut parts) {
            let shape = [at.shape[0], self.extent, at.shape[1]];
            let x = self.x.stack(running, at.offsets[1], [down, self.step, across], shape);
            let indices = self.indices.tile(running, at.offsets[2], self.tiling.steps(2), at.shape);
            (self.run)(self.level, out, x, indices)
                .map_err(|index| out_of_range(index, self.axis, self.extent))?;
        }
        Ok(())
    }
}

/// Looking things up gains nothing from wider vectors, so there is one version.
fn gather<T: Pod, I: Index>(
    level: Level,
    mut out: TileMut<'_>,
    x: Stack<'_>,
    indices: Tile<'_>,
) -> Result<(), i64> {
    let ([rows, columns], first) = (indices.shape(), x.layer(0));
    let (extent, has_rows) = (first.rows(), out.view().has_rows());
    assert!(out.view().shape() == [rows, columns] && first.columns() == columns);
    match (first.steps(), indices.steps()[1]) {
        ([_, 1], 0) if has_rows && columns >= LANES => {
            for row in 0..rows {
                let place = indices.get::<I>(row, 0).place(extent)?;
                // No prefetcher can guess the next row.
                if row + 1 < rows {
                    let next: i64 = indices.get::<I>(row + 1, 0).into();
                    let next = x.layer(row + 1).address(next as usize, 0);
                    prefetch(next, 0..columns * size_of::<T>());
                }
                let from = x.layer(row).part(place..place + 1, 0..columns);
                out.lend().part(row..row + 1, 0..columns).copy_from(level, from);
            }
        }
        ([_, 1], 0) if has_rows => {
            for row in 0..rows {
                let from = x.layer(row).row::<T>(indices.get::<I>(row, 0).place(extent)?);
                let pairs = out.row::<T>(row).iter_mut().zip(from);
                pairs.take(LANES - 1).for_each(|(out, &value)| *out = value);
            }
        }
        ([_, 0], _) if indices.steps()[0] == 0 && columns < LANES / 2 && rows > columns => {
            for column in 0..columns {
                let from = x.across(indices.get::<I>(0, column).place(extent)?).some_columns(0..1);
                out.lend().part(0..rows, column..column + 1).copy_from(level, from);
            }
        }
        ([1, 0], 1) if has_rows => {
            for row in 0..rows {
                let line = x.layer(row).transposed().row::<T>(0);
                for (out, index) in out.row::<T>(row).iter_mut().zip(indices.row::<I>(row)) {
                    *out = line[index.place(line.len())?];
                }
            }
        }
        _ => {
            for row in 0..rows {
                let layer = x.layer(row);
                for column in 0..columns {
                    let place = indices.get::<I>(row, column).place(layer.rows())?;
                    *out.at::<T>(row, column) = layer.get(place, column);
                }
            }
        }
    }
    Ok(())
}
