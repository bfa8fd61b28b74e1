//! `ndkeel devices`, and the options by which the other subcommands open one.

use std::num::NonZero;

use ndkeel::{Builder, DeviceId, Result, Runtime};
use serde_json::{Value, json};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Which device to run on, and how.
#[derive(clap::Args)]
pub(crate) struct Choice {
    /// cpu, gpu (the best adapter) or gpu:N
    #[arg(long, default_value = "cpu", value_parser = device_name)]
    device: String,
    /// The number of CPU threads [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
    /// Use only the built-in kernels
    #[arg(long)]
    no_helpers: bool,
    /// Hold a GPU to WebGPU's default limits, with no optional feature
    #[arg(long)]
    default_limits: bool,
}

impl Choice {
    pub(crate) fn open(&self, mut builder: Builder) -> Result<Runtime> {
        if let Some(threads) = self.threads {
            builder = builder.threads(threads.get());
        }
        builder = builder.device(&self.device);
        #[cfg(feature = "wgpu")]
        if self.default_limits && self.device != "cpu" {
            let index = self.device.strip_prefix("gpu:").and_then(|index| index.parse().ok());
            let options = ndkeel::gpu::Options::new().default_limits();
            builder = builder.gpu(options.index(index.unwrap_or(0)));
        }
        let runtime = builder.build()?;
        if self.no_helpers {
            runtime.helpers().set_enabled(false);
        }
        // A library that does not load declines each job, and `--explain` shows why.
        let is_set = |variable| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
        if is_set("NDKEEL_BLAS") {
            ndkeel_blas::Blas::load().register(runtime.helpers());
        }
        if is_set("NDKEEL_ONEDNN") {
            ndkeel_onednn::OneDnn::load().register(runtime.helpers());
        }
        Ok(runtime)
    }
}

/// A name that could be no device is bad usage; a device that this machine lacks is an error.
fn device_name(name: &str) -> Result<String, &'static str> {
    let numbered = name.strip_prefix("gpu:").is_some_and(|index| index.parse::<usize>().is_ok());
    let valid = numbered || matches!(name, "cpu" | "gpu");
    valid.then(|| name.to_owned()).ok_or("expected cpu, gpu or gpu:N")
}

pub(crate) fn report(options: &Options) -> Result<String> {
    let description = Runtime::cpu()?.description();
    let cpu = json!({"name": DeviceId::CPU.to_string(), "kind": "cpu", "description": description});
    let devices = std::iter::once(cpu).chain(gpus());
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    Ok(if options.json {
        format!("{:#}\n", devices.collect::<Value>())
    } else {
        devices
            .map(|it| format!("{:6} {}\n", text(&it["name"]), text(&it["description"])))
            .collect()
    })
}

/// Whether the device is a driver that runs shaders on the processor.
pub(crate) fn is_software_gpu(device: DeviceId) -> bool {
    device != DeviceId::CPU && gpus().get(device.index()).is_some_and(|it| it["type"] == "software")
}

#[cfg(feature = "wgpu")]
fn gpus() -> Vec<Value> {
    let describe = |adapter: &ndkeel::gpu::AdapterInfo| {
        json!({
            "name": DeviceId::new(ndkeel::Engine::Gpu, adapter.index()).to_string(),
            "kind": "gpu",
            "description": adapter.to_string(),
            "adapter": adapter.name(),
            "type": adapter.kind().to_string(),
            "api": adapter.backend(),
            "driver": adapter.driver(),
        })
    };
    ndkeel::gpu::adapters().iter().map(describe).collect()
}

#[cfg(not(feature = "wgpu"))]
fn gpus() -> Vec<Value> {
    Vec::new()
}
