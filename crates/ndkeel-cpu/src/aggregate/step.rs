//! The arithmetic of one step.
//!
//! Distinct output rows do not depend on each other, so they are taken in groups: their cache misses
//! overlap, one vector exponential serves them all, and `h` and `e` stay in registers across them.
//! A row that comes twice starts a new group, which keeps the result that of one row after another.

use std::marker::PhantomData;

use ndkeel_ops::aggregate::SATURATION;

use super::Setup;
use super::lanes::{LANES, Lanes};
use crate::isa::Simd;
use crate::math::exp;
use crate::scratch::Scratch;

/// Every unsafe method needs rows of the job's tables that `L` may access.
pub(super) struct Step<'a, S, L> {
    width: usize,
    /// The distance between a row's elements in the input table, and in the output table.
    strides: [isize; 2],
    alpha: f32,
    infer: bool,
    /// The input vector and its gradient, both padded with zeros.
    h: &'a mut [[f32; LANES]],
    e: &'a mut [[f32; LANES]],
    waiting: usize,
    rows: [*mut f32; LANES],
    labels: [f32; LANES],
    is_node: [bool; LANES],
    marker: PhantomData<(S, L)>,
}

impl<'a, S: Simd, L: Lanes> Step<'a, S, L> {
    #[inline(always)]
    pub(super) fn new(setup: &Setup, alpha: f32, mut scratch: Scratch<'a>) -> Self {
        let width = setup.inputs.shape[1];
        Self {
            width,
            strides: [setup.inputs.steps[1], setup.outputs.steps[1]],
            alpha,
            infer: setup.settings.infer,
            h: scratch.take(width.div_ceil(LANES)),
            e: scratch.take(width.div_ceil(LANES)),
            waiting: 0,
            rows: [std::ptr::null_mut(); LANES],
            labels: [0.0; LANES],
            is_node: [false; LANES],
            marker: PhantomData,
        }
    }

    #[inline(always)]
    pub(super) fn clear(&mut self) {
        self.h.fill([0.0; LANES]);
        self.e.fill([0.0; LANES]);
    }

    /// Adds an input row to `h`.
    #[inline(always)]
    pub(super) unsafe fn gather(&mut self, row: *mut f32) {
        for (n, h) in self.h.iter_mut().enumerate() {
            // SAFETY: the caller's; the chunk is cut to the width.
            *h = unsafe { L::load(row, self.strides[0], n, self.width) }.add(L::from(*h)).into();
        }
    }

    #[inline(always)]
    pub(super) fn average(&mut self, count: usize) {
        if count > 1 {
            let share = 1.0 / count as f32;
            self.h.as_flattened_mut().iter_mut().for_each(|h| *h *= share);
        }
    }

    /// Adds `e` to an input row.
    #[inline(always)]
    pub(super) unsafe fn scatter(&self, row: *mut f32) {
        let (stride, width) = (self.strides[0], self.width);
        for (n, e) in self.e.iter().enumerate() {
            // SAFETY: as in `gather`.
            unsafe { L::load(row, stride, n, width).add(L::from(*e)).store(row, stride, n, width) };
        }
    }

    /// Trains on an output row, now or at the next [`flush`](Self::flush).
    #[inline(always)]
    pub(super) unsafe fn visit(&mut self, row: *mut f32, label: bool, is_node: bool) {
        L::prefetch(row, self.width);
        if self.waiting == LANES || self.rows[..self.waiting].contains(&row) {
            // SAFETY: the caller's, for every row that waits.
            unsafe { self.flush() };
        }
        let k = self.waiting;
        (self.rows[k], self.labels[k], self.is_node[k]) = (row, f32::from(label), is_node);
        self.waiting += 1;
    }

    #[inline(always)]
    pub(super) unsafe fn flush(&mut self) {
        let (stride, width) = (self.strides[1], self.width);
        let (count, mut dots) = (std::mem::take(&mut self.waiting), [0.0; LANES]);
        for (dot, &row) in dots.iter_mut().zip(&self.rows[..count]) {
            let mut sum = L::from([0.0; LANES]);
            for (n, h) in self.h.iter().enumerate() {
                // SAFETY: as in `gather`.
                sum = unsafe { L::load(row, stride, n, width) }.mul_add::<S>(L::from(*h), sum);
            }
            *dot = sum.total();
        }

        let mut gains = [0.0; LANES];
        for k in 0..LANES {
            let sigma = 1.0 / (1.0 + exp::<S, f32>(-dots[k]));
            let sigma = if dots[k] >= SATURATION { 1.0 } else { sigma };
            let sigma = if dots[k] < -SATURATION { 0.0 } else { sigma };
            gains[k] = (self.labels[k] - sigma) * self.alpha;
        }
        let mut kept = 0;
        for k in 0..count {
            (self.rows[kept], gains[kept]) = (self.rows[k], gains[k]);
            kept += usize::from(!self.is_node[k] | (-SATURATION..SATURATION).contains(&dots[k]));
        }

        for (n, (h, e)) in self.h.iter().zip(self.e.iter_mut()).enumerate() {
            let (h, mut sum) = (L::from(*h), L::from(*e));
            for (&row, &gain) in self.rows[..kept].iter().zip(&gains) {
                // SAFETY: as in `gather`.
                let (w, gain) = (unsafe { L::load(row, stride, n, width) }, L::from([gain; LANES]));
                sum = gain.mul_add::<S>(w, sum);
                if !self.infer {
                    // SAFETY: as in `gather`.
                    unsafe { gain.mul_add::<S>(h, w).store(row, stride, n, width) };
                }
            }
            *e = sum.into();
        }
    }
}
