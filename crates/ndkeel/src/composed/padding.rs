//! Padding with a tensor's own elements.

use ndkeel_core::{DType, Dim, Result, ensure};

use crate::Tensor;

/// What lies beyond the ends of `a b c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// `a a | a b c | c c`
    Edge,
    /// `c b | a b c | b a`
    Reflect,
    /// `b a | a b c | c b`
    Symmetric,
    /// `b c | a b c | a b`
    Wrap,
}

impl Tensor {
    /// Surrounds with its own elements. `widths` has `[before, after]` for each axis.
    pub fn pad_with(
        &self,
        widths: &[[impl Into<Dim> + Clone; 2]],
        padding: Padding,
    ) -> Result<Self> {
        ensure!(widths.len() == self.rank(), Shape, "widths needs [before, after] for each axis");
        let mut x = self.clone();
        for (axis, widths) in (0..).zip(widths) {
            let ([before, after], extent) =
                (widths.clone().map(Into::<Dim>::into), x.extent(axis)?);
            let is_valid = |width: &Dim| width.bounds().1 >= 0 && !width.is_too_large();
            ensure!(
                is_valid(&before) && is_valid(&after),
                Argument,
                "cannot pad by {before} and {after}"
            );
            let beyond = |start: Dim, len: &Dim| {
                let indices = self.runtime().positions(start, len, DType::I64)?;
                x.take(&folded(&indices, &extent, padding)?, axis)
            };
            if &before + &after != 0.into() {
                x = Self::concat(
                    &[&beyond(&before * -1, &before)?, &x, &beyond(extent.clone(), &after)?],
                    axis,
                )?;
            }
        }
        if x.block() == self.block() { x.copy() } else { Ok(x) }
    }
}

/// The indices within an axis that any stand for.
pub(super) fn folded(indices: &Tensor, extent: &Dim, padding: Padding) -> Result<Tensor> {
    let mirrored = |period: Dim, sum: Dim| {
        let within = indices.remainder(period)?;
        within.minimum((within.negative()? + sum)?)
    };
    match padding {
        Padding::Edge => indices.clip(0, extent - 1),
        Padding::Reflect => mirrored(extent * 2 - 2, extent * 2 - 2),
        Padding::Symmetric => mirrored(extent * 2, extent * 2 - 1),
        Padding::Wrap => indices.remainder(extent),
    }
}
