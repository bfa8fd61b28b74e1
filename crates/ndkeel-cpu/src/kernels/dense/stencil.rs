//! Pools and depthwise convolutions: each output channel folds the windows of one input channel.
//!
//! The runs of a stretch of pixels are listed once and then applied to many channels.
#![allow(unsafe_code)]

use std::ops::Range;

use ndkeel_core::Result;

use super::filters::Filters;
use super::images::Images;
use super::matrix::Matrix;
use super::micro::{self, DEPTH_BLOCK, Fold, STENCIL_CHANNELS};
use super::windows::{Pixels, TapLoad};
use crate::kernels::kernel::{Kernel, Needs, Parts, Phase};
use crate::memory::scratch::Scratch;
use crate::memory::walk::pieces;

/// The runs listed at a time, unless one vector needs more. They take half of L1.
const LISTED_RUNS: usize = 640;

/// The planes of a part: enough to repay the listing of their runs.
const PART_PLANES: usize = 64;

/// The fewest pixels of a part, so that planes are read in streams that prefetchers can follow.
const PART_PIXELS: usize = 1024;

pub(super) enum Kind {
    Max,
    Mean,
    Depthwise(Filters),
}

pub(super) struct Stencil {
    images: Images,
    kind: Kind,
}

impl Stencil {
    pub(super) fn new(images: Images, kind: Kind) -> Self {
        Self { images, kind }
    }

    fn filters(&self) -> Option<&Filters> {
        if let Kind::Depthwise(filters) = &self.kind { Some(filters) } else { None }
    }

    /// The room in the list: a vector more always fits while it has fewer than [`LISTED_RUNS`].
    fn capacity(&self) -> usize {
        self.images.windows.most_runs(self.images.routines.lanes).saturating_add(LISTED_RUNS + 1)
    }

    /// The rows of the table of [`Fold::Weighted`].
    fn table_rows(&self) -> usize {
        self.filters().map_or(0, |filters| filters.len() + 1)
    }

    /// The sets of planes, and the stretches of pixels in each.
    fn counts(&self) -> [usize; 2] {
        let Images { count, channels, windows, .. } = self.images;
        [(count * channels[1]).div_ceil(PART_PLANES), windows.pixels().div_ceil(PART_PIXELS)]
    }

    /// Lists the runs of the first few of some pixels. Returns how many of each it took.
    fn list(&self, pixels: Range<usize>, runs: &mut [TapLoad]) -> (usize, usize) {
        let (windows, mut seen) = (&self.images.windows, Pixels::default());
        let (mut len, mut taken) = (0, 0);
        for vector in pieces(pixels, self.images.routines.lanes) {
            taken += vector.len();
            seen.place(windows, vector);
            let (first, mut in_block) = (len, 0);
            for down in seen.taps(windows, 0) {
                for across in seen.taps(windows, 1) {
                    let count = seen.runs(windows, [down, across], &mut runs[len..]);
                    (len, in_block) = (len + count, in_block + usize::from(count > 0));
                    if in_block == DEPTH_BLOCK && !matches!(self.kind, Kind::Max) {
                        (runs[len - 1].ends, in_block) = (TapLoad::ENDS_BLOCK, 0);
                    }
                }
            }
            if len == first {
                (runs[len], len) = (TapLoad::default(), len + 1);
            }
            runs[len - 1].ends = TapLoad::ENDS_VECTOR;
            if len >= LISTED_RUNS {
                break;
            }
        }
        (len, taken)
    }
}

impl Kernel for Stencil {
    fn needs(&self) -> Needs {
        let Images { routines, ref output, .. } = self.images;
        let scratch = Scratch::room::<TapLoad>(self.capacity())
            .saturating_add(routines.room(self.table_rows().saturating_mul(STENCIL_CHANNELS)))
            .saturating_add(output.room(routines, [STENCIL_CHANNELS, PART_PIXELS]));
        Needs {
            scratch,
            ..self.filters().map_or(Needs::default(), |filters| filters.needs(routines))
        }
    }

