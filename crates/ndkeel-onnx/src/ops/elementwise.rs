//! Operators that work on each element by itself.

use ndkeel::{DType, Tensor};
use ndkeel_core::{Result, ensure};

use super::operator::{Operator, one};
use super::steps::{cast, wide, widely};
use crate::call::Call;

#[rustfmt::skip]
pub(super) static ALL: &[Operator] = &[
    one("Add", "", |c| binary(c, Tensor::add)),
    one("Sub", "", |c| binary(c, Tensor::subtract)),
    one("Mul", "", |c| binary(c, Tensor::multiply)),
    one("Div", "", |c| binary(c, divide)),
    one("Mod", "i:fmod", |c| binary(c, if c.flag("fmod") { Tensor::fmod } else { Tensor::remainder })),
    one("Pow", "", pow),
    one("Equal", "", |c| binary(c, Tensor::equal)),
    one("Less", "", |c| binary(c, Tensor::less)),
    one("LessOrEqual", "", |c| binary(c, Tensor::less_equal)),
    one("Greater", "", |c| binary(c, Tensor::greater)),
    one("GreaterOrEqual", "", |c| binary(c, Tensor::greater_equal)),
    one("And", "", |c| binary(c, Tensor::logical_and)),
    one("Or", "", |c| binary(c, Tensor::logical_or)),
    one("Xor", "", |c| binary(c, Tensor::logical_xor)),
    one("BitwiseAnd", "", |c| binary(c, Tensor::bitwise_and)),
    one("BitwiseOr", "", |c| binary(c, Tensor::bitwise_or)),
    one("BitwiseXor", "", |c| binary(c, Tensor::bitwise_xor)),
    one("BitShift", "s:direction=LEFT|RIGHT", |c| {
        binary(c, if c.text("direction", "") == "LEFT" { Tensor::bitwise_left_shift } else { Tensor::bitwise_right_shift })
    }),
    one("Max", "", |c| variadic(c, Tensor::maximum)),
    one("Min", "", |c| variadic(c, Tensor::minimum)),
    one("Sum", "", |c| variadic(c, Tensor::add)),
    one("Mean", "", |c| variadic(c, Tensor::add)? / c.inputs.len()),
    one("Where", "", |c| c.assume.broadcast([c.x(0)?, c.x(1)?, c.x(2)?]).and_then(|[test, a, b]| test.select(a, b))),
    one("Clip", "f:min,max", clip),

    one("Abs", "", |c| c.x(0)?.abs()),
    one("Neg", "", |c| c.x(0)?.negative()),
    one("Sign", "", |c| c.x(0)?.sign()),
    one("Not", "", |c| c.x(0)?.logical_not()),
    one("BitwiseNot", "", |c| c.x(0)?.bitwise_invert()),
    one("Reciprocal", "", |c| c.x(0)?.reciprocal()),
    one("Sqrt", "", |c| c.x(0)?.sqrt()),
    one("Exp", "", |c| c.x(0)?.exp()),
    one("Expm1", "", |c| c.x(0)?.expm1()),
    one("Log", "", |c| c.x(0)?.log()),
    one("Log1p", "", |c| c.x(0)?.log1p()),
    one("Sin", "", |c| c.x(0)?.sin()),
    one("Cos", "", |c| c.x(0)?.cos()),
    one("Tan", "", |c| c.x(0)?.tan()),
    one("Asin", "", |c| c.x(0)?.asin()),
    one("Acos", "", |c| c.x(0)?.acos()),
    one("Atan", "", |c| c.x(0)?.atan()),
    one("Sinh", "", |c| c.x(0)?.sinh()),
    one("Cosh", "", |c| c.x(0)?.cosh()),
    one("Tanh", "", |c| c.x(0)?.tanh()),
    one("Asinh", "", |c| c.x(0)?.asinh()),
    one("Acosh", "", |c| c.x(0)?.acosh()),
    one("Atanh", "", |c| c.x(0)?.atanh()),
    one("Erf", "", |c| c.x(0)?.erf()),
    one("Floor", "", |c| c.x(0)?.floor()),
    one("Ceil", "", |c| c.x(0)?.ceil()),
    one("Round", "", |c| c.x(0)?.round()),
    one("IsNaN", "", |c| c.x(0)?.isnan()),
    one("IsInf", "i:detect_negative,detect_positive", |c| {
        let (x, finds) = (c.x(0)?, |name| c.int(name, 1) != 0);
        let below = x.equal(f64::NEG_INFINITY)?.logical_and(finds("detect_negative"))?;
        below.logical_or(x.equal(f64::INFINITY)?.logical_and(finds("detect_positive"))?)
    }),

    // `saturate` and `round_mode` concern only the dtypes of eight bits or fewer, which are refused.
    one("Cast", "i:to,saturate s:round_mode", |c| cast(c.x(0)?, crate::port::dtype(c.int("to", 0))?)),
    one("CastLike", "i:saturate s:round_mode", |c| cast(c.x(0)?, c.value(1).dtype()?)),
    one("BitCast", "i:to", |c| {
        let (x, dtype) = (c.x(0)?, crate::port::dtype(c.int("to", 0))?);
        ensure!(dtype.size() == x.dtype().size(), DType, "{dtype} has another width than {x:?}");
        c.rt.from_block(x.block().clone(), dtype, x.layout())
    }).between_plans(),

    one("Relu", "", |c| c.x(0)?.relu()),
    one("Sigmoid", "", |c| c.x(0)?.sigmoid()),
    one("Softplus", "", |c| c.x(0)?.softplus()),
    one("Softsign", "", |c| c.x(0)?.softsign()),
    one("Mish", "", |c| c.x(0)?.mish()),
    one("HardSwish", "", |c| c.x(0)?.hard_swish()),
    one("Elu", "f:alpha", |c| c.x(0)?.elu(c.float("alpha", 1.0))),
    one("LeakyRelu", "f:alpha", |c| c.x(0)?.leaky_relu(c.float("alpha", 0.01))),
    one("PRelu", "", |c| binary(c, |x, slope| x.less(0)?.select((x * slope)?, x))).since(7),
    one("Selu", "f:alpha,gamma", |c| {
        widely(c, |x| x.elu(c.float("alpha", 1.673_263_192_176_818_8))? * c.float("gamma", 1.050_701_022_148_132_3))
    }),
    one("Celu", "f:alpha", |c| {
        widely(c, |x| x.greater(0)?.select(&x, ((&x / c.float("alpha", 1.0))?.expm1()? * c.float("alpha", 1.0))?))
    }),
    one("HardSigmoid", "f:alpha,beta", |c| widely(c, |x| ((x * c.float("alpha", 0.2))? + c.float("beta", 0.5))?.clip(0, 1))),
    one("ThresholdedRelu", "f:alpha", |c| c.x(0).and_then(|x| x.greater(c.float("alpha", 1.0))?.select(&x, 0))),
    one("Shrink", "f:bias,lambd", shrink),
    one("Gelu", "s:approximate=none|tanh", |c| gelu(c, &c.x(0)?)),
    one("Swish", "f:alpha", |c| widely(c, |x| swish(&x, c.float("alpha", 1.0)))),
    one("GeGLU", "s:approximate=none|tanh", |c| widely(c, |x| gelu(c, &x)? * wide(c.x(1)?)?)),
    one("SwiGLU", "f:alpha", |c| widely(c, |x| swish(&x, c.float("alpha", 1.0))? * wide(c.x(1)?)?)),
    one("com.microsoft.Gelu", "", |c| c.x(0)?.gelu()),
    one("com.microsoft.BiasGelu", "", |c| (c.x(0)? + c.x(1)?)?.gelu()),
    one("com.microsoft.FastGelu", "", |c| c.optional(1)?.map_or(c.x(0), |bias| c.x(0)? + bias)?.gelu_tanh()),
    one("com.microsoft.QuickGelu", "f:alpha", |c| widely(c, |x| swish(&x, c.float("alpha", 1.702)))),
];

