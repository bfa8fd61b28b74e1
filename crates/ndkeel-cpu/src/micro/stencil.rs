//! Folds each window of a plane into one pixel, for a few planes at once.

use std::hint::black_box;
use std::ops::Range;

use super::Routines;
use super::gather::{ANY_STEP, Load, PlaneReader, has_steps};
use super::tile::DEPTH_BLOCK;
use super::windows::{Pixels, TapLoad, Windows};
use crate::memory::scratch::Scratch;
use crate::memory::tile::{Stack, Tile, TileMut};
use crate::memory::walk::pieces;
use crate::simd::copy::Strided;
use crate::simd::{Number, Vector, first_lanes};

/// The channels that share each run of a stencil: enough sums to hide a multiply-add's latency.
pub(crate) const STENCIL_CHANNELS: usize = 8;

/// The runs listed at a time, unless one vector needs more. They take half of L1.
const LISTED_RUNS: usize = 640;

/// The longest [period](Windows::period) whose runs are copied.
const REPEATED_VECTORS: usize = 15;

pub(super) type Loop = unsafe fn(&StencilCall<'_>, PlaneReader);

/// How a stencil combines what its window sees.
#[derive(Clone, Copy)]
pub(crate) enum Fold<'a> {
    Max,
    /// The sum over the divisor.
    Mean(f64),
    /// A packed table in the type of the sums with [`STENCIL_CHANNELS`] columns: a row of biases, and
    /// then a row of weights for each tap.
    Weighted(Tile<'a>),
}

/// The runs of a stretch of pixels, listed once to be applied to many planes.
pub(crate) struct Runs<'a> {
    routines: &'a Routines,
    windows: &'a Windows,
    /// The runs of each vector of pixels in turn.
    list: &'a mut [TapLoad],
    pixels: usize,
}

impl<'a> Runs<'a> {
    /// A vector more always fits while the list has fewer than [`LISTED_RUNS`].
    fn capacity(routines: &Routines, windows: &Windows) -> usize {
        windows.most_runs(routines.lanes).saturating_add(LISTED_RUNS + 1)
    }

    pub(crate) fn room(routines: &Routines, windows: &Windows) -> usize {
        Scratch::room::<TapLoad>(Self::capacity(routines, windows))
    }

    pub(crate) fn new<'b: 'a>(
        routines: &'a Routines,
        windows: &'a Windows,
        scratch: &mut Scratch<'b>,
    ) -> Self {
        Self { routines, windows, list: scratch.take(Self::capacity(routines, windows)), pixels: 0 }
    }

    /// Lists the first few of some pixels, and says how many. A long sum is taken `in_blocks`.
    pub(crate) fn list(&mut self, pixels: Range<usize>, in_blocks: bool) -> usize {
        let (windows, runs, mut seen) = (self.windows, &mut *self.list, Pixels::default());
        let (mut len, mut taken) = (0, 0);
        let (lanes, (period, shift)) = (self.routines.lanes, windows.period(self.routines.lanes));
        // Where the runs of the latest vectors start.
        let mut starts = [0; REPEATED_VECTORS + 1];
        self.pixels = 0;
        for (n, vector) in pieces(pixels, lanes).enumerate() {
            if len >= LISTED_RUNS {
                break;
            }
            taken += vector.len();
            starts[n % starts.len()] = len;
            // A narrow image has many runs, and they cost more to find than to apply.
            if (period..).contains(&n)
                && period <= REPEATED_VECTORS
                && vector.len() == lanes
                && windows.clears_top_and_bottom(vector.start - period * lanes..vector.end)
            {
                for run in
                    starts[(n - period) % starts.len()]..starts[(n - period + 1) % starts.len()]
                {
                    runs[len] =
                        TapLoad { offset: runs[run].offset.wrapping_add(shift), ..runs[run] };
                    len += 1;
                }
                continue;
            }
            seen.place(windows, vector);
            let (first, mut in_block) = (len, 0);
            for down in seen.taps(windows, 0) {
                for across in seen.taps(windows, 1) {
                    let count = seen.runs(windows, [down, across], &mut runs[len..]);
                    (len, in_block) = (len + count, in_block + usize::from(count > 0));
                    if in_block == DEPTH_BLOCK && in_blocks {
                        (runs[len - 1].ends, in_block) = (TapLoad::ENDS_BLOCK, 0);
                    }
                }
            }
            if len == first {
                (runs[len], len) = (TapLoad::default(), len + 1);
            }
            runs[len - 1].ends = TapLoad::ENDS_VECTOR;
        }
        self.pixels = taken;
        taken
    }

