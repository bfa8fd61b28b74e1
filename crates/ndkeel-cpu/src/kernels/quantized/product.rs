//! The inner loops of a quantised product, written once for every format and register.
//!
//! One row decodes the weights as it goes. More rows share a stretch of decoded weights that stays in
//! L1. Either way a sum takes its groups in order, through [`accumulate`], so the bits are the same.

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use ndkeel_core::BlockFormat;
use ndkeel_core::definition::Definition;

use super::activations::{Activations, Meeting, RUN};
use super::panel::{Bytes, Packing, Weights};
use crate::simd::cache::{LINE, prefetch};
use crate::simd::{Dot, Level, WithDot, with_dot};

/// The rows of a register tile.
pub(super) const TILE_ROWS: usize = 4;

/// One run of its activations.
type Tile = [Activations; TILE_ROWS];

/// The most runs of weights that are decoded at a time.
const STRETCH: usize = 20;

/// How many bytes ahead weights are fetched.
const AHEAD: usize = 4096;

/// The loops for one format on one kind of register.
#[derive(Clone, Copy)]
pub(super) struct Loops {
    /// The rows of the weight in a panel.
    pub lanes: usize,
    /// Those in a strip: the one or two panels of a register tile.
    pub strip: usize,
    pub meeting: Meeting,
    pub packing: &'static Packing,
    pub pack: fn(&Packing, &[&[u8]], &mut [u8]),
    /// Writes a strip's sums for one row.
    pub one_row: fn(&[u8], &[Activations], &mut [f32]),
    /// Writes a strip's sums, in rows a pitch apart, for whole tiles. Those have each run's
    /// activations side by side.
    pub tiles: fn(&[u8], &[Tile], &mut [f32], usize),
}

impl Loops {
    pub(super) fn new(level: Level, extensions: bool, format: BlockFormat) -> Self {
        with_dot(level, extensions, Choice(format))
    }

    fn of<D: Dot, const FORMAT: usize>() -> Self {
        let format = definition::<FORMAT>();
        let offset = const { Bytes::of::<D>(definition::<FORMAT>()) }.offset.into();
        Self {
            lanes: D::LANES,
            strip: if D::WIDE { 2 * D::LANES } else { D::LANES },
            meeting: Meeting { halved: format.group < RUN, offset },
            packing: &const { Packing::of(definition::<FORMAT>()) },
            pack: match D::LANES {
                16 => Packing::pack::<16>,
                8 => Packing::pack::<8>,
                _ => Packing::pack::<4>,
            },
            one_row: if const { D::WIDE } {
                one_row::<D, FORMAT, 2>
            } else {
                one_row::<D, FORMAT, 1>
            },
            tiles: if const { D::WIDE } { tiles::<D, FORMAT, 2> } else { tiles::<D, FORMAT, 1> },
        }
    }
}

#[derive(Clone, Copy)]
struct Choice(BlockFormat);

impl WithDot for Choice {
    type Output = Loops;

    fn with<D: Dot>(self) -> Loops {
        let loops: [fn() -> Loops; BlockFormat::ALL.len()] = [
            Loops::of::<D, 0>,
            Loops::of::<D, 1>,
            Loops::of::<D, 2>,
            Loops::of::<D, 3>,
            Loops::of::<D, 4>,
            Loops::of::<D, 5>,
            Loops::of::<D, 6>,
            Loops::of::<D, 7>,
            Loops::of::<D, 8>,
            Loops::of::<D, 9>,
            Loops::of::<D, 10>,
            Loops::of::<D, 11>,
            Loops::of::<D, 12>,
        ];
        loops[BlockFormat::ALL.iter().position(|&it| it == self.0).expect("all are listed")]()
    }
}

#[inline(always)]
const fn definition<const FORMAT: usize>() -> &'static Definition {
    const { BlockFormat::ALL[FORMAT].definition() }
}

/// Decodes one run of each of a strip's panels, and asks for a run's share of the bytes further on.
#[inline(always)]
fn read<D: Dot, const FORMAT: usize, const PANELS: usize>(
    strip: &[u8],
    run: usize,
    ahead: usize,
) -> [Weights<D>; PANELS] {
    let (format, bytes) =
        (definition::<FORMAT>(), const { Bytes::of::<D>(definition::<FORMAT>()) });
    let (runs, size) = (format.elements / RUN, format.bytes * D::LANES);
    let mut weights = [Weights::zeroed(); PANELS];
    for (panel, weights) in weights.iter_mut().enumerate() {
        let block = &strip[(run / runs * PANELS + panel) * size..][..size];
        *weights = Weights::read(format, bytes, block, run % runs);
    }
    let share = PANELS * size / runs;
    prefetch(strip.as_ptr().wrapping_add(run * share + ahead), 0..share.next_multiple_of(LINE));
    weights
}

