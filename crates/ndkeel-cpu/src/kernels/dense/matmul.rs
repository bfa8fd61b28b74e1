//! `matmul` and `linear`.
//!
//! A sum is added up in three levels: terms into blocks, blocks into spans, and spans into the
//! total. Only a very long sum has several spans. They are then computed by any threads in a first
//! phase, and added in a second.

use ndkeel_constants::WeakHolder;
use ndkeel_core::Result;

use super::operand::Matrix;
use super::output::{Output, Pending};
use super::packed::Packed;
use super::product::{Multiplier, Product, Right, Sums, is_compact};
use super::sharing::{PACKING, REREADING, ROW_PREFERENCE, Sharing};
use crate::kernels::elementwise::Epilogue;
use crate::kernels::frozen::Frozen;
use crate::kernels::kernel::{Kernel, Needs, Parts, Phase, Slot};
use crate::memory::grid::{COLUMNS, Cells, Grid, MATRICES, ROWS, Split};
use crate::memory::scratch::Scratch;
use crate::memory::tile::{Tile, TileMut};
use crate::memory::tiling::{Input, Target};
use crate::memory::walk::{Axis, Walk, pieces};
use crate::micro::{Addend, Ahead, DEPTH_BLOCK, Panels, Routines};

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

/// The operands of a batch of products.
pub(super) struct Factors {
    /// Steps the left operand, the right operand and the bias.
    batch: Walk<3>,
    left: Matrix,
    right: Matrix,
    bias: Option<Matrix>,
}

impl Factors {
    /// `left @ right`, as NumPy has it.
    #[inline]
    pub(super) fn of_matmul(left: &Input<'_>, right: &Input<'_>) -> Self {
        let axis = |back| Axis {
            extent: left.extent(back).max(right.extent(back)),
            steps: [left.stride(back), right.stride(back), 0],
        };
        let batch = (3..=left.view.rank().max(right.view.rank())).rev().map(axis).collect();
        let columns = usize::from(right.view.rank() > 1);
        let (left, right) = (Matrix::of(left, 2, 1), Matrix::of(right, 1 + columns, columns));
        Self { batch, left, right, bias: None }
    }

    /// `input @ weight.T + bias`.
    #[inline]
    pub(super) fn of_linear(
        input: &Input<'_>,
        weight: &Input<'_>,
        bias: Option<Input<'_>>,
    ) -> Self {
        let axis = |back| Axis { extent: input.extent(back), steps: [input.stride(back), 0, 0] };
        Self {
            batch: (3..=input.view.rank()).rev().map(axis).collect(),
            left: Matrix::of(input, 2, 1),
            right: Matrix::of(weight, 1, 2),
            bias: bias.map(|bias| Matrix::of(&bias, 0, 1)),
        }
    }

    /// The rows, columns and depth of each product.
    #[inline]
    fn size(&self) -> [usize; 3] {
        [self.left.shape[0], self.right.shape[1], self.left.shape[1]]
    }

    /// Makes each sum a product of its own.
    fn separate(&mut self) {
        let ([rows, columns, _], Self { batch, left, right, bias }) = (self.size(), self);
        let next_bias = bias.map_or(0, |bias| bias.steps[1]);
        batch.push(Axis { extent: rows, steps: [left.steps[0], 0, 0] });
        batch.push(Axis { extent: columns, steps: [0, right.steps[1], next_bias] });
        (left.shape[0], right.shape[1]) = (1, 1);
    }

    /// Makes matrices that share their right operand and follow each other one taller matrix.
    #[inline]
    fn stack(&mut self, out: &Target<'_>) {
        let ([rows, columns, _], left) = (self.size(), &mut self.left);
        let follows = |&Axis { extent, steps: [next_left, next_right, _] }: &Axis<3>| {
            next_right == 0
                && (rows == 1 || next_left == left.steps[0].wrapping_mul(rows as isize))
                && Grid::fits(out, [extent * rows, columns])
        };
        if let Some(Axis { extent, steps }) = self.batch.pop_if(follows) {
            left.steps[0] = if rows == 1 { steps[0] } else { left.steps[0] };
            left.shape[0] *= extent;
        }
    }

    fn transpose(&mut self) {
        (self.left, self.right) = (self.right.transposed(), self.left.transposed());
        self.bias = self.bias.map(Matrix::transposed);
        self.batch.swap(0, 1);
    }

