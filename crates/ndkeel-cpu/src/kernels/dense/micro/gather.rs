//! Loads of what a sliding window sees, for a vector of output pixels at a time.

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::tile::DEPTH_BLOCK;
use crate::kernels::dense::matrix::{Matrix, Panels};
use crate::kernels::dense::windows::{Interior, Pixels, TapLoad, Windows};
use crate::simd::{MAX_LANES, Number, Stored, Vector, first_lanes};

/// The channels that share each run of a stencil: enough sums to hide a multiply-add's latency.
pub(crate) const STENCIL_CHANNELS: usize = 8;

/// Stands for a step between lanes that no vector load can follow.
const ANY_STEP: usize = 0;

/// A block of the matrix whose rows are (channel, tap) pairs and whose columns are output pixels.
pub(crate) struct Patches<'a> {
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
pub(crate) enum Fold {
    Max,
    /// The sum over the divisor.
    Mean(f64),
    /// A table in the type of the sums with [`STENCIL_CHANNELS`] columns: a row of biases, and
    /// then a row of weights for each tap.
    Weighted(*const u8),
}

/// Some output pixels of a few channels, each of which sees one plane of the input.
pub(crate) struct StencilCall<'a> {
    pub fold: Fold,
    pub channels: usize,
    /// Those past `channels` must be readable too.
    pub planes: [*const u8; STENCIL_CHANNELS],
    /// The runs of each vector of pixels in turn.
    pub runs: &'a [TapLoad],
    pub pixels: usize,
    /// A contiguous row for each channel.
    pub to: Matrix,
}

/// Loads a run's lanes, which lie `step` apart from an address, for any step and stored type.
pub(crate) type LoadAny = unsafe fn(*const u8, isize, u32, *mut u8);

pub(super) unsafe fn load_any<V: Vector, S: Stored<V>>(
    first: *const u8,
    step: isize,
    mut lanes: u32,
    to: *mut u8,
) {
    let (first, to) = (first.cast::<S>(), to.cast::<V::Lane>());
    V::enter(
        #[inline(always)]
        move || {
            if step == 1 && S::NATIVE {
                return V::load_masked(first.cast(), V::mask(lanes)).store(to);
            } else if step == 1 && lanes == first_lanes(V::LANES) {
                return S::load(first).store(to);
            }
            V::zero().store(to);
            while lanes != 0 {
                let lane = lanes.trailing_zeros() as usize;
                *to.add(lane) = (*first.wrapping_offset(step.wrapping_mul(lane as isize))).widen();
                lanes &= lanes - 1;
            }
        },
    );
}

/// How to read an image's planes.
#[derive(Clone, Copy)]
pub(crate) struct PlaneReader {
    pub load_any: LoadAny,
    /// The bytes in an element.
    pub size: isize,
    /// The elements between neighbouring lanes.
    pub step: isize,
}

impl PlaneReader {
    /// The step for which `V` has loops of its own, or [`ANY_STEP`].
    #[inline(always)]
    fn tuned_step<V: Vector>(self) -> isize {
        if self.size == size_of::<V::Lane>() as isize { self.step } else { 0 }
    }

    #[inline(always)]
    fn size<V: Vector, const STEP: usize>(self) -> isize {
        if STEP == ANY_STEP { self.size } else { size_of::<V::Lane>() as isize }
    }
}

/// Only float32 has loops for the common steps.
pub(super) const fn has_steps<V: Vector>() -> bool {
    V::TUNED && size_of::<V::Lane>() == 4
}

/// A run's lanes, made ready to load from many places.
#[derive(Clone, Copy)]
pub(super) struct Load<V: Vector, const STEP: usize> {
    source: PlaneReader,
    lanes: u32,
    masks: [V::Mask; 2],
}

impl<V: Vector, const STEP: usize> Load<V, STEP> {
    #[inline(always)]
    pub(super) unsafe fn new(run: TapLoad, source: PlaneReader) -> Self {
        let bits = if STEP == 2 { run.spread } else { run.lanes.into() };
        Self { source, lanes: run.lanes.into(), masks: [V::mask(bits), V::mask(bits >> V::LANES)] }
    }

    /// The lanes that start `offset` elements into a plane, and zero in the others.
    #[inline(always)]
    pub(super) unsafe fn at(self, plane: *const u8, offset: isize) -> V {
        let first = plane.wrapping_offset(offset.wrapping_mul(self.source.size::<V, STEP>()));
        let lanes = first.cast::<V::Lane>();
        match STEP {
            1 => V::load_masked(lanes, self.masks[0]),
            2 => V::load_masked(lanes, self.masks[0])
                .evens(V::load_masked(lanes.wrapping_add(V::LANES), self.masks[1])),
            _ => {
                let mut vector = MaybeUninit::<V>::uninit();
                (self.source.load_any)(
                    first,
                    self.source.step,
                    self.lanes,
                    vector.as_mut_ptr().cast(),
                );
                vector.assume_init()
            }
        }
    }
}

