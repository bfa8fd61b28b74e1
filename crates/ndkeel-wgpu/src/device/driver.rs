//! Calls to wgpu, with whatever goes wrong in them turned into errors.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use ndkeel_core::{Error, ErrorKind, Result, error};
use ndkeel_memory::{Charge, Context};
use parking_lot::ReentrantMutexGuard;
use wgpu::BufferUsages;

use super::counters::Counters;
use super::disk::Disk;
use super::gate::{Buffer, Gate, Handle};
use crate::adapter::AdapterInfo;
use crate::lower::Matrices;
use crate::options::{Capabilities, Opened};

/// A thread that waits for an OpenGL device lets the others have a turn this often.
const TURN: Duration = Duration::from_millis(20);

pub(crate) struct Driver {
    pub(crate) adapter: AdapterInfo,
    pub(crate) device: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    pub(crate) capabilities: Capabilities,
    pub(crate) counters: Counters,
    /// Those that the adapter offers, whether or not they are right.
    pub(crate) matrices: Option<Matrices>,
    pub(crate) disk: Disk,
    pub(crate) shares_dispatches: bool,
    pub(super) api: wgpu::Backend,
    /// The words that a uniform binding's offset is a multiple of.
    pub(super) header_alignment: usize,
    /// A way to the context, which owns this and so must not be kept alive by it.
    pub(super) context: OnceLock<Weak<Context>>,
    /// Why no more work can be trusted to run, once that is so.
    failure: Arc<OnceLock<Error>>,
    gate: Option<Arc<Gate>>,
}

impl Driver {
    pub(super) fn new(opened: Opened) -> Self {
        let Opened {
            adapter,
            device,
            queue,
            capabilities,
            matrices,
            cache,
            owned,
            shares_dispatches,
        } = opened;
        let (failure, api) = (Arc::new(OnceLock::new()), device.adapter_info().backend);
        if owned {
            watch(&device, &failure);
        }
        Self {
            header_alignment: device.limits().min_uniform_buffer_offset_alignment.max(16) as usize
                / 4,
            disk: Disk::new(cache, &device.adapter_info()),
            matrices,
            adapter,
            device,
            queue,
            capabilities,
            counters: Counters::default(),
            shares_dispatches,
            api,
            context: OnceLock::new(),
            failure,
            gate: (api == wgpu::Backend::Gl).then(Arc::default),
        }
    }

    /// The error that ended the device, if one has.
    pub(crate) fn healthy(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// Records that commands were lost. Their outputs hold stale bytes, so every later call fails.
    pub(super) fn fail(&self, failure: Error) -> Error {
        self.failure.get_or_init(|| failure).clone()
    }

    /// The error for a call that failed as calls do on a lost device.
    pub(super) fn lost(&self, why: impl std::fmt::Display) -> Error {
        let _turn = self.turn();
        // Only a poll runs the callback that knows the driver's reason.
        let _ = self.device.poll(wgpu::PollType::Poll);
        self.fail(error!(DeviceLost, "the GPU was lost: {why}"))
    }

    /// Keeps other threads from the device, if it needs that. It comes after the stream's lock and
    /// before all others, and nothing may allocate from the context during it.
    pub(super) fn turn(&self) -> Option<ReentrantMutexGuard<'_, ()>> {
        self.gate.as_deref().map(Gate::enter)
    }

    pub(crate) fn handle<T: Send>(&self, resource: T) -> Handle<T> {
        Handle::new(resource, self.gate.clone())
    }

    /// Runs the callbacks that are due, and says whether the device is idle. It waits for no work.
    pub(crate) fn maintain(&self) -> Result<bool> {
        let _turn = self.turn();
        let status = self.device.poll(wgpu::PollType::Poll).map_err(|why| self.lost(why))?;
        self.healthy().map(|()| status.is_queue_empty())
    }

