//! The rules of convolutions and pools. What one tap of a window sees is a strided view of the padded
//! image, so its gradient is added to such a view.

use ndkeel::{Conv, Dim, Dims, Result, Tensor, ops::Window};

use super::{Call, Gradients, winograd};
use crate::shapes::{dims, widened};

/// About the bytes of patches that a weight's gradient gathers at a time, so that they stay in cache.
const PATCH_BYTES: i64 = 8 << 20;

pub(super) const CHANNELS_LAST: [i64; 4] = [0, 2, 3, 1];

/// The taps of a window over images whose two axes start at `axis`.
struct Taps {
    window: Window,
    axis: i64,
    input: [Dim; 2],
    output: [Dim; 2],
}

impl Taps {
    fn new(call: &Call<'_>, window: Window, axis: i64) -> Result<Self> {
        let size = |image: &Tensor| Ok::<_, ndkeel::Error>([image.extent(2)?, image.extent(3)?]);
        Ok(Self { window, axis, input: size(&call.inputs[0])?, output: size(call.g)? })
    }

    fn all(&self) -> impl Iterator<Item = [usize; 2]> + use<> {
        let [height, width] = self.window.kernel();
        (0..height * width).map(move |tap| [tap / width, tap % width])
    }

    fn pad(&self, x: &Tensor, value: f64) -> Result<Tensor> {
        let (mut widths, [down, across]) = ([[0; 2]; 4], self.window.padding());
        widths[self.axis as usize..][..2].copy_from_slice(&[[down; 2], [across; 2]]);
        x.pad(&widths, value)
    }

    /// What a tap sees of a padded image.
    fn view(&self, padded: &Tensor, tap: [usize; 2]) -> Result<Tensor> {
        (0..2).try_fold(padded.clone(), |x, n| {
            let (axis, stride) = (self.axis + n as i64, self.window.stride()[n] as i64);
            let reach = (&self.output[n] - 1) * stride + 1;
            x.narrow(axis, tap[n] * self.window.dilation()[n], reach)?
                .slice(axis, None, None, stride)
        })
    }

    /// The gradient of an image like `x`, given that of what each tap sees.
    fn scatter(
        &self,
        x: &Tensor,
        mut of_tap: impl FnMut(usize, [usize; 2]) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (mut shape, padding) = (x.extents(), self.window.padding());
        (0..2).for_each(|n| shape[self.axis as usize + n] = &self.input[n] + 2 * padding[n]);
        let sums = x.runtime().zeros(shape, x.dtype().compute())?;
        for (number, tap) in self.all().enumerate() {
            self.view(&sums, tap)?.in_place().add(of_tap(number, tap)?)?;
        }
        (0..2).try_fold(sums, |x, n| x.narrow(self.axis + n as i64, padding[n], &self.input[n]))
    }
}

pub(super) fn avg_pool(call: &Call<'_>, window: Window) -> Result<Gradients> {
    let share = (widened(call.g)? / window.kernel().iter().product::<usize>())?;
    call.each([&|| Taps::new(call, window, 2)?.scatter(&call.inputs[0], |_, _| Ok(share.clone()))])
}

/// A window's gradient goes to the first of its greatest elements.
pub(super) fn max_pool(call: &Call<'_>, window: Window) -> Result<Gradients> {
    let (taps, mut unclaimed) = (Taps::new(call, window, 2)?, widened(call.g)?);
    // NaN equals nothing, so it marks the padding, and a real one stands as the greatest.
    let ordered = |x: &Tensor| x.isnan()?.select(f64::INFINITY, x);
    let (x, y) = (taps.pad(&ordered(&call.inputs[0])?, f64::NAN)?, ordered(call.y)?);
    let gradient = taps.scatter(&call.inputs[0], |_, tap| {
        let is_greatest = taps.view(&x, tap)?.equal(&y)?;
        let claimed = is_greatest.select(&unclaimed, 0)?;
        unclaimed = is_greatest.select(0, &unclaimed)?;
        Ok(claimed)
    });
    Ok(vec![Some(gradient?)])
}

pub(super) fn conv(call: &Call<'_>, window: Window, groups: usize) -> Result<Gradients> {
    let (x, weight, g) = (&call.inputs[0], &call.inputs[1], call.g);
    let conv = Convolution {
        taps: Taps::new(call, window, 1)?,
        groups: groups.into(),
        channels: [weight.extent(1)?, weight.extent(0)? / groups as i64],
        count: window.kernel().iter().product::<usize>().into(),
    };
    let of_x = || conv.of_input(x, weight, g);
    let of_weight = || {
        let quick = if groups == 1 { winograd::of_filters(x, g, window)? } else { None };
        quick.map_or_else(|| conv.of_weight(x, g), Ok)?.reshape(weight.extents())
    };
    call.each([&of_x, &of_weight, &|| widened(g)?.sum([0, 2, 3])])
}

