//! Sorts eager jobs into waves as they arrive, by the bytes of the slabs that they touch.

use std::collections::BTreeMap;
use std::ops::Range;

use ahash::AHashMap;

/// The first waves that may follow the writes, and all the uses, of a run of bytes.
#[derive(Clone, Copy)]
struct Run {
    end: usize,
    after_writes: u32,
    after_uses: u32,
}

/// Runs that overlap are merged, which can only make a job wait longer than it must.
#[derive(Default)]
pub(super) struct Hazards(AHashMap<wgpu::Buffer, BTreeMap<usize, Run>>);

impl Hazards {
    /// The first wave in which these bytes may be read, or written.
    pub(super) fn earliest(&self, slab: &wgpu::Buffer, bytes: &Range<usize>, writes: bool) -> u32 {
        let before = self.0.get(slab).into_iter().flat_map(|runs| runs.range(..bytes.end).rev());
        let overlapping = before.map(|(_, run)| run).take_while(|run| run.end > bytes.start);
        overlapping
            .map(|run| if writes { run.after_uses } else { run.after_writes })
            .max()
            .unwrap_or(0)
    }

    pub(super) fn note(
        &mut self,
        slab: &wgpu::Buffer,
        bytes: Range<usize>,
        writes: bool,
        wave: u32,
    ) {
        let runs = self.0.entry(slab.clone()).or_default();
        let mut start = bytes.start;
        let after_writes = if writes { wave + 1 } else { 0 };
        let mut merged = Run { end: bytes.end, after_writes, after_uses: wave + 1 };
        while let Some((&from, &run)) = runs.range(..bytes.end).next_back()
            && run.end > bytes.start
        {
            runs.remove(&from);
            start = start.min(from);
            merged.end = merged.end.max(run.end);
            merged.after_writes = merged.after_writes.max(run.after_writes);
            merged.after_uses = merged.after_uses.max(run.after_uses);
        }
        runs.insert(start, merged);
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }
}
