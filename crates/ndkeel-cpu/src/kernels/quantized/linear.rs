//! `linear` with a quantised weight.
//!
//! A part is one strip of the weight for one chunk of rows. Many rows are rounded once, in a phase
//! before. A few are rounded by each thread for itself, which is quicker than waiting.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use ndkeel_constants::WeakHolder;
use ndkeel_core::{BlockFormat, DType, Result};
use ndkeel_surface::Job;

use super::activations::{Activations, RUN, Round, round};
use super::product::{Loops, TILE_ROWS};
use crate::kernels::elementwise::Epilogue;
use crate::kernels::frozen::Frozen;
use crate::kernels::kernel::{Kernel, Needs, Parts, Phase, Slot};
use crate::kernels::lowering::Lowering;
use crate::memory::grid::{COLUMNS, Cells, Grid, MATRICES, ROWS, Split};
use crate::memory::port::{Port, Reader, Staging};
use crate::memory::scratch::Scratch;
use crate::memory::tile::{Tile, TileMut};
use crate::memory::tiling::{Input, Running, Target};
use crate::memory::walk::{Axis, Walk, pieces};
use crate::memory::weights::Form;
use crate::simd::cache::prefetch;

/// The most rows that share the decoding of a strip. Their activations stay in L2.
const CHUNK: usize = 128;

/// The columns that are finished together, and the pitch that keeps their rows out of each other's
/// cache sets.
const SPAN: usize = 256;
const PITCH: usize = SPAN + 16;

/// The most rows of the weight in a strip.
const WIDEST_STRIP: usize = 32;

/// The nanoseconds to round an activation, to fetch a byte of weights, and for a register of products.
const ROUNDING: f32 = 0.15;
const FETCHING: f32 = 0.05;
const MULTIPLYING: f32 = 0.05;

struct QuantizedLinear {
    loops: Loops,
    round: Round,
    /// Steps through the rows of `x`.
    walk: Walk<1>,
    x: Reader,
    /// As its file has it.
    weight: Reader,
    packed: Option<Form>,
    bias: Option<Reader>,
    output: Port,
    grid: Grid,
    epilogue: Option<Epilogue>,
    /// Of one of the output's matrices, which is all of it unless its strides are uneven.
    rows: usize,
    columns: usize,
    depth: usize,
    chunk: usize,
    row_bytes: usize,
}

pub(crate) fn lower(
    cx: &Lowering<'_>,
    job: &Job<'_>,
    format: BlockFormat,
    slot: &mut Slot,
) -> Result<()> {
    let (x, blocks, out) =
        (Input::of(job.input(0)?)?, Input::of(job.input(1)?)?, Target::of(job, 0)?);
    let bias = job.inputs().get(2).copied().map(Input::of).transpose()?;
    let (level, loops, rank) = (cx.level, Loops::new(cx.level, true, format), out.view.rank());
    let reader = |it: &Input<'_>| Reader::new(level, it, DType::F32, [0, it.step(0, 1)]);
    let (last, row_bytes) = (rank - 1, blocks.shape()[1]);
    let (depth, across) = (x.shape()[last], out.step(last, rank));
    let output = Port::writing(level, out.dtype, DType::F32, across);

    let (columns, all) = (out.shape()[last], out.view.len() / out.shape()[last]);
    let rows = if Grid::fits(&out, [all, columns]) { all } else { out.shape()[last - 1] };
    let chunk = rows.div_ceil(rows.div_ceil(CHUNK)).next_multiple_of(TILE_ROWS);
    let splits = [
        Split::every(all / rows, 1),
        Split::every(rows, chunk),
        Split::every(columns, loops.strip),
    ];
    let mut kernel = QuantizedLinear {
        loops,
        round: round(level),
        walk: (0..last).map(|axis| Axis::of(x.shape(), axis, [&x])).collect(),
        x: reader(&x),
        weight: Reader::new(level, &blocks, DType::U8, [blocks.step(0, 2), blocks.step(1, 2)]),
        packed: None,
        bias: bias.as_ref().map(reader),
        output,
        grid: Grid::new(out, Cells::new(splits, [MATRICES, ROWS, COLUMNS])),
        epilogue: cx.epilogue,
        rows,
        columns,
        depth,
        chunk,
        row_bytes,
    };
    if let Some(frozen) = Frozen::of(cx, job).filter(|_| kernel.weight.port.is_direct && depth > 0)
    {
        let (Reader { source, steps, .. }, bytes) = (kernel.weight, kernel.strip_bytes());
        let pack = |running: Running<'_>, strips: Range<usize>, form: &mut [u8]| {
            let weight = source.tile(running, 0, steps, [columns, row_bytes]);
            let rows = pieces(strips.start * loops.strip..columns, loops.strip);
            for (rows, strip) in rows.zip(form.chunks_exact_mut(bytes)) {
                pack(&loops, weight.some_rows(rows), strip);
            }
        };
        let key = [format.code().into(), columns, row_bytes, steps[0] as usize, loops.strip];
        let size = [columns.div_ceil(loops.strip), bytes];
        kernel.packed = frozen.form(b"cpustrip", key, size, steps[0] > 0, &pack)?;
    }
    slot.put(kernel);
    Ok(())
}

