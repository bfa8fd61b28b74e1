//! Pipelines and bind groups, made on first use and kept in bounded caches. Where wgpu can, the
//! driver's work on a pipeline is also kept on disk.
//!
//! Every kernel has the same layout: the table in group 0, and its slabs in group 1, each bound
//! once, whole and writable.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::hash::Hash;
use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread;

use lru::LruCache;
use ndkeel_core::{Result, error};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::driver::Driver;
use super::gate::{Buffer, Handle};
use crate::lower::{AnyKernel, VECTOR};
use crate::wgsl::Shader;

/// The words that a dispatch's header takes as a uniform binding.
pub(super) const HEADER: usize = 4;
/// Sharing a dispatch stops at this many slabs, since each one lengthens every load's switch.
pub(super) const SHARED_SLABS: usize = 6;
/// A model uses some dozens of pipelines, and a driver keeps up to a megabyte for each.
const PIPELINES: usize = 256;
const BIND_GROUPS: usize = 512;
const MIXTURES: usize = 16;
/// The most threads that compile at once, each with tens of megabytes.
const COMPILERS: usize = 8;
/// The most kernels in one shader, which bounds the time to compile it.
pub(super) const MOST_CASES: usize = 96;

/// The name of the file of pipelines.
const FILE: &str = "pipelines";

/// The kernels that one shader runs.
pub(crate) type Cases = Arc<[AnyKernel]>;
/// The slabs that one dispatch binds.
pub(crate) type Slabs = SmallVec<[Buffer; SHARED_SLABS]>;
pub(crate) type Pipeline = Handle<wgpu::ComputePipeline>;

/// It stays locked while its pipeline compiles, so that racing threads compile it once.
type Slot = Mutex<Option<Pipeline>>;
type Cache<K, V> = Mutex<LruCache<K, V, ahash::RandomState>>;

pub(crate) struct Pipelines {
    pub(super) driver: Arc<Driver>,
    pub(super) table_layout: wgpu::BindGroupLayout,
    /// Tiny buffers for the bindings that a shader has and a dispatch does not need.
    pub(super) fillers: Vec<Buffer>,
    /// By the number of slabs.
    layouts: Vec<OnceLock<(wgpu::BindGroupLayout, wgpu::PipelineLayout)>>,
    compiled: Cache<(Cases, usize), Arc<Slot>>,
    /// The latest first.
    mixtures: Mutex<VecDeque<Cases>>,
    bind_groups: Cache<Slabs, Handle<wgpu::BindGroup>>,
    /// The driver's own cache, with the size that it has on disk. The first compilation reads it.
    stored: OnceLock<Option<(wgpu::PipelineCache, Mutex<usize>)>>,
    has_compiled: AtomicBool,
}

fn cache<K: Hash + Eq, V>(capacity: usize) -> Cache<K, V> {
    let capacity = NonZero::new(capacity).expect("a cache has room");
    Mutex::new(LruCache::with_hasher(capacity, <_>::default()))
}

impl Pipelines {
    pub(super) fn new(driver: Arc<Driver>) -> Result<Self> {
        let header = wgpu::BindingType::Buffer {
            ty: wgpu::BufferBindingType::Uniform,
            has_dynamic_offset: true,
            min_binding_size: wgpu::BufferSize::new(4 * HEADER as u64),
        };
        let fillers = (1..driver.capabilities.slabs)
            .map(|_| driver.buffer(VECTOR, wgpu::BufferUsages::STORAGE));
        Ok(Self {
            table_layout: driver
                .guarded(|| layout(&driver.device, [header, storage(true), storage(false)]))?,
            fillers: fillers.collect::<Result<_>>()?,
            layouts: vec![OnceLock::new(); driver.capabilities.slabs + 1],
            compiled: cache(PIPELINES),
            mixtures: Mutex::default(),
            bind_groups: cache(BIND_GROUPS),
            stored: OnceLock::new(),
            has_compiled: false.into(),
            driver,
        })
    }

