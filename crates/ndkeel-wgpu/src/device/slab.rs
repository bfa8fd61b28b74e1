//! The buffers that blocks are cut from.

use std::sync::{Arc, Weak};

use ndkeel_core::{Result, error};
use ndkeel_memory::Slab;
use wgpu::BufferUsages;

use super::gate::Buffer;
use super::pipelines::Pipelines;

pub(crate) const SLAB_USAGE: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

struct GpuSlab {
    buffer: Buffer,
    pipelines: Weak<Pipelines>,
}

impl Slab for GpuSlab {}

impl Drop for GpuSlab {
    /// A cached bind group would keep the memory from the driver.
    fn drop(&mut self) {
        if let Some(pipelines) = self.pipelines.upgrade() {
            pipelines.unbind(&self.buffer);
        }
    }
}

pub(super) fn slab(buffer: Buffer, pipelines: &Arc<Pipelines>) -> Box<dyn Slab> {
    Box::new(GpuSlab { buffer, pipelines: Arc::downgrade(pipelines) })
}

/// The buffer behind a slab of a GPU context.
pub(crate) fn buffer_of(slab: &dyn Slab) -> Result<&Buffer> {
    let slab = slab.downcast_ref::<GpuSlab>();
    slab.map(|slab| &slab.buffer).ok_or_else(|| error!(DeviceMismatch, "the block is not on a GPU"))
}
