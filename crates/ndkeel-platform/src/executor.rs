//! The one way from a job to a kernel.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ndkeel_core::{DType, Layout, Result, ensure, error};
use ndkeel_memory::{Access, Block, Borrow};
use ndkeel_ops::random::Key;
use ndkeel_ops::{Action, Args, Family, Op, Resolved, Type};
use ndkeel_surface::{Array, Call, CustomRules, Graph, Job};
use smallvec::SmallVec;

use crate::cache::{self, Borrowed, Input};
use crate::helper::Registered;
use crate::shadow::Shadow;
use crate::{Backend, Batch, Invocation, Registry};

/// Runs jobs and graphs on one backend. Clones share the backend, the registry and the counters.
#[derive(Clone, Debug)]
pub struct Executor {
    backend: Arc<dyn Backend>,
    registry: Arc<Registry>,
    host: Option<Arc<Executor>>,
    fallbacks: Arc<AtomicU64>,
    /// What its entries in the cache of lowered kernels go by.
    id: u64,
}

/// Who runs a job.
#[derive(Clone)]
pub(crate) enum Runner {
    Builtin,
    Helper(Arc<Registered>),
    /// The host's executor, by a route of its own.
    Host(Box<Route>),
}

/// The choice for one job, and who was passed over for what reason.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) runner: Runner,
    pub(crate) declined: Vec<(String, String)>,
}

impl Route {
    pub(crate) const PLAIN: Self = Self { runner: Runner::Builtin, declined: Vec::new() };

    pub(crate) fn is_builtin(&self) -> bool {
        matches!(self.runner, Runner::Builtin)
    }
}

