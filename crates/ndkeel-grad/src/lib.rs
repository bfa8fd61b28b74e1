//! Gradients of ndkeel's ops, with optimisers and checkpoints.
//!
//! A gradient is more ops in the same graph. So inside [`Runtime::record`](ndkeel::Runtime::record) a
//! whole training step fuses, gets planned memory, and replays as one launch.
//!
//! ```
//! use ndkeel::{DType::F32, Runtime};
//! use ndkeel_grad::{Optimizer, Sgd, value_and_grad};
//!
//! let rt = Runtime::cpu()?;
//! let w = rt.zeros([2], F32)?;
//! let optimizer = Optimizer::sgd(&[&w], Sgd::new(0.25))?;
//! let (step, _loss) = rt.record(|| {
//!     let (loss, gradients) = value_and_grad(&[&w], || (&w - 3.0)?.square()?.sum(..))?;
//!     optimizer.step(&gradients).map(|()| loss)
//! })?;
//! (0..2).try_for_each(|_| step.launch())?;
//! assert_eq!(w.to_vec::<f32>()?, [2.25, 2.25]);
//! # Ok::<(), ndkeel::Error>(())
//! ```
#![forbid(unsafe_code)]

mod adjoints;
mod backward;
#[cfg(feature = "checkpoint")]
pub mod checkpoint;
mod layers;
mod marks;
mod optimizer;
mod rules;
mod shapes;
mod tape;
mod transform;

pub use layers::{RunningStats, batch_norm, cross_entropy, dropout};
pub use marks::{custom_gradient, recompute, stop_gradient};
pub use optimizer::{AdamW, Optimizer, Sgd, clip_norm};
pub use transform::{grad, value_and_grad, vjp};
