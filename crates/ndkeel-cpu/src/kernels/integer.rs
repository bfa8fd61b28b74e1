//! `integer_linear`: exact sums of products of bytes.
//!
//! The dot products take any byte of the weight, but no activation of −128. So an unsigned activation
//! `u` becomes `127 − u`, which is −128 only for the greatest value, a rare one even after a ReLU. It
//! is raised by one, and the runs that have any get a second dot product for the difference. The
//! zero points enter afterwards, through the sums of each row and column.
//!
//! Quantisers often keep weights within ±64, to spare AVX2's sums of 16 bits. A strip of such weights
//! is lifted to 0..=128, where those sums need no instruction for the signs.

use std::ops::Range;

use bytemuck::{cast, cast_slice, cast_slice_mut};
use ndkeel_constants::WeakHolder;
use ndkeel_core::{DType, Result};
use ndkeel_surface::Job;

use super::elementwise::Epilogue;
use super::frozen::Frozen;
use super::kernel::{Kernel, Needs, Parts, Phase, Slot};
use super::lowering::Lowering;
use crate::memory::grid::{COLUMNS, Cells, Grid, MATRICES, ROWS, Split};
use crate::memory::port::{Port, Reader};
use crate::memory::scratch::Scratch;
use crate::memory::tile::{Tile, TileMut};
use crate::memory::tiling::{Input, Running, Target};
use crate::memory::walk::{Axis, Walk, pieces};
use crate::memory::weights::Form;
use crate::simd::{Dot, WithDot, with_dot};

/// The terms that one call of [`Dot::dot`] takes.
const RUN: usize = 16;

/// The rows of a register tile, and the most that share a pass over the weight.
const TILE: usize = 6;
const CHUNK: usize = 16 * TILE;

/// The columns that are finished together, and the pitch that keeps their rows out of each other's
/// cache sets.
const SPAN: usize = 256;
const PITCH: usize = SPAN + 16;

/// The nanoseconds to fetch or prepare a byte, and for a register of products by one term.
const FETCHING: f32 = 0.05;
const MULTIPLYING: f32 = 0.1;

/// The lift of a strip whose weights are as they were.
const UNLIFTED: i32 = -1;

type Run = [u32; RUN / 4];
type Finish = fn(&[i32], &[i32], [i32; 2], &mut [i32]);

/// Some rows of activations, each a whole number of runs.
struct Rows<'a> {
    depth: usize,
    runs: usize,
    values: &'a mut [Run],
    /// At the start of each row, the runs that were raised: the position, and then by how much.
    raised: &'a mut [[u32; 1 + RUN / 4]],
    /// For each row, how many those are, and the sum of its unsigned activations.
    totals: &'a mut [[u32; 2]],
}

