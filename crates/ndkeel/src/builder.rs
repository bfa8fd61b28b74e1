//! Choosing a device, and the options of a runtime.

use std::sync::Arc;

use ndkeel_core::{DeviceId, Result, error};
use ndkeel_platform::{Backend, Executor};

use crate::Runtime;

#[derive(Clone, Debug, Default)]
enum Choice {
    #[default]
    Best,
    Named(String),
    #[cfg(feature = "wgpu")]
    Gpu(ndkeel_wgpu::Options),
    Backend(Arc<dyn Backend>),
}

/// The options of a [`Runtime`]. The environment variable `NDKEEL_HELPERS` steers its helpers, as
/// [`Registry::configure`](ndkeel_platform::Registry::configure) describes.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    choice: Choice,
    threads: Option<usize>,
    seed: Option<u64>,
    memory_limit: Option<usize>,
    strict: bool,
}

impl Builder {
    /// Asks for `cpu`, `gpu` (the best adapter, even a software one), `gpu:N` or `best`.
    pub fn device(self, name: impl ToString) -> Self {
        Self { choice: Choice::Named(name.to_string()), ..self }
    }

    /// Asks for a GPU by name or graphics API, under lower limits, or on an application's device.
    #[cfg(feature = "wgpu")]
    pub fn gpu(self, options: ndkeel_wgpu::Options) -> Self {
        Self { choice: Choice::Gpu(options), ..self }
    }

    /// Runs on a backend that the caller has made.
    pub fn backend(self, backend: Arc<dyn Backend>) -> Self {
        Self { choice: Choice::Backend(backend), ..self }
    }

    /// The number of CPU threads. The default is one for each core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The seed of the random ops. The default is zero.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// The most bytes that the device may hold, with constants and staging.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Makes it an error when a device cannot run an op, instead of running it on the host.
    pub fn strict(self, strict: bool) -> Self {
        Self { strict, ..self }
    }

    /// Opens the device.
    pub fn build(self) -> Result<Runtime> {
        let backend = match &self.choice {
            Choice::Best => self.open("best")?,
            Choice::Named(name) => self.open(name)?,
            #[cfg(feature = "wgpu")]
            Choice::Gpu(options) => gpu(options.clone())?,
            Choice::Backend(backend) => backend.clone(),
        };
        let (context, mut executor) = (backend.context().clone(), Executor::new(backend));
        self.seed.into_iter().for_each(|seed| context.generator().seed(seed));
        self.memory_limit.into_iter().for_each(|bytes| context.set_limit(bytes));
        if cfg!(feature = "cpu") && !self.strict && context.device() != DeviceId::CPU {
            executor = executor.with_fallback(self.cpu()?);
        }
        if let Some(settings) = std::env::var_os("NDKEEL_HELPERS") {
            let configured = executor.registry().configure(&settings.to_string_lossy());
            configured.map_err(|error| error.context("NDKEEL_HELPERS"))?;
        }
        Ok(Runtime::new(executor))
    }

    fn open(&self, name: &str) -> Result<Arc<dyn Backend>> {
        let index = name.strip_prefix("gpu:").and_then(|index| index.parse::<usize>().ok());
        match (name, index) {
            ("cpu", _) => self.cpu(),
            #[cfg(feature = "wgpu")]
            ("best", _) => gpu(ndkeel_wgpu::Options::new().hardware_only()).or_else(|_| self.cpu()),
            #[cfg(feature = "wgpu")]
            ("gpu", _) => gpu(ndkeel_wgpu::Options::new()),
            #[cfg(feature = "wgpu")]
            (_, Some(index)) => gpu(ndkeel_wgpu::Options::new().index(index)),
            #[cfg(not(feature = "wgpu"))]
            ("best", _) => self.cpu(),
            #[cfg(not(feature = "wgpu"))]
            ("gpu", _) | (_, Some(_)) => {
                Err(error!(NoDevice, "this build lacks the `wgpu` feature"))
            }
            _ => Err(error!(Argument, "the device {name:?} is not cpu, gpu, gpu:N or best")),
        }
    }

    #[cfg(feature = "cpu")]
    fn cpu(&self) -> Result<Arc<dyn Backend>> {
        let options = ndkeel_cpu::Options::default().threads(self.threads.unwrap_or(0));
        Ok(Arc::new(ndkeel_cpu::CpuBackend::new(options)?))
    }

    #[cfg(not(feature = "cpu"))]
    fn cpu(&self) -> Result<Arc<dyn Backend>> {
        let threads = self.threads.map_or(String::new(), |n| format!(" for {n} threads"));
        Err(error!(
            NoDevice,
            "there is no CPU backend{threads}: this build lacks the `cpu` feature"
        ))
    }
}

#[cfg(feature = "wgpu")]
fn gpu(options: ndkeel_wgpu::Options) -> Result<Arc<dyn Backend>> {
    Ok(Arc::new(ndkeel_wgpu::GpuBackend::new(options)?))
}
