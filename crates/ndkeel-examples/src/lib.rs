//! What the example programs share: their flags, their text, their models' files, some layers, and
//! the language models.

mod files;
#[cfg(feature = "hub")]
mod hub;
#[cfg(feature = "models")]
mod language;
mod layers;
mod program;
mod settings;
mod text;
#[cfg(feature = "models")]
mod tokenizer;
mod weights;

pub use files::{HubModel, ModelFiles};
#[cfg(feature = "models")]
pub use language::{Checkpoint, LanguageModel};
pub use layers::{Activation, LayerNorm, Linear, activation};
pub use program::{DeviceArgs, exit, progress, timed};
pub use settings::Settings;
pub use text::read_lines;
pub use weights::Weights;

#[cfg(doctest)]
mod manual;
