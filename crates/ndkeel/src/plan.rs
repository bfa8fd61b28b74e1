//! Launching recorded ops as one.

use std::{fmt, sync::Arc, time::Duration};

use ndkeel_core::{Point, Result, ensure};
use ndkeel_ops::Op;
use ndkeel_platform::{Batch, Explanation};
use ndkeel_surface::Value;
use parking_lot::Mutex;

use crate::basis::Basis;
use crate::{Recording, Runtime, Tensor, recording};

/// Recorded ops, checked, fused and packed, with the memory for their intermediates. It prints its
/// jobs, waves, fusions and bytes.
pub struct Plan {
    runtime: Runtime,
    batch: Mutex<Batch>,
    own: Arc<Basis>,
    foreign: Vec<Arc<Basis>>,
}

impl Recording {
    /// The graph's value for a tensor.
    #[inline]
    pub fn value(&mut self, tensor: &Tensor) -> Result<Value> {
        tensor.format.map_or(Ok(()), |_| Err(tensor.needs_astype()))?;
        if let Some(basis) = tensor.basis.as_ref().filter(|it| !Arc::ptr_eq(it, &self.own)) {
            ensure!(
                matches!(**basis, Basis::Launch(_)),
                Recording,
                "{tensor:?} is a view by a parameter's value of before the recording; make it inside"
            );
            if !self.foreign.iter().any(|known| Arc::ptr_eq(known, basis)) {
                self.foreign.push(basis.clone());
            }
        }
        self.graph.input(&tensor.block, tensor.dtype, &tensor.layout)
    }

    /// A tensor for one of the graph's values. While anybody holds it, it is a result.
    #[inline]
    pub fn tensor(&self, value: Value) -> Tensor {
        let (graph, layout) = (&self.graph, self.graph.layout(value));
        let basis = layout.is_free().then(|| self.own.clone());
        Tensor::new(&self.runtime, graph.block(value).clone(), graph.dtype(value), layout).by(basis)
    }

    /// The second half of [`Runtime::record`].
    pub fn plan(self) -> Result<Plan> {
        let Self { runtime, graph, own, foreign, .. } = self;
        let batch = runtime.executor().plan(graph, &[])?;
        own.reserve(batch.schedule().point());
        Ok(Plan { runtime, batch: batch.into(), own, foreign })
    }
}

impl Plan {
    /// Runs the ops, with the result of running them one by one. It allocates nothing, and a GPU
    /// may still be at work when it returns. [`Batch::launch`] says what holds after a failure.
    pub fn launch(&self) -> Result<()> {
        self.run("launching a plan", Batch::launch)
    }

    /// As [`launch`](Self::launch), but a GPU may not start until the next read, launch or
    /// `synchronize`. A launch and the read of its result are then one submission.
    pub fn enqueue(&self) -> Result<()> {
        self.run("launching a plan", Batch::enqueue)
    }

    /// Makes later launches use `new` wherever the recorded ops used `recorded` or a view of it.
    /// Both have one dtype, shape and strides, and neither follows a parameter. Bindings take effect
    /// together, so two tensors can change places. To change only the values, [`Tensor::write`] is
    /// cheaper.
    pub fn bind(&self, recorded: &Tensor, new: &Tensor) -> Result<()> {
        recording::forbid("binding a tensor")?;
        ensure!(
            !recorded.layout.is_free(),
            Unsupported,
            "{recorded:?} follows a parameter; bind a fixed tensor that it is a view of"
        );
        self.batch.lock().bind(recorded.settled()?.array()?, new.settled()?.array()?)
    }

    /// For each job, its wave, what runs it, and why any helper declined.
    pub fn explain(&self) -> Explanation {
        self.batch.lock().explain()
    }

    /// Launches it one job at a time, and gives each op's number of jobs and time, slowest first.
    pub fn profile(&self) -> Result<Vec<(Op, usize, Duration)>> {
        self.run("profiling a plan", Batch::profile)
    }

    /// What [`profile`](Self::profile) adds up: each job's op, its position among the recorded jobs
    /// (for a fused chain, that of its last op), and its time.
    #[doc(hidden)]
    pub fn time_jobs(&self) -> Result<Vec<(Op, usize, Duration)>> {
        self.run("profiling a plan", Batch::time_jobs)
    }

    fn run<T>(&self, what: &str, run: impl FnOnce(&mut Batch) -> Result<T>) -> Result<T> {
        recording::forbid(what)?;
        let batch = &mut *self.batch.lock();
        let uses = |it: &_| batch.schedule().point().position(it).is_some();
        let is_current = |point: &Point| {
            point.values().iter().all(|(it, value)| it.get() == *value || !uses(it))
        };
        ensure!(
            self.foreign.iter().all(|basis| basis.with_point(is_current)),
            Shape,
            "the plan uses a result that another computed for other values of the parameters"
        );
        run(batch).inspect(|_| self.own.launched(batch.schedule().point()))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.explain().fmt(f)
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("runtime", &self.runtime).finish_non_exhaustive()
    }
}
