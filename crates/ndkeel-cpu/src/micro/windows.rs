//! Which input pixels a sliding window sees.
//!
//! Output pixels are numbered row by row and taken a vector at a time, across the ends of rows, so
//! small images fill their vectors. What one tap of the window sees for such a vector is a few
//! [`TapLoad`]s, each one masked load. Padding is the lanes that no run has, and is never stored.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::simd::{MAX_LANES, first_lanes};

/// Up to this many taps along an axis, trying each is quicker than finding those that matter.
const SHORT_WINDOW: usize = 16;

/// The geometry of a convolution or a pool. Each pair is (down, across).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Windows {
    pub input: [usize; 2],
    /// The strides of the input, in elements.
    pub input_steps: [isize; 2],
    pub output: [usize; 2],
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
}

impl Windows {
    pub(crate) fn taps(&self) -> usize {
        self.kernel[0].saturating_mul(self.kernel[1])
    }

    pub(crate) fn pixels(&self) -> usize {
        self.output[0] * self.output[1]
    }

    /// The elements between what neighbouring lanes of a run see.
    pub(super) fn lane_step(&self) -> isize {
        match self.output[1] {
            1 => 1,
            _ => self.input_steps[1].wrapping_mul(self.stride[1] as isize),
        }
    }

    /// The elements from what the first tap sees to what this one does.
    #[inline]
    pub(super) fn distance(&self, tap: [usize; 2]) -> isize {
        let along = |axis: usize| {
            ((tap[axis] * self.dilation[axis]) as isize).wrapping_mul(self.input_steps[axis])
        };
        along(0).wrapping_add(along(1))
    }

    /// The first tap of `len` pixels of one row, the first of which has its window at `corner`.
    #[inline]
    fn first_tap(&self, corner: [isize; 2], len: usize) -> TapLoad {
        let along = |axis: usize| corner[axis].wrapping_mul(self.input_steps[axis]);
        let mut load = TapLoad { offset: along(0).wrapping_add(along(1)), ..TapLoad::default() };
        load.include(0..len);
        load
    }

    /// The channel and tap of some of a filter's weights.
    #[inline]
    pub(super) fn taps_of(
        &self,
        weights: Range<usize>,
    ) -> impl Iterator<Item = (usize, [usize; 2])> {
        let ([height, width], line) = (self.kernel, weights.start / self.kernel[1]);
        let mut next = (line / height, [line % height, weights.start % width]);
        weights.map(move |_| {
            let (channel, [down, across]) = next;
            let following = match (across + 1 < width, down + 1 < height) {
                (true, _) => (channel, [down, across + 1]),
                (false, true) => (channel, [down + 1, 0]),
                (false, false) => (channel + 1, [0, 0]),
            };
            std::mem::replace(&mut next, following)
        })
    }

    /// Whether the windows of some pixels see no padding above or below.
    #[inline]
    pub(super) fn clears_top_and_bottom(&self, pixels: Range<usize>) -> bool {
        let [first, last] =
            [pixels.start, pixels.end - 1].map(|it| it / self.output[1] * self.stride[0]);
        let reach = (self.kernel[0] - 1) * self.dilation[0];
        first >= self.padding[0] && last + reach < self.input[0] + self.padding[0]
    }

    /// The fewest whole vectors that fill whole rows of the output, and the elements by which those
    /// rows move the windows. Clear of the top and bottom, the runs then repeat.
    pub(super) fn period(&self, lanes: usize) -> (usize, isize) {
        let shared = self.output[1].trailing_zeros().min(lanes.trailing_zeros());
        let lines = (lanes >> shared).wrapping_mul(self.stride[0]) as isize;
        (self.output[1] >> shared, lines.wrapping_mul(self.input_steps[0]))
    }

    /// A bound on the runs of a vector of `lanes` pixels, over all taps.
    pub(super) fn most_runs(&self, lanes: usize) -> usize {
        let rows = ((lanes - 1).div_ceil(self.output[1]) + 1).min(self.output[0]);
        let down = self.kernel[0].min(self.input[0]);
        let across = self.kernel[1].min(self.input[1].saturating_mul(lanes));
        rows.saturating_mul(down).saturating_mul(across)
    }
}

/// A run: some lanes of a vector that see evenly spaced elements of a plane through one tap.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct TapLoad {
    /// Where lane 0 would look, which may be outside the plane.
    pub offset: isize,
    /// The tap's number, row by row.
    pub tap: usize,
    /// `lanes` with a zero after each bit, to load every second element.
    pub spread: u32,
    pub lanes: u16,
    /// In a stencil, what is complete after this run.
    pub ends: u16,
}

impl TapLoad {
    pub(super) const ENDS_NOTHING: u16 = 0;
    /// A partial sum, which is set aside so that a large window stays accurate.
    pub(super) const ENDS_BLOCK: u16 = 1;
    pub(super) const ENDS_VECTOR: u16 = 2;

    #[inline(always)]
    pub(super) fn include(&mut self, lanes: Range<usize>) {
        self.lanes |= (first_lanes(lanes.end) - first_lanes(lanes.start)) as u16;
        self.spread |= ((1u64 << (2 * lanes.end)) - (1 << (2 * lanes.start))) as u32 & 0x5555_5555;
    }
}

/// The lanes of a vector that lie in one row of the output.
#[derive(Clone, Copy, Default)]
struct Segment {
    /// The input pixel under the first tap of the first lane.
    corner: [isize; 2],
    first_lane: usize,
    len: usize,
}

/// Whole vectors of output pixels that lie in one row, and see no padding to either side.
#[derive(Clone)]
pub(super) struct Interior {
    /// What the first vector's first tap sees.
    pub first: TapLoad,
    pub vectors: usize,
    /// The rows of the window that lie in the image.
    pub down: Range<usize>,
}

