//! Matrix products and norms.

use ndkeel::{DType, Keep, Tensor};
use ndkeel_core::{Result, ensure};

use super::operator::{Operator, many, one};
use super::steps::{along, cast, ensure_rank, matrix, padded, spatial, wide, widely};
use crate::call::Call;
use crate::value::constant;

const NORM: &str = "i:axis,stash_type f:epsilon";

#[rustfmt::skip]
pub(super) static ALL: &[Operator] = &[
    one("MatMul", "", |c| matmul(c, c.x(0)?, c.x(1)?)),
    one("Gemm", "f:alpha,beta i:transA,transB", gemm),
    one("GroupedMatMul", "i:transB", |c| {
        let (weights, groups) = (c.x(1)?, c.x(2)?);
        let weights = if c.flag("transB") { weights.t()? } else { weights };
        widely(c, |x| {
            let y = x.expand_dims(1)?.expand_dims(1)?.matmul(&wide(weights.take(&groups, 0)?)?)?.squeeze(2)?;
            c.optional(3)?.map_or(Ok(y.clone()), |bias| y + wide(bias.take(&groups, 0)?)?)
        })
    }),
    one("Einsum", "s:equation", |c| Tensor::einsum(c.text("equation", ""), &c.all()?)),
    one("Det", "", det).between_plans(),
    many("LayerNormalization", NORM, layer_norm),
    one("RMSNormalization", NORM, rms_norm),
    one("SimplifiedLayerNormalization", NORM, rms_norm),
    many("BatchNormalization", "f:epsilon,momentum i:training_mode,spatial", batch_norm).since(7),
    one("InstanceNormalization", "f:epsilon", |c| c.x(0)?.instance_norm(&c.x(1)?, &c.x(2)?, epsilon(c))),
    one("GroupNormalization", "i:num_groups,stash_type f:epsilon", group_norm),
    one("LpNormalization", "i:axis,p", |c| widely(c, |x| {
        let norm = x.vector_norm(Keep(c.int("axis", -1)), c.int("p", 2) as f64)?;
        norm.equal(0)?.select(0, (x / norm)?)
    })),
    one("MeanVarianceNormalization", "I:axes f:epsilon", |c| widely(c, |x| {
        let over = Keep(c.list("axes").unwrap_or(&[0, 2, 3]));
        (&x - x.mean(over)?)? / (x.std(over, 0.0)? + c.float("epsilon", 1e-9))?
    })),
    one("LRN", "i:size f:alpha,beta,bias", |c| widely(c, |x| lrn(c, x))),
];

fn epsilon(c: &Call<'_>) -> f64 {
    c.float("epsilon", 1e-5)
}

pub(super) fn matmul(c: &Call<'_>, a: Tensor, b: Tensor) -> Result<Tensor> {
    let (dtype, rank) = (a.dtype(), a.rank().max(b.rank()) as i64);
    let mut pair = [a, b];
    c.assume.agree(&mut pair, -rank..-2)?;
    if pair[1].rank() > 1 && pair[0].extent(-1)? != pair[1].extent(-2)? {
        pair[1] = pair[1].t()?;
        c.assume.agree(&mut pair, -1..0)?;
        pair[1] = pair[1].t()?;
    }
    let [a, b] = pair
        .map(|x| cast(x, if dtype.is_float() || dtype == DType::I32 { dtype } else { DType::I64 }));
    cast(a?.matmul(&b?)?, dtype)
}

fn gemm(c: &Call<'_>) -> Result<Tensor> {
    let turned =
        |n, name| c.x(n).and_then(|x| if c.flag(name) && x.rank() > 1 { x.t() } else { Ok(x) });
    let (a, b, alpha, beta) =
        (turned(0, "transA")?, turned(1, "transB")?, c.float("alpha", 1.0), c.float("beta", 1.0));
    let (dtype, addend) = (a.dtype(), c.optional(2)?.filter(|_| beta != 0.0));
    ensure_rank(&b, 2)?;
    let is_row = |it: &Tensor| it.rank() == 1 && it.extent(0) == b.extent(1) && beta == 1.0;
    if dtype.is_float() && alpha == 1.0 && addend.as_ref().is_none_or(is_row) {
        return a.linear(&b.t()?, addend.as_ref());
    }
    let is_whole = dtype.is_integer() && alpha.fract() == 0.0 && beta.fract() == 0.0;
    let real = if is_whole {
        DType::I64
    } else if dtype.is_float() {
        dtype.compute()
    } else {
        DType::F64
    };
    let y = (matmul(c, cast(a, real)?, cast(b, real)?)? * alpha)?;
    cast(addend.map_or(Ok(y.clone()), |it| y + (cast(it, real)? * beta)?)?, dtype)
}

/// By elimination with partial pivoting, on the host.
fn det(c: &Call<'_>) -> Result<Tensor> {
    let (x, mut values) = (c.x(0)?, c.reals(0)?);
    let side = x.dim(-1)?;
    ensure!(side == x.dim(-2)? && side > 0, Shape, "{x:?} is not square");
    let each = values.chunks_mut(side * side).map(|m| {
        (0..side).fold(1.0, |det, k| {
            let size = |row: &usize| m[row * side + k].abs();
            let best = (k..side).max_by(|a, b| size(a).total_cmp(&size(b))).unwrap_or(k);
            (k..side).for_each(|column| m.swap(k * side + column, best * side + column));
            let pivot = m[k * side + k];
            for row in (k + 1..side).filter(|_| pivot != 0.0) {
                let factor = m[row * side + k] / pivot;
                (k..side)
                    .for_each(|column| m[row * side + column] -= factor * m[k * side + column]);
            }
            det * if best == k { pivot } else { -pivot }
        })
    });
    constant(c.rt, x.dtype(), &x.shape()[..x.rank() - 2], each)
}