/// Away from the padding to either side, every vector finds each row of the patches at the same
/// distance from itself.
struct Distances {
    /// Each row's number and distance. Those that lie in the image come first.
    rows: [(isize, isize); DEPTH_BLOCK],
    inside: usize,
    /// The rows of the window that lie in the image, once the rest is filled in.
    down: Option<Range<usize>>,
}

impl Distances {
    #[inline(always)]
    fn prepare(&mut self, patches: &Patches<'_>, down: &Range<usize>) {
        if self.down.as_ref() != Some(down) {
            self.fill(patches, down);
        }
    }

    fn fill(&mut self, Patches { windows, planes, rows, .. }: &Patches<'_>, down: &Range<usize>) {
        let (mut inside, mut outside) = (0, rows.len());
        for (row, (channel, tap)) in (0..).zip(windows.taps_of(rows.clone())) {
            if down.contains(&tap[0]) {
                let distance = (channel as isize * planes.row).wrapping_add(windows.distance(tap));
                (self.rows[inside], inside) = ((row, distance), inside + 1);
            } else {
                outside -= 1;
                self.rows[outside].0 = row;
            }
        }
        (self.inside, self.down) = (inside, Some(down.clone()));
    }
}

pub(super) unsafe fn patches<V: Vector>(patches: &Patches<'_>, source: PlaneReader) {
    if const { has_steps::<V>() } {
        match source.tuned_step::<V>() {
            1 => return patches_by::<V, 1>(patches, source),
            2 => return patches_by::<V, 2>(patches, source),
            _ => {}
        }
    }
    patches_by::<V, ANY_STEP>(patches, source);
}

#[inline(always)]
unsafe fn patches_by<V: Vector, const STEP: usize>(patches: &Patches<'_>, source: PlaneReader) {
    let Patches { windows, planes, ref rows, ref pixels, to } = *patches;
    let (taps, depth, image) = (windows.taps(), rows.len(), planes.start.cast_const());
    let mut table = Distances { rows: [(0, 0); DEPTH_BLOCK], inside: 0, down: None };
    let tabled = pixels.len() > V::LANES && depth <= DEPTH_BLOCK;
    V::enter(
        #[inline(always)]
        || {
            let (mut seen, mut runs) = (Pixels::default(), [TapLoad::default(); MAX_LANES]);
            let mut interior: Option<Interior> = None;
            for column in (0..pixels.len()).step_by(V::LANES) {
                let vector =
                    pixels.start + column..pixels.end.min(pixels.start + column + V::LANES);
                interior.take_if(|it| it.vectors == 0 || vector.len() < V::LANES);
                if interior.is_none() {
                    seen.place(windows, vector);
                    interior = if tabled { seen.interior(windows) } else { None };
                }
                let top = to.column::<V::Lane>(column, V::PANEL);
                let place = |row: usize| top.offset(row as isize * to.first.row);
                if let Some(Interior { first, vectors, down }) = &mut interior {
                    let (load, offset) = (Load::<V, STEP>::new(*first, source), first.offset);
                    table.prepare(patches, down);
                    let (pitch, (inside, outside)) =
                        (to.first.row, table.rows[..depth].split_at(table.inside));
                    for &(row, distance) in inside {
                        load.at(image, offset.wrapping_add(distance))
                            .store(top.offset(row * pitch));
                    }
                    for &(row, _) in outside {
                        V::zero().store(top.offset(row * pitch));
                    }
                    first.offset = offset.wrapping_add(source.step.wrapping_mul(V::LANES as isize));
                    *vectors -= 1;
                    continue;
                }
                // Rows `taps` apart differ only in their channel, so they share their runs.
                for (row, (channel, tap)) in windows.taps_of(rows.clone()).take(taps).enumerate() {
                    let count = seen.runs(windows, tap, &mut runs);
                    if count == 0 {
                        runs[0] = TapLoad::default();
                    }
                    for (index, &run) in runs[..count.max(1)].iter().enumerate() {
                        let load = Load::<V, STEP>::new(run, source);
                        let (mut row, mut offset) =
                            (row, run.offset.wrapping_add(channel as isize * planes.row));
                        while row < depth {
                            let lanes = load.at(image, offset);
                            if index == 0 { lanes } else { lanes.add(V::load(place(row))) }
                                .store(place(row));
                            (row, offset) = (row + taps, offset.wrapping_add(planes.row));
                        }
                    }
                }
            }
        },
    );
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
