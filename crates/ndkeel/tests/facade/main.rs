//! The facade as a user meets it. What each op computes is the conformance suite's concern.

mod extents;
mod graphs;
mod helpers;
mod parameters;
mod plans;
mod refusals;
mod repeats;
mod tensors;
mod threads;

use ndkeel::DType::F32;
use ndkeel::{DType, ErrorKind, Result, Runtime, Tensor};

/// Runs a test on the CPU and on a GPU.
fn on_each_device(test: impl Fn(&Runtime) -> Result<()>) -> Result<()> {
    test(&Runtime::cpu()?)?;
    ndkeel_testkit::present("gpu", Runtime::gpu(0)).map_or(Ok(()), |gpu| test(&gpu))
}

/// Zero, one, two and so on.
fn counting<const N: usize>(rt: &Runtime, shape: [usize; N]) -> Result<Tensor> {
    rt.arange(0, shape.iter().product(), 1, F32)?.reshape(shape)
}

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

#[track_caller]
fn kind<T: std::fmt::Debug>(result: Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}
