//! Formulas for floats. Those that are a single primitive are named in the table alone.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, SQRT_2};

use super::Float;
use super::number::{is_negative, is_zero, relu, square, truth};

/// Past this, `exp(x)` nears the end of float32's range while `exp(-x)` no longer counts.
const HALVE_EXPONENT: f64 = 80.0;
/// Past this, `x² ± 1` is `x²` even in float64, and the square could soon overflow float32.
const SQUARE_DOMINATES: f64 = 1e9;
/// Past this, `tanh(softplus(x))` is 1 even in float64.
const MISH_IS_IDENTITY: f64 = 20.0;

pub(super) const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
pub(super) const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;

/// The terms of the sigmoid's argument in `gelu_tanh`.
pub(super) const GELU_LINEAR: f64 = SQRT_2 * FRAC_2_SQRT_PI;
pub(super) const GELU_CUBIC: f64 = GELU_LINEAR * 0.044715;

#[inline(always)]
pub(super) fn isnan<V: Float>(x: V) -> V {
    truth(x, x.is_nan())
}

#[inline(always)]
pub(super) fn isinf<V: Float>(x: V) -> V {
    truth(x, x.is_infinite())
}

#[inline(always)]
pub(super) fn isfinite<V: Float>(x: V) -> V {
    truth(x, !(x.is_nan() | x.is_infinite()))
}

#[inline(always)]
pub(super) fn signbit<V: Float>(x: V) -> V {
    truth(x, x.sign_bit())
}

#[inline(always)]
pub(super) fn reciprocal<V: Float>(x: V) -> V {
    x.lit(1.0) / x
}

#[inline(always)]
pub(super) fn rsqrt<V: Float>(x: V) -> V {
    reciprocal(x.sqrt())
}

#[inline(always)]
pub(super) fn sinh<V: Float>(x: V) -> V {
    let (a, one, half) = (x.abs(), x.lit(1.0), x.lit(0.5));
    let big = x.lit(HALVE_EXPONENT).below(a);
    let t = V::select(big, a * half, a).expm1();
    V::select(big, half * t * t, half * (t + t / (t + one))).copysign(x)
}

#[inline(always)]
pub(super) fn cosh<V: Float>(x: V) -> V {
    let (a, half) = (x.abs(), x.lit(0.5));
    let big = x.lit(HALVE_EXPONENT).below(a);
    let e = V::select(big, a * half, a).exp();
    V::select(big, half * e * e, half * e + half / e)
}

#[inline(always)]
pub(super) fn asinh<V: Float>(x: V) -> V {
    let (a, one) = (x.abs(), x.lit(1.0));
    let big = x.lit(SQUARE_DOMINATES).below(a);
    let t = V::select(big, a - one, a + a * a / (one + (one + a * a).sqrt()));
    (t.log1p() + V::select(big, x.lit(LN_2), x.lit(0.0))).copysign(x)
}

#[inline(always)]
pub(super) fn acosh<V: Float>(x: V) -> V {
    let (t, big) = (x - x.lit(1.0), x.lit(SQUARE_DOMINATES).below(x));
    let y = V::select(big, t, t + (t + t + t * t).sqrt()).log1p();
    V::select(is_negative(t), x.lit(f64::NAN), V::select(big, y + x.lit(LN_2), y))
}

#[inline(always)]
pub(super) fn atanh<V: Float>(x: V) -> V {
    let a = x.abs();
    (((a + a) / (x.lit(1.0) - a)).log1p() * x.lit(0.5)).copysign(x)
}

/// The exponent is never positive, so nothing overflows and tiny results keep their precision.
#[inline(always)]
pub(super) fn sigmoid<V: Float>(x: V) -> V {
    let (e, one) = ((-x.abs()).exp(), x.lit(1.0));
    V::select(is_negative(x), e, one) / (one + e)
}

#[inline(always)]
pub(super) fn softplus<V: Float>(x: V) -> V {
    relu(x) + (-x.abs()).exp().log1p()
}

#[inline(always)]
pub(super) fn log_sigmoid<V: Float>(x: V) -> V {
    -softplus(-x)
}

