//! One element of any dtype, with its rounding and its bytes.

use std::{cmp::Ordering, fmt};

use ndkeel::DType;

use super::Real;

/// An element. Bool is the integer 0 or 1.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Num {
    Int(i128),
    Real(Real),
}

/// The bits of a float's fraction, and the exponent of its smallest normal number.
fn format(dtype: DType) -> (i32, i32) {
    match dtype {
        DType::F16 => (10, -14),
        DType::BF16 => (7, -126),
        DType::F32 => (23, -126),
        _ => (52, -1022),
    }
}

pub(crate) fn smallest_normal(dtype: DType) -> f64 {
    libm::ldexp(1.0, format(dtype).1)
}

/// The nearest value of a float dtype, with ties to even.
pub(crate) fn round(x: f64, dtype: DType) -> f64 {
    if dtype == DType::F64 || !x.is_finite() {
        return x;
    }
    let (fraction, least) = format(dtype);
    let spacing = libm::ldexp(1.0, libm::ilogb(x).max(least) - fraction);
    let nearest = (x / spacing).round_ties_even() * spacing;
    if nearest.abs() < libm::ldexp(1.0, 2 - least) { nearest } else { f64::INFINITY.copysign(x) }
}

/// The least and the greatest value of an integer dtype or bool.
pub(crate) fn limits(dtype: DType) -> (i128, i128) {
    let bits = 8 * dtype.size();
    match dtype {
        DType::Bool => (0, 1),
        _ if dtype.is_signed() => (-1 << (bits - 1), (1 << (bits - 1)) - 1),
        _ => (0, (1 << bits) - 1),
    }
}

impl Num {
    pub(crate) fn real(self) -> Real {
        match self {
            Self::Int(value) => (value as f64).into(),
            Self::Real(real) => real,
        }
    }

    pub(crate) fn value(self) -> f64 {
        self.real().value
    }

    /// Truncated, with 0 for NaN.
    pub(crate) fn int(self) -> i128 {
        match self {
            Self::Int(value) => value,
            Self::Real(real) => real.value as i128,
        }
    }

    pub(crate) fn is_true(self) -> bool {
        self.value() != 0.0
    }

    pub(crate) fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => Some(a.cmp(&b)),
            _ => self.value().partial_cmp(&other.value()),
        }
    }

    /// The order of sorting, in which NaN ranks above everything.
    pub(crate) fn rank(self, other: Self) -> Ordering {
        self.compare(other).unwrap_or(self.value().is_nan().cmp(&other.value().is_nan()))
    }

    /// As an element of `dtype`: integers wrap and floats saturate. A float is not yet rounded.
    pub(crate) fn cast(self, dtype: DType) -> Self {
        if dtype.is_float() {
            return self.real().into();
        }
        let (least, most) = limits(dtype);
        match self {
            _ if dtype == DType::Bool => self.is_true().into(),
            Self::Int(value) => Self::Int((value.wrapping_sub(least) & (most - least)) + least),
            Self::Real(_) => Self::Int(self.int().clamp(least, most)),
        }
    }

    pub(crate) fn to_bits(self, dtype: DType) -> u64 {
        if !dtype.is_float() {
            return self.int() as u64;
        }
        let (x, (fraction, least)) = (round(self.value(), dtype), format(dtype));
        let infinity = ((3 - 2 * least) as u64) << fraction;
        let magnitude = match x {
            _ if x.is_nan() => return infinity | 1 << (fraction - 1),
            _ if x.is_infinite() => infinity,
            _ => {
                // The leading one of a normal number carries into the exponent.
                let exponent = libm::ilogb(x).max(least);
                let digits = libm::ldexp(x.abs(), fraction - exponent) as u64;
                (((exponent - least) as u64) << fraction) + digits
            }
        };
        u64::from(x.is_sign_negative()) << (8 * dtype.size() - 1) | magnitude
    }

    /// A bool keeps its byte, so that one which is neither 0 nor 1 shows.
    pub(crate) fn from_bits(bits: u64, dtype: DType) -> Self {
        if !dtype.is_float() {
            return Self::Int(bits.into()).cast(if dtype == DType::Bool {
                DType::U8
            } else {
                dtype
            });
        }
        let ((fraction, least), sign) = (format(dtype), 1 << (8 * dtype.size() - 1));
        let (exponent, digits) = (((bits & !sign) >> fraction) as i32, bits % (1 << fraction));
        let magnitude = match exponent {
            0 => libm::ldexp(digits as f64, least - fraction),
            _ if exponent < 3 - 2 * least => {
                libm::ldexp((digits | 1 << fraction) as f64, exponent - 1 + least - fraction)
            }
            _ if digits == 0 => f64::INFINITY,
            _ => f64::NAN,
        };
        (if bits & sign == 0 { magnitude } else { -magnitude }).into()
    }
}

impl From<Real> for Num {
    fn from(real: Real) -> Self {
        Self::Real(real)
    }
}

impl From<f64> for Num {
    fn from(value: f64) -> Self {
        Self::Real(value.into())
    }
}

impl From<i128> for Num {
    fn from(value: i128) -> Self {
        Self::Int(value)
    }
}

impl From<usize> for Num {
    fn from(value: usize) -> Self {
        Self::Int(value as i128)
    }
}

impl From<bool> for Num {
    fn from(value: bool) -> Self {
        Self::Int(value.into())
    }
}

impl fmt::Display for Num {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Real(real) => write!(f, "{:?}", real.value),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_precision_value_has_the_bits_that_the_half_crate_gives() {
        for bits in 0..=u16::MAX {
            let (half, brain) = (ndkeel::f16::from_bits(bits), ndkeel::bf16::from_bits(bits));
            for (dtype, value) in [(DType::F16, half.to_f64()), (DType::BF16, brain.to_f64())] {
                let ours = Num::from_bits(bits.into(), dtype);
                assert_eq!(ours.value().is_nan(), value.is_nan());
                if !value.is_nan() {
                    assert_eq!((ours.value(), ours.to_bits(dtype)), (value, bits.into()));
                }
            }
        }
    }

    #[test]
    fn rounding_agrees_with_the_hardware() {
        for x in [0.1, -1e-40, 1e-46, 16777217.0, 16777219.0, 3.4028235e38, 3.4028236e38, 5e-324] {
            assert_eq!(Num::from(x).to_bits(DType::F32), u64::from((x as f32).to_bits()));
            assert_eq!(Num::from(x).to_bits(DType::F64), x.to_bits());
        }
    }
}
