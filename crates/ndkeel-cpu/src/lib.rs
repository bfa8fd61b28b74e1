//! The CPU backend of ndkeel: SIMD kernels for every op, dtype and view, on threads of its own.
//!
//! Each job is lowered once into a kernel: addresses, bounds and inner loops chosen for the
//! processor at run time. A compiled program replays its kernels without allocating, and shares them
//! between threads by their estimated cost. At one instruction set, results have the same bits
//! eager or batched, fused or not, and on any number of threads.
//!
//! ```
//! use std::sync::Arc;
//!
//! use ndkeel_core::{DType, Layout};
//! use ndkeel_cpu::{CpuBackend, Options};
//! use ndkeel_ops::{Args, Op};
//! use ndkeel_platform::Executor;
//! use ndkeel_surface::{Array, Job};
//!
//! let executor = Executor::new(Arc::new(CpuBackend::new(Options::default().threads(2))?));
//! let block = executor.backend().context().adopt_vec(vec![1.0f32, 4.0, 9.0])?;
//! let layout = Layout::contiguous([3])?;
//! let x = [Array::new(&block, DType::F32, layout.view())?];
//! executor.run(&Job::new(Op::SQRT, &x, &x, Args::NONE)?)?;
//! assert_eq!(block.to_vec::<f32>()?, [1.0, 2.0, 3.0]);
//! # Ok::<(), ndkeel_core::Error>(())
//! ```
// Loom's models take the thread pool by its path, and need not wait for the kernels to compile.
#![cfg_attr(ndkeel_loom, allow(missing_docs))]
#![cfg(not(ndkeel_loom))]

// The layers, from the bottom up. Each may use only those before it, which `xtask tidy` checks.
mod simd;

mod math;

mod loops;

mod memory;

mod micro;

mod pool;

mod kernels;

mod schedule;

mod backend;

pub use backend::{CpuBackend, Options};
pub use simd::Isa;
