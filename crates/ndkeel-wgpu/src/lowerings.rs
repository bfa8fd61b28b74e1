//! The tasks of the latest jobs, which eager calls, plans and the question whether a job is
//! supported all share.

use std::sync::Arc;

use lru::LruCache;
use ndkeel_core::{ErrorKind, Result, error};
use ndkeel_ops::Action;
use ndkeel_surface::{Array, Job};
use parking_lot::Mutex;

use crate::device::Driver;
use crate::kernels;
use crate::lower::{Lowered, Lowering, Work};

/// The tasks that are kept, at about a kilobyte each with their jobs. The latest job's always are.
const KEPT_TASKS: usize = 8192;

/// Which kernels run a job.
#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Method {
    BuiltIn,
    Subgroups,
    /// A user's WGSL.
    Source(String),
}

#[derive(PartialEq, Eq, Hash)]
struct Request {
    method: Method,
    work: Work,
    epilogue: Option<Box<Work>>,
}

/// A refusal is kept too.
type Answer = Result<Arc<Lowered>>;

pub(crate) struct Lowerings {
    driver: Arc<Driver>,
    /// With the sum of their weights.
    kept: Mutex<(LruCache<Request, Answer, ahash::RandomState>, usize)>,
}

impl Lowerings {
    pub(crate) fn new(driver: Arc<Driver>) -> Self {
        Self { driver, kept: Mutex::new((LruCache::unbounded_with_hasher(<_>::default()), 0)) }
    }

    /// The tasks of a job that has something to write, and whose blocks need have no memory. They
    /// may run the `epilogue` too.
    pub(crate) fn get(&self, method: Method, job: &Job<'_>, epilogue: Option<&Job<'_>>) -> Answer {
        let request = self.request(method, job, epilogue)?;
        if let Some(answer) = self.kept.lock().0.get(&request) {
            return answer.clone();
        }
        let answer = self.lower(&request);
        if answer.as_ref().is_err_and(|error| error.kind() != ErrorKind::Unsupported) {
            return answer;
        }
        let (answers, weights) = &mut *self.kept.lock();
        *weights += weight(&answer);
        *weights -= answers.put(request, answer.clone()).as_ref().map_or(0, weight);
        while *weights > KEPT_TASKS && answers.len() > 1 {
            *weights -= answers.pop_lru().map_or(0, |(_, oldest)| weight(&oldest));
        }
        answer
    }

    fn request(
        &self,
        method: Method,
        job: &Job<'_>,
        epilogue: Option<&Job<'_>>,
    ) -> Result<Request> {
        let capabilities = &self.driver.capabilities;
        let mut work = Work::new(job, capabilities.max_binding, |k, _| k)?;
        // No other kernel takes so many operands at once.
        let takes_all = work.recipe.is_some() || matches!(method, Method::Source(_));
        if takes_all && work.operands.len() > capabilities.slabs {
            work.find_mates(job);
        }
        let source = |k, array: Array<'_>| {
            if array.is_same(job.output()) { 0 } else { work.operands.len() + k }
        };
        let epilogue =
            epilogue.map(|it| Work::new(it, capabilities.max_binding, source).map(Box::new));
        Ok(Request { method, epilogue: epilogue.transpose()?, work })
    }

    fn lower(&self, Request { method, work, epilogue }: &Request) -> Answer {
        self.driver.counters.add(|counters| &counters.lowerings, 1);
        let capabilities = &self.driver.capabilities;
        let mut lowering = Lowering::new(capabilities, kernels::copy, work, epilogue.as_deref());
        match (method, work.action) {
            (Method::BuiltIn, _) => kernels::lower(&mut lowering, work),
            (Method::Source(source), _) => kernels::lower_user(&mut lowering, work, source),
            (Method::Subgroups, Action::Reduce { kind, axes }) => {
                kernels::reduce(&mut lowering, work.output(), work.last(), (kind, axes), true)
            }
            (Method::Subgroups, other) => Err(error!(Unsupported, "{other:?} is not a reduction")),
        }?;
        Ok(Arc::new(lowering.finish()))
    }
}

fn weight(answer: &Answer) -> usize {
    answer.as_ref().map_or(1, |lowered| lowered.tasks.len().max(1))
}
