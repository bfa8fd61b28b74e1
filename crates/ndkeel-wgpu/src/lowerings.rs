//! The tasks of the latest jobs, which eager calls, plans and the question whether a job is
//! supported all share.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use lru::LruCache;
use ndkeel_core::{ErrorKind, Result, error};
use ndkeel_ops::Action;
use ndkeel_surface::{Array, Job};
use parking_lot::Mutex;

use crate::device::Driver;
use crate::kernels;
use crate::lower::{Freedom, Lowered, Lowering, Offers, Tuner, Untuned, Work};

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

/// A job, and what parameters can do to each of its arrays. The list is empty if they can do nothing.
pub(crate) type FreeJob<'a> = (Job<'a>, &'a [Freedom]);

/// What a plan adds to one of its jobs.
#[derive(Default)]
pub(crate) struct Setting<'a> {
    pub(crate) freedoms: &'a [Freedom],
    pub(crate) prologue: Option<FreeJob<'a>>,
    pub(crate) epilogue: Option<FreeJob<'a>>,
    /// The job's tasks at the greatest values of its parameters.
    pub(crate) precedent: Option<Arc<Lowered>>,
}

#[derive(PartialEq, Eq, Hash)]
struct Request {
    method: Method,
    work: Work,
    prologue: Option<Box<Work>>,
    epilogue: Option<Box<Work>>,
    precedent: Option<Precedent>,
}

/// Equal only to its clones, which is what the like jobs of a model's layers have.
struct Precedent(Arc<Lowered>);

impl PartialEq for Precedent {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Precedent {}

impl Hash for Precedent {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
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

    /// The tasks of a job that has something to write, and whose blocks need have no memory.
    pub(crate) fn get(
        &self,
        method: Method,
        job: &Job<'_>,
        setting: &Setting<'_>,
        tuner: &dyn Tuner,
    ) -> Answer {
        self.answer(self.request(method, job, setting)?, tuner)
    }

    /// The tasks of elementwise work, for which nothing is asked of the device.
    pub(crate) fn of_recipe(&self, work: Work) -> Answer {
        let (prologue, epilogue, precedent) = Default::default();
        let request = Request { method: Method::BuiltIn, work, prologue, epilogue, precedent };
        self.answer(request, &Untuned::default())
    }

    /// Tasks that are not kept, as a trial's answers are not the device's.
    pub(crate) fn for_trial(&self, job: &Job<'_>, tuner: &Untuned) -> Answer {
        self.lower(&self.request(Method::BuiltIn, job, &Setting::default())?, tuner)
    }

    fn answer(&self, request: Request, tuner: &dyn Tuner) -> Answer {
        if let Some(answer) = self.kept.lock().0.get(&request) {
            return answer.clone();
        }
        let answer = self.lower(&request, tuner);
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

    fn request(&self, method: Method, job: &Job<'_>, setting: &Setting<'_>) -> Result<Request> {
        let capabilities = &self.driver.capabilities;
        let free_work = |job, freedoms: &[Freedom], source: &dyn Fn(usize, Array<'_>) -> usize| {
            let mut work = Work::new(job, capabilities.max_binding, source)?;
            work.operands.iter_mut().zip(freedoms).for_each(|(it, &freedom)| it.freedom = freedom);
            Result::Ok(work)
        };
        let mut work = free_work(job, setting.freedoms, &|k, _| k)?;
        // No other kernel takes so many operands at once.
        let takes_all = work.recipe.is_some() || matches!(method, Method::Source(_));
        if takes_all && work.operands.len() > capabilities.slabs {
            work.find_mates(job);
        }
        let (own, mut prologue, mut epilogue) = (work.operands.len(), None, None);
        if let Some((next, freedoms)) = &setting.epilogue {
            let source =
                |k, array: Array<'_>| if array.is_same(job.output()) { 0 } else { own + k };
            epilogue = Some(Box::new(free_work(next, freedoms, &source)?));
        }
        if let Some((first, freedoms)) = &setting.prologue {
            let before = own + epilogue.as_ref().map_or(0, |it| it.operands.len());
            prologue = Some(Box::new(free_work(first, freedoms, &|k, _| before + k)?));
        }
        let precedent = setting.precedent.clone().map(Precedent);
        Ok(Request { method, work, prologue, epilogue, precedent })
    }

    fn lower(&self, request: &Request, tuner: &dyn Tuner) -> Answer {
        self.driver.counters.add(|counters| &counters.lowerings, 1);
        let Request { method, work, prologue, epilogue, precedent } = request;
        let offers = Offers {
            prologue: prologue.as_deref(),
            epilogue: epilogue.as_deref(),
            precedent: precedent.as_ref().map(|it| &*it.0),
        };
        let device = (&self.driver.capabilities, tuner);
        let mut lowering = Lowering::new(device, kernels::copy, work, offers);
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
