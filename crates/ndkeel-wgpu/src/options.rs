//! Which device to open, and how much of it to use.

use std::path::PathBuf;

use ndkeel_core::{Result, ensure, error};

use crate::adapter::{AdapterInfo, AdapterKind, Choice, LEAST_STORAGE_BUFFERS};
use crate::lower::Matrices;

/// Kernels address bytes with 32 bits, and some drivers treat those as signed.
const LARGEST_BINDING: u64 = 2 << 30;
/// Below this, a test would spend its time on splitting and learn nothing more.
const SMALLEST_BINDING: usize = 1024;
/// Every load picks its slab with a switch, which should stay short.
const MOST_SLABS: u32 = 14;
/// The job table and the fault record take a storage binding each.
const OWN_BINDINGS: u32 = 2;

/// wgpu cuts buffers up to this size, its least, from shared blocks. Larger blocks would hold slabs
/// too, and keep memory that the context has given back and no longer counts.
const SHARED_BLOCK: u64 = 4 << 20;

/// A float64 gets to and from its bits only through a 64-bit integer.
const FLOAT64: wgpu::Features = wgpu::Features::SHADER_F64.union(wgpu::Features::SHADER_INT64);

/// What kernels on cooperative matrices need.
const MATRICES: wgpu::Features = (wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX)
    .union(wgpu::Features::SHADER_F16)
    .union(wgpu::Features::SUBGROUP);
/// The workgroup memory of their largest tile, rounded up.
const MATRIX_MEMORY: u32 = 32 << 10;

/// Names the folder of the caches, or turns them off if it is empty.
const CACHE_VARIABLE: &str = "NDKEEL_CACHE_DIR";

