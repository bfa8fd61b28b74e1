//! What the CPU backend promises beyond right answers, which the conformance suite checks.
#![cfg(not(ndkeel_loom))]

mod attention;
mod bits;
mod extremes;
mod quantized;
mod segments;
mod threads;

use std::sync::Arc;

use ndkeel::{DType, Result, Runtime, Tensor};
use ndkeel_cpu::{CpuBackend, Isa, Options};

fn runtime(isa: Isa, threads: usize) -> Result<Runtime> {
    let backend = CpuBackend::new(Options::default().isa(isa).threads(threads))?;
    Runtime::builder().backend(Arc::new(backend)).seed(1).build()
}

fn at_each_level(test: impl Fn(&Runtime) -> Result<()>) -> Result<()> {
    Isa::available().try_for_each(|isa| test(&runtime(isa, 3)?))
}

fn normal<const N: usize>(rt: &Runtime, shape: [usize; N]) -> Result<Tensor> {
    rt.random_normal(shape, 0.0, 1.0, DType::F32)
}
