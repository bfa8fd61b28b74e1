//! Strided copies, and the ops made of several: joins and padding.
#![allow(unsafe_code)]

use std::ops::Range;

use ndkeel_core::{Result, Shape};
use smallvec::SmallVec;

use crate::kernels::kernel::{Kernel, NANOS_PER_BYTE, Phase, Slot};
use crate::loops::copy::{Copier, Streamer, Strided, copier, streamer};
use crate::memory::operand::{Operand, Ptr};
use crate::memory::scratch::Scratch;
use crate::memory::walk::{Axis, Cut, Walk, distance};
use crate::simd::Level;
use crate::simd::cache::{UNCACHED, fence};

/// The elements in a part that reads and writes in order.
const PART: usize = 16_384;

/// The side of a part that transposes: both tiles fit L1.
const SQUARE: usize = 64;

/// The bytes from which a row is mostly whole cache lines, and so can be written past the cache.
const STREAMED_ROW: usize = 1024;

/// Copies `x`, which has the dtype of `out` and broadcasts to it.
pub(crate) fn lower(level: Level, out: &Operand<'_>, x: &Operand<'_>, slot: &mut Slot) {
    let shape = out.shape();
    let axes = (0..shape.len()).map(|axis| Axis::of(shape, axis, [out, x]));
    Copies::start(level, out, slot).add(out.start, x.start, axes.collect());
}

pub(crate) fn lower_join<'a>(
    level: Level,
    out: &Operand<'_>,
    inputs: impl Iterator<Item = Result<Operand<'a>>>,
    axis: usize,
    stack: bool,
    slot: &mut Slot,
) -> Result<()> {
    let (copies, rank) = (Copies::start(level, out, slot), out.view.rank());
    let mut place = 0;
    for x in inputs {
        let x = x?;
        let own = (0..x.view.rank()).map(|own| {
            let to = out.step(own + usize::from(stack && own >= axis), rank);
            Axis { extent: x.shape()[own], steps: [to, x.step(own, x.view.rank())] }
        });
        copies.add(copies.shift(out.start, place, out.step(axis, rank)), x.start, own.collect());
        place += if stack { 1 } else { x.shape()[axis] };
    }
    Ok(())
}

/// `widths` has the margins before and after each axis.
pub(crate) fn lower_pad(
    level: Level,
    out: &Operand<'_>,
    [x, value]: [&Operand<'_>; 2],
    widths: &[i64],
    slot: &mut Slot,
) {
    let (copies, rank) = (Copies::start(level, out, slot), out.view.rank());
    let walk =
        |shape: &[usize], from| (0..rank).map(|axis| Axis::of(shape, axis, [out, from])).collect();
    // Each axis in turn gives up its two margins, and the box that is left at the end is `x`.
    let (mut shape, mut corner) = (Shape::from(out.shape()), out.start);
    for (axis, margins) in widths.chunks_exact(2).enumerate() {
        let (before, inside, step) = (margins[0] as usize, x.shape()[axis], out.step(axis, rank));
        for (start, len) in [(0, before), (before + inside, margins[1] as usize)] {
            shape[axis] = len;
            copies.add(copies.shift(corner, start, step), value.start, walk(&shape, value));
        }
        (shape[axis], corner) = (inside, copies.shift(corner, before, step));
    }
    copies.add(corner, x.start, walk(&shape, x));
}

/// Copies of boxes that do not overlap.
#[derive(Default)]
struct Copies {
    copy: Option<Copier>,
    /// For the long rows of an output that is too large to stay in cache.
    stream: Option<Streamer>,
    size: usize,
    pieces: SmallVec<[Piece; 2]>,
    cost: f32,
}

struct Piece {
    /// The target and the source.
    starts: [Ptr; 2],
    walk: Walk<2>,
    down: Axis<2>,
    across: Axis<2>,
    rows: Cut,
    columns: Cut,
    parts: Range<usize>,
}

impl Copies {
    fn start<'a>(level: Level, out: &Operand<'_>, slot: &'a mut Slot) -> &'a mut Self {
        let (copies, size) = (slot.reuse::<Self>(), out.dtype.size());
        (copies.copy, copies.size, copies.cost) = (Some(copier(level, size)), size, 0.0);
        copies.stream = streamer(level).filter(|_| out.view.len() * size >= UNCACHED);
        copies.pieces.clear();
        copies
    }

    fn shift(&self, start: Ptr, count: usize, step: isize) -> Ptr {
        Ptr(start.at((count as isize).wrapping_mul(step).wrapping_mul(self.size as isize)))
    }

    fn parts(&self) -> usize {
        self.pieces.last().map_or(0, |piece| piece.parts.end)
    }

    fn add(&mut self, to: Ptr, from: Ptr, walk: Walk<2>) {
        let (len, mut walk) = (walk.len(), walk.following(0));
        if len == 0 {
            return;
        }
        let across = walk.pop();
        // The second axis is the one along which the source is contiguous, if that is not the first.
        let strided = across.steps[1].unsigned_abs() > 1;
        let down =
            if strided { walk.remove_least(|axis| distance(axis.steps[1])) } else { walk.pop() };
        let transposes = strided && distance(down.steps[1]) < distance(across.steps[1]);
        let area = if transposes { SQUARE * SQUARE } else { PART };
        let columns =
            Cut::new(across.extent, if transposes { area / down.extent.min(SQUARE) } else { area });
        let rows = Cut::new(down.extent, area / columns.size);
        let parts = self.parts()..self.parts() + walk.len() * rows.count * columns.count;
        self.cost +=
            len as f32 * if strided { 0.5 } else { 2.0 * NANOS_PER_BYTE * self.size as f32 };
        self.pieces.push(Piece { starts: [to, from], walk, down, across, rows, columns, parts });
    }
}

impl Kernel for Copies {
    fn phase(&self, _: usize) -> Phase {
        Phase { parts: self.parts(), cost: self.cost }
    }

    unsafe fn run(&self, _: usize, parts: Range<usize>, _: Scratch<'_>) -> Result<()> {
        let Some(copy) = self.copy else { return Ok(()) };
        let first = self.pieces.partition_point(|piece| piece.parts.end <= parts.start);
        for piece in self.pieces[first..].iter().take_while(|piece| piece.parts.start < parts.end) {
            for part in parts.start.max(piece.parts.start)..parts.end.min(piece.parts.end) {
                let (band, column, columns) = piece.columns.locate(part - piece.parts.start);
                let (outer, row, rows) = piece.rows.locate(band);
                let offsets = piece
                    .across
                    .advance(piece.down.advance(piece.walk.offsets(outer), row), column);
                let matrix = |side: usize| Strided {
                    start: piece.starts[side].at(offsets[side] * self.size as isize),
                    down: piece.down.steps[side],
                    across: piece.across.steps[side],
                };
                let (to, from, bytes) = (matrix(0), matrix(1), columns * self.size);
                // SAFETY: the tile lies within both operands, and only this part writes it.
                unsafe {
                    match self
                        .stream
                        .filter(|_| piece.across.steps == [1, 1] && bytes >= STREAMED_ROW)
                    {
                        Some(write) => {
                            (0..rows as isize).map(|row| row * self.size as isize).for_each(|row| {
                                write(
                                    to.start.offset(row * to.down),
                                    from.start.offset(row * from.down),
                                    bytes,
                                );
                            })
                        }
                        None => copy(&to, &from, rows, columns),
                    }
                }
            }
        }
        if self.stream.is_some() {
            fence();
        }
        Ok(())
    }
}
