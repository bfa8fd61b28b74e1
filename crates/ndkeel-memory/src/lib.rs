//! Device memory that a server can run on for months: it is reused, it is bounded, and running
//! out of it is an error and not the end of the process.
//!
//! A [`Context`] stands for one device. It asks an [`Allocator`] for slabs, and cuts [`Block`]s
//! from them under a byte limit. A [`Borrow`] keeps threads from racing on a block's bytes, and
//! keeps bytes that nobody wrote from being read.
//!
//! ```
//! use ndkeel_core::ErrorKind;
//! use ndkeel_memory::Context;
//!
//! let context = Context::host();
//! context.set_limit(1 << 20);
//!
//! let block = context.block(16)?;
//! assert_eq!(block.to_vec::<f32>().unwrap_err().kind(), ErrorKind::Uninitialized);
//! block.view_mut::<f32>()?[1] = 2.5;
//! assert_eq!(block.to_vec::<f32>()?, [0.0, 2.5, 0.0, 0.0]);
//!
//! let refusal = context.block(1 << 40).unwrap_err();
//! assert!(matches!(refusal.kind(), ErrorKind::OutOfMemory { .. }));
//! # Ok::<(), ndkeel_core::Error>(())
//! ```

mod allocator;
mod arena;
mod block;
mod borrow;
mod context;
mod generator;
mod host;
mod physical;
mod pool;
mod slots;
mod sync;
mod workspace;

pub use allocator::{Allocator, Reclaim, Segment, Slab};
pub use arena::Arena;
pub use block::{Block, HostView, HostViewMut, Watcher};
pub use borrow::{Access, Borrow, BorrowSet};
pub use context::{Charge, Context, Stream};
pub use generator::{Generator, GeneratorState};
pub use host::HostAllocator;
#[doc(hidden)]
pub use host::Pages;
pub use pool::Stats;
pub use slots::Slots;
pub use workspace::{Overflow, Workspace, WorkspaceStats};
