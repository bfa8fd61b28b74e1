//! `matmul` and `linear`.
//!
//! A sum is added up in three levels: terms into blocks, blocks into spans, and spans into the
//! total. Only a very long sum has several spans. They are then computed by any threads in a first
//! phase, and added in a second.
#![allow(unsafe_code)]

use std::ops::Range;

use ndkeel_constants::WeakHolder;
use ndkeel_core::Result;

use super::frozen::{Frozen, Packed};
use super::matrix::Matrix;
use super::micro::{Ahead, Block, DEPTH_BLOCK, Routines};
use super::output::{Output, OutputTile};
use super::product::{Multiplier, Product, Right, is_compact};
use super::tiling::{PACKING, REREADING, ROW_PREFERENCE, Tiling};
use crate::kernels::elementwise::Epilogue;
use crate::kernels::kernel::{Kernel, Needs, Parts, Phase, Slot};
use crate::memory::operand::Operand;
use crate::memory::scratch::Scratch;
use crate::memory::walk::{Axis, Walk, pieces};

/// The terms of a span: more than a network layer has, and few enough blocks to round well.
const SPAN: usize = 64 * DEPTH_BLOCK;

/// From this length on, a lone dot product spreads its terms over the lanes.
const LONG_DOT: usize = 32;

/// Up to this many columns and twice as many rows, long sums that lie along memory in both operands
/// are dot products too. A tile would be mostly empty, and would have to transpose the columns.
const FEW_DOTS: usize = 4;

/// The terms of a dot product's block, which its lanes share.
const DOT_BLOCK: usize = 4 * DEPTH_BLOCK;

/// A smaller weight stays in L1, where packing gains nothing.
const PACKED_ELEMENTS: usize = 4096;

/// A matrix with no longer side is too little work to split between threads.
const SMALL_SIDE: usize = 96;

pub(super) struct Matmul {
    routines: &'static Routines,
    /// Steps the left operand, the right operand and the output.
    batch: Walk<3>,
    rows: usize,
    depth: usize,
    left: Matrix,
    right: Matrix,
    packed: Option<Packed>,
    bias: Option<Matrix>,
    output: Output,
    tiling: Tiling,
    is_dot: bool,
    /// The columns of the job, where each has become a matrix of the batch. Otherwise one.
    dots: usize,
}

/// Products that are one block each, and need no scratch.
struct SmallMatmul {
    routines: &'static Routines,
    block: Block,
    batch: Walk<3>,
}

impl Kernel for SmallMatmul {
    fn phase(&self, _: usize) -> Phase {
        let (Block { rows, columns, depth, .. }, parts) = (self.block, self.batch.len());
        Phase { parts, cost: parts as f32 * self.routines.cost([rows, columns, depth]) }
    }

    fn run(&self, _: usize, parts: Parts<'_>, _: Scratch<'_>) -> Result<()> {
        let parts = parts.range();
        let multiply = self.routines.reading(self.routines.dtype).multiply;
        for part in parts {
            let ([left, right, sums], mut block) = (self.batch.offsets(part), self.block);
            block.left = block.left.shifted(left);
            block.right.first = block.right.first.shifted(right);
            block.sums = block.sums.shifted(sums);
            // SAFETY: each part is one whole product of the batch.
            unsafe { multiply(&block) };
        }
        Ok(())
    }
}

/// What one call of [`Kernel::run`] works with.
struct Buffers {
    multiplier: Multiplier,
    /// Rows for a dot product's two operands and for its blocks' sums.
    dot: Option<Matrix>,
}

