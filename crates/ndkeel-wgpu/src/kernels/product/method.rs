//! The choice of the kernel that runs a sum of products, and of how many terms it takes at a time.

use ndkeel_core::{DType, Result};

use super::contraction::{Contraction, Role, Sizes};
use super::{dots, tiles};
use crate::kernels::teams::{BUSY_LANES, countable};
use crate::lower::{Lowering, Operand};
use crate::wgsl::Recipe;

/// Up to this many terms in a sum, and this many products in all, a job shares a shader.
const SMALL: (usize, usize) = (256, 1 << 18);
/// With no more rows or columns than this, tiles would be nearly empty.
const THIN: usize = 4;
/// A tile should have at least this many outputs that are real.
const FEW_OUTPUTS: usize = 128;
/// A sum is not cut shorter than this for the sake of more workgroups, as the parts take a pass.
const SHORTEST: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    Small,
    Dots,
    Tiles,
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

impl Contraction<'_> {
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
        if backward && self.image.is_none() && self.format.is_none() {
            self.factors.swap(0, 1);
            self.outputs.iter_mut().chain(&mut self.terms).for_each(|axis| axis.strides.swap(0, 1));
        }
        match method {
            Method::Tiles => tiles::lower(lowering, &self, recipe, last),
            _ => dots::lower(
                lowering,
                &self,
                (recipe, last),
                method == Method::Small && self.format.is_none(),
            )?,
        }
        Ok(())
    }
}
