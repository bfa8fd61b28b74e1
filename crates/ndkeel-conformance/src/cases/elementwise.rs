//! Elementwise ops, each as its textbook formula.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::f64::consts::{PI, SQRT_2};

use ndkeel::{DType, Op};

use super::Row;
use crate::draw::{Draw, Fill};
use crate::reference::{Array, Num, Real, broadcast, round};

pub(super) const ROWS: &[Row] = &[
    (Op::ABS, |d| number(d, Real::abs, i128::abs)),
    (Op::NEGATIVE, |d| number(d, |x| -x, |x| -x)),
    (Op::SIGN, |d| number(d, |x| x.keep(|x| if x == 0.0 { x } else { x.signum() }), i128::signum)),
    (Op::SQUARE, |d| number(d, Real::square, |x| x.wrapping_mul(x))),
    (Op::RELU, |d| number(d, |x| x.max(0.0), |x| x.max(0))),
    (Op::RECIPROCAL, |d| function(d, f64::recip)),
    (Op::SQRT, |d| function(d, f64::sqrt)),
    (Op::RSQRT, |d| function(d, |x| x.sqrt().recip())),
    (Op::EXP, |d| function(d, libm::exp)),
    (Op::EXPM1, |d| function(d, libm::expm1)),
    (Op::LOG, |d| function(d, libm::log)),
    (Op::LOG1P, |d| function(d, libm::log1p)),
    (Op::LOG2, |d| function(d, libm::log2)),
    (Op::LOG10, |d| function(d, libm::log10)),
    (Op::SIN, |d| function(d, libm::sin)),
    (Op::COS, |d| function(d, libm::cos)),
    (Op::TAN, |d| function(d, libm::tan)),
    (Op::ASIN, |d| function(d, libm::asin)),
    (Op::ACOS, |d| function(d, libm::acos)),
    (Op::ATAN, |d| function(d, libm::atan)),
    (Op::SINH, |d| function(d, libm::sinh)),
    (Op::COSH, |d| function(d, libm::cosh)),
    (Op::TANH, |d| function(d, libm::tanh)),
    (Op::ASINH, |d| function(d, libm::asinh)),
    (Op::ACOSH, |d| function(d, |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) })),
    (Op::ATANH, |d| function(d, libm::atanh)),
    (Op::ERF, |d| function(d, libm::erf)),
    (Op::ERFC, |d| function(d, libm::erfc)),
    (Op::FLOOR, |d| float(d, |x| x.keep(f64::floor))),
    (Op::CEIL, |d| float(d, |x| x.keep(f64::ceil))),
    (Op::ROUND, |d| float(d, |x| x.keep(f64::round_ties_even))),
    (Op::TRUNC, |d| float(d, |x| x.keep(f64::trunc))),
    (Op::ISNAN, |d| test(d, f64::is_nan)),
    (Op::ISINF, |d| test(d, f64::is_infinite)),
    (Op::ISFINITE, |d| test(d, f64::is_finite)),
    (Op::SIGNBIT, |d| test(d, f64::is_sign_negative)),
    (Op::LOGICAL_NOT, |d| test(d, |x| x == 0.0)),
    (Op::BITWISE_INVERT, |d| unary(d, d.dtype, |x| (!x.int()).into())),
    (Op::SIGMOID, |d| float(d, sigmoid)),
    (Op::LOG_SIGMOID, |d| float(d, |x| -softplus(-x))),
    (Op::SILU, |d| float(d, |x| x * sigmoid(x))),
    (Op::SOFTPLUS, |d| float(d, softplus)),
    (Op::SOFTSIGN, |d| float(d, |x| x / (x.abs() + 1.0))),
    (Op::MISH, |d| float(d, |x| x * softplus(x).map(libm::tanh))),
    (Op::ELU, |d| with_slope(d, 1.0, elu)),
    (Op::SELU, |d| float(d, |x| elu(x, 1.673_263_242_354_377_2) * 1.050_700_987_355_480_5)),
    (Op::LEAKY_RELU, |d| with_slope(d, 0.01, |x, a| if x.value > 0.0 { x } else { x * a })),
    (Op::GELU, |d| float(d, |x| x * ((-x / SQRT_2).map(libm::erfc) * 0.5))),
    (Op::GELU_TANH, |d| float(d, |x| x * sigmoid((x + x * x * x * 0.044715) * (8.0 / PI).sqrt()))),
    (Op::HARD_SIGMOID, |d| float(d, hard_sigmoid)),
    (Op::HARD_SWISH, |d| float(d, |x| x * hard_sigmoid(x))),
    (Op::ADD, |d| numbers(d, |a, b| a + b, |a, b| a + b)),
    (Op::SUBTRACT, |d| numbers(d, |a, b| a - b, |a, b| a - b)),
    (Op::MULTIPLY, |d| numbers(d, |a, b| a * b, i128::wrapping_mul)),
    (Op::FLOOR_DIVIDE, |d| numbers(d, |a, b| a.zip(b, floor_divide), |a, b| divide(a, b).0)),
    (Op::REMAINDER, |d| numbers(d, |a, b| a.zip(b, remainder), |a, b| divide(a, b).1)),
    (Op::FMOD, |d| {
        numbers(d, |a, b| a.keep(|a| a % b.value), |a, b| a.checked_rem(b).unwrap_or(0))
    }),
    (Op::MAXIMUM, |d| numbers(d, Real::max, i128::max)),
    (Op::MINIMUM, |d| numbers(d, Real::min, i128::min)),
    (Op::SQUARED_DIFFERENCE, |d| {
        numbers(d, |a, b| (a - b).square(), |a, b| (a - b).wrapping_pow(2))
    }),
    (Op::LESS, |d| ordered(d, &[Some(Less)])),
    (Op::LESS_EQUAL, |d| ordered(d, &[Some(Less), Some(Equal)])),
    (Op::GREATER, |d| ordered(d, &[Some(Greater)])),
    (Op::GREATER_EQUAL, |d| ordered(d, &[Some(Greater), Some(Equal)])),
    (Op::EQUAL, |d| ordered(d, &[Some(Equal)])),
    (Op::NOT_EQUAL, |d| ordered(d, &[Some(Less), Some(Greater), None])),
    (Op::DIVIDE, |d| floats(d, |a, b| a / b)),
    (Op::POW, |d| floats(d, |a, b| a.zip(b, libm::pow))),
    (Op::ATAN2, |d| floats(d, |a, b| a.zip(b, libm::atan2))),
    (Op::HYPOT, |d| floats(d, |a, b| a.zip(b, libm::hypot))),
    (Op::COPYSIGN, |d| floats(d, |a, b| a.keep(|a| a.copysign(b.value)))),
    (Op::LOGADDEXP, |d| floats(d, logaddexp)),
    (Op::LOGICAL_AND, |d| integers(d, |a, b| a & b)),
    (Op::LOGICAL_OR, |d| integers(d, |a, b| a | b)),
    (Op::LOGICAL_XOR, |d| integers(d, |a, b| a ^ b)),
    (Op::BITWISE_AND, |d| integers(d, |a, b| a & b)),
    (Op::BITWISE_OR, |d| integers(d, |a, b| a | b)),
    (Op::BITWISE_XOR, |d| integers(d, |a, b| a ^ b)),
    (Op::BITWISE_LEFT_SHIFT, |d| shift(d, |a, by| a << by)),
    (Op::BITWISE_RIGHT_SHIFT, |d| shift(d, |a, by| a >> by)),
    (Op::CLIP, |d| three(d, |x, a, b| x.max(a).min(b), |x, a, b| x.max(a).min(b), CLIP)),
    (Op::AXPY, |d| {
        three(d, |x, y, a| y + a * x, |x, y, a| y.wrapping_add(a.wrapping_mul(x)), AXPY)
    }),
    (Op::WHERE, select),
    (Op::ASTYPE, astype),
    (Op::COPY, |d| unary(d, d.dtype, |x| x)),
];

