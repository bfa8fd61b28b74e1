//! A helper's way to the device.
//!
//! It records into an encoder of its own, so that its mistakes cannot spoil anybody else's commands.

use std::any::Any;
use std::ops::Range;

use ndkeel_core::Result;
use ndkeel_ops::random::Key;
use ndkeel_platform::Commands;
use ndkeel_surface::{Array, Job};

use crate::{GpuBackend, kernels};

pub(crate) struct HelperCommands<'a> {
    backend: &'a GpuBackend,
    encoder: Option<wgpu::CommandEncoder>,
    /// The buffers that have been lent out, which have to outlive the loans.
    lent: Lent,
}

/// A list that grows through a shared reference and never moves its items.
#[derive(Default)]
struct Lent(std::sync::OnceLock<Box<(wgpu::Buffer, Lent)>>);

impl Lent {
    fn keep(&self, buffer: &wgpu::Buffer) -> &wgpu::Buffer {
        let (kept, rest) = &**self.0.get_or_init(|| Box::new((buffer.clone(), Self::default())));
        if kept == buffer { kept } else { rest.keep(buffer) }
    }
}

impl<'a> HelperCommands<'a> {
    pub(crate) fn new(backend: &'a GpuBackend) -> Self {
        Self { backend, encoder: None, lent: Lent::default() }
    }

    /// Submits what the helper has recorded, after all the work that came before it.
    pub(crate) fn submit(&mut self) -> Result<()> {
        let Some(encoder) = self.encoder.take() else { return Ok(()) };
        let gpu = &self.backend.gpu;
        let commands = gpu.guarded(|| encoder.finish())?;
        gpu.record(|stream| {
            stream.submit()?;
            Ok(gpu.guarded(|| stream.submit_buffer(commands)).flatten())
        })?
    }
}

impl Commands for HelperCommands<'_> {
    fn device(&self) -> &dyn Any {
        self.backend.device()
    }

    fn encoder(&mut self) -> &mut dyn Any {
        let descriptor = wgpu::CommandEncoderDescriptor { label: Some("ndkeel helper") };
        self.encoder
            .get_or_insert_with(|| self.backend.device().create_command_encoder(&descriptor))
    }

    fn buffer(&self, array: Array<'_>) -> Result<(&dyn Any, Range<u64>)> {
        let bytes = array.bytes();
        let (buffer, range) =
            self.backend.locate(&array.block().sub_block(bytes.start, bytes.len())?)?;
        Ok((self.lent.keep(&buffer), range))
    }

    fn dispatch(&mut self, job: &Job<'_>, source: &str) -> Result<()> {
        self.submit()?;
        let gpu = &self.backend.gpu;
        self.backend.enqueue(job, Key::default(), |lowering, work| {
            kernels::lower_user(lowering, work, source)?;
            // Compiled now, a mistake is this call's error and not the end of the queue.
            let mut tasks = lowering.tasks().iter();
            tasks.try_for_each(|task| {
                gpu.pipeline(&[task.kernel.clone()].into(), task.slabs.len()).map(drop)
            })
        })
    }
}
