//! The choice of the kernel that runs a sum of products, and of how many terms it takes at a time.

use ndkeel_core::{DType, Result};

use super::contraction::{Contraction, Role, Sizes};
use super::dots::{self, Dots};
use super::matvec::{self, FirstStep, Matvec};
use super::tiles;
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
    Matvec,
    Tiles,
}

impl Sizes {
    fn outputs(self) -> usize {
        self.rows * self.columns * self.batch
    }
}

impl Contraction<'_> {
    /// The kernel for few rows or columns, which can run a product of any size.
    fn thin_method(&self) -> Method {
        if matvec::can_run(self) { Method::Matvec } else { Method::Dots }
    }

    pub(super) fn method(&self, lowering: &mut Lowering<'_>) -> Method {
        let (sizes @ Sizes { rows, columns, terms, .. }, thin) = (self.sizes(), self.thin_method());
        let is_small = terms <= SMALL.0 && sizes.outputs().saturating_mul(terms) <= SMALL.1;
        // One token of a small model saves more dispatches by fusing than by sharing a shader.
        let fuses = thin == Method::Matvec && rows == 1 && lowering.has_neighbours();
        let small = lowering.holds("small product", is_small && self.format.is_none() && !fuses);
        // A pair of words cannot be the element of a vector, which tiles are made of.
        let is_thin = rows.min(columns) <= THIN
            || rows * columns < FEW_OUTPUTS
            || self.factors[0].dtype() == DType::I64;
        match (small, lowering.holds("tiles", !is_thin)) {
            (true, _) => Method::Small,
            (_, true) => Method::Tiles,
            _ => thin,
        }
    }

    /// The most terms that one pass should sum. Few outputs need short sums to fill a GPU.
    pub(super) fn longest(&self, lowering: &mut Lowering<'_>, method: Method) -> usize {
        let sizes = self.sizes();
        let (lanes, most) = match method {
            Method::Tiles => (sizes.outputs().div_ceil(tiles::OUTPUTS_PER_LANE), tiles::LONGEST),
            Method::Matvec => (sizes.outputs().saturating_mul(matvec::LANES), dots::LONGEST),
            _ => (sizes.outputs().saturating_mul(dots::LANES_PER_OUTPUT), dots::LONGEST),
        };
        // A quarter of a GPU is enough that a second pass would not pay.
        let natural = sizes.terms.div_ceil((BUSY_LANES / 4 / lanes).max(1));
        lowering.settle("terms of a part", natural.clamp(SHORTEST, most)).min(most)
    }

    /// Adds the task, given any first step, and the last step's recipe and its operands.
    pub(super) fn lower(
        mut self,
        lowering: &mut Lowering<'_>,
        first: Option<&FirstStep>,
        (recipe, last): (&Recipe, &[Operand]),
    ) -> Result<()> {
        let sizes = self.sizes();
        countable(sizes.outputs())?;
        let method = if first.is_some() { Method::Matvec } else { self.method(lowering) };
        let can_swap = self.image.is_none() && self.format.is_none();
        match method {
            Method::Matvec => matvec::lower(lowering, &self, first, (recipe, last)),
            Method::Small => dots::lower(lowering, &self, (recipe, last), true),
            Method::Dots => {
                // They stream their second factor. The order of unlike ones is part of the kernel.
                let alike = self.factors[0].dtype() == self.factors[1].dtype();
                if can_swap && sizes.rows > sizes.columns && (alike || !lowering.varies()) {
                    self.swap();
                }
                dots::lower(lowering, &self, (recipe, last), false)
            }
            Method::Tiles => {
                if lowering.varies() {
                    self.spare_thin_kernel(lowering, (recipe, last));
                }
                // They store along their columns.
                let moving = (0..self.outputs.len()).filter(|&axis| self.outputs[axis].extent > 1);
                let densest = moving.min_by_key(|&axis| last[0].stride(axis).unsigned_abs());
                if can_swap && densest.is_some_and(|axis| self.outputs[axis].role() == Role::Row) {
                    self.swap();
                }
                tiles::lower(lowering, &self, recipe, last)
            }
        }
    }

    fn spare_thin_kernel(
        &self,
        lowering: &mut Lowering<'_>,
        (recipe, last): (&Recipe, &[Operand]),
    ) {
        if self.thin_method() == Method::Matvec {
            let kernel = Matvec::new(lowering, self, &FirstStep::plain(self), (recipe, last));
            lowering.spare(kernel);
        } else {
            let kernel = Dots::new(lowering, self, recipe, false);
            lowering.spare(kernel);
        }
    }
}
