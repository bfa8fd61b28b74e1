//! 3×3 convolutions by Winograd's F(2×2, 3×3): sixteen products for each cell of 2×2 outputs,
//! where the direct sum has thirty-six.
//!
//! Its transforms only add and halve, so it rounds about as well as the direct sum, which larger
//! cells do not. They may subtract an infinity from itself, or overflow, so a pixel that comes out
//! not finite is summed directly.
#![allow(unsafe_code)]

use std::ops::Range;

use ndkeel_constants::WeakHolder;
use ndkeel_core::{DType, Result};

use super::filters::Filters;
use super::frozen::Frozen;
use super::images::Images;
use super::matrix::{Matrix, Panels};
use super::micro::{Patches, PlaneReader};
use super::product::{Multiplier, Product, ROW_CHUNK, Right};
use super::tiling::PACKING;
use super::windows::Windows;
use crate::kernels::kernel::{Kernel, Needs, Parts, Phase};
use crate::memory::operand::{Operand, Ptr};
use crate::memory::scratch::{Buffer, Scratch};
use crate::memory::walk::pieces;
use crate::memory::weights::Form;
use crate::simd::MAX_LANES;

/// The points of a transformed cell.
const POINTS: usize = 16;

/// With fewer channels, the transforms of the images cost more than the products save.
const FEWEST_CHANNELS: usize = 32;

/// With fewer cells in an image, reading the larger filters costs more than the products save;
/// and with fewer than twice as many in the batch, so does making them.
const FEWEST_CELLS: usize = 16;

/// The most cells of a band, which is what is transformed and multiplied at a time.
const BAND_CELLS: usize = 64;

/// The channels gathered at a time: a vector of each one's points stays in L1.
const GATHERED_CHANNELS: usize = 32;

pub(super) struct Winograd {
    images: Images,
    filters: Filters,
    /// The windows of the cells: 4×4, two apart.
    cells: Windows,
    /// The cells of a band, down and across. It has whole rows of them, or part of one.
    band: [usize; 2],
    /// The transformed filters, unless a first phase has to make them.
    kept: Option<Form>,
}

/// One call's working memory.
struct Buffers {
    gathered: Matrix,
    /// A row for each point, which holds a matrix of channels by cells in panels.
    inputs: Matrix,
    /// A row for each point, which holds a matrix of filters by cells.
    sums: Matrix,
    /// Two rows of pixels for each filter.
    pixels: Matrix,
    biases: Matrix,
}

impl Winograd {
    pub(super) fn suits(images: &Images) -> bool {
        let Windows { kernel, stride, dilation, output, .. } = images.windows;
        let cells = output[0].div_ceil(2) * output[1].div_ceil(2);
        [kernel, stride, dilation] == [[3; 2], [1; 2], [1; 2]]
            && images.channels.iter().all(|&count| count >= FEWEST_CHANNELS)
            && cells >= FEWEST_CELLS
            && cells * images.count >= 2 * FEWEST_CELLS
    }

    pub(super) fn new(images: Images, filters: Filters) -> Self {
        let output = images.windows.output.map(|extent| extent.div_ceil(2));
        let cells = Windows { kernel: [4; 2], stride: [2; 2], output, ..images.windows };
        let across = output[1].min(BAND_CELLS);
        let band = [(BAND_CELLS / across).min(output[0]), across];
        Self { images, filters, cells, band, kept: None }
    }

    /// Takes the transformed filters from the constant cache.
    pub(super) fn keep_filters(&mut self, frozen: Frozen<'_>, weight: Operand<'_>) -> Result<()> {
        let [inputs, outputs] = self.images.channels;
        let [a, b, c, d] = [4, 3, 2, 1].map(|back| weight.stride(back) as usize);
        let key = [inputs, outputs, a, b, c, d, weight.dtype.code().into()];
        let mut buffer = Buffer::default();
        let weight = (frozen.source, weight.start.0, key);
        let form = frozen.cache.form(b"winograd", weight, self.filter_bytes(), |start| {
            buffer.reserve(self.images.routines.room(self.taps_len()), frozen.source.context())?;
            // SAFETY: the job that is being lowered has borrowed the weight, and both have room.
            unsafe {
                start.write_bytes(0, self.filter_bytes());
                self.transform_filters(0..outputs, start, buffer.scratch(Ptr(start)));
            }
            Ok(())
        });
        self.kept = form?;
        Ok(())
    }

