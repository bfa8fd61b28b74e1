//! What the example programs share: their flags, their text, their models' files, and some layers.

mod files;
#[cfg(feature = "hub")]
mod hub;
mod layers;
mod program;
mod settings;
mod text;
#[cfg(feature = "models")]
mod tokenizer;
mod weights;

pub use files::{HubModel, ModelFiles};
pub use layers::{Activation, LayerNorm, Linear, activation};
pub use program::{DeviceArgs, exit, progress, timed};
pub use settings::Settings;
pub use text::read_lines;
pub use weights::Weights;

#[cfg(doctest)]
mod manual;
