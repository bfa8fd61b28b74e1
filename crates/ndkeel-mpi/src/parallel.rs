//! Data-parallel training: every rank has the whole model, and they average their gradients.

use std::ops::Range;

use ndkeel::{DType, Result, Runtime, Shape, Tensor};
use ndkeel_core::{ensure, error};

use crate::collective::Collective::{AllGather, AllReduce};
use crate::jobs::{Jobs, Started};
use crate::{Reduction, World};

/// A bucket is full at either of these. A message of that size hides a network's latency, and is
/// small enough for most of a model to be on its way before the backward pass ends.
const BUCKET_BYTES: usize = 4 << 20;
const BUCKET_TENSORS: usize = 64;

/// The form in which gradients travel.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Compression {
    /// As they are.
    #[default]
    None,
    /// Rounded to bfloat16, which has float32's range.
    Bfloat16,
    /// Rounded to float16, which has three more bits, and nothing above 65,504.
    Float16,
    /// Only this share of each bucket, the largest elements. The rest is kept, and added to the next
    /// step's gradients.
    Sparse(f64),
}

#[derive(Debug)]
struct Bucket {
    params: Range<usize>,
    len: usize,
    /// What a sparse bucket has not sent yet.
    remainder: Option<Tensor>,
}

/// Averages the gradients of some parameters over a world.
#[derive(Debug)]
pub struct DataParallel<'a> {
    world: &'a World,
    compression: Compression,
    types: Vec<(DType, Shape)>,
    /// From the last parameters to the first, as the backward pass reaches them.
    buckets: Vec<Bucket>,
}

impl<'a> DataParallel<'a> {
    /// Gives every rank the parameters of rank 0. They are listed in the order in which the model uses
    /// them.
    pub fn new(
        world: &'a World,
        params: &[impl AsRef<Tensor>],
        compression: Compression,
    ) -> Result<Self> {
        ensure!(!Runtime::is_recording(), Recording, "each launch would copy the parameters again");
        if let Compression::Sparse(share) = compression {
            ensure!(
                share > 0.0 && share <= 1.0,
                Argument,
                "the share {share} is not above 0, up to 1"
            );
        }
        let params: Vec<_> = params.iter().map(AsRef::as_ref).collect();
        let mut buckets = Vec::<Bucket>::new();
        for (n, &param) in params.iter().enumerate().rev() {
            ensure!(param.dtype().is_float(), DType, "{param:?} has no gradient");
            param.assign(world.broadcast(param, 0)?)?;
            let has_room = |bucket: &&mut Bucket| {
                params[bucket.params.start].dtype() == param.dtype()
                    && bucket.len * param.dtype().size() < BUCKET_BYTES
                    && bucket.params.len() < BUCKET_TENSORS
            };
            match buckets.last_mut().filter(has_room) {
                Some(bucket) => (bucket.params.start, bucket.len) = (n, bucket.len + param.len()),
                None => {
                    buckets.push(Bucket { params: n..n + 1, len: param.len(), remainder: None })
                }
            }
        }
        let is_sparse = matches!(compression, Compression::Sparse(_)) && world.size() > 1;
        for bucket in buckets.iter_mut().filter(|_| is_sparse) {
            let first = params[bucket.params.start];
            bucket.remainder = Some(first.runtime().zeros([bucket.len], first.dtype())?);
        }
        let types = params.iter().map(|param| (param.dtype(), param.shape())).collect();
        Ok(Self { world, compression, types, buckets })
    }

    /// What sparse buckets have not sent yet. It differs between ranks, so for a resumed run to have
    /// the same bits each rank saves a checkpoint of its own, with these in it.
    pub fn remainders(&self) -> impl Iterator<Item = &Tensor> {
        self.buckets.iter().filter_map(|bucket| bucket.remainder.as_ref())
    }

    /// The mean over the ranks of each parameter's gradient. In a plan, a bucket leaves as soon as its
    /// gradients are ready, while the backward pass goes on.
    pub fn average(&self, gradients: &[impl AsRef<Tensor>]) -> Result<Vec<Tensor>> {
        let mut gradients: Vec<_> = gradients.iter().map(|g| g.as_ref().clone()).collect();
        let fits = gradients.iter().map(|g| (g.dtype(), g.shape())).eq(self.types.iter().cloned());
        ensure!(fits, Shape, "the gradients do not have the parameters' dtypes and shapes");
        let first = gradients.first().ok_or_else(|| error!(Argument, "there is no gradient"))?;
        let Some(jobs) = self.world.jobs(first.runtime())? else { return Ok(gradients) };
        let start = |bucket: &Bucket| self.start(&jobs, bucket, &gradients[bucket.params.clone()]);
        let started = self.buckets.iter().map(start).collect::<Result<Vec<_>>>()?;
        for (bucket, started) in self.buckets.iter().zip(started) {
            let (mean, mut at) = (self.finish(bucket, started)?, 0);
            for g in &mut gradients[bucket.params.clone()] {
                let own = mean.narrow(0, at, g.len())?.reshape(g.shape())?;
                at += g.len();
                *g = if own.dtype() == g.dtype() { own } else { own.astype(g.dtype())? };
            }
        }
        Ok(gradients)
    }

    /// The elements of a bucket that each rank sends.
    fn sent(&self, bucket: &Bucket) -> usize {
        match self.compression {
            Compression::Sparse(share) => (bucket.len as f64 * share).ceil() as usize,
            _ => bucket.len,
        }
    }

    /// Sends the values, and for a sparse bucket their places.
    fn start(
        &self,
        jobs: &Jobs,
        bucket: &Bucket,
        own: &[Tensor],
    ) -> Result<(Started, Option<Started>)> {
        let form = |g: &Tensor| match self.compression {
            Compression::Bfloat16 => g.astype(DType::BF16),
            Compression::Float16 => g.astype(DType::F16),
            Compression::Sparse(_) => g.reshape([g.len()]),
            Compression::None => g.contiguous(),
        };
        let own = own.iter().map(form).collect::<Result<Vec<_>>>()?;
        let Some(remainder) = &bucket.remainder else {
            return Ok((jobs.start(AllReduce(Reduction::Mean), &own)?, None));
        };
        remainder.in_place().add(Tensor::concat(&own, 0)?)?;
        let places = remainder.abs()?.arg_top_k(self.sent(bucket), 0)?;
        let places = if bucket.len < 1 << 31 { places.astype(DType::I32)? } else { places };
        let values = remainder.take(&places, 0)?;
        remainder.in_place().put_along_axis(&places, 0, 0)?;
        Ok((jobs.start(AllGather, &[values])?, Some(jobs.start(AllGather, &[places])?)))
    }

    fn finish(
        &self,
        bucket: &Bucket,
        (values, places): (Started, Option<Started>),
    ) -> Result<Tensor> {
        let Some(places) = places else { return values.finish(bucket.len) };
        let count = self.world.size() * self.sent(bucket);
        let (values, places) =
            ((values.finish(count)? / self.world.size())?, places.finish(count)?);
        values
            .runtime()
            .zeros([bucket.len], values.dtype())?
            .in_place()
            .index_add(&places, values, 0)
    }
}