    /// A transformed filter's channels, padded to whole vectors.
    fn pitch(&self) -> usize {
        self.images.channels[0].next_multiple_of(MAX_LANES)
    }

    fn taps_len(&self) -> usize {
        self.pitch().saturating_mul(9)
    }

    /// The elements for each point of the filters. An odd line keeps points out of each other's
    /// cache sets, here and in the [`Buffers`].
    fn filters_len(&self) -> usize {
        self.pitch().saturating_mul(self.images.channels[1]).saturating_add(MAX_LANES)
    }

    fn filter_bytes(&self) -> usize {
        self.images.routines.room(self.filters_len().saturating_mul(POINTS))
    }

    unsafe fn transform_filters(
        &self,
        filters: Range<usize>,
        to: *mut u8,
        mut scratch: Scratch<'_>,
    ) {
        let routines = self.images.routines;
        let taps = routines.take(&mut scratch, [9, self.pitch()]);
        // SAFETY: `taps` has just been cut to this size, and the caller has room for these filters.
        unsafe {
            taps.start.write_bytes(0, self.taps_len() * routines.dtype.size());
            let points = Matrix::rows(to, routines.dtype, self.filters_len());
            for filter in filters {
                self.filters.read_by_tap(routines, filter, taps);
                (routines.winograd.filter)(taps, self.pitch(), points.at(0, filter * self.pitch()));
            }
        }
    }

    /// The sets of filters that meet a band in turn: an even number, which halves evenly.
    fn chunks(&self) -> usize {
        self.images.channels[1].div_ceil(ROW_CHUNK).next_multiple_of(2)
    }