impl Matmul {
    /// `left @ right`, as NumPy has it.
    #[inline]
    pub(super) fn new(
        routines: &'static Routines,
        [left, right, output]: [Operand<'_>; 3],
        epilogue: Option<Epilogue>,
    ) -> Self {
        let [has_rows, has_columns] = [left, right].map(|side| usize::from(side.view.rank() > 1));
        let own_axes = has_rows + has_columns;
        let mut batch = Walk::default();
        for back in (1..=output.view.rank() - own_axes).rev() {
            let strides =
                [left.stride(back + 2), right.stride(back + 2), output.stride(back + own_axes)];
            batch.push(Axis { extent: output.extent(back + own_axes), steps: strides });
        }
        let columns = if has_columns == 1 { right.extent(1) } else { 1 };
        let matrices = [
            left.matrix(2, 1),
            right.matrix(1 + has_columns, has_columns),
            output.matrix(has_rows * own_axes, has_columns),
        ];
        Self::of(
            routines,
            batch,
            [left.extent(2), columns, left.extent(1)],
            matrices,
            None,
            epilogue,
        )
    }

    /// `input @ weight.T + bias`.
    pub(super) fn linear(
        routines: &'static Routines,
        [input, weight, output]: [Operand<'_>; 3],
        bias: Option<Operand<'_>>,
        epilogue: Option<Epilogue>,
    ) -> Self {
        let mut batch = Walk::default();
        for back in (3..=output.view.rank()).rev() {
            batch.push(Axis {
                extent: output.extent(back),
                steps: [input.stride(back), 0, output.stride(back)],
            });
        }
        let size = [input.extent(2), weight.extent(2), input.extent(1)];
        let matrices = [input.matrix(2, 1), weight.matrix(1, 2), output.matrix(2, 1)];
        Self::of(routines, batch, size, matrices, bias.map(|bias| bias.matrix(0, 1)), epilogue)
    }

    #[inline]
    fn of(
        routines: &'static Routines,
        mut batch: Walk<3>,
        [mut rows, mut columns, depth]: [usize; 3],
        [mut left, mut right, mut output]: [Matrix; 3],
        mut bias: Option<Matrix>,
        epilogue: Option<Epilogue>,
    ) -> Self {
        let mut dots = 1;
        let few = (2..=FEW_DOTS).contains(&columns) && rows <= 2 * FEW_DOTS;
        if few && depth >= DOT_BLOCK && left.column == 1 && right.row == 1 {
            batch.push(Axis { extent: rows, steps: [left.row, 0, output.row] });
            batch.push(Axis { extent: columns, steps: [0, right.column, output.column] });
            (dots, rows, columns) = (columns, 1, 1);
        }
        // This changes the order of the sum, so it comes before batches are stacked.
        let is_dot = rows == 1 && columns == 1 && depth >= LONG_DOT;
        // Matrices that share their right operand and follow each other are one taller matrix.
        let stacked = |&Axis { steps: [next_left, next_right, next_output], .. }: &Axis<3>| {
            let below = [left, output].map(|matrix| matrix.row.wrapping_mul(rows as isize));
            !is_dot && next_right == 0 && (rows == 1 || [next_left, next_output] == below)
        };
        if let Some(Axis { extent: count, steps: strides }) = batch.pop_if(stacked) {
            if rows == 1 {
                (left.row, output.row) = (strides[0], strides[2]);
            }
            rows *= count;
        }
        if columns == 1 && rows >= routines.panel {
            // Vectors run along rows, so one long column is computed as its transpose.
            (left, right, output) = (right.transposed(), left.transposed(), output.transposed());
            (rows, columns, bias) = (1, rows, bias.map(Matrix::transposed));
            batch.swap(0, 1);
        } else if columns == 1 {
            (right.column, output.column) = (1, 1);
        }
        let tiling = Tiling::new(routines, [rows, columns], ROW_PREFERENCE);
        let output = Output { matrix: output, columns, lines: None, epilogue };
        Self {
            routines,
            batch,
            rows,
            depth,
            left,
            right,
            packed: None,
            bias,
            output,
            tiling,
            is_dot,
            dots,
        }
    }

    /// Stores the kernel, in its cheapest form.
    #[inline]
    pub(super) fn put(self, slot: &mut Slot) {
        let Self { routines, rows, depth, left, right, bias, .. } = self;
        let Output { matrix: sums, columns, .. } = self.output;
        let ready = |matrix: Matrix| matrix.has_rows_of(routines.dtype);
        let in_place =
            left.dtype == routines.dtype && [right, sums].into_iter().chain(bias).all(ready);
        let small =
            depth <= DEPTH_BLOCK && is_compact(right, depth) && rows.max(columns) <= SMALL_SIDE;
        let plain = !self.is_dot && self.packed.is_none() && self.output.epilogue.is_none();
        if !(in_place && small && plain) {
            return slot.put(self);
        }
        let (right, ahead) = (routines.side_by_side(right), Ahead::default());
        let block = Block { rows, columns, depth, left, right, sums, addend: bias, ahead };
        slot.put(SmallMatmul { routines, block, batch: self.batch });
    }

    /// Uses the packed form of a frozen right operand, if that would pay.
    pub(super) fn pack_right(&mut self, frozen: Frozen<'_>, right: Operand<'_>) -> Result<()> {
        let (routines, size) = (self.routines, [self.depth, self.output.columns]);
        let worthwhile =
            size[1] >= routines.panel && size[0].saturating_mul(size[1]) >= PACKED_ELEMENTS;
        let distinct = self.right.row != 0 && self.right.column != 0;
        if worthwhile && distinct && self.right.start == right.start.0 && self.batch.is_still(1) {
            // SAFETY: the job that is being lowered has borrowed its right operand.
            self.packed = unsafe { Packed::new(routines, frozen, self.right, size)? };
        }
        if self.packed.is_some() {
            self.tiling = Tiling::new(routines, [self.rows, size[1]], 1);
        }
        Ok(())
    }

    fn spans(&self) -> usize {
        self.depth.div_ceil(SPAN).max(1)
    }

    /// The largest product that it asks for.
    fn largest(&self) -> [usize; 3] {
        let [rows, columns] = self.tiling.largest();
        [rows, columns, self.depth]
    }

    /// The product of a tile over some terms, without a bias.
    #[inline]
    fn product(
        &self,
        offsets: [isize; 3],
        tile: &OutputTile,
        terms: Range<usize>,
        sums: Matrix,
    ) -> Product<'_> {
        let right = match &self.packed {
            Some(packed) => Right::Packed(
                packed.panels().at(terms.start, self.routines.panels(tile.columns.start)),
            ),
            None => {
                Right::Matrix(self.right.shifted(offsets[1]).at(terms.start, tile.columns.start))
            }
        };
        Product {
            rows: tile.rows.len(),
            columns: tile.columns.len(),
            depth: terms.len(),
            left: self.left.shifted(offsets[0]).at(tile.rows.start, terms.start),
            right,
            sums,
            addend: None,
        }
    }

    /// Computes a product of at most a span.
    #[inline]
    unsafe fn compute(
        &self,
        buffers: &Buffers,
        product: &Product<'_>,
        finished: &mut dyn FnMut(Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let routines = self.routines;
        // SAFETY: the caller's promise. A span has fewer blocks than a staged row has room for.
        unsafe {
            let (Some(staged), Right::Matrix(right)) = (buffers.dot, product.right) else {
                return buffers.multiplier.run(product, finished);
            };
            let block_sums = staged.at(2, 0);
            for (block, terms) in pieces(0..product.depth, DOT_BLOCK).enumerate() {
                let [left, right] =
                    [(0, product.left), (1, right.transposed())].map(|(row, side)| {
                        routines.as_rows(
                            side.at(0, terms.start),
                            [1, terms.len()],
                            staged.at(row, 0),
                        )
                    });
                (routines.dots)(
                    &left,
                    [1, terms.len()],
                    right.start,
                    block_sums.at(0, block).start,
                );
            }
            let depth = product.depth.div_ceil(DOT_BLOCK);
            let right = Right::Matrix(Matrix { column: 1, ..routines.ones() });
            buffers
                .multiplier
                .run(&Product { depth, left: block_sums, right, ..*product }, finished)
        }
    }

    /// Where one span's sums for a tile wait between the phases.
    fn span_sums(&self, shared: *mut u8, [matrix, span]: [usize; 2], tile: &OutputTile) -> Matrix {
        let top = (matrix * self.spans() + span) * self.rows + tile.rows.start;
        Matrix::rows(shared, self.routines.dtype, self.output.columns).at(top, tile.columns.start)
    }
}

impl Kernel for Matmul {
    fn packed(&self) -> Option<&WeakHolder> {
        self.packed.as_ref().map(|packed| &packed.holder)
    }

    fn cost_of_a_cut(&self) -> f32 {
        let in_place = [self.left.has_rows_of(self.routines.dtype), self.packed.is_some()];
        self.tiling.cost_of_a_cut(
            self.depth.min(SPAN),
            in_place.map(|yes| if yes { REREADING } else { PACKING }),
        )
    }

    fn needs(&self) -> Needs {
        let routines = self.routines;
        let scratch = Multiplier::room(routines, self.largest())
            + self.output.room(routines, self.tiling.largest())
            + if self.is_dot { routines.room(3 * DOT_BLOCK) } else { 0 };
        if self.depth <= SPAN {
            return Needs { scratch, ..Needs::default() };
        }
        let sums =
            (self.batch.len() * self.rows * self.output.columns).saturating_mul(self.spans());
        Needs { phases: 2, scratch, shared: routines.room(sums) }
    }

    fn phase(&self, phase: usize) -> Phase {
        let (copies, depth) =
            if phase == 0 { (self.spans(), self.depth) } else { (1, self.spans()) };
        let each = self.routines.cost([self.rows, self.output.columns, depth]);
        Phase {
            parts: self.batch.len() * copies * self.tiling.parts(),
            cost: self.batch.len() as f32 * each,
        }
    }

    fn run(&self, phase: usize, parts: Parts<'_>, mut scratch: Scratch<'_>) -> Result<()> {
        let parts = parts.range();
        let (routines, spans, shared) = (self.routines, self.spans(), scratch.shared::<u8>());
        let buffers = Buffers {
            multiplier: Multiplier::new(routines, self.largest(), &mut scratch),
            dot: self.is_dot.then(|| routines.take(&mut scratch, [3, DOT_BLOCK])),
        };
        let stage = self.output.stage(routines, self.tiling.largest(), &mut scratch);
        self.tiling.visit(parts, |index, rows, columns| {
            let is_partial = spans > 1 && phase == 0;
            let [matrix, span] =
                if is_partial { [index / spans, index % spans] } else { [index, 0] };
            let offsets = self.batch.offsets(matrix);
            let tile =
                OutputTile { offset: offsets[2], rows_before: matrix * self.rows, rows, columns };
            let terms = span * SPAN..self.depth.min((span + 1) * SPAN);
            if is_partial {
                let sums = self.span_sums(shared, [matrix, span], &tile);
                let product = self.product(offsets, &tile, terms, sums);
                // SAFETY: this span of this tile is this part's alone, and fits the buffers.
                return unsafe { self.compute(&buffers, &product, &mut |_| Ok(())) };
            }

            let sums = self.output.sums(&tile, stage);
            let column = tile.columns.start + matrix % self.dots;
            let addend = self.bias.map(|bias| bias.at(tile.rows.start, column));
            let product = Product { addend, ..self.product(offsets, &tile, terms, sums) };
            // SAFETY: the tile is this part's alone, and only final rows come here.
            let mut finish =
                |rows| unsafe { self.output.finish(routines, (&tile, stage), rows, &mut scratch) };
            if spans == 1 {
                // SAFETY: the tile is this part's alone, and fits the buffers.
                return unsafe { self.compute(&buffers, &product, &mut finish) };
            }
            let first_span = self.span_sums(shared, [matrix, 0], &tile);
            let next_span = (self.rows * self.output.columns) as isize;
            for row in 0..product.rows {
                // SAFETY: the first phase has written every span's sums for this row.
                unsafe {
                    buffers.multiplier.multiply(&Product {
                        rows: 1,
                        depth: spans,
                        left: routines.ones(),
                        right: Right::Matrix(Matrix { row: next_span, ..first_span.at(row, 0) }),
                        sums: sums.at(row, 0),
                        addend: addend.map(|bias| bias.at(row, 0)),
                        ..product
                    })
                }?;
            }
            finish(0..product.rows)
        })
    }
}