#[derive(Clone, Copy)]
struct Loops {
    /// The rows of the weight in a strip.
    lanes: usize,
    is_unsigned: bool,
    lifts: bool,
    prepare: fn(&[u8], u8, &mut Rows<'_>, usize),
    multiply: fn(&[u8], &Rows<'_>, usize, i32, &mut [i32]),
    finish: Finish,
}

#[derive(Clone, Copy)]
struct Choice;

impl WithDot for Choice {
    type Output = Loops;

    fn with<D: Dot>(self) -> Loops {
        Loops {
            lanes: D::LANES,
            is_unsigned: D::UNSIGNED,
            lifts: D::PREFERS_SEVEN_BITS,
            prepare: prepare::<D>,
            multiply: multiply::<D>,
            finish: finish::<D>,
        }
    }
}

/// Fills one row, from bytes that `flip` makes unsigned.
fn prepare<D: Dot>(bytes: &[u8], flip: u8, rows: &mut Rows<'_>, row: usize) {
    D::enter(
        #[inline(always)]
        || {
            let (first, mut count) = (row * rows.runs, 0);
            let (values, padding) = cast_slice_mut::<_, u8>(&mut rows.values[first..][..rows.runs])
                .split_at_mut(bytes.len());
            values
                .iter_mut()
                .zip(bytes)
                .for_each(|(to, from)| *to = 127u8.wrapping_sub((from ^ flip).min(254)));
            padding.fill(0);
            let (sum, most) = bytes.iter().fold((0u32, 0), |(sum, most), it| {
                (sum.wrapping_add(u32::from(it ^ flip)), most.max(it ^ flip))
            });
            for (position, run) in (0..).zip(bytes.chunks(RUN)).filter(|_| most == u8::MAX) {
                if run.contains(&!flip) {
                    let by: [i8; RUN] =
                        std::array::from_fn(|n| -i8::from(run.get(n) == Some(&!flip)));
                    let [a, b, c, d]: Run = cast(by);
                    rows.raised[first + count] = [position, a, b, c, d];
                    count += 1;
                }
            }
            rows.totals[row] = [count as u32, sum];
        },
    );
}

/// Writes, [`PITCH`] apart, each row's sums of `(u − zero) · weight` for one strip.
fn multiply<D: Dot>(strip: &[u8], rows: &Rows<'_>, count: usize, zero: i32, sums: &mut [i32]) {
    D::enter(
        #[inline(always)]
        || {
            let (weights, of_columns) = strip.split_at(rows.runs * RUN * D::LANES);
            let mut starts = [0i32; 16];
            let (of_columns, lift) = cast_slice::<_, i32>(of_columns).split_at(D::LANES);
            starts
                .iter_mut()
                .zip(of_columns)
                .for_each(|(start, sum)| *start = sum.wrapping_mul(127 - zero));
            let start = D::load(cast_slice(&starts));
            if D::PREFERS_SEVEN_BITS && lift[0] != UNLIFTED {
                tiles::<D, 7>((weights, lift[0]), rows, count, start, sums);
            } else {
                tiles::<D, 8>((weights, 0), rows, count, start, sums);
            }
        },
    );
}

#[inline(always)]
fn tiles<D: Dot, const BITS: usize>(
    strip: (&[u8], i32),
    rows: &Rows<'_>,
    count: usize,
    start: D,
    sums: &mut [i32],
) {
    let whole = count / TILE * TILE;
    for first in (0..whole).step_by(TILE) {
        tile::<D, TILE, BITS>(strip, rows, first, start, sums);
    }
    for row in whole..count {
        tile::<D, 1, BITS>(strip, rows, row, start, sums);
    }
}

#[inline(always)]
fn tile<D: Dot, const N: usize, const BITS: usize>(
    (weights, lift): (&[u8], i32),
    rows: &Rows<'_>,
    first: usize,
    start: D,
    sums: &mut [i32],
) {
    let weights = &cast_slice::<_, [D; 4]>(weights)[..rows.runs];
    let values: [&[Run]; N] =
        std::array::from_fn(|n| &rows.values[(first + n) * rows.runs..][..rows.runs]);
    // Flipping every bit before and after subtracts the products from the start.
    let ones = D::splat(u32::MAX);
    let mut dots = [start.xor(ones); N];
    for run in 0..rows.runs {
        for n in 0..N {
            dots[n] = dots[n].dot(&weights[run], &values[n][run], BITS);
        }
    }
    for (row, mut dot) in (first..).zip(dots) {
        for [position, by @ ..] in &rows.raised[row * rows.runs..][..rows.totals[row][0] as usize] {
            dot = dot.dot(&weights[*position as usize], by, BITS);
        }
        if BITS == 7 {
            let negated = rows.totals[row][1].wrapping_sub((rows.depth as u32).wrapping_mul(127));
            dot = dot.add(D::splat(negated.wrapping_mul(lift as u32)));
        }
        dot.xor(ones).store(cast_slice_mut(&mut sums[row * PITCH..]));
    }
}

/// Takes from a row's sums each column's shifted zero point times the row's total.
fn finish<D: Dot>(sums: &[i32], zeros: &[i32], [shift, total]: [i32; 2], out: &mut [i32]) {
    D::enter(
        #[inline(always)]
        || {
            for ((out, sum), zero) in out.iter_mut().zip(sums).zip(zeros) {
                *out = sum.wrapping_sub((zero + shift).wrapping_mul(total));
            }
        },
    );
}

/// How a weight's bytes are laid out for the dot products.
#[derive(Clone, Copy)]
struct Packing {
    lanes: usize,
    runs: usize,
    lifts: bool,
    is_unsigned: bool,
    /// What that adds to each weight: ±128 if its own dtype is the other one.
    shift: i32,
}

impl Packing {
    /// Four terms of each row side by side, then each row's sum, and then a register for the lift.
    fn bytes(self) -> usize {
        (self.runs * RUN + 8) * self.lanes
    }

    fn pack(self, weight: Tile<'_>, strip: &mut [u8]) {
        strip.fill(0);
        let (words, sums) =
            cast_slice_mut::<_, [u8; 4]>(strip).split_at_mut(self.runs * RUN / 4 * self.lanes);
        for (lane, sum) in sums.iter_mut().enumerate().take(weight.rows()) {
            let (row, flip, bias) =
                (weight.bytes(lane), self.shift as u8, if self.is_unsigned { 0 } else { 128 });
            let (whole, rest) = row.as_chunks::<4>();
            let mut words = words[lane..].iter_mut().step_by(self.lanes);
            whole.iter().zip(&mut words).for_each(|(from, to)| *to = from.map(|it| it ^ flip));
            words.next().into_iter().flatten().zip(rest).for_each(|(to, from)| *to = from ^ flip);
            let value = |byte: &u8| i32::from(byte ^ flip ^ bias) - i32::from(bias);
            *sum = row.iter().map(value).fold(0, i32::wrapping_add).to_ne_bytes();
        }
        if self.lifts {
            let all = cast_slice_mut::<_, i8>(words);
            let (least, most) = all.iter().fold((0, 0), |(a, b), &it| (it.min(a), it.max(b)));
            let fits = most.abs_diff(least) <= 128;
            if fits {
                all.iter_mut().for_each(|it| *it = it.wrapping_sub(least));
            }
            sums[self.lanes] = if fits { -i32::from(least) } else { UNLIFTED }.to_ne_bytes();
        }
    }
}

struct IntegerLinear {
    loops: Loops,
    packing: Packing,
    /// Steps through the rows of `x`.
    walk: Walk<1>,
    x: Reader,
    /// What makes an element of `x` unsigned.
    flip: u8,
    weight: Reader,
    packed: Option<Form>,
    zeros: [Reader; 2],
    output: Port,
    grid: Grid,
    epilogue: Option<Epilogue>,
    /// Of one of the output's matrices, which is all of it unless its strides are uneven.
    rows: usize,
    columns: usize,
    depth: usize,
    chunk: usize,
}

pub(super) fn lower(cx: &Lowering<'_>, job: &Job<'_>, slot: &mut Slot) -> Result<()> {
    let [x, weight, of_x, of_weight] = [0, 1, 2, 3].map(|n| Input::of(job.input(n)?));
    let (x, weight, out) = (x?, weight?, Target::of(job, 0)?);
    let (level, loops, rank) = (cx.level, with_dot(cx.level, true, Choice), out.view.rank());
    let reader = |it: &Input<'_>, dtype| Reader::new(level, it, dtype, [0, it.step(0, 1)]);
    let (last, is_unsigned) = (rank - 1, loops.is_unsigned);
    let (depth, columns) = (x.shape()[last], out.shape()[last]);
    let all = out.view.len() / columns;
    let rows = if Grid::fits(&out, [all, columns]) { all } else { out.shape()[last - 1] };
    let chunk = rows.div_ceil(rows.div_ceil(CHUNK)).next_multiple_of(TILE);
    let splits = [
        Split::every(all / rows, 1),
        Split::every(rows, chunk),
        Split::every(columns, loops.lanes),
    ];
    let shift = 128 * (i32::from(is_unsigned) - i32::from(weight.dtype == DType::U8));
    let packing = Packing {
        lanes: loops.lanes,
        runs: depth.div_ceil(RUN),
        lifts: loops.lifts,
        is_unsigned,
        shift,
    };
    let mut kernel = IntegerLinear {
        loops,
        packing,
        walk: (0..last).map(|axis| Axis::of(x.shape(), axis, [&x])).collect(),
        x: reader(&x, DType::U8),
        flip: if x.dtype == DType::U8 { 0 } else { 128 },
        weight: Reader::new(level, &weight, DType::U8, [weight.step(0, 2), weight.step(1, 2)]),
        packed: None,
        zeros: [reader(&of_x?, DType::I32), reader(&of_weight?, DType::I32)],
        output: Port::writing(level, out.dtype, DType::I32, out.step(last, rank)),
        grid: Grid::new(out, Cells::new(splits, [MATRICES, ROWS, COLUMNS])),
        epilogue: cx.epilogue,
        rows,
        columns,
        depth,
        chunk,
    };
    if let Some(frozen) = Frozen::of(cx, job).filter(|_| depth > 0) {
        let Reader { source, steps, .. } = kernel.weight;
        let pack = |running: Running<'_>, strips: Range<usize>, form: &mut [u8]| {
            let (whole, mut dense) =
                (source.tile(running, 0, steps, [columns, depth]), vec![0u8; loops.lanes * depth]);
            let rows = pieces(strips.start * loops.lanes..columns, loops.lanes);
            for (rows, strip) in rows.zip(form.chunks_exact_mut(packing.bytes())) {
                let mut tile = TileMut::packed(&mut dense, 1, [rows.len(), depth]);
                tile.copy_from(level, whole.some_rows(rows));
                packing.pack(tile.view(), strip);
            }
        };
        let key =
            [columns, depth, steps[0] as usize, steps[1] as usize, loops.lanes, shift as usize];
        let size = [columns.div_ceil(loops.lanes), packing.bytes()];
        kernel.packed =
            frozen.form(b"cpubytes", key, size, steps[1] == 1 && steps[0] > 0, &pack)?;
    }
    slot.put(kernel);
    Ok(())
}

impl IntegerLinear {
    /// The bytes of a strip that is packed on the way.
    fn spare(&self) -> usize {
        if self.packed.is_some() { 0 } else { self.packing.bytes() }
    }
}

impl Kernel for IntegerLinear {
    fn packed(&self) -> Option<&WeakHolder> {
        self.packed.as_ref().map(|form| &form.holder)
    }