fn binary(c: &Call<'_>, op: fn(&Tensor, Tensor) -> Result<Tensor>) -> Result<Tensor> {
    c.pair().and_then(|[a, b]| op(&a, b))
}

fn variadic(c: &Call<'_>, op: fn(&Tensor, Tensor) -> Result<Tensor>) -> Result<Tensor> {
    (1..c.inputs.len())
        .try_fold(c.x(0)?, |x, n| c.assume.broadcast([x, c.x(n)?]).and_then(|[a, b]| op(&a, b)))
}

/// Integers round toward zero.
pub(super) fn divide(a: &Tensor, b: Tensor) -> Result<Tensor> {
    if a.dtype().is_float() { a / b } else { (a - a.fmod(&b)?)?.floor_divide(b) }
}

fn pow(c: &Call<'_>) -> Result<Tensor> {
    let ([x, y], dtype) = (c.pair()?, c.value(0).dtype()?);
    match c.known_number(1).filter(|_| y.rank() <= x.rank()) {
        Some(2.0) => x.square(),
        Some(3.0) => x.square()? * x,
        _ if dtype.is_float() && y.dtype() == dtype => x.pow(y),
        _ if dtype.is_float() => widely(c, |x| x.pow(cast(y, x.dtype())?)),
        _ if y.dtype().is_float() => x.astype(DType::F64)?.pow(cast(y, DType::F64)?)?.astype(dtype),
        _ => {
            // From 64 on, only 0 and ±1 have a power that fits, and parity is all that matters to them.
            let y = cast(y, DType::I64)?;
            let (bits, mut square) = (y.abs()?.minimum((y.bitwise_and(1)? + 62)?)?, x.clone());
            let mut power = y.less(0)?.select(x.abs()?.equal(1)?.astype(dtype)?, 1)?;
            for bit in 0..6 {
                power = (power * bits.bitwise_and(1 << bit)?.not_equal(0)?.select(&square, 1)?)?;
                square = square.square()?;
            }
            Ok(power)
        }
    }
}

fn clip(c: &Call<'_>) -> Result<Tensor> {
    let bound = |name, n| match c.floats(name) {
        Some(bound) => c.rt.full([], bound[0], c.value(0).dtype()?).map(Some),
        None => c.optional(n),
    };
    match (c.x(0)?, bound("min", 1)?, bound("max", 2)?) {
        (x, Some(low), Some(high)) => x.clip(low, high),
        (x, Some(low), None) => x.maximum(low),
        (x, None, Some(high)) => x.minimum(high),
        (x, None, None) => Ok(x),
    }
}

fn shrink(c: &Call<'_>) -> Result<Tensor> {
    let dtype = c.value(0).dtype()?;
    let x = cast(c.x(0)?, if dtype.is_float() { dtype.compute() } else { DType::F64 })?;
    let (bias, limit) = (c.float("bias", 0.0), c.float("lambd", 0.5));
    cast(x.less(-limit)?.select((&x + bias)?, x.greater(limit)?.select((&x - bias)?, 0)?)?, dtype)
}

fn gelu(c: &Call<'_>, x: &Tensor) -> Result<Tensor> {
    if c.text("approximate", "none") == "tanh" { x.gelu_tanh() } else { x.gelu() }
}

fn swish(x: &Tensor, alpha: f64) -> Result<Tensor> {
    if alpha == 1.0 { x.silu() } else { x * (x * alpha)?.sigmoid()? }
}
