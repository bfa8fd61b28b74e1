//! `conv2d` as an implicit product: filters times patches, which are gathered a block at a time.
#![allow(unsafe_code)]

use ndkeel_core::Result;

use super::depthwise::Depthwise;
use super::filters::Filters;
use super::frozen::Frozen;
use super::images::Images;
use super::micro::Patches;
use super::product::{Multiplier, Product, Right};
use super::stencil::{Kind, Stencil};
use super::tiling::{PACKING, REREADING, ROW_PREFERENCE, Tiling};
use super::winograd::Winograd;
use crate::kernels::kernel::{Kernel, Needs, Parts, Phase, Slot};
use crate::memory::operand::Operand;
use crate::memory::scratch::Scratch;

/// With one input channel and at most this many filters a group, a product would have too few
/// rows to repay gathering its patches.
const DEPTHWISE_FILTERS: usize = 4;

/// Chooses the kernel for a convolution, by its shape alone.
pub(super) fn lower(
    images: Images,
    weight: Operand<'_>,
    bias: Option<Operand<'_>>,
    frozen: Option<Frozen<'_>>,
    groups: usize,
    slot: &mut Slot,
) -> Result<()> {
    let [inputs, outputs] = images.channels.map(|count| count / groups);
    let filters = Filters::new(weight, bias);
    if inputs == 1 && outputs <= DEPTHWISE_FILTERS {
        match Depthwise::new(&images, &filters) {
            Some(kernel) => slot.put(kernel),
            None => slot.put(Stencil::new(images, Kind::Depthwise(filters))),
        }
    } else if groups == 1 && Winograd::suits(&images) {
        let mut kernel = Winograd::new(images, filters);
        if let Some(frozen) = frozen {
            kernel.keep_filters(frozen, weight)?;
        }
        slot.put(kernel);
    } else {
        let size = [outputs, images.windows.pixels()];
        let tiling = Tiling::new(images.routines, size, ROW_PREFERENCE);
        slot.put(Conv { images, filters, groups, tiling });
    }
    Ok(())
}

struct Conv {
    images: Images,
    filters: Filters,
    groups: usize,
    tiling: Tiling,
}

impl Conv {
    fn largest(&self) -> [usize; 3] {
        let [rows, columns] = self.tiling.largest();
        [rows, columns, self.filters.len()]
    }
}

impl Kernel for Conv {
    fn cost_of_a_cut(&self) -> f32 {
        self.tiling.cost_of_a_cut(self.filters.len(), [REREADING, PACKING])
    }

    fn needs(&self) -> Needs {
        let Images { routines, ref output, .. } = self.images;
        let scratch = Multiplier::room(routines, self.largest())
            + output.room(routines, self.tiling.largest());
        Needs { scratch, ..self.filters.needs(routines) }
    }

    fn phase(&self, phase: usize) -> Phase {
        self.filters.copying(phase).unwrap_or_else(|| {
            let Images { routines, windows, count, channels, .. } = self.images;
            let each =
                routines.cost([channels[1] / self.groups, windows.pixels(), self.filters.len()]);
            Phase {
                parts: count * self.groups * self.tiling.parts(),
                cost: (count * self.groups) as f32 * each,
            }
        })
    }

    fn run(&self, phase: usize, parts: Parts<'_>, mut scratch: Scratch<'_>) -> Result<()> {
        let parts = parts.range();
        let Images { routines, ref windows, ref output, channels, .. } = self.images;
        // SAFETY: the caller's promise.
        let filters = unsafe { self.filters.copy_or_get(routines, phase, parts.clone(), &scratch) };
        let Some((weights, bias)) = filters else { return Ok(()) };
        let multiplier = Multiplier::new(routines, self.largest(), &mut scratch);
        let stage = output.stage(routines, self.tiling.largest(), &mut scratch);
        let [inputs, outputs] = channels.map(|count| count / self.groups);
        // With one tap that sees every pixel, the patches are the image itself.
        let pointwise = [windows.kernel, windows.stride, windows.padding]
            == [[1; 2], [1; 2], [0; 2]]
            && self.images.planes.column != 0;
        self.tiling.visit(parts, |matrix, rows, pixels| {
            let (image, group) = (matrix / self.groups, matrix % self.groups);
            let (planes, top) =
                (self.images.planes(image, group * inputs), group * outputs + rows.start);
            let tile = self.images.tile(image, top..top + rows.len(), pixels.clone());
            let gather = |rows, to| {
                let patches = Patches { windows, planes, rows, pixels: pixels.clone(), to };
                // SAFETY: the pixels are the image's, and the multiplier's panels hold them.
                unsafe { (routines.patches)(&patches, self.images.source()) };
            };
            let product = Product {
                rows: rows.len(),
                columns: pixels.len(),
                depth: self.filters.len(),
                left: weights.at(top, 0),
                right: if pointwise {
                    Right::Matrix(planes.at(0, pixels.start))
                } else {
                    Right::Gathered(&gather)
                },
                sums: output.sums(&tile, stage),
                addend: bias.map(|bias| bias.at(top, 0)),
            };
            // SAFETY: the tile is this part's alone, and no larger than the buffers were made for.
            unsafe {
                multiplier.run(&product, &mut |rows| {
                    output.finish(routines, (&tile, stage), rows, &mut scratch)
                })
            }
        })
    }
}
