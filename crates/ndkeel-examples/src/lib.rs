//! What the example programs share: their flags, their models' files, and two layers.

mod hub;
mod program;
mod weights;

pub use hub::ModelFiles;
pub use program::{DeviceArgs, exit, progress, timed};
pub use weights::{LayerNorm, Linear, Weights};

#[cfg(doctest)]
mod manual;
