//! Operators that rearrange, cut, join and pad.

use ndkeel::{Dim, Dims, Padding, Tensor};
use ndkeel_core::{Result, Whole, ensure, error, resolve_axes, resolve_axis};

use super::operator::{Operator, many, one, value};
use super::steps::{ensure_rank, joined, matrix, padded, product};
use crate::call::Call;
use crate::symbols::now;

#[rustfmt::skip]
pub(super) static ALL: &[Operator] = &[
    value("Identity", "", |c| Ok(c.value(0).clone())),
    one("Reshape", "i:allowzero", reshape),
    one("Flatten", "i:axis", |c| {
        let x = c.x(0)?;
        matrix(&x, if c.int("axis", 1) == x.rank() as i64 { x.rank() } else { c.axis(1, &x)? })
    }),
    one("Transpose", "I:perm", |c| {
        let x = c.x(0)?;
        x.permute_dims(c.list("perm").map_or_else(|| (0..x.rank() as i64).rev().collect(), <[_]>::to_vec))
    }),
    one("Squeeze", "I:axes", squeeze),
    one("Unsqueeze", "I:axes", |c| {
        let (x, axes) = (c.x(0)?, c.axes(1)?.ok_or_else(|| error!(Argument, "it has no axes"))?);
        let rank = x.rank() + axes.len();
        let mask = resolve_axes(Some(&axes), rank)?;
        (0..rank as i64).filter(|n| mask >> n & 1 == 1).try_fold(x, |x, n| x.expand_dims(n))
    }),
    one("Expand", "", |c| {
        let shape = crate::value::constant(c.rt, ndkeel::DType::Bool, &[], [0])?.broadcast_to(Dims::from(c.dims(1)?))?;
        let [x, shape] = c.assume.broadcast([c.x(0)?, shape])?;
        x.broadcast_to(Dims::broadcast(&x.extents(), &shape.extents())?)
    }),
    one("Tile", "", tile).since(6),
    one("Slice", "I:starts,ends,axes", slice),
    one("Concat", "i:axis", |c| concat(c, c.all()?, c.int("axis", 1))),
    many("Split", "i:axis,num_outputs I:split", split),
    one("Pad", "I:pads f:value s:mode=constant|reflect|edge|wrap", pad).since(2),
    one("CenterCropPad", "I:axes", center_crop_pad),
    one("DepthToSpace", "i:blocksize s:mode=DCR|CRD", depth_to_space),
    one("SpaceToDepth", "i:blocksize s:mode=DCR|CRD", space_to_depth),
    one("Trilu", "i:upper", |c| {
        let (x, k) = (c.x(0)?, c.number(1)?.unwrap_or(0));
        if c.int("upper", 1) == 0 { x.tril(k) } else { x.triu(k) }
    }),
];

fn reshape(c: &Call<'_>) -> Result<Tensor> {
    let (x, mut shape) = (c.x(0)?, Dims::from(c.dims(1)?));
    for (axis, extent) in shape.iter_mut().enumerate() {
        if !c.flag("allowzero") && c.assume.equal(extent, &0.into())? {
            *extent = x.extent(axis as i64)?;
        }
    }
    let plain = x.reshape(&shape);
    let len = x.extents().product();
    if plain.is_ok() || len.fixed().is_some() && shape.iter().all(|it| it.fixed().is_some()) {
        return plain;
    }
    // The counts may agree for these inputs, and not by algebra.
    if let Some(open) = shape.iter().position(|it| it.is(-1)) {
        shape[open] = &len / (shape.product() * -1);
    }
    match c.assume.equal(&shape.product(), &len)? {
        true => x.reshape((len,))?.narrow(0, 0, shape.product())?.reshape(shape),
        false => plain,
    }
}

fn squeeze(c: &Call<'_>) -> Result<Tensor> {
    let (x, axes) = (c.x(0)?, c.axes(1)?);
    let Some(axes) = axes else {
        x.extents().iter().try_for_each(|it| c.assume.at_most(it, 1).map(drop))?;
        return x.squeeze(..);
    };
    x.squeeze(&axes[..])
}

