//! Recording ops, and launching them as one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, ThreadId};
use std::{fmt, time::Duration};

use ndkeel_core::{Layout, Result, ensure};
use ndkeel_ops::Op;
use ndkeel_platform::{Batch, Explanation};
use ndkeel_surface::{Job, Surface};
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::moving::{self, Moving};
use crate::{Integer, Runtime, Tensor};

/// A job that follows parameters: its position, and each array's layout, outputs first.
struct Resizable {
    job: usize,
    arrays: Vec<(Layout, Option<Arc<Moving>>)>,
}

struct Recording {
    thread: ThreadId,
    surface: Surface,
    resizable: Vec<Resizable>,
}

/// The recordings under way on one runtime, at most one a thread.
#[derive(Default)]
pub(crate) struct Recordings {
    /// A thread sees its own changes, so zero is enough to tell it that it is not recording.
    count: AtomicUsize,
    open: Mutex<Vec<Recording>>,
}

impl Recordings {
    /// Whether the calling thread is recording.
    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.count.load(Relaxed) > 0 && self.with(|_| ()).is_some()
    }

    pub(crate) fn forbid(&self, what: &str) -> Result<()> {
        ensure!(!self.is_on(), Recording, "{what} has no meaning while a plan is being recorded");
        Ok(())
    }

    /// Adds a job over `tensors`, outputs first, to the calling thread's recording.
    pub(crate) fn push<'a>(
        &self,
        job: &Job<'_>,
        tensors: impl Iterator<Item = &'a Tensor> + Clone,
    ) -> Result<()> {
        let pushed = self.with(|Recording { surface, resizable, .. }| {
            surface.push(job)?;
            if tensors.clone().any(|tensor| tensor.moving.is_some()) {
                let arrays =
                    tensors.map(|it| (Layout::clone(&it.layout), it.moving.clone())).collect();
                resizable.push(Resizable { job: surface.len() - 1, arrays });
            }
            Ok(())
        });
        pushed.unwrap_or(Ok(()))
    }

    fn with<T>(&self, use_it: impl FnOnce(&mut Recording) -> T) -> Option<T> {
        let thread = this_thread();
        self.open.lock().iter_mut().find(|recording| recording.thread == thread).map(use_it)
    }

    fn close(&self) -> Option<Recording> {
        let (thread, mut open) = (this_thread(), self.open.lock());
        let place = open.iter().position(|recording| recording.thread == thread)?;
        self.count.fetch_sub(1, Relaxed);
        Some(open.swap_remove(place))
    }
}

fn this_thread() -> ThreadId {
    thread_local!(static ID: ThreadId = thread::current().id());
    ID.with(|id| *id)
}

/// Ends the recording if the user's function fails or panics.
struct Closer<'a>(&'a Recordings);

impl Drop for Closer<'_> {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Runtime {
    /// Records every op that `ops` makes on this runtime from this thread, and runs none.
    ///
    /// Tensors from outside are captured by reference, so a launch sees their values of that
    /// moment. Tensors made inside are results if anybody still holds them afterwards, and are
    /// written by each launch; the rest are intermediates, which may never get memory. Reading a
    /// value inside is an error.
    pub fn record<T>(&self, ops: impl FnOnce() -> Result<T>) -> Result<(Plan, T)> {
        let recordings = self.recordings();
        recordings.forbid("recording another plan")?;
        let (thread, surface) = (this_thread(), Surface::new(self.context()));
        recordings.open.lock().push(Recording { thread, surface, resizable: Vec::new() });
        recordings.count.fetch_add(1, Relaxed);
        let _closer = Closer(recordings);
        let results = ops()?;

        let Recording { surface, resizable, .. } = recordings.close().expect("it was just opened");
        let jobs: Vec<_> = resizable.iter().map(|it| it.job).collect();
        let batch = self.executor().plan(surface, &jobs)?;
        let arrays = resizable.iter().flat_map(|it| &it.arrays).filter_map(|it| it.1.as_deref());
        let parameters = moving::distinct(arrays.flat_map(Moving::parameters)).into_iter();
        let parameters = parameters.map(|it| (it.clone(), moving::greatest(it))).collect();
        let state = Mutex::new(State { batch, resizable, parameters, settled: true });
        Ok((Plan { runtime: self.clone(), state }, results))
    }
}

/// Recorded ops, checked, fused and packed, with the memory for their intermediates. It prints its
/// jobs, waves, fusions and bytes.
pub struct Plan {
    runtime: Runtime,
    state: Mutex<State>,
}

struct State {
    batch: Batch,
    resizable: Vec<Resizable>,
    parameters: Vec<(Integer, i64)>,
    /// Whether every resizable job has been given the values in `parameters`.
    settled: bool,
}

impl Plan {
    /// Runs the ops, with the result of running them one by one. It allocates nothing, and a GPU
    /// may still be at work when it returns. [`Batch::launch`] says what holds after a failure.
    pub fn launch(&self) -> Result<()> {
        self.ready("launching a plan", Batch::launch)
    }

    /// Makes later launches use `new` wherever the recorded ops used `recorded` or a view of it.
    /// Both have one dtype, shape and strides. To change only the values, [`Tensor::write`] is
    /// cheaper.
    pub fn bind(&self, recorded: &Tensor, new: &Tensor) -> Result<()> {
        self.runtime.recordings().forbid("binding a tensor")?;
        let (recorded, new) = (recorded.settled()?, new.settled()?);
        self.state.lock().batch.bind(recorded.array()?, new.array()?)
    }

    /// For each job, its wave, what runs it, and why any helper declined.
    pub fn explain(&self) -> Explanation {
        self.state.lock().batch.explain()
    }

    /// Launches it one job at a time, and gives each op's number of jobs and time, slowest first.
    pub fn profile(&self) -> Result<Vec<(Op, usize, Duration)>> {
        self.ready("profiling a plan", Batch::profile)
    }

    fn ready<T>(&self, what: &str, run: impl FnOnce(&mut Batch) -> Result<T>) -> Result<T> {
        self.runtime.recordings().forbid(what)?;
        let State { batch, resizable, parameters, settled } = &mut *self.state.lock();
        for (parameter, value) in parameters.iter_mut() {
            let now = moving::current(parameter);
            *settled &= std::mem::replace(value, now) == now;
        }
        if !*settled {
            let point = |it: &Integer| parameters.iter().find(|p| p.0.is(it)).map_or(0, |p| p.1);
            for Resizable { job, arrays } in resizable {
                let layouts = arrays.iter().map(|(fixed, moving)| {
                    moving.as_ref().map_or_else(|| Ok(fixed.clone()), |moving| moving.at(&point))
                });
                batch.resize(*job, &layouts.collect::<Result<SmallVec<[_; 6]>>>()?)?;
            }
            *settled = true;
        }
        run(batch)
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
