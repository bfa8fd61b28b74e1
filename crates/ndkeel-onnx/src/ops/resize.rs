//! Operators that sample an image at other places.

use ndkeel::{DType, Dim, Filter, Interpolation, Padding, Sampling, Tensor};
use ndkeel_core::{Result, Whole, ensure, resolve_axis};

use super::operator::{Operator, one};
use super::steps::{along, cast, count, joined, widely};
use crate::call::Call;
use crate::symbols::now;

/// A factor such as 0.6 or 1/3 stands for a fraction with a denominator up to this.
const SIMPLE: i64 = 4096;

const RESIZE: &str = "s:mode=nearest|linear|cubic s:nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil \
    s:coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric \
    s:coordinate_transformation_mode=tf_half_pixel_for_nn|tf_crop_and_resize \
    s:keep_aspect_ratio_policy=stretch|not_larger|not_smaller \
    I:axes i:antialias,exclude_outside f:cubic_coeff_a,extrapolation_value";

const GRID_SAMPLE: &str = "i:align_corners s:mode=nearest|linear|bilinear|cubic|bicubic,padding_mode=zeros|border|reflection";

pub(super) static ALL: &[Operator] = &[
    one("Resize", RESIZE, resize),
    one("Upsample", "s:mode=nearest|linear F:scales", resize).since(7),
    one("GridSample", GRID_SAMPLE, grid_sample),
    one("AffineGrid", "i:align_corners", |c| widely(c, |theta| affine_grid(c, &theta))),
];

/// The simplest fraction that rounds to a float32.
fn fraction(number: f64) -> [Dim; 2] {
    let numerator = |by: i64| (number * by as f64).round();
    let by = (1..=SIMPLE)
        .find(|&by| (numerator(by) / by as f64) as f32 == number as f32)
        .unwrap_or(1 << 24);
    [(numerator(by) as i64).into(), by.into()]
}

/// For each axis, its new extent, and the fraction by which it grows.
fn targets(c: &Call<'_>, extents: &[Dim]) -> Result<Vec<(Dim, [Dim; 2])>> {
    let is_given = |n| c.value(n).extents().is_ok_and(|it| !it.product().is(0));
    if !is_given(3) {
        let input = if c.node.version < 11 { 1 } else { 2 };
        let scales = c.floats("scales").map_or_else(|| c.reals(input), |it| Ok(it.to_vec()))?;
        let fits =
            scales.len() == extents.len() && scales.iter().all(|it| *it > 0.0 && it.is_finite());
        ensure!(fits, Argument, "it needs a scale above zero for each axis, not {scales:?}");
        return Ok(scales
            .into_iter()
            .map(fraction)
            .zip(extents)
            .map(|(by, n)| (n * &by[0] / &by[1], by))
            .collect());
    }
    let (sizes, policy) = (c.dims(3)?, c.text("keep_aspect_ratio_policy", "stretch"));
    ensure!(sizes.len() == extents.len(), Shape, "it needs a size for each axis");
    let own = sizes.into_iter().zip(extents).map(|(size, n)| [size, n.clone()]);
    if policy == "stretch" {
        return Ok(own.map(|by| (by[0].clone(), by)).collect());
    }
    let ratio = |by: &[Dim; 2]| c.assume.fix(&by[0]) as f64 / c.assume.fix(&by[1]) as f64;
    let sign = if policy == "not_larger" { 1.0 } else { -1.0 };
    let by = own.min_by(|a, b| (sign * ratio(a)).total_cmp(&(sign * ratio(b)))).unwrap_or_default();
    Ok(extents.iter().map(|n| ((n * &by[0] * 2 + &by[1]) / (&by[1] * 2), by.clone())).collect())
}