    /// Shaders that between them run all these kernels of one family.
    ///
    /// Eager work brings a slightly different mixture with each flush. So an earlier shader serves
    /// if it has them all, and a new one takes in the last one's kernels, until the mixture settles.
    pub(crate) fn mixtures(&self, kernels: &[&AnyKernel]) -> Vec<Cases> {
        let mut known = self.mixtures.lock();
        let mixtures = kernels.chunks(MOST_CASES).map(|wanted| {
            let serves = |cases: &Cases| wanted.iter().all(|kernel| cases.contains(kernel));
            let found = known.iter().position(serves).and_then(|position| known.remove(position));
            let cases = found.unwrap_or_else(|| {
                let last = known.iter().find(|cases| cases[0].family() == wanted[0].family());
                let others = last.into_iter().flat_map(|cases| cases.iter());
                let others = others.filter(|kernel| !wanted.contains(kernel));
                wanted.iter().copied().chain(others).take(MOST_CASES).cloned().collect()
            });
            known.push_front(cases.clone());
            known.truncate(MIXTURES);
            cases
        });
        mixtures.collect()
    }

    /// Compiles at the same time those of these pipelines that are new. A failure is left for
    /// [`pipeline`](Self::pipeline) to meet again and report.
    pub(crate) fn compile_ahead(&self, wanted: &[(&Cases, usize)]) {
        let is_new = |&&(cases, slabs): &&_| self.slot(cases, slabs).lock().is_none();
        let new: Vec<_> = wanted.iter().take(PIPELINES / 2).filter(is_new).collect();
        // OpenGL has one context, so its threads would only take turns.
        if new.len() < 2 || self.driver.api == wgpu::Backend::Gl {
            return;
        }
        let threads = thread::available_parallelism().map_or(1, usize::from).min(new.len());
        let (queue, span) = (Mutex::new(new), tracing::Span::current());
        let next = || queue.lock().pop();
        let work = || {
            let _span = span.enter();
            while let Some(&(cases, slabs)) = next() {
                self.pipeline(cases, slabs).ok();
            }
        };
        thread::scope(|scope| {
            for _ in 1..threads.min(COMPILERS) {
                thread::Builder::new().spawn_scoped(scope, work).ok();
            }
            work();
        });
    }

    /// Compiles what each kernel needs over so many slabs, when it shares no dispatch.
    pub(crate) fn compile_alone<'a>(
        &self,
        mut tasks: impl Iterator<Item = (&'a AnyKernel, usize)>,
    ) -> Result<()> {
        tasks.try_for_each(|(kernel, slabs)| {
            self.pipeline(&[kernel.clone()].into(), slabs).map(drop)
        })
    }

    fn stored(&self) -> Option<&wgpu::PipelineCache> {
        let Driver { device, disk, .. } = &*self.driver;
        let load = || {
            let data = disk.read(FILE);
            let descriptor = wgpu::PipelineCacheDescriptor {
                label: Some("ndkeel"),
                data: data.as_deref(),
                fallback: true,
            };
            // SAFETY: the data is what `get_data` gave for this adapter and driver, as its seal shows.
            let cache =
                self.driver.guarded(|| unsafe { device.create_pipeline_cache(&descriptor) });
            Some((cache.ok()?, data.map_or(0, |data| data.len()).into()))
        };
        let is_kept = disk.is_on() && device.features().contains(wgpu::Features::PIPELINE_CACHE);
        self.stored.get_or_init(|| is_kept.then(load).flatten()).as_ref().map(|it| &it.0)
    }

    /// Writes the driver's cache to disk, if it has gained anything.
    pub(crate) fn save(&self) {
        let Some(Some((cache, size))) = self.stored.get() else { return };
        let mut size = size.lock();
        if self.has_compiled.swap(false, Relaxed)
            && let Ok(Some(data)) = self.driver.guarded(|| cache.get_data())
            && std::mem::replace(&mut *size, data.len()) != data.len()
        {
            self.driver.disk.write(FILE, &data);
        }
    }

    fn slot(&self, cases: &Cases, slabs: usize) -> Arc<Slot> {
        self.compiled.lock().get_or_insert((cases.clone(), slabs), Arc::default).clone()
    }

