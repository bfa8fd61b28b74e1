//! Convolutions in one to three dimensions and their transposes, all on the 2-d kernel.

use ndkeel_core::{Dim, Dims, Result, ensure};

use super::sliding::{Axis, Sliding, evened, padded, setting};
use super::steps::{derived, spliced, total};
use crate::{Conv, Tensor};

impl Tensor {
    /// Correlates `[n, c, ...]` with filters `[out, c / groups, ...]` over one to three axes.
    #[doc(alias = "conv1d", alias = "conv3d")]
    pub fn conv(&self, weight: &Self, bias: Option<&Self>, sliding: &Sliding) -> Result<Self> {
        convolve(self, weight, bias, &axes(self, weight, sliding)?, sliding.groups)
    }

    /// What each window over `[n, c, ...]` meets, as `[n, ..., taps · c]`, with `fill` as the padding.
    /// A convolution is the product of these with its filters.
    #[doc(alias = "im2col", alias = "unfold")]
    #[doc(hidden)]
    pub fn patches(
        &self,
        kernel: &[usize],
        sliding: &Sliding,
        fill: impl crate::Operand,
    ) -> Result<Self> {
        let (axes, rank) = (sliding.axes(self, kernel)?, self.rank() as i64);
        let pixels =
            self.permute_dims([0].into_iter().chain(2..rank).chain([1]).collect::<Vec<_>>())?;
        axes.iter().enumerate().rev().try_fold(pixels, |x, (n, axis)| {
            match &axis.taps(&x, n as i64 + 1, &fill)?[..] {
                [tap] if n > 0 => Ok(tap.clone()),
                taps => Self::concat(taps, -1),
            }
        })
    }

    /// The transpose of [`conv`](Self::conv), with filters `[c, out / groups, ...]`. The padding is
    /// cut from the result, and `output_padding` lengthens its end.
    pub fn conv_transpose(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        sliding: &Sliding,
        output_padding: &[usize],
    ) -> Result<Self> {
        // The outputs at one remainder by the stride meet the same taps. So each remainder is a
        // filter of a plain convolution, which multiplies no zeros, and the results interleave.
        let (axes, groups) = (axes(self, weight, sliding)?, sliding.groups);
        let fits = groups > 0 && weight.dim(0)?.is_multiple_of(groups);
        ensure!(fits, Shape, "the channels do not match in {groups} groups");
        let filters = derived(weight, || phases(weight, &axes, groups))?;
        let channels = Dim::from(weight.dim(1)?) * groups;
        let repeats = axes.iter().fold(Dim::from(1), |product, it| product * it.stride);
        let repeat =
            |it: &Self| it.expand_dims(1)?.broadcast_to((&channels, &repeats))?.reshape([-1]);
        let bias = bias.map(|it| derived(it, || repeat(it))).transpose()?;

        let (mut plain, mut lengths) = (Vec::new(), Vec::new());
        for (n, axis) in axes.iter().enumerate() {
            let extra = setting("output_padding", output_padding, [n, axes.len()], 0)?;
            let (kernel, reach) = (axis.span().div_ceil(axis.stride), axis.span() + extra);
            let after = kernel.max(reach.saturating_sub(axis.after).div_ceil(axis.stride)) - 1;
            plain.push(Axis { kernel, before: kernel - 1, after, ..Axis::UNIT });
            lengths.push(
                (self.extent(n as i64 + 2)? - 1) * axis.stride + reach - axis.before - axis.after,
            );
        }
        let y = convolve(self, &filters, bias.as_ref(), &plain, groups)?;
        let split: Vec<_> =
            [channels].into_iter().chain(axes.iter().map(|it| it.stride.into())).collect();
        let count = axes.len() as i64;
        let order: Vec<_> =
            [0, 1].into_iter().chain((2..2 + count).flat_map(|n| [n + count, n])).collect();
        let mut shape = spliced(&y, 1, 2, &split[..1]);
        shape[2..]
            .iter_mut()
            .zip(&axes)
            .for_each(|(extent, axis)| *extent = &*extent * axis.stride);
        let whole = y.reshape(spliced(&y, 1, 2, &split))?.permute_dims(order)?.reshape(shape)?;
        (2..)
            .zip(axes)
            .zip(lengths)
            .try_fold(whole, |y, ((n, axis), len)| y.narrow(n, axis.before, len))
    }
}

fn axes(x: &Tensor, weight: &Tensor, sliding: &Sliding) -> Result<Vec<Axis>> {
    ensure!(weight.rank() == x.rank(), Shape, "{x:?} and its filters {weight:?} differ in rank");
    sliding.axes(x, &(2..x.rank() as i64).map(|n| weight.dim(n)).collect::<Result<Vec<_>>>()?)
}

fn convolve(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    axes: &[Axis],
    groups: usize,
) -> Result<Tensor> {
    match *axes {
        [across] => convolve(
            &x.expand_dims(2)?,
            &weight.expand_dims(2)?,
            bias,
            &[Axis::UNIT, across],
            groups,
        )?
        .squeeze(2),
        [down, across] => {
            let (x, padding) = evened(x, [down, across], 0.0)?;
            let conv = Conv::new().stride([down.stride, across.stride]).padding(padding);
            x.conv2d(weight, bias, conv.dilation([down.dilation, across.dilation]).groups(groups))
        }
        // The planes that one tap in depth meets are a batch of images.
        _ => total(axes[0].taps(x, 2, 0)?.iter().enumerate().map(|(n, tap)| {
            let planes = tap.transpose(1, 2)?;
            let batch = [planes.extent(0)?, planes.extent(1)?];
            let images = planes.reshape(spliced(&planes, 0, 2, &[&batch[0] * &batch[1]]))?;
            let y = convolve(
                &images,
                &weight.at((.., .., n))?,
                bias.filter(|_| n == 0),
                &axes[1..],
                groups,
            )?;
            y.reshape(spliced(&y, 0, 1, &batch))?.transpose(1, 2)
        })),
    }
}

/// Filters `[out · strides, c / groups, ...]`: for each output channel, one for each remainder.
fn phases(weight: &Tensor, axes: &[Axis], groups: usize) -> Result<Tensor> {
    let (mut w, inputs) = (weight.clone(), weight.dim(0)? / groups);
    let mut split = Dims::from([groups.into(), inputs.into(), weight.extent(1)?]);
    let mut joined = Dims::from([weight.extent(1)? * groups, inputs.into()]);
    for (n, axis) in (2..).zip(axes) {
        let (taps, at) = (axis.span().div_ceil(axis.stride), n as usize);
        let spread = padded(&w.expand_dims(n + 1)?, n + 1, [0, axis.dilation - 1], 0)?;
        let dilated =
            spread.reshape(spliced(&w, at, at + 1, &[(-1).into()]))?.narrow(n, 0, axis.span())?;
        w = padded(&dilated, n, [0, taps * axis.stride - axis.span()], 0)?;
        [taps, axis.stride].into_iter().for_each(|extent| split.push(extent.into()));
        joined[0] = &joined[0] * axis.stride;
        joined.push(taps.into());
    }
    let taps: Vec<_> = (0..axes.len() as i64).map(|n| 3 + 2 * n).collect();
    let order = [0, 2].into_iter().chain(taps.iter().map(|n| n + 1)).chain([1]).chain(taps.clone());
    w.reshape(split)?
        .flip(&taps[..])?
        .permute_dims(order.collect::<Vec<_>>())?
        .copy()?
        .reshape(joined)
}