    /// Puts the cheapest kernel for them in `slot`.
    #[inline]
    pub(super) fn lower(
        mut self,
        routines: &'static Routines,
        (out, epilogue): (Target<'_>, Option<Epilogue>),
        mut frozen: Option<Frozen<'_>>,
        slot: &mut Slot,
    ) -> Result<()> {
        let [rows, columns, depth] = self.size();
        let few = (2..=FEW_DOTS).contains(&columns) && rows <= 2 * FEW_DOTS;
        if few && depth >= DOT_BLOCK && self.left.steps[1] == 1 && self.right.steps[0] == 1 {
            self.separate();
        }
        // This changes the order of the sum, so it comes before batches are stacked.
        let is_dot = self.size()[..2] == [1, 1] && depth >= LONG_DOT;
        if !is_dot {
            self.stack(&out);
        }
        if let Some(bias) = &mut self.bias {
            bias.shape = [self.left.shape[0], self.right.shape[1]];
        }
        if self.size()[1] == 1 && self.size()[0] >= routines.panel {
            // Vectors run along rows, so one long column is computed as its transpose.
            self.transpose();
            frozen = None;
        }

        let ([rows, columns, _], count, right) = (self.size(), self.batch.len(), &self.right);
        let worthwhile = columns >= routines.panel
            && depth.saturating_mul(columns) >= PACKED_ELEMENTS
            && !right.steps.contains(&0)
            && self.batch.is_still(1);
        let packed = match frozen.filter(|_| worthwhile) {
            Some(frozen) => Packed::new(routines, frozen, right)?,
            None => None,
        };
        let splits = [Split::every(count, 1), Split::whole(rows), Split::whole(columns)];
        let grid = Grid::new(out, Cells::new(splits, [MATRICES, ROWS, COLUMNS]));
        let ready = |matrix: &Matrix| matrix.has_rows_of(routines.dtype);
        let in_place = self.left.dtype() == routines.dtype
            && ready(right)
            && self.bias.as_ref().is_none_or(ready)
            && grid.has_rows_of(routines.dtype);
        let small = depth <= DEPTH_BLOCK
            && is_compact(right.steps[0], depth, routines.dtype)
            && rows.max(columns) <= SMALL_SIDE;
        if in_place && small && !is_dot && packed.is_none() && epilogue.is_none() {
            slot.put(SmallMatmul { routines, factors: self, grid });
        } else {
            let preference = if packed.is_some() { 1 } else { ROW_PREFERENCE };
            let sharing = Sharing::new(routines, [rows, columns], preference);
            let output = Output { grid: grid.recut(sharing.cells(routines, count)), epilogue };
            slot.put(Matmul { routines, factors: self, packed, output, sharing, is_dot });
        }
        Ok(())
    }
}

/// Products that are one block each, and need no scratch.
struct SmallMatmul {
    routines: &'static Routines,
    factors: Factors,
    grid: Grid,
}

impl Kernel for SmallMatmul {
    fn phase(&self, _: usize) -> Phase {
        let parts = self.grid.parts();
        Phase { parts, cost: parts as f32 * self.routines.cost(self.factors.size()) }
    }

    fn run(&self, _: usize, parts: Parts<'_>, _: Scratch<'_>) -> Result<()> {
        let (Factors { batch, left, right, bias }, running) = (&self.factors, parts.running());
        let bias = bias.map_or(Addend::Nothing, |bias| Addend::Of(bias.at(running, 0)));
        let mut next = Some(parts.next);
        for mut region in self.grid.regions(parts) {
            let [matrices, rows, columns] = region.places();
            for matrix in matrices {
                let offsets = batch.offsets(matrix);
                let right =
                    Panels::side_by_side(right.at(running, offsets[1]), self.routines.panel);
                let mut piece = region.piece(matrix, rows.clone(), columns.clone());
                let left = left.at(running, offsets[0]);
                self.routines.multiply(
                    left,
                    right,
                    bias,
                    piece.whole(),
                    (Ahead::default(), next.take()),
                );
            }
        }
        Ok(())
    }
}

struct Matmul {
    routines: &'static Routines,
    factors: Factors,
    packed: Option<Packed>,
    output: Output,
    sharing: Sharing,
    is_dot: bool,
}

impl Matmul {
    fn depth(&self) -> usize {
        self.factors.size()[2]
    }

    fn spans(&self) -> usize {
        self.depth().div_ceil(SPAN).max(1)
    }

    /// The largest product that it asks for.
    fn largest(&self) -> [usize; 3] {
        let [rows, columns] = self.sharing.largest;
        [rows, columns, self.depth()]
    }

    /// Computes a dot product of at most a span. `staged` has a row for each of its operands, and
    /// one for its blocks' sums.
    fn dot(
        &self,
        multiplier: &mut Multiplier<'_>,
        staged: TileMut<'_>,
        (rows, addend): ([Tile<'_>; 2], Addend<'_>),
        sums: &mut dyn Sums,
    ) {
        let (routines, depth) = (self.routines, rows[0].columns());
        let (mut left, rest) = staged.split_at_row(1);
        let (mut right, mut blocks) = rest.split_at_row(1);
        for (block, terms) in pieces(0..depth, DOT_BLOCK).enumerate() {
            let left = routines.as_rows(rows[0].some_columns(terms.clone()), left.lend());
            let right = routines.as_rows(rows[1].some_columns(terms), right.lend());
            routines.dot([left, right], blocks.lend().part(0..1, block..block + 1));
        }
        let left = blocks.view().some_columns(0..depth.div_ceil(DOT_BLOCK));
        let right = Right::Matrix(routines.ones([left.columns(), 1]));
        multiplier.run(&Product { left, right, addend }, sums);
    }
}

impl Kernel for Matmul {
    fn packed(&self) -> Option<&WeakHolder> {
        self.packed.as_ref().map(Packed::holder)
    }