    /// Waits for a submission, or else for the latest.
    pub(super) fn wait(&self, submission: Option<&wgpu::SubmissionIndex>) -> Result<()> {
        let timeout = self.gate.as_ref().map(|_| TURN);
        loop {
            let (_turn, submission_index) = (self.turn(), submission.cloned());
            match self.device.poll(wgpu::PollType::Wait { submission_index, timeout }) {
                Ok(_) => return self.healthy(),
                Err(wgpu::PollError::Timeout) => self.healthy()?,
                Err(why) => return Err(self.lost(why)),
            }
        }
    }

    /// Runs wgpu calls in a [turn](Self::turn), making an error of what they would report to the
    /// device's handler.
    pub(crate) fn guarded<T>(&self, calls: impl FnOnce() -> T) -> Result<T> {
        let _turn = self.turn();
        self.scoped(calls)
    }

    /// The same without a turn, for code that may do anything. Error scopes belong to a thread, so an
    /// application that shares the device sees none of this.
    pub(crate) fn scoped<T>(&self, calls: impl FnOnce() -> T) -> Result<T> {
        self.healthy()?;
        let validation = self.device.push_error_scope(wgpu::ErrorFilter::Validation);
        let internal = self.device.push_error_scope(wgpu::ErrorFilter::Internal);
        let memory = self.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let result = calls();
        let refusals = [memory, internal, validation].map(|scope| pollster::block_on(scope.pop()));
        self.healthy()?;
        refusals.iter().flatten().next().map_or(Ok(result), |refusal| Err(translate(refusal)))
    }

    /// Counts bytes against the context's limit.
    pub(super) fn charge(&self, bytes: usize) -> Result<Charge> {
        let context = self.context.get().and_then(Weak::upgrade);
        context.ok_or_else(|| error!(Freed, "the GPU backend was dropped"))?.charge(bytes)
    }

    pub(super) fn buffer(&self, bytes: usize, usage: BufferUsages) -> Result<Buffer> {
        self.counters.add(|counters| &counters.buffers, 1);
        let descriptor = wgpu::BufferDescriptor {
            label: Some("ndkeel"),
            size: bytes as u64,
            usage,
            mapped_at_creation: usage.contains(BufferUsages::MAP_WRITE),
        };
        let made = self.guarded(|| self.handle(self.device.create_buffer(&descriptor)));
        made.map_err(|refusal| match refusal.kind() {
            ErrorKind::OutOfMemory { .. } => Error::new(
                ErrorKind::OutOfMemory { requested: bytes, in_use: 0, limit: 0 },
                format!("the GPU's driver has no room for {bytes} more bytes"),
            ),
            _ => refusal,
        })
    }

    pub(super) fn bind_group<'a>(
        &self,
        layout: &wgpu::BindGroupLayout,
        resources: impl IntoIterator<Item = wgpu::BindingResource<'a>>,
    ) -> Handle<wgpu::BindGroup> {
        self.counters.add(|counters| &counters.bind_groups, 1);
        let entries = (0..).zip(resources);
        let entries: Vec<_> =
            entries.map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource }).collect();
        self.handle(self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: Some("ndkeel"),
            layout,
            entries: &entries,
        }))
    }
}

/// Without these, wgpu panics at an error and says nothing about a lost device.
fn watch(device: &wgpu::Device, failure: &Arc<OnceLock<Error>>) {
    let (on_error, on_loss) = (failure.clone(), failure.clone());
    device.on_uncaptured_error(Arc::new(move |refusal| {
        on_error.get_or_init(|| translate(&refusal));
    }));
    device.set_device_lost_callback(move |reason, message| {
        let why = if message.is_empty() { format!("{reason:?}").to_lowercase() } else { message };
        on_loss.get_or_init(|| error!(DeviceLost, "the GPU was lost: {why}"));
    });
}

fn translate(refusal: &wgpu::Error) -> Error {
    match refusal {
        wgpu::Error::OutOfMemory { .. } => Error::new(
            ErrorKind::OutOfMemory { requested: 0, in_use: 0, limit: 0 },
            "the GPU's driver ran out of memory",
        ),
        _ => error!(Shader, "the GPU refused a command: {}", refusal.to_string().trim()),
    }
}
