//! A tensor runtime for the CPU and any GPU: ten thousand small ops in one launch, and big ops at
//! the machine's limit.
//!
//! A [`Runtime`] is one device. Ops on its [`Tensor`]s run at once; inside [`Runtime::record`] the
//! same code becomes a [`Plan`], which is checked, fused and packed once and launched many times.
//!
//! ```
//! use ndkeel::{DType, Runtime};
//!
//! let rt = Runtime::best()?;
//! let x = rt.tensor(&[1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
//! let total = rt.zeros([2, 2], DType::F32)?;
//! assert_eq!((x.matmul(&x)? + 1.0)?.to_vec::<f32>()?, [8.0, 11.0, 16.0, 23.0]);
//!
//! let rate = rt.real(0.5);
//! let (step, ()) = rt.record(|| total.axpy(&rate, x.square()?))?;
//! step.launch()?;
//! rate.set(1.5)?;
//! step.launch()?;
//! assert_eq!(total.to_vec::<f32>()?, [2.0, 8.0, 18.0, 32.0]);
//! # Ok::<(), ndkeel::Error>(())
//! ```
//!
//! # Features
//! `cpu` is the SIMD backend. `wgpu`, the default, adds GPUs and implies `cpu`. With neither, a
//! runtime comes from [`Builder::backend`]. `ndarray` adds conversions to and from its arrays.
#![forbid(unsafe_code)]

mod basis;
mod builder;
mod by_name;
mod composed;
mod creation;
mod dispatch;
#[cfg(feature = "ndarray")]
mod ndarrays;
mod operand;
mod parameter;
mod plan;
mod recording;
mod runtime;
mod simplify;
mod tensor;
mod word2vec;

pub use builder::Builder;
pub use by_name::Value;
#[doc(hidden)]
pub use composed::Sampling;
pub use composed::{Composed, Filter, Interpolation, Padding, Sliding};
pub use ndkeel_core::{
    BlockFormat, DType, DeviceId, Dim, Dims, Element, Engine, Error, ErrorKind, Layout, Result,
    Scalar, Shape, SignedSizes, Sizes, bf16, f16,
};
#[cfg(feature = "cpu")]
pub use ndkeel_cpu as cpu;
pub use ndkeel_memory::{Overflow, Workspace};
pub use ndkeel_ops::Op;
#[cfg(feature = "wgpu")]
pub use ndkeel_wgpu as gpu;
pub use operand::Operand;
pub use parameter::{Integer, Real};
pub use plan::Plan;
pub use recording::Recording;
pub use runtime::Runtime;
pub use tensor::{Axes, Conv, Directed, Indices, Keep, Pair, Tensor};
pub use word2vec::Word2Vec;
pub use {
    ndkeel_constants as constants, ndkeel_memory as memory, ndkeel_ops as ops,
    ndkeel_platform as platform, ndkeel_surface as surface,
};
