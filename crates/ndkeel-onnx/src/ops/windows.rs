//! Convolutions and pools.

use ndkeel::{DType, Dim, Dims, Keep, Sliding, Tensor};
use ndkeel_core::{Result, ensure};

use super::operator::{Operator, many, one};
use super::steps::{
    along, cast, count, ensure_rank, joined, padded, product, spatial, wide, widely,
};
use crate::call::Call;

/// The attributes of a window, and some more.
macro_rules! window {
    ($more:literal) => {
        concat!(
            "I:kernel_shape,strides,pads,dilations s:auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER ",
            $more
        )
    };
}

pub(super) const CONV: &str = window!("i:group");

#[rustfmt::skip]
pub(super) static ALL: &[Operator] = &[
    one("Conv", CONV, |c| conv(c, &c.x(0)?, &c.x(1)?, c.optional(2)?.as_ref())),
    one("ConvTranspose", window!("i:group I:output_padding,output_shape"), conv_transpose),
    many("CausalConvWithState", "i:dilation s:activation=none|silu|swish", causal_conv),
    many("MaxPool", window!("i:ceil_mode,storage_order"), max_pool),
    one("AveragePool", window!("i:ceil_mode,count_include_pad"), |c| {
        // The standard's cases and ONNX Runtime disagree on whether what hangs over counts here.
        let is_disputed = c.flag("ceil_mode") && c.flag("count_include_pad") && c.counts("dilations")?.iter().any(|&it| it > 1);
        ensure!(!is_disputed, Unsupported, "it has dilations, ceil_mode and count_include_pad together");
        let (x, kernel, sliding) = pooled(c)?;
        x.avg_pool(&kernel, &sliding, c.flag("count_include_pad"))
    }),
    one("LpPool", window!("i:ceil_mode,p"), |c| {
        let (_, kernel, sliding) = pooled(c)?;
        widely(c, |x| x.lp_pool(&kernel, &sliding, c.int("p", 2) as f64))
    }),
    one("GlobalAveragePool", "", |c| c.x(0).and_then(|x| x.mean(Keep(&spatial(&x)[..])))),
    one("GlobalMaxPool", "", |c| c.x(0).and_then(|x| x.max(Keep(&spatial(&x)[..])))),
    one("GlobalLpPool", "i:p", |c| c.x(0).and_then(|x| x.vector_norm(Keep(&spatial(&x)[..]), c.int("p", 2) as f64))),
    one("MaxUnpool", "I:kernel_shape,strides,pads", max_unpool),
    one("Col2Im", "I:strides,pads,dilations", col2im),
];

/// A window's attributes, with an entry for each axis.
struct Window {
    strides: Vec<usize>,
    dilations: Vec<usize>,
    /// How far each reaches.
    spans: Vec<Dim>,
    before: Vec<usize>,
    after: Vec<usize>,
}

impl Window {
    fn new(c: &Call<'_>, kernel: &[usize]) -> Result<Self> {
        let list = |name, len, default| {
            let list = c.counts(name)?;
            ensure!(list.is_empty() || list.len() == len, Shape, "{name} must have {len} numbers");
            Ok(if list.is_empty() { vec![default; len] } else { list })
        };
        let (count, stated) = (kernel.len(), c.counts("kernel_shape")?);
        ensure!(
            stated.is_empty() || stated == kernel,
            Shape,
            "its filters are {kernel:?}, not {stated:?}"
        );
        let (strides, dilations, mut before) =
            (list("strides", count, 1)?, list("dilations", count, 1)?, list("pads", 2 * count, 0)?);
        let spans = kernel
            .iter()
            .zip(&dilations)
            .map(|(&taps, &apart)| (Dim::from(taps) - 1) * apart + 1)
            .collect();
        Ok(Self { after: before.split_off(count), strides, dilations, spans, before })
    }

    /// Shares some padding between the ends of an axis.
    fn share(&mut self, c: &Call<'_>, n: usize, total: usize) {
        self.before[n] =
            if c.text("auto_pad", "") == "SAME_UPPER" { total / 2 } else { total.div_ceil(2) };
        self.after[n] = total - self.before[n];
    }

