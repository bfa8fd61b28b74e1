//! The arithmetic that right answers are worked out in: exact integers, and float64 that knows how
//! far a device may stray from it. It takes nothing from the runtime but the names of the dtypes,
//! so a fault in a formula, a layout or a conversion cannot hide behind itself.

mod array;
mod number;
mod philox;
mod real;

pub(crate) use array::{Array, broadcast, indices, with};
pub(crate) use number::{Num, limits, round, smallest_normal};
pub(crate) use philox::Stream;
pub(crate) use real::Real;
