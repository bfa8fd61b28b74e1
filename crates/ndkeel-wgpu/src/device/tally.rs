//! Proof that the work ran.
//!
//! Vulkan and Direct3D say when they have lost any. On Metal a pass that the watchdog ends looks
//! done, and OpenGL promises nothing. There each pass ends by counting itself, and a read brings back
//! the count. It takes a dispatch, since a copy after a pass is a command buffer of its own.

use ndkeel_core::Result;
use wgpu::BufferUsages;

use super::driver::Driver;
use super::gate::{Buffer, Handle};

pub(super) struct Tally {
    buffer: Buffer,
    pipeline: Handle<wgpu::ComputePipeline>,
    group: Handle<wgpu::BindGroup>,
    /// The passes so far, and those at the last read.
    passes: u32,
    read: u32,
}

impl Tally {
    pub(super) fn is_needed(driver: &Driver) -> bool {
        !matches!(driver.api, wgpu::Backend::Vulkan | wgpu::Backend::Dx12)
    }

    pub(super) fn new(driver: &Driver) -> Result<Self> {
        let buffer = driver.buffer(16, BufferUsages::STORAGE | BufferUsages::COPY_SRC)?;
        driver.guarded(|| {
            let module = driver.device.create_shader_module(wgpu::include_wgsl!("tally.wgsl"));
            let pipeline =
                driver.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                    label: Some("ndkeel tally"),
                    layout: None,
                    module: &module,
                    entry_point: None,
                    compilation_options: <_>::default(),
                    cache: None,
                });
            let group =
                driver.bind_group(&pipeline.get_bind_group_layout(0), [buffer.as_entire_binding()]);
            Self { buffer, pipeline: driver.handle(pipeline), group, passes: 0, read: 0 }
        })
    }

    /// The last thing in a pass.
    pub(super) fn count(&mut self, pass: &mut wgpu::ComputePass<'_>) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &*self.group, &[]);
        pass.dispatch_workgroups(1, 1, 1);
        self.passes = self.passes.wrapping_add(1);
    }

    /// Copies the count to the first word of a buffer, and says what it should be. No two reads
    /// have the same, so one that is itself lost shows too.
    pub(super) fn copy(&mut self, encoder: &mut wgpu::CommandEncoder, to: &wgpu::Buffer) -> u32 {
        if self.read == self.passes {
            self.count(&mut encoder.begin_compute_pass(&<_>::default()));
        }
        encoder.copy_buffer_to_buffer(&self.buffer, 0, to, 0, 4);
        self.read = self.passes;
        self.passes
    }
}
