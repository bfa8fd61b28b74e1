//! Operators that gather, scatter and select by indices.

use std::cmp::Ordering;

use ndkeel::{DType, Dim, Scalar, Tensor};
use ndkeel_core::{Result, ensure};

use super::operator::{Operator, many, one};
use super::steps::{along, cast, count, ensure_rank, joined, matrix, positions, product};
use crate::call::Call;
use crate::value::{constant, scalars};

/// A scatter that multiplies makes jobs for each index along its axis.
const MOST_FACTORS: usize = 1 << 14;

const SCATTER: &str = "i:axis s:reduction=none|add|mean|mul|max|min";

#[rustfmt::skip]
pub(super) static ALL: &[Operator] = &[
    one("Gather", "i:axis", gather),
    one("GatherElements", "i:axis", |c| {
        let (x, indices) = (c.x(0)?, c.x(1)?);
        let axis = c.axis(0, &x)? as i64;
        corner(&x, &indices, axis)?.take_along_axis(&indices, axis)
    }),
    one("GatherND", "i:batch_dims", |c| {
        let (x, indices) = (c.x(0)?, c.x(1)?);
        let (rows, end) = rows(c, &x, &indices, c.list("batch_dims").map_or(Ok(0), |_| c.count("batch_dims"))?)?;
        matrix(&x, end)?.take(&rows, 0)?.reshape(joined(&[&rows.extents(), &x.extents()[end..]]))
    }),
    one("Scatter", "i:axis", scatter_elements),
    one("ScatterElements", SCATTER, scatter_elements),
    one("ScatterND", "s:reduction=none|add|mean|mul|max|min", scatter_nd),
    one("TensorScatter", "i:axis s:mode=linear|circular", tensor_scatter),
    one("ReverseSequence", "i:batch_axis,time_axis", |c| {
        let (x, time) = (c.x(0)?, c.int("time_axis", 0));
        let fits = x.rank() >= 2 && [[0, 1], [1, 0]].contains(&[time, c.int("batch_axis", 1)]);
        ensure!(fits, Shape, "time and batch must be the first two axes of {x:?}");
        reversed(c, &x, time as usize, &along(&c.x(1)?, 1 - time as usize, x.rank())?)
    }),
    one("NonZero", "", |c| c.x(0)?.nonzero()?.t()).between_plans(),
    one("Compress", "i:axis", |c| {
        let (x, axis) = along_axis_or_flat(c)?;
        x.take(&c.x(1)?.nonzero()?.squeeze(1)?, axis)
    }).between_plans(),
    many("Unique", "i:axis,sorted", unique).between_plans(),
];

fn gather(c: &Call<'_>) -> Result<Tensor> {
    let (x, axis) = (c.x(0)?, c.int("axis", 0));
    // One known index makes a view.
    if let Some(index) =
        c.value(1).sizes().filter(|it| it.shape.is_empty()).map(|it| it.dims[0].clone())
    {
        let start = if c.assume.at_most(0, &index)? { index } else { index + x.extent(axis)? };
        return x.narrow(axis, start, 1)?.squeeze(axis);
    }
    x.take(&c.x(1)?, axis)
}

/// The part of `x` that `indices` spans along every axis but one.
fn corner(x: &Tensor, indices: &Tensor, axis: i64) -> Result<Tensor> {
    ensure_rank(indices, x.rank())?;
    (0..x.rank() as i64)
        .filter(|&n| n != axis)
        .try_fold(x.clone(), |x, n| x.narrow(n, 0, indices.extent(n)?))
}

/// The row that each tuple of indices names, if the axes before the returned one are the rows of `x`.
fn rows(c: &Call<'_>, x: &Tensor, indices: &Tensor, batch: usize) -> Result<(Tensor, usize)> {
    let (extents, end) = (x.extents(), batch.saturating_add(indices.dim(-1)?));
    ensure!(end <= x.rank() && batch < indices.rank(), Shape, "{indices:?} cannot index {x:?}");
    let tuples = &indices.extents()[..indices.rank() - 1];
    let ones = vec![Dim::from(1); tuples.len() - batch];
    let mut rows =
        count(c, product(&extents[..batch]))?.reshape(joined(&[&extents[..batch], &ones]))?;
    for (n, extent) in extents[batch..end].iter().enumerate() {
        // Taking an index from a count checks it, and resolves a negative one.
        let index = count(c, extent)?.take(&indices.narrow(-1, n, 1)?.squeeze(-1)?, 0)?;
        rows = ((rows * extent)? + index)?;
    }
    Ok((rows.broadcast_to(joined(&[tuples]))?, end))
}

fn scatter_elements(c: &Call<'_>) -> Result<Tensor> {
    let (result, indices) = (c.x(0)?.copy()?, c.x(1)?);
    let axis = c.axis(0, &result)? as i64;
    scatter(c, &corner(&result, &indices, axis)?, &indices, &c.x(2)?, axis).map(|()| result)
}

fn scatter_nd(c: &Call<'_>) -> Result<Tensor> {
    let result = c.x(0)?.copy()?;
    let (rows, end) = rows(c, &result, &c.x(1)?, 0)?;
    let (table, len) = (matrix(&result, end)?, rows.extents().product());
    let updates = c.x(2)?.reshape((&len, table.extent(1)?))?;
    scatter(c, &table, &rows.reshape((len, 1))?.broadcast_to(updates.extents())?, &updates, 0)
        .map(|()| result)
}

