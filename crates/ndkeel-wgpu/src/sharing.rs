//! Buffers that pass between ndkeel and an application on the same device, with no copy.

use std::ops::Range;

use ndkeel_core::{Result, ensure, error};
use ndkeel_memory::{Access, Block, Borrow};
use ndkeel_platform::Backend;

use crate::backend::GpuBackend;
use crate::device::SLAB_USAGE;
use crate::lower::VECTOR;

impl GpuBackend {
    /// A block over the whole of an application's buffer, which counts as written.
    ///
    /// The buffer must be of this backend's [device](Self::device), with the usages `STORAGE`,
    /// `COPY_SRC` and `COPY_DST` and a size that is a multiple of 16. It must not be mapped or
    /// destroyed while the block lives, nor adopted twice. Ops see what the application submitted
    /// before them; call [`buffer`](Self::buffer) before submitting work that must come after them.
    pub fn adopt(&self, buffer: wgpu::Buffer) -> Result<Block> {
        let (size, missing) = (buffer.size() as usize, SLAB_USAGE.difference(buffer.usage()));
        ensure!(missing.is_empty(), Argument, "the buffer lacks the usages {missing:?}");
        ensure!(
            size > 0 && size % VECTOR == 0,
            Argument,
            "the buffer's size, {size}, is not a positive multiple of {VECTOR}"
        );
        let gpu = &self.jobs.gpu;
        let buffer = gpu.driver.handle(buffer);
        let slab = gpu.slab(buffer.clone());
        let block = self.context().adopt_slab(slab, size)?;
        // Binding it now finds one that is destroyed or foreign before it can spoil a launch.
        gpu.driver.guarded(|| gpu.pipelines.bind(&[buffer].into_iter().collect())).map_err(
            |refusal| {
                if gpu.driver.healthy().is_ok() { error!(Argument, "{refusal}") } else { refusal }
            },
        )?;
        Ok(block)
    }

    /// The buffer that holds a block, and the block's bytes in it.
    ///
    /// It submits all the work so far, so whatever the application submits next sees the results.
    /// The range is the block's only while the block lives. It starts at a multiple of 64 unless
    /// the block is a sub-block. It does not wait, so it cannot report a bad index, as
    /// `synchronize` does.
    pub fn buffer(&self, block: &Block) -> Result<(wgpu::Buffer, Range<u64>)> {
        let _borrow = Borrow::take([(block, Access::Read)])?;
        let found = self.jobs.locate(block)?;
        self.jobs.gpu.stream.flush().map(|()| found)
    }
}
