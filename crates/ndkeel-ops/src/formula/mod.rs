//! Elementwise ops, each written once and without branches.
//!
//! A formula is a generic function over a trait for floats or for integers. Each built-in backend
//! implements those for its own kind of value, a SIMD lane or a WGSL expression, and gets every op.
//! The traits grow with the catalogue, so they are no part of the stable interface.
//! Half precision is computed as float32, and bool as an unsigned 0 or 1.

mod float;
mod int;
mod number;
mod slope;
mod table;
mod term;
mod traits;

pub(crate) use table::ENTRIES;
pub use table::Formula;
#[doc(hidden)]
#[doc(hidden)]
pub use term::{Argument, Term, Tracer};
#[doc(hidden)]
pub use traits::{Body, Float, Int, Mask, Number, Visitor};