/// Adds one run's products to a tile of sums.
#[inline(always)]
fn accumulate<D: Dot, const FORMAT: usize, const PANELS: usize, const ROWS: usize>(
    sums: &mut [[D; PANELS]; ROWS],
    weights: &[Weights<D>; PANELS],
    rows: &[Activations; ROWS],
) {
    let (format, bytes) =
        (definition::<FORMAT>(), const { Bytes::of::<D>(definition::<FORMAT>()) });
    let halves = format.group / (RUN / 2);
    for group in 0..RUN / format.group {
        let mut dots = [[D::zeroed(); PANELS]; ROWS];
        for (dots, row) in dots.iter_mut().zip(rows).filter(|_| bytes.offset != 0) {
            *dots = [D::splat(row.starts[group] as u32); PANELS];
        }
        for half in group * halves..(group + 1) * halves {
            for (dots, row) in dots.iter_mut().zip(rows) {
                for (dot, weights) in dots.iter_mut().zip(weights) {
                    *dot = dot.dot(&weights.codes[half], &row.words[half], bytes.bits);
                }
            }
        }
        for (n, row) in rows.iter().enumerate() {
            for (panel, weights) in weights.iter().enumerate() {
                let mut term = dots[n][panel].to_float().mul(weights.scales[group]);
                if format.minimum.is_some() {
                    term = weights.minima[group].mul_add(D::splat(row.sums[group].to_bits()), term);
                }
                sums[n][panel] = term.mul_add(D::splat(row.scale.to_bits()), sums[n][panel]);
            }
        }
    }
}

fn one_row<D: Dot, const FORMAT: usize, const PANELS: usize>(
    strip: &[u8],
    row: &[Activations],
    results: &mut [f32],
) {
    D::enter(
        #[inline(always)]
        || {
            let mut sums = [[D::zeroed(); PANELS]];
            for (run, activations) in row.iter().enumerate() {
                let weights = read::<D, FORMAT, PANELS>(strip, run, AHEAD);
                accumulate::<D, FORMAT, PANELS, 1>(
                    &mut sums,
                    &weights,
                    std::array::from_ref(activations),
                );
            }
            for (panel, sum) in sums[0].into_iter().enumerate() {
                sum.store(cast_slice_mut(&mut results[panel * D::LANES..]));
            }
        },
    )
}

fn tiles<D: Dot, const FORMAT: usize, const PANELS: usize>(
    strip: &[u8],
    activations: &[Tile],
    results: &mut [f32],
    pitch: usize,
) {
    D::enter(
        #[inline(always)]
        || {
            let format = definition::<FORMAT>();
            let runs = strip.len() / (PANELS * D::LANES * format.bytes) * (format.elements / RUN);
            let stretch = runs.div_ceil(runs.div_ceil(STRETCH));
            let mut decoded = [[Weights::<D>::zeroed(); PANELS]; STRETCH];
            for first in (0..runs).step_by(stretch) {
                let decoded = &mut decoded[..stretch.min(runs - first)];
                for (n, weights) in decoded.iter_mut().enumerate() {
                    *weights =
                        read::<D, FORMAT, PANELS>(strip, first + n, strip.len() / runs * stretch);
                }
                for (tile, activations) in activations.chunks_exact(runs).enumerate() {
                    let place = |row, panel| (tile * TILE_ROWS + row) * pitch + panel * D::LANES;
                    let mut sums = [[D::zeroed(); PANELS]; TILE_ROWS];
                    for (row, sums) in sums.iter_mut().enumerate().filter(|_| first > 0) {
                        for (panel, sum) in sums.iter_mut().enumerate() {
                            *sum = D::load(cast_slice(&results[place(row, panel)..]));
                        }
                    }
                    for (weights, rows) in decoded.iter().zip(&activations[first..]) {
                        accumulate::<D, FORMAT, PANELS, TILE_ROWS>(&mut sums, weights, rows);
                    }
                    for (row, sums) in sums.into_iter().enumerate() {
                        for (panel, sum) in sums.into_iter().enumerate() {
                            sum.store(cast_slice_mut(&mut results[place(row, panel)..]));
                        }
                    }
                }
            }
        },
    )
}
