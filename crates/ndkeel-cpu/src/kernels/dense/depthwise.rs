//! The usual depthwise convolution: 3×3, in float32, on contiguous lines. It gives the same bits as
//! the general stencil, which takes every other case.

use ndkeel_core::Result;

use super::filters::Filters;
use super::images::Images;
use super::output::Output;
use crate::kernels::kernel::{Kernel, Needs, Parts, Phase};
use crate::memory::grid::{COLUMNS, Cells, MATRICES, ROWS, Split};
use crate::memory::scratch::Scratch;
use crate::memory::tiling::Target;
use crate::memory::walk::pieces;

/// The output lines of a part. The kernel walks down them for each vector of columns, so they
/// should stay in L1.
const PART_LINES: usize = 28;

pub(super) struct Depthwise {
    images: Images,
    filters: Filters,
    output: Output,
}

impl Depthwise {
    pub(super) fn suits(images: &Images, filters: &Filters, out: &Target<'_>) -> bool {
        let Images { routines, source, ref windows, .. } = *images;
        let weights = filters.in_place.iter().chain(&filters.bias).map(|matrix| matrix.dtype());
        routines.has_depthwise(windows)
            && filters.in_place.is_some()
            && weights.chain([source.dtype()]).all(|dtype| dtype == routines.dtype)
            && out.merged_stride(2) == Some(1)
    }

    pub(super) fn new(images: Images, filters: Filters, out: Target<'_>) -> Self {
        let Images { count, channels, windows, .. } = images;
        let bands = Split::every(windows.pixels(), PART_LINES * windows.output[1]);
        let splits = [Split::every(count, 1), Split::every(channels[1], 1), bands];
        let output = images.output(out, Cells::new(splits, [MATRICES, ROWS, COLUMNS]));
        Self { images, filters, output }
    }
}

impl Kernel for Depthwise {
    fn needs(&self) -> Needs {
        Needs { scratch: self.output.room(self.images.routines, [0; 2]), ..Needs::default() }
    }

    fn phase(&self, _: usize) -> Phase {
        let Images { count, channels, windows, .. } = self.images;
        let cost = (count * channels[1]) as f32 * (30.0 + 0.4 * windows.pixels() as f32);
        Phase { parts: self.output.grid.parts(), cost }
    }

    fn run(&self, _: usize, parts: Parts<'_>, scratch: Scratch<'_>) -> Result<()> {
        let Images { routines, ref windows, channels: [inputs, outputs], .. } = self.images;
        let (running, width, copies) = (parts.running(), windows.output[1], outputs / inputs);
        let (weights, biases) =
            (self.filters.weights(routines, &parts), self.filters.biases(running));
        let mut writer = self.output.writer(routines, [0; 2], scratch);
        for mut region in self.output.grid.regions(parts) {
            let [images, channels, pixels] = region.places();
            let lines = pixels.start / width..pixels.end / width;
            for image in images {
                let planes = self.images.planes(running, image);
                for channel in channels.clone() {
                    let (plane, own) = (planes.layer(channel / copies), channel..channel + 1);
                    let filter = (
                        weights.some_rows(own.clone()),
                        biases.map(|it| it.some_rows(own.clone())),
                    );
                    for lines in pieces(lines.clone(), PART_LINES) {
                        let pixels = lines.start * width..lines.end * width;
                        let mut piece = region.piece(image, own.clone(), pixels);
                        let to = piece.whole().reshaped([lines.len(), width]);
                        routines.depthwise(windows, plane, filter, (to, lines.start));
                        writer.follow_up(&mut piece, 0..1);
                    }
                }
            }
        }
        Ok(())
    }
}
