//! What kernels want to know that only running something on the device can tell.

use ndkeel_core::Result;

/// A way to use cooperative matrices of float16, with sums in float32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Matrices {
    /// The rows and columns of one.
    pub(crate) side: usize,
    /// The lanes of a subgroup that a shader should expect. Any other number only costs time.
    pub(crate) subgroup: usize,
}

/// The products whose tiles are chosen by timing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tuned {
    Plain,
    Cooperative,
}

/// Each answer may take a moment the first time, so kernels ask only when it matters.
pub(crate) trait Tuner {
    /// The adapter's cooperative matrices, if it has any and they have passed their check.
    fn matrices(&self) -> Result<Option<Matrices>>;

    /// The number of the fastest among the large tiles, which all give the same bits.
    fn tile(&self, product: Tuned) -> usize;

    /// The tile that a trial has, whatever its size.
    fn forced_tile(&self) -> Option<usize> {
        None
    }

    /// Whether the adapter has cooperative matrices that were found wrong.
    fn has_wrong_matrices(&self) -> bool {
        false
    }
}

/// Answers that are given beforehand.
#[derive(Clone, Copy, Default)]
pub(crate) struct Untuned {
    pub(crate) matrices: Option<Matrices>,
    pub(crate) tile: Option<usize>,
}

impl Tuner for Untuned {
    fn matrices(&self) -> Result<Option<Matrices>> {
        Ok(self.matrices)
    }

    fn tile(&self, _: Tuned) -> usize {
        self.tile.unwrap_or(0)
    }

    fn forced_tile(&self) -> Option<usize> {
        self.tile
    }
}