/// How to make a [`GpuBackend`](crate::GpuBackend). The default is the best adapter, with all that
/// it offers.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    choice: Choice,
    shared: Option<(wgpu::Device, wgpu::Queue)>,
    portable: bool,
    unshared: bool,
    max_binding: Option<usize>,
    max_workgroups: Option<u32>,
    plain_tiles: bool,
    /// The folder or its absence, if one of them was asked for.
    cache: Option<Option<PathBuf>>,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks for the adapter at this position in [`adapters`](crate::adapters).
    pub fn index(mut self, index: usize) -> Self {
        self.choice.index = Some(index);
        self
    }

    /// Asks for an adapter whose name contains this, in any letter case.
    pub fn name(mut self, part: impl Into<String>) -> Self {
        self.choice.name = Some(part.into());
        self
    }

    /// Asks for a graphics API: `vulkan`, `metal`, `dx12` or `gl`.
    pub fn backend(mut self, api: impl Into<String>) -> Self {
        self.choice.backend = Some(api.into());
        self
    }

    /// Refuses software adapters, which are far slower than the CPU backend.
    pub fn hardware_only(mut self) -> Self {
        self.choice.hardware = true;
        self
    }

    /// Uses an application's device and queue instead of opening one. The device needs at least
    /// WebGPU's default compute limits, and keeps its own error and device-lost callbacks.
    pub fn device(mut self, device: wgpu::Device, queue: wgpu::Queue) -> Self {
        self.shared = Some((device, queue));
        self
    }

    /// Holds to WebGPU's default limits and uses no optional feature, as the weakest adapter would.
    pub fn default_limits(mut self) -> Self {
        self.portable = true;
        self
    }

    /// Pretends that a binding holds at most this many bytes (1,024 or more), so that small tensors
    /// take the paths of huge ones.
    pub fn max_binding(mut self, bytes: usize) -> Self {
        self.max_binding = Some(bytes);
        self
    }

    /// Pretends that a dispatch holds at most this many workgroups.
    pub fn max_workgroups(mut self, count: u32) -> Self {
        self.max_workgroups = Some(count);
        self
    }

    /// Gives every job dispatches of its own and fuses none, so that a GPU profiler shows each
    /// apart. It also shows what sharing them saves.
    pub fn separate_dispatches(mut self) -> Self {
        self.unshared = true;
        self
    }

    /// Leaves the adapter's cooperative matrices unused. wgpu calls them experimental.
    pub fn without_cooperative_matrices(mut self) -> Self {
        self.plain_tiles = true;
        self
    }

    /// Keeps timed tile sizes and compiled pipelines in this folder, or with `None` nowhere. The
    /// default is the variable `NDKEEL_CACHE_DIR`, or else `ndkeel` among the user's caches.
    pub fn cache(mut self, folder: Option<PathBuf>) -> Self {
        self.cache = Some(folder);
        self
    }

    pub(crate) fn open(self) -> Result<Opened> {
        let binding = self.max_binding.unwrap_or(usize::MAX);
        ensure!(
            binding >= SMALLEST_BINDING,
            Argument,
            "a binding of {binding} bytes is below the least, {SMALLEST_BINDING}"
        );
        ensure!(
            self.max_workgroups != Some(0),
            Argument,
            "a dispatch needs at least one workgroup"
        );
        let owned = self.shared.is_none();
        let (adapter, device, queue, matrices) = match self.shared.clone() {
            // Only an adapter says which matrices there are, and a device does not lead to it.
            Some((device, queue)) => {
                (AdapterInfo::new(0, device.adapter_info()), device, queue, None)
            }
            None => self.request()?,
        };

        let (mut limits, mut features) = (device.limits(), device.features());
        let least = wgpu::Limits::defaults();
        ensure!(
            limits.max_storage_buffers_per_shader_stage >= LEAST_STORAGE_BUFFERS
                && limits.max_compute_invocations_per_workgroup
                    >= least.max_compute_invocations_per_workgroup
                && limits.max_compute_workgroup_storage_size
                    >= least.max_compute_workgroup_storage_size,
            NoDevice,
            "{adapter} is below WebGPU's default limits of 8 storage buffers, and 256 invocations \
             and 16 KiB for a workgroup"
        );
        if self.portable {
            (limits, features) = (limits.or_worse_values_from(&least), wgpu::Features::empty());
        }
        let largest = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
        let capabilities = Capabilities {
            max_binding: 1 << binding.min(largest.min(LARGEST_BINDING) as usize).ilog2(),
            max_workgroups: (limits.max_compute_workgroups_per_dimension)
                .min(self.max_workgroups.unwrap_or(u32::MAX)),
            slabs: (limits.max_storage_buffers_per_shader_stage - OWN_BINDINGS).min(MOST_SLABS)
                as _,
            // naga cannot write that conversion for any other API.
            float64: features.contains(FLOAT64) && adapter.backend() == "vulkan",
            subgroups: features.contains(wgpu::Features::SUBGROUP),
            // Metal and OpenGL have no such instruction, and naga would spell it out.
            integer_dots: !self.portable && matches!(adapter.backend(), "vulkan" | "dx12"),
            cooperative_matrices: matrices.map(|it| it.side),
            few_lanes: !self.portable && adapter.kind() == AdapterKind::Software,
            timestamps: features.contains(wgpu::Features::TIMESTAMP_QUERY),
        };
        let cache = self.cache.unwrap_or_else(|| match std::env::var_os(CACHE_VARIABLE) {
            Some(folder) => (!folder.is_empty()).then(|| folder.into()),
            None => dirs::cache_dir().map(|caches| caches.join("ndkeel")),
        });
        Ok(Opened {
            matrices,
            cache,
            adapter,
            device,
            queue,
            capabilities,
            owned,
            shares_dispatches: !self.unshared,
        })
    }

    #[allow(unsafe_code)]
    fn request(&self) -> Result<(AdapterInfo, wgpu::Device, wgpu::Queue, Option<Matrices>)> {
        use wgpu::Features;
        let (info, adapter) = self.choice.find()?;
        let mut descriptor = wgpu::DeviceDescriptor {
            label: Some("ndkeel"),
            required_limits: adapter.limits(),
            memory_hints: wgpu::MemoryHints::Manual {
                suballocated_device_memory_block_size: SHARED_BLOCK..SHARED_BLOCK,
            },
            ..Default::default()
        };
        if self.portable {
            let defaults = wgpu::Limits::defaults();
            descriptor.required_limits = defaults.or_worse_values_from(&adapter.limits());
        } else {
            let useful =
                FLOAT64 | Features::SUBGROUP | Features::TIMESTAMP_QUERY | Features::PIPELINE_CACHE;
            descriptor.required_features = adapter.features() & useful;
        }
        let matrices = matrices_of(&adapter).filter(|_| !self.portable && !self.plain_tiles);
        if matrices.is_some() {
            descriptor.required_features |= MATRICES;
            // SAFETY: this accepts that the feature may have faults. Only the built-in kernels use it,
            // on workgroup memory at places that their sizes fix, and it is checked before they do.
            descriptor.experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
        }
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))
            .map_err(|why| error!(NoDevice, "{info} cannot be opened: {why}"))?;
        Ok((info, device, queue, matrices))
    }
}

