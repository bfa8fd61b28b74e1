//! The device as `ndkeel-memory` sees it: a source of slabs, a stream, and a holder of blocks.

use std::sync::{Arc, Weak};

use ndkeel_core::{Result, error};
use ndkeel_memory::{Allocator, Context, Reclaim, Slab, Stream};
use wgpu::BufferUsages;

use super::Gpu;
use super::pipelines::BindGroups;
use crate::AdapterKind;

/// wgpu cannot say how much memory a card has. No card has this much, so larger requests are
/// refused at once and smaller ones are left to the driver.
const DISCRETE_CAPACITY: usize = 1 << 40;

/// A slab may be bound as an array of 16-byte vectors, so its size is a multiple of that.
pub(crate) const SLAB_GRANULE: usize = 16;
pub(crate) const SLAB_USAGE: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

struct GpuSlab {
    buffer: wgpu::Buffer,
    bind_groups: Weak<BindGroups>,
}

impl Slab for GpuSlab {}

impl Drop for GpuSlab {
    /// A cached bind group would keep the memory from the driver.
    fn drop(&mut self) {
        if let Some(cache) = self.bind_groups.upgrade() {
            cache.lock().remove_where(|slabs| slabs.contains(&self.buffer));
        }
    }
}

/// The buffer behind a slab of a GPU context.
pub(crate) fn buffer_of(slab: &dyn Slab) -> Result<&wgpu::Buffer> {
    let slab = slab.downcast_ref::<GpuSlab>();
    slab.map(|slab| &slab.buffer).ok_or_else(|| error!(DeviceMismatch, "the block is not on a GPU"))
}

impl Gpu {
    pub(crate) fn slab(&self, buffer: wgpu::Buffer) -> Box<dyn Slab> {
        Box::new(GpuSlab { buffer, bind_groups: Arc::downgrade(&self.pipelines.bind_groups) })
    }
}

impl Allocator for Gpu {
    fn allocate(&self, bytes: usize) -> Result<Box<dyn Slab>> {
        Ok(self.slab(self.buffer(bytes.max(1).next_multiple_of(SLAB_GRANULE), SLAB_USAGE)?))
    }

    fn max_slab(&self) -> usize {
        self.capabilities.max_binding
    }

    fn capacity(&self) -> usize {
        match self.adapter.kind() {
            AdapterKind::Integrated | AdapterKind::Software => {
                Context::host().limit().min(DISCRETE_CAPACITY)
            }
            _ => DISCRETE_CAPACITY,
        }
    }

    fn read(&self, slab: &dyn Slab, offset: usize, into: &mut [u8]) -> Result<()> {
        self.download(buffer_of(slab)?, offset, into)
    }

    fn write(&self, slab: &dyn Slab, offset: usize, from: &[u8]) -> Result<()> {
        let buffer = buffer_of(slab)?;
        self.reserve_uploads(from.len());
        self.record(|stream| {
            stream.order_before_writing(buffer, offset..offset + from.len())?;
            stream.upload(buffer, offset, from)
        })
    }

    fn zero(&self, slab: &dyn Slab, offset: usize, len: usize) -> Result<()> {
        let buffer = buffer_of(slab)?;
        self.record(|stream| {
            stream.order_before_writing(buffer, offset..offset + len)?;
            stream.encoder().clear_buffer(buffer, offset as u64, Some(len as u64));
            Ok(())
        })
    }
}

impl Stream for Gpu {
    fn synchronize(&self) -> Result<()> {
        self.download(&self.fault, 0, &mut [])
    }

    fn poll(&self) -> Result<bool> {
        self.flush()?;
        self.maintain()
    }

    fn flush(&self) -> Result<()> {
        self.record(|stream| stream.submit())
    }
}

impl Reclaim for Gpu {
    /// It waits, so that the driver has the memory back before the context asks for more.
    fn reclaim(&self, _wanted: usize) -> bool {
        let released = self.record(|stream| {
            let held = stream.holds_blocks();
            stream.submit()?;
            stream.wait_for_all()?;
            Ok(stream.shrink_uploads() | held)
        });
        self.readbacks.shrink() | released.unwrap_or(false)
    }
}
