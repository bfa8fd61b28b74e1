//! A helper's way to the device.
//!
//! It records into an encoder of its own, so that its mistakes cannot spoil anybody else's commands.

use std::any::Any;
use std::ops::Range;

use ndkeel_core::Result;
use ndkeel_ops::random::Key;
use ndkeel_platform::Commands;
use ndkeel_surface::{Array, Job};

use crate::jobs::Jobs;
use crate::lowerings::Method;

pub(crate) struct HelperCommands<'a> {
    jobs: &'a Jobs,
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
    pub(crate) fn new(jobs: &'a Jobs) -> Self {
        Self { jobs, encoder: None, lent: Lent::default() }
    }

    /// Submits what the helper has recorded, after all the work that came before it.
    fn submit(&mut self) -> Result<()> {
        let Some(encoder) = self.encoder.take() else { return Ok(()) };
        let driver = &self.jobs.gpu.driver;
        let commands = driver.guarded(|| encoder.finish())?;
        self.jobs.gpu.stream.record(|recorder| {
            recorder.submit()?;
            Ok(driver.guarded(|| recorder.submit_buffer(commands)).flatten())
        })?
    }

    /// Ends the helper's run of a job.
    pub(crate) fn finish(mut self, job: &Job<'_>) -> Result<()> {
        self.submit()?;
        // With no tasks, this only says that the job's outputs now depend on its inputs.
        self.jobs.gpu.stream.enqueue(job, <_>::default(), Vec::new())
    }
}

impl Commands for HelperCommands<'_> {
    fn device(&self) -> &dyn Any {
        &self.jobs.gpu.driver.device
    }

    fn encoder(&mut self) -> &mut dyn Any {
        let descriptor = wgpu::CommandEncoderDescriptor { label: Some("ndkeel helper") };
        self.encoder
            .get_or_insert_with(|| self.jobs.gpu.driver.device.create_command_encoder(&descriptor))
    }

    fn buffer(&self, array: Array<'_>) -> Result<(&dyn Any, Range<u64>)> {
        let bytes = array.bytes();
        let (buffer, range) =
            self.jobs.locate(&array.block().sub_block(bytes.start, bytes.len())?)?;
        Ok((self.lent.keep(&buffer), range))
    }

    fn dispatch(&mut self, job: &Job<'_>, source: &str) -> Result<()> {
        self.submit()?;
        self.jobs.enqueue(Method::Source(source.to_owned()), job, Key::default())
    }
}