struct Convolution {
    /// Over images with their channels last.
    taps: Taps,
    groups: Dim,
    /// The inputs and the outputs of a group.
    channels: [Dim; 2],
    /// Of the taps.
    count: Dim,
}

impl Convolution {
    /// For each group, a row for each filter and a column for each pixel of each image.
    fn by_filter(&self, g: &Tensor) -> Result<Tensor> {
        let pixels = g.extent(0)? * &self.taps.output[0] * &self.taps.output[1];
        g.transpose(0, 1)?.reshape((&self.groups, &self.channels[1], pixels))
    }

    fn of_input(&self, x: &Tensor, weight: &Tensor, g: &Tensor) -> Result<Tensor> {
        let Self { taps, groups, channels: [inputs, outputs], count } = self;
        let (window, [height, width]) = (taps.window, taps.window.kernel().map(Dim::from));
        let weight = weight.reshape(dims([groups, outputs, inputs, &height, &width]))?;
        let margin = |n: usize| {
            ((window.kernel()[n] - 1) * window.dilation()[n]).checked_sub(window.padding()[n])
        };
        if let ([1, 1], Some(down), Some(across)) = (window.stride(), margin(0), margin(1)) {
            // It is a convolution too, by the same filters turned about.
            let turned = weight.transpose(1, 2)?.flip([3, 4])?.copy()?;
            let turned = turned.reshape(dims([&(groups * inputs), outputs, &height, &width]))?;
            let conv = Conv::new().padding([down, across]).dilation(window.dilation());
            return g.conv2d(&turned, None, conv.groups(weight.dim(0)?));
        }
        let by_tap = weight.permute_dims([0, 1, 3, 4, 2])?.astype(g.dtype())?;
        let by_tap = by_tap.reshape((groups, outputs, count * inputs))?;
        let patches = widened(&self.by_filter(g)?.t()?.matmul(&by_tap)?)?;
        let ([down, across], images) = (&taps.output, x.extent(0)?);
        let patches = patches.reshape(dims([groups, &images, down, across, count, inputs]))?;
        let patches = patches.permute_dims([1, 2, 3, 4, 0, 5])?;
        let patches = patches.reshape(dims([&images, down, across, count, &(groups * inputs)]))?;
        let of_tap = |number: usize, _| patches.narrow(3, number, 1)?.squeeze(3);
        taps.scatter(&x.permute_dims(CHANNELS_LAST)?, of_tap)?.permute_dims([0, 3, 1, 2])
    }

    /// As `[groups, outputs, inputs, taps]`.
    fn of_weight(&self, x: &Tensor, g: &Tensor) -> Result<Tensor> {
        let Self { taps, groups, channels: [inputs, outputs], count } = self;
        let (rt, images, [down, across]) = (x.runtime(), x.extent(0)?, &taps.output);
        let dtype = g.dtype().compute();
        let bytes = |elements: Dim| elements.bounds().1.saturating_mul(dtype.size() as i64).max(1);
        let filters = groups * outputs * count * inputs;
        // Adding to the sums must stay a small part of each turn.
        let fitting =
            PATCH_BYTES.max(4 * bytes(filters)) / bytes(down * across * count * groups * inputs);
        let turns: Vec<[Dim; 2]> = match images.fixed() {
            Some(all) => {
                let each = fitting.max(1);
                (0..all)
                    .step_by(each as usize)
                    .map(|it| [it.into(), each.min(all - it).into()])
                    .collect()
            }
            None => vec![[0.into(), images]],
        };
        let mut sums = rt.zeros((groups, outputs, count * inputs), dtype)?;
        let mut buffer = None;
        for [first, images] in turns {
            let own = |all: &Tensor| widened(&all.narrow(0, &first, &images)?);
            let padded = taps.pad(&own(x)?.permute_dims(CHANNELS_LAST)?, 0.0)?;
            // One buffer serves every turn, which also keeps the turns in order.
            let shape: Dims = dims([&images, down, across, groups, count, inputs]);
            let all = buffer.take().map_or_else(|| rt.zeros(shape, dtype), Ok)?;
            let patches = buffer.insert(all).narrow(0, 0, &images)?;
            for (number, tap) in taps.all().enumerate() {
                let seen = taps
                    .view(&padded, tap)?
                    .reshape(dims([&images, down, across, groups, inputs]))?;
                patches.narrow(4, number, 1)?.squeeze(4)?.assign(seen)?;
            }
            let patches = patches.reshape((&images * down * across, groups, count * inputs))?;
            sums = (self.by_filter(&own(g)?)?.matmul(&patches.transpose(0, 1)?)? + sums)?;
        }
        sums.reshape(dims([groups, outputs, count, inputs]))?.t()
    }
}
