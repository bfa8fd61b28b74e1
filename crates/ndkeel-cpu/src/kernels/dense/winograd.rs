//! 3×3 convolutions by Winograd's F(2×2, 3×3): sixteen products for each cell of 2×2 outputs,
//! where the direct sum has thirty-six.
//!
//! Its transforms only add and halve, so it rounds about as well as the direct sum, which larger
//! cells do not. They may subtract an infinity from itself, or overflow, so a pixel that comes out
//! not finite is summed directly.

use std::ops::Range;

use ndkeel_constants::WeakHolder;
use ndkeel_core::{DType, Result};

use super::filters::Filters;
use super::images::Images;
use super::output::{Output, Writer, store};
use super::product::{Multiplier, Product, ROW_CHUNK, Right};
use super::sharing::PACKING;
use crate::kernels::frozen::Frozen;
use crate::kernels::kernel::{Kernel, Needs, Parts, Phase};
use crate::memory::grid::{COLUMNS, Cells, MATRICES, ROWS, Region, Split};
use crate::memory::scratch::Scratch;
use crate::memory::tile::{Stack, Tile, TileMut};
use crate::memory::tiling::{Running, Target};
use crate::memory::walk::pieces;
use crate::memory::weights::Form;
use crate::micro::{Addend, POINTS, Panels, PanelsMut, Windows};
use crate::simd::MAX_LANES;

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
    output: Output,
    /// The windows of the cells: 4×4, two apart.
    cells: Windows,
    /// The cells of a band, down and across. It has whole rows of them, or part of one.
    band: [usize; 2],
    /// The sets of filters that meet a band in turn: an even number, which halves evenly.
    chunks: usize,
    /// The transformed filters, unless a first phase has to make them.
    kept: Option<Form>,
}

/// Some cells of an image.
struct Band<'a> {
    running: Running<'a>,
    image: usize,
    planes: Stack<'a>,
    down: Range<usize>,
    across: Range<usize>,
}

impl Band<'_> {
    fn len(&self) -> usize {
        self.down.len() * self.across.len()
    }
}

