//! One device, with its memory, constants and helpers.

use std::{fmt, sync::Arc};

use ndkeel_constants::ConstantCache;
use ndkeel_core::{DeviceId, Result};
use ndkeel_memory::Context;
use ndkeel_platform::{Executor, Registry};

use crate::{Builder, recording};

/// A device on which tensors live and ops run. Clones are the same runtime, and any thread may use
/// it. Two runtimes share nothing, even on the same hardware.
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

struct Shared {
    executor: Executor,
    context: Context,
}

impl Runtime {
    /// A discrete GPU if there is one, else an integrated one, else the CPU. Never a software GPU.
    pub fn best() -> Result<Self> {
        Self::builder().build()
    }

    /// The CPU, with a thread for each core.
    pub fn cpu() -> Result<Self> {
        Self::builder().device("cpu").build()
    }

    /// The `index`-th GPU adapter, counted from the best.
    pub fn gpu(index: usize) -> Result<Self> {
        Self::builder().device(format_args!("gpu:{index}")).build()
    }

    /// Options for a new runtime.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The CPU and then every GPU adapter, as [`Builder::device`] takes them.
    pub fn devices() -> Vec<DeviceId> {
        let devices = cfg!(feature = "cpu").then_some(DeviceId::CPU).into_iter();
        #[cfg(feature = "wgpu")]
        let devices = devices.chain(
            (0..ndkeel_wgpu::adapters().len()).map(|n| DeviceId::new(crate::Engine::Gpu, n)),
        );
        devices.collect()
    }

    pub(crate) fn new(executor: Executor) -> Self {
        let context = executor.backend().context().clone();
        Self(Arc::new(Shared { executor, context }))
    }

    /// Which device it is.
    pub fn device(&self) -> DeviceId {
        self.context().device()
    }

    /// The hardware and its driver, for people.
    pub fn description(&self) -> String {
        self.executor().backend().description()
    }

    /// The device's memory, with its limit and statistics, and its generator.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The device's constants.
    pub fn constants(&self) -> &ConstantCache {
        self.executor().backend().constants()
    }

    /// Its helpers and custom ops.
    pub fn helpers(&self) -> &Registry {
        self.executor().registry()
    }

    /// The layer below, which runs jobs and graphs that the caller has made.
    #[inline]
    pub fn executor(&self) -> &Executor {
        &self.0.executor
    }

    /// The GPU that it runs on, if it runs on one: the way to its wgpu device and buffers.
    #[cfg(feature = "wgpu")]
    pub fn gpu_backend(&self) -> Option<&ndkeel_wgpu::GpuBackend> {
        (&**self.executor().backend() as &dyn std::any::Any).downcast_ref()
    }

    /// Starts the random ops afresh from a seed. A launch would not, so while recording it fails that.
    pub fn seed(&self, seed: u64) {
        match recording::is_on() {
            true => recording::spoil("seeding", "seed before each launch"),
            false => self.context().generator().seed(seed),
        }
    }

    /// Waits until the device has done all its work. Reading a tensor waits by itself.
    pub fn synchronize(&self) -> Result<()> {
        self.context().synchronize()
    }

    /// Running totals by name: `fallbacks`, the jobs that ran on the host, and the backend's own.
    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        let mut counters = self.executor().backend().counters();
        counters.push(("fallbacks", self.executor().fallbacks()));
        counters
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // A helper's handles may hold blocks, and blocks hold the context.
        self.context.slots().clear();
    }
}

impl PartialEq for Runtime {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Runtime {}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Runtime({})", self.device())
    }
}
