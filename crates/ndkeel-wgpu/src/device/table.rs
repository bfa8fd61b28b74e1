//! The buffer from which dispatches read their headers, directories and records.

use ndkeel_core::Result;
use ndkeel_memory::Charge;
use wgpu::BufferUsages;

use super::Gpu;
use crate::schedule::HEADER;

pub(crate) struct Table {
    pub(super) buffer: wgpu::Buffer,
    pub(super) group: wgpu::BindGroup,
    _charge: Option<Charge>,
}

impl Table {
    /// A table that counts against the memory limit.
    pub(crate) fn new(gpu: &Gpu, words: usize) -> Result<Self> {
        let words = words.max(HEADER).next_multiple_of(HEADER);
        let charge = gpu.charge(4 * words)?;
        Ok(Self { _charge: Some(charge), ..Self::transient(gpu, words)? })
    }

    /// A table for a single submission, made where the context cannot be asked.
    pub(super) fn transient(gpu: &Gpu, words: usize) -> Result<Self> {
        let usage = BufferUsages::STORAGE | BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        let buffer = gpu.buffer(4 * words, usage)?;
        let size = wgpu::BufferSize::new(4 * HEADER as u64);
        let header = wgpu::BufferBinding { buffer: &buffer, offset: 0, size };
        let resources = [
            wgpu::BindingResource::Buffer(header),
            buffer.as_entire_binding(),
            gpu.fault.as_entire_binding(),
        ];
        let group = gpu.guarded(|| gpu.bind_group(&gpu.pipelines.table_layout, resources))?;
        Ok(Self { buffer, group, _charge: None })
    }

    /// How many words it has room for.
    pub(crate) fn capacity(&self) -> usize {
        self.buffer.size() as usize / 4
    }
}
