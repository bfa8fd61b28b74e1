//! The buffer from which dispatches read their headers, directories and records, and the one in
//! which they record their faults.

use ndkeel_core::Result;
use ndkeel_memory::Charge;
use wgpu::BufferUsages;

use super::dispatches::Dispatches;
use super::faults::RECORD_BYTES;
use super::gate::{Buffer, Handle};
use super::pipelines::{HEADER, Pipelines};

pub(crate) struct Table {
    pub(super) buffer: Buffer,
    pub(super) faults: Buffer,
    pub(super) group: Handle<wgpu::BindGroup>,
    _charge: Option<Charge>,
}

impl Table {
    /// A table for these dispatches with `spare` words more, which counts against the memory limit.
    pub(crate) fn new(pipelines: &Pipelines, of: &Dispatches, spare: usize) -> Result<Self> {
        Self::charged(pipelines, of.table.len() + spare, of.checked.len().next_power_of_two())
    }

    pub(super) fn charged(pipelines: &Pipelines, words: usize, records: usize) -> Result<Self> {
        let words = words.max(HEADER).next_multiple_of(HEADER);
        let charge = pipelines.driver.charge(4 * words + RECORD_BYTES * records)?;
        Ok(Self { _charge: Some(charge), ..Self::transient(pipelines, words, records)? })
    }

    /// A table for a single use, made where the context cannot be asked.
    pub(super) fn transient(pipelines: &Pipelines, words: usize, records: usize) -> Result<Self> {
        let (driver, usage) = (&pipelines.driver, BufferUsages::STORAGE | BufferUsages::COPY_DST);
        let buffer = driver.buffer(4 * words, usage | BufferUsages::UNIFORM)?;
        let faults =
            driver.buffer(RECORD_BYTES * records.max(1), usage | BufferUsages::COPY_SRC)?;
        let size = wgpu::BufferSize::new(4 * HEADER as u64);
        let header = wgpu::BufferBinding { buffer: &buffer, offset: 0, size };
        let resources = [
            wgpu::BindingResource::Buffer(header),
            buffer.as_entire_binding(),
            faults.as_entire_binding(),
        ];
        let group = driver.guarded(|| driver.bind_group(&pipelines.table_layout, resources))?;
        Ok(Self { buffer, faults, group, _charge: None })
    }

    pub(crate) fn has_room_for(&self, dispatches: &Dispatches) -> bool {
        self.buffer.size() as usize >= 4 * dispatches.table.len()
            && self.faults.size() as usize >= RECORD_BYTES * dispatches.checked.len()
    }
}