    fn sliding(self, c: &Call<'_>) -> Result<Sliding> {
        let groups = c.list("group").map_or(Ok(1), |_| c.count("group"))?;
        let sliding = Sliding::new().stride(self.strides).dilation(self.dilations).groups(groups);
        let is_explicit = c.text("auto_pad", "NOTSET") == "NOTSET";
        Ok(sliding
            .uneven_padding(self.before, self.after)
            .ceil_mode(c.flag("ceil_mode") && is_explicit))
    }
}

fn is_same(c: &Call<'_>) -> bool {
    c.text("auto_pad", "").starts_with("SAME")
}

fn slide(c: &Call<'_>, x: &Tensor, kernel: &[usize]) -> Result<Sliding> {
    let mut window = Window::new(c, kernel)?;
    ensure_rank(x, kernel.len() + 2)?;
    for (n, extent) in x.extents()[2..].iter().enumerate() {
        let (stride, span) = (window.strides[n], window.spans[n].clone());
        if is_same(c) {
            let total = c.assume.fix(&((extent - 1) / stride * stride + &span - extent));
            window.share(c, n, total.max(0) as usize);
        }
        // It fits for these inputs or it does not, and asking bounds the extent from below.
        c.assume.at_most(span, extent + window.before[n] + window.after[n])?;
    }
    window.sliding(c)
}

fn kernel(weight: &Tensor) -> Result<Vec<usize>> {
    spatial(weight).into_iter().map(|axis| weight.dim(axis)).collect()
}

pub(super) fn conv(
    c: &Call<'_>,
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    // The kernels read a transposed image far slower than a copy makes it dense.
    x.contiguous()?.conv(weight, bias, &slide(c, x, &kernel(weight)?)?)
}

/// What each window of a convolution meets, as `[n, ..., taps · c]`.
pub(super) fn patches(c: &Call<'_>, x: &Tensor, weight: &Tensor, fill: &Tensor) -> Result<Tensor> {
    let kernel = kernel(weight)?;
    x.patches(&kernel, &slide(c, x, &kernel)?, fill)
}

fn conv_transpose(c: &Call<'_>) -> Result<Tensor> {
    let (x, weight, wanted) = (c.x(0)?, c.x(1)?, c.counts("output_shape")?);
    let (mut window, mut extra) = (Window::new(c, &kernel(&weight)?)?, c.counts("output_padding")?);
    let count = window.spans.len();
    ensure_rank(&x, count + 2)?;
    ensure!([0, count].contains(&extra.len()), Shape, "output_padding must have {count} numbers");
    ensure!(
        [0, count, count + 2].contains(&wanted.len()),
        Shape,
        "output_shape must have {count} numbers"
    );
    extra.resize(count, 0);
    for (n, extent) in
        x.extents()[2..].iter().enumerate().filter(|_| is_same(c) || !wanted.is_empty())
    {
        let wanted = wanted
            .iter()
            .rev()
            .nth(count - 1 - n)
            .map_or(extent * window.strides[n], |&it| it.into());
        let total = c
            .assume
            .fix(&((extent - 1) * window.strides[n] + &window.spans[n] + extra[n] - wanted));
        window.share(c, n, total.max(0) as usize);
        extra[n] = extra[n].saturating_add(total.min(0).unsigned_abs() as usize);
    }
    x.conv_transpose(&weight, c.optional(2)?.as_ref(), &window.sliding(c)?, &extra)
}