/// Puts or reduces `updates` into `x`, in place.
fn scatter(c: &Call<'_>, x: &Tensor, indices: &Tensor, updates: &Tensor, axis: i64) -> Result<()> {
    match c.text("reduction", "none") {
        "none" => x.in_place().put_along_axis(indices, updates, axis).map(drop),
        how @ ("add" | "mean") => {
            let places = count(c, x.extents().product())?.reshape(x.extents())?;
            let places = places.take_along_axis(indices, axis)?.reshape([-1])?;
            let real = if x.dtype().is_float() { x.dtype().compute() } else { DType::I64 };
            let flat = |x: &Tensor| cast(x.reshape([-1])?, real);
            let mut sums = flat(x)?.index_add(&places, flat(updates)?, 0)?;
            if how == "mean" {
                ensure!(x.dtype() != DType::U64, Unsupported, "it cannot take means of uint64");
                let terms = c.rt.ones(sums.extents(), real)?.index_add(&places, 1, 0)?;
                sums = if real.is_float() { sums / terms } else { sums.floor_divide(terms) }?;
            }
            x.assign(cast(sums, x.dtype())?.reshape(x.extents())?)
        }
        "mul" => {
            let len = indices.dim(axis)?;
            ensure!(
                len <= MOST_FACTORS,
                Unsupported,
                "it may multiply along {MOST_FACTORS} indices"
            );
            (0..len).try_for_each(|n| {
                let index = indices.narrow(axis, n, 1)?;
                let product = (x.take_along_axis(&index, axis)? * updates.narrow(axis, n, 1)?)?;
                x.in_place().put_along_axis(&index, product, axis).map(drop)
            })
        }
        // The last of a repeated index wins, so the best goes last.
        extreme => {
            let (old, is_max) = (x.take_along_axis(indices, axis)?, extreme == "max");
            let best = if is_max { old.maximum(updates)? } else { old.minimum(updates)? };
            let order = match is_max {
                false if best.dtype().is_float() => best.negative()?.argsort(axis, false)?,
                _ => best.argsort(axis, !is_max)?,
            };
            let (indices, best) =
                (indices.take_along_axis(&order, axis)?, best.take_along_axis(&order, axis)?);
            x.in_place().put_along_axis(&indices, best, axis).map(drop)
        }
    }
}

fn tensor_scatter(c: &Call<'_>) -> Result<Tensor> {
    let (cache, update) = (c.x(0)?, c.x(1)?);
    let axis = c.axis(-2, &cache)?;
    ensure_rank(&update, cache.rank())?;
    let mut places = positions(c, &update, axis)?;
    if let Some(starts) = c.optional(2)? {
        places = (places + along(&starts, 0, cache.rank())?)?;
    }
    if c.text("mode", "linear") == "circular" {
        places = places.remainder(cache.extent(axis as i64)?)?;
    }
    cache.put_along_axis(&places.broadcast_to(update.extents())?, update, axis as i64)
}

/// `x` with the first `lengths` elements of one axis reversed.
pub(super) fn reversed(c: &Call<'_>, x: &Tensor, axis: usize, lengths: &Tensor) -> Result<Tensor> {
    let (steps, lengths) = (positions(c, x, axis)?, cast(lengths.clone(), DType::I64)?);
    let indices = steps.less(&lengths)?.select(((lengths - 1)? - &steps)?, steps)?;
    x.take_along_axis(&indices.broadcast_to(x.extents())?, axis as i64)
}

fn along_axis_or_flat(c: &Call<'_>) -> Result<(Tensor, i64)> {
    let x = c.x(0)?;
    c.list("axis").map_or_else(|| Ok((x.reshape([x.len()])?, 0)), |axis| Ok((x.clone(), axis[0])))
}

fn unique(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let (x, axis) = along_axis_or_flat(c)?;
    let (len, at) = (x.dim(axis)?, ndkeel_core::resolve_axis(axis, x.rank())? as i64);
    let order: Vec<_> = [at].into_iter().chain((0..x.rank() as i64).filter(|&n| n != at)).collect();
    let (values, width) = (scalars(&x.permute_dims(order)?)?, x.len() / len.max(1));
    let compare = |&a: &usize, &b: &usize| {
        let mut pairs = values[a * width..][..width].iter().zip(&values[b * width..]);
        pairs
            .find_map(|(a, b)| Some(ranked(*a, *b)).filter(|it| it.is_ne()))
            .unwrap_or(Ordering::Equal)
    };
    ensure!(width > 0 || len == 0, Unsupported, "the slices of {x:?} are empty");
    let mut sorted: Vec<_> = (0..len).collect();
    sorted.sort_by(compare);
    let mut groups: Vec<_> = sorted.chunk_by(|a, b| compare(a, b).is_eq()).collect();
    if c.int("sorted", 1) == 0 {
        groups.sort_by_key(|it| it[0]);
    }
    let mut inverse = vec![0; len];
    groups.iter().enumerate().for_each(|(n, group)| group.iter().for_each(|&it| inverse[it] = n));
    let list = |values: Vec<usize>| constant(c.rt, DType::I64, &[values.len()], values);
    let (first, counts) =
        (list(groups.iter().map(|it| it[0]).collect())?, groups.iter().map(|it| it.len()));
    Ok(vec![x.take(&first, axis)?, first, list(inverse)?, list(counts.collect())?])
}

/// NaN is greatest.
fn ranked(a: Scalar, b: Scalar) -> Ordering {
    match (a, b, a.to_f64(), b.to_f64()) {
        (Scalar::Int(a), Scalar::Int(b), ..) => a.cmp(&b),
        (Scalar::UInt(a), Scalar::UInt(b), ..) => a.cmp(&b),
        (.., a, b) => a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan())),
    }
}
