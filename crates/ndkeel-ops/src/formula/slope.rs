//! The derivatives that are too long for a row of the table.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::float::{GELU_CUBIC, GELU_LINEAR};
use super::{Term, Tracer};

pub(super) fn mish<T: Tracer>(x: Term<'_, T>) -> Term<'_, T> {
    let gate = x.softplus().tanh();
    gate + x * x.sigmoid() * (1.0 - gate * gate)
}

pub(super) fn gelu<T: Tracer>(x: Term<'_, T>) -> Term<'_, T> {
    let scaled = x * FRAC_1_SQRT_2;
    (scaled.erf() + scaled * (-scaled * scaled).exp() * FRAC_2_SQRT_PI + 1.0) * 0.5
}

pub(super) fn gelu_tanh<T: Tracer>(x: Term<'_, T>) -> Term<'_, T> {
    let cubic = x * x * GELU_CUBIC;
    let gate = (x * (cubic + GELU_LINEAR)).sigmoid();
    gate + gate * (1.0 - gate) * x * (cubic * 3.0 + GELU_LINEAR)
}

/// `g` unless `a < b`, and half of it at a tie.
pub(super) fn unless_less<'a, T: Tracer>(
    g: Term<'a, T>,
    a: Term<'a, T>,
    b: Term<'a, T>,
) -> Term<'a, T> {
    a.less(b).select(0.0, a.equal(b).select(g * 0.5, g))
}

/// The logarithm of a power's base, or 0 where the power of zero is finite.
pub(super) fn log_of_base<'a, T: Tracer>(base: Term<'a, T>, exponent: Term<'a, T>) -> Term<'a, T> {
    base.equal(0.0).logical_and(exponent.greater_equal(0.0)).select(1.0, base).log()
}

/// `a / (a² + b²)`, or 0 at the origin.
pub(super) fn over_squares<'a, T: Tracer>(a: Term<'a, T>, b: Term<'a, T>) -> Term<'a, T> {
    let length = a.hypot(b);
    let length = length.equal(0.0).select(1.0, length);
    a / length / length
}
