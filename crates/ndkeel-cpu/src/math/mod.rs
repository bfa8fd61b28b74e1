//! Transcendental functions of one lane, for float32 and float64.
//!
//! None of them branches, calls or looks anything up, so a loop over one becomes vector code at
//! whatever level it is compiled for. Each reduces its argument to a short range and applies a
//! polynomial.
//!
//! Where that would lose accuracy (the sine of 10³⁰, say) a function returns NaN, and its caller
//! computes those few lanes again with libm. Such a function says so.

mod coefficients;
mod erf;
mod exp;
mod log;
mod polynomial;
mod power;
mod trig;

pub(crate) use erf::{erf, erfc, normal_cdf};
pub(crate) use exp::{exp, exp_below_zero, expm1, tanh};
pub(crate) use log::{log, log1p, log2, log10};
pub(crate) use power::{fmod, pow};
pub(crate) use trig::{acos, asin, atan, atan2, cos, sin, tan};
