//! Sentences end to end, with no padding.

use ndkeel::Tensor;

/// All three are int32.
pub(crate) struct Ragged {
    pub(crate) ids: Tensor,
    /// Each token's place in its sentence.
    pub(crate) positions: Tensor,
    /// Where each sentence starts, and then where the last one ends.
    pub(crate) offsets: Tensor,
}