    /// Writes the listed pixels to each row of `to`, from the plane that `plane` names for that row.
    #[inline]
    pub(crate) fn fold(
        &self,
        fold: Fold<'_>,
        (planes, plane): (Stack<'_>, impl Fn(usize) -> usize),
        to: TileMut<'_>,
    ) {
        let (routines, to) = (self.routines, to.view());
        let [channels, pixels] = to.shape();
        assert!(routines.can_load(to) && (1..=STENCIL_CHANNELS).contains(&channels));
        assert!(pixels == self.pixels);
        if let Fold::Weighted(table) = fold {
            assert!(routines.can_load(table) && table.is_packed());
            assert!(table.shape() == [self.windows.taps() + 1, STENCIL_CHANNELS]);
        }
        let source = PlaneReader::new(routines, self.windows, planes.layer(0));
        let start = |row: usize| planes.layer(plane(row.min(channels - 1))).strided().start;
        let planes = std::array::from_fn(|row| start(row).cast_const());
        let call =
            StencilCall { fold, channels, planes, runs: self.list, pixels, to: to.strided() };
        // SAFETY: the runs see only their planes, and `to` has a place for each of their pixels.
        unsafe { (routines.floats().stencil)(&call, source) };
    }
}

pub(super) struct StencilCall<'a> {
    fold: Fold<'a>,
    channels: usize,
    /// Those past `channels` are readable too.
    planes: [*const u8; STENCIL_CHANNELS],
    runs: &'a [TapLoad],
    pixels: usize,
    /// A contiguous row for each channel.
    to: Strided,
}

pub(super) unsafe fn stencil<V: Vector>(stencil: &StencilCall<'_>, source: PlaneReader) {
    let max = matches!(stencil.fold, Fold::Max);
    if const { has_steps::<V>() } {
        match (source.tuned_step::<V>(), max) {
            (1, true) => return stencil_by::<V, 1, true>(stencil, source),
            (1, false) => return stencil_by::<V, 1, false>(stencil, source),
            (2, true) => return stencil_by::<V, 2, true>(stencil, source),
            (2, false) => return stencil_by::<V, 2, false>(stencil, source),
            _ => {}
        }
    }
    match max {
        true => stencil_by::<V, ANY_STEP, true>(stencil, source),
        false => stencil_by::<V, ANY_STEP, false>(stencil, source),
    }
}

#[inline(always)]
unsafe fn stencil_by<V: Vector, const STEP: usize, const MAX: bool>(
    stencil: &StencilCall<'_>,
    source: PlaneReader,
) {
    let StencilCall { fold, channels, planes, runs, pixels, to } = *stencil;
    V::enter(
        #[inline(always)]
        || {
            let lowest = V::splat(Number::from_f64(f64::NEG_INFINITY));
            let empty = [if MAX { lowest } else { V::zero() }; STENCIL_CHANNELS];
            // A mean's taps all read the one row of ones.
            let unit = [[V::Lane::default(); STENCIL_CHANNELS], [*V::Lane::ONE; STENCIL_CHANNELS]];
            let (biases, taps) = match fold {
                Fold::Weighted(table) => (table.strided().start.cast_const().cast(), usize::MAX),
                _ => (unit.as_ptr(), 0),
            };
            let (mut runs, mut pixel, mut fresh) = (runs.as_ptr(), 0, true);
            while pixel < pixels {
                let mut sums = empty;
                let ends = loop {
                    let run = *runs;
                    runs = runs.add(1);
                    let (load, weights) =
                        (Load::<V, STEP>::new(run, source), biases.add(1 + (run.tap & taps)));
                    for (channel, sum) in sums.iter_mut().enumerate() {
                        // An image has few channels, and need not pay for eight.
                        if channel == STENCIL_CHANNELS / 2 && channels <= channel {
                            break;
                        }
                        let seen = load.at(planes[channel], run.offset);
                        *sum = match MAX {
                            true => sum.max(seen.select(V::mask(run.lanes.into()), lowest)),
                            false => V::splat((*weights)[channel]).mul_add(seen, *sum),
                        };
                    }
                    if run.ends != TapLoad::ENDS_NOTHING {
                        break run.ends;
                    }
                };
                let (len, done) = (V::LANES.min(pixels - pixel), ends == TapLoad::ENDS_VECTOR);
                let place = |channel| to.at::<V::Lane>(channel, 0).add(pixel);
                let is_mean = matches!(fold, Fold::Mean(_));
                if fresh && done && !is_mean && len == V::LANES && channels == STENCIL_CHANNELS {
                    for (channel, sum) in sums.into_iter().enumerate() {
                        if MAX { sum } else { sum.add(V::splat((*biases)[channel])) }
                            .store(place(channel));
                    }
                } else {
                    // A copy, so that this loop's index does not force the sums out of registers.
                    let spilled = black_box(sums);
                    for (channel, mut sum) in spilled.into_iter().enumerate().take(channels) {
                        if !MAX {
                            sum = sum.add(match fresh {
                                true => V::splat((*biases)[channel]),
                                false => V::load_masked(place(channel), V::mask(first_lanes(len))),
                            });
                        }
                        if let (Fold::Mean(divisor), true) = (fold, done && !MAX) {
                            let lanes = sum.lanes();
                            sum =
                                V::from_fn(|lane| Number::from_f64(lanes[lane].to_f64() / divisor));
                        }
                        sum.store_first(place(channel), len);
                    }
                }
                (pixel, fresh) = (if done { pixel + len } else { pixel }, done);
            }
        },
    );
}
