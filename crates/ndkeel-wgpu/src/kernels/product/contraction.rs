//! A sum of products as strides along the axes of its output and of its terms, and the choice of
//! the kernel that runs it.

use ndkeel_core::{DType, Result};
use smallvec::SmallVec;

use super::last_step::MOST_OPERANDS;
use super::{dots, tiles};
use crate::kernels::teams::{BUSY_LANES, countable};
use crate::lower::{Lowering, Operand, Task, Walk};
use crate::wgsl::Recipe;

/// Up to this many terms in a sum, and this many products in all, a job shares a shader.
const SMALL: (usize, usize) = (256, 1 << 18);
/// With no more rows or columns than this, tiles would be nearly empty.
const THIN: usize = 4;
/// A tile should have at least this many outputs that are real.
const FEW_OUTPUTS: usize = 128;
/// A sum is not cut shorter than this for the sake of more workgroups, as the parts take a pass.
const SHORTEST: usize = 1024;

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

pub(super) struct Contraction<'a> {
    pub(super) factors: [&'a Operand; 2],
    pub(super) outputs: SmallVec<[Axis; 6]>,
    pub(super) terms: SmallVec<[Axis; 3]>,
    pub(super) image: Option<Image>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    Small,
    Dots,
    Tiles,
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

impl Sizes {
    fn outputs(self) -> usize {
        self.rows * self.columns * self.batch
    }

    pub(super) fn method(self, dtype: DType) -> Method {
        let Self { rows, columns, terms, .. } = self;
        if terms <= SMALL.0 && self.outputs().saturating_mul(terms) <= SMALL.1 {
            Method::Small
        } else if rows.min(columns) <= THIN || rows * columns < FEW_OUTPUTS || dtype == DType::I64 {
            // A pair of words cannot be the element of a vector, which tiles are made of.
            Method::Dots
        } else {
            Method::Tiles
        }
    }

    /// The most terms that one pass should sum. Few outputs need short sums to fill a GPU.
    pub(super) fn longest(self, dtype: DType) -> usize {
        let (lanes, most) = match self.method(dtype) {
            Method::Tiles => (self.outputs().div_ceil(tiles::OUTPUTS_PER_LANE), tiles::LONGEST),
            _ => (self.outputs().saturating_mul(dots::LANES_PER_OUTPUT), dots::LONGEST),
        };
        // A quarter of a GPU is enough that a second pass would not pay.
        self.terms.div_ceil((BUSY_LANES / 4 / lanes).max(1)).clamp(SHORTEST, most)
    }
}

impl<'a> Contraction<'a> {
    /// Factors of one shape, whose last axis is that of the terms.
    pub(super) fn of(a: &'a Operand, b: &'a Operand) -> Self {
        let axis = |k| Axis { extent: a.shape()[k], strides: [a.stride(k), b.stride(k), 0, 0] };
        let last = a.shape().len() - 1;
        let (outputs, terms) = ((0..last).map(axis).collect(), [axis(last)].into_iter().collect());
        Self { factors: [a, b], outputs, terms, image: None }
    }

    pub(super) fn sizes(&self) -> Sizes {
        let count =
            |role| self.outputs.iter().filter(move |it| it.role() == role).map(|it| it.extent);
        let [rows, columns, batch] =
            [Role::Row, Role::Column, Role::Batch].map(|it| count(it).product());
        Sizes { rows, columns, batch, terms: self.terms.iter().map(|axis| axis.extent).product() }
    }

    /// Adds the task, given the last step's recipe and its operands.
    pub(super) fn lower(
        mut self,
        lowering: &mut Lowering<'_>,
        recipe: &Recipe,
        last: &[Operand],
    ) -> Result<()> {
        let sizes = self.sizes();
        countable(sizes.outputs())?;
        let method = sizes.method(last[0].dtype());
        // Tiles store along their columns, and dots stream their second factor.
        let moving = (0..self.outputs.len()).filter(|&axis| self.outputs[axis].extent > 1);
        let densest = moving.min_by_key(|&axis| last[0].stride(axis).unsigned_abs());
        let backward = match method {
            Method::Small => false,
            Method::Dots => sizes.rows > sizes.columns,
            Method::Tiles => densest.is_some_and(|axis| self.outputs[axis].role() == Role::Row),
        };
        if backward && self.image.is_none() {
            self.factors.swap(0, 1);
            self.outputs.iter_mut().chain(&mut self.terms).for_each(|axis| axis.strides.swap(0, 1));
        }
        match method {
            Method::Tiles => tiles::lower(lowering, &self, recipe, last),
            _ => dots::lower(lowering, &self, (recipe, last), method == Method::Small)?,
        }
        Ok(())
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
