//! Ops that turn each line along one axis into another line: softmax, norms, scans and sorts.
//!
//! They share one kernel, which hands them contiguous lines of the dtype that they compute in.
//! Lines that are strided come through a transposed tile, several at a time.
#![allow(unsafe_code)]

pub(crate) mod norm;
pub(crate) mod scan;
pub(crate) mod softmax;
pub(crate) mod sort;

use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use ndkeel_core::{DType, Result};

use crate::kernels::kernel::{Kernel, Needs, Phase, Slot};
use crate::loops::LANES;
use crate::memory::operand::Operand;
use crate::memory::port::{Port, Rows};
use crate::memory::scratch::Scratch;
use crate::memory::walk::{Axis, Cut, Walk, distance};
use crate::simd::Level;

/// The elements in a tile of short lines, which should stay in L1 between an op's passes.
const TILE: usize = 2048;

/// The lines of moderate length in a tile, so that a scan can overlap their chains of additions.
const INTERLEAVED: usize = 4;

/// The most lines in a tile that is worked on side by side.
const MOST_COLUMNS: usize = 256;

/// The most elements in a tile of strided lines. Below it, a tile uses whole cache lines.
const STRIDED_TILE: usize = 1 << 20;

/// Some lines, and the room for their results. Each is a row, or side by side, a column.
struct LineTile {
    input: Rows,
    output: Rows,
    count: usize,
    len: usize,
    /// The length of a result.
    out_len: usize,
}

impl LineTile {
    /// One element of each line that lies side by side, and of its result.
    #[inline(always)]
    unsafe fn across<'a, T>(&self, at: usize) -> (&'a [T], &'a mut [T]) {
        // SAFETY: the caller keeps within the lines, and holds one such pair at a time.
        unsafe {
            (
                from_raw_parts(self.input.row(at), self.count),
                from_raw_parts_mut(self.output.row(at), self.count),
            )
        }
    }
}

/// What is done to each line.
trait LineOp: Send + Sync + 'static {
    /// The scratch bytes for lines of this length.
    fn room(&self, _len: usize) -> usize {
        0
    }

    /// The nanoseconds for a line of this length.
    fn cost(&self, len: f32) -> f32;

    /// # Safety
    ///
    /// The tile is valid for the dtypes that the op was lowered with, its own operands are still
    /// borrowed, and `scratch` has the room that it asked for.
    unsafe fn run(&self, tile: &LineTile, scratch: Scratch<'_>);
}

/// An op without data of its own.
struct Simple {
    run: unsafe fn(&LineTile),
    /// The nanoseconds for each element.
    weight: f32,
}

impl LineOp for Simple {
    fn cost(&self, len: f32) -> f32 {
        self.weight * (len + LANES as f32)
    }

    unsafe fn run(&self, tile: &LineTile, _: Scratch<'_>) {
        // SAFETY: the caller's promise.
        unsafe { (self.run)(tile) }
    }
}

/// When an op can work across lines.
struct SideBySide {
    /// The fewest lines that it takes.
    fewest: usize,
    /// Below this length it prefers to, however the lines lie.
    short: usize,
}

/// Where the lines of a job are.
struct Lines {
    input: Port,
    output: Port,
    walk: Walk<2>,
    /// The axis along which a tile's lines lie next to each other.
    across: Axis<2>,
    tiles: Cut,
    len: usize,
    out_len: usize,
    side_by_side: bool,
}

impl Lines {
    /// The op reads the first of `dtypes` and writes the second.
    ///
    /// An op that can also work across lines does so when they lie that way in memory, or are short.
    fn new(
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
            true if input.is_direct() && output.is_direct() => MOST_COLUMNS,
            true => (TILE / len).max(LANES.min(STRIDED_TILE / len)).min(MOST_COLUMNS),
            false if step(x) == 1 && step(out) == 1 => {
                (TILE / len).max(INTERLEAVED.min(INTERLEAVED * TILE / len))
            }
            false => (TILE / len).max(LANES.min(STRIDED_TILE / len)),
        };
        let tiles = Cut::new(across.extent, lines);
        Self { input, output, walk, across, tiles, len, out_len, side_by_side }
    }

    fn with(self, op: impl LineOp, slot: &mut Slot) {
        slot.put(Lowered { lines: self, op });
    }

    /// Not generic, so that it is compiled once.
    unsafe fn run(&self, op: &dyn LineOp, parts: Range<usize>, mut scratch: Scratch<'_>) {
        let (len, out_len) = (self.len, self.out_len);
        let from = self.input.stage(&mut scratch, self.tiles.size * len);
        let to = self.output.stage(&mut scratch, self.tiles.size * out_len);
        for part in parts {
            let (outer, start, count) = self.tiles.locate(part);
            let [source, target] = self.across.advance(self.walk.offsets(outer), start);
            // SAFETY: these lines lie within the operands, and belong to this part alone.
            unsafe {
                let size = |len| if self.side_by_side { (len, count) } else { (count, len) };
                let ((rows, columns), (out_rows, out_columns)) = (size(len), size(out_len));
                let input = self.input.load(from, source, rows, columns);
                let output = self.output.rows(to, target, out_columns);
                op.run(&LineTile { input, output, count, len, out_len }, scratch.rest());
                self.output.store(to, target, out_rows, out_columns);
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
