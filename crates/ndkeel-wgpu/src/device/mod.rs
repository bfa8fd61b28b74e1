//! One wgpu device: its memory, its one stream of commands, and what it caches.
//!
//! Allocating from the context can call back into the stream, to free what queued jobs hold. So
//! nothing here allocates, charges or drops a block while it holds the stream's lock.

mod cache;
mod hazards;
mod memory;
mod pipelines;
mod readback;
mod stream;
mod table;
mod timer;
mod uploads;

use std::sync::{Arc, OnceLock, Weak};

use ndkeel_core::{DeviceId, Engine, Error, ErrorKind, Result, error};
use ndkeel_memory::{Charge, Context, Reclaim};
use parking_lot::Mutex;
use wgpu::BufferUsages;

pub(crate) use self::memory::{SLAB_GRANULE, SLAB_USAGE, buffer_of};
use self::pipelines::Pipelines;
pub(crate) use self::pipelines::{Cases, Slabs};
use self::readback::Readbacks;
pub(crate) use self::readback::{Staging, Transfer};
pub(crate) use self::stream::Queued;
use self::stream::State;
pub(crate) use self::table::Table;
use self::timer::Timer;
use crate::counters::Counters;
use crate::options::Opened;
use crate::schedule::SHARED_SLABS;
use crate::{AdapterInfo, Capabilities};

/// The bytes of the record in which kernels report an index out of range.
const FAULT_BYTES: usize = 16;

pub(crate) struct Gpu {
    pub(crate) adapter: AdapterInfo,
    pub(crate) device: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    pub(crate) capabilities: Capabilities,
    pub(crate) counters: Counters,
    pub(crate) shares_dispatches: bool,
    pub(crate) header_alignment: usize,
    pub(crate) fault: wgpu::Buffer,
    /// Tiny buffers for the bindings that a shader has and a dispatch does not need.
    pub(crate) fillers: [wgpu::Buffer; SHARED_SLABS - 2],
    /// Why no more work can be trusted to run, once that is so.
    failure: Arc<OnceLock<Error>>,
    /// A way to the context, which owns this and so must not be kept alive by it.
    context: OnceLock<Weak<Context>>,
    pipelines: Pipelines,
    stream: Mutex<State>,
    readbacks: Readbacks,
    timer: Mutex<Option<Timer>>,
}

impl Gpu {
    /// The device, and a new context for it. Large transfers get large staging buffers for as long
    /// as that handle to the context lives.
    pub(crate) fn new(opened: Opened) -> Result<(Arc<Self>, Arc<Context>)> {
        let Opened { adapter, device, queue, capabilities, owned, shares_dispatches } = opened;
        let failure = Arc::new(OnceLock::new());
        if owned {
            watch(&device, &failure);
        }
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let tiny = || create(&device, FAULT_BYTES, usage);
        let (fault, fillers, pipelines) = scoped(&device, || {
            (tiny(), std::array::from_fn(|_| tiny()), Pipelines::new(&device, capabilities.slabs))
        })?;
        let id = DeviceId::new(Engine::Gpu, adapter.index());
        let gpu = Arc::new(Self {
            header_alignment: (device.limits().min_uniform_buffer_offset_alignment as usize)
                .max(16),
            adapter,
            device,
            queue,
            capabilities,
            shares_dispatches,
            counters: Counters::default(),
            fault,
            fillers,
            failure,
            context: OnceLock::new(),
            pipelines,
            stream: Mutex::default(),
            readbacks: Readbacks::default(),
            timer: Mutex::default(),
        });
        let context = Arc::new(Context::new(id, gpu.clone(), gpu.clone()));
        let hook: Arc<dyn Reclaim> = gpu.clone();
        context.add_reclaim(Arc::downgrade(&hook));
        gpu.context.get_or_init(|| Arc::downgrade(&context));
        gpu.open_stream()?;
        gpu.open_readbacks()?;
        Ok((gpu, context))
    }

    /// The error that ended the device, if one has.
    pub(crate) fn healthy(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// Records that commands were lost. Their outputs hold stale bytes, so every later call fails.
    fn fail(&self, failure: Error) -> Error {
        self.failure.get_or_init(|| failure).clone()
    }

    /// The error for a call that failed as calls do on a lost device.
    fn lost(&self, why: impl std::fmt::Display) -> Error {
        // Only a poll runs the callback that knows the driver's reason.
        let _ = self.device.poll(wgpu::PollType::Poll);
        self.fail(error!(DeviceLost, "the GPU was lost: {why}"))
    }

    /// Runs the callbacks that are due, and says whether the device is idle. It never waits.
    pub(crate) fn maintain(&self) -> Result<bool> {
        let status = self.device.poll(wgpu::PollType::Poll).map_err(|why| self.lost(why))?;
        self.healthy().map(|()| status.is_queue_empty())
    }

    /// Runs wgpu calls, turning what they would report to the device's handler into an error.
    pub(crate) fn guarded<T>(&self, calls: impl FnOnce() -> T) -> Result<T> {
        self.healthy()?;
        let result = scoped(&self.device, calls);
        self.healthy().and(result)
    }

    /// Counts bytes against the context's limit.
    fn charge(&self, bytes: usize) -> Result<Charge> {
        let context = self.context.get().and_then(Weak::upgrade);
        context.ok_or_else(|| error!(Freed, "the GPU backend was dropped"))?.charge(bytes)
    }

    fn buffer(&self, bytes: usize, usage: BufferUsages) -> Result<wgpu::Buffer> {
        self.counters.add(|counters| &counters.buffers, 1);
        self.guarded(|| create(&self.device, bytes, usage)).map_err(|refusal| {
            match refusal.kind() {
                ErrorKind::OutOfMemory { .. } => Error::new(
                    ErrorKind::OutOfMemory { requested: bytes, in_use: 0, limit: 0 },
                    format!("the GPU's driver has no room for {bytes} more bytes"),
                ),
                _ => refusal,
            }
        })
    }
}

fn create(device: &wgpu::Device, bytes: usize, usage: BufferUsages) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: Some("ndkeel"),
        size: bytes as u64,
        usage,
        mapped_at_creation: usage.contains(BufferUsages::MAP_WRITE),
    })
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

/// Error scopes belong to a thread, so an application that shares the device sees none of this.
fn scoped<T>(device: &wgpu::Device, calls: impl FnOnce() -> T) -> Result<T> {
    let validation = device.push_error_scope(wgpu::ErrorFilter::Validation);
    let internal = device.push_error_scope(wgpu::ErrorFilter::Internal);
    let memory = device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
    let result = calls();
    let refusals = [memory, internal, validation].map(|scope| pollster::block_on(scope.pop()));
    refusals.iter().flatten().next().map_or(Ok(result), |refusal| Err(translate(refusal)))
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
