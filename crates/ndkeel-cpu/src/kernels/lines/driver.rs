//! The kernel that all ops on lines share. It hands them contiguous lines of the dtype that they
//! compute in. Lines that are strided come through a transposed tile, several at a time.
#![allow(unsafe_code)]

use std::ops::Range;

use ndkeel_core::{DType, Result};

use crate::kernels::kernel::{Kernel, Needs, Phase, Slot};
use crate::loops::LANES;
use crate::memory::operand::Operand;
use crate::memory::port::Port;
use crate::memory::rows::{Rows, RowsMut};
use crate::memory::scratch::Scratch;
use crate::memory::walk::{Axis, Cut, Walk, distance};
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
    pub(super) input: Rows<'a>,
    pub(super) output: RowsMut<'a>,
    /// The vectors that go with every line, each as one row.
    pub(super) vectors: [Option<Rows<'a>>; 2],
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
    input: Port,
    output: Port,
    walk: Walk<2>,
    /// The axis along which a tile's lines lie next to each other.
    across: Axis<2>,
    tiles: Cut,
    vectors: [Option<Port>; 2],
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
        out: &Operand<'_>,
        x: &Operand<'_>,
        axis: usize,
        dtypes: [DType; 2],
        columns_if: Option<SideBySide>,
    ) -> Self {
        let (shape, rank) = (x.shape(), x.view.rank());
        let others = (0..rank).filter(|&other| other != axis);
        let mut walk: Walk<2> = others.map(|other| Axis::of(shape, other, [x, out])).collect();
        let across = walk.remove_least(|axis| distance(axis.steps[0]));
        let step = |of: &Operand<'_>| if of.shape()[axis] > 1 { of.step(axis, rank) } else { 1 };
        let (len, out_len) = (shape[axis], out.shape()[axis]);
        let nearer = distance(across.steps[0]) < distance(step(x));
        let side_by_side = columns_if.is_some_and(|SideBySide { fewest, short }| {
            across.extent >= fewest && (nearer || len < short)
        });
        let steps = |side: usize, of| match side_by_side {
            true => [step(of), across.steps[side]],
            false => [across.steps[side], step(of)],
        };
        let input = Port::reader(level, x, dtypes[0], steps(0, x));
        let output = Port::writer(level, out, dtypes[1], steps(1, out));
        let lines = match side_by_side {
            // Wide tiles read memory best, but there should be a few for threads to share.
            true if input.is_direct() && output.is_direct() => {
                (across.extent / 4).next_multiple_of(LANES).clamp(MOST_COLUMNS / 4, MOST_COLUMNS)
            }
            true => (TILE / len).max(LANES.min(STRIDED_TILE / len)).min(MOST_COLUMNS),
            false if step(x) == 1 && step(out) == 1 => {
                (TILE / len).max(INTERLEAVED.min(INTERLEAVED * TILE / len))
            }
            false => (TILE / len).max(LANES.min(STRIDED_TILE / len)),
        };
        let tiles = Cut::new(across.extent, lines);
        Self { input, output, walk, across, tiles, vectors: [None; 2], len, out_len, side_by_side }
    }

    /// Adds up to two vectors that are as long as a line, to be read as `dtype`.
    pub(super) fn with_vectors(
        mut self,
        level: Level,
        vectors: &[Operand<'_>],
        dtype: DType,
    ) -> Self {
        for (port, vector) in self.vectors.iter_mut().zip(vectors) {
            assert_eq!(vector.shape(), [self.len]);
            let step = if self.len > 1 { vector.step(0, 1) } else { 1 };
            *port = Some(Port::reader(level, vector, dtype, [0, step]));
        }
        self
    }

    pub(super) fn with(self, op: impl LineOp, slot: &mut Slot) {
        slot.put(Lowered { lines: self, op });
    }

    /// Not generic, so that it is compiled once.
    unsafe fn run(&self, op: &dyn LineOp, parts: Range<usize>, mut scratch: Scratch<'_>) {
        let (len, out_len) = (self.len, self.out_len);
        let from = self.input.stage(&mut scratch, self.tiles.size * len);
        let to = self.output.stage(&mut scratch, self.tiles.size * out_len);
        // SAFETY: each vector is as long as a line.
        let mut load = |port: Port| unsafe { port.load(port.stage(&mut scratch, len), 0, 1, len) };
        let vectors = self.vectors.map(|port| port.map(&mut load));
        for part in parts {
            let (outer, start, count) = self.tiles.locate(part);
            let [source, target] = self.across.advance(self.walk.offsets(outer), start);
            let size = |len| if self.side_by_side { [len, count] } else { [count, len] };
            let [rows, columns] = size(len);
            // SAFETY: these lines lie within the operands, and belong to this part alone. The output
            // of such a job never overlaps an input.
            unsafe {
                let input = self.input.load(from, source, rows, columns);
                self.output.write(to, target, size(out_len), |output| {
                    op.run(&mut LineTile { input, output, vectors }, scratch.rest());
                });
            }
        }
    }
}

struct Lowered<O> {
    lines: Lines,
    op: O,
}

impl<O: LineOp> Kernel for Lowered<O> {
    fn needs(&self) -> Needs {
        let Lines { input, output, tiles, len, out_len, .. } = &self.lines;
        let staging =
            input.room(tiles.size * len).saturating_add(output.room(tiles.size * out_len));
        let vectors = self.lines.vectors.iter().flatten().map(|port| port.room(*len));
        let staging = vectors.fold(staging, usize::saturating_add);
        Needs { scratch: staging.saturating_add(self.op.room(*len)), ..Needs::default() }
    }

    fn phase(&self, _: usize) -> Phase {
        let Lines { walk, across, tiles, len, .. } = &self.lines;
        let cost = (walk.len() * across.extent) as f32 * self.op.cost(*len as f32);
        Phase { parts: walk.len() * tiles.count, cost }
    }

    unsafe fn run(&self, _: usize, parts: Range<usize>, scratch: Scratch<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.lines.run(&self.op, parts, scratch) };
        Ok(())
    }
}
