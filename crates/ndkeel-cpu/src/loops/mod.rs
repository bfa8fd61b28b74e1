//! Inner loops that several kernels share. They know nothing of jobs, and most work on one
//! contiguous run.

#[cfg(test)]
mod accuracy;
mod convert;
pub(crate) mod copy;
mod float;
pub(crate) mod fold;
mod formulas;
mod int;
mod map;
pub(crate) mod sort;

pub(crate) use self::convert::{converter, mover, selector};
pub(crate) use self::float::FloatLane;
pub(crate) use self::formulas::{formula, weight};
pub(crate) use self::map::{LANES, Loop, Splat, splat};
