//! MiniLM and ResNet-50, in the nodes that PyTorch's exporter gives them. `python/synthetic.py` takes
//! their weights in the same order.

use anyhow::Result;
use ndkeel::DType::{F32, I64};

use super::onnx::Builder;

pub(super) const VOCABULARY: usize = 30_522;
const HIDDEN: usize = 384;
const HEADS: usize = 12;

fn linear(b: &mut Builder, x: &str, [from, to]: [usize; 2]) -> Result<String> {
    let (weight, bias) = (b.weight(&[from, to], 0.0, 0.04)?, b.weight(&[to], 0.0, 0.04)?);
    let product = b.op("MatMul", &[x, &weight], &[]);
    Ok(b.op("Add", &[&bias, &product], &[]))
}

fn norm_of_sum(b: &mut Builder, x: &str, other: &str) -> Result<String> {
    let (weight, bias) = (b.weight(&[HIDDEN], 1.0, 0.04)?, b.weight(&[HIDDEN], 0.0, 0.04)?);
    let sum = b.op("Add", &[x, other], &[]);
    Ok(b.op("LayerNormalization", &[&sum, &weight, &bias], &[]))
}

/// For sequences of so many tokens, none of them padding.
pub(super) fn minilm(tokens: usize) -> Result<Builder> {
    let mut builder = Builder::new(I64)?;
    let b = &mut builder;
    let (words, places) =
        (b.weight(&[VOCABULARY, HIDDEN], 0.0, 1.0)?, b.weight(&[tokens, HIDDEN], 0.0, 1.0)?);
    let (split, joined) = (b.integers(&[0, 0, HEADS as i64, -1])?, b.integers(&[0, 0, -1])?);
    let (scale, root) = (b.number(((HIDDEN / HEADS) as f32).sqrt())?, b.number(2f32.sqrt())?);
    let (one, half) = (b.number(1.0)?, b.number(0.5)?);
    let embedded = b.op("Gather", &[&words, "x"], &[]);
    let mut x = norm_of_sum(b, &embedded, &places)?;
    for _ in 0..6 {
        let mut heads = |order: &[i64]| {
            let all = linear(b, &x, [HIDDEN; 2])?;
            let each = b.op("Reshape", &[&all, &split], &[]);
            anyhow::Ok(b.op("Transpose", &[&each], &[("perm", order)]))
        };
        let (query, key, value) =
            (heads(&[0, 2, 1, 3])?, heads(&[0, 2, 3, 1])?, heads(&[0, 2, 1, 3])?);
        let mut y = b.op("MatMul", &[&query, &key], &[]);
        y = b.op("Div", &[&y, &scale], &[]);
        y = b.op("Softmax", &[&y], &[]);
        y = b.op("MatMul", &[&y, &value], &[]);
        y = b.op("Transpose", &[&y], &[("perm", &[0, 2, 1, 3])]);
        y = b.op("Reshape", &[&y, &joined], &[]);
        y = linear(b, &y, [HIDDEN; 2])?;
        x = norm_of_sum(b, &y, &x)?;

        let wide = linear(b, &x, [HIDDEN, 4 * HIDDEN])?;
        y = b.op("Div", &[&wide, &root], &[]);
        y = b.op("Erf", &[&y], &[]);
        y = b.op("Add", &[&y, &one], &[]);
        y = b.op("Mul", &[&wide, &y], &[]);
        y = b.op("Mul", &[&y, &half], &[]);
        y = linear(b, &y, [4 * HIDDEN, HIDDEN])?;
        x = norm_of_sum(b, &y, &x)?;
    }
    Ok(builder)
}

/// With its batch norm folded in.
fn convolution(
    b: &mut Builder,
    x: &str,
    [from, to, side]: [usize; 3],
    stride: i64,
) -> Result<String> {
    let spread = ((from * side * side) as f64).sqrt().recip();
    let (filters, bias) =
        (b.weight(&[to, from, side, side], 0.0, spread)?, b.weight(&[to], 0.0, 0.04)?);
    Ok(b.op(
        "Conv",
        &[x, &filters, &bias],
        &[("strides", &[stride; 2]), ("pads", &[side as i64 / 2; 4])],
    ))
}

pub(super) fn resnet50() -> Result<Builder> {
    let mut builder = Builder::new(F32)?;
    let b = &mut builder;
    let activated = |b: &mut Builder, x: &str, filters, stride| {
        convolution(b, x, filters, stride).map(|y| b.op("Relu", &[&y], &[]))
    };
    let (mut x, mut from) = (activated(b, "x", [3, 64, 7], 2)?, 64);
    x = b.op(
        "MaxPool",
        &[&x],
        &[("kernel_shape", &[3; 2]), ("strides", &[2; 2]), ("pads", &[1; 4])],
    );
    for (stage, blocks) in [3, 4, 6, 3].into_iter().enumerate() {
        for block in 0..blocks {
            let (narrow, stride) = (64 << stage, if stage > 0 && block == 0 { 2 } else { 1 });
            let mut y = activated(b, &x, [from, narrow, 1], 1)?;
            y = activated(b, &y, [narrow, narrow, 3], stride)?;
            y = convolution(b, &y, [narrow, 4 * narrow, 1], 1)?;
            if block == 0 {
                x = convolution(b, &x, [from, 4 * narrow, 1], stride)?;
            }
            y = b.op("Add", &[&y, &x], &[]);
            (x, from) = (b.op("Relu", &[&y], &[]), 4 * narrow);
        }
    }
    x = b.op("GlobalAveragePool", &[&x], &[]);
    x = b.op("Flatten", &[&x], &[]);
    linear(b, &x, [from, 1000])?;
    Ok(builder)
}
