//! Loads of what a sliding window sees, for a vector of output pixels at a time.

use std::hint::black_box;
use std::ops::Range;

use crate::dense::matrix::{Matrix, Panels};
use crate::dense::number::{Number, Stored};
use crate::dense::vector::{MAX_LANES, Vector, first_lanes};
use crate::dense::windows::{Pixels, Run, Windows};

/// The channels that share each run of a stencil: enough sums to hide a multiply-add's latency.
pub(in crate::dense) const STENCIL_CHANNELS: usize = 8;

/// Stands for a step between lanes that no vector load can follow.
const ANY_STEP: usize = 0;

/// A block of the matrix whose rows are (channel, tap) pairs and whose columns are output pixels.
pub(in crate::dense) struct Patches<'a> {
    pub windows: &'a Windows,
    /// One row for each channel, which starts at that channel's plane.
    pub planes: Matrix,
    pub rows: Range<usize>,
    pub pixels: Range<usize>,
    /// Has room for whole vectors.
    pub to: Panels,
}

/// How a stencil combines what its window sees.
#[derive(Clone, Copy)]
pub(in crate::dense) enum Fold {
    Max,
    /// The sum over the divisor.
    Mean(f64),
    /// A table in the type of the sums with [`STENCIL_CHANNELS`] columns: a row of biases, and
    /// then a row of weights for each tap.
    Weighted(*const u8),
}

/// Some output pixels of a few channels, each of which sees one plane of the input.
pub(in crate::dense) struct Stencil<'a> {
    pub fold: Fold,
    pub channels: usize,
    /// Those past `channels` must be readable too.
    pub planes: [*const u8; STENCIL_CHANNELS],
    /// The elements between neighbouring lanes.
    pub step: isize,
    /// The runs of each vector of pixels in turn.
    pub runs: &'a [Run],
    pub pixels: usize,
    /// A contiguous row for each channel.
    pub to: Matrix,
}

/// A run made ready to load from many planes.
#[derive(Clone, Copy)]
struct Load<V: Vector> {
    run: Run,
    step: isize,
    masks: [V::Mask; 2],
}

impl<V: Vector> Load<V> {
    #[inline(always)]
    unsafe fn new<const STEP: usize>(run: Run, step: isize) -> Self {
        let bits = if STEP == 2 { run.spread } else { run.lanes.into() };
        Self { run, step, masks: [V::mask(bits), V::mask(bits >> V::LANES)] }
    }

    /// The run's lanes of a plane, and zero in the others.
    #[inline(always)]
    unsafe fn of<S: Stored<V>, const STEP: usize>(self, plane: *const S) -> V {
        let first = plane.wrapping_offset(self.run.offset);
        match STEP {
            1 => V::load_masked(first.cast(), self.masks[0]),
            2 => V::load_masked(first.cast(), self.masks[0])
                .evens(V::load_masked(first.wrapping_add(V::LANES).cast(), self.masks[1])),
            _ if self.step == 1 && self.run.lanes.count_ones() as usize == V::LANES => {
                S::load(first)
            }
            _ => {
                let mut lanes = [V::Lane::default(); MAX_LANES];
                let mut left = self.run.lanes;
                while left != 0 {
                    let lane = left.trailing_zeros() as usize;
                    let from = first.wrapping_offset(self.step.wrapping_mul(lane as isize));
                    lanes[lane] = (*from).widen();
                    left &= left - 1;
                }
                V::load(lanes.as_ptr())
            }
        }
    }
}

pub(super) unsafe fn patches<V: Vector, S: Stored<V>>(patches: &Patches<'_>) {
    if const { S::NATIVE } {
        match patches.windows.lane_step() {
            1 => return patches_by::<V, S, 1>(patches),
            2 => return patches_by::<V, S, 2>(patches),
            _ => {}
        }
    }
    patches_by::<V, S, ANY_STEP>(patches);
}

