//! The arithmetic of one step.
//!
//! Distinct output rows do not depend on each other, so they are taken in groups: their cache misses
//! overlap, one vector exponential serves them all, and `h` and `e` stay in registers across them.
//! A row that comes twice starts a new group, which keeps the result that of one row after another.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ndkeel_ops::aggregate::SATURATION;

use crate::math::exp;
use crate::memory::scratch::Scratch;
use crate::simd::cache::prefetch;
use crate::simd::{Simd, Vector};

/// The most rows of a group. It is a whole number of vectors.
pub(super) const GROUP: usize = 8;

/// Beyond this many elements of a row, the processor's own prefetcher has caught on.
const PREFETCHED: usize = 128;

/// Every unsafe method needs rows of the job's tables. With `DENSE` they are contiguous, and other
/// threads use them only if the level's vectors [may be shared](Vector::SHARES). Otherwise each
/// element is a relaxed atomic.
pub(super) struct Update<'a, S, const DENSE: bool> {
    width: usize,
    /// The distance between a row's elements in the input table, and in the output table.
    strides: [isize; 2],
    alpha: f32,
    infer: bool,
    /// The input vector and its gradient, both padded with zeros.
    h: &'a mut [f32],
    e: &'a mut [f32],
    waiting: usize,
    rows: [*mut f32; GROUP],
    labels: [f32; GROUP],
    is_node: [bool; GROUP],
    marker: PhantomData<S>,
}

impl<'a, S: Simd, const DENSE: bool> Update<'a, S, DENSE> {
    const LANES: usize = S::F32::LANES;

    #[inline(always)]
    pub(super) fn new(
        width: usize,
        strides: [isize; 2],
        alpha: f32,
        infer: bool,
        mut scratch: Scratch<'a>,
    ) -> Self {
        let [h, e] = [(); 2].map(|()| scratch.take(width.next_multiple_of(Self::LANES)));
        let (rows, labels, is_node) = ([std::ptr::null_mut(); GROUP], [0.0; GROUP], [false; GROUP]);
        Self {
            width,
            strides,
            alpha,
            infer,
            h,
            e,
            waiting: 0,
            rows,
            labels,
            is_node,
            marker: PhantomData,
        }
    }

    /// The `n`-th vector of a row of `width`, with zeros past its end.
    #[inline(always)]
    unsafe fn load(row: *mut f32, stride: isize, n: usize, width: usize) -> S::F32 {
        let first = n * Self::LANES;
        // SAFETY: the caller's, and no element past the width is touched.
        unsafe {
            if DENSE {
                return S::F32::load_shared(row.add(first), width - first);
            }
            S::F32::from_fn(|lane| match first + lane < width {
                true => f32::from_bits(atomic(row, stride, first + lane).load(Relaxed)),
                false => 0.0,
            })
        }
    }

    #[inline(always)]
    unsafe fn store(vector: S::F32, row: *mut f32, stride: isize, n: usize, width: usize) {
        let first = n * Self::LANES;
        // SAFETY: as in `load`.
        unsafe {
            if DENSE {
                return vector.store_shared(row.add(first), width - first);
            }
            for (lane, column) in vector.lanes()[..Self::LANES].iter().zip(first..width) {
                atomic(row, stride, column).store(lane.to_bits(), Relaxed);
            }
        }
    }

    #[inline(always)]
    pub(super) fn clear(&mut self) {
        self.h.fill(0.0);
        self.e.fill(0.0);
    }

    /// Adds an input row to `h`.
    #[inline(always)]
    pub(super) unsafe fn gather(&mut self, row: *mut f32) {
        for (n, h) in self.h.chunks_exact_mut(Self::LANES).enumerate() {
            // SAFETY: the caller's, and the chunk is one vector.
            unsafe {
                let term = Self::load(row, self.strides[0], n, self.width);
                term.add(S::F32::load(h.as_ptr())).store(h.as_mut_ptr());
            }
        }
    }

    #[inline(always)]
    pub(super) fn average(&mut self, count: usize) {
        if count > 1 {
            let share = 1.0 / count as f32;
            self.h.iter_mut().for_each(|h| *h *= share);
        }
    }

    /// Adds `e` to an input row.
    #[inline(always)]
    pub(super) unsafe fn scatter(&self, row: *mut f32) {
        let (stride, width) = (self.strides[0], self.width);
        for (n, e) in self.e.chunks_exact(Self::LANES).enumerate() {
            // SAFETY: as in `gather`.
            unsafe {
                let sum = Self::load(row, stride, n, width).add(S::F32::load(e.as_ptr()));
                Self::store(sum, row, stride, n, width);
            }
        }
    }

    /// Trains on an output row, now or at the next [`flush`](Self::flush).
    #[inline(always)]
    pub(super) unsafe fn visit(&mut self, row: *mut f32, label: bool, is_node: bool) {
        if DENSE {
            prefetch(row.cast(), 0..self.width.min(PREFETCHED) * size_of::<f32>());
        }
        if self.waiting == GROUP || self.rows[..self.waiting].contains(&row) {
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
        let (count, mut dots) = (std::mem::take(&mut self.waiting), [0.0; GROUP]);
        for (dot, &row) in dots.iter_mut().zip(&self.rows[..count]) {
            // SAFETY: as in `gather`.
            unsafe {
                let mut sum = S::F32::zero();
                for (n, h) in self.h.chunks_exact(Self::LANES).enumerate() {
                    sum = Self::load(row, stride, n, width).mul_add(S::F32::load(h.as_ptr()), sum);
                }
                *dot = sum.sum();
            }
        }

        let mut gains = [0.0; GROUP];
        for k in 0..GROUP {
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

        let vectors = self.h.chunks_exact(Self::LANES).zip(self.e.chunks_exact_mut(Self::LANES));
        for (n, (h, e)) in vectors.enumerate() {
            // SAFETY: as in `gather`.
            unsafe {
                let (h, mut sum) = (S::F32::load(h.as_ptr()), S::F32::load(e.as_ptr()));
                for (&row, &gain) in self.rows[..kept].iter().zip(&gains) {
                    let (w, gain) = (Self::load(row, stride, n, width), S::F32::splat(gain));
                    sum = gain.mul_add(w, sum);
                    if !self.infer {
                        Self::store(gain.mul_add(h, w), row, stride, n, width);
                    }
                }
                sum.store(e.as_mut_ptr());
            }
        }
    }
}

/// An element of a row that other threads may be writing.
#[inline(always)]
unsafe fn atomic<'a>(row: *mut f32, stride: isize, column: usize) -> &'a AtomicU32 {
    // SAFETY: the caller passes an element of a table, which is aligned and writable.
    unsafe { AtomicU32::from_ptr(row.offset(column as isize * stride).cast()) }
}
