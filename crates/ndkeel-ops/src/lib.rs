//! The catalogue of ndkeel's ops: each one's name, stable number, parameters and shape rule, and
//! for an elementwise op the one formula from which every backend makes its kernel. Nothing here
//! touches tensor memory.
//!
//! ```
//! use ndkeel_core::DType;
//! use ndkeel_ops::{Args, Op, Type};
//!
//! let operands = [Type::new(DType::F32, &[8, 2, 3]), Type::new(DType::F32, &[3, 5])];
//! let product = Op::named("matmul")?.resolve(&operands, Args::NONE)?;
//! assert_eq!(*product.shape(), [8, 2, 5]);
//! # Ok::<(), ndkeel_core::Error>(())
//! ```
#![forbid(unsafe_code)]

mod action;
pub mod aggregate;
mod args;
mod catalogue;
pub mod formula;
mod op;
pub mod random;
mod rules;
mod signature;

pub use action::{Action, Window};
pub use args::{Args, ArgsBuf, Lists};
pub use op::{Family, Op};
pub use rules::layers::Composite;
pub use rules::reduce::{PairReduction, Reduction};
pub use rules::{Resolved, Type};
pub use signature::{Kind, Literal, Param};