    fn cost_of_a_cut(&self) -> f32 {
        self.chunk.min(self.rows) as f32 * self.depth as f32 * FETCHING
    }

    fn needs(&self) -> Needs {
        let runs = self.chunk.saturating_mul(self.packing.runs);
        let rooms = [
            Scratch::room::<Run>(runs),
            Scratch::room::<[u32; 5]>(runs),
            Scratch::room::<[u32; 2]>(self.chunk),
            Scratch::room::<i32>(self.chunk * PITCH),
            Scratch::room::<u8>(self.spare()),
            self.x.port.room(self.depth),
            self.weight.port.room(self.spare()),
            2 * self.zeros[1].port.room(SPAN),
            self.output.room(SPAN),
            self.epilogue.as_ref().map_or(0, Epilogue::scratch_bytes),
        ];
        Needs { scratch: rooms.into_iter().fold(0, usize::saturating_add), ..Needs::default() }
    }

    fn phase(&self, _: usize) -> Phase {
        let (parts, registers) = (self.grid.parts(), self.columns.div_ceil(self.loops.lanes));
        let products = self.walk.len() as f32 * self.depth as f32 * registers as f32;
        Phase {
            parts,
            cost: parts as f32 * self.packing.bytes() as f32 * FETCHING + products * MULTIPLYING,
        }
    }