#[inline(always)]
pub(super) fn silu<V: Float>(x: V) -> V {
    x * sigmoid(x)
}

#[inline(always)]
pub(super) fn softsign<V: Float>(x: V) -> V {
    x / (x.lit(1.0) + x.abs())
}

/// `tanh(log(1 + e))` is `n / (n + 2)` with `n = e · (e + 2)`: one exponential in all.
#[inline(always)]
pub(super) fn mish<V: Float>(x: V) -> V {
    let (e, two) = (minimum(x, x.lit(MISH_IS_IDENTITY)).exp(), x.lit(2.0));
    let n = e * (e + two);
    x * (n / (n + two))
}

#[inline(always)]
pub(super) fn elu<V: Float>(x: V, alpha: V) -> V {
    V::select(x.lit(0.0).below(x), x, alpha * x.expm1())
}

#[inline(always)]
pub(super) fn selu<V: Float>(x: V) -> V {
    x.lit(SELU_SCALE) * elu(x, x.lit(SELU_ALPHA))
}

#[inline(always)]
pub(super) fn leaky_relu<V: Float>(x: V, alpha: V) -> V {
    V::select(x.lit(0.0).below(x), x, alpha * x)
}

#[inline(always)]
pub(super) fn gelu<V: Float>(x: V) -> V {
    x * x.normal_cdf()
}

#[inline(always)]
pub(super) fn gelu_tanh<V: Float>(x: V) -> V {
    x * sigmoid(x * (x.lit(GELU_LINEAR) + x.lit(GELU_CUBIC) * x * x))
}

/// Adding first keeps the result's precision near −3.
#[inline(always)]
pub(super) fn hard_sigmoid<V: Float>(x: V) -> V {
    clip((x + x.lit(3.0)) / x.lit(6.0), x.lit(0.0), x.lit(1.0))
}

#[inline(always)]
pub(super) fn hard_swish<V: Float>(x: V) -> V {
    x * hard_sigmoid(x)
}

#[inline(always)]
pub(super) fn divide<V: Float>(a: V, b: V) -> V {
    a / b
}

#[inline(always)]
pub(super) fn maximum<V: Float>(a: V, b: V) -> V {
    V::select(b.below(a) | a.is_nan(), a, b)
}

#[inline(always)]
pub(super) fn minimum<V: Float>(a: V, b: V) -> V {
    V::select(a.below(b) | a.is_nan(), a, b)
}

#[inline(always)]
pub(super) fn clip<V: Float>(x: V, low: V, high: V) -> V {
    minimum(maximum(x, low), high)
}

/// From the exact remainder, as Python does it: `floor(a / b)` errs where the quotient rounds up.
#[inline(always)]
pub(super) fn floor_divide<V: Float>(a: V, b: V) -> V {
    let rest = a.fmod(b);
    let overshot = !is_zero(rest) & (is_negative(rest) ^ is_negative(b));
    let whole = ((a - rest) / b - truth(a, overshot)).rint();
    V::select(is_zero(b), a / b, V::select(is_zero(whole), whole.copysign(a / b), whole))
}

#[inline(always)]
pub(super) fn remainder<V: Float>(a: V, b: V) -> V {
    let rest = a.fmod(b);
    let moved = V::select(is_negative(rest) ^ is_negative(b), rest + b, rest);
    V::select(is_zero(rest), rest.copysign(b), moved)
}

/// Scaled by the longer side, so that no square overflows.
#[inline(always)]
pub(super) fn hypot<V: Float>(a: V, b: V) -> V {
    let (long, short) = (maximum(a.abs(), b.abs()), minimum(a.abs(), b.abs()));
    let scaled = V::select(is_zero(long), long, long * (a.lit(1.0) + square(short / long)).sqrt());
    V::select(a.is_infinite() | b.is_infinite(), a.lit(f64::INFINITY), scaled)
}

/// Equal infinities have no difference to take, hence the selection.
#[inline(always)]
pub(super) fn logaddexp<V: Float>(a: V, b: V) -> V {
    maximum(a, b) + V::select(a.equals(b), a.lit(0.0), -(a - b).abs()).exp().log1p()
}
