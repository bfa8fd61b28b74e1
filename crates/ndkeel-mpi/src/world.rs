//! The processes of a run, and the collectives on their tensors.

use std::sync::{Arc, atomic::AtomicBool, atomic::Ordering::Relaxed};
use std::{fmt, time::Duration};

use ndkeel::{Result, Runtime, Shape, Tensor};
use ndkeel_core::ensure;
use parking_lot::Mutex;

use crate::collective::Collective;
use crate::jobs::Jobs;
use crate::{Reduction, launcher, link::Link};

/// How long a collective waits for a rank that neither comes nor dies.
const PATIENCE: Duration = Duration::from_secs(30 * 60);

/// The processes that a launcher started together, or this one alone.
///
/// Every rank calls the same collectives in the same order, on tensors of one dtype and shape; if not,
/// each gets an error. A collective runs at once, or inside [`Runtime::record`] is a job of the plan.
/// A GPU's tensors pass through the host. Dropping the world waits for the other ranks to drop theirs.
pub struct World {
    link: Option<Arc<Link>>,
    jobs: Mutex<Vec<Jobs>>,
}

impl World {
    /// Joins the others. Under a launcher, a process can do so only once.
    pub fn join() -> Result<Self> {
        Self::join_with_timeout(PATIENCE)
    }

    /// The same, where a collective fails after waiting this long, rather than half an hour.
    pub fn join_with_timeout(timeout: Duration) -> Result<Self> {
        static JOINED: AtomicBool = AtomicBool::new(false);
        let link = launcher::find().map(|launch| {
            ensure!(!JOINED.swap(true, Relaxed), Unsupported, "MPI starts only once in a process");
            Link::open(launch, timeout).map(Arc::new)
        });
        Ok(Self { link: link.transpose()?, jobs: Mutex::default() })
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.link.as_ref().map_or(0, |link| link.rank)
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        self.link.as_ref().map_or(1, |link| link.size)
    }

    /// The ranks' tensors, joined element by element. Every rank gets the same bits.
    pub fn all_reduce(&self, x: &Tensor, how: Reduction) -> Result<Tensor> {
        ensure!(how.takes(x.dtype()), DType, "all_reduce: {x:?} has no {how:?}");
        self.run(Collective::AllReduce(how), x, x.shape())
    }

    /// This rank's part of [`all_reduce`](Self::all_reduce), of equal parts along axis 0.
    pub fn reduce_scatter(&self, x: &Tensor, how: Reduction) -> Result<Tensor> {
        ensure!(how.takes(x.dtype()), DType, "reduce_scatter: {x:?} has no {how:?}");
        let (mut shape, size) = (x.shape(), self.size());
        let divides = shape.first().is_some_and(|rows| rows.is_multiple_of(size));
        ensure!(divides, Shape, "reduce_scatter: {size} ranks do not divide axis 0 of {x:?}");
        shape[0] /= size;
        self.run(Collective::ReduceScatter(how), x, shape)
    }

    /// The ranks' tensors, stacked along a new axis 0.
    pub fn all_gather(&self, x: &Tensor) -> Result<Tensor> {
        let shape = [self.size()].iter().chain(x.shape().iter()).copied().collect();
        self.run(Collective::AllGather, x, shape)
    }

    /// The tensor of the rank `root`.
    pub fn broadcast(&self, x: &Tensor, root: usize) -> Result<Tensor> {
        ensure!(root < self.size(), Argument, "broadcast: there is no rank {root}");
        self.run(Collective::Broadcast { root }, x, x.shape())
    }

    fn run(&self, collective: Collective, x: &Tensor, shape: Shape) -> Result<Tensor> {
        let Some(jobs) = self.jobs(x.runtime())? else { return x.copy()?.reshape(&shape) };
        jobs.start(collective, &[x.contiguous()?])?.finish(shape.product())?.reshape(&shape)
    }

    /// `None` in a world of one.
    pub(crate) fn jobs(&self, rt: &Runtime) -> Result<Option<Jobs>> {
        let Some(link) = self.link.as_ref().filter(|link| link.size > 1) else { return Ok(None) };
        let mut known = self.jobs.lock();
        if !known.iter().any(|jobs| jobs.token.runtime() == rt) {
            known.push(Jobs::define(rt, link)?);
        }
        Ok(known.iter().find(|jobs| jobs.token.runtime() == rt).cloned())
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.link.iter().for_each(|link| link.close());
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "World(rank {} of {})", self.rank(), self.size())
    }
}