impl Executor {
    /// A strict executor: a job that the backend cannot run is an error.
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        let (registry, engine) = (Arc::new(Registry::new()), backend.context().device().engine());
        for (op, helper) in backend.helpers() {
            registry.register(op, engine, -1, helper);
        }
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            backend,
            registry,
            host: None,
            fallbacks: Arc::default(),
            id: NEXT.fetch_add(1, Relaxed),
        }
    }

    /// Lets `host` run what the backend cannot, on copies of the operands.
    #[must_use]
    pub fn with_fallback(self, host: Arc<dyn Backend>) -> Self {
        let registry = self.registry.clone();
        let host = Self { registry, ..Self::new(host) };
        Self { host: Some(Arc::new(host)), ..self }
    }

    /// The backend.
    #[inline]
    pub fn backend(&self) -> &Arc<dyn Backend> {
        &self.backend
    }

    /// The helpers and custom ops.
    #[inline]
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// How many jobs have run on the host because the device could not.
    pub fn fallbacks(&self) -> u64 {
        self.fallbacks.load(Relaxed)
    }

    /// Runs one job, with no packing or planning.
    #[inline]
    pub fn run(&self, job: &Job<'_>) -> Result<()> {
        self.run_keyed(job, None, None).map_err(|error| job.blame(error))
    }

    /// [`call`](Self::call) with no arguments, if its kernel has been kept and nothing fails.
    #[inline(always)]
    #[doc(hidden)]
    pub fn repeat(&self, op: Op, inputs: &[Input<'_>]) -> Option<(Block, DType, Arc<Layout>)> {
        self.key(op, inputs, Args::NONE)?.find(|cache::Entry { dtype, layout, kernel, .. }| {
            let (kernel, context) = (kernel.as_mut()?, inputs.first()?.block.context());
            inputs.iter().all(|it| it.block.context() == self.backend.context()).then_some(())?;
            let _borrow = Borrow::take(inputs.iter().map(|it| (it.block, Access::Read))).ok()?;
            let write = |output| kernel.run(&Borrowed { inputs, output });
            let output = context.written_block(layout.view().len() * dtype.size(), write)?;
            Some((output, *dtype, layout.clone()))
        })
    }

    /// Runs an op into a new block, and gives that with its dtype and layout.
    #[doc(hidden)]
    pub fn call(
        &self,
        op: Op,
        inputs: &[Input<'_>],
        args: Args<'_>,
    ) -> Result<(Block, DType, Arc<Layout>)> {
        if let Some(result) = args.is_empty().then(|| self.repeat(op, inputs)).flatten() {
            return Ok(result);
        }
        let arrays = arrays(inputs)?;
        let call = Call::new(op, &arrays, args, Some(&*self.registry))?;
        let (dtype, layout) =
            (call.result().dtype(), call.layout(inputs.first().and_then(|it| it.layout))?);
        let block = self.backend.context().scoped_block(layout.view().len() * dtype.size());
        let block = block.map_err(|error| op.blame(error, &[Type::new(dtype, layout.shape())]))?;
        let outputs = [Array::new(&block, dtype, layout.view())?];
        let job = call.job(&outputs)?;
        self.run(&job)?;
        if let Some(key) = self.key(op, inputs, args) {
            key.offer(inputs, dtype, &layout, || self.backend.lower(&job));
        }
        drop(job);
        Ok((block, dtype, layout))
    }

    /// Runs an op into arrays that exist.
    #[doc(hidden)]
    pub fn call_into(
        &self,
        op: Op,
        outputs: &[Input<'_>],
        inputs: &[Input<'_>],
        args: Args<'_>,
    ) -> Result<()> {
        let (outputs, inputs) = (arrays(outputs)?, arrays(inputs)?);
        self.run(&Call::new(op, &inputs, args, Some(&*self.registry))?.job(&outputs)?)
    }

    /// The key of a call whose kernel may be kept: a formula, for which there is no helper to ask.
    #[inline(always)]
    pub(crate) fn key(&self, op: Op, inputs: &[Input<'_>], args: Args<'_>) -> Option<cache::Key> {
        use Family::{Activation, Binary, Ternary, Unary};
        let plain = matches!(op.family(), Unary | Activation | Binary | Ternary) && args.is_empty();
        cache::Key::new(self.id, op, inputs).filter(|_| plain && !self.registry.may_have(op))
    }

    /// An empty graph on its device, which knows its custom ops.
    pub fn graph(&self) -> Graph {
        Graph::new(self.backend.context()).with_rules(self.registry.clone())
    }

    /// Plans a graph, chooses each job's kernel, and allocates. The [jobs](Graph::jobs) at the
    /// positions in `apart` are not fused.
    pub fn plan(&self, graph: Graph, apart: &[usize]) -> Result<Batch> {
        self.backend.context().ensure_same(graph.context())?;
        Batch::new(self.clone(), graph, apart)
    }

    #[inline]
    fn run_keyed(&self, job: &Job<'_>, key: Option<Key>, route: Option<&Route>) -> Result<()> {
        self.backend.context().ensure_same(job.output().block().context())?;
        let chosen;
        let route = match route {
            None if self.is_plain(job) => None,
            None => {
                chosen = self.route(job)?;
                Some(&chosen)
            }
            route => route,
        };
        let foreign = route.is_some_and(|route| !route.is_builtin());
        let mut borrow = Borrow::take(job.accesses().map(|it| guarded(it, foreign)))?;
        let key = key.unwrap_or_else(|| self.draw(job.action().draws().into()));
        match route {
            _ if job.is_empty() => {}
            None => self.backend.run(&mut Invocation::new(job, key, None))?,
            Some(route) => self.perform(route, job, key, &mut borrow)?,
        }
        borrow.commit();
        Ok(())
    }

    /// Takes `streams` random streams from the context's generator.
    #[inline]
    pub(crate) fn draw(&self, streams: u64) -> Key {
        if streams == 0 {
            return Key::default();
        }
        let (seed, first) = self.backend.context().generator().reserve(streams);
        Key::new(seed, first)
    }

    /// Whether the built-in kernel runs the job, with nobody else to ask.
    #[inline]
    pub(crate) fn is_plain(&self, job: &Job<'_>) -> bool {
        !self.registry.may_have(job.op())
            && !matches!(job.action(), Action::Custom)
            && self.backend.supports(job).is_ok()
    }

    /// Asks the helpers in turn, then the backend, then the host.
    pub(crate) fn route(&self, job: &Job<'_>) -> Result<Route> {
        self.route_in_plan(job, false)
    }

    /// The same, but for the helpers that [yield](crate::Helper::yields_to_plans) if the plan `gains`.
    pub(crate) fn route_in_plan(&self, job: &Job<'_>, gains: bool) -> Result<Route> {
        let (op, device) = (job.op(), self.backend.context().device());
        let custom = job.action() == Action::Custom;
        if custom {
            let inputs: Vec<_> = job.inputs().iter().map(|input| input.ty()).collect();
            let (dtype, shape) = self.registry.resolve(op, &inputs, job.args())?;
            Resolved::custom(dtype, shape).ensure_fits(job.output().ty())?;
        }
        let mut declined = Vec::new();
        // A helper is written for its op's operands of one dtype, which a chain does not have.
        let helpers =
            self.registry.candidates(op, device.engine()).filter(|_| job.action() != Action::Chain);
        for helper in helpers.iter().flat_map(|it| it.iter()) {
            let verdict = if self.registry.is_off(op, helper) {
                Err("turned off".into())
            } else if gains && helper.helper.yields_to_plans() {
                Err("the built-in kernel can be fused and resized".into())
            } else {
                helper.usable(job)?
            };
            match verdict {
                Ok(()) => return Ok(Route { runner: Runner::Helper(helper.clone()), declined }),
                Err(reason) => declined.push((helper.name().into(), reason)),
            }
        }
        let verdict =
            if custom { Err("it has no kernel".into()) } else { self.backend.supports(job) };
        let Err(reason) = verdict else { return Ok(Route { runner: Runner::Builtin, declined }) };
        let Some(host) = &self.host else {
            return Err(error!(
                Unsupported,
                "{device} cannot run this ({reason}), and may not fall back to the host"
            ));
        };
        declined.push((device.to_string(), reason));
        Ok(Route { runner: Runner::Host(Box::new(host.route(job)?)), declined })
    }

    /// Runs a job whose blocks `borrow` covers.
    pub(crate) fn perform(
        &self,
        route: &Route,
        job: &Job<'_>,
        key: Key,
        borrow: &mut Borrow<'_>,
    ) -> Result<()> {
        match (&route.runner, &self.host) {
            (Runner::Helper(helper), _) if self.registry.verifies() && !helper.defining => {
                self.verify(helper, job, key, borrow)
            }
            (Runner::Helper(helper), _) => self.invoke(helper, job, key),
            (Runner::Host(_), Some(host)) => {
                let _span = tracing::debug_span!("fallback", op = job.op().name()).entered();
                self.fallbacks.fetch_add(1, Relaxed);
                // The copies have other addresses and strides, so the host's helpers are asked anew.
                let shadow = Shadow::of(job, borrow, host.backend.context())?;
                shadow.run(job, |job| host.run_keyed(job, Some(key), None))?;
                shadow.write_back(job, borrow)
            }
            _ => self.backend.run(&mut Invocation::new(job, key, None)),
        }
    }

    fn invoke(&self, helper: &Registered, job: &Job<'_>, key: Key) -> Result<()> {
        let mut invoked = false;
        self.backend.with_commands(job, &mut |commands| {
            invoked = true;
            helper.invoke(&mut Invocation::new(job, key, commands.map(|it| it as _)))
        })?;
        ensure!(invoked, Helper, "the backend did not run helper {}", helper.name());
        Ok(())
    }

    /// Runs the built-in kernel on copies and the helper on the operands, and compares.
    fn verify(
        &self,
        helper: &Registered,
        job: &Job<'_>,
        key: Key,
        borrow: &mut Borrow<'_>,
    ) -> Result<()> {
        let able = |it: &&Self| job.action() != Action::Custom && it.backend.supports(job).is_ok();
        let Some(reference) = [Some(self), self.host.as_deref()].into_iter().flatten().find(able)
        else {
            tracing::warn!(helper = helper.name(), "no built-in kernel to verify against");
            return self.invoke(helper, job, key);
        };
        let shadow = Shadow::of(job, borrow, reference.backend.context())?;
        shadow.run(job, |job| reference.run_keyed(job, Some(key), Some(&Route::PLAIN)))?;
        self.invoke(helper, job, key)?;
        shadow.compare(job, borrow).map_err(|error| helper.blame(error))
    }
}

#[inline(always)]
fn arrays<'a>(inputs: &[Input<'a>]) -> Result<SmallVec<[Array<'a>; 4]>> {
    let mut arrays = SmallVec::new();
    for input in inputs {
        arrays.push(input.array()?);
    }
    Ok(arrays)
}

/// Foreign code gets zeros, so that what it fails to write is nobody else's data.
#[inline]
pub(crate) fn guarded((block, access): (&Block, Access), foreign: bool) -> (&Block, Access) {
    (block, if foreign && access == Access::Overwrite { Access::Write } else { access })
}
