//! The rules of reductions and scans.

use ndkeel::ops::{PairReduction, Reduction};
use ndkeel::{DType, Dim, Dims, Keep, Result, Tensor};
use ndkeel_core::error;

use super::{Call, Gradients};
use crate::shapes::{as_matrix, dims, inverse, ratio, widened};

pub(super) fn single(call: &Call<'_>, kind: Reduction, mask: u64) -> Result<Gradients> {
    let (x, is_reduced) = (call.wide(0)?, |axis: i64| mask >> axis & 1 == 1);
    let (shape, all) = (x.extents(), 0..x.rank() as i64);
    let (axes, others): (Vec<_>, Vec<_>) = all.clone().partition(|&axis| is_reduced(axis));
    let extent = |axis: i64| &shape[axis as usize];
    let kept: Dims =
        all.map(|it| if is_reduced(it) { Dim::from(1) } else { extent(it).clone() }).collect();
    let (count, keep) = (dims(axes.iter().map(|&axis| extent(axis))).product(), Keep(&axes[..]));
    let (g, y) = (widened(call.g)?.reshape(&kept)?, widened(call.y)?.reshape(&kept)?);
    let among = |hits: Tensor| {
        let hits = hits.astype(x.dtype())?;
        (&g / hits.sum(keep)?)? * hits
    };
    let spread = |correction: f64| {
        let divisor = (call.rt.full([], &count, x.dtype())? - correction)?.relu()?;
        (&x - x.mean(keep)?)? * (&g / divisor)?
    };
    let gradient = match kind {
        Reduction::Sum => g.clone(),
        Reduction::Mean => (&g / &count)?,
        Reduction::Max | Reduction::Min => among(x.equal(&y)?)?,
        Reduction::Var(correction) => (spread(correction)? * 2.0)?,
        Reduction::Std(correction) => ratio(&spread(correction)?, &y)?,
        Reduction::LogSumExp => ((&x - &y)?.exp()? * &g)?,
        Reduction::Norm(f64::INFINITY) => (among(x.abs()?.equal(&y)?)? * x.sign()?)?,
        Reduction::Norm(1.0) => (x.sign()? * &g)?,
        Reduction::Norm(2.0) => (&x * ratio(&g, &y)?)?,
        Reduction::Norm(order) => {
            let share = x.equal(0)?.select(1, ratio(&x.abs()?, &y)?)?.pow(order - 1.0)?;
            y.equal(0)?.select(0, ((share * x.sign()?)? * &g)?)?
        }
        Reduction::Prod => {
            let order = [&others[..], &axes].concat();
            let moved = x.permute_dims(&order)?;
            let lines = as_matrix(&moved, others.len())?;
            let after = products_before(&lines.flip(1)?)?.flip(1)?;
            let of_others = (products_before(&lines)? * after)?.reshape(moved.extents())?;
            (of_others.permute_dims(inverse(&order))? * &g)?
        }
        _ => return Err(error!(Unsupported, "it has no rule")),
    };
    Ok(vec![Some(gradient)])
}

/// The product of all that precede each element of a row. It divides by none, so zeros are right.
fn products_before(rows: &Tensor) -> Result<Tensor> {
    rows.pad(&[[0, 0], [1, 0]], 1)?.narrow(1, 0, rows.extent(1)?)?.cumulative_prod(1)
}

pub(super) fn pair(call: &Call<'_>, kind: PairReduction, axis: i64) -> Result<Gradients> {
    let (a, b, g) = (call.wide(0)?, call.wide(1)?, widened(call.g)?.expand_dims(axis)?);
    let shape = Dims::broadcast(&a.extents(), &b.extents())?;
    let opposed = |first: Tensor| call.each([&|| Ok(first.clone()), &|| first.negative()]);
    match kind {
        PairReduction::Dot => {
            call.each([&|| (&g * &b)?.broadcast_to(&shape), &|| (&g * &a)?.broadcast_to(&shape)])
        }
        PairReduction::Euclidean => {
            opposed(((&a - &b)? * ratio(&g, &widened(call.y)?.expand_dims(axis)?)?)?)
        }
        PairReduction::Manhattan => opposed(((&a - &b)?.sign()? * &g)?),
        PairReduction::Hamming => Ok(Vec::new()),
        PairReduction::Cosine => call.composed(|both| {
            let norm = |x: &Tensor| x.broadcast_to(&shape)?.vector_norm(axis, 2.0);
            ratio(&both[0].vecdot(&both[1], axis)?, &(norm(&both[0])? * norm(&both[1])?)?)
        }),
        PairReduction::Jaccard => call.composed(|both| {
            let (a, b) = (&both[0], &both[1]);
            ratio(&a.minimum(b)?.sum(axis)?, &a.maximum(b)?.sum(axis)?)?.negative()
        }),
        _ => Err(error!(Unsupported, "it has no rule")),
    }
}

pub(super) fn scan(call: &Call<'_>, product: bool, axis: i64) -> Result<Gradients> {
    let (x, g) = (call.wide(0)?, widened(call.g)?);
    let from_the_end = |terms: &Tensor| terms.flip(axis)?.cumulative_sum(axis)?.flip(axis);
    if !product {
        return call.each([&|| from_the_end(&g)]);
    }
    // The first zero of a line has the gradient that it would have as a one. Later ones have none.
    let is_zero = x.equal(0)?;
    let is_first =
        is_zero.astype(DType::I32)?.cumulative_sum(axis)?.equal(1)?.logical_and(&is_zero)?;
    let at_first = from_the_end(&(is_first.select(1, &x)?.cumulative_prod(axis)? * &g)?)?;
    let elsewhere = (from_the_end(&(widened(call.y)? * &g)?)? / is_zero.select(1, &x)?)?;
    call.each([&|| is_first.select(&at_first, &elsewhere)])
}
