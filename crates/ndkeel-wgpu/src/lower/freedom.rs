//! What the parameters of a plan can do to an operand, so that its kernel can suit all their values.

use ndkeel_core::{Dim, SharedLayout};

/// No kernel moves more elements at once.
const LONGEST_RUN: i64 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Freedom {
    /// Whether its extents can change.
    pub(crate) resizes: bool,
    /// Whether its start, or the start or the length of its rows, can lose their alignment.
    pub(crate) misaligns: bool,
    /// Whether gaps can open between rows that follow each other at the greatest extents.
    pub(crate) parts: bool,
}

impl Freedom {
    pub(crate) fn of(layout: &SharedLayout) -> Self {
        let SharedLayout::Free(layout) = layout else { return Self::default() };
        let keeps_alignment =
            |dim: &Dim| (dim - dim.clone() / LONGEST_RUN * LONGEST_RUN).fixed().is_some();
        let axes = || layout.shape().iter().zip(layout.strides());
        let is_dense = |stride: &Dim| stride.fixed().is_some_and(|it| it.abs() == 1);
        let rows = axes().filter(|it| is_dense(it.1)).map(|it| it.0);
        let mut starts = layout.strides().iter().chain([layout.offset()]).chain(rows);
        let resizes = layout.shape().iter().any(|extent| extent.fixed().is_none());
        let parts = resizes && !layout.without_repeats().is_row_major();
        Self { resizes, misaligns: !starts.all(keeps_alignment), parts }
    }

    /// Whether a kernel that is chosen for it could cease to be the natural one.
    pub(crate) fn matters(self) -> bool {
        self.resizes || self.misaligns
    }
}
