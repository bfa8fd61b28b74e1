//! The arithmetic of one step.
//!
//! Distinct output rows do not depend on each other, so they are taken in groups: their cache misses
//! overlap, one vector exponential serves them all, and `h` and `e` stay in registers across them.
//! A row that comes twice starts a new group, which keeps the result that of one row after another.

use std::marker::PhantomData;
use std::sync::atomic::AtomicU32;

use ndkeel_ops::aggregate::SATURATION;

use crate::math::exp;
use crate::memory::scratch::Scratch;
use crate::simd::cache::prefetch;
use crate::simd::{Floats, Simd};

/// The most rows of a group. It is a whole number of vectors.
pub(super) const GROUP: usize = 8;

/// Beyond this many elements of a row, the processor's own prefetcher has caught on.
const PREFETCHED: usize = 128;

/// The span of a row of a table, which other threads may be writing.
type Row<'a> = &'a [AtomicU32];

/// With `DENSE`, rows are contiguous.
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
    rows: [Row<'a>; GROUP],
    labels: [f32; GROUP],
    is_node: [bool; GROUP],
    marker: PhantomData<S>,
}

impl<'a, S: Simd, const DENSE: bool> Update<'a, S, DENSE> {
    const LANES: usize = Floats::<S>::LANES;

    #[inline(always)]
    pub(super) fn new(
        width: usize,
        strides: [isize; 2],
        alpha: f32,
        infer: bool,
        mut scratch: Scratch<'a>,
    ) -> Self {
        let [h, e] = [(); 2].map(|()| scratch.take(width.next_multiple_of(Self::LANES)));
        let (rows, labels, is_node) = ([&[][..]; GROUP], [0.0; GROUP], [false; GROUP]);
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
    fn load(row: Row<'_>, stride: isize, n: usize, width: usize) -> Floats<S> {
        match DENSE {
            true => Floats::load_shared(&row[..width][n * Self::LANES..]),
            false => Floats::gather(|lane| element(row, stride, n * Self::LANES + lane, width)),
        }
    }

    #[inline(always)]
    fn store(vector: Floats<S>, row: Row<'_>, stride: isize, n: usize, width: usize) {
        match DENSE {
            true => vector.store_shared(&row[..width][n * Self::LANES..]),
            false => vector.scatter(|lane| element(row, stride, n * Self::LANES + lane, width)),
        }
    }

    #[inline(always)]
    pub(super) fn clear(&mut self) {
        self.h.fill(0.0);
        self.e.fill(0.0);
    }

    /// Adds an input row to `h`.
    #[inline(always)]
    pub(super) fn gather(&mut self, row: Row<'a>) {
        for (n, h) in self.h.chunks_exact_mut(Self::LANES).enumerate() {
            let term = Self::load(row, self.strides[0], n, self.width);
            term.add(Floats::<S>::load(h)).store(h);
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
    pub(super) fn scatter(&self, row: Row<'a>) {
        let (stride, width) = (self.strides[0], self.width);
        for (n, e) in self.e.chunks_exact(Self::LANES).enumerate() {
            let sum = Self::load(row, stride, n, width).add(Floats::<S>::load(e));
            Self::store(sum, row, stride, n, width);
        }
    }

    /// Trains on an output row, now or at the next [`flush`](Self::flush).
    #[inline(always)]
    pub(super) fn visit(&mut self, row: Row<'a>, label: bool, is_node: bool) {
        if DENSE {
            prefetch(row.as_ptr().cast(), 0..self.width.min(PREFETCHED) * size_of::<f32>());
        }
        if self.waiting == GROUP
            || self.rows[..self.waiting].iter().any(|it| it.as_ptr() == row.as_ptr())
        {
            self.flush();
        }
        let k = self.waiting;
        (self.rows[k], self.labels[k], self.is_node[k]) = (row, f32::from(label), is_node);
        self.waiting += 1;
    }

    #[inline(always)]
    pub(super) fn flush(&mut self) {
        let (stride, width) = (self.strides[1], self.width);
        let (count, mut dots) = (std::mem::take(&mut self.waiting), [0.0; GROUP]);
        for (dot, &row) in dots.iter_mut().zip(&self.rows[..count]) {
            let mut sum = Floats::<S>::splat(0.0);
            for (n, h) in self.h.chunks_exact(Self::LANES).enumerate() {
                sum = Self::load(row, stride, n, width).mul_add(Floats::<S>::load(h), sum);
            }
            *dot = sum.sum();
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
            let (h, mut sum) = (Floats::<S>::load(h), Floats::<S>::load(e));
            for (&row, &gain) in self.rows[..kept].iter().zip(&gains) {
                let (w, gain) = (Self::load(row, stride, n, width), Floats::<S>::splat(gain));
                sum = gain.mul_add(w, sum);
                if !self.infer {
                    Self::store(gain.mul_add(h, w), row, stride, n, width);
                }
            }
            sum.store(e);
        }
    }
}

#[inline(always)]
fn element(row: Row<'_>, stride: isize, column: usize, width: usize) -> Option<&AtomicU32> {
    let from_the_end = width.checked_sub(column + 1)?;
    row.get(stride.unsigned_abs() * if stride < 0 { from_the_end } else { column })
}
