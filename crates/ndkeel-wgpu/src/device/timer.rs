//! Times work by the device's own clock, which sees neither compilation nor the cost of a wait.

use ndkeel_core::Result;
use wgpu::BufferUsages;

use super::driver::Driver;
use super::gate::Buffer;

/// The passes that one measurement can time. One job is one pass.
const PASSES: u32 = 16;

/// A timestamp at each end of each compute pass.
pub(super) struct Timer {
    queries: wgpu::QuerySet,
    pub(super) resolved: Buffer,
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

    pub(super) fn new(driver: &Driver) -> Result<Self> {
        let descriptor = wgpu::QuerySetDescriptor {
            label: Some("ndkeel"),
            ty: wgpu::QueryType::Timestamp,
            count: 2 * PASSES,
        };
        let queries = driver.guarded(|| driver.device.create_query_set(&descriptor))?;
        let usage = BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC;
        Ok(Self { queries, resolved: driver.buffer(16 * PASSES as usize, usage)?, passes: 0 })
    }

    /// Ends a measurement, and gives the number of passes whose timestamps will be in `resolved`.
    pub(super) fn resolve(&mut self, encoder: &mut wgpu::CommandEncoder) -> Option<usize> {
        let passes =
            Some(std::mem::take(&mut self.passes)).filter(|it| (1..=PASSES).contains(it))?;
        encoder.resolve_query_set(&self.queries, 0..2 * passes, &self.resolved, 0);
        Some(passes as usize)
    }
}
