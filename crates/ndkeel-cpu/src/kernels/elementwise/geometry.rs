//! Cuts the elements of an elementwise job into tiles of rows and columns.

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::memory::operand::Operand;
use crate::memory::walk::{Cut, distance};

/// The elements that each step of a program takes at a time. Several such runs must fit L1, and
/// each must outweigh the call of a loop.
const RUN: usize = 512;

/// The elements in a tile whose rows are run one by one.
const TILE: usize = 4096;

/// The rows in a tile that transposes: a cache line of float32.
const TRANSPOSED_ROWS: usize = 16;

/// Rows shorter than this are packed together, since a call for each would cost more than copying.
const SHORT_ROW: usize = 32;

/// An extent, and the output's axis whose steps it has. The axes merged into it lie outside that.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) extent: usize,
    axis: Option<usize>,
}

pub(super) struct Geometry {
    rank: usize,
    pub(super) outer: SmallVec<[Span; 8]>,
    pub(super) down: Span,
    pub(super) across: Span,
    pub(super) rows: Cut,
    pub(super) columns: Cut,
    /// Whether all of a tile's rows make one run.
    pub(super) packed: bool,
}

impl Geometry {
    /// The last operand is an output. With `in_order`, tiles follow its row-major order. With
    /// `lone`, the program passes no run from step to step, so runs need not fit L1.
    pub(super) fn new(operands: &[Operand<'_>], in_order: bool, lone: bool) -> Self {
        let out = &operands[operands.len() - 1];
        let (shape, rank) = (out.shape(), out.view.rank());
        let mut axes: SmallVec<[usize; 8]> = (0..rank).filter(|&axis| shape[axis] > 1).collect();
        if !in_order {
            axes.sort_by_key(|&axis| Reverse(distance(out.step(axis, rank))));
        }
        let mut outer = SmallVec::<[Span; 8]>::new();
        for axis in axes {
            let extent = shape[axis];
            let even = |above: usize| {
                let spans = |it: &Operand<'_>| it.step(axis, rank).wrapping_mul(extent as isize);
                operands.iter().all(|it| it.step(above, rank) == spans(it))
            };
            let merged = outer.last().is_some_and(|above| above.axis.is_some_and(even));
            let above = if merged { outer.pop().map_or(1, |above| above.extent) } else { 1 };
            outer.push(Span { extent: above * extent, axis: Some(axis) });
        }

        let unit = Span { extent: 1, axis: None };
        let across = outer.pop().unwrap_or(unit);
        let step = |it: &Operand<'_>, span: &Span| span.axis.map_or(0, |axis| it.step(axis, rank));
        // An operand that is strided across a tile may be contiguous down one.
        let strided = operands.iter().find(|it| step(it, &across).unsigned_abs() > 1);
        let nearer = strided.filter(|_| !in_order).and_then(|it| {
            let nearest = (0..outer.len()).min_by_key(|&at| distance(step(it, &outer[at])));
            nearest.filter(|&at| distance(step(it, &outer[at])) < distance(step(it, &across)))
        });
        let down = nearer.map(|at| outer.remove(at)).or_else(|| outer.pop()).unwrap_or(unit);
        let packed = across.extent < SHORT_ROW && down.extent > 1;
        let run = match nearer {
            Some(_) => TILE / TRANSPOSED_ROWS,
            None if lone && strided.is_none() => TILE,
            None => RUN,
        };
        let columns = Cut::new(across.extent, run);
        let whole_rows = columns.count == 1 || nearer.is_some();
        let area = if packed {
            RUN
        } else if whole_rows {
            TILE
        } else {
            0
        };
        let rows = Cut::new(down.extent, area / columns.size);
        Self { rank, outer, down, across, rows, columns, packed }
    }

    /// An operand's step along a span. Along the stand-in for a missing one, it is contiguous.
    pub(super) fn step(&self, operand: &Operand<'_>, span: Span) -> isize {
        span.axis.map_or(1, |axis| operand.step(axis, self.rank))
    }
}