    fn run(&self, _: usize, parts: Parts<'_>, mut scratch: Scratch<'_>) -> Result<()> {
        let (running, Packing { runs, lanes, shift, .. }) = (parts.running(), self.packing);
        let (values, raised) = (scratch.take(self.chunk * runs), scratch.take(self.chunk * runs));
        let mut prepared =
            Rows { depth: self.depth, runs, values, raised, totals: scratch.take(self.chunk) };
        let (sums, spare) = (scratch.take::<i32>(self.chunk * PITCH), scratch.take(self.spare()));
        let mut for_x = self.x.port.stage(&mut scratch, self.depth);
        let mut for_weight = self.weight.port.stage(&mut scratch, spare.len());
        let mut for_zeros = self.zeros.map(|it| it.port.stage(&mut scratch, SPAN));
        let mut for_output = self.output.stage(&mut scratch, SPAN);
        let zero = self.zeros[0].load(running, &mut for_zeros[0], 0, [1, 1]).row::<i32>(0)[0]
            + i32::from(self.flip);
        for mut region in self.grid.regions(parts) {
            let [matrices, rows, columns] = region.places();
            for (matrix, rows) in
                matrices.flat_map(|it| pieces(rows.clone(), self.chunk).map(move |rows| (it, rows)))
            {
                for (n, row) in rows.clone().enumerate() {
                    let [offset] = self.walk.offsets(matrix * self.rows + row);
                    let bytes = (runs > 0).then(|| {
                        self.x.load(running, &mut for_x, offset, [1, self.depth]).bytes(0)
                    });
                    (self.loops.prepare)(bytes.unwrap_or_default(), self.flip, &mut prepared, n);
                }
                for span in pieces(columns.clone(), SPAN) {
                    for strip in pieces(span.clone(), lanes) {
                        let packed = match &self.packed {
                            Some(form) => {
                                &form.bytes(running)[strip.start / lanes * self.packing.bytes()..]
                            }
                            None if runs == 0 => {
                                spare.fill(0);
                                &*spare
                            }
                            None => {
                                let offset = strip.start as isize * self.weight.steps[0];
                                self.packing.pack(
                                    self.weight.load(
                                        running,
                                        &mut for_weight,
                                        offset,
                                        [strip.len(), self.depth],
                                    ),
                                    spare,
                                );
                                &*spare
                            }
                        };
                        let (packed, sums) = (
                            &packed[..self.packing.bytes()],
                            &mut sums[strip.start - span.start..],
                        );
                        (self.loops.multiply)(packed, &prepared, rows.len(), zero, sums);
                    }
                    let offset = span.start as isize * self.zeros[1].steps[1];
                    let zeros = self.zeros[1]
                        .load(running, &mut for_zeros[1], offset, [1, span.len()])
                        .row::<i32>(0);
                    let mut piece = region.piece(matrix, rows.clone(), span.clone());
                    for (n, sums) in sums.chunks(PITCH).take(rows.len()).enumerate() {
                        let total = (prepared.totals[n][1] as i32)
                            .wrapping_sub(zero.wrapping_mul(self.depth as i32));
                        self.output.write(
                            &mut for_output,
                            piece.whole().part(n..n + 1, 0..span.len()),
                            |mut out| (self.loops.finish)(sums, zeros, [shift, total], out.row(0)),
                        );
                    }
                    if let Some(epilogue) = &self.epilogue {
                        epilogue.apply(piece.elements(0..rows.len()), scratch.rest());
                    }
                }
            }
        }
        Ok(())
    }
}
