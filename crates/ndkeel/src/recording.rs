//! Capturing calls as a graph.
//!
//! A recording belongs to one thread, which for that time is the only worker of a rayon pool of its
//! own. So a `par_iter` inside is recorded, in order, and no task from outside can get in.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use ndkeel_core::{Error, Result, ensure, error};
use ndkeel_surface::Graph;

use crate::basis::Basis;
use crate::{Plan, Runtime};

thread_local! {
    static CURRENT: RefCell<Option<Recording>> = const { RefCell::new(None) };
    /// Whether there is one. Every eager op asks, and this needs no destructor.
    static IS_ON: Cell<bool> = const { Cell::new(false) };
}

// What rayon's worker has to run, which borrows from the caller.
scoped_tls_hkt::scoped_thread_local!(static mut WORK: for<'a> &'a mut (dyn FnMut() + 'a));

/// Recorded ops as a [`Graph`], which can be read and rewritten before it becomes a [`Plan`].
#[derive(Debug)]
pub struct Recording {
    pub(crate) runtime: Runtime,
    pub(crate) graph: Graph,
    /// What its results of free extents go by, and what those of other plans that it uses do.
    pub(crate) own: Arc<Basis>,
    pub(crate) foreign: Vec<Arc<Basis>>,
    /// The first call that a plan could not repeat, and that had no way to fail.
    spoiled: Option<Error>,
}

impl Recording {
    /// The ops.
    pub fn graph(&mut self) -> &mut Graph {
        &mut self.graph
    }
}

/// Whether the calling thread is recording.
#[inline]
pub(crate) fn is_on() -> bool {
    IS_ON.get()
}

pub(crate) fn forbid(what: &str) -> Result<()> {
    ensure!(!is_on(), Recording, "{what} has no meaning while a plan is being recorded");
    Ok(())
}

/// [`forbid`] for a call that cannot fail: the recording does instead.
#[inline]
pub(crate) fn spoil(what: &str, remedy: &str) {
    let Err(error) = forbid(what) else { return };
    CURRENT.with(|current| {
        if let Ok(Some(recording)) = current.try_borrow_mut().as_deref_mut() {
            recording.spoiled.get_or_insert(error!(Recording, "{error}; {remedy}"));
        }
    });
}

/// Lends the calling thread's recording, which must be on `runtime`.
#[inline]
pub(crate) fn with<T>(
    runtime: &Runtime,
    add: impl FnOnce(&mut Recording) -> Result<T>,
) -> Result<T> {
    CURRENT.with(|current| match current.try_borrow_mut().as_deref_mut() {
        Ok(Some(recording)) if recording.runtime == *runtime => add(recording),
        _ => Err(error!(
            Recording,
            "a plan on another runtime is being recorded, and cannot repeat this"
        )),
    })
}

impl Runtime {
    /// Records every op that `ops` makes, and runs none.
    ///
    /// Tensors from outside are captured by reference, so a launch sees their values of that
    /// moment. Tensors made inside are results if anybody still holds them afterwards, and are
    /// written by each launch; the rest are intermediates, which may never get memory. What a launch
    /// could not repeat is an error: reading a value or a free extent, seeding, and using another
    /// runtime.
    ///
    /// Rayon's parallel iterators run in order inside, and are recorded. `ops` runs on the calling
    /// thread, unless that is one of rayon's workers; then it gets a thread of its own.
    pub fn record<T: Send>(&self, ops: impl FnOnce() -> Result<T> + Send) -> Result<(Plan, T)> {
        let (recording, results) = self.capture(ops)?;
        Ok((recording.plan()?, results))
    }

    /// Runs `ops` at once even while recording, to make a constant that no launch has to repeat.
    /// They cannot read what the recording has made, which has no values yet.
    pub fn unrecorded<T>(&self, ops: impl FnOnce() -> T) -> T {
        struct Resume(bool);
        impl Drop for Resume {
            fn drop(&mut self) {
                IS_ON.set(self.0);
            }
        }
        let _resume = Resume(IS_ON.replace(false));
        ops()
    }

    /// Whether the calling thread is inside [`record`](Self::record), on any runtime.
    pub fn is_recording() -> bool {
        is_on()
    }

    /// Lends the recording that the calling thread is making on this runtime, for a transform of what
    /// it has so far. `edit` may make no op on a tensor.
    #[doc(hidden)]
    pub fn with_recording<T>(&self, edit: impl FnOnce(&mut Recording) -> Result<T>) -> Result<T> {
        ensure!(is_on(), Recording, "no plan is being recorded");
        with(self, edit)
    }

    /// The first half of [`record`](Self::record), for those who transform what was recorded.
    pub fn capture<T: Send>(
        &self,
        ops: impl FnOnce() -> Result<T> + Send,
    ) -> Result<(Recording, T)> {
        let is_nested = CURRENT.with(|it| it.try_borrow().map_or(true, |it| it.is_some()));
        ensure!(
            !is_nested,
            Recording,
            "recording another plan has no meaning while a plan is being recorded"
        );
        let (runtime, graph, own) = (self.clone(), self.executor().graph(), Arc::default());
        let recording = Recording { runtime, graph, own, foreign: Vec::new(), spoiled: None };
        let (mut work, mut outcome) = (Some((recording, ops)), None);
        alone(&mut || {
            let Some((recording, ops)) = work.take() else { return };
            CURRENT.set(Some(recording));
            IS_ON.set(true);
            let results = catch_unwind(AssertUnwindSafe(ops));
            IS_ON.set(false);
            outcome = CURRENT.take().zip(Some(results));
        })?;
        let (mut recording, results) = outcome.expect("a pool runs its tasks before it ends");
        let results = results.unwrap_or_else(|panic| resume_unwind(panic));
        recording.spoiled.take().map_or(results, Err).map(|results| (recording, results))
    }
}

/// Runs `work` as the only worker of a new rayon pool.
fn alone(work: &mut (dyn FnMut() + Send)) -> Result<()> {
    let refused = |error: &dyn std::fmt::Display| error!(Io, "cannot start a recording: {error}");
    if rayon::current_thread_index().is_some() {
        // A thread is a worker of one pool for life. Joining, unlike rayon's waits, steals nothing.
        return std::thread::scope(|scope| {
            let thread =
                std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, || alone(work));
            thread
                .map_err(|error| refused(&error))?
                .join()
                .unwrap_or_else(|panic| resume_unwind(panic))
        });
    }
    let mut worker = None;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).spawn_handler(|it| {
        worker = Some(it);
        Ok(())
    });
    // The pool is dropped at once, so its worker returns when this task and its own are done.
    pool.build().map_err(|error| refused(&error))?.spawn(|| WORK.with(|work| work()));
    WORK.set(work, || worker.map(rayon::ThreadBuilder::run));
    Ok(())
}