    /// The pipeline that runs `cases` over this many slabs.
    pub(crate) fn pipeline(&self, cases: &Cases, slabs: usize) -> Result<Pipeline> {
        let (_turn, slot) = (self.driver.turn(), self.slot(cases, slabs));
        let mut slot = slot.lock();
        if let Some(pipeline) = &*slot {
            return Ok(pipeline.clone());
        }
        let most = self.driver.capabilities.slabs;
        if !(1..=most).contains(&slabs) {
            return Err(error!(Unsupported, "{:?} needs {slabs} slabs, of {most}", cases[0]));
        }
        let label = match &cases[1..] {
            [] => format!("{:?}", cases[0]),
            others => format!("{:?} and {} more", cases[0], others.len()),
        };
        let _span = tracing::debug_span!("compile", kernel = label, slabs).entered();
        let pipeline = self.compile(&label, &AnyKernel::shader(cases), slabs)?;
        Ok(slot.insert(self.driver.handle(pipeline)).clone())
    }

    /// Built-in kernels do without two safeguards: the counter that wgpu adds to every loop, which
    /// stops drivers from unrolling it, and the clearing of workgroup memory.
    fn compile(&self, label: &str, shader: &Shader, slabs: usize) -> Result<wgpu::ComputePipeline> {
        let (source, ours) = (shader.link(slabs), shader.is_built_in());
        self.driver.counters.add(|counters| &counters.pipelines, 1);
        if ours {
            crate::wgsl::keep(&source);
        }
        let descriptor = wgpu::ShaderModuleDescriptor {
            label: Some(label),
            source: wgpu::ShaderSource::Wgsl(source.into()),
        };
        let mut checks = wgpu::ShaderRuntimeChecks::checked();
        checks.force_loop_bounding = !ours;
        let (mut messages, cache) = (Vec::new(), self.stored());
        let compiled = self.driver.guarded(|| {
            // SAFETY: bounds stay checked. Loops lose their bound only in the built-in kernels,
            // whose every loop counts toward a limit that it does not change.
            let module =
                unsafe { self.driver.device.create_shader_module_trusted(descriptor, checks) };
            messages = pollster::block_on(module.get_compilation_info()).messages;
            self.driver.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: Some(label),
                layout: Some(&self.layouts(slabs).1),
                module: &module,
                entry_point: None,
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: !ours,
                    ..Default::default()
                },
                cache,
            })
        });
        self.has_compiled.store(true, Relaxed);
        let is_error =
            |it: &&wgpu::CompilationMessage| it.message_type == wgpu::CompilationMessageType::Error;
        compiled.map_err(|refusal| match messages.iter().find(is_error) {
            Some(mistake) => error!(Shader, "{label} does not compile: {}", mistake.message.trim()),
            None => refusal.context(label),
        })
    }

    /// The bind group of these slabs.
    pub(crate) fn bind(&self, slabs: &Slabs) -> Handle<wgpu::BindGroup> {
        let make = || {
            let resources = slabs.iter().map(|slab| slab.as_entire_binding());
            self.driver.bind_group(&self.layouts(slabs.len()).0, resources)
        };
        self.bind_groups.lock().get_or_insert_ref(slabs, make).clone()
    }

    /// Forgets the bind groups that have this slab.
    pub(super) fn unbind(&self, slab: &Buffer) {
        self.bind_groups.lock().retain(|slabs, _| !slabs.contains(slab));
    }

    fn layouts(&self, slabs: usize) -> &(wgpu::BindGroupLayout, wgpu::PipelineLayout) {
        self.layouts[slabs].get_or_init(|| {
            let group = layout(&self.driver.device, vec![storage(false); slabs]);
            let pipeline =
                self.driver.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                    label: Some("ndkeel"),
                    bind_group_layouts: &[Some(&self.table_layout), Some(&group)],
                    immediate_size: 0,
                });
            (group, pipeline)
        })
    }
}

fn storage(read_only: bool) -> wgpu::BindingType {
    wgpu::BindingType::Buffer {
        ty: wgpu::BufferBindingType::Storage { read_only },
        has_dynamic_offset: false,
        // Stating a size here spares a check at every dispatch.
        min_binding_size: wgpu::BufferSize::new(16),
    }
}

fn layout(
    device: &wgpu::Device,
    types: impl IntoIterator<Item = wgpu::BindingType>,
) -> wgpu::BindGroupLayout {
    let visibility = wgpu::ShaderStages::COMPUTE;
    let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry { binding, visibility, ty, count: None };
    let entries: Vec<_> = (0..).zip(types).map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: Some("ndkeel"),
        entries: &entries,
    })
}
