//! Convolution as a matrix product whose second factor is never built: filters are the rows,
//! pixels the columns, and a term is a channel and a tap.

use ndkeel_core::{Result, ensure};
use ndkeel_ops::Window;

use super::contraction::{Axis, Contraction, Image};
use super::last_step::LastStep;
use super::{in_parts, tiles};
use crate::kernels::chunks::{chunks, gathered_bytes};
use crate::lower::{Cuts, Lowering, Operand};
use crate::wgsl::Recipe;

/// Some of the output's rows and columns, and the part of the image that they see.
struct Band<'a> {
    window: Window,
    /// The last step's, as `[n, group, filter, h, w]`.
    last: &'a [Operand],
    /// As `[group, filter, channel, kh, kw]`.
    weight: &'a Operand,
    /// As `[n, group, channel, h, w]`.
    x: &'a Operand,
    /// The row and column of `x` under the first tap of the first window.
    corner: [isize; 2],
}

pub(in crate::kernels) fn conv2d(
    lowering: &mut Lowering<'_>,
    out: &Operand,
    inputs: &[Operand],
    (window, groups): (Window, usize),
) -> Result<()> {
    lowering.require(out.dtype())?;
    let taps = window.kernel()[0] * window.kernel()[1];
    ensure!(
        taps <= tiles::LONGEST,
        Unsupported,
        "a filter of {taps} taps is too large for one pass"
    );
    let (x, weight) = (inputs[0].unfold(1, groups)?, inputs[1].unfold(0, groups)?);
    let bias = inputs.get(2).map(|bias| bias.expand_dims(1)?.expand_dims(2)).transpose()?;
    let corner = window.padding().map(|padding| -(padding as isize));

    let whole = Band { window, last: &[out.unfold(1, groups)?], weight: &weight, x: &x, corner };
    let product = whole.contraction();
    let method = product.method(lowering);
    let seen = whole.reach(0, 1).saturating_mul(whole.reach(1, 1));
    let channels = product.longest(lowering, method).min(tiles::LONGEST) / taps;
    let parts = chunks(lowering, &[(&x, 2, seen), (&weight, 2, taps)], channels)?;
    in_parts(
        lowering,
        (out, [None, bias.as_ref()]),
        (&product, method),
        &parts,
        &mut |lowering, (_, last), it| {
            let LastStep { recipe, operands } = last;
            let last =
                operands.iter().map(|it| it.unfold(1, groups)).collect::<Result<Vec<_>>>()?;
            let (x, weight) =
                (x.narrow(2, it.start, it.len())?, weight.narrow(2, it.start, it.len())?);
            Band { window, last: &last, weight: &weight, x: &x, corner }.lower(lowering, recipe)
        },
    )
}

impl<'a> Band<'a> {
    /// The pixels that this many windows span, down or across.
    fn reach(&self, k: usize, windows: usize) -> usize {
        let window = self.window;
        (windows - 1) * window.stride()[k] + (window.kernel()[k] - 1) * window.dilation()[k] + 1
    }

    /// Halves the band until what crosses slabs is small enough to gather, image by image.
    fn lower(&self, lowering: &mut Lowering<'_>, recipe: &Recipe) -> Result<()> {
        let (out, room) = (&self.last[0], gathered_bytes(lowering));
        let fits = |operand: &Operand, from: usize| {
            let elements: usize = operand.shape()[from..].iter().product();
            operand.place().is_some() || elements * operand.dtype().size() <= room
        };
        let longer = (0..2).find(|k| out.shape()[3 + k] > 1);
        if let Some(k) = longer.filter(|_| !fits(self.x, 2) || !fits(out, 3)) {
            let extent = out.shape()[3 + k];
            for (start, len) in [(0, extent / 2), (extent / 2, extent - extent / 2)] {
                let last = self.last.iter().map(|operand| operand.narrow(3 + k, start, len));
                let mut corner = self.corner;
                corner[k] += (start * self.window.stride()[k]) as isize;
                self.cropped(lowering, recipe, &last.collect::<Result<Vec<_>>>()?, corner)?;
            }
            return Ok(());
        }

        let own = self.last.len();
        let operands: Vec<_> = self.last.iter().chain([self.weight, self.x]).cloned().collect();
        let axis_of = &|axis: usize, k: usize| match k.checked_sub(own) {
            None => Some(axis),
            Some(0) => axis.checked_sub(1),
            Some(_) => (axis < 2).then_some(axis),
        };
        let cuts = Cuts { outputs: 1, axes: 3, axis_of, complete: false };
        lowering.split(&operands, cuts, &mut |lowering, operands, _| {
            let [last @ .., weight, x] = operands else { unreachable!("the factors come last") };
            Band { last, weight, x, ..*self }.contraction().lower(lowering, None, (recipe, last))
        })
    }

    /// Lowers the outputs in `last` over just the pixels that they see.
    fn cropped(
        &self,
        lowering: &mut Lowering<'_>,
        recipe: &Recipe,
        last: &[Operand],
        mut corner: [isize; 2],
    ) -> Result<()> {
        let mut x = self.x.clone();
        for (k, corner) in corner.iter_mut().enumerate() {
            let inside = |place: isize| place.clamp(0, self.x.shape()[3 + k] as isize);
            let end = inside(*corner + self.reach(k, last[0].shape()[3 + k]) as isize);
            let start = inside(*corner);
            x = x.narrow(3 + k, start as usize, (end - start) as usize)?;
            *corner -= start;
        }
        Band { last, x: &x, corner, ..*self }.lower(lowering, recipe)
    }

    fn contraction(&self) -> Contraction<'a> {
        let Self { window, weight, x, corner, .. } = *self;
        let shape = self.last[0].shape();
        let plain = |extent, a, b| Axis { extent, strides: [a, b, 0, 0] };
        let spatial = |k: usize, extent, a, pixels: usize| {
            let mut strides = [a, x.stride(3 + k).wrapping_mul(pixels as isize), 0, 0];
            strides[2 + k] = pixels as isize;
            Axis { extent, strides }
        };
        let windows = [0, 1].map(|k| spatial(k, shape[3 + k], 0, window.stride()[k]));
        let taps = [0, 1]
            .map(|k| spatial(k, window.kernel()[k], weight.stride(3 + k), window.dilation()[k]));
        let images = [
            plain(shape[0], 0, x.stride(0)),
            plain(shape[1], weight.stride(0), x.stride(1)),
            plain(shape[2], weight.stride(1), 0),
        ];
        let channels = plain(x.shape()[2], weight.stride(2), x.stride(2));
        let offset =
            corner[0].wrapping_mul(x.stride(3)).wrapping_add(corner[1].wrapping_mul(x.stride(4)));
        Contraction {
            factors: [weight, x],
            outputs: images.into_iter().chain(windows).collect(),
            terms: [channels].into_iter().chain(taps).collect(),
            format: None,
            image: Some(Image {
                size: [x.shape()[3], x.shape()[4]],
                corner: [corner[0], corner[1], offset],
            }),
        }
    }
}
