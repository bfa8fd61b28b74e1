//! A wholly new op.

use std::{fmt, sync::Arc};

use ndkeel_core::{DType, Dim, Dims, Engine, Result, Shape};
use ndkeel_ops::{Args, Type};
use ndkeel_surface::Job;

use crate::{Helper, Invocation, Verdict};

pub(crate) type Rule = dyn Fn(&[Type<'_>], Args<'_>) -> Result<(DType, Shape)> + Send + Sync;
pub(crate) type FreeRule =
    dyn Fn(&[Type<'_, Dim>], Args<'_>) -> Result<(DType, Dims)> + Send + Sync;

/// A new op: a name, a shape rule, and a kernel for each engine that it runs on. On a device for
/// which it has none, it falls back to the host.
pub struct CustomOp {
    pub(crate) name: String,
    pub(crate) rule: Arc<Rule>,
    pub(crate) free_rule: Option<Arc<FreeRule>>,
    pub(crate) kernels: Vec<(Engine, Arc<dyn Helper>)>,
}

impl CustomOp {
    /// An op whose `rule` checks the inputs and arguments, and gives the result's dtype and shape.
    pub fn new(
        name: impl Into<String>,
        rule: impl Fn(&[Type<'_>], Args<'_>) -> Result<(DType, Shape)> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), rule: Arc::new(rule), free_rule: None, kernels: Vec::new() }
    }

    /// Lets it take inputs that follow parameters, by its rule for symbolic extents. Each launch
    /// still checks the result against the plain rule.
    #[must_use]
    pub fn symbolic(
        self,
        rule: impl Fn(&[Type<'_, Dim>], Args<'_>) -> Result<(DType, Dims)> + Send + Sync + 'static,
    ) -> Self {
        Self { free_rule: Some(Arc::new(rule)), ..self }
    }

    /// Adds its kernel for the CPU.
    #[must_use]
    pub fn cpu(
        self,
        kernel: impl Fn(&mut Invocation<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.on(Engine::Cpu, kernel)
    }

    /// Adds its kernel for GPUs: WGSL that defines `fn element(i: u32) -> T`, which gives the
    /// output's `i`-th element in row-major order. It may call `in0(i)`, `in1(i)` and so on, which
    /// give the inputs' elements in their own row-major order, and `real(n)` and `index(n)`, which
    /// give the job's arguments. Floats are `f32`, signed integers `i32` and the rest `u32`.
    #[must_use]
    pub fn wgsl(self, source: impl Into<String>) -> Self {
        let source = source.into();
        self.on(Engine::Gpu, move |call| call.dispatch(&source))
    }

    /// Adds its kernel for any engine.
    #[must_use]
    pub fn on(
        mut self,
        engine: Engine,
        kernel: impl Fn(&mut Invocation<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.kernels.push((engine, Arc::new(Kernel { name: self.name.clone(), kernel })));
        self
    }
}

impl fmt::Debug for CustomOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CustomOp").field("name", &self.name).finish_non_exhaustive()
    }
}

struct Kernel<F> {
    name: String,
    kernel: F,
}

impl<F: Fn(&mut Invocation<'_>) -> Result<()> + Send + Sync + 'static> Helper for Kernel<F> {
    fn name(&self) -> &str {
        &self.name
    }

    fn usable(&self, _: &Job<'_>) -> Verdict {
        Ok(())
    }

    fn invoke(&self, call: &mut Invocation<'_>) -> Result<()> {
        (self.kernel)(call)
    }
}
