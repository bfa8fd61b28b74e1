//! A float64 that carries an error bound through a computation.
//!
//! No case states a tolerance. Each step of the textbook formula passes on its operands' errors and
//! adds a rounding of its own, so a sum that cancels gets room for its terms and a copy gets none.

use std::ops::{Add, Div, Mul, Neg, Sub};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Real {
    pub(crate) value: f64,
    /// How far from the value a device may be, before it rounds to the result's dtype.
    pub(crate) error: f64,
    /// The relative error that one step may add. Constants have none, and take their partner's.
    unit: f64,
}

impl Real {
    pub(crate) fn exact(value: f64, unit: f64) -> Self {
        Self { value, error: 0.0, unit }
    }

    /// The result of a step whose operands' errors came to `inherited`.
    fn step(value: f64, inherited: f64, unit: f64) -> Self {
        let error = inherited + unit * value.abs();
        // Infinities and NaN are right or wrong; so is what an infinity turns into.
        Self { value, error: if error.is_finite() { error } else { 0.0 }, unit }
    }

    /// After one rounding to the precision that the device computes in.
    pub(crate) fn rounded(self) -> Self {
        self.map(|x| x)
    }

    /// A function that is monotonic, or nearly so, within the error.
    pub(crate) fn map(self, f: impl Fn(f64) -> f64) -> Self {
        let value = f(self.value);
        let moved = |by: f64| if by == 0.0 { 0.0 } else { (f(self.value + by) - value).abs() };
        Self::step(value, moved(self.error).max(moved(-self.error)), self.unit)
    }

    /// A function of two exact operands.
    pub(crate) fn zip(self, other: Self, f: impl Fn(f64, f64) -> f64) -> Self {
        Self::step(f(self.value, other.value), 0.0, self.unit.max(other.unit))
    }

    /// A function that rounds nothing and does not magnify an error.
    pub(crate) fn keep(self, f: impl Fn(f64) -> f64) -> Self {
        Self { value: f(self.value), ..self }
    }

    pub(crate) fn abs(self) -> Self {
        self.keep(f64::abs)
    }

    pub(crate) fn exp(self) -> Self {
        self.map(libm::exp)
    }

    pub(crate) fn ln(self) -> Self {
        self.map(libm::log)
    }

    pub(crate) fn sqrt(self) -> Self {
        self.map(f64::sqrt)
    }

    pub(crate) fn square(self) -> Self {
        self * self
    }

    /// The greater, or NaN if either is.
    pub(crate) fn max(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        let chosen = if self.value.is_nan() || self.value > other.value { self } else { other };
        Self { error: self.error.max(other.error), unit: self.unit.max(other.unit), ..chosen }
    }

    pub(crate) fn min(self, other: impl Into<Self>) -> Self {
        -(-self).max(-other.into())
    }

    /// The sum. Adding `n` terms pairwise errs by at most `log2(n)` roundings of the sum of their
    /// sizes. It allows half a step for each, and a step is at least eight roundings, which leaves
    /// room for blocks that are added up in a loop.
    pub(crate) fn sum(terms: impl IntoIterator<Item = Self>) -> Self {
        let (mut total, mut lost, mut size, mut error, mut unit) = (0.0f64, 0.0, 0.0, 0.0, 0.0f64);
        let mut count = 0.0f64;
        for term in terms {
            // Knuth's two-sum keeps the reference's own error out of the comparison.
            let next = total + term.value;
            let part = next - total;
            lost += (total - (next - part)) + (term.value - part);
            (total, size, error) = (next, size + term.value.abs(), error + term.error);
            (unit, count) = (unit.max(term.unit), count + 1.0);
        }
        let total = if total.is_finite() { total + lost } else { total };
        Self::step(total, error + unit * size * count.max(1.0).log2() / 2.0, unit)
    }
}

impl From<f64> for Real {
    fn from(value: f64) -> Self {
        Self::exact(value, 0.0)
    }
}

impl Neg for Real {
    type Output = Self;

    fn neg(self) -> Self {
        self.keep(|x| -x)
    }
}

impl<T: Into<Self>> Add<T> for Real {
    type Output = Self;

    fn add(self, other: T) -> Self {
        let other = other.into();
        Self::step(self.value + other.value, self.error + other.error, self.unit.max(other.unit))
    }
}

impl<T: Into<Self>> Sub<T> for Real {
    type Output = Self;

    fn sub(self, other: T) -> Self {
        self + -other.into()
    }
}

impl<T: Into<Self>> Mul<T> for Real {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        let (a, b) = (self, other.into());
        let inherited = a.error * b.value.abs() + b.error * a.value.abs() + a.error * b.error;
        Self::step(a.value * b.value, inherited, a.unit.max(b.unit))
    }
}

impl<T: Into<Self>> Div<T> for Real {
    type Output = Self;

    fn div(self, other: T) -> Self {
        let (a, b) = (self, other.into());
        let value = a.value / b.value;
        Self::step(value, (a.error + value.abs() * b.error) / b.value.abs(), a.unit.max(b.unit))
    }
}
