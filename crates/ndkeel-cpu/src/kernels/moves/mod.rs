//! Ops that move elements and do not look at them, so need only one loop for each element size.

pub(crate) mod band;
pub(crate) mod copies;
pub(crate) mod gather;
mod index;
pub(crate) mod scatter;
