//! Operators on the boxes that a detector proposes. They read the boxes on the host.

use ndkeel::{DType, Tensor};
use ndkeel_core::{Result, ensure};

use super::operator::{Operator, one};
use super::steps::ensure_rank;
use crate::call::Call;
use crate::value::constant;

/// The most places along one axis at which a region is sampled.
const MOST_SAMPLES: f64 = 65536.0;

const ROI_ALIGN: &str = "s:mode=avg,coordinate_transformation_mode=half_pixel|output_half_pixel \
    i:output_height,output_width,sampling_ratio f:spatial_scale";

pub(super) static ALL: &[Operator] = &[
    one("NonMaxSuppression", "i:center_point_box", suppress).between_plans(),
    one("RoiAlign", ROI_ALIGN, roi_align).between_plans(),
];

/// The start and the end along each axis.
type Rectangle = [[f32; 2]; 2];

fn overlap(a: &Rectangle, b: &Rectangle) -> f32 {
    let area = |it: &Rectangle| (it[0][1] - it[0][0]).max(0.0) * (it[1][1] - it[1][0]).max(0.0);
    let shared = area(&[0, 1].map(|n| [a[n][0].max(b[n][0]), a[n][1].min(b[n][1])]));
    shared / (area(a) + area(b) - shared)
}

fn suppress(c: &Call<'_>) -> Result<Tensor> {
    let (of_boxes, of_scores) = (c.x(0)?.shape(), c.x(1)?.shape());
    let fits = matches!((&of_boxes[..], &of_scores[..]), ([n, count, 4], [m, _, scored]) if n == m && count == scored);
    ensure!(fits, Shape, "the boxes {of_boxes} do not fit the scores {of_scores}");
    let (most, limit) =
        (c.number::<i64>(2)?.unwrap_or(0).max(0) as usize, c.number::<f32>(3)?.unwrap_or(0.0));
    let (least, classes, count) = (c.number::<f64>(4)?, of_scores[1], of_scores[2]);
    let rectangle = |it: &[f64]| {
        [0, 1].map(|n| match [it[n] as f32, it[n + 2] as f32] {
            [centre, size] if c.flag("center_point_box") => {
                [centre - size / 2.0, centre + size / 2.0]
            }
            [a, b] => [a.min(b), a.max(b)],
        })
    };
    let (boxes, mut selected) =
        (c.reals(0)?.chunks(4).map(rectangle).collect::<Vec<_>>(), Vec::new());
    for (n, scores) in c.reals(1)?.chunks(count.max(1)).enumerate() {
        let (boxes, mut kept) = (&boxes[n / classes * count..], Vec::<usize>::new());
        let mut order: Vec<_> =
            (0..count).filter(|&it| least.is_none_or(|least| scores[it] > least)).collect();
        order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        for next in order {
            if kept.len() < most
                && !kept.iter().any(|&it| overlap(&boxes[it], &boxes[next]) > limit)
            {
                kept.push(next);
            }
        }
        selected.extend(kept.into_iter().flat_map(|it| [n / classes, n % classes, it]));
    }
    constant(c.rt, DType::I64, &[selected.len() / 3, 3], selected)
}

/// A mean of bilinear samples is a product with one matrix for each axis.
fn roi_align(c: &Call<'_>) -> Result<Tensor> {
    let (x, regions, images) = (c.x(0)?, c.reals(1)?, c.ints(2)?);
    ensure_rank(&x, 4)?;
    ensure!(
        regions.len() == 4 * images.len(),
        Shape,
        "it needs four numbers and an image for each region"
    );
    let size = |name| c.list(name).map_or(Ok(1), |_| c.count(name));
    let (height, width) = (size("output_height")?, size("output_width")?);
    let y = c.rt.zeros([images.len(), x.dim(1)?, height, width], x.dtype())?;
    for (n, (region, image)) in regions.chunks(4).zip(images).enumerate().filter(|_| !y.is_empty())
    {
        let (part, down) = weights(c, &x.at(image)?, 1, [region[1], region[3]], height)?;
        let (part, across) = weights(c, &part, 2, [region[0], region[2]], width)?;
        down.out(&y.at(n)?).matmul(&part.matmul(&across.t()?)?)?;
    }
    Ok(y)
}

/// The part of `x` that a stretch of one axis touches, and its weights for each of `bins` outputs.
fn weights(
    c: &Call<'_>,
    x: &Tensor,
    axis: i64,
    ends: [f64; 2],
    bins: usize,
) -> Result<(Tensor, Tensor)> {
    let default = if c.node.version < 16 { "output_half_pixel" } else { "half_pixel" };
    let (is_centred, extent) =
        (c.text("coordinate_transformation_mode", default) == "half_pixel", x.dim(axis)?);
    let [start, end] =
        ends.map(|it| it * c.float("spatial_scale", 1.0) - if is_centred { 0.5 } else { 0.0 });
    let bin = if is_centred { end - start } else { (end - start).max(1.0) } / bins as f64;
    let samples = if c.int("sampling_ratio", 0) > 0 {
        c.int("sampling_ratio", 0) as f64
    } else {
        bin.ceil().max(0.0)
    };
    ensure!(
        samples.max(1.0) * bins as f64 <= MOST_SAMPLES && extent > 0,
        Unsupported,
        "a region may have {MOST_SAMPLES} samples an axis"
    );
    let within = |place: f64| place.clamp(0.0, (extent - 1) as f64);
    let reach = [start, start + bin * bins as f64].map(|it| within(it) as usize);
    let (first, last) = (reach[0].min(reach[1]), (reach[0].max(reach[1]) + 1).min(extent - 1));
    let (len, each) = (last + 1 - first, samples as usize);
    let mut weights = vec![0.0; bins * len];
    for n in 0..bins * each {
        let place = start + (n as f64 + 0.5) * bin / samples;
        if (-1.0..=extent as f64).contains(&place) {
            let (row, place) =
                (&mut weights[n / each * len..][..len], within(place) - first as f64);
            row[(place as usize).min(len - 1)] += (1.0 - place.fract()) / samples;
            row[(place as usize + 1).min(len - 1)] += place.fract() / samples;
        }
    }
    Ok((x.narrow(axis, first, len)?, constant(c.rt, x.dtype(), &[bins, len], weights)?))
}