const CLIP: [&str; 3] = ["x", "min", "max"];
const AXPY: [&str; 3] = ["x", "y", "alpha"];

/// Nearly all of float32's exponents.
const ANY_SIZE: Fill = Fill::Wide(126.0);
/// Sizes whose products and quotients stay within float32.
const HALF_THE_SIZES: Fill = Fill::Wide(60.0);

fn sigmoid(x: Real) -> Real {
    x.map(|x| libm::exp(x.min(0.0)) / (1.0 + libm::exp(-x.abs())))
}

fn softplus(x: Real) -> Real {
    logaddexp(x, 0.0.into())
}

fn logaddexp(a: Real, b: Real) -> Real {
    let gap = if a.value == b.value { a.keep(|_| 0.0) } else { (a - b).abs() };
    a.max(b) + (-gap).exp().map(libm::log1p)
}

fn elu(x: Real, alpha: f64) -> Real {
    if x.value > 0.0 { x } else { x.map(libm::expm1) * alpha }
}

fn hard_sigmoid(x: Real) -> Real {
    (x.keep(|x| x.clamp(-3.0, 3.0)) / 6.0 + 0.5).keep(|x| x.clamp(0.0, 1.0))
}

/// Python's `%`.
fn remainder(a: f64, b: f64) -> f64 {
    let rest = a % b;
    if rest != 0.0 && (rest < 0.0) != (b < 0.0) { rest + b } else { rest }
}

/// Python's `//`, with IEEE's answer for a zero divisor.
fn floor_divide(a: f64, b: f64) -> f64 {
    let rest = a % b;
    let borrow = rest != 0.0 && (rest < 0.0) != (b < 0.0);
    if b == 0.0 { a / b } else { ((a - rest) / b).round() - f64::from(borrow) }
}

/// Python's `divmod`, with zeros for a zero divisor.
fn divide(a: i128, b: i128) -> (i128, i128) {
    let quotient = (a * b.signum()).checked_div_euclid(b.abs());
    quotient.map_or((0, 0), |quotient| (quotient, a - quotient * b))
}