#[inline(always)]
unsafe fn patches_by<V: Vector, S: Stored<V>, const STEP: usize>(patches: &Patches<'_>) {
    let Patches { windows, planes, ref rows, ref pixels, to } = *patches;
    let (taps, step, depth) = (windows.taps(), windows.lane_step(), rows.len());
    let (width, first_tap) = (windows.kernel[1], rows.start % taps);
    let first_plane = planes.element::<S>(rows.start / taps, 0).cast_const();
    V::enter(
        #[inline(always)]
        || {
            let mut seen = Pixels::default();
            for column in (0..pixels.len()).step_by(V::LANES) {
                let first = pixels.start + column;
                seen.place(windows, first..pixels.end.min(first + V::LANES));
                let top = to.column::<V::Lane>(column, V::PANEL);
                let (mut tap, mut plane) = ([first_tap / width, first_tap % width], first_plane);
                // Rows `taps` apart differ only in their channel, so they share their runs.
                for row in 0..depth.min(taps) {
                    let mut fresh = true;
                    seen.runs(
                        windows,
                        tap,
                        #[inline(always)]
                        |run| {
                            let load = Load::<V>::new::<STEP>(run, step);
                            let (mut row, mut plane) = (row, plane);
                            while row < depth {
                                let to = top.offset(row as isize * to.first.row);
                                let lanes = load.of::<S, STEP>(plane);
                                if fresh { lanes } else { lanes.add(V::load(to)) }.store(to);
                                (row, plane) = (row + taps, plane.wrapping_offset(planes.row));
                            }
                            fresh = false;
                        },
                    );
                    if fresh {
                        for row in (row..depth).step_by(taps) {
                            V::zero().store(top.offset(row as isize * to.first.row));
                        }
                    }
                    tap[1] += 1;
                    if tap[1] == width {
                        tap = [tap[0] + 1, 0];
                    }
                    if tap[0] == windows.kernel[0] {
                        (tap, plane) = ([0, 0], plane.wrapping_offset(planes.row));
                    }
                }
            }
        },
    );
}

pub(super) unsafe fn stencil<V: Vector, S: Stored<V>>(stencil: &Stencil<'_>) {
    let max = matches!(stencil.fold, Fold::Max);
    if const { S::NATIVE } {
        match (stencil.step, max) {
            (1, true) => return stencil_by::<V, S, 1, true>(stencil),
            (1, false) => return stencil_by::<V, S, 1, false>(stencil),
            (2, true) => return stencil_by::<V, S, 2, true>(stencil),
            (2, false) => return stencil_by::<V, S, 2, false>(stencil),
            _ => {}
        }
    }
    match max {
        true => stencil_by::<V, S, ANY_STEP, true>(stencil),
        false => stencil_by::<V, S, ANY_STEP, false>(stencil),
    }
}

#[inline(always)]
unsafe fn stencil_by<V: Vector, S: Stored<V>, const STEP: usize, const MAX: bool>(
    stencil: &Stencil<'_>,
) {
    let Stencil { fold, channels, planes, step, runs, pixels, to } = *stencil;
    V::enter(
        #[inline(always)]
        || {
            let lowest = V::splat(Number::from_f64(f64::NEG_INFINITY));
            let empty = [if MAX { lowest } else { V::zero() }; STENCIL_CHANNELS];
            // A mean's taps all read the one row of ones.
            let unit = [[V::Lane::default(); STENCIL_CHANNELS], [*V::Lane::ONE; STENCIL_CHANNELS]];
            let (biases, taps) = match fold {
                Fold::Weighted(table) => (table.cast(), usize::MAX),
                _ => (unit.as_ptr(), 0),
            };
            let (mut runs, mut pixel, mut fresh) = (runs.as_ptr(), 0, true);
            while pixel < pixels {
                let mut sums = empty;
                let ends = loop {
                    let run = *runs;
                    runs = runs.add(1);
                    let (load, weights) =
                        (Load::<V>::new::<STEP>(run, step), biases.add(1 + (run.tap & taps)));
                    for (channel, sum) in sums.iter_mut().enumerate() {
                        let seen = load.of::<S, STEP>(planes[channel].cast());
                        *sum = match MAX {
                            true => sum.max(seen.select(V::mask(run.lanes.into()), lowest)),
                            false => V::splat((*weights)[channel]).mul_add(seen, *sum),
                        };
                    }
                    if run.ends != Run::ENDS_NOTHING {
                        break run.ends;
                    }
                };
                let (len, done) = (V::LANES.min(pixels - pixel), ends == Run::ENDS_VECTOR);
                let place = |channel| to.element::<V::Lane>(channel, 0).add(pixel);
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