    /// The bands of an image, down and across.
    fn bands(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.cells.output[axis].div_ceil(self.band[axis]))
    }

    /// The extents of the [`Buffers`]'s matrices.
    fn buffers(&self) -> [[usize; 2]; 5] {
        let Images { routines, channels, .. } = self.images;
        [
            [GATHERED_CHANNELS * POINTS, routines.lanes],
            [POINTS, channels[0].saturating_mul(BAND_CELLS).saturating_add(MAX_LANES)],
            [POINTS, ROW_CHUNK * BAND_CELLS + MAX_LANES],
            [ROW_CHUNK, 4 * BAND_CELLS],
            [1, ROW_CHUNK],
        ]
    }

    /// The transformed inputs at one point.
    fn panels(&self, buffers: &Buffers, point: usize) -> Panels {
        let Images { routines, channels, .. } = self.images;
        let first = Matrix { row: routines.panel as isize, ..buffers.inputs.at(point, 0) };
        Panels { first, step: channels[0] * routines.panel }
    }

    unsafe fn transform_inputs(&self, buffers: &Buffers, image: usize, cells: Range<usize>) {
        let Images { routines, channels: [inputs, _], .. } = self.images;
        let source = PlaneReader { step: self.cells.lane_step(), ..self.images.source() };
        let (lanes, gathered) = (routines.lanes as isize, buffers.gathered);
        for channels in pieces(0..inputs, GATHERED_CHANNELS) {
            let (planes, rows) =
                (self.images.planes(image, channels.start), 0..channels.len() * POINTS);
            for pixels in pieces(cells.clone(), routines.lanes) {
                let column = pixels.start - cells.start;
                let to = routines.side_by_side(gathered);
                let patches =
                    Patches { windows: &self.cells, planes, rows: rows.clone(), pixels, to };
                // SAFETY: the cells are the image's, and `gathered` holds a vector of each point.
                unsafe { (routines.patches)(&patches, source) };
                let first =
                    self.panels(buffers, 0).at(channels.start, column / routines.panel).first;
                let to = Matrix {
                    row: buffers.inputs.row,
                    column: first.row,
                    ..first.at(0, column % routines.panel)
                };
                // SAFETY: `inputs` holds every channel over a band.
                unsafe {
                    (routines.winograd.input)(
                        Matrix { column: POINTS as isize * lanes, ..gathered },
                        channels.len(),
                        to,
                    )
                };
            }
        }
    }

    /// Sums directly those of one filter's pixels over a band that are not finite.
    #[cold]
    unsafe fn mend(
        &self,
        pixels: Matrix,
        [image, filter]: [usize; 2],
        [down, across]: [Range<usize>; 2],
    ) {
        let Windows { input, input_steps, padding, .. } = self.images.windows;
        let width = 2 * across.len();
        for (line, column) in
            (0..2 * down.len()).flat_map(|line| (0..width).map(move |at| (line, at)))
        {
            let pixel = pixels.at(line % 2, line / 2 * width + column);
            // SAFETY: the pixel is the band's, and only places within the image are read.
            unsafe {
                if pixel.value().is_finite() {
                    continue;
                }
                let mut sum = self.filters.bias.map_or(0.0, |bias| bias.at(filter, 0).value());
                for term in 0..self.filters.len() {
                    let (channel, tap) = (term / 9, [term / 3 % 3, term % 3]);
                    let y = (2 * down.start + line + tap[0]).wrapping_sub(padding[0]);
                    let x = (2 * across.start + column + tap[1]).wrapping_sub(padding[1]);
                    let seen = || y as isize * input_steps[0] + x as isize * input_steps[1];
                    let inside = y < input[0] && x < input[1];
                    let seen = if inside {
                        self.images.planes(image, channel).shifted(seen()).value()
                    } else {
                        0.0
                    };
                    sum += seen * self.filters.taps(filter, channel).at(tap[0], tap[1]).value();
                    if sum.is_nan() {
                        break;
                    }
                }
                match pixel.dtype {
                    DType::F64 => *pixel.element(0, 0) = sum,
                    _ => *pixel.element(0, 0) = sum as f32,
                }
            }
        }
    }

    /// Turns the sums of some filters over a band into pixels of the output.
    unsafe fn store(
        &self,
        buffers: &Buffers,
        image: usize,
        filters: Range<usize>,
        [down, across]: [Range<usize>; 2],
        scratch: &mut Scratch<'_>,
    ) -> Result<()> {
        let Images {
            routines, ref output, windows: Windows { output: [height, width], .. }, ..
        } = self.images;
        // SAFETY: the filters are the job's, and the buffer holds a chunk of biases.
        let biases = unsafe {
            self.filters.bias.map(|bias| {
                routines.as_rows(
                    bias.at(filters.start, 0).transposed(),
                    [1, filters.len()],
                    buffers.biases,
                )
            })
        };
        for filter in 0..filters.len() {
            let bias = biases.map_or(std::ptr::null_mut(), |biases| biases.at(0, filter).start);
            let pixels = Matrix { row: 2 * BAND_CELLS as isize, ..buffers.pixels.at(filter, 0) };
            // SAFETY: both buffers hold a band for each filter of a chunk.
            let finite = unsafe {
                (routines.winograd.output)(
                    buffers.sums.at(0, filter * BAND_CELLS),
                    down.len() * across.len(),
                    bias,
                    pixels,
                )
            };
            if !finite {
                // SAFETY: those pixels have just been written.
                unsafe {
                    self.mend(
                        pixels,
                        [image, filters.start + filter],
                        [down.clone(), across.clone()],
                    )
                };
            }
        }
        let (lines, columns) =
            (2 * down.start..height.min(2 * down.end), 2 * across.start..width.min(2 * across.end));
        let tile = |first: usize, last: usize| {
            self.images.tile(
                image,
                filters.clone(),
                first * width + columns.start..last * width + columns.end,
            )
        };
        for (index, line) in lines.clone().enumerate() {
            let from =
                buffers.pixels.at(0, index % 2 * 2 * BAND_CELLS + index / 2 * 2 * across.len());
            // SAFETY: the band's pixels of these filters are the caller's alone.
            unsafe { output.store(routines, &tile(line, line), from) };
        }
        let together = if columns.len() == width { lines.len() } else { 1 };
        let mut tiles = pieces(lines, together).map(|lines| tile(lines.start, lines.end - 1));
        // SAFETY: they have just been stored.
        tiles.try_for_each(|tile| unsafe { output.follow_up(&tile, scratch) })
    }
}

