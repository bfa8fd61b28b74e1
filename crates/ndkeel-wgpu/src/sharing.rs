//! Buffers that pass between ndkeel and an application on the same device, with no copy.

use std::ops::Range;

use ndkeel_core::{Result, ensure, error};
use ndkeel_memory::{Access, Block, Borrow, Stream};
use ndkeel_platform::Backend;

use crate::GpuBackend;
use crate::device::{SLAB_GRANULE, SLAB_USAGE, buffer_of};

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
            size > 0 && size % SLAB_GRANULE == 0,
            Argument,
            "the buffer's size, {size}, is not a positive multiple of {SLAB_GRANULE}"
        );
        let slab = self.gpu.slab(buffer.clone());
        let block = self.context().adopt_slab(slab, size)?;
        // Binding it now finds one that is destroyed or foreign before it can spoil a launch.
        self.gpu.guarded(|| self.gpu.bind(&[buffer].into_iter().collect())).map_err(|refusal| {
            if self.gpu.healthy().is_ok() { error!(Argument, "{refusal}") } else { refusal }
        })?;
        Ok(block)
    }

    /// The buffer that holds a block, and the block's bytes in it.
    ///
    /// It submits all the work so far, so whatever the application submits next sees the results.
    /// The range is the block's only while the block lives. It starts at a multiple of 64 unless
    /// the block is a sub-block.
    pub fn buffer(&self, block: &Block) -> Result<(wgpu::Buffer, Range<u64>)> {
        let _borrow = Borrow::take([(block, Access::Read)])?;
        let found = self.locate(block)?;
        self.gpu.flush().map(|()| found)
    }

    pub(crate) fn locate(&self, block: &Block) -> Result<(wgpu::Buffer, Range<u64>)> {
        self.context().ensure_same(block.context())?;
        let mut segments = block.segments();
        let count = segments.len();
        let segment = segments.next().filter(|_| count == 1);
        let segment =
            segment.ok_or_else(|| error!(Unsupported, "{block} lies in {count} buffers"))?;
        let start = segment.offset() as u64;
        Ok((buffer_of(segment.slab())?.clone(), start..start + segment.len() as u64))
    }
}
