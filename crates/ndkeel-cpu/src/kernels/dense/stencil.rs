//! Pools and depthwise convolutions: each output channel folds the windows of one input channel.

use ndkeel_core::Result;

use super::filters::Filters;
use super::images::Images;
use super::output::{Output, Pending};
use super::product::Sums;
use crate::kernels::kernel::{Kernel, Needs, Parts, Phase};
use crate::memory::grid::{COLUMNS, Cells, MATRICES, ROWS, Split};
use crate::memory::scratch::Scratch;
use crate::memory::tile::Tile;
use crate::memory::tiling::Target;
use crate::memory::walk::pieces;
use crate::micro::{Fold, Runs, STENCIL_CHANNELS};

/// The planes of a part: enough to repay the listing of their runs.
const PART_PLANES: usize = 64;

/// The pixels of a part, so that planes are read in streams that prefetchers can follow.
const PART_PIXELS: usize = 1024;

/// The most that is folded at a time.
const PIECE: [usize; 2] = [STENCIL_CHANNELS, PART_PIXELS];

pub(super) enum Kind {
    Max,
    Mean,
    Depthwise,
}

pub(super) struct Stencil {
    images: Images,
    kind: Kind,
    filters: Option<Filters>,
    output: Output,
}

impl Stencil {
    pub(super) fn new(images: Images, kind: Kind, out: Target<'_>) -> Self {
        let Images { count, channels, windows, .. } = images;
        let splits = [
            Split::every(count, PART_PLANES.div_ceil(channels[1])),
            Split::every(channels[1], PART_PLANES),
            Split::every(windows.pixels(), PART_PIXELS),
        ];
        // Consecutive parts have the same pixels, and so share a list of runs.
        let output = images.output(out, Cells::new(splits, [COLUMNS, MATRICES, ROWS]));
        Self { images, kind, filters: None, output }
    }

    pub(super) fn depthwise(images: Images, filters: Filters, out: Target<'_>) -> Self {
        Self { filters: Some(filters), ..Self::new(images, Kind::Depthwise, out) }
    }

    /// The extents of the table of [`Fold::Weighted`].
    fn table(&self) -> [usize; 2] {
        [self.filters.as_ref().map_or(0, |filters| filters.len() + 1), STENCIL_CHANNELS]
    }
}

impl Kernel for Stencil {
    fn needs(&self) -> Needs {
        let Images { routines, ref windows, .. } = self.images;
        let scratch = Runs::room(routines, windows)
            .saturating_add(routines.room(self.table()[0].saturating_mul(STENCIL_CHANNELS)))
            .saturating_add(self.output.room(routines, PIECE));
        Needs { scratch, ..self.filters.as_ref().map_or(Needs::default(), |it| it.needs(routines)) }
    }

    fn phase(&self, phase: usize) -> Phase {
        if let Some(filters) = self.filters.as_ref().filter(|filters| filters.copies_in(phase)) {
            return filters.copying();
        }
        let Images { routines, count, channels, windows, .. } = self.images;
        let vectors = (count * channels[1] * windows.pixels().div_ceil(routines.lanes)) as f32;
        let cost = vectors * (2.0 + windows.taps() as f32 / 2.0);
        Phase { parts: self.output.grid.parts(), cost }
    }

    fn run(&self, phase: usize, parts: Parts<'_>, mut scratch: Scratch<'_>) -> Result<()> {
        let Images { routines, ref windows, channels: [inputs, outputs], .. } = self.images;
        if let Some(filters) = self.filters.as_ref().filter(|filters| filters.copies_in(phase)) {
            filters.copy(routines, parts);
            return Ok(());
        }
        let (running, copies) = (parts.running(), outputs / inputs);
        let weights = self.filters.as_ref().map(|filters| filters.weights(routines, &parts));
        let biases = self.filters.as_ref().and_then(|filters| filters.biases(running));
        let mut table = routines.take(&mut scratch, self.table());
        table.copy_from(routines.level, Tile::zeros(routines.dtype, self.table()));
        let mut runs = Runs::new(routines, windows, &mut scratch);
        let mut writer = self.output.writer(routines, PIECE, scratch);
        for mut region in self.output.grid.regions(parts) {
            let [images, channels, mut rest] = region.places();
            while !rest.is_empty() {
                let wanted = rest.start..rest.end.min(rest.start + PART_PIXELS);
                let pixels =
                    rest.start..rest.start + runs.list(wanted, !matches!(self.kind, Kind::Max));
                for image in images.clone() {
                    let planes = self.images.planes(running, image);
                    for own in pieces(channels.clone(), STENCIL_CHANNELS) {
                        for (top, all) in [(0, biases), (1, weights)] {
                            let Some(all) = all else { continue };
                            let to = table.lend().part(top..self.table()[0], 0..own.len());
                            routines.read(all.some_rows(own.clone()).transposed(), to);
                        }
                        let fold = match self.kind {
                            Kind::Max => Fold::Max,
                            Kind::Mean => {
                                Fold::Mean(windows.kernel[0] as f64 * windows.kernel[1] as f64)
                            }
                            Kind::Depthwise => Fold::Weighted(table.view()),
                        };
                        let plane = |row| {
                            if copies == 1 { own.start + row } else { (own.start + row) / copies }
                        };
                        let mut sums =
                            Pending(&mut writer, region.piece(image, own.clone(), pixels.clone()));
                        runs.fold(
                            fold,
                            (planes, plane),
                            sums.room_for(0..own.len(), 0..pixels.len()),
                        );
                        sums.finish(0..own.len());
                    }
                }
                rest.start = pixels.end;
            }
        }
        Ok(())
    }
}