    fn phase(&self, phase: usize) -> Phase {
        self.filters().and_then(|filters| filters.copying(phase)).unwrap_or_else(|| {
            let Images { routines, count, channels, windows, .. } = self.images;
            let vectors = (count * channels[1] * windows.pixels().div_ceil(routines.lanes)) as f32;
            Phase {
                parts: self.counts().iter().product(),
                cost: vectors * (2.0 + windows.taps() as f32 / 2.0),
            }
        })
    }

    fn run(&self, phase: usize, parts: Parts<'_>, mut scratch: Scratch<'_>) -> Result<()> {
        let parts = parts.range();
        let Images {
            routines, ref windows, ref output, count, channels: [inputs, outputs], ..
        } = self.images;
        // SAFETY: the caller's promise.
        let get = |filters: &Filters| unsafe {
            filters.copy_or_get(routines, phase, parts.clone(), &scratch)
        };
        let filters = self.filters().map(get);
        if let Some(None) = filters {
            return Ok(());
        }
        let table = routines.take(&mut scratch, [self.table_rows(), STENCIL_CHANNELS]);
        // SAFETY: it has just been cut to this size.
        unsafe {
            table.start.write_bytes(0, self.table_rows() * STENCIL_CHANNELS * routines.dtype.size())
        };
        let fold = match self.kind {
            Kind::Max => Fold::Max,
            Kind::Mean => Fold::Mean(windows.kernel[0] as f64 * windows.kernel[1] as f64),
            Kind::Depthwise(_) => Fold::Weighted(table.start),
        };
        let runs = scratch.take::<TapLoad>(self.capacity());
        let stage = output.stage(routines, [STENCIL_CHANNELS, PART_PIXELS], &mut scratch);
        let (source, copies) = (self.images.source(), outputs / inputs);
        let sets = self.counts()[0];
        // Consecutive parts have the same pixels, and so share a list.
        for stretch in parts.start / sets..parts.end.div_ceil(sets) {
            let [first, end] = [parts.start, parts.end].map(|part| {
                (part.saturating_sub(stretch * sets).min(sets) * PART_PLANES).min(count * outputs)
            });
            let mut pixels =
                stretch * PART_PIXELS..windows.pixels().min((stretch + 1) * PART_PIXELS);
            while !pixels.is_empty() {
                let (len, taken) = self.list(pixels.clone(), runs);
                for image in first / outputs..end.div_ceil(outputs) {
                    let before = image * outputs;
                    let own = first.saturating_sub(before)..outputs.min(end - before);
                    for channels in pieces(own, STENCIL_CHANNELS) {
                        let tile = self.images.tile(
                            image,
                            channels.clone(),
                            pixels.start..pixels.start + taken,
                        );
                        let plane = |index: usize| {
                            let channel = (channels.start + index).min(channels.end - 1);
                            self.images
                                .planes(image, if copies == 1 { channel } else { channel / copies })
                                .start
                                .cast_const()
                        };
                        if let Some(Some((weights, bias))) = filters {
                            let own = |matrix: Matrix| matrix.at(channels.start, 0).transposed();
                            // SAFETY: the table has a row for the biases and for each tap.
                            unsafe {
                                routines.read(
                                    own(weights),
                                    [windows.taps(), channels.len()],
                                    table.at(1, 0),
                                );
                                bias.inspect(|&bias| {
                                    routines.read(own(bias), [1, channels.len()], table)
                                });
                            }
                        }
                        let stencil = micro::StencilCall {
                            fold,
                            channels: channels.len(),
                            planes: std::array::from_fn(plane),
                            runs: &runs[..len],
                            pixels: taken,
                            to: output.sums(&tile, stage),
                        };
                        // SAFETY: the runs see only the planes, and the tile is this part's alone.
                        unsafe {
                            (routines.stencil)(&stencil, source);
                            output.finish(
                                routines,
                                (&tile, stage),
                                0..channels.len(),
                                &mut scratch,
                            )?;
                        }
                    }
                }
                pixels.start += taken;
            }
        }
        Ok(())
    }
}
