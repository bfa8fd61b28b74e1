//! The kernels of quantised weights, which follow from each format's definition.
//!
//! A product rounds its [`activations`] to bytes, and multiplies them by [`panel`]s of the weight
//! with integer dot products. The loops are in [`product`], and [`linear`] shares them out.

mod activations;
mod convert;
mod linear;
mod panel;
mod product;
#[cfg(test)]
mod tests;

pub(super) use self::convert::lower as lower_conversion;
pub(super) use self::linear::lower as lower_linear;
