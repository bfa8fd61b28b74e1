//! Inner loops that several kernels share. They know nothing of jobs, and most work on one
//! contiguous run.

#[cfg(test)]
mod accuracy;
mod convert;
mod float;
mod formulas;
mod int;
pub(crate) mod sort;

pub(crate) use self::convert::{converter, mover, selector};
pub(crate) use self::float::FloatLane;
pub(crate) use self::formulas::{formula, weight};
pub(crate) use crate::simd::map::{LANES, Loop, Splat, splat};
