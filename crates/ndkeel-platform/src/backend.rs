//! What a device has to provide.

use std::time::{Duration, Instant};
use std::{any::Any, fmt::Debug, ops::Range, sync::Arc};

use ndkeel_constants::ConstantCache;
use ndkeel_core::Result;
use ndkeel_memory::Context;
use ndkeel_ops::Op;
use ndkeel_surface::{Array, Job};

use crate::{Compiled, Helper, Invocation, Launch, Lowered, Stage};

/// Yes, or the reason why not.
pub type Verdict = std::result::Result<(), String>;

/// One device's built-in kernels. The first five methods make a working backend, and the rest make
/// it fast.
///
/// When a backend is called to run something, the blocks are allocated and borrowed. It may return
/// before the work is done, if it keeps the blocks and the context's stream keeps the order.
pub trait Backend: Any + Debug + Send + Sync {
    /// The device's memory, stream and generator.
    fn context(&self) -> &Context;

    /// The device's constants.
    fn constants(&self) -> &ConstantCache;

    /// The hardware and its driver, for people.
    fn description(&self) -> String;

    /// Whether it has a kernel for this job, whose blocks may have no memory yet.
    fn supports(&self, job: &Job<'_>) -> Verdict;

    /// Runs one supported job that has something to write.
    fn run(&self, call: &mut Invocation<'_>) -> Result<()>;

    /// The kernel of a small elementwise job with a new output on the host, to be kept for later calls with the
    /// same dtypes and layouts. It may hold no block.
    fn lower(&self, _job: &Job<'_>) -> Option<Box<dyn Lowered>> {
        None
    }

    /// Prepares supported jobs to run many times. With `None`, each goes to [`run`](Self::run).
    /// The blocks are allocated but not borrowed, so only frozen ones may be read.
    fn compile(&self, _stage: Stage<'_>) -> Result<Option<Compiled>> {
        Ok(None)
    }

    /// Marks the end of a launch: the device should start on what it has been given.
    fn submit(&self) -> Result<()> {
        Ok(())
    }

    /// Runs `work`, waits for the device, and says how long that took. A device that has a clock of
    /// its own may leave out what the host spent.
    fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        let start = Instant::now();
        work()?;
        self.context().synchronize().map(|()| start.elapsed())
    }

    /// The most inputs and outputs that a fused chain may have together. Zero turns fusion off.
    fn fusion_limit(&self) -> usize {
        0
    }

    /// Calls a job's `helper` once, with the device's commands if it has such, in order with its other work.
    fn with_commands(
        &self,
        _job: &Job<'_>,
        helper: &mut dyn FnMut(Option<&mut dyn Commands>) -> Result<()>,
    ) -> Result<()> {
        helper(None)
    }

    /// The helpers that come with it.
    fn helpers(&self) -> Vec<(Op, Arc<dyn Helper>)> {
        Vec::new()
    }

    /// Running totals by name, such as dispatches.
    fn counters(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }
}

/// A compiled [`Stage`].
pub trait Program: Send {
    /// Runs the jobs, after lowering again those that have [changed](Launch::changed).
    fn launch(&mut self, launch: &Launch<'_>) -> Result<()>;

    /// The name of the kernel that runs the stage's `n`-th job.
    fn kernel(&self, n: usize) -> String;
}

/// A helper's way to a device that has no host addresses. The handles are of the backend's own
/// library, which this crate need not know: on a GPU they are wgpu's.
pub trait Commands {
    /// The device.
    fn device(&self) -> &dyn Any;

    /// The command encoder.
    fn encoder(&mut self) -> &mut dyn Any;

    /// The buffer that holds an array, and the range in it of [`Array::bytes`].
    fn buffer(&self, array: Array<'_>) -> Result<(&dyn Any, Range<u64>)>;

    /// Runs shader source over the job's arrays, with one invocation for each output element.
    fn dispatch(&mut self, job: &Job<'_>, source: &str) -> Result<()>;
}
