//! Rules of matrix products and network layers.

use ndkeel_core::{DType, Result, Shape, ensure, error, resolve_axis};

use super::{Resolved, Type, alike, broadcasts_to, count, gives, replace};
use crate::{Action, Args, Op, Window};

pub(crate) fn matmul(_: Op, inputs: &[Type<'_>], _: Args<'_>) -> Result<Resolved> {
    let (dtype, a, b) = (alike(inputs)?, inputs[0].shape, inputs[1].shape);
    ensure!(!a.is_empty() && !b.is_empty(), Shape, "operands need at least one axis");
    let (a_batch, a) = a.split_at(a.len().saturating_sub(2));
    let (b_batch, b) = b.split_at(b.len().saturating_sub(2));
    ensure!(a[a.len() - 1] == b[0], Shape, "inner sizes differ");
    let mut shape = Shape::broadcast(a_batch, b_batch)?;
    a[..a.len() - 1].iter().chain(&b[1..]).for_each(|&extent| shape.push(extent));
    gives(dtype, shape, Action::Matmul)
}

/// Checks the dtypes of `x`, a weight and an optional bias, and the bias's shape.
fn weighted(inputs: &[Type<'_>], outputs: usize) -> Result<DType> {
    let dtype = inputs[0].dtype;
    ensure!(inputs[1].dtype == dtype || inputs[1].dtype.compute() == dtype, DType, "dtypes differ");
    if let Some(&bias) = inputs.get(2) {
        alike(&[inputs[0], bias])?;
        ensure!(bias.shape == [outputs], Shape, "the bias must be [{outputs}]");
    }
    Ok(dtype)
}

pub(crate) fn linear(_: Op, inputs: &[Type<'_>], _: Args<'_>) -> Result<Resolved> {
    let (x @ [.., width], &[outputs, columns]) = (inputs[0].shape, inputs[1].shape) else {
        return Err(error!(Shape, "x must be [..., in] and the weight [out, in]"));
    };
    ensure!(*width == columns, Shape, "inner sizes differ");
    gives(weighted(inputs, outputs)?, replace(x, x.len() - 1, &[outputs]), Action::Linear)
}

pub(crate) fn softmax(op: Op, inputs: &[Type<'_>], args: Args<'_>) -> Result<Resolved> {
    let Type { dtype, shape } = inputs[0];
    let axis = resolve_axis(args.index(0)?, shape.len())?;
    gives(dtype, shape, Action::Softmax { axis, log: op == Op::LOG_SOFTMAX })
}

pub(crate) fn norm(op: Op, inputs: &[Type<'_>], args: Args<'_>) -> Result<Resolved> {
    let (shape, eps) = (inputs[0].shape, args.real(0)?);
    let (axis, action) = match op {
        Op::LAYER_NORM => (-1, Action::LayerNorm { eps }),
        Op::RMS_NORM => (-1, Action::RmsNorm { eps }),
        _ => (1, Action::BatchNorm { eps }),
    };
    let width = shape[resolve_axis(axis, shape.len())?];
    let fit = inputs[1..].iter().all(|input| input.shape == [width]);
    ensure!(fit, Shape, "every operand after x must be [{width}]");
    gives(alike(inputs)?, shape, action)
}

pub(crate) fn attention(_: Op, inputs: &[Type<'_>], args: Args<'_>) -> Result<Resolved> {
    let ([q @ .., queries, width], [k @ .., keys, key_width], [v @ .., values, value_width]) =
        (inputs[0].shape, inputs[1].shape, inputs[2].shape)
    else {
        return Err(error!(Shape, "query, key and value must be [..., tokens, width]"));
    };
    ensure!(width == key_width, Shape, "the widths of query and key differ");
    ensure!(keys == values, Shape, "key and value have different numbers of tokens");
    let mut shape = Shape::broadcast(&Shape::broadcast(q, k)?, v)?;
    shape.push(*queries);
    if let Some(mask) = inputs.get(3) {
        ensure!(mask.dtype == DType::Bool, DType, "the mask must be bool");
        let scores: Shape = shape.iter().chain([keys]).copied().collect();
        broadcasts_to("the mask", mask.shape, &scores)?;
    }
    shape.push(*value_width);
    let scale = args.reals().first().copied().unwrap_or(1.0 / (*width.max(&1) as f64).sqrt());
    gives(alike(&inputs[..3])?, shape, Action::Attention { causal: args.index(0)? != 0, scale })
}

pub(crate) fn rope(_: Op, inputs: &[Type<'_>], args: Args<'_>) -> Result<Resolved> {
    let shape = inputs[0].shape;
    let last = resolve_axis(-1, shape.len())?;
    ensure!(shape[last].is_multiple_of(2), Shape, "the last axis must have an even extent");
    let pairs = replace(shape, last, &[shape[last] / 2]);
    broadcasts_to("cos", inputs[1].shape, &pairs)?;
    broadcasts_to("sin", inputs[2].shape, &pairs)?;
    gives(alike(inputs)?, shape, Action::Rope { interleaved: args.index(0)? != 0 })
}

/// A window's setting: one number for both directions, or two.
fn setting(name: &str, values: &[i64], least: i64) -> Result<[u32; 2]> {
    const MOST: i64 = i32::MAX as i64;
    let fits = matches!(values.len(), 1 | 2) && values.iter().all(|n| (least..=MOST).contains(n));
    ensure!(fits, Argument, "{name} must be one or two numbers from {least} to {MOST}");
    Ok([values[0] as u32, values[values.len() - 1] as u32])
}

/// The shape that a window gives as it slides over `x`.
fn slide(x: &[usize], channels: Option<usize>, window: Window) -> Result<Shape> {
    ensure!(x.len() == 4, Shape, "x must be [n, c, h, w]");
    let mut shape = Shape::from([x[0], channels.unwrap_or(x[1])]);
    for (k, extent) in x[2..].iter().enumerate() {
        let padded = extent + 2 * window.padding()[k];
        let span = (window.kernel()[k] - 1) * window.dilation()[k] + 1;
        ensure!(
            span <= padded,
            Shape,
            "a window of {span} does not fit {padded}, padding included"
        );
        shape.push((padded - span) / window.stride()[k] + 1);
    }
    Ok(shape)
}

pub(crate) fn conv2d(_: Op, inputs: &[Type<'_>], args: Args<'_>) -> Result<Resolved> {
    let (&[_, channels, _, _], &[filters, depth, kh, kw]) = (inputs[0].shape, inputs[1].shape)
    else {
        return Err(error!(
            Shape,
            "x must be [n, c, h, w] and the weight [out, c / groups, kh, kw]"
        ));
    };
    let groups = count("groups", args.index(0)?)?;
    let fit = groups > 0 && depth.checked_mul(groups) == Some(channels) && filters % groups == 0;
    ensure!(fit, Shape, "the channels do not match in {groups} groups");
    let window = Window {
        kernel: setting("the filter's size", &[kh as i64, kw as i64], 1)?,
        stride: setting("stride", args.int_array(0)?, 1)?,
        padding: setting("padding", args.int_array(1)?, 0)?,
        dilation: setting("dilation", args.int_array(2)?, 1)?,
    };
    let shape = slide(inputs[0].shape, Some(filters), window)?;
    gives(weighted(inputs, filters)?, shape, Action::Conv2d { window, groups })
}

pub(crate) fn pool2d(op: Op, inputs: &[Type<'_>], args: Args<'_>) -> Result<Resolved> {
    let window = Window {
        kernel: setting("kernel", args.int_array(0)?, 1)?,
        stride: setting("stride", args.int_array(1)?, 1)?,
        padding: setting("padding", args.int_array(2)?, 0)?,
        dilation: [1, 1],
    };
    let action = if op == Op::MAX_POOL2D { Action::MaxPool2d } else { Action::AvgPool2d };
    gives(inputs[0].dtype, slide(inputs[0].shape, None, window)?, action(window))
}