/// The input in the dtype of its statistics, and the axes that they span. Float64 stays as it is.
fn stashed(c: &Call<'_>) -> Result<(Tensor, Vec<i64>)> {
    let x = c.x(0)?;
    let axes = (c.axis(-1, &x)? as i64..x.rank() as i64).collect();
    let is_double = c.dtype("stash_type", DType::F32)? == DType::F64;
    Ok((if is_double { cast(x, DType::F64)? } else { x }, axes))
}

/// Whether the kernel for the last axis takes this weight.
fn is_weight(x: &Tensor, axes: &[i64], weight: &Tensor) -> bool {
    axes.len() == 1
        && weight.rank() == 1
        && weight.dtype() == x.dtype()
        && weight.extent(0) == x.extent(-1)
}

fn layer_norm(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let ((x, axes), weight) = (stashed(c)?, c.x(1)?);
    let bias = c.optional(2)?.map_or_else(
        || constant(c.rt, weight.dtype(), &[], [0])?.broadcast_to(weight.extents()),
        Ok,
    )?;
    if !c.gives(1) && !c.gives(2) && is_weight(&x, &axes, &weight) && is_weight(&x, &axes, &bias) {
        return Ok(vec![x.layer_norm(&weight, &bias, epsilon(c))?]);
    }
    let (x, over, stash) = (wide(x)?, Keep(&axes[..]), c.dtype("stash_type", DType::F32)?);
    let (mean, inverse) = (x.mean(over)?, (x.var(over, 0.0)? + epsilon(c))?.rsqrt()?);
    let y = ((((&x - &mean)? * &inverse)? * cast(weight, x.dtype())?)? + cast(bias, x.dtype())?)?;
    Ok(vec![cast(y, c.value(0).dtype()?)?, cast(mean, stash)?, cast(inverse, stash)?])
}

fn rms_norm(c: &Call<'_>) -> Result<Tensor> {
    let ((x, axes), weight) = (stashed(c)?, c.x(1)?);
    if is_weight(&x, &axes, &weight) {
        return x.rms_norm(&weight, epsilon(c));
    }
    let x = wide(x)?;
    let inverse = (x.square()?.mean(Keep(&axes[..]))? + epsilon(c))?.rsqrt()?;
    cast(((&x * inverse)? * cast(weight.clone(), x.dtype())?)?, weight.dtype())
}

fn batch_norm(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let (x, dtype) = (wide(c.x(0)?)?, c.value(0).dtype()?);
    ensure!(
        x.rank() >= 2 && c.int("spatial", 1) == 1,
        Unsupported,
        "it needs channels, and spatial = 1"
    );
    let channels = |n| along(&cast(c.x(n)?, x.dtype())?, 1, x.rank());
    // A factor and an addend fuse into the product before them.
    let affine = |mean: Tensor, var: Tensor| {
        let factor = (channels(1)? * (var + epsilon(c))?.rsqrt()?)?;
        Ok([factor.clone(), (channels(2)? - (mean * factor)?)?])
    };
    let apply = |[factor, addend]: [Tensor; 2]| cast(((&x * factor)? + addend)?, dtype);
    if !c.flag("training_mode") {
        return Ok(vec![apply(c.prepared(1..5, || affine(channels(3)?, channels(4)?))?)?]);
    }
    let (axes, momentum) = ([vec![0], spatial(&x)].concat(), c.float("momentum", 0.9));
    let (mean, var) = (x.mean(&axes[..])?, x.var(&axes[..], 0.0)?);
    let running = |n, now: &Tensor| {
        cast(
            ((cast(c.x(n)?, x.dtype())? * momentum)? + (now * (1.0 - momentum))?)?,
            c.value(n).dtype()?,
        )
    };
    let y = apply(affine(along(&mean, 1, x.rank())?, along(&var, 1, x.rank())?)?)?;
    Ok(vec![y, running(3, &mean)?, running(4, &var)?])
}

fn group_norm(c: &Call<'_>) -> Result<Tensor> {
    let ((x, _), groups) = (stashed(c)?, c.count("num_groups")?);
    // Opset 18 has a scale and a bias for each group.
    let each = |n| match c.node.version < 21 {
        true => {
            c.x(n)?.expand_dims(1)?.broadcast_to((groups, x.extent(1)? / groups))?.reshape([-1])
        }
        false => c.x(n),
    };
    cast(x.group_norm(groups, &each(1)?, &each(2)?, epsilon(c))?, c.value(0).dtype()?)
}

fn lrn(c: &Call<'_>, x: Tensor) -> Result<Tensor> {
    let size = c.count("size")?;
    ensure!(x.rank() >= 2 && size > 0, Shape, "it needs channels and a size");
    let squares = padded(c, &x.square()?, 1, [((size - 1) / 2).into(), (size / 2).into()], 0)?;
    let planes = matrix(&squares, 2)?.reshape((x.extent(0)?, 1, squares.extent(1)?, -1))?;
    let means = planes.avg_pool2d([size, 1], 1, 0)?.reshape(x.extents())?;
    x * ((means * c.float("alpha", 1e-4))? + c.float("bias", 1.0))?.pow(-c.float("beta", 0.75))?
}