/// One vector of output pixels.
#[derive(Default)]
pub(super) struct Pixels {
    segments: [Segment; MAX_LANES],
    count: usize,
    inside: Option<TapLoad>,
}

impl Pixels {
    /// Moves to other pixels, at most a vector of them.
    pub(super) fn place(&mut self, windows: &Windows, pixels: Range<usize>) {
        let width = windows.output[1];
        let (mut pixel, mut first_lane) = ([pixels.start / width, pixels.start % width], 0);
        self.count = 0;
        while first_lane < pixels.len() {
            let len = (width - pixel[1]).min(pixels.len() - first_lane);
            let corner = |axis: usize| {
                (pixel[axis] * windows.stride[axis]) as isize - windows.padding[axis] as isize
            };
            self.segments[self.count] = Segment { corner: [corner(0), corner(1)], first_lane, len };
            (pixel, first_lane, self.count) = ([pixel[0] + 1, 0], first_lane + len, self.count + 1);
        }
        let Segment { corner, len, .. } = self.segments[0];
        let fits = |axis: usize, spread: usize| {
            let reach = spread + (windows.kernel[axis] - 1) * windows.dilation[axis];
            corner[axis] >= 0 && corner[axis] as usize + reach < windows.input[axis]
        };
        let inside = self.count == 1 && fits(0, 0) && fits(1, (len - 1) * windows.stride[1]);
        self.inside = inside.then(|| windows.first_tap(corner, len));
    }

    /// The taps along an axis, in order, that may see more than padding. A window can be vastly
    /// larger than its image, so a long one skips the others.
    pub(super) fn taps(&self, windows: &Windows, axis: usize) -> impl Iterator<Item = usize> {
        let (len, dilation) = (windows.kernel[axis], windows.dilation[axis]);
        let first_from = move |from: usize| {
            if len <= SHORT_WINDOW || self.inside.is_some() {
                return Some(from).filter(|&tap| tap < len);
            }
            let corners = self.segments[..self.count].iter().flat_map(|segment| {
                let lanes = 0..if axis == 1 { segment.len } else { 1 };
                lanes.map(move |lane| segment.corner[axis] + (lane * windows.stride[1]) as isize)
            });
            let seen = corners.filter_map(|corner| {
                let tap = from.max(((-corner).max(0) as usize).div_ceil(dilation));
                (tap < len && corner + ((tap * dilation) as isize) < windows.input[axis] as isize)
                    .then_some(tap)
            });
            seen.min()
        };
        std::iter::successors(first_from(0), move |tap| first_from(tap + 1))
    }

    /// The interior that starts with these pixels, if there is one. The first vector may be short.
    pub(super) fn interior(&self, windows: &Windows) -> Option<Interior> {
        let Segment { corner, len, .. } = self.segments[0];
        let reach = (len - 1) * windows.stride[1] + (windows.kernel[1] - 1) * windows.dilation[1];
        let last = usize::try_from(corner[1]).ok().filter(|_| self.count == 1)? + reach;
        let spare = windows.input[1].checked_sub(last + 1)?;
        let before = |row: usize| {
            let gap = (row as isize - corner[0]).max(0) as usize;
            gap.div_ceil(windows.dilation[0]).min(windows.kernel[0])
        };
        let down = if self.inside.is_some() {
            0..windows.kernel[0]
        } else {
            before(0)..before(windows.input[0])
        };
        Some(Interior {
            first: windows.first_tap(corner, len),
            vectors: 1 + spare / (len * windows.stride[1]),
            down,
        })
    }

    /// Writes the runs of one tap, and returns how many there are.
    pub(super) fn runs(&self, windows: &Windows, tap: [usize; 2], runs: &mut [TapLoad]) -> usize {
        let number = tap[0].wrapping_mul(windows.kernel[1]).wrapping_add(tap[1]);
        if let Some(first) = self.inside {
            runs[0] =
                TapLoad { offset: first.offset + windows.distance(tap), tap: number, ..first };
            return 1;
        }
        let (stride, step, mut count) = (windows.stride[1], windows.lane_step(), 0);
        // Whole rows of a narrow image all have the same lanes inside it.
        let (mut known, mut inside) = (None, 0..0);
        for &Segment { corner, first_lane, len } in &self.segments[..self.count] {
            let y = corner[0] + (tap[0] * windows.dilation[0]) as isize;
            let x = corner[1] + (tap[1] * windows.dilation[1]) as isize;
            // How many lanes look left of a column.
            let before = |column: usize| match column as isize - x {
                ..=0 => 0,
                gap if gap as usize > (len - 1) * stride => len,
                gap if stride <= 2 => (gap as usize + stride - 1) >> (stride - 1),
                gap => (gap as usize).div_ceil(stride),
            };
            if known.replace((x, len)) != Some((x, len)) {
                inside = before(0)..before(windows.input[1]);
            }
            let lanes = first_lane + inside.start..first_lane + inside.end;
            if y as usize >= windows.input[0] || lanes.is_empty() {
                continue;
            }
            let offset = (y * windows.input_steps[0])
                .wrapping_add(x.wrapping_mul(windows.input_steps[1]))
                .wrapping_sub(step.wrapping_mul(first_lane as isize));
            // Where the input is as wide as the output, one load spans several rows.
            let mut load = TapLoad { offset, tap: number, ..TapLoad::default() };
            load.include(lanes);
            match runs[..count].last_mut().filter(|last| last.offset == offset) {
                Some(last) => {
                    (last.lanes, last.spread) = (last.lanes | load.lanes, last.spread | load.spread)
                }
                None => (runs[count], count) = (load, count + 1),
            }
        }
        count
    }
}