    fn cost_of_a_cut(&self) -> f32 {
        let in_place = [self.factors.left.has_rows_of(self.routines.dtype), self.packed.is_some()];
        let each = in_place.map(|yes| if yes { REREADING } else { PACKING });
        self.sharing.cost_of_a_cut(self.depth().min(SPAN), each)
    }

    fn needs(&self) -> Needs {
        let (routines, [rows, columns, depth]) = (self.routines, self.factors.size());
        let scratch = Multiplier::room(routines, self.largest())
            + self.output.room(routines, self.sharing.largest)
            + if self.is_dot { routines.room(3 * DOT_BLOCK) } else { 0 };
        if depth <= SPAN {
            return Needs { scratch, ..Needs::default() };
        }
        let sums = (self.factors.batch.len() * rows * columns).saturating_mul(self.spans());
        Needs { phases: 2, scratch, shared: routines.room(sums) }
    }

    fn phase(&self, phase: usize) -> Phase {
        let [rows, columns, depth] = self.factors.size();
        let (copies, depth) = if phase == 0 { (self.spans(), depth) } else { (1, self.spans()) };
        Phase {
            parts: copies * self.output.grid.parts(),
            cost: self.factors.batch.len() as f32 * self.routines.cost([rows, columns, depth]),
        }
    }

    fn run(&self, phase: usize, parts: Parts<'_>, mut scratch: Scratch<'_>) -> Result<()> {
        let (routines, spans, running) = (self.routines, self.spans(), parts.running());
        let (Factors { batch, left, right, bias }, [height, width, depth]) =
            (&self.factors, self.factors.size());
        let mut multiplier = Multiplier::new(routines, self.largest(), &mut scratch);
        let mut staged = self.is_dot.then(|| routines.take(&mut scratch, [3, DOT_BLOCK]));
        let mut writer = self.output.writer(routines, self.sharing.largest, scratch);
        // The sums of each span of each matrix, as a row.
        let partial = (phase > 0).then(|| {
            let shape = [batch.len() * spans, height * width];
            Tile::in_bytes(parts.filled_shared(), routines.dtype, shape)
        });
        let shared = (spans > 1 && phase == 0).then(|| {
            Grid::shared(routines.dtype, self.sharing.cells(routines, batch.len() * spans))
        });
        let grid = shared.as_ref().unwrap_or(&self.output.grid);
        self.sharing.visit(grid, parts, |mut piece, index, rows, columns| {
            let [matrix, span] =
                if shared.is_some() { [index / spans, index % spans] } else { [index, 0] };
            let offsets = batch.offsets(matrix);
            let bias = bias.filter(|_| shared.is_none()).map(|bias| bias.at(running, offsets[2]));
            let addend = |rows| {
                bias.map_or(Addend::Nothing, |bias| Addend::Of(bias.part(rows, columns.clone())))
            };
            if let Some(partial) = partial {
                let (mut sums, left) = (Pending(&mut writer, piece), routines.ones([1, spans]));
                for (n, row) in rows.clone().enumerate() {
                    let own = row * width + columns.start..row * width + columns.end;
                    let right =
                        Right::Matrix(partial.part(matrix * spans..(matrix + 1) * spans, own));
                    let product = Product { left, right, addend: addend(row..row + 1) };
                    multiplier.run(&product, &mut sums.room_for(n..n + 1, 0..columns.len()));
                }
                return sums.finish(0..rows.len());
            }
            let sums: &mut dyn Sums = match shared {
                Some(_) => &mut piece.whole(),
                None => &mut Pending(&mut writer, piece),
            };
            let terms = span * SPAN..depth.min((span + 1) * SPAN);
            let (left, addend) =
                (left.at(running, offsets[0]).part(rows.clone(), terms.clone()), addend(rows));
            let right = match &self.packed {
                Some(packed) => Right::Packed(packed.panels(running).part(terms, columns.start)),
                None => Right::Matrix(right.at(running, offsets[1]).part(terms, columns)),
            };
            match (&mut staged, right) {
                (Some(staged), Right::Matrix(right)) => self.dot(
                    &mut multiplier,
                    staged.lend(),
                    ([left, right.transposed()], addend),
                    sums,
                ),
                _ => multiplier.run(&Product { left, right, addend }, sums),
            }
        });
        Ok(())
    }
}
