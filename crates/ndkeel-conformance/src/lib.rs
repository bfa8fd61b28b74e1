//! The suite that says whether a device, a backend or a helper gives the right answers.
//!
//! [`check`] draws seeded calls of every op in every dtype, with random shapes and views, and
//! compares the results with a float64 and exact-integer reference that shares no code with the
//! runtime. It also tries the inputs that tensor libraries are known to get wrong, calls that must be
//! refused, the statistics of the random ops, random programs, batched against one by one, and every
//! gradient against finite differences.
//!
//! ```
//! use ndkeel::{DType, Op, Runtime};
//! use ndkeel_conformance::{Options, check};
//!
//! let rt = Runtime::cpu()?; // Or your backend, or a runtime with your helper registered.
//! let report = check(&rt, &Options::new().ops([Op::MATMUL, Op::EXP]).dtypes([DType::F32]));
//! assert!(report.is_ok(), "{report}");
//! # Ok::<(), ndkeel::Error>(())
//! ```
#![forbid(unsafe_code)]

mod cases;
mod check;
mod compare;
mod device;
mod dice;
mod draw;
mod edges;
mod gradients;
mod operand;
mod options;
mod programs;
mod reference;
mod refusals;
mod report;
mod statistics;
mod suite;
mod trial;

pub use check::check;
pub use options::Options;
pub use report::{Failure, Report};
