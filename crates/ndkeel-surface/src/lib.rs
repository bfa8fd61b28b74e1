//! Many ops in one launch. A [`Job`] is one op with its operands, checked when it is made. A
//! [`Surface`] packs any number of jobs into plain words. A [`Schedule`] is a surface after
//! planning: unused jobs dropped, elementwise ones fused, and the rest sorted into waves that may
//! run at once. Running one is the business of `ndkeel-platform`.
//!
//! ```
//! use ndkeel_core::{DType, Layout};
//! use ndkeel_memory::Context;
//! use ndkeel_ops::{Args, Op};
//! use ndkeel_surface::{Array, Job, Planner, Surface};
//!
//! let context = Context::host();
//! let (block, matrix) = (context.block(4 * 6)?, Layout::contiguous([2, 3])?);
//! let mut surface = Surface::new(&context);
//! for column in 0..3 {
//!     let column = matrix.narrow(1, column, 1)?;
//!     let column = [Array::new(&block, DType::F32, column.view())?];
//!     surface.push(&Job::new(Op::EXP, &column, &column, Args::NONE)?)?;
//! }
//! // The columns interleave in memory but share no element, so they form one wave.
//! assert_eq!(Planner::new().plan(surface)?.waves().len(), 1);
//! # Ok::<(), ndkeel_core::Error>(())
//! ```
#![forbid(unsafe_code)]

mod array;
mod chain;
mod footprint;
mod hazards;
mod job;
mod load;
mod packed;
mod plan;
mod schedule;
mod surface;

pub use array::Array;
pub use chain::{Chain, Step};
pub use hazards::Hazards;
pub use job::{Call, Job};
pub use plan::Planner;
pub use schedule::Schedule;
pub use surface::Surface;
