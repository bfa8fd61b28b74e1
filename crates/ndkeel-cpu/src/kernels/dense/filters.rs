//! A convolution's weights and biases as a matrix with a row for each filter.
//!
//! Weights as checkpoints store them are that already. Any others are copied in a first phase.
#![allow(unsafe_code)]

use std::ops::Range;

use super::matrix::Matrix;
use super::micro::Routines;
use crate::kernels::kernel::{Needs, Phase};
use crate::memory::operand::Operand;
use crate::memory::scratch::Scratch;

#[derive(Clone, Copy)]
pub(super) struct Filters {
    /// Filters, channels, height and width.
    shape: [usize; 4],
    /// The first filter's first channel.
    taps: Matrix,
    /// The elements between filters and between channels.
    steps: [isize; 2],
    /// The matrix, unless it has to be made.
    pub in_place: Option<Matrix>,
    /// A column.
    pub bias: Option<Matrix>,
}

impl Filters {
    pub(super) fn new(weight: Operand<'_>, bias: Option<Operand<'_>>) -> Self {
        let column = weight.merged_stride(3);
        Self {
            shape: [4, 3, 2, 1].map(|back| weight.extent(back)),
            taps: weight.matrix(2, 1),
            steps: [weight.stride(4), weight.stride(3)],
            in_place: column.map(|column| Matrix { column, ..weight.matrix(4, 0) }),
            bias: bias.map(|bias| bias.matrix(1, 0)),
        }
    }

    /// The taps of one channel of a filter.
    pub(super) fn taps(&self, filter: usize, channel: usize) -> Matrix {
        self.taps.shifted(filter as isize * self.steps[0] + channel as isize * self.steps[1])
    }

    /// Copies one filter to `to`, which has a row for each tap and a column for each channel.
    ///
    /// # Safety
    ///
    /// The job's blocks are borrowed, and `to` has the room.
    pub(super) unsafe fn read_by_tap(&self, routines: &Routines, filter: usize, to: Matrix) {
        let [_, channels, height, width] = self.shape;
        let taps = self.taps(filter, 0);
        let from = Matrix { row: taps.column, column: self.steps[1], ..taps };
        let together = if taps.row == taps.column * width as isize { height } else { 1 };
        for line in (0..height).step_by(together) {
            let from = from.shifted(line as isize * taps.row);
            // SAFETY: the caller's promise.
            unsafe { routines.read(from, [together * width, channels], to.at(line * width, 0)) };
        }
    }

    /// The weights in one filter.
    pub(super) fn len(&self) -> usize {
        self.shape[1..].iter().product()
    }

    pub(super) fn needs(&self, routines: &Routines) -> Needs {
        match self.in_place {
            Some(_) => Needs::default(),
            None => {
                let shared = routines.room(self.shape[0].saturating_mul(self.len()));
                Needs { phases: 2, scratch: 0, shared }
            }
        }
    }

    /// The size of a phase, if it is the one that copies.
    pub(super) fn copying(&self, phase: usize) -> Option<Phase> {
        let cost = self.shape[0] as f32 * self.len() as f32;
        (self.in_place.is_none() && phase == 0).then_some(Phase { parts: self.shape[0], cost })
    }

    /// Runs the parts if this is the phase that copies. Otherwise gives the weights and biases.
    ///
    /// # Safety
    ///
    /// It is called by a running kernel that has these [`needs`](Self::needs).
    pub(super) unsafe fn copy_or_get(
        &self,
        routines: &Routines,
        phase: usize,
        parts: Range<usize>,
        scratch: &Scratch<'_>,
    ) -> Option<(Matrix, Option<Matrix>)> {
        if let Some(weights) = self.in_place {
            return Some((weights, self.bias));
        }
        let copy = Matrix::rows(scratch.shared(), routines.dtype, self.len());
        if phase > 0 {
            return Some((copy, self.bias));
        }
        let [_, channels, height, width] = self.shape;
        for filter in parts {
            for channel in 0..channels {
                let from = self.taps(filter, channel);
                let to =
                    Matrix { row: width as isize, ..copy.at(filter, channel * height * width) };
                // SAFETY: the shared memory has a row for each filter, and these are this caller's.
                unsafe { routines.read(from, [height, width], to) };
            }
        }
        None
    }
}
