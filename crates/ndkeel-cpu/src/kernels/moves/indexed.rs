//! Gathers and scatters along an axis.
//!
//! All four ops walk three operands in step: the indices, a plain one (a gather's output or a
//! scatter's values), and the indexed one, whose place along the axis comes from the index. A
//! scatter keeps that axis within one part, so repeated indices apply in order.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::num::Wrapping;
use std::ops::{Add, Range};

use half::{bf16, f16};
use ndkeel_core::{DType, Result, error};

use crate::kernels::kernel::{Kernel, NANOS_PER_BYTE, Needs, Phase, Slot};
use crate::loops::LANES;
use crate::loops::copy::{Copier, Strided, copier};
use crate::memory::operand::{Operand, Ptr};
use crate::memory::port::Port;
use crate::memory::scratch::Scratch;
use crate::memory::walk::{Axis, Cut, Walk};
use crate::simd::Level;
use crate::simd::cache::prefetch;

/// The elements in a part of a gather.
const PART: usize = 4096;

/// The columns in a part of a scatter: enough that two threads rarely share a cache line.
const STRIPE: usize = 256;

// The operands' places in a walk.
const PLAIN: usize = 0;
const INDEXED: usize = 1;
const INDICES: usize = 2;

/// `take`, in which the indices' axes replace `axis`.
pub(crate) fn lower_take(
    level: Level,
    out: &Operand<'_>,
    [x, indices]: [&Operand<'_>; 2],
    axis: usize,
    slot: &mut Slot,
) {
    let (rank, inserted) = (out.view.rank(), indices.view.rank());
    let axes = out.shape().iter().enumerate().map(|(own, &extent)| {
        let (from, index) = match own.checked_sub(axis) {
            None => (x.step(own, x.view.rank()), 0),
            Some(among) if among < inserted => (0, indices.step(among, inserted)),
            Some(_) => (x.step(own + 1 - inserted, x.view.rank()), 0),
        };
        Axis { extent, steps: [out.step(own, rank), from, index] }
    });
    gather(level, [out, x, indices], axis, axes.collect(), slot);
}

/// `take_along_axis`.
pub(crate) fn lower_take_along(
    level: Level,
    out: &Operand<'_>,
    [x, indices]: [&Operand<'_>; 2],
    axis: usize,
    slot: &mut Slot,
) {
    let operands = [out, x, indices];
    let axes = (0..out.view.rank())
        .map(|own| looked_up(Axis::of(out.shape(), own, operands), own == axis));
    gather(level, operands, axis, axes.collect(), slot);
}

/// Along the indexed axis, only the index moves the indexed operand.
fn looked_up(mut axis: Axis<3>, indexed: bool) -> Axis<3> {
    axis.steps[INDEXED] *= isize::from(!indexed);
    axis
}

fn gather(level: Level, operands: [&Operand<'_>; 3], axis: usize, walk: Walk<3>, slot: &mut Slot) {
    let mut walk = walk.following(PLAIN);
    let (across, down) = (walk.pop(), walk.pop());
    let columns = Cut::new(across.extent, PART);
    let cuts = [Cut::new(down.extent, PART / columns.size), columns];
    let run = match operands[PLAIN].dtype.size() {
        1 => mover::<Get<u8>>(operands),
        2 => mover::<Get<u16>>(operands),
        4 => mover::<Get<u32>>(operands),
        _ => mover::<Get<u64>>(operands),
    };
    slot.put(Indexed::new(level, run, operands, axis, walk, [down, across], cuts));
}

/// `put_along_axis`, or with `add`, `index_add`, whose indices have only the one axis.
pub(crate) fn lower_scatter(
    level: Level,
    x: &Operand<'_>,
    [indices, values]: [&Operand<'_>; 2],
    axis: usize,
    add: bool,
    slot: &mut Slot,
) {
    let (operands, rank) = ([values, x, indices], x.view.rank());
    let of = |own: usize| {
        let mut made = looked_up(Axis::of(x.shape(), own, operands), own == axis);
        if own == axis {
            made.extent = indices.shape()[if add { 0 } else { axis }];
        }
        if add {
            made.steps[INDICES] = if own == axis { indices.step(0, 1) } else { 0 };
        }
        made
    };
    let mut walk =
        (0..rank).filter(|&own| own != axis).map(of).collect::<Walk<3>>().following(INDEXED);
    let (along, beside) = (of(axis), walk.pop());
    let half = add && x.dtype != x.dtype.compute();
    let whole = Cut::new(along.extent, along.extent);
    let inner = beside.extent == 1 || beside.steps[INDEXED].abs() > x.step(axis, rank).abs();
    let (axes, cuts) = if inner && !half {
        ([beside, along], [Cut::new(beside.extent, PART / along.extent.max(1)), whole])
    } else {
        ([along, beside], [whole, Cut::new(beside.extent, if half { 2 * LANES } else { STRIPE })])
    };
    let run = match (add, x.dtype, x.dtype.size()) {
        (false, _, 1) => mover::<Put<u8>>(operands),
        (false, _, 2) => mover::<Put<u16>>(operands),
        (false, _, 4) => mover::<Put<u32>>(operands),
        (false, ..) => mover::<Put<u64>>(operands),
        (_, DType::F16, _) => mover::<Accumulate<f16, f32>>(operands),
        (_, DType::BF16, _) => mover::<Accumulate<bf16, f32>>(operands),
        (_, DType::F32, _) => mover::<Accumulate<f32, f32>>(operands),
        (_, DType::F64, _) => mover::<Accumulate<f64, f64>>(operands),
        (.., 1) => mover::<Accumulate<Wrapping<u8>, Wrapping<u8>>>(operands),
        (.., 2) => mover::<Accumulate<Wrapping<u16>, Wrapping<u16>>>(operands),
        (.., 4) => mover::<Accumulate<Wrapping<u32>, Wrapping<u32>>>(operands),
        _ => mover::<Accumulate<Wrapping<u64>, Wrapping<u64>>>(operands),
    };
    let mut kernel = Indexed::new(level, run, operands, axis, walk, axes, cuts);
    let steps = [kernel.step, beside.steps[INDEXED]];
    kernel.widened =
        half.then(|| [Port::reader, Port::writer].map(|port| port(level, x, DType::F32, steps)));
    slot.put(kernel);
}

/// Works through a tile, or returns the first index that is out of range.
type Mover = unsafe fn(&IndexTile) -> Option<i64>;

fn mover<M: Move>(operands: [&Operand<'_>; 3]) -> Mover {
    if operands[INDICES].dtype == DType::I32 { tile::<M, i32> } else { tile::<M, i64> }
}

struct Indexed {
    run: Mover,
    copy: Copier,
    starts: [Ptr; 3],
    sizes: [isize; 3],
    walk: Walk<3>,
    /// The two axes of a tile, down and across, and how each is cut.
    axes: [Axis<3>; 2],
    cuts: [Cut; 2],
    /// The indexed axis.
    axis: usize,
    extent: usize,
    step: isize,
    /// Reads and writes half-precision sums as float32, so that they round once.
    widened: Option<[Port; 2]>,
}

impl Indexed {
    fn new(
        level: Level,
        run: Mover,
        operands: [&Operand<'_>; 3],
        axis: usize,
        walk: Walk<3>,
        axes: [Axis<3>; 2],
        cuts: [Cut; 2],
    ) -> Self {
        let x = operands[INDEXED];
        let (extent, step) = (x.shape()[axis], x.step(axis, x.view.rank()));
        let starts = operands.map(|operand| operand.start);
        let sizes = operands.map(|operand| operand.dtype.size() as isize);
        Self {
            run,
            copy: copier(level, x.dtype.size()),
            starts,
            sizes,
            walk,
            axes,
            cuts,
            axis,
            extent,
            step,
            widened: None,
        }
    }
}

impl Kernel for Indexed {
    fn needs(&self) -> Needs {
        let scratch =
            self.widened.map_or(0, |[port, _]| port.room(self.extent * self.cuts[1].size));
        Needs { scratch, ..Needs::default() }
    }

    fn phase(&self, _: usize) -> Phase {
        let [down, across] = self.axes;
        let whole_rows = across.steps[INDICES] == 0;
        let each = if whole_rows { 3.0 * NANOS_PER_BYTE * self.sizes[PLAIN] as f32 } else { 1.0 };
        let cost = (self.walk.len() * down.extent) as f32 * (5.0 + each * across.extent as f32);
        Phase { parts: self.walk.len() * self.cuts[0].count * self.cuts[1].count, cost }
    }

    unsafe fn run(&self, _: usize, parts: Range<usize>, mut scratch: Scratch<'_>) -> Result<()> {
        let (axis, extent) = (self.axis, self.extent);
        let widened = self
            .widened
            .map(|ports| (ports, ports[0].stage(&mut scratch, extent * self.cuts[1].size)));
        for part in parts {
            let (band, column, columns) = self.cuts[1].locate(part);
            let (outer, row, rows) = self.cuts[0].locate(band);
            let [down, across] = self.axes;
            let offsets = across.advance(down.advance(self.walk.offsets(outer), row), column);
            let starts = std::array::from_fn(|n| self.starts[n].at(offsets[n] * self.sizes[n]));
            let (down, across) =
                (Axis { extent: rows, ..down }, Axis { extent: columns, ..across });
            let mut tile =
                IndexTile { starts, down, across, extent, step: self.step, copy: self.copy };
            // SAFETY: the tile lies within the operands, and only this part writes what it reaches.
            let stray = unsafe {
                if let Some(([reader, _], staging)) = widened {
                    reader.load(staging, offsets[INDEXED], extent, columns);
                    (tile.starts[INDEXED], tile.step) =
                        reader.place(staging, offsets[INDEXED], columns);
                    tile.across.steps[INDEXED] = 1;
                }
                let stray = (self.run)(&tile);
                if let Some(([_, writer], staging)) = widened {
                    writer.store(staging, offsets[INDEXED], extent, columns);
                }
                stray
            };
            if let Some(index) = stray {
                return Err(error!(
                    IndexOutOfRange,
                    "index {index} is out of range for axis {axis}, which has {extent}"
                ));
            }
        }
        Ok(())
    }
}

struct IndexTile {
    starts: [*mut u8; 3],
    down: Axis<3>,
    across: Axis<3>,
    extent: usize,
    step: isize,
    copy: Copier,
}

/// The place along an axis that an index stands for, if it is in range.
#[inline(always)]
fn place(index: i64, extent: usize) -> Option<isize> {
    if (index as u64) < extent as u64 {
        return Some(index as isize);
    }
    (-(extent as i64)..0).contains(&index).then(|| (index + extent as i64) as isize)
}

/// What happens between an element of the plain operand and the one that its index picks.
trait Move: 'static {
    type Plain;
    type Indexed;

    unsafe fn apply(plain: *mut Self::Plain, indexed: *mut Self::Indexed);

    /// The same for contiguous rows.
    #[inline(always)]
    unsafe fn apply_row(
        plain: *mut Self::Plain,
        indexed: *mut Self::Indexed,
        len: usize,
        _: Copier,
    ) {
        // SAFETY: the caller passes two rows.
        (0..len).for_each(|at| unsafe { Self::apply(plain.add(at), indexed.add(at)) });
    }
}

struct Get<T>(PhantomData<T>);
struct Put<T>(PhantomData<T>);
struct Accumulate<T, Sum>(PhantomData<(T, Sum)>);

impl<T: Copy + 'static> Move for Get<T> {
    type Plain = T;
    type Indexed = T;

    #[inline(always)]
    unsafe fn apply(plain: *mut T, indexed: *mut T) {
        // SAFETY: the caller passes two elements.
        unsafe { *plain = *indexed };
    }

    #[inline(always)]
    unsafe fn apply_row(plain: *mut T, indexed: *mut T, len: usize, copy: Copier) {
        // SAFETY: the caller passes two rows, of different operands.
        unsafe {
            copy(&Strided::packed(plain.cast(), len), &Strided::packed(indexed.cast(), len), 1, len)
        };
    }
}

impl<T: Copy + 'static> Move for Put<T> {
    type Plain = T;
    type Indexed = T;

    #[inline(always)]
    unsafe fn apply(plain: *mut T, indexed: *mut T) {
        // SAFETY: the caller passes two elements.
        unsafe { *indexed = *plain };
    }
}

impl<T: Copy + Into<Sum> + 'static, Sum: Copy + Add<Output = Sum> + 'static> Move
    for Accumulate<T, Sum>
{
    type Plain = T;
    type Indexed = Sum;

    #[inline(always)]
    unsafe fn apply(plain: *mut T, indexed: *mut Sum) {
        // SAFETY: the caller passes two elements.
        unsafe { *indexed = *indexed + (*plain).into() };
    }
}

/// A [`Mover`]. Looking things up gains nothing from wider vectors, so there is one version.
unsafe fn tile<M: Move, I: Index>(tile: &IndexTile) -> Option<i64> {
    let IndexTile { starts, down, across, extent, step, copy } = *tile;
    for row in 0..down.extent {
        let offsets = down.advance([0; 3], row);
        let plain = starts[PLAIN].cast::<M::Plain>().wrapping_offset(offsets[PLAIN]);
        let indexed = starts[INDEXED].cast::<M::Indexed>().wrapping_offset(offsets[INDEXED]);
        let indices = starts[INDICES].cast::<I>().wrapping_offset(offsets[INDICES]);
        // SAFETY: the tile lies within the operands, and each index is checked before its use.
        unsafe {
            let each = |steps: [isize; 3], step: isize| {
                (0..across.extent as isize).find_map(|column| {
                    let index = (*indices.offset(column * steps[INDICES])).into();
                    let Some(place) = place(index, extent) else { return Some(index) };
                    let indexed = indexed.offset(place * step + column * steps[INDEXED]);
                    M::apply(plain.offset(column * steps[PLAIN]), indexed);
                    None
                })
            };
            let stray = match across.steps {
                [1, 1, 0] if across.extent >= LANES => {
                    let index = (*indices).into();
                    let Some(place) = place(index, extent) else { return Some(index) };
                    // No prefetcher can guess the next row.
                    if row + 1 < down.extent {
                        let next = (*indices.offset(down.steps[INDICES])).into() as isize;
                        let next = indexed.wrapping_offset(next.wrapping_mul(step));
                        prefetch(next.cast(), 0..across.extent * size_of::<M::Indexed>());
                    }
                    M::apply_row(plain, indexed.offset(place * step), across.extent, copy);
                    None
                }
                [1, 1, 0] => {
                    let index = (*indices).into();
                    let Some(place) = place(index, extent) else { return Some(index) };
                    let indexed = indexed.offset(place * step);
                    (0..across.extent)
                        .take(LANES - 1)
                        .for_each(|at| M::apply(plain.add(at), indexed.add(at)));
                    None
                }
                [1, 0, 1] if step == 1 => each([1, 0, 1], 1),
                steps => each(steps, step),
            };
            if stray.is_some() {
                return stray;
            }
        }
    }
    None
}

trait Index: Copy + Into<i64> {}
impl Index for i32 {}
impl Index for i64 {}
