//! What a kernel reads and writes: operands, the ways to walk them, working memory and packed weights.

pub(crate) mod grid;
pub(crate) mod operand;
pub(crate) mod port;
pub(crate) mod prefetch;
pub(crate) mod reused;
pub(crate) mod scratch;
pub(crate) mod tile;
pub(crate) mod tiling;
pub(crate) mod walk;
pub(crate) mod weights;
