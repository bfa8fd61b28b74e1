//! ndkeel's kernels for any GPU, in WGSL on wgpu.
//!
//! A dispatch costs microseconds, which is more than a small op's work. So the shaders here read
//! their jobs from a table: a wave takes a few dispatches however
//! many jobs it has. Everything runs within WebGPU's default limits, and none of those limits
//! reaches the caller.
//!
//! ```
//! use ndkeel_platform::Backend;
//! use ndkeel_wgpu::{GpuBackend, Options};
//!
//! for adapter in ndkeel_wgpu::adapters() {
//!     let gpu = GpuBackend::new(Options::new().index(adapter.index()))?;
//!     let block = gpu.context().block_from_bytes(b"keel")?;
//!     assert_eq!(block.to_vec::<u8>()?, b"keel");
//! }
//! # Ok::<(), ndkeel_core::Error>(())
//! ```
//!
//! A job passes through `kernels`, which `lower` it to tasks that `lowerings` keeps. `device` gives
//! those their memory, groups them into dispatches, and submits them.

mod adapter;
mod backend;
mod commands;
mod device;
mod download;
mod jobs;
mod kernels;
mod lower;
mod lowerings;
mod options;
mod program;
mod sharing;
mod subgroups;
mod trial;
mod tuning;
mod wgsl;

pub use adapter::{AdapterInfo, AdapterKind, adapters};
pub use backend::GpuBackend;
pub use download::Download;
pub use options::{Capabilities, Options};
/// The version of wgpu whose devices and buffers this crate takes and gives.
pub use wgpu;
