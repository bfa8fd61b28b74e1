//! Strided copies, and the ops made of several: joins and padding.

use ndkeel_core::Result;
use smallvec::SmallVec;

use crate::kernels::kernel::{Kernel, NANOS_PER_BYTE, Parts, Phase, Slot};
use crate::memory::scratch::Scratch;
use crate::memory::tiling::{ACROSS, DOWN, Input, Source, Target, Tiling};
use crate::memory::walk::distance;
use crate::simd::Level;
use crate::simd::cache::UNCACHED;
use crate::simd::copy::Streaming;

/// The elements in a part that reads and writes in order.
const PART: usize = 16_384;

/// The side of a part that transposes: both tiles fit L1.
const SQUARE: usize = 64;

/// The bytes from which a row is mostly whole cache lines, and so can be written past the cache.
const STREAMED_ROW: usize = 1024;

/// Copies `x`, which has the dtype of `out` and broadcasts to it.
pub(crate) fn lower(level: Level, out: Target<'_>, x: &Input<'_>, slot: &mut Slot) {
    Copies::start(level, &out, slot).add(out, x, None);
}

pub(crate) fn lower_join<'a>(
    level: Level,
    mut out: Target<'_>,
    inputs: impl Iterator<Item = Result<Input<'a>>>,
    axis: usize,
    stack: bool,
    slot: &mut Slot,
) -> Result<()> {
    let copies = Copies::start(level, &out, slot);
    for x in inputs {
        let x = x?;
        let own = out.split_off(axis, if stack { 1 } else { x.shape()[axis] });
        copies.add(own, &x, stack.then_some(axis));
    }
    Ok(())
}

/// `widths` has the margins before and after each axis.
pub(crate) fn lower_pad(
    level: Level,
    mut out: Target<'_>,
    [x, value]: [&Input<'_>; 2],
    widths: &[i64],
    slot: &mut Slot,
) {
    let copies = Copies::start(level, &out, slot);
    // Each axis in turn gives up its two margins, and the box that is left at the end is `x`.
    for (axis, margins) in widths.chunks_exact(2).enumerate() {
        copies.add(out.split_off(axis, margins[0] as usize), value, None);
        let inside = out.split_off(axis, x.shape()[axis]);
        copies.add(std::mem::replace(&mut out, inside), value, None);
    }
    copies.add(out, x, None);
}

/// Copies into boxes of one output.
#[derive(Default)]
struct Copies {
    level: Level,
    /// Whether the output is too large to stay in cache.
    uncached: bool,
    boxes: SmallVec<[(Tiling<2>, Source); 2]>,
    cost: f32,
}

impl Copies {
    fn start<'a>(level: Level, out: &Target<'_>, slot: &'a mut Slot) -> &'a mut Self {
        let (copies, bytes) = (slot.reuse::<Self>(), out.view.len() * out.dtype.size());
        (copies.level, copies.uncached, copies.cost) = (level, bytes >= UNCACHED, 0.0);
        copies.boxes.clear();
        copies
    }

    fn parts(&self) -> usize {
        self.boxes.last().map_or(0, |(tiling, _)| tiling.parts().end)
    }

    /// `x` broadcasts to the box, once it has been given the axis that it `lacks`.
    fn add(&mut self, out: Target<'_>, x: &Input<'_>, lacks: Option<usize>) {
        let (len, rank) = (out.extents().iter().product::<usize>(), out.view.rank());
        if len == 0 {
            return;
        }
        let step = |n: usize| x.step(n + usize::from(lacks.is_some_and(|axis| n < axis)), rank);
        let mut tiling = Tiling::new(out, [None; 2], |n| [0, step(n)]);
        tiling.follow(0);
        let across = tiling.pop(ACROSS);
        // The second axis is the one along which the source is contiguous, if that is not the first.
        let strided = across.steps[1].unsigned_abs() > 1;
        let down = match strided {
            true => tiling.pick(DOWN, |axis| distance(axis.steps[1])),
            false => tiling.pop(DOWN),
        };
        let transposes = strided && distance(down.steps[1]) < distance(across.steps[1]);
        let area = if transposes { SQUARE * SQUARE } else { PART };
        let width = if transposes { area / down.extent.min(SQUARE) } else { area };
        let columns = tiling.cut(ACROSS, width);
        tiling.cut(DOWN, area / columns);
        tiling.start_at(self.parts());
        let each = if strided { 0.5 } else { 2.0 * NANOS_PER_BYTE * x.dtype.size() as f32 };
        self.cost += len as f32 * each;
        self.boxes.push((tiling, x.source()));
    }
}

impl Kernel for Copies {
    fn phase(&self, _: usize) -> Phase {
        Phase { parts: self.parts(), cost: self.cost }
    }

    fn run(&self, _: usize, mut parts: Parts<'_>, _: Scratch<'_>) -> Result<()> {
        let (running, own) = (parts.running(), parts.range());
        let streaming = self.uncached.then(|| Streaming::new(self.level)).flatten();
        let first = self.boxes.partition_point(|(tiling, _)| tiling.parts().end <= own.start);
        for (tiling, x) in self.boxes[first..].iter().take_while(|it| it.0.parts().start < own.end)
        {
            for (mut out, at) in tiling.tiles(&mut parts) {
                let x = x.tile(running, at.offsets[1], tiling.steps(1), at.shape);
                let has_rows = tiling.axis(ACROSS).steps == [1, 1];
                match &streaming {
                    Some(streaming) if has_rows && x.bytes(0).len() >= STREAMED_ROW => {
                        out.stream_from(streaming, x)
                    }
                    _ => out.copy_from(self.level, x),
                }
            }
        }
        Ok(())
    }
}
