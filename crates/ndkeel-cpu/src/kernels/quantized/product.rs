//! The inner loops of a quantised product, written once for every format and register.
//!
//! One row decodes the weights as it goes. More rows share a stretch of decoded weights that stays in
//! L1. Either way a sum takes its groups in order, through [`accumulate`], so the bits are the same.
#![allow(
    clippy::needless_range_loop,
    reason = "iterators are not always inlined, and these must be"
)]

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use ndkeel_core::BlockFormat;
use ndkeel_core::definition::Definition;

use super::activations::{Activations, Meeting, RUN, WORDS};
use super::panel::{Bytes, Packing, Recipe, Weights, unrolled};
use crate::memory::walk::pieces;
use crate::simd::cache::{LINE, prefetch};
use crate::simd::{Dot, Level, WithDot, with_dot};

/// The rows of a register tile.
pub(super) const TILE_ROWS: usize = 4;

/// One run of its activations.
type Tile = [Activations; TILE_ROWS];

/// The most runs of weights that are decoded at a time.
const STRETCH: usize = 24;

/// How many bytes ahead weights are fetched.
const AHEAD: usize = 2048;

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

/// The runs in a block.
const fn runs<const FORMAT: usize>() -> usize {
    definition::<FORMAT>().elements / RUN
}

/// The bytes of one block of each of a strip's rows.
const fn bytes<D: Dot, const FORMAT: usize, const PANELS: usize>() -> usize {
    definition::<FORMAT>().bytes * D::LANES * PANELS
}

/// Decodes one run of each of a strip's panels, and asks for a run's share of the bytes further on.
#[inline(always)]
fn read<D: Dot, const FORMAT: usize, const PANELS: usize, const RUN: usize>(
    blocks: &[u8],
    ahead: usize,
) -> [Weights<D>; PANELS] {
    let size = bytes::<D, FORMAT, PANELS>();
    let share = size.div_ceil(LINE);
    let lines = |run: usize| run * share / runs::<FORMAT>() * LINE;
    prefetch(blocks.as_ptr().wrapping_add(ahead), lines(RUN)..lines(RUN + 1));
    let mut weights = [Weights::zeroed(); PANELS];
    for panel in 0..PANELS {
        let block = &blocks[panel * size / PANELS..][..size / PANELS];
        // A function of its own is optimised once, and not anew wherever it is inlined.
        weights[panel] = D::enter(
            #[inline(always)]
            || {
                Weights::read(
                    &const { Recipe::of::<D>(definition::<FORMAT>(), RUN) },
                    &block[..bytes::<D, FORMAT, 1>()],
                )
            },
        );
    }
    weights
}

/// Adds one run's products to a tile of sums.
#[inline(always)]
fn accumulate<D: Dot, const FORMAT: usize, const PANELS: usize, const ROWS: usize>(
    sums: &mut [[D; PANELS]; ROWS],
    weights: &[Weights<D>; PANELS],
    rows: &[Activations; ROWS],
) {
    D::enter(
        #[inline(always)]
        || {
            let (format, bytes) =
                (definition::<FORMAT>(), const { Bytes::of::<D>(definition::<FORMAT>()) });
            let words = format.group / 4;
            for group in 0..WORDS / words {
                for n in 0..ROWS {
                    let (row, sums) = (&rows[n], &mut sums[n]);
                    let own = group * words..(group + 1) * words;
                    for panel in 0..PANELS {
                        let (sum, weights) = (&mut sums[panel], &weights[panel]);
                        let start =
                            D::splat(if bytes.offset == 0 { 0 } else { row.starts[group] as u32 });
                        let dot = start.dot(
                            &weights.codes[own.clone()],
                            &row.words[own.clone()],
                            bytes.bits,
                        );
                        let mut term = dot.to_float().mul(weights.scales[group]);
                        if format.minimum.is_some() {
                            term = weights.minima[group]
                                .mul_add(D::splat(row.sums[group].to_bits()), term);
                        }
                        *sum = term.mul_add(D::splat(row.scale.to_bits()), *sum);
                    }
                }
            }
        },
    )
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
            let (each, size) = (runs::<FORMAT>(), bytes::<D, FORMAT, PANELS>());
            for block in 0..row.len() / each {
                let (blocks, row) = (&strip[block * size..][..size], &row[block * each..][..each]);
                unrolled!(N => if const { N < runs::<FORMAT>() } {
                    let weights = read::<D, FORMAT, PANELS, N>(blocks, AHEAD);
                    accumulate::<D, FORMAT, PANELS, 1>(&mut sums, &weights, std::array::from_ref(&row[N]));
                });
            }
            for panel in 0..PANELS {
                sums[0][panel].store(cast_slice_mut(&mut results[panel * D::LANES..]));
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
            let (each, size) = (runs::<FORMAT>(), bytes::<D, FORMAT, PANELS>());
            let count = strip.len() / size;
            let (all, stretch) = (count * each, count.div_ceil(count.div_ceil(STRETCH / each)));
            let mut decoded = [[Weights::<D>::zeroed(); PANELS]; STRETCH];
            for own in pieces(0..count, stretch) {
                let (first, decoded) = (own.start * each, &mut decoded[..own.len() * each]);
                for block in 0..own.len() {
                    let blocks = &strip[(own.start + block) * size..][..size];
                    let decoded = &mut decoded[block * each..][..each];
                    unrolled!(N => if const { N < runs::<FORMAT>() } {
                        decoded[N] = read::<D, FORMAT, PANELS, N>(blocks, stretch * size);
                    });
                }
                for (tile, activations) in activations.chunks_exact(all).enumerate() {
                    let place = |row, panel| (tile * TILE_ROWS + row) * pitch + panel * D::LANES;
                    let mut sums = [[D::zeroed(); PANELS]; TILE_ROWS];
                    for row in 0..if first > 0 { TILE_ROWS } else { 0 } {
                        for panel in 0..PANELS {
                            sums[row][panel] = D::load(cast_slice(&results[place(row, panel)..]));
                        }
                    }
                    let rows = &activations[first..][..decoded.len()];
                    for run in 0..decoded.len() {
                        accumulate::<D, FORMAT, PANELS, TILE_ROWS>(
                            &mut sums,
                            &decoded[run],
                            &rows[run],
                        );
                    }
                    for row in 0..TILE_ROWS {
                        for panel in 0..PANELS {
                            sums[row][panel]
                                .store(cast_slice_mut(&mut results[place(row, panel)..]));
                        }
                    }
                }
            }
        },
    )
}