fn resize(c: &Call<'_>) -> Result<Tensor> {
    let (mut x, is_old, dtype) = (c.x(0)?, c.node.version < 11, c.value(0).dtype()?);
    let axes = c.list("axes").map_or_else(|| (0..x.rank() as i64).collect(), <[_]>::to_vec);
    let extents = axes.iter().map(|&axis| x.extent(axis)).collect::<Result<Vec<_>>>()?;
    let mode =
        c.text("coordinate_transformation_mode", if is_old { "asymmetric" } else { "half_pixel" });
    let (crops, is_nearest) =
        (mode == "tf_crop_and_resize", c.text("mode", "nearest") == "nearest");
    let roi = if crops { c.reals(1)? } else { Vec::new() };
    ensure!(
        !crops || roi.len() == 2 * axes.len(),
        Shape,
        "roi needs a start and an end for each axis"
    );
    if !is_nearest && !dtype.is_float() {
        x = x.astype(DType::F32)?;
    }
    let mut inside = Vec::new();
    // The last axis is gathered an element at a time, so it goes when the tensor is smallest.
    let mut targets: Vec<_> = targets(c, &extents)?.into_iter().enumerate().collect();
    if targets.last().is_some_and(|(_, (_, [p, q]))| now(p) > now(q)) {
        targets.reverse();
    }
    for (k, (len, [p, q])) in targets {
        let (n, axis) = (&extents[k], axes[k]);
        if p == q
            && (!crops || [roi[k], roi[k + axes.len()]] == [0.0, 1.0])
            && mode != "tf_half_pixel_for_nn"
        {
            continue;
        }
        // Output `i` lies at `(i · step + start) / unit`, and the scale is `p / q`.
        let [step, start, unit] = match mode {
            "asymmetric" => [q.clone(), 0.into(), p.clone()],
            "align_corners" => [n - 1, 0.into(), &len - 1],
            "tf_half_pixel_for_nn" => [&q * 2, q.clone(), &p * 2],
            "half_pixel_symmetric" => [&q * 2, &q - &p + n * &p - &len * &q, &p * 2],
            "pytorch_half_pixel" if c.assume.at_most(&len, 1)? => [&q * 2, 0.into(), &p * 2],
            "tf_crop_and_resize" => cropped(c, [roi[k], roi[k + axes.len()]], n, &len)?,
            _ => [&q * 2, &q - &p, &p * 2],
        };
        if crops {
            let places = ((count(c, &len)? * &step)? + &start)?;
            let is_inside = places.clip(0, (n - 1) * &unit)?.equal(places)?;
            inside.push(along(&is_inside, resolve_axis(axis, x.rank())?, x.rank())?);
        }
        let interpolation =
            match (c.text("mode", "nearest"), c.text("nearest_mode", "round_prefer_floor")) {
                ("linear", _) => Interpolation::Linear,
                ("cubic", _) => Interpolation::Cubic(c.float("cubic_coeff_a", -0.75)),
                _ if is_old && c.assume.at_most(&q, &p)? => Interpolation::Floor,
                _ if is_old => Interpolation::Ceil,
                (_, "floor") => Interpolation::Floor,
                (_, "ceil") => Interpolation::Ceil,
                (_, "round_prefer_ceil") => Interpolation::NearestUp,
                _ => Interpolation::NearestDown,
            };
        let filter = Filter::new(interpolation)
            .antialias(c.flag("antialias"))
            .exclude_outside(c.flag("exclude_outside"));
        x = x.resample(axis, &Sampling { len, step, start, unit }, filter)?;
    }
    let fill = c.rt.full([], c.float("extrapolation_value", 0.0), DType::F32)?.astype(x.dtype())?;
    let y = inside.into_iter().try_fold(x, |x, inside| inside.select(x, &fill))?;
    cast(if y.dtype() == dtype { y } else { y.round()? }, dtype)
}

/// The step, start and unit of `len` outputs between two shares of `n` inputs.
fn cropped(c: &Call<'_>, roi: [f64; 2], n: &Dim, len: &Dim) -> Result<[Dim; 3]> {
    let [[a, of_a], [b, of_b]] = roi.map(fraction);
    let (first, last, unit) = (a * &of_b * (n - 1), b * &of_a * (n - 1), of_a * of_b);
    Ok(match c.assume.at_most(len, 1)? {
        true => [0.into(), first + last, unit * 2],
        false => [last - &first, first * (len - 1), unit * (len - 1)],
    })
}

fn grid_sample(c: &Call<'_>) -> Result<Tensor> {
    let interpolation = match c.text("mode", "linear") {
        "nearest" => Interpolation::NearestUp,
        "cubic" | "bicubic" => Interpolation::Cubic(-0.75),
        _ => Interpolation::Linear,
    };
    let padding = match c.text("padding_mode", "zeros") {
        "border" => Some(Padding::Edge),
        "reflection" => Some(Padding::Reflect),
        _ => None,
    };
    c.x(0)?.grid_sample(&c.x(1)?, interpolation, padding, c.flag("align_corners"))
}

fn affine_grid(c: &Call<'_>, theta: &Tensor) -> Result<Tensor> {
    let size = c.dims(1)?;
    ensure!(
        matches!(size.len(), 4 | 5) && theta.rank() == 3,
        Shape,
        "it needs an image or a volume"
    );
    let (plane, real) = (&size[2..], theta.dtype());
    let column = |k: usize| {
        theta.at((.., .., k))?.reshape(joined(&[
            &size[..1],
            &vec![1.into(); plane.len()],
            &[plane.len().into()],
        ]))
    };
    plane.iter().enumerate().try_fold(column(plane.len())?, |grid, (n, extent)| {
        let twice =
            ((count(c, extent)? * 2)? + i32::from(!c.flag("align_corners")))?.astype(real)?;
        let span = c.rt.full([], extent - i32::from(c.flag("align_corners")), real)?.maximum(1)?;
        grid + (along(&((twice / span)? - 1)?, n, plane.len() + 1)? * column(plane.len() - 1 - n)?)?
    })
}
