//! Finding adapters, and choosing one.

use std::fmt;

use ndkeel_core::{Result, error};

/// What to do about a machine with no adapter.
const ADVICE: &str = "install your GPU's Vulkan driver (on Debian or Ubuntu, libvulkan1 with \
    mesa-vulkan-drivers, which also has a software GPU, or with NVIDIA's driver); Metal and \
    Direct3D 12 come with macOS and Windows";

/// The storage buffers that WebGPU promises a shader. Adapters with fewer are not listed.
pub(crate) const LEAST_STORAGE_BUFFERS: u32 = 8;

/// What sort of hardware an adapter is, from the most to the least preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum AdapterKind {
    /// A card with memory of its own.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// A virtual machine's GPU, or one whose driver does not say.
    Other,
    /// A driver that runs shaders on the host's processor.
    Software,
}

impl fmt::Display for AdapterKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Discrete => "discrete",
            Self::Integrated => "integrated",
            Self::Other => "other",
            Self::Software => "software",
        })
    }
}

/// One GPU, as seen through one graphics API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AdapterInfo {
    index: usize,
    info: wgpu::AdapterInfo,
}

impl AdapterInfo {
    pub(crate) fn new(index: usize, info: wgpu::AdapterInfo) -> Self {
        Self { index, info }
    }

    /// Its position in [`adapters`].
    pub fn index(&self) -> usize {
        self.index
    }

    /// The name that its driver gives it.
    pub fn name(&self) -> &str {
        &self.info.name
    }

    /// The graphics API: `vulkan`, `metal`, `dx12` or `gl`.
    pub fn backend(&self) -> &'static str {
        self.info.backend.to_str()
    }

    /// The driver's name and version.
    pub fn driver(&self) -> String {
        format!("{} {}", self.info.driver, self.info.driver_info).trim().to_owned()
    }

    /// What sort of hardware it is.
    pub fn kind(&self) -> AdapterKind {
        match self.info.device_type {
            wgpu::DeviceType::DiscreteGpu => AdapterKind::Discrete,
            wgpu::DeviceType::IntegratedGpu => AdapterKind::Integrated,
            wgpu::DeviceType::Cpu => AdapterKind::Software,
            wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => AdapterKind::Other,
        }
    }
}

impl fmt::Display for AdapterInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {}, {})", self.name(), self.kind(), self.backend(), self.driver())
    }
}

/// The adapters that can run ndkeel's kernels, best first: discrete, then integrated, and software
/// last.
///
/// wgpu's environment variables apply. `WGPU_BACKEND` and `WGPU_ADAPTER_NAME` narrow the list, and
/// `WGPU_POWER_PREF=low` puts integrated GPUs first. OpenGL's adapters are listed only if
/// `WGPU_BACKEND` names `gl`, or if there is no other.
pub fn adapters() -> Vec<AdapterInfo> {
    enumerate(false).into_iter().map(|(info, _)| info).collect()
}

/// Starting OpenGL is slow, and Mesa then exports its LLVM to the whole process, which crashes any
/// library that brings its own. So that happens only when it is wanted, or needed.
fn enumerate(wants_gl: bool) -> Vec<(AdapterInfo, wgpu::Adapter)> {
    use wgpu::Backends;
    if let Some(named) = Backends::from_env().or(wants_gl.then(Backends::all)) {
        return enumerate_on(named);
    }
    let listed = enumerate_on(Backends::all() - Backends::GL);
    if listed.is_empty() { enumerate_on(Backends::GL) } else { listed }
}

fn enumerate_on(backends: wgpu::Backends) -> Vec<(AdapterInfo, wgpu::Adapter)> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
    descriptor.backends = backends;
    // Debug builds would otherwise load validation layers, and every build would compile a shader
    // to check indirect dispatches, of which there are none.
    descriptor.flags = wgpu::InstanceFlags::empty().with_env();
    let instance = wgpu::Instance::new(descriptor);
    let name = std::env::var("WGPU_ADAPTER_NAME").unwrap_or_default();
    let frugal = wgpu::PowerPreference::from_env() == Some(wgpu::PowerPreference::LowPower);

    let found = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    let mut listed: Vec<_> = (found.into_iter().filter(can_compute))
        .map(|adapter| (AdapterInfo::new(0, adapter.get_info()), adapter))
        .filter(|(info, _)| mentions(info.name(), &name))
        .collect();
    listed.sort_by_key(|(info, _)| {
        let preferred = frugal && info.kind() == AdapterKind::Integrated;
        (!preferred, info.kind(), info.info.backend == wgpu::Backend::Gl)
    });
    for (index, (info, _)) in listed.iter_mut().enumerate() {
        info.index = index;
    }
    listed
}

fn can_compute(adapter: &wgpu::Adapter) -> bool {
    let flags = adapter.get_downlevel_capabilities().flags;
    flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
        && adapter.limits().max_storage_buffers_per_shader_stage >= LEAST_STORAGE_BUFFERS
}

fn mentions(text: &str, part: &str) -> bool {
    text.to_lowercase().contains(&part.to_lowercase())
}

/// Conditions on an adapter, all of which must hold.
#[derive(Clone, Debug, Default)]
pub(crate) struct Choice {
    pub(crate) index: Option<usize>,
    pub(crate) name: Option<String>,
    pub(crate) backend: Option<String>,
    pub(crate) hardware: bool,
}

impl Choice {
    /// The best adapter that meets them.
    pub(crate) fn find(&self) -> Result<(AdapterInfo, wgpu::Adapter)> {
        let wants_gl = self.backend.as_ref().is_some_and(|api| api.eq_ignore_ascii_case("gl"));
        let mut listed = enumerate(wants_gl);
        if let Some(position) = listed.iter().position(|(info, _)| self.admits(info)) {
            return Ok(listed.swap_remove(position));
        }
        if listed.is_empty() {
            let narrowing = ["WGPU_BACKEND", "WGPU_ADAPTER_NAME"].map(|variable| {
                std::env::var(variable).map(|value| format!(" with {variable}={value}"))
            });
            let narrowing: String = narrowing.into_iter().flatten().collect();
            return Err(error!(NoDevice, "no GPU adapter was found{narrowing}; {ADVICE}"));
        }
        let names: Vec<_> =
            listed.iter().map(|(info, _)| format!("gpu:{} {info}", info.index)).collect();
        Err(error!(NoDevice, "there is no {self}; the adapters are {}", names.join(", ")))
    }

    fn admits(&self, info: &AdapterInfo) -> bool {
        self.index.is_none_or(|index| index == info.index)
            && self.name.as_ref().is_none_or(|name| mentions(info.name(), name))
            && self.backend.as_ref().is_none_or(|api| api.eq_ignore_ascii_case(info.backend()))
            && !(self.hardware && info.kind() == AdapterKind::Software)
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.hardware { "hardware gpu" } else { "gpu" })?;
        self.index.iter().try_for_each(|index| write!(f, ":{index}"))?;
        self.name.iter().try_for_each(|name| write!(f, " named {name:?}"))?;
        self.backend.iter().try_for_each(|backend| write!(f, " on {backend:?}"))
    }
}
