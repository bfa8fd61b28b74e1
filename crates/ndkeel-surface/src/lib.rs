//! Many ops in one launch. A [`Job`] is one op with its operands, checked when it is made. A
//! [`Graph`] holds any number of ops as typed nodes, whose extents may follow parameters; it can be
//! built, walked, rewritten, and packed into plain words. A [`Schedule`] is a graph after planning:
//! unused jobs dropped, elementwise ones fused, and the rest sorted into waves that may run at
//! once. Running one is the business of `ndkeel-platform`.
//!
//! ```
//! use ndkeel_core::{DType, Dim, Layout, Symbol};
//! use ndkeel_memory::Context;
//! use ndkeel_ops::{Args, ArgsBuf, Op};
//! use ndkeel_surface::{Graph, Planner};
//!
//! let (context, rows) = (Context::host(), Dim::from(&Symbol::new(1..=8)?));
//! let mut graph = Graph::new(&context);
//! let x = graph.input(&context.block(4 * 24)?, DType::F32, &Layout::contiguous([8, 3])?.into())?;
//! let first_rows = ArgsBuf::new().index(0).index(0).dim_index(&rows);
//! let head = graph.apply(Op::NARROW, &[x], first_rows.args())?;
//! let squares = graph.apply(Op::MULTIPLY, &[head, head], Args::NONE)?;
//! let y = graph.apply(Op::EXP, &[squares], Args::NONE)?;
//! assert_eq!(graph.layout(y).symbolic().shape().product(), rows * 3);
//!
//! graph.rewrite(|graph, node| match (node.op(), node.inputs()) {
//!     (Op::MULTIPLY, &[a, b]) if a == b => {
//!         graph.write(Op::SQUARE, node.outputs(), &[a], Args::NONE).map(|()| true)
//!     }
//!     _ => Ok(false),
//! })?;
//! let _result = graph.block(y).clone();
//! let schedule = Planner::new().fuse(8).plan(graph)?;
//! assert!(schedule.job(0).to_string().starts_with("fused[square, exp]"));
//! # Ok::<(), ndkeel_core::Error>(())
//! ```
#![forbid(unsafe_code)]

mod array;
mod bindings;
mod chain;
mod footprint;
mod graph;
mod hazards;
mod job;
mod plan;
mod schedule;

pub use array::Array;
pub use chain::{Chain, Step};
pub use graph::{Graph, Node, Surface, Value};
#[doc(hidden)]
pub use hazards::Hazards;
pub use job::{Call, CustomRules, Job};
pub use plan::Planner;
pub use schedule::Schedule;