/// Packs a strip, in which the last row stands for any that are missing.
fn pack(loops: &Loops, rows: Tile<'_>, strip: &mut [u8]) {
    // The hardware does not follow many short rows that are read side by side.
    prefetch(rows.address(rows.rows(), 0), 0..strip.len());
    let rows: [_; WIDEST_STRIP] = std::array::from_fn(|row| rows.row(row.min(rows.rows() - 1)));
    (loops.pack)(loops.packing, &rows[..loops.strip], strip);
}

impl QuantizedLinear {
    /// The tiles of rows that the first phase rounds, and the bytes of each.
    fn rounded(&self) -> [usize; 2] {
        let matrices = if self.is_tiled() { self.walk.len() / self.rows } else { 0 };
        [
            matrices * self.rows.div_ceil(TILE_ROWS),
            TILE_ROWS * self.runs() * size_of::<Activations>(),
        ]
    }

    fn strip_bytes(&self) -> usize {
        self.loops.strip * self.row_bytes
    }

    fn runs(&self) -> usize {
        self.depth / RUN
    }

    fn is_tiled(&self) -> bool {
        self.rows >= TILE_ROWS
    }

    /// Rounds a row of one of the matrices into every `step`-th of some runs.
    fn round(
        &self,
        (running, staging): (Running<'_>, &mut Staging<'_>),
        [matrix, row]: [usize; 2],
        to: &mut [Activations],
        step: usize,
    ) {
        let [offset] = self.walk.offsets(matrix * self.rows + row.min(self.rows - 1));
        let values = self.x.load(running, staging, offset, [1, self.depth]);
        (self.round)(values.row(0), self.loops.meeting, to, step);
    }

    /// Writes one strip's sums, given the activations of the rows.
    fn multiply(&self, strip: &[u8], activations: &[Activations], sums: &mut [f32]) {
        if self.is_tiled() {
            return (self.loops.tiles)(strip, activations.as_chunks().0, sums, PITCH);
        }
        for (row, activations) in activations.chunks_exact(self.runs()).enumerate() {
            (self.loops.one_row)(strip, activations, &mut sums[row * PITCH..]);
        }
    }

    /// Stores some sums, plus any bias.
    fn store(&self, staging: &mut Staging<'_>, sums: &[f32], bias: &[f32], mut out: TileMut<'_>) {
        let [rows, len] = out.view().shape();
        for (row, sums) in sums.chunks(PITCH).take(rows).enumerate() {
            self.output.write(staging, out.lend().part(row..row + 1, 0..len), |mut out| {
                let out = out.row::<f32>(0);
                out.copy_from_slice(&sums[..len]);
                out.iter_mut().zip(bias).for_each(|(out, bias)| *out += bias);
            });
        }
    }

    /// The elements of the scratch for sums, a few rows' activations, and a strip that is not kept.
    fn buffers(&self) -> [usize; 3] {
        let own = if self.is_tiled() { 0 } else { self.rows * self.runs() };
        let strip = if self.packed.is_some() { 0 } else { self.strip_bytes() };
        [self.chunk * PITCH, own, strip]
    }
}

impl Kernel for QuantizedLinear {
    fn packed(&self) -> Option<&WeakHolder> {
        self.packed.as_ref().map(|form| &form.holder)
    }

    fn cost_of_a_cut(&self) -> f32 {
        let activations = self.chunk.min(self.rows) as f32 * self.depth as f32;
        activations * if self.is_tiled() { FETCHING } else { ROUNDING }
    }

