//! The kernel that all ops on lines share. It hands them contiguous lines of the dtype that they
//! compute in. Lines that are strided come through a transposed tile, several at a time.

use ndkeel_core::{DType, Result};

use crate::kernels::kernel::{Kernel, Needs, Parts, Phase, Slot};
use crate::loops::LANES;
use crate::memory::port::{Port, Reader, Staging};
use crate::memory::scratch::Scratch;
use crate::memory::tile::{Tile, TileMut};
use crate::memory::tiling::{ACROSS, DOWN, Input, Target, Tiling};
use crate::memory::walk::distance;
use crate::simd::Level;

/// The elements in a tile of short lines, which should stay in L1 between an op's passes.
const TILE: usize = 2048;

/// The lines of moderate length in a tile, so that a scan can overlap their chains of additions.
pub(super) const INTERLEAVED: usize = 4;

/// The most lines in a tile that is worked on side by side.
pub(super) const MOST_COLUMNS: usize = 256;

/// The most elements in a tile of strided lines. Below it, a tile uses whole cache lines.
const STRIDED_TILE: usize = 1 << 20;

/// Some lines, and the room for their results. Each is a row, or side by side, a column.
pub(super) struct LineTile<'a> {
    pub(super) input: Tile<'a>,
    pub(super) output: TileMut<'a>,
    /// The vectors that go with every line, each as one row.
    pub(super) vectors: [Option<Tile<'a>>; 2],
}

/// What is done to each line.
pub(super) trait LineOp: Send + Sync + 'static {
    /// The scratch bytes for lines of this length.
    fn room(&self, _len: usize) -> usize {
        0
    }

    /// The nanoseconds for a line of this length.
    fn cost(&self, len: f32) -> f32;

    /// The tile has the dtypes that the op was lowered with.
    fn run(&self, tile: &mut LineTile<'_>, scratch: Scratch<'_>);
}

/// An op without data of its own.
pub(super) struct Simple {
    pub(super) run: fn(&mut LineTile<'_>),
    /// The nanoseconds for each element.
    pub(super) weight: f32,
}

impl LineOp for Simple {
    fn cost(&self, len: f32) -> f32 {
        self.weight * (len + LANES as f32)
    }

    fn run(&self, tile: &mut LineTile<'_>, _: Scratch<'_>) {
        (self.run)(tile)
    }
}

/// When an op can work across lines.
pub(super) struct SideBySide {
    /// The fewest lines that it takes.
    pub(super) fewest: usize,
    /// Below this length it prefers to, however the lines lie.
    pub(super) short: usize,
}

/// Where the lines of a job are.
pub(super) struct Lines {
    input: Reader,
    output: Port,
    /// Each column of a tile is a line.
    tiling: Tiling<2>,
    vectors: [Option<Reader>; 2],
    pub(super) len: usize,
    pub(super) out_len: usize,
    pub(super) side_by_side: bool,
}

impl Lines {
    /// The op reads the first of `dtypes` and writes the second.
    ///
    /// An op that can also work across lines does so when they lie that way in memory, or are short.
    pub(super) fn new(
        level: Level,
        out: Target<'_>,
        x: &Input<'_>,
        axis: usize,
        dtypes: [DType; 2],
        columns_if: Option<SideBySide>,
    ) -> Self {
        let (rank, stored) = (x.view.rank(), out.dtype);
        let (len, out_len) = (x.shape()[axis], out.shape()[axis]);
        let mut tiling = Tiling::new(out, [Some(axis), None], |own| [0, x.step(own, rank)]);
        let across = tiling.pick(ACROSS, |axis| distance(axis.steps[1]));
        let along =
            [tiling.axis(DOWN).step_of_a_row(0), if len > 1 { x.step(axis, rank) } else { 1 }];
        let nearer = distance(across.steps[1]) < distance(along[1]);
        let side_by_side = columns_if.is_some_and(|SideBySide { fewest, short }| {
            across.extent >= fewest && (nearer || len < short)
        });
        let steps = |side: usize| match side_by_side {
            true => [along[side], across.steps[side]],
            false => [across.steps[side], along[side]],
        };
        let input = Reader::new(level, x, dtypes[0], steps(1));
        let output = Port::writing(level, stored, dtypes[1], steps(0)[1]);
        let lines = match side_by_side {
            // Wide tiles read memory best, but there should be a few for threads to share.
            true if input.port.is_direct && output.is_direct => {
                (across.extent / 4).next_multiple_of(LANES).clamp(MOST_COLUMNS / 4, MOST_COLUMNS)
            }
            true => (TILE / len).max(LANES.min(STRIDED_TILE / len)).min(MOST_COLUMNS),
            false if along == [1, 1] => (TILE / len).max(INTERLEAVED.min(INTERLEAVED * TILE / len)),
            false => (TILE / len).max(LANES.min(STRIDED_TILE / len)),
        };
        tiling.cut(ACROSS, lines);
        Self { input, output, tiling, vectors: [None; 2], len, out_len, side_by_side }
    }