impl Kernel for Winograd {
    fn packed(&self) -> Option<&WeakHolder> {
        self.kept.as_ref().map(|form| &form.holder)
    }

    fn cost_of_a_cut(&self) -> f32 {
        // A band is gathered and transformed again.
        2.0 * PACKING
            * (POINTS * self.band[0] * self.band[1]) as f32
            * self.images.channels[0] as f32
    }

    fn needs(&self) -> Needs {
        let Images { routines, ref output, channels, .. } = self.images;
        let rooms = self.buffers().map(|[rows, pitch]| routines.room(rows.saturating_mul(pitch)));
        let others = Multiplier::room(routines, [ROW_CHUNK, BAND_CELLS, channels[0]])
            + output.room(routines, [0; 2]);
        // The inputs alone take more than the first phase needs.
        let scratch = rooms.into_iter().fold(others, usize::saturating_add);
        match self.kept {
            Some(_) => Needs { scratch, ..Needs::default() },
            None => Needs { phases: 2, scratch, shared: self.filter_bytes() },
        }
    }

    fn phase(&self, phase: usize) -> Phase {
        let Images { routines, count, channels: [inputs, outputs], .. } = self.images;
        if self.kept.is_none() && phase == 0 {
            return Phase { parts: outputs, cost: 3.0 * inputs as f32 * outputs as f32 };
        }
        let each = routines.cost([outputs + FEWEST_CHANNELS, self.cells.pixels(), inputs]);
        let bands: usize = self.bands().iter().product();
        Phase { parts: count * bands * self.chunks(), cost: (count * POINTS) as f32 * each }
    }

    fn run(&self, phase: usize, parts: Parts<'_>, mut scratch: Scratch<'_>) -> Result<()> {
        let parts = parts.range();
        let Images { routines, channels: [depth, outputs], .. } = self.images;
        let start = self.kept.as_ref().map_or(scratch.shared(), |form| form.start.0);
        if self.kept.is_none() && phase == 0 {
            // SAFETY: the shared memory has room for all filters, and these are this part's.
            unsafe { self.transform_filters(parts, start, scratch) };
            return Ok(());
        }
        let multiplier = Multiplier::new(routines, [ROW_CHUNK, BAND_CELLS, depth], &mut scratch);
        let [gathered, inputs, sums, pixels, biases] =
            self.buffers().map(|size| routines.take(&mut scratch, size));
        let buffers = Buffers { gathered, inputs, sums, pixels, biases };
        let weights = Matrix::rows(start, routines.dtype, self.pitch());
        let (bands, chunks) = (self.bands(), self.chunks());
        for part in parts.clone() {
            let (band, chunk) = (part / chunks, part % chunks);
            let (image, place) =
                (band / (bands[0] * bands[1]), [band / bands[1] % bands[0], band % bands[1]]);
            let [down, across] = [0, 1].map(|axis| {
                place[axis] * self.band[axis]
                    ..self.cells.output[axis].min((place[axis] + 1) * self.band[axis])
            });
            let (first, columns) =
                (down.start * self.cells.output[1] + across.start, down.len() * across.len());
            if chunk == 0 || part == parts.start {
                // SAFETY: the cells are one band of the image.
                unsafe { self.transform_inputs(&buffers, image, first..first + columns) };
            }
            let filters = chunk * outputs / chunks..(chunk + 1) * outputs / chunks;
            for point in 0..POINTS {
                // SAFETY: the filters are transformed, and the buffers hold a chunk of them over a
                // band.
                unsafe {
                    multiplier.multiply(&Product {
                        rows: filters.len(),
                        columns: columns.next_multiple_of(routines.lanes),
                        depth,
                        left: weights
                            .shifted((point * self.filters_len()) as isize)
                            .at(filters.start, 0),
                        right: Right::Packed(self.panels(&buffers, point)),
                        sums: Matrix { row: BAND_CELLS as isize, ..sums.at(point, 0) },
                        addend: None,
                    })
                }?;
            }
            // SAFETY: the sums are complete, and these filters of this band are this part's.
            unsafe { self.store(&buffers, image, filters, [down, across], &mut scratch) }?;
        }
        Ok(())
    }
}
