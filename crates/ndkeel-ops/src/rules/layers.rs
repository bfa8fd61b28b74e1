//! Matrix products and network layers.

use std::slice::from_ref;

use ndkeel_core::{DType, Extent, Result, Shape, ensure, error, resolve_axis};

use super::row::*;
use super::{Resolved, Type, alike, broadcasts_to, count, gives, replace};
use crate::{Action, Args, Op, Window};

const MULTIPLIED: DTypeSet = FLOATS.union(DTypeSet::of(&[DType::I32, DType::I64]));
const WEIGHT: Param = param("weight", Tensor);
const EPS: Param = param("eps", Real).or(L::Real(1e-5));

rows! {
    /// The matrix product. Leading axes broadcast, and a 1-d operand is a row or a column.
    Matmul 0 MATMUL "matmul": MULTIPLIED, matmul, [X1, X2];

    /// `x @ weight.T + bias`. A float32 `x` also takes a half-precision weight and bias. The weight may be quantised.
    Layer 0 LINEAR "linear": FLOATS, linear,
        [X, WEIGHT, param("bias", Tensor).or(L::None)];
    /// Normalises the last axis to mean 0 and variance 1, then scales and shifts it.
    Layer 1 LAYER_NORM "layer_norm": FLOATS, norm, [X, WEIGHT, param("bias", Tensor), EPS];
    /// Divides the last axis by its root mean square, then scales it.
    Layer 2 RMS_NORM "rms_norm": FLOATS, norm, [X, WEIGHT, EPS];
    /// Normalises axis 1 by given statistics, as in inference.
    Layer 3 BATCH_NORM "batch_norm": FLOATS, norm,
        [X, WEIGHT, param("bias", Tensor), param("mean", Tensor), param("var", Tensor), EPS];
    /// Attention over `[..., tokens, width]`. Key heads may be fewer than query heads. True in a bool mask attends, and a float mask is added; `causal` aligns the last tokens, and `window` keeps that many keys up to each.
    Layer 4 ATTENTION "attention": FLOATS, attention,
        [param("query", Tensor), param("key", Tensor), param("value", Tensor),
         param("mask", Tensor).or(L::None), param("causal", Flag).or(L::Bool(false)),
         param("scale", Real).or(L::None), param("window", Int).or(L::None)];
    /// Correlates `[n, c, h, w]` with filters `[out, c / groups, kh, kw]`.
    Layer 5 CONV2D "conv2d": FLOATS, conv2d,
        [X, WEIGHT, param("bias", Tensor).or(L::None), param("stride", Ints).or(L::Int(1)),
         param("padding", Ints).or(L::Int(0)), param("dilation", Ints).or(L::Int(1)),
         param("groups", Int).or(L::Int(1))];
    /// The maximum of each window of `[n, c, h, w]`.
    Layer 6 MAX_POOL2D "max_pool2d": FLOATS, pool2d,
        [X, param("kernel", Ints), param("stride", Ints), param("padding", Ints).or(L::Int(0))];
    /// The mean of each window of `[n, c, h, w]`. Padding counts in the divisor.
    Layer 7 AVG_POOL2D "avg_pool2d": FLOATS, pool2d,
        [X, param("kernel", Ints), param("stride", Ints), param("padding", Ints).or(L::Int(0))];
    /// The rotary position embedding. It pairs the last axis's halves, or its neighbours.
    Layer 8 ROPE "rope": FLOATS, rope,
        [X, param("cos", Tensor), param("sin", Tensor),
         param("interleaved", Flag).or(L::Bool(false))];

    /// The logarithm of `softmax`.
    Softmax 0 LOG_SOFTMAX "log_softmax": FLOATS, softmax, [X, LAST_AXIS];
    /// Exponentials, scaled to sum to one along an axis.
    Softmax 1 SOFTMAX "softmax": FLOATS, softmax, [X, LAST_AXIS];
}

/// The layers that are elementwise programs over views of their operands.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Composite {
    /// Normalises axis 1. The inputs are `x`, and a 1-d weight, bias, mean and variance.
    BatchNorm {
        /// Added to the variance.
        eps: f64,
    },
    /// Turns each pair `(a, b)` of the last axis into `(a·cos − b·sin, b·cos + a·sin)`. The inputs
    /// are `x`, and cosines and sines that broadcast to its shape with the last axis halved. They may
    /// be float32 beside a half-precision `x`.
    Rope {
        /// Whether pair `j` is `(2j, 2j + 1)` rather than `(j, j + width / 2)`.
        interleaved: bool,
    },
}

