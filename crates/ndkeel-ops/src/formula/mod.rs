//! Elementwise ops, each written once and without branches.
//!
//! A formula is a generic function over [`Float`] or [`Int`]. A backend implements those traits
//! for its own kind of value, such as a SIMD lane or a WGSL expression, and gets every op.
//! Half precision is computed as float32, and bool as an unsigned 0 or 1.

mod float;
mod int;
mod number;
mod table;
mod traits;

pub(crate) use table::ENTRIES;
pub use table::Formula;
pub use traits::{Body, Float, Int, Mask, Number, Visitor};