fn unary(d: &mut Draw, dtype: DType, f: impl Fn(Num) -> Num) -> Array {
    let shape = d.shape(0);
    let x = d.tensor("x", &shape, ANY_SIZE);
    Array::build(dtype, &shape, |index| f(x.at(index)))
}

fn float(d: &mut Draw, f: impl Fn(Real) -> Real) -> Array {
    unary(d, d.dtype, |x| f(x.real()).into())
}

/// A function that counts as one step.
fn function(d: &mut Draw, f: fn(f64) -> f64) -> Array {
    float(d, |x| x.map(f))
}

fn number(d: &mut Draw, real: fn(Real) -> Real, int: fn(i128) -> i128) -> Array {
    unary(d, d.dtype, |x| match x {
        Num::Int(x) => int(x).into(),
        Num::Real(x) => real(x).into(),
    })
}

fn test(d: &mut Draw, f: fn(f64) -> bool) -> Array {
    unary(d, DType::Bool, |x| f(x.value()).into())
}

fn with_slope(d: &mut Draw, default: f64, f: fn(Real, f64) -> Real) -> Array {
    let alpha = round(d.option("alpha", &[default, 0.2, 1.5]), d.dtype.compute());
    float(d, |x| f(x, alpha))
}

/// Either operand may be the one that broadcasts, or a plain number.
fn binary(d: &mut Draw, dtype: DType, second: Fill, f: &dyn Fn(Num, Num) -> Num) -> Array {
    let shape = d.shape(0);
    let (a, b) = match d.below(4) {
        0 => (d.operand("x1", d.dtype, &shape, HALF_THE_SIZES), d.tensor("x2", &shape, second)),
        _ => (d.tensor("x1", &shape, HALF_THE_SIZES), d.operand("x2", d.dtype, &shape, second)),
    };
    Array::build(dtype, &shape, |index| f(a.at(index), b.at(index)))
}

fn floats(d: &mut Draw, f: fn(Real, Real) -> Real) -> Array {
    binary(d, d.dtype, HALF_THE_SIZES, &|a, b| f(a.real(), b.real()).into())
}

fn integers(d: &mut Draw, f: fn(i128, i128) -> i128) -> Array {
    binary(d, d.dtype, Fill::Special, &|a, b| f(a.int(), b.int()).into())
}

fn numbers(d: &mut Draw, real: fn(Real, Real) -> Real, int: fn(i128, i128) -> i128) -> Array {
    if d.dtype.is_float() { floats(d, real) } else { integers(d, int) }
}

fn ordered(d: &mut Draw, accepted: &[Option<Ordering>]) -> Array {
    binary(d, DType::Bool, HALF_THE_SIZES, &|a, b| accepted.contains(&a.compare(b)).into())
}

/// A count outside the width shifts every bit out.
fn shift(d: &mut Draw, f: fn(i128, i128) -> i128) -> Array {
    let bits = 8 * d.dtype.size() as i128;
    let counts = if d.chance(0.8) { Fill::Between(-2.0, bits as f64 + 2.0) } else { Fill::Special };
    let count = |by: i128| if (0..bits).contains(&by) { by } else { bits };
    binary(d, d.dtype, counts, &|a, by| f(a.int(), count(by.int())).into())
}

fn three(
    d: &mut Draw,
    real: fn(Real, Real, Real) -> Real,
    int: fn(i128, i128, i128) -> i128,
    [first, second, third]: [&'static str; 3],
) -> Array {
    let shape = d.shape(0);
    let x = d.tensor(first, &shape, Fill::Special);
    let [y, z] = [second, third].map(|name| d.operand(name, d.dtype, &shape, Fill::Special));
    Array::build(d.dtype, &shape, |index| match (x.at(index), y.at(index), z.at(index)) {
        (Num::Int(x), y, z) => Num::Int(int(x, y.int(), z.int())),
        (x, y, z) => real(x.real(), y.real(), z.real()).into(),
    })
}

fn any_dtype(d: &mut Draw) -> DType {
    d.pick(&Op::COPY.dtypes().iter().collect::<Vec<_>>())
}

fn select(d: &mut Draw) -> Array {
    let (shape, dtype) = (d.shape(0), any_dtype(d));
    let (first, second) = (d.narrower(&shape), d.narrower(&shape));
    let condition = d.tensor("condition", &first, Fill::Special);
    let a = d.typed("x1", dtype, &second, Fill::Special);
    let b = d.operand("x2", dtype, &shape, Fill::Special);
    let shape = broadcast(&broadcast(&first, &second), &b.shape);
    Array::build(dtype, &shape, |i| if condition.at(i).is_true() { a.at(i) } else { b.at(i) })
}

fn astype(d: &mut Draw) -> Array {
    let (shape, dtype) = (d.shape(0), any_dtype(d));
    let x = d.tensor("x", &shape, Fill::Wide(70.0));
    d.arg("dtype", dtype);
    Array::build(dtype, &shape, |index| match x.at(index) {
        // The way to half precision may lead through float32.
        x if dtype.is_float() && dtype.size() == 2 => d.exact(x.value(), dtype).rounded().into(),
        x => x,
    })
}
