//! A kernel from outside the backend.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ndkeel_core::{Engine, Error, ErrorKind, Result, error};
use ndkeel_ops::Op;
use ndkeel_surface::Job;

use crate::{Invocation, Verdict};

/// A kernel that takes the place of a built-in one where it can. Its jobs run one at a time, so it
/// may use threads of its own.
pub trait Helper: Send + Sync + 'static {
    /// The name by which reports show it and users turn it off.
    fn name(&self) -> &str;

    /// Whether it can run a job with these layouts, dtypes and arguments. The blocks may have no
    /// memory yet. A batch asks once, and again only if the job changes.
    fn usable(&self, job: &Job<'_>) -> Verdict;

    /// Runs a job that it found usable. An error or a panic fails the launch.
    fn invoke(&self, call: &mut Invocation<'_>) -> Result<()>;

    /// Whether it leaves to the built-in kernel those jobs of a plan that follow parameters or that
    /// an elementwise job feeds. That suits a helper which gains less than fusion and replay do.
    fn yields_to_plans(&self) -> bool {
        false
    }
}

/// How one helper has fared for one op.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HelperStats {
    /// The helper's name.
    pub name: String,
    /// The op.
    pub op: Op,
    /// The engine.
    pub engine: Engine,
    /// How often it was invoked.
    pub ran: u64,
    /// How often it declined.
    pub declined: u64,
    /// How many of its runs ended in an error or a panic.
    pub failed: u64,
}

/// A helper under one key, with its counters.
pub(crate) struct Registered {
    pub(crate) helper: Arc<dyn Helper>,
    pub(crate) priority: i32,
    /// It is a custom op's own kernel, so it cannot be turned off and has nothing to be compared to.
    pub(crate) defining: bool,
    ran: AtomicU64,
    declined: AtomicU64,
    failed: AtomicU64,
}

impl Registered {
    pub(crate) fn new(helper: Arc<dyn Helper>, priority: i32, defining: bool) -> Self {
        let (ran, declined, failed) = Default::default();
        Self { helper, priority, defining, ran, declined, failed }
    }

    pub(crate) fn name(&self) -> &str {
        self.helper.name()
    }

    pub(crate) fn usable(&self, job: &Job<'_>) -> Result<Verdict> {
        let verdict = contained(|| Ok(self.helper.usable(job))).map_err(|it| self.blame(it))?;
        if let Err(reason) = &verdict {
            self.declined.fetch_add(1, Relaxed);
            tracing::debug!(helper = self.name(), op = job.op().name(), reason, "declined");
        }
        Ok(verdict)
    }

    pub(crate) fn invoke(&self, call: &mut Invocation<'_>) -> Result<()> {
        let op = call.job().op().name();
        let _span = tracing::debug_span!("helper", helper = self.name(), op).entered();
        self.ran.fetch_add(1, Relaxed);
        contained(|| self.helper.invoke(call)).map_err(|error| self.blame(error))
    }

    pub(crate) fn blame(&self, error: Error) -> Error {
        self.failed.fetch_add(1, Relaxed);
        tracing::warn!(helper = self.name(), %error, "failed");
        // Callers recover from these in the same way whoever ran into them.
        let kind = match error.kind() {
            kind @ (ErrorKind::OutOfMemory { .. }
            | ErrorKind::DeviceLost
            | ErrorKind::Shader
            | ErrorKind::IndexOutOfRange) => kind,
            _ => ErrorKind::Helper,
        };
        Error::new(kind, format!("helper {}: {error}", self.name()))
    }

    pub(crate) fn stats(&self, op: Op, engine: Engine) -> HelperStats {
        let [ran, declined, failed] =
            [&self.ran, &self.declined, &self.failed].map(|n| n.load(Relaxed));
        HelperStats { name: self.name().into(), op, engine, ran, declined, failed }
    }
}

/// Runs a user's code, and turns its panic into an error.
pub(crate) fn contained<T>(code: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
        Err(error!(Helper, "panicked: {}", text.unwrap_or("with no message")))
    })
}
