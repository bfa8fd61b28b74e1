//! The offsets that cut an axis into the segments of a ragged batch.
//!
//! They are read when the job runs, so its parts cannot be segments of equal cost. They are places
//! along the axis instead, and a part does the work that starts at its place. A first phase checks the
//! offsets, and the later one relies on that.

use std::ops::Range;

use ndkeel_core::{Result, ensure};

use crate::kernels::kernel::Phase;
use crate::memory::tile::Tile;
use crate::memory::tiling::{Input, Running, Source};
use crate::memory::walk::partition_point;

#[derive(Clone, Copy)]
pub(crate) struct Offsets {
    source: Source,
    step: isize,
    pub(crate) segments: usize,
    /// Of the axis.
    pub(crate) extent: usize,
}

impl Offsets {
    pub(crate) fn new(offsets: &Input<'_>, extent: usize) -> Self {
        let (step, segments) = (offsets.step(0, 1), offsets.shape()[0] - 1);
        Self { source: offsets.source(), step, segments, extent }
    }

    /// The length of an average segment.
    pub(crate) fn typical(&self) -> usize {
        self.extent.div_ceil(self.segments.max(1))
    }

    /// The phase that checks them.
    pub(crate) fn checking(&self) -> Phase {
        Phase { parts: 1, cost: self.segments as f32 }
    }

    /// All of them, as a row.
    #[inline]
    pub(crate) fn row<'a>(&self, running: Running<'a>) -> Tile<'a> {
        self.source.tile(running, 0, [0, self.step], [1, self.segments + 1])
    }

    pub(crate) fn check(&self, running: Running<'_>) -> Result<()> {
        let (mut last, extent, row) = (0, self.extent, self.row(running));
        for offset in (0..=self.segments).map(|n| row.integer(n)) {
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
    pub(crate) fn covered(&self, running: Running<'_>) -> Range<usize> {
        let row = self.row(running);
        row.integer(0) as usize..row.integer(self.segments) as usize
    }

    /// The places of each segment that ends after `place`.
    #[inline]
    pub(crate) fn after<'a>(
        &self,
        running: Running<'a>,
        place: usize,
    ) -> impl Iterator<Item = Range<usize>> + use<'a> {
        let row = self.row(running);
        let places = move |n: usize| row.integer(n) as usize..row.integer(n + 1) as usize;
        (partition_point(self.segments, |n| places(n).end <= place)..self.segments).map(places)
    }
}
