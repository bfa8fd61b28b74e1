//! `conv2d` as an implicit product: filters times patches, which are gathered a block at a time.

use std::ops::Range;

use ndkeel_core::Result;

use super::depthwise::Depthwise;
use super::filters::Filters;
use super::images::Images;
use super::output::{Output, Pending};
use super::product::{Multiplier, Product, Right};
use super::sharing::{PACKING, REREADING, ROW_PREFERENCE, Sharing};
use super::stencil::Stencil;
use super::winograd::Winograd;
use crate::kernels::frozen::Frozen;
use crate::kernels::kernel::{Kernel, Needs, Parts, Phase, Slot};
use crate::memory::scratch::Scratch;
use crate::memory::tiling::Target;
use crate::micro::{Addend, PanelsMut};

/// With one input channel and at most this many filters a group, a product would have too few
/// rows to repay gathering its patches.
const DEPTHWISE_FILTERS: usize = 4;

/// Where the filters take no more than this, so does a block of patches. Both then stay in L1, which
/// counts most where few filters share the gathering.
const L1_SHARE: usize = 12 << 10;

/// Chooses the kernel for a convolution, by its shape alone.
pub(super) fn lower(
    images: Images,
    out: Target<'_>,
    (filters, frozen): (Filters, Option<Frozen<'_>>),
    groups: usize,
    slot: &mut Slot,
) -> Result<()> {
    let [inputs, outputs] = images.channels.map(|count| count / groups);
    if inputs == 1 && outputs <= DEPTHWISE_FILTERS {
        match Depthwise::suits(&images, &filters, &out) {
            true => slot.put(Depthwise::new(images, filters, out)),
            false => slot.put(Stencil::depthwise(images, filters, out)),
        }
    } else if groups == 1 && Winograd::suits(&images) {
        slot.put(Winograd::new(images, filters, frozen, out)?);
    } else {
        let mut sharing =
            Sharing::new(images.routines, [outputs, images.windows.pixels()], ROW_PREFERENCE);
        let fitting = L1_SHARE / (filters.len().max(1) * images.routines.dtype.size());
        if fitting >= outputs.max(images.routines.panel * 2) {
            sharing.largest[1] = sharing.largest[1].min(1 << fitting.ilog2());
        }
        let output = images.output(out, sharing.cells(images.routines, images.count * groups));
        slot.put(Conv { images, filters, groups, sharing, output });
    }
    Ok(())
}

struct Conv {
    images: Images,
    filters: Filters,
    groups: usize,
    sharing: Sharing,
    output: Output,
}

impl Conv {
    fn largest(&self) -> [usize; 3] {
        let [rows, columns] = self.sharing.largest;
        [rows, columns, self.filters.len()]
    }
}

impl Kernel for Conv {
    fn cost_of_a_cut(&self) -> f32 {
        self.sharing.cost_of_a_cut(self.filters.len(), [REREADING, PACKING])
    }

    fn needs(&self) -> Needs {
        let routines = self.images.routines;
        let scratch = Multiplier::room(routines, self.largest())
            + self.output.room(routines, self.sharing.largest);
        Needs { scratch, ..self.filters.needs(routines) }
    }

    fn phase(&self, phase: usize) -> Phase {
        if self.filters.copies_in(phase) {
            return self.filters.copying();
        }
        let Images { routines, windows, count, channels, .. } = self.images;
        let each = routines.cost([channels[1] / self.groups, windows.pixels(), self.filters.len()]);
        Phase { parts: self.output.grid.parts(), cost: (count * self.groups) as f32 * each }
    }

    fn run(&self, phase: usize, parts: Parts<'_>, mut scratch: Scratch<'_>) -> Result<()> {
        let Images { routines, ref windows, channels, source, steps, pixel_step, .. } = self.images;
        if self.filters.copies_in(phase) {
            self.filters.copy(routines, parts);
            return Ok(());
        }
        let (running, weights) = (parts.running(), self.filters.weights(routines, &parts));
        let mut multiplier = Multiplier::new(routines, self.largest(), &mut scratch);
        let mut writer = self.output.writer(routines, self.sharing.largest, scratch);
        let [inputs, outputs] = channels.map(|count| count / self.groups);
        // With one tap that sees every pixel, the patches are the image itself.
        let pointwise =
            [windows.kernel, windows.stride, windows.padding] == [[1; 2], [1; 2], [0; 2]];
        self.sharing.visit(&self.output.grid, parts, |piece, matrix, rows, pixels| {
            let (image, group) = (matrix / self.groups, matrix % self.groups);
            let own = group * inputs..(group + 1) * inputs;
            let planes = self.images.planes(running, image).part(own.clone());
            let gather = |terms: Range<usize>, to: PanelsMut<'_>| {
                routines.patches(windows, planes, [terms, pixels.clone()], to);
            };
            let right =
                pixel_step.filter(|_| pointwise).map_or(Right::Gathered(&gather), |across| {
                    let (offset, shape) =
                        (image as isize * steps[0], [channels[0], windows.pixels()]);
                    let all = source.tile(running, offset, [steps[1], across], shape);
                    Right::Matrix(all.part(own, pixels.clone()))
                });
            let filters = group * outputs + rows.start..group * outputs + rows.end;
            let addend = self.filters.biases(running).map_or(Addend::Nothing, |biases| {
                Addend::Of(biases.some_rows(filters.clone()).broadcast(piece.shape()))
            });
            let product = Product { left: weights.some_rows(filters), right, addend };
            multiplier.run(&product, &mut Pending(&mut writer, piece));
        });
        Ok(())
    }
}