/// The largest square matrices of float16 with sums in float32 that the kernels can use.
fn matrices_of(adapter: &wgpu::Adapter) -> Option<Matrices> {
    use wgpu::CooperativeScalarType::{F16, F32};
    let (info, offered) = (adapter.get_info(), adapter.cooperative_matrix_properties());
    let is_offered = |&side: &u32| {
        let shape = |it: &wgpu::CooperativeMatrixProperties| [it.m_size, it.n_size, it.k_size];
        offered.iter().any(|it| shape(it) == [side; 3] && (it.ab_type, it.cr_type) == (F16, F32))
    };
    // Where a driver may choose: Apple's have 32 lanes, AMD's usually 64, and Intel's 16.
    let subgroup = match (info.subgroup_min_size, info.subgroup_max_size) {
        _ if info.backend == wgpu::Backend::Metal => 32,
        (least, most) if least == most || least >= 32 => most.clamp(8, 64),
        _ => 16,
    };
    let is_able = adapter.features().contains(MATRICES)
        && adapter.limits().max_compute_workgroup_storage_size >= MATRIX_MEMORY;
    let side = [16, 8].into_iter().find(is_offered).filter(|_| is_able)?;
    Some(Matrices { side: side as usize, subgroup: subgroup as usize })
}

pub(crate) struct Opened {
    pub(crate) adapter: AdapterInfo,
    pub(crate) device: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    pub(crate) capabilities: Capabilities,
    /// Those that the adapter offers, which have yet to be checked.
    pub(crate) matrices: Option<Matrices>,
    pub(crate) cache: Option<PathBuf>,
    /// Whether the device's callbacks are ours to set.
    pub(crate) owned: bool,
    pub(crate) shares_dispatches: bool,
}

/// What kernels may use of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// The bytes in the largest slab. A larger tensor spans several.
    pub max_binding: usize,
    /// The workgroups in one dispatch.
    pub max_workgroups: u32,
    /// The slabs that one dispatch may bind.
    pub slabs: usize,
    /// Whether shaders can compute in float64.
    pub float64: bool,
    /// Whether shaders have subgroup operations.
    pub subgroups: bool,
    /// Whether products with quantised weights round their other factor to bytes, for `dot4I8Packed`.
    pub integer_dots: bool,
    /// The side of the cooperative matrices that the adapter offers. They are used only if
    /// [they prove right](crate::GpuBackend::uses_cooperative_matrices).
    pub cooperative_matrices: Option<usize>,
    /// Whether lanes take turns on a few processor cores, so that fewer and longer ones are faster.
    pub few_lanes: bool,
    /// Whether the device can time its own work.
    pub timestamps: bool,
}