/// One call's working memory.
struct Buffers<'a> {
    gathered: TileMut<'a>,
    /// A row for each point, which holds a matrix of channels by cells in panels.
    inputs: TileMut<'a>,
    /// A row for each point, which holds a matrix of filters by cells.
    sums: TileMut<'a>,
    /// Two rows of pixels for each filter, end to end.
    pixels: TileMut<'a>,
    biases: TileMut<'a>,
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

    pub(super) fn new(
        images: Images,
        filters: Filters,
        frozen: Option<Frozen<'_>>,
        out: Target<'_>,
    ) -> Result<Self> {
        let Images { routines, windows, count, channels: [inputs, outputs], .. } = images;
        let output = windows.output.map(|extent| extent.div_ceil(2));
        let cells = Windows { kernel: [4; 2], stride: [2; 2], output, ..windows };
        let across = output[1].min(BAND_CELLS);
        let band = [(BAND_CELLS / across).min(output[0]), across];
        let chunks = outputs.div_ceil(ROW_CHUNK).next_multiple_of(2);
        let splits = [
            Split::every(count, 1),
            Split::among(outputs, 1, chunks),
            Split::every(windows.pixels(), 2 * band[0] * windows.output[1]),
        ];
        let output = images.output(out, Cells::new(splits, [MATRICES, COLUMNS, ROWS]));
        let mut kernel = Self { images, filters, output, cells, band, chunks, kept: None };
        if let Some(frozen) = frozen {
            let ([a, b], [c, d]) = (filters.steps, filters.taps.steps);
            let [a, b, c, d] = [a, b, c, d].map(|step| step as usize);
            let key = [inputs, outputs, a, b, c, d, filters.taps.dtype().code().into()];
            let pack = |running: Running<'_>, chunks: Range<usize>, to: &mut [u8]| {
                let mut taps = vec![0u64; 9 * kernel.pitch()];
                let taps = bytemuck::cast_slice_mut(&mut taps);
                let taps = TileMut::in_bytes(taps, routines.dtype, [9, kernel.pitch()]);
                to.fill(0);
                kernel.transform_filters(running, chunks, taps, to);
            };
            kernel.kept =
                frozen.form(b"winograd", key, [chunks, kernel.chunk_bytes()], a > b, &pack)?;
        }
        Ok(kernel)
    }

    /// A transformed filter's channels, padded to whole vectors.
    fn pitch(&self) -> usize {
        self.images.channels[0].next_multiple_of(MAX_LANES)
    }

    /// A transformed chunk has a row for each point, which holds a matrix of filters by channels. An
    /// odd line keeps points out of each other's cache sets, here and in the [`Buffers`].
    fn chunk_shape(&self) -> [usize; 2] {
        let filters = self.images.channels[1].div_ceil(self.chunks);
        [POINTS, self.pitch().saturating_mul(filters).saturating_add(MAX_LANES)]
    }

    fn chunk_bytes(&self) -> usize {
        self.images.routines.room(self.chunk_shape()[1].saturating_mul(POINTS))
    }

    fn filters_of(&self, chunk: usize) -> Range<usize> {
        Split::among(self.images.channels[1], 1, self.chunks).places(chunk..chunk + 1)
    }

    fn transform_filters(
        &self,
        running: Running<'_>,
        chunks: Range<usize>,
        mut taps: TileMut<'_>,
        to: &mut [u8],
    ) {
        let (routines, pitch) = (self.images.routines, self.pitch());
        taps.copy_from(routines.level, Tile::zeros(routines.dtype, [9, pitch]));
        for (chunk, to) in chunks.zip(to.chunks_exact_mut(self.chunk_bytes())) {
            let mut points = TileMut::in_bytes(to, routines.dtype, self.chunk_shape());
            for (n, filter) in self.filters_of(chunk).enumerate() {
                self.filters.read_by_tap(routines, (running, filter), taps.lend());
                let to = points.lend().part(0..POINTS, n * pitch..(n + 1) * pitch);
                routines.transform_filter(taps.view(), to);
            }
        }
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

    fn transform_inputs(&self, buffers: &mut Buffers<'_>, band: &Band<'_>) {
        let Images { routines, channels: [inputs, _], .. } = self.images;
        let (first, panel) =
            (band.down.start * self.cells.output[1] + band.across.start, routines.panel);
        for channels in pieces(0..inputs, GATHERED_CHANNELS) {
            let (planes, rows) = (band.planes.part(channels.clone()), 0..channels.len() * POINTS);
            for cells in pieces(first..first + band.len(), routines.lanes) {
                let column = cells.start - first;
                let gathered = PanelsMut::side_by_side(buffers.gathered.lend(), panel);
                routines.patches(&self.cells, planes, [rows.clone(), cells], gathered);
                let start = (column / panel * inputs + channels.start) * panel + column % panel;
                let to = buffers.inputs.lend().part(0..POINTS, start..inputs * BAND_CELLS);
                routines.transform_input(buffers.gathered.view().some_rows(rows.clone()), to);
            }
        }
    }

    /// Multiplies a band's transformed inputs by a transformed chunk of `count` filters.
    fn multiply(
        &self,
        multiplier: &mut Multiplier<'_>,
        buffers: &mut Buffers<'_>,
        (chunk, count): (Tile<'_>, usize),
        cells: usize,
    ) {
        let Images { routines, channels: [depth, _], .. } = self.images;
        for point in 0..POINTS {
            let (own, panel) = (point..point + 1, routines.panel);
            let filters = chunk.some_rows(own.clone()).reshaped([count, self.pitch()]);
            let inputs = buffers.inputs.view().some_rows(own.clone());
            let panels = inputs.reshaped([routines.panels(BAND_CELLS), depth * panel]);
            let right = Right::Packed(Panels::packed(panels, [depth, panel]));
            let product =
                Product { left: filters.some_columns(0..depth), right, addend: Addend::Nothing };
            let sums = buffers.sums.lend().part(own, 0..count * BAND_CELLS);
            let mut sums =
                sums.reshaped([count, BAND_CELLS]).part(0..count, 0..routines.padded(cells));
            multiplier.run(&product, &mut sums);
        }
    }

    /// Sums directly those of one filter's pixels over a band that are not finite.
    #[cold]
    fn mend(&self, mut pixels: TileMut<'_>, band: &Band<'_>, filter: usize) {
        let Windows { input, padding, .. } = self.images.windows;
        let width = 2 * band.across.len();
        for (line, column) in (0..4 * band.len()).map(|n| (n / width, n % width)) {
            let (row, place) = (line % 2, line / 2 * width + column);
            if pixels.view().float(row, place).is_finite() {
                continue;
            }
            let mut sum = self.filters.biases(band.running).map_or(0.0, |it| it.float(filter, 0));
            for channel in 0..band.planes.len() {
                let taps = self.filters.taps(band.running, filter, channel);
                for [down, across] in (0..9).map(|tap| [tap / 3, tap % 3]) {
                    let y = (2 * band.down.start + line + down).wrapping_sub(padding[0]);
                    let x = (2 * band.across.start + column + across).wrapping_sub(padding[1]);
                    let inside = y < input[0] && x < input[1];
                    let seen = if inside { band.planes.layer(channel).float(y, x) } else { 0.0 };
                    sum += seen * taps.float(down, across);
                }
                if sum.is_nan() {
                    break;
                }
            }
            match pixels.view().dtype() {
                DType::F64 => *pixels.at(row, place) = sum,
                _ => *pixels.at(row, place) = sum as f32,
            }
        }
    }

    /// Turns the sums of some filters over a band into pixels of the output.
    fn store(
        &self,
        buffers: &mut Buffers<'_>,
        (band, filters): (&Band<'_>, Range<usize>),
        (writer, region): (&mut Writer<'_>, &mut Region<'_>),
    ) {
        let Images { routines, windows: Windows { output: [height, width], .. }, .. } = self.images;
        let biases = self.filters.biases(band.running).map(|all| {
            routines.as_rows(all.some_rows(filters.clone()).transposed(), buffers.biases.lend())
        });
        for (n, filter) in filters.clone().enumerate() {
            let sums = buffers.sums.view().some_columns(n * BAND_CELLS..(n + 1) * BAND_CELLS);
            let pixels = buffers.pixels.lend().part(n..n + 1, 0..4 * BAND_CELLS);
            let mut pixels = pixels.reshaped([2, 2 * BAND_CELLS]);
            let bias = biases.map(|biases| biases.some_columns(n..n + 1));
            if !routines.transform_output((sums, band.len()), bias, pixels.lend()) {
                self.mend(pixels, band, filter);
            }
        }
        let Band { image, ref down, ref across, .. } = *band;
        let (lines, columns) =
            (2 * down.start..height.min(2 * down.end), 2 * across.start..width.min(2 * across.end));
        let span =
            |first: usize, last: usize| first * width + columns.start..last * width + columns.end;
        for (index, line) in lines.clone().enumerate() {
            let start = index % 2 * 2 * BAND_CELLS + index / 2 * 2 * across.len();
            let from = buffers.pixels.view().part(0..filters.len(), start..start + columns.len());
            store(routines, from, &mut region.piece(image, filters.clone(), span(line, line)), 0);
        }
        let together = if columns.len() == width { lines.len() } else { 1 };
        for lines in pieces(lines, together) {
            let mut piece = region.piece(image, filters.clone(), span(lines.start, lines.end - 1));
            writer.follow_up(&mut piece, 0..filters.len());
        }
    }
}

impl Kernel for Winograd {
    fn packed(&self) -> Option<&WeakHolder> {
        self.kept.as_ref().map(|form| &form.holder)
    }

    fn cost_of_a_cut(&self) -> f32 {
        // A band is gathered and transformed again.
        let points = POINTS * self.band[0] * self.band[1];
        2.0 * PACKING * points as f32 * self.images.channels[0] as f32
    }

    fn needs(&self) -> Needs {
        let Images { routines, channels, .. } = self.images;
        let rooms = self.buffers().map(|[rows, pitch]| routines.room(rows.saturating_mul(pitch)));
        let others = Multiplier::room(routines, [ROW_CHUNK, BAND_CELLS, channels[0]])
            + self.output.room(routines, [0; 2]);
        // The inputs alone take more than the first phase needs.
        let scratch = rooms.into_iter().fold(others, usize::saturating_add);
        match self.kept {
            Some(_) => Needs { scratch, ..Needs::default() },
            None => {
                Needs { phases: 2, scratch, shared: self.chunk_bytes().saturating_mul(self.chunks) }
            }
        }
    }

    fn phase(&self, phase: usize) -> Phase {
        let Images { routines, count, channels: [inputs, outputs], .. } = self.images;
        if self.kept.is_none() && phase == 0 {
            return Phase { parts: self.chunks, cost: 3.0 * inputs as f32 * outputs as f32 };
        }
        let each = routines.cost([outputs + FEWEST_CHANNELS, self.cells.pixels(), inputs]);
        Phase { parts: self.output.grid.parts(), cost: (count * POINTS) as f32 * each }
    }

    fn run(&self, phase: usize, parts: Parts<'_>, mut scratch: Scratch<'_>) -> Result<()> {
        let Images { routines, channels: [depth, _], .. } = self.images;
        let (running, bytes) = (parts.running(), self.chunk_bytes());
        let transformed = match &self.kept {
            Some(form) => form.bytes(running),
            None if phase > 0 => parts.filled_shared(),
            None => {
                let taps = routines.take(&mut scratch, [9, self.pitch()]);
                self.transform_filters(running, parts.range(), taps, parts.own_shared(bytes));
                return Ok(());
            }
        };
        let mut multiplier =
            Multiplier::new(routines, [ROW_CHUNK, BAND_CELLS, depth], &mut scratch);
        let [gathered, inputs, sums, pixels, biases] =
            self.buffers().map(|size| routines.take(&mut scratch, size));
        let mut buffers = Buffers { gathered, inputs, sums, pixels, biases };
        let mut writer = self.output.writer(routines, [0; 2], scratch);
        let ([height, width], rows) = (self.cells.output, self.band[0]);
        for mut region in self.output.grid.regions(parts) {
            let stripes = region.cells(COLUMNS);
            for image in region.cells(MATRICES) {
                let planes = self.images.planes(running, image);
                for down in pieces(stripes.start * rows..height.min(stripes.end * rows), rows) {
                    for across in pieces(0..width, self.band[1]) {
                        let band = Band { running, image, planes, down: down.clone(), across };
                        self.transform_inputs(&mut buffers, &band);
                        for chunk in region.cells(ROWS) {
                            let (filters, own) =
                                (self.filters_of(chunk), &transformed[chunk * bytes..]);
                            let own = Tile::in_bytes(own, routines.dtype, self.chunk_shape());
                            self.multiply(
                                &mut multiplier,
                                &mut buffers,
                                (own, filters.len()),
                                band.len(),
                            );
                            self.store(&mut buffers, (&band, filters), (&mut writer, &mut region));
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
