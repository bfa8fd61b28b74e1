//! Operators that make a tensor from a shape, or a shape from a tensor.
//!
//! The random ones draw from the runtime's generator, so a `seed` of their own is refused.

use ndkeel::{DType, Dim, Dims, Tensor};
use ndkeel_core::{Result, ensure, error, resolve_axis};

use super::operator::{Body, Operator, many, one, row, value};
use super::steps::{along, cast, count, ensure_rank, wide};
use crate::call::{Call, only};
use crate::graph::Attribute;
use crate::read::source::Source;
use crate::value::{Sizes, Value, constant};

#[rustfmt::skip]
pub(super) static ALL: &[Operator] = &[
    // The reader makes it a constant.
    row("Constant", "t:value f:value_float i:value_int F:value_floats I:value_ints", Body::Control),
    value("Shape", "i:start,end", |c| {
        let extents = c.value(0).extents()?;
        let rank = extents.len() as i64;
        let place = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
        let dims = extents.get(place(c.int("start", 0))..place(c.int("end", rank))).unwrap_or_default().to_vec();
        Value::of_sizes(c.host, Sizes { dtype: DType::I64, shape: [dims.len()].into(), dims })
    }),
    value("Size", "", |c| {
        Value::of_sizes(c.host, Sizes { dtype: DType::I64, shape: [].into(), dims: vec![c.value(0).extents()?.product()] })
    }),
    one("ConstantOfShape", "t:value", constant_of_shape),
    one("Range", "i:stash_type", range),
    one("EyeLike", "i:dtype,k", |c| {
        let x = c.x(0)?;
        ensure_rank(&x, 2)?;
        let offsets = (count(c, x.extent(1)?)? - count(c, x.extent(0)?)?.expand_dims(1)?)?;
        offsets.equal(c.int("k", 0))?.astype(c.dtype("dtype", x.dtype())?)
    }),
    one("OneHot", "i:axis", one_hot),
    one("RandomNormal", "I:shape i:dtype f:mean,scale", |c| normal(c, declared(c)?, DType::F32)).random(),
    one("RandomNormalLike", "i:dtype f:mean,scale", |c| normal(c, c.value(0).extents()?, c.value(0).dtype()?)).random(),
    one("RandomUniform", "I:shape i:dtype f:low,high", |c| uniform(c, declared(c)?, DType::F32)).random(),
    one("RandomUniformLike", "i:dtype f:low,high", |c| uniform(c, c.value(0).extents()?, c.value(0).dtype()?)).random(),
    one("Bernoulli", "i:dtype", |c| {
        let (chances, dtype) = (wide(c.x(0)?)?, c.dtype("dtype", c.value(0).dtype()?)?);
        c.rt.random_uniform(chances.extents(), 0.0, 1.0, chances.dtype())?.less(chances)?.astype(dtype)
    }).random(),
    one("Multinomial", "i:dtype,sample_size", |c| {
        let samples = c.list("sample_size").map_or(Ok(1), |_| c.count("sample_size"))?;
        cast(wide(c.x(0)?)?.softmax(-1)?.multinomial(samples, true)?, c.dtype("dtype", DType::I32)?)
    }).random(),
    many("Dropout", "f:ratio i:seed", dropout).since(7),
];

fn declared(c: &Call<'_>) -> Result<Dims> {
    Ok(c.counts("shape")?.into_iter().map(Dim::from).collect())
}

fn normal(c: &Call<'_>, shape: Dims, dtype: DType) -> Result<Tensor> {
    c.rt.random_normal(shape, c.float("mean", 0.0), c.float("scale", 1.0), c.dtype("dtype", dtype)?)
}

fn uniform(c: &Call<'_>, shape: Dims, dtype: DType) -> Result<Tensor> {
    c.rt.random_uniform(shape, c.float("low", 0.0), c.float("high", 1.0), c.dtype("dtype", dtype)?)
}

fn constant_of_shape(c: &Call<'_>) -> Result<Tensor> {
    let value = match c.node.attribute("value") {
        Some(Attribute::Tensor(stored)) => c.rt.unrecorded(|| {
            let nowhere = &mut Source::of_bytes(bytes::Bytes::new());
            crate::read::tensors::load(c.rt, nowhere, stored)?.reshape([0; 0])
        }),
        _ => constant(c.rt, DType::F32, &[], [0]),
    };
    value?.broadcast_to(Dims::from(c.dims(0)?))
}

fn range(c: &Call<'_>) -> Result<Tensor> {
    let dtype = c.value(0).dtype()?;
    // An extent that was converted to a float goes on following its axis.
    let is_whole = |n| c.known_number(n).is_some_and(|it| it.fract() == 0.0);
    if dtype.is_float() && !(matches!(c.value(1), Value::Sizes(_)) && is_whole(0) && is_whole(2)) {
        let [start, limit, delta] = [0, 1, 2].map(|n| only(c.reals(n)?));
        let (start, limit, delta) = (start?, limit?, delta?);
        ensure!(delta != 0.0, Argument, "the step is zero");
        let real = if dtype.size() == 2 { c.dtype("stash_type", DType::F32)? } else { dtype };
        let steps = count(c, ((limit - start) / delta).ceil().max(0.0) as usize)?;
        return cast(((steps.astype(real)? * delta)? + start)?, dtype);
    }
    let (start, limit, delta) = (only(c.dims(0)?)?, only(c.dims(1)?)?, only(c.ints(2)?)?);
    ensure!(delta != 0 && delta != i64::MIN, Argument, "the step is {delta}");
    let len = c.assume.max(((limit - &start) * delta.signum() - 1) / delta.abs() + 1, 0.into())?;
    match delta {
        1 => c.rt.positions(start, len, dtype),
        _ => cast(((count(c, len)? * delta)? + start)?, dtype),
    }
}

fn one_hot(c: &Call<'_>) -> Result<Tensor> {
    let (indices, depth, values) = (cast(c.x(0)?, DType::I64)?, only(c.dims(1)?)?, c.x(2)?);
    let (rank, wraps) = (indices.rank() + 1, c.node.version >= 11);
    let axis = resolve_axis(c.int("axis", -1), rank)?;
    let indices =
        if wraps { indices.less(0)?.select((&indices + &depth)?, &indices)? } else { indices };
    let is_on = indices.expand_dims(axis as i64)?.equal(along(&count(c, depth)?, axis, rank)?)?;
    is_on.select(values.at(1)?, values.at(0)?)
}

fn dropout(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = c.x(0)?;
    if c.number(2)?.unwrap_or(false) && c.number::<f64>(1)? != Some(0.0) {
        return Err(error!(Unsupported, "it is in training mode"));
    }
    let kept = constant(c.rt, if c.node.version < 10 { x.dtype() } else { DType::Bool }, &[], [1])?;
    Ok(vec![x.clone(), kept.broadcast_to(x.extents())?])
}
