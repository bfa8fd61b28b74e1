//! A sum of products as strides along the axes of its output and of its terms.

use ndkeel_core::BlockFormat;
use smallvec::SmallVec;

use crate::kernels::fused::MOST_OPERANDS;
use crate::lower::{Operand, Task, Walk};

/// In a walk, the two factors come first, then the row and the column in the second one's image,
/// and then the last step's operands.
pub(super) const OUTPUT: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    pub(super) extent: usize,
    /// Through each factor in bytes, and through the image's rows and columns.
    pub(super) strides: [isize; OUTPUT],
}

/// Where a convolution's second factor has elements. It is zero elsewhere.
#[derive(Clone, Copy, Debug)]
pub(super) struct Image {
    pub(super) size: [usize; 2],
    /// The row and column of the first term of the first output, and its offset in bytes.
    pub(super) corner: [isize; 3],
}

#[derive(Clone)]
pub(super) struct Contraction<'a> {
    pub(super) factors: [&'a Operand; 2],
    pub(super) outputs: SmallVec<[Axis; 6]>,
    pub(super) terms: SmallVec<[Axis; 3]>,
    pub(super) image: Option<Image>,
    /// That of the second factor, if it is rows of blocks. Its offsets are then those of whole rows.
    pub(super) format: Option<BlockFormat>,
}

/// What an axis of the output is to a matrix product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Only the first factor changes along it.
    Row,
    /// Only the second does.
    Column,
    Batch,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) batch: usize,
    pub(super) terms: usize,
}

impl Axis {
    pub(super) fn role(&self) -> Role {
        match self.strides {
            [_, 0, 0, 0] => Role::Row,
            [0, ..] => Role::Column,
            _ => Role::Batch,
        }
    }
}

impl<'a> Contraction<'a> {
    /// Factors of one shape, whose last axis is that of the terms.
    pub(super) fn of(a: &'a Operand, b: &'a Operand) -> Self {
        let axis = |k| Axis { extent: a.shape()[k], strides: [a.stride(k), b.stride(k), 0, 0] };
        let last = a.shape().len() - 1;
        let (outputs, terms) = ((0..last).map(axis).collect(), [axis(last)].into_iter().collect());
        Self { factors: [a, b], outputs, terms, image: None, format: None }
    }

    /// As [`of`](Self::of), but the second factor has contiguous blocks along its last axis.
    pub(super) fn with_blocks(a: &'a Operand, b: &'a Operand, format: BlockFormat) -> Self {
        let mut this = Self { format: Some(format), ..Self::of(a, b) };
        this.terms[0].strides[1] = 0;
        this
    }

    pub(super) fn sizes(&self) -> Sizes {
        let count =
            |role| self.outputs.iter().filter(move |it| it.role() == role).map(|it| it.extent);
        let [rows, columns, batch] =
            [Role::Row, Role::Column, Role::Batch].map(|it| count(it).product());
        Sizes { rows, columns, batch, terms: self.terms.iter().map(|axis| axis.extent).product() }
    }

    /// The walk of the output's axes that are `wanted`.
    pub(super) fn output_walk(&self, last: &[Operand], wanted: impl Fn(Role) -> bool) -> Walk {
        let extent = |axis: &Axis| if wanted(axis.role()) { axis.extent } else { 1 };
        let shape: SmallVec<[_; 6]> = self.outputs.iter().map(extent).collect();
        Walk::new(&shape, OUTPUT + MOST_OPERANDS, |k, axis| match k.checked_sub(OUTPUT) {
            Some(k) => last.get(k).map_or(0, |operand| operand.stride(axis)),
            None => self.outputs[axis].strides[k],
        })
    }

    /// The walks of the rows, the columns and the batch.
    pub(super) fn output_walks(&self, last: &[Operand]) -> [Walk; 3] {
        [Role::Row, Role::Column, Role::Batch].map(|role| self.output_walk(last, |it| it == role))
    }

    /// The same product with its factors in the other order.
    pub(super) fn swap(&mut self) {
        self.factors.swap(0, 1);
        self.outputs.iter_mut().chain(&mut self.terms).for_each(|axis| axis.strides.swap(0, 1));
    }

    pub(super) fn term_walk(&self) -> Walk {
        let shape: SmallVec<[_; 3]> = self.terms.iter().map(|axis| axis.extent).collect();
        Walk::new(&shape, OUTPUT, |k, axis| self.terms[axis].strides[k])
    }

    /// `read_problem`.
    pub(super) fn record<'t>(&self, task: &'t mut Task, last: &[Operand]) -> &'t mut Task {
        task.address(self.factors[0]).address(self.factors[1]);
        for k in 0..MOST_OPERANDS {
            task.address(last.get(k).unwrap_or(&last[0]));
        }
        let Image { size, corner } = self.image.unwrap_or(Image { size: [1; 2], corner: [0; 3] });
        task.word(size[0]).word(size[1]).signed(corner[2]).signed(corner[0]).signed(corner[1])
    }
}

/// Whether the operand, which is the `k`-th of the walks, lies in aligned fours along the first.
pub(super) fn is_packed(operand: &Operand, k: usize, walks: [&Walk; 3]) -> bool {
    let size = operand.dtype().size();
    let strides = walks.map(|walk| (0..walk.rank()).map(move |axis| walk.stride(k, axis)));
    let mut strides = strides.into_iter().flatten();
    size <= 4
        && walks[0].extent(0).is_multiple_of(4)
        && operand.stays_aligned(4 * size)
        && strides.next() == Some(size as isize)
        && strides.all(|stride| stride.unsigned_abs().is_multiple_of(4 * size))
}
