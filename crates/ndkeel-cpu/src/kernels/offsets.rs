//! The offsets that cut an axis into the segments of a ragged batch.
//!
//! They are read when the job runs, so its parts cannot be segments of equal cost. They are places
//! along the axis instead, and a part does the work that starts at its place. A first phase checks the
//! offsets, and the later one relies on that.
#![allow(unsafe_code)]

use std::ops::Range;

use ndkeel_core::{DType, Result, ensure};

use crate::kernels::kernel::Phase;
use crate::memory::operand::{Operand, Ptr};

#[derive(Clone, Copy)]
pub(crate) struct Offsets {
    start: Ptr,
    step: isize,
    dtype: DType,
    pub(crate) segments: usize,
    /// Of the axis.
    pub(crate) extent: usize,
}

impl Offsets {
    pub(crate) fn new(offsets: &Operand<'_>, extent: usize) -> Self {
        let (Operand { start, dtype, .. }, segments) = (*offsets, offsets.shape()[0] - 1);
        Self { start, step: offsets.step(0, 1), dtype, segments, extent }
    }

    /// The length of an average segment.
    pub(crate) fn typical(&self) -> usize {
        self.extent.div_ceil(self.segments.max(1))
    }

    /// The phase that checks them.
    pub(crate) fn checking(&self) -> Phase {
        Phase { parts: 1, cost: self.segments as f32 }
    }

    /// # Safety
    ///
    /// The offsets are borrowed, and `n` is at most the number of segments.
    #[inline]
    unsafe fn get(&self, n: usize) -> i64 {
        let at = n as isize * self.step;
        // SAFETY: the caller's promise.
        unsafe {
            match self.dtype {
                DType::I32 => (*self.start.0.cast::<i32>().offset(at)).into(),
                _ => *self.start.0.cast::<i64>().offset(at),
            }
        }
    }

    /// # Safety
    ///
    /// The offsets are borrowed.
    pub(crate) unsafe fn check(&self) -> Result<()> {
        let (mut last, extent) = (0, self.extent);
        for n in 0..=self.segments {
            // SAFETY: the caller's promise.
            let offset = unsafe { self.get(n) };
            let inside = (0..=extent as i64).contains(&offset);
            ensure!(inside, IndexOutOfRange, "offset {offset} is outside an axis of {extent}");
            ensure!(
                offset >= last,
                IndexOutOfRange,
                "the offsets decrease from {last} to {offset}"
            );
            last = offset;
        }
        Ok(())
    }

    /// The places that some segment has.
    ///
    /// # Safety
    ///
    /// The offsets are borrowed and have been checked.
    pub(crate) unsafe fn covered(&self) -> Range<usize> {
        // SAFETY: the caller's promise.
        unsafe { self.get(0) as usize..self.get(self.segments) as usize }
    }

    /// The number and the places of each segment, from the first for which `before` is false.
    ///
    /// # Safety
    ///
    /// As for [`covered`](Self::covered), for as long as the iterator is used.
    #[inline]
    pub(crate) unsafe fn skipping(
        &self,
        before: impl Fn(usize, Range<usize>) -> bool,
    ) -> impl Iterator<Item = (usize, Range<usize>)> {
        // SAFETY: the caller's promise, and only the numbers of segments come here.
        let places = |n: usize| unsafe { self.get(n) as usize..self.get(n + 1) as usize };
        let (mut low, mut high) = (0, self.segments);
        while low < high {
            let middle = low + (high - low) / 2;
            if before(middle, places(middle)) { low = middle + 1 } else { high = middle }
        }
        (low..self.segments).map(move |n| (n, places(n)))
    }
}