    /// Adds up to two vectors that are as long as a line, to be read as `dtype`.
    pub(super) fn with_vectors(
        mut self,
        level: Level,
        vectors: &[Input<'_>],
        dtype: DType,
    ) -> Self {
        for (port, vector) in self.vectors.iter_mut().zip(vectors) {
            assert_eq!(vector.shape(), [self.len]);
            let step = if self.len > 1 { vector.step(0, 1) } else { 1 };
            *port = Some(Reader::new(level, vector, dtype, [0, step]));
        }
        self
    }

    pub(super) fn with(self, op: impl LineOp, slot: &mut Slot) {
        slot.put(Lowered { lines: self, op });
    }

    /// Not generic, so that it is compiled once.
    fn run(&self, op: &dyn LineOp, mut parts: Parts<'_>, mut scratch: Scratch<'_>) {
        let (len, lines, running) = (self.len, self.tiling.longest(ACROSS), parts.running());
        let mut from = self.input.port.stage(&mut scratch, lines * len);
        let mut to = self.output.stage(&mut scratch, lines * self.out_len);
        let (mut stagings, mut vectors) = (<[Staging<'_>; 2]>::default(), [None; 2]);
        for ((reader, staging), vector) in
            self.vectors.iter().flatten().zip(&mut stagings).zip(&mut vectors)
        {
            *staging = reader.port.stage(&mut scratch, len);
            *vector = Some(reader.load(running, staging, 0, [1, len]));
        }
        for (out, at) in self.tiling.tiles(&mut parts) {
            let (out, shape) = match self.side_by_side {
                true => (out, [len, at.shape[1]]),
                false => (out.transposed(), [at.shape[1], len]),
            };
            let input = self.input.load(running, &mut from, at.offsets[1], shape);
            self.output.write(&mut to, out, |output| {
                op.run(&mut LineTile { input, output, vectors }, scratch.rest());
            });
        }
    }
}

struct Lowered<O> {
    lines: Lines,
    op: O,
}

impl<O: LineOp> Kernel for Lowered<O> {
    fn needs(&self) -> Needs {
        let Lines { input, output, tiling, len, out_len, .. } = &self.lines;
        let lines = tiling.longest(ACROSS);
        let staging = input.port.room(lines * len).saturating_add(output.room(lines * out_len));
        let vectors = self.lines.vectors.iter().flatten().map(|vector| vector.port.room(*len));
        let staging = vectors.fold(staging, usize::saturating_add);
        Needs { scratch: staging.saturating_add(self.op.room(*len)), ..Needs::default() }
    }

    fn phase(&self, _: usize) -> Phase {
        let Lines { tiling, len, .. } = &self.lines;
        let lines = tiling.matrices() * tiling.axis(ACROSS).extent;
        Phase { parts: tiling.parts().len(), cost: lines as f32 * self.op.cost(*len as f32) }
    }

    fn run(&self, _: usize, parts: Parts<'_>, scratch: Scratch<'_>) -> Result<()> {
        self.lines.run(&self.op, parts, scratch);
        Ok(())
    }
}
