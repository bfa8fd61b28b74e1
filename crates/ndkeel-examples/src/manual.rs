//! Compiles and runs the samples in the README and the manual.

#[doc = include_str!("../../../README.md")]
mod readme {}

#[doc = include_str!("../../../docs/getting-started.md")]
mod getting_started {}

#[doc = include_str!("../../../docs/tensors.md")]
mod tensors {}

#[doc = include_str!("../../../docs/training.md")]
mod training {}

#[doc = include_str!("../../../docs/onnx.md")]
mod onnx {}

#[doc = include_str!("../../../docs/helpers.md")]
mod helpers {}

#[doc = include_str!("../../../docs/c-interface.md")]
mod c_interface {}

#[doc = include_str!("../../../docs/memory.md")]
mod memory {}

#[doc = include_str!("../../../docs/files.md")]
mod files {}

#[doc = include_str!("../../../docs/language-models.md")]
mod language_models {}

#[cfg(feature = "wgpu")]
#[doc = include_str!("../../../docs/gpu.md")]
mod gpu {}

#[doc = include_str!("../../../docs/examples.md")]
mod examples {}