fn causal_conv(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let (x, weight) = (c.x(0)?, c.x(1)?);
    ensure_rank(&x, 3)?;
    let dilation = c.list("dilation").map_or(Ok(1), |_| c.count("dilation"))?;
    let kept = (weight.extent(2)? - 1) * dilation;
    let whole = match c.optional(3)? {
        Some(past) => Tensor::concat(&[&past, &x], 2)?,
        None => padded(c, &x, 2, [kept.clone(), 0.into()], 0)?,
    };
    if x.extent(2)? == 0.into() {
        return Ok(vec![x, whole]);
    }
    let (bias, sliding) = (
        c.optional(2)?.map(wide).transpose()?,
        Sliding::new().dilation([dilation]).groups(x.dim(1)?),
    );
    let y = wide(whole.clone())?.conv(&weight, bias.as_ref(), &sliding)?;
    let y = if c.text("activation", "none") == "none" { y } else { y.silu()? };
    Ok(vec![cast(y, x.dtype())?, whole.narrow(2, x.extent(2)?, kept)?])
}

fn pooled(c: &Call<'_>) -> Result<(Tensor, Vec<usize>, Sliding)> {
    let (x, kernel) = (c.x(0)?, c.counts("kernel_shape")?);
    slide(c, &x, &kernel).map(|sliding| (x, kernel, sliding))
}

fn max_pool(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let (x, kernel, sliding) = pooled(c)?;
    let mut outputs = vec![x.max_pool(&kernel, &sliding)?];
    if c.gives(1) {
        let (extents, mut indices) = (x.extents(), x.max_pool_indices(&kernel, &sliding)?);
        let len = product(&extents[2..]);
        if c.flag("storage_order") {
            let by_columns =
                count(c, &len)?.reshape(extents[2..].iter().rev().cloned().collect::<Dims>())?;
            let order: Vec<_> = (0..kernel.len() as i64).rev().collect();
            indices = by_columns.permute_dims(order)?.reshape([-1])?.take(&indices, 0)?;
        }
        let planes = (count(c, product(&extents[..2]))? * len)?;
        outputs.push(
            (indices + planes.reshape(joined(&[&extents[..2], &vec![1.into(); kernel.len()]]))?)?,
        );
    }
    Ok(outputs)
}

fn max_unpool(c: &Call<'_>) -> Result<Tensor> {
    let (x, window) = (c.x(0)?, Window::new(c, &c.counts("kernel_shape")?)?);
    ensure_rank(&x, window.spans.len() + 2)?;
    let mut shape = x.extents();
    for (n, extent) in shape[2..].iter_mut().enumerate() {
        *extent = (&*extent - 1) * window.strides[n] + &window.spans[n]
            - window.before[n]
            - window.after[n];
    }
    let shape = if c.has(2) { c.dims(2)?.into() } else { shape };
    let zeros = c.rt.zeros((shape.product(),), x.dtype())?;
    zeros.put_along_axis(&c.x(1)?.reshape([-1])?, x.reshape([-1])?, 0)?.reshape(shape)
}

fn col2im(c: &Call<'_>) -> Result<Tensor> {
    let (x, image) = (c.x(0)?, c.dims(1)?);
    let kernel: Vec<_> = c.ints(2)?.into_iter().map(|it| it.max(0) as usize).collect();
    let (window, rank) = (Window::new(c, &kernel)?, kernel.len());
    ensure!(image.len() == rank && x.rank() == 3, Shape, "its shapes differ in rank");
    // Where each tap of each window lies in the padded image.
    let (mut places, mut shape) =
        (c.rt.zeros([], DType::I64)?, Dims::from([x.extent(0)?, (-1).into()]));
    for (n, extent) in image.iter().enumerate() {
        let extent = extent + window.before[n] + window.after[n];
        let starts =
            (count(c, (&extent - &window.spans[n]) / window.strides[n] + 1)? * window.strides[n])?;
        let taps = (count(c, kernel[n])? * window.dilations[n])?;
        places = ((places * &extent)?
            + (along(&taps, n, 2 * rank)? + along(&starts, rank + n, 2 * rank)?)?)?;
        shape.push(extent);
    }
    let columns = x.reshape((-1, places.extents().product()))?;
    let zeros = c.rt.zeros((columns.extent(0)?, product(&shape[2..])), x.dtype())?;
    let whole = zeros.index_add(&places.reshape([-1])?, columns, 1)?.reshape(shape)?;
    (0..rank).try_fold(whole, |y, n| y.narrow(n as i64 + 2, window.before[n], &image[n]))
}