fn tile(c: &Call<'_>) -> Result<Tensor> {
    let (x, repeats) = (c.x(0)?, c.dims(1)?);
    ensure_rank(&x, repeats.len())?;
    (0..x.rank()).zip(repeats).filter(|it| !it.1.is(1)).try_fold(x, |x, (axis, times)| {
        let (before, mut after) = (x.extents(), x.extents());
        after[axis] = &before[axis] * &times;
        x.expand_dims(axis as i64)?
            .broadcast_to(joined(&[&before[..axis], &[times], &before[axis..]]))?
            .reshape(after)
    })
}

fn slice(c: &Call<'_>) -> Result<Tensor> {
    let (starts, ends) = (
        c.list_or_input("starts", 1)?.unwrap_or_default(),
        c.list_or_input("ends", 2)?.unwrap_or_default(),
    );
    let axes = c.axes(3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = if c.has(4) { c.ints(4)? } else { vec![1; starts.len()] };
    ensure!(
        [ends.len(), axes.len(), steps.len()] == [starts.len(); 3],
        Shape,
        "its lists differ in length"
    );
    let mut x = c.x(0)?;
    for ((start, end), (axis, step)) in
        starts.into_iter().zip(ends).zip(axes.into_iter().zip(steps))
    {
        ensure!(step != 0, Argument, "a step is zero");
        let (extent, back) = (x.extent(axis)?, i64::from(step < 0));
        let place = |at: Dim, least: i64| {
            let reach = extent.bounds().1 + 1;
            let at = at.fixed().map_or(at, |it| it.clamp(-reach, reach).into());
            let at = if c.assume.at_most(0, &at)? { at } else { at + &extent };
            c.assume.min(c.assume.max(at, least.into())?, &extent - back)
        };
        let (start, end) = (place(start, 0)?, place(end, -back)?);
        let (low, high) = if step > 0 { (start, end) } else { (end + 1, start + 1) };
        x = x.narrow(axis, &low, c.assume.max(high - &low, 0.into())?)?;
        x = if step == 1 { x } else { x.slice(axis, None, None, step)? };
    }
    Ok(x)
}

pub(super) fn concat(c: &Call<'_>, mut parts: Vec<Tensor>, axis: i64) -> Result<Tensor> {
    let rank = parts.first().map_or(0, Tensor::rank) as i64;
    let joined = resolve_axis(axis, rank as usize)? as i64 - rank;
    c.assume.agree(&mut parts, (-rank..0).filter(|&it| it != joined))?;
    if parts.len() == 1 { Ok(parts.remove(0)) } else { Tensor::concat(&parts, axis) }
}

fn split(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let (x, axis, count) = (c.x(0)?, c.int("axis", 0), c.node.outputs.len());
    ensure!(c.int("num_outputs", count as i64) == count as i64, Argument, "it has {count} outputs");
    let extent = x.extent(axis)?;
    let each = (&extent + count - 1) / count;
    let edge = |n: usize| c.assume.min(&each * n, extent.clone());
    let even = || (0..count).map(|n| Ok(edge(n + 1)? - edge(n)?)).collect();
    cut(c, &x, axis, c.list_or_input("split", 1)?.map_or_else(even, Ok)?)
}

/// The parts of some lengths, which must add up to the axis.
pub(super) fn cut(c: &Call<'_>, x: &Tensor, axis: i64, lengths: Vec<Dim>) -> Result<Vec<Tensor>> {
    let (total, mut start) = (lengths.iter().cloned().sum::<Dim>(), Dim::default());
    ensure!(
        c.assume.equal(&total, &x.extent(axis)?)?,
        Shape,
        "parts of {} in all do not fill {x:?}",
        now(&total)
    );
    let part = |len: Dim| {
        let end = &start + &len;
        x.narrow(axis, std::mem::replace(&mut start, end), len)
    };
    lengths.into_iter().map(part).collect()
}

fn pad(c: &Call<'_>) -> Result<Tensor> {
    let (x, pads) = (c.x(0)?, c.list_or_input("pads", 1)?.unwrap_or_default());
    let axes = c.axes(3)?.unwrap_or_else(|| (0..x.rank() as i64).collect());
    ensure!(pads.len() == 2 * axes.len(), Shape, "it needs two widths for each axis");
    let [mut widths, mut cuts] = [(); 2].map(|()| vec![<[Dim; 2]>::default(); x.rank()]);
    for (n, width) in pads.iter().enumerate() {
        let (axis, end) = (resolve_axis(axes[n % axes.len()], x.rank())?, n / axes.len());
        widths[axis][end] = c.assume.max(width.clone(), 0.into())?;
        cuts[axis][end] = &widths[axis][end] - width;
    }
    let crop = |x: Tensor| {
        (0..).zip(&cuts).try_fold(x, |x, (axis, [before, after])| {
            x.narrow(axis, before, x.extent(axis)? - before - after)
        })
    };
    match c.text("mode", "constant") {
        "reflect" => return crop(x)?.pad_with(&widths, Padding::Reflect),
        "edge" => return crop(x)?.pad_with(&widths, Padding::Edge),
        "wrap" => return crop(x)?.pad_with(&widths, Padding::Wrap),
        _ => {}
    }
    let fill = match c.optional(2)? {
        Some(fill) => fill.reshape([0; 0])?,
        None => crate::value::constant(c.rt, x.dtype(), &[], [c.float("value", 0.0)])?,
    };
    let fixed =
        |[before, after]: &[Dim; 2]| Some([before.fixed()? as usize, after.fixed()? as usize]);
    crop(match widths.iter().map(fixed).collect::<Option<Vec<_>>>() {
        Some(widths) if widths.iter().all(|it| *it == [0; 2]) => x,
        Some(widths) => x.pad(&widths, fill)?,
        None => widths
            .into_iter()
            .enumerate()
            .try_fold(x, |x, (axis, widths)| padded(c, &x, axis, widths, &fill))?,
    })
}

fn center_crop_pad(c: &Call<'_>) -> Result<Tensor> {
    let (x, sizes) = (c.x(0)?, c.dims(1)?);
    let axes = c.list("axes").map_or_else(|| (0..x.rank() as i64).collect(), <[_]>::to_vec);
    ensure!(axes.len() == sizes.len(), Shape, "it needs a size for each axis");
    axes.into_iter().zip(sizes).try_fold(x, |x, (axis, size)| {
        let more = &size - x.extent(axis)?;
        match c.assume.at_most(&more, 0)? {
            true => x.narrow(axis, more * -1 / 2, size),
            false => padded(c, &x, resolve_axis(axis, x.rank())?, [&more / 2, (more + 1) / 2], 0),
        }
    })
}

fn image(c: &Call<'_>) -> Result<(Tensor, Dims, Dim)> {
    let x = c.x(0)?;
    ensure_rank(&x, 4)?;
    Ok((x.clone(), x.extents(), c.count("blocksize")?.into()))
}

fn depth_to_space(c: &Call<'_>) -> Result<Tensor> {
    let (x, it, side) = image(c)?;
    let depth = &it[1] / (&side * &side);
    let blocks = match c.text("mode", "DCR") {
        "DCR" => x
            .reshape((&it[0], &side, &side, &depth, &it[2], &it[3]))?
            .permute_dims([0, 3, 4, 1, 5, 2]),
        _ => x
            .reshape((&it[0], &depth, &side, &side, &it[2], &it[3]))?
            .permute_dims([0, 1, 4, 2, 5, 3]),
    };
    blocks?.reshape((&it[0], depth, &it[2] * &side, &it[3] * &side))
}

fn space_to_depth(c: &Call<'_>) -> Result<Tensor> {
    let (x, it, side) = image(c)?;
    let (height, width) = (&it[2] / &side, &it[3] / &side);
    let order =
        if c.text("mode", "DCR") == "DCR" { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    let blocks = x.reshape((&it[0], &it[1], &height, &side, &width, &side))?.permute_dims(order)?;
    blocks.reshape((&it[0], product(&[it[1].clone(), side.clone(), side]), height, width))
}
