//! A convolution's weights and biases as a matrix with a row for each filter.
//!
//! Weights as checkpoints store them are that already. Any others are copied in a first phase.

use super::operand::Matrix;
use crate::kernels::kernel::{Needs, Parts, Phase};
use crate::memory::tile::{Tile, TileMut};
use crate::memory::tiling::{Input, Running};
use crate::micro::Routines;

#[derive(Clone, Copy)]
pub(super) struct Filters {
    /// Filters and channels.
    counts: [usize; 2],
    /// The elements between them.
    pub steps: [isize; 2],
    /// Those of one channel of one filter.
    pub taps: Matrix,
    /// The matrix, unless it has to be made.
    pub in_place: Option<Matrix>,
    /// A column.
    pub bias: Option<Matrix>,
}

impl Filters {
    pub(super) fn new(weight: &Input<'_>, bias: Option<Input<'_>>) -> Self {
        let (counts, taps) = ([weight.extent(4), weight.extent(3)], Matrix::of(weight, 2, 1));
        let shape = [counts[0], counts[1] * taps.shape[0] * taps.shape[1]];
        let matrix = |across| Matrix { steps: [weight.stride(4), across], shape, ..taps };
        Self {
            counts,
            steps: [weight.stride(4), weight.stride(3)],
            taps,
            in_place: weight.merged_stride(3).map(matrix),
            bias: bias.map(|bias| Matrix::of(&bias, 1, 0)),
        }
    }

    /// The taps of one channel of a filter.
    pub(super) fn taps<'a>(&self, running: Running<'a>, filter: usize, channel: usize) -> Tile<'a> {
        self.taps.at(running, filter as isize * self.steps[0] + channel as isize * self.steps[1])
    }

    #[inline]
    pub(super) fn biases<'a>(&self, running: Running<'a>) -> Option<Tile<'a>> {
        self.bias.map(|bias| bias.at(running, 0))
    }

    /// Copies one filter to `to`, which has a row for each tap and a column for each channel.
    pub(super) fn read_by_tap(
        &self,
        routines: &Routines,
        (running, filter): (Running<'_>, usize),
        mut to: TileMut<'_>,
    ) {
        let Matrix { source, steps: [down, across], shape: [height, width] } = self.taps;
        let together = if down == across * width as isize { height } else { 1 };
        for line in (0..height).step_by(together) {
            let offset = filter as isize * self.steps[0] + line as isize * down;
            let shape = [together * width, self.counts[1]];
            let from = source.tile(running, offset, [across, self.steps[1]], shape);
            routines.read(from, to.lend().part(line * width..height * width, 0..shape[1]));
        }
    }

    /// The weights in one filter.
    pub(super) fn len(&self) -> usize {
        self.counts[1] * self.taps.shape[0] * self.taps.shape[1]
    }

    pub(super) fn needs(&self, routines: &Routines) -> Needs {
        let shared = routines.room(self.counts[0].saturating_mul(self.len()));
        if self.copies_in(0) { Needs { phases: 2, scratch: 0, shared } } else { Needs::default() }
    }

    pub(super) fn copies_in(&self, phase: usize) -> bool {
        self.in_place.is_none() && phase == 0
    }

    /// The size of the phase that copies.
    pub(super) fn copying(&self) -> Phase {
        Phase { parts: self.counts[0], cost: self.counts[0] as f32 * self.len() as f32 }
    }

    /// Runs some parts of that phase.
    pub(super) fn copy(&self, routines: &Routines, parts: Parts<'_>) {
        let (running, filters, channels) = (parts.running(), parts.range(), self.counts[1]);
        let ([height, width], dtype) = (self.taps.shape, routines.dtype);
        let bytes = parts.own_shared(self.len() * dtype.size());
        let mut all = TileMut::in_bytes(bytes, dtype, [filters.len() * channels * height, width]);
        for n in 0..filters.len() * channels {
            let from = self.taps(running, filters.start + n / channels, n % channels);
            routines.read(from, all.lend().part(n * height..(n + 1) * height, 0..width));
        }
    }

    /// The matrix, in any later phase.
    #[inline]
    pub(super) fn weights<'a>(&self, routines: &Routines, parts: &Parts<'a>) -> Tile<'a> {
        match self.in_place {
            Some(weights) => weights.at(parts.running(), 0),
            None => {
                Tile::in_bytes(parts.filled_shared(), routines.dtype, [self.counts[0], self.len()])
            }
        }
    }
}
