//! The circumstances in which a job becomes a kernel.

use ndkeel_ops::random::Key;

use super::elementwise::Epilogue;
use crate::memory::weights::WeightCache;
use crate::pool::ThreadPool;
use crate::simd::Level;

/// What lowering a job depends on, besides the job.
#[derive(Clone, Copy)]
pub(crate) struct Lowering<'a> {
    pub(crate) level: Level,
    /// Where packed weights are kept, unless the job has to do without.
    pub(crate) weights: Option<&'a WeightCache>,
    pub(crate) pool: &'a ThreadPool,
    /// A random job's stream.
    pub(crate) key: Key,
    /// What a matmul, linear or conv2d must apply to every element of its output.
    pub(crate) epilogue: Option<Epilogue>,
    /// Whether the job's offsets and extents are likely to change between launches.
    pub(crate) resizable: bool,
}
