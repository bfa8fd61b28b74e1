//! Loads ONNX models at run time, and runs them on the CPU or any GPU.
//!
//! ```no_run
//! let rt = ndkeel::Runtime::best()?;
//! let model = ndkeel_onnx::Model::open(&rt, "resnet.onnx")?;
//! let images = rt.zeros([4, 3, 224, 224], ndkeel::DType::F32)?;
//! let outputs = model.run(&[("pixel_values", &images)])?;
//! println!("{}", outputs["logits"].argmax(1)?);
//! # Ok::<(), ndkeel::Error>(())
//! ```
//!
//! The crate has no kernels and no planner. Each operator is a few calls on tensors, which
//! [`Model::run`] records into a plan when it first sees the inputs, and replays from then on.

mod call;
mod graph;
mod model;
mod ops;
mod port;
mod read;
mod run;
mod symbols;
mod value;

pub use model::{Model, Outputs};
pub use ops::operators;
pub use port::{Axis, Port};
pub use read::ModelFile;
pub use run::NodeTime;
