//! Times work by the device's own clock, which sees neither compilation nor the cost of a wait.

use std::time::{Duration, Instant};

use ndkeel_core::Result;
use ndkeel_memory::Stream;
use wgpu::BufferUsages;

use super::Gpu;

/// The passes that one measurement can time. One job is one pass.
const PASSES: u32 = 16;

/// A timestamp at each end of each compute pass.
pub(super) struct Timer {
    queries: wgpu::QuerySet,
    resolved: wgpu::Buffer,
    passes: u32,
}

impl Timer {
    /// Where the next pass should put its timestamps.
    pub(super) fn next_pass(&mut self) -> Option<wgpu::ComputePassTimestampWrites<'_>> {
        let pass = self.passes;
        self.passes += 1;
        (pass < PASSES).then_some(wgpu::ComputePassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: Some(2 * pass),
            end_of_pass_write_index: Some(2 * pass + 1),
        })
    }
}

impl Gpu {
    /// How long the device spends on what `work` gives it. Where it cannot tell, because it has no
    /// timestamps or the work was a helper's or the host's, this is the time that the caller waited.
    pub(crate) fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        // The timer is the stream's, so measurements take turns.
        let mut kept = self.timer.lock();
        if kept.is_none() && self.capabilities.timestamps {
            *kept = Some(self.new_timer()?);
        }
        self.synchronize()?;
        self.record(|stream| Ok(stream.swap_timer(kept.take())))?;
        let start = Instant::now();
        let outcome = work().and_then(|()| self.synchronize());
        let waited = start.elapsed();
        *kept = self.record(|stream| Ok(stream.swap_timer(None)))?;
        let passes = kept.as_mut().map_or(0, |timer| std::mem::take(&mut timer.passes));
        outcome?;
        let Some(timer) = kept.as_ref().filter(|_| (1..=PASSES).contains(&passes)) else {
            return Ok(waited);
        };

        self.record(|stream| {
            stream.encoder().resolve_query_set(&timer.queries, 0..2 * passes, &timer.resolved, 0);
            Ok(())
        })?;
        let mut stamps = vec![[0u64; 2]; passes as usize];
        self.download(&timer.resolved, 0, bytemuck::cast_slice_mut(&mut stamps))?;
        let ticks: u64 = stamps.iter().map(|[start, end]| end.saturating_sub(*start)).sum();
        let nanoseconds = ticks as f64 * f64::from(self.queue.get_timestamp_period());
        // Some drivers offer timestamps and then give zeros or nonsense.
        Ok(Some(Duration::from_nanos(nanoseconds as u64))
            .filter(|it| !it.is_zero() && *it <= waited)
            .unwrap_or(waited))
    }

    fn new_timer(&self) -> Result<Timer> {
        let descriptor = wgpu::QuerySetDescriptor {
            label: Some("ndkeel"),
            ty: wgpu::QueryType::Timestamp,
            count: 2 * PASSES,
        };
        let queries = self.guarded(|| self.device.create_query_set(&descriptor))?;
        let usage = BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC;
        Ok(Timer { queries, resolved: self.buffer(16 * PASSES as usize, usage)?, passes: 0 })
    }
}