    fn needs(&self) -> Needs {
        let ([sums, own, strip], [tiles, each]) = (self.buffers(), self.rounded());
        let rooms = [
            self.x.port.room(self.depth),
            Scratch::room::<f32>(sums),
            Scratch::room::<Activations>(own),
            Scratch::room::<u8>(strip),
            self.weight.port.room(strip),
            self.output.room(SPAN),
            self.bias.map_or(0, |bias| bias.port.room(SPAN)),
            self.epilogue.as_ref().map_or(0, Epilogue::scratch_bytes),
        ];
        let scratch = rooms.into_iter().fold(0, usize::saturating_add);
        Needs {
            phases: 1 + usize::from(self.is_tiled()),
            scratch,
            shared: tiles.saturating_mul(each),
        }
    }

    fn phase(&self, phase: usize) -> Phase {
        let activations = self.walk.len() as f32 * self.depth as f32;
        if phase == 0 && self.is_tiled() {
            return Phase { parts: self.rounded()[0], cost: activations * ROUNDING };
        }
        let (parts, registers) = (self.grid.parts(), self.columns.div_ceil(self.loops.lanes));
        let fetching = parts as f32 * self.strip_bytes() as f32 * FETCHING;
        Phase { parts, cost: fetching + activations * registers as f32 * MULTIPLYING }
    }

    fn run(&self, phase: usize, parts: Parts<'_>, mut scratch: Scratch<'_>) -> Result<()> {
        let (running, runs, tiles) = (parts.running(), self.runs(), self.rows.div_ceil(TILE_ROWS));
        let mut for_x = self.x.port.stage(&mut scratch, self.depth);
        if phase == 0 && self.is_tiled() {
            let (range, own) = (parts.range(), cast_slice_mut(parts.own_shared(self.rounded()[1])));
            for (part, tile) in range.zip(own.chunks_exact_mut(TILE_ROWS * runs.max(1))) {
                for n in 0..TILE_ROWS {
                    let row = [part / tiles, part % tiles * TILE_ROWS + n];
                    self.round((running, &mut for_x), row, &mut tile[n..], TILE_ROWS);
                }
            }
            return Ok(());
        }

        let [sums, own, spare] = self.buffers();
        let (sums, own, spare) = (scratch.take(sums), scratch.take(own), scratch.take(spare));
        let mut for_weight = self.weight.port.stage(&mut scratch, spare.len());
        let mut for_bias =
            self.bias.map(|it| it.port.stage(&mut scratch, SPAN)).unwrap_or_default();
        let mut for_output = self.output.stage(&mut scratch, SPAN);
        let [count, each] = self.rounded();
        let shared =
            if count > 0 { cast_slice(&parts.filled_shared()[..count * each]) } else { &[] };
        let (width, bytes) = (self.loops.strip, self.strip_bytes());
        if runs == 0 {
            sums.fill(0.0);
        }
        for mut region in self.grid.regions(parts) {
            let [matrices, rows, columns] = region.places();
            let chunks = matrices
                .flat_map(|it| pieces(rows.clone(), self.chunk).map(move |rows| (it, rows)));
            for (matrix, rows) in chunks {
                for (row, own) in own.chunks_exact_mut(runs.max(1)).enumerate() {
                    self.round((running, &mut for_x), [matrix, row], own, 1);
                }
                let first = (matrix * tiles * TILE_ROWS + rows.start) * runs;
                let activations = match self.is_tiled() {
                    true => &shared[first..][..rows.len().next_multiple_of(TILE_ROWS) * runs],
                    false => &*own,
                };
                for span in pieces(columns.clone(), SPAN) {
                    for strip in pieces(span.clone(), width).filter(|_| runs > 0) {
                        let packed = match &self.packed {
                            Some(form) => {
                                &form.bytes(running)[strip.start * self.row_bytes..][..bytes]
                            }
                            None => {
                                let offset = strip.start as isize * self.weight.steps[0];
                                let shape = [strip.len(), self.row_bytes];
                                let blocks =
                                    self.weight.load(running, &mut for_weight, offset, shape);
                                pack(&self.loops, blocks, spare);
                                &*spare
                            }
                        };
                        self.multiply(packed, activations, &mut sums[strip.start - span.start..]);
                    }
                    let bias = self.bias.as_ref().map_or(&[][..], |bias| {
                        let offset = span.start as isize * bias.steps[1];
                        bias.load(running, &mut for_bias, offset, [1, span.len()]).row(0)
                    });
                    let mut piece = region.piece(matrix, rows.clone(), span);
                    self.store(&mut for_output, sums, bias, piece.whole());
                    if let Some(epilogue) = &self.epilogue {
                        epilogue.apply(piece.elements(0..rows.len()), scratch.rest());
                    }
                }
            }
        }
        Ok(())
    }
}
