//! `put_along_axis` and `index_add`. A part has the whole of the indexed axis, so repeated indices
//! apply in order.

use std::marker::PhantomData;
use std::num::Wrapping;
use std::ops::Add;

use bytemuck::Pod;
use half::{bf16, f16};
use ndkeel_core::{DType, Result};

use super::index::{Index, out_of_range};
use crate::kernels::kernel::{Kernel, NANOS_PER_BYTE, Needs, Parts, Phase, Slot};
use crate::loops::LANES;
use crate::memory::port::Port;
use crate::memory::scratch::Scratch;
use crate::memory::tile::{Tile, TileMut};
use crate::memory::tiling::{ACROSS, DOWN, Input, Source, Target, Tiling};
use crate::simd::Level;
use crate::simd::cache::prefetch;

/// About the values in a part that goes line by line.
const PART: usize = 4096;

/// The columns in a part that goes row by row: enough that two threads rarely share a cache line.
const STRIPE: usize = 256;

/// With `add`, the indices have only the one axis.
pub(crate) fn lower(
    level: Level,
    x: Target<'_>,
    [indices, values]: [&Input<'_>; 2],
    axis: usize,
    add: bool,
    slot: &mut Slot,
) {
    fn of<M: Update>(indices: DType) -> Loop {
        match indices {
            DType::I32 => scatter::<M, i32>,
            DType::U32 => scatter::<M, u32>,
            _ => scatter::<M, i64>,
        }
    }
    let (dtype, rank) = (x.dtype, x.view.rank());
    let index_step = |own| match add {
        true if own == axis => indices.step(0, 1),
        true => 0,
        false => indices.step(own, rank),
    };
    let steps = |own| [0, values.step(own, rank), index_step(own)];
    let mut tiling = Tiling::new(x, [Some(axis), None], steps);
    tiling.follow(0);
    let (beside, count) = (tiling.pop(ACROSS), indices.shape()[if add { 0 } else { axis }]);
    let half = add && dtype != dtype.compute();
    let nearer = beside.steps[0].abs() > tiling.axis(DOWN).steps[0].abs();
    let by_line = (beside.extent == 1 || nearer) && !half;
    let width = if half { 2 * LANES } else { STRIPE };
    tiling.cut(ACROSS, if by_line { PART / count.max(1) } else { width });
    let run = match (add, dtype, dtype.size()) {
        (false, _, 1) => of::<Put<u8>>,
        (false, _, 2) => of::<Put<u16>>,
        (false, _, 4) => of::<Put<u32>>,
        (false, ..) => of::<Put<u64>>,
        (_, DType::F16, _) => of::<Accumulate<f16, f32>>,
        (_, DType::BF16, _) => of::<Accumulate<bf16, f32>>,
        (_, DType::F32, _) => of::<Accumulate<f32, f32>>,
        (_, DType::F64, _) => of::<Accumulate<f64, f64>>,
        (.., 1) => of::<Accumulate<Wrapping<u8>, Wrapping<u8>>>,
        (.., 2) => of::<Accumulate<Wrapping<u16>, Wrapping<u16>>>,
        (.., 4) => of::<Accumulate<Wrapping<u32>, Wrapping<u32>>>,
        _ => of::<Accumulate<Wrapping<u64>, Wrapping<u64>>>,
    }(indices.dtype);
    let whole_rows = !by_line && beside.steps[2] == 0;
    let each = if whole_rows { 3.0 * NANOS_PER_BYTE * dtype.size() as f32 } else { 1.0 };
    let [lines, len] = if by_line { [beside.extent, count] } else { [count, beside.extent] };
    let cost = (tiling.matrices() * lines) as f32 * (5.0 + each * len as f32);
    let port = |port: fn(_, _, _, _) -> Port| port(level, dtype, DType::F32, 0);
    let widened = half.then(|| [port(Port::reading), port(Port::writing)]);
    let (values, indices) = (values.source(), indices.source());
    slot.put(Scatter { run, tiling, values, indices, axis, count, by_line, widened, cost });
}

/// Updates a tile from as many columns of values and indices, or gives the first index that is out
/// of range. With the flag it finishes each column before the next.
type Loop = fn(TileMut<'_>, Tile<'_>, Tile<'_>, bool) -> Result<(), i64>;

struct Scatter {
    run: Loop,
    tiling: Tiling<3>,
    values: Source,
    indices: Source,
    axis: usize,
    /// The indices along that axis.
    count: usize,
    by_line: bool,
    /// Reads and writes half-precision sums as float32, so that they round once.
    widened: Option<[Port; 2]>,
    cost: f32,
}

impl Scatter {
    fn area(&self) -> usize {
        self.tiling.longest(DOWN) * self.tiling.longest(ACROSS)
    }
}

impl Kernel for Scatter {
    fn needs(&self) -> Needs {
        Needs {
            scratch: self.widened.map_or(0, |[it, _]| it.room(self.area())),
            ..Needs::default()
        }
    }

    fn phase(&self, _: usize) -> Phase {
        Phase { parts: self.tiling.parts().len(), cost: self.cost }
    }

    fn run(&self, _: usize, mut parts: Parts<'_>, mut scratch: Scratch<'_>) -> Result<()> {
        let (running, tiling) = (parts.running(), &self.tiling);
        let mut widened = self.widened.map(|it| (it, it[0].stage(&mut scratch, self.area())));
        for (x, at) in tiling.tiles(&mut parts) {
            let shape = [self.count, at.shape[1]];
            let values = self.values.tile(running, at.offsets[1], tiling.steps(1), shape);
            let indices = self.indices.tile(running, at.offsets[2], tiling.steps(2), shape);
            let outcome = match &mut widened {
                None => (self.run)(x, values, indices, self.by_line),
                Some(([reader, writer], staging)) => {
                    let outcome =
                        (self.run)(reader.fetch(staging, x.view()), values, indices, false);
                    writer.deliver(staging, x);
                    outcome
                }
            };
            outcome.map_err(|index| out_of_range(index, self.axis, at.shape[0]))?;
        }
        Ok(())
    }
}

/// What a value does to the element that its index picks.
trait Update: 'static {
    type Value: Pod;
    type Element: Pod;

    fn apply(element: &mut Self::Element, value: Self::Value);
}

struct Put<T>(PhantomData<T>);
struct Accumulate<T, Sum>(PhantomData<(T, Sum)>);

impl<T: Pod> Update for Put<T> {
    type Value = T;
    type Element = T;

    #[inline(always)]
    fn apply(element: &mut T, value: T) {
        *element = value;
    }
}

impl<T: Pod + Into<Sum>, Sum: Pod + Add<Output = Sum>> Update for Accumulate<T, Sum> {
    type Value = T;
    type Element = Sum;

    #[inline(always)]
    fn apply(element: &mut Sum, value: T) {
        *element = *element + value.into();
    }
}

fn scatter<M: Update, I: Index>(
    mut x: TileMut<'_>,
    values: Tile<'_>,
    indices: Tile<'_>,
    by_line: bool,
) -> Result<(), i64> {
    let ([count, columns], extent) = (indices.shape(), x.view().rows());
    assert!(values.shape() == [count, columns] && x.view().columns() == columns);
    let steps = [x.view().steps(), values.steps(), indices.steps()];
    if by_line && steps.iter().all(|steps| steps[DOWN] == 1) {
        let (mut x, values, indices) = (x.transposed(), values.transposed(), indices.transposed());
        for line in 0..columns {
            let x = x.row(line);
            for (&value, index) in values.row(line).iter().zip(indices.row::<I>(line)) {
                M::apply(&mut x[index.place(x.len())?], value);
            }
        }
    } else if !by_line && steps.map(|steps| steps[ACROSS]) == [1, 1, 0] {
        for row in 0..count {
            let place = indices.get::<I>(row, 0).place(extent)?;
            // No prefetcher can guess the next row.
            if row + 1 < count && columns >= LANES {
                let next: i64 = indices.get::<I>(row + 1, 0).into();
                prefetch(x.view().address(next as usize, 0), 0..columns * size_of::<M::Element>());
            }
            x.row(place).iter_mut().zip(values.row(row)).for_each(|(x, &it)| M::apply(x, it));
        }
    } else {
        let mut one = |row, column| {
            let place = indices.get::<I>(row, column).place(extent)?;
            M::apply(x.at(place, column), values.get(row, column));
            Ok::<_, i64>(())
        };
        match by_line {
            true => (0..columns)
                .try_for_each(|column| (0..count).try_for_each(|row| one(row, column)))?,
            false => (0..count)
                .try_for_each(|row| (0..columns).try_for_each(|column| one(row, column)))?,
        }
    }
    Ok(())
}
