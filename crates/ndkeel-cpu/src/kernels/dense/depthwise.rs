//! The usual depthwise convolution: 3×3, in float32, on contiguous lines. It gives the same bits as
//! the general stencil, which takes every other case.
#![allow(unsafe_code)]

use ndkeel_core::Result;

use super::filters::Filters;
use super::images::Images;
use super::matrix::Matrix;
use super::micro::{Convolve, Plane};
use super::windows::Windows;
use crate::kernels::kernel::{Kernel, Needs, Parts, Phase};
use crate::memory::scratch::Scratch;

/// The output lines of a part. The kernel walks down them for each vector of columns, so they
/// should stay in L1.
const PART_LINES: usize = 28;

pub(super) struct Depthwise {
    images: Images,
    weights: Matrix,
    bias: Option<Matrix>,
    convolve: Convolve,
}

impl Depthwise {
    pub(super) fn new(images: &Images, filters: &Filters) -> Option<Self> {
        let Images { routines, planes, ref output, windows, .. } = *images;
        let Windows { kernel, stride, dilation, input_steps, .. } = windows;
        let (weights, bias) = (filters.in_place?, filters.bias);
        let convolve = *routines.depthwise?.get(stride[0] - 1)?;
        let usual = [kernel, dilation] == [[3; 2], [1; 2]] && stride[0] == stride[1];
        let native = [planes, weights].iter().all(|matrix| matrix.dtype == routines.dtype);
        let suits = usual && native && input_steps[1] == 1 && output.matrix.column == 1;
        suits.then(|| Self { images: images.clone(), weights, bias, convolve })
    }

    fn bands(&self) -> usize {
        self.images.windows.output[0].div_ceil(PART_LINES)
    }
}

impl Kernel for Depthwise {
    fn needs(&self) -> Needs {
        Needs { scratch: self.images.output.room(self.images.routines, [0; 2]), ..Needs::default() }
    }

    fn phase(&self, _: usize) -> Phase {
        let Images { count, channels, windows, .. } = self.images;
        let planes = count * channels[1];
        Phase {
            parts: planes * self.bands(),
            cost: planes as f32 * (30.0 + 0.4 * windows.pixels() as f32),
        }
    }

    fn run(&self, _: usize, parts: Parts<'_>, mut scratch: Scratch<'_>) -> Result<()> {
        let parts = parts.range();
        let Images { ref windows, ref output, channels: [inputs, outputs], .. } = self.images;
        let ([height, width], bands, source) = (windows.output, self.bands(), self.images.source());
        let (pitch, copies) =
            (output.lines.map_or(width as isize, |lines| lines.1), outputs / inputs);
        for part in parts {
            let (image, channel, band) =
                (part / bands / outputs, part / bands % outputs, part % bands);
            let lines = band * PART_LINES..height.min((band + 1) * PART_LINES);
            let tile = self.images.tile(
                image,
                channel..channel + 1,
                lines.start * width..lines.end * width,
            );
            let plane = Plane {
                windows,
                input: self.images.planes(image, channel / copies).start,
                weights: self.weights.at(channel, 0),
                bias: self.bias.map(|bias| bias.at(channel, 0)),
                lines,
                to: Matrix { row: pitch, ..output.matrix.shifted(tile.offset).at(channel, 0) },
            };
            // SAFETY: these lines of one plane are this part's alone.
            unsafe {
                (self.convolve)(&plane, source);
                output.follow_up(&tile, &mut scratch)?;
            }
        }
        Ok(())
    }
}