fn matmul<E: Extent>(_: Op, inputs: &[Type<'_, E>], _: Args<'_>) -> Result<Resolved<E>> {
    let (dtype, a, b) = (alike(inputs)?, inputs[0].shape, inputs[1].shape);
    ensure!(!a.is_empty() && !b.is_empty(), Shape, "operands need at least one axis");
    let (a_batch, a) = a.split_at(a.len().saturating_sub(2));
    let (b_batch, b) = b.split_at(b.len().saturating_sub(2));
    ensure!(a[a.len() - 1] == b[0], Shape, "inner sizes differ");
    let mut shape = Shape::broadcast(a_batch, b_batch)?;
    a[..a.len() - 1].iter().chain(&b[1..]).for_each(|extent| shape.push(extent.clone()));
    gives(dtype, shape, Action::Matmul)
}

/// The dtype of `x`, which each of its `weights` has too, or else widens to.
fn weighted<E>(x: Type<'_, E>, weights: &[Type<'_, E>]) -> Result<DType> {
    let fits = |weight: &Type<'_, E>| [weight.dtype, weight.dtype.compute()].contains(&x.dtype);
    ensure!(weights.iter().all(fits), DType, "dtypes differ");
    Ok(x.dtype)
}

/// Checks the bias that may follow `x` and a weight.
pub(super) fn biased<E: Extent>(inputs: &[Type<'_, E>], outputs: &E) -> Result<()> {
    weighted(inputs[0], &inputs[2..])?;
    let fits = inputs[2..].iter().all(|bias| bias.shape == from_ref(outputs));
    ensure!(fits, Shape, "the bias must be [{outputs}]");
    Ok(())
}

fn linear<E: Extent>(_: Op, inputs: &[Type<'_, E>], _: Args<'_>) -> Result<Resolved<E>> {
    let (x @ [.., width], [outputs, columns]) = (inputs[0].shape, inputs[1].shape) else {
        return Err(error!(Shape, "x must be [..., in] and the weight [out, in]"));
    };
    ensure!(width == columns, Shape, "inner sizes differ");
    let dtype = weighted(inputs[0], &inputs[1..])?;
    biased(inputs, outputs)?;
    gives(dtype, replace(x, x.len() - 1, from_ref(outputs)), Action::Linear)
}

fn softmax<E: Extent>(op: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let Type { dtype, shape } = inputs[0];
    let axis = resolve_axis(args.index(0)?, shape.len())?;
    gives(dtype, shape, Action::Softmax { axis, log: op == Op::LOG_SOFTMAX })
}

fn norm<E: Extent>(op: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let (shape, eps) = (inputs[0].shape, args.real(0)?);
    let (axis, action) = match op {
        Op::LAYER_NORM => (-1, Action::LayerNorm { eps }),
        Op::RMS_NORM => (-1, Action::RmsNorm { eps }),
        _ => (1, Action::Composite(Composite::BatchNorm { eps })),
    };
    let width = &shape[resolve_axis(axis, shape.len())?];
    let fit = inputs[1..].iter().all(|input| input.shape == from_ref(width));
    ensure!(fit, Shape, "every operand after x must be [{width}]");
    gives(weighted(inputs[0], &inputs[1..])?, shape, action)
}

pub(super) fn attention<E: Extent>(
    _: Op,
    inputs: &[Type<'_, E>],
    args: Args<'_>,
) -> Result<Resolved<E>> {
    let ([q @ .., queries, width], [k @ .., keys, key_width], [v @ .., values, value_width]) =
        (inputs[0].shape, inputs[1].shape, inputs[2].shape)
    else {
        return Err(error!(Shape, "query, key and value must be [..., tokens, width]"));
    };
    ensure!(width == key_width, Shape, "the widths of query and key differ");
    ensure!(keys == values, Shape, "key and value have different numbers of tokens");
    let mut shared = Shape::broadcast(k, v)?;
    if let (Some(heads), Some(groups)) = (q.last(), shared.last_mut())
        && !(heads.is(1) || groups.is(1) || heads == groups)
    {
        let divides = !groups.is(0) && heads.exactly_over(groups).is_some();
        ensure!(divides, Shape, "{groups} heads of keys do not divide {heads} heads of queries");
        groups.clone_from(heads);
    }
    let mut shape = Shape::broadcast(q, &shared)?;
    shape.push(queries.clone());
    if let Some(mask) = inputs.get(3) {
        let fits = mask.dtype == DType::Bool || mask.dtype.compute() == inputs[0].dtype.compute();
        ensure!(fits, DType, "the mask must be bool, or a float like the query");
        let scores: Shape<E> = shape.iter().chain([keys]).cloned().collect();
        broadcasts_to("the mask", mask.shape, &scores)?;
    }
    shape.push(value_width.clone());
    let scale = args.reals().first().copied().unwrap_or(1.0 / (width.most().max(1) as f64).sqrt());
    let (causal, window) = (args.index(0)? != 0, args.indices().get(1));
    if let Some(&window) = window {
        ensure!(causal, Argument, "a window needs causal=True");
        ensure!(window > 0, Argument, "the window must be 1 or more, not {window}");
    }
    alike(&inputs[1..3])?;
    let action = Action::Attention { causal, window: window.map(|&keys| keys as usize), scale };
    gives(weighted(inputs[0], &inputs[1..3])?, shape, action)
}

fn rope<E: Extent>(_: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let shape = inputs[0].shape;
    let last = resolve_axis(-1, shape.len())?;
    let half = shape[last].exactly_over(&E::of(2));
    let half = half.ok_or_else(|| error!(Shape, "the last axis must have an even extent"))?;
    let pairs = replace(shape, last, &[half]);
    broadcasts_to("cos", inputs[1].shape, &pairs)?;
    broadcasts_to("sin", inputs[2].shape, &pairs)?;
    let (dtype, tables) = (inputs[0].dtype, alike(&inputs[1..])?);
    ensure!(tables == dtype || tables == dtype.compute(), DType, "dtypes differ");
    gives(dtype, shape, Action::Composite(Composite::Rope { interleaved: args.index(0)? != 0 }))
}

/// A window's setting: one number for both directions, or two.
fn setting(name: &str, values: &[i64], least: i64) -> Result<[u32; 2]> {
    const MOST: i64 = i32::MAX as i64;
    let fits = matches!(values.len(), 1 | 2) && values.iter().all(|n| (least..=MOST).contains(n));
    ensure!(fits, Argument, "{name} must be one or two numbers from {least} to {MOST}");
    Ok([values[0] as u32, values[values.len() - 1] as u32])
}

/// The shape that a window gives as it slides over `x`.
fn slide<E: Extent>(x: &[E], channels: Option<&E>, window: Window) -> Result<Shape<E>> {
    ensure!(x.len() == 4, Shape, "x must be [n, c, h, w]");
    let mut shape = Shape::from([x[0].clone(), channels.unwrap_or(&x[1]).clone()]);
    for (k, extent) in x[2..].iter().enumerate() {
        let padded = extent.plus(&E::of(2 * i64::from(window.padding[k])));
        let span = E::of(i64::from(window.kernel[k] - 1) * i64::from(window.dilation[k]) + 1);
        ensure!(
            span.can_be_at_most(&padded),
            Shape,
            "a window of {span} does not fit {padded}, padding included"
        );
        shape.push(padded.minus(&span).over(window.stride[k].into()).plus(&E::of(1)));
    }
    Ok(shape)
}

fn conv2d<E: Extent>(_: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let ([_, channels, _, _], [filters, depth, kh, kw]) = (inputs[0].shape, inputs[1].shape) else {
        return Err(error!(
            Shape,
            "x must be [n, c, h, w] and the weight [out, c / groups, kh, kw]"
        ));
    };
    let groups = count::<usize>("groups", args.size(0)?)?;
    let parts = E::of(groups as i64);
    let fit = depth.times(&parts) == *channels && filters.exactly_over(&parts).is_some();
    let (Some(kh), Some(kw)) = (kh.fixed(), kw.fixed()) else {
        return Err(error!(Unsupported, "a filter's size cannot follow a parameter"));
    };
    ensure!(fit, Shape, "the channels do not match in {groups} groups");
    let window = Window {
        kernel: setting("the filter's size", &[kh, kw], 1)?,
        stride: setting("stride", args.int_array(0)?, 1)?,
        padding: setting("padding", args.int_array(1)?, 0)?,
        dilation: setting("dilation", args.int_array(2)?, 1)?,
    };
    let shape = slide(inputs[0].shape, Some(filters), window)?;
    alike(&[inputs[0], *inputs.get(2).unwrap_or(&inputs[0])])?;
    biased(inputs, filters)?;
    gives(weighted(inputs[0], &inputs[1..])?, shape, Action::Conv2d { window, groups })
}

fn pool2d<E: Extent>(op: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let window = Window {
        kernel: setting("kernel", args.int_array(0)?, 1)?,
        stride: setting("stride", args.int_array(1)?, 1)?,
        padding: setting("padding", args.int_array(2)?, 0)?,
        dilation: [1, 1],
    };
    let action = if op == Op::MAX_POOL2D { Action::MaxPool2d } else { Action::AvgPool2d };
    gives(inputs[0].dtype, slide(inputs[0].shape, None, window)?, action(window))
}
