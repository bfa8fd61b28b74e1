//! What the conformance suite's finite differences cannot show.

mod kinks;
mod layers;
mod memory;
mod training;
mod transforms;

use ndkeel::DType::{self, F32, F64};
use ndkeel::{ErrorKind, Result, Runtime, Tensor};
use ndkeel_grad::*;

/// Runs a test on the CPU, and on a GPU that may leave nothing to the host.
fn on_each_device(test: impl Fn(&Runtime) -> Result<()>) {
    let gpu = ndkeel_testkit::present("gpu", Runtime::builder().device("gpu").strict(true).build());
    for rt in [Runtime::cpu().unwrap()].into_iter().chain(gpu) {
        test(&rt).unwrap_or_else(|error| panic!("{}: {error}", rt.device()));
    }
}

fn vector(rt: &Runtime, values: &[f32]) -> Result<Tensor> {
    rt.tensor(values, [values.len()])
}

fn normal(rt: &Runtime, shape: &[usize], dtype: DType) -> Result<Tensor> {
    rt.random_normal(shape, 0.0, 1.0, dtype)
}

fn values(x: &Tensor) -> Result<Vec<f32>> {
    x.astype(F32)?.to_vec()
}

/// Of the sum of a function's elements.
fn slope(x: &Tensor, f: impl FnOnce(&Tensor) -> Result<Tensor> + Send) -> Result<Vec<f32>> {
    values(&grad(&[x], || f(x)?.sum(..))?[0])
}

#[track_caller]
fn assert_near(got: &[f32], want: &[f32], tolerance: f32) {
    assert_eq!(got.len(), want.len());
    for (n, (a, b)) in got.iter().zip(want).enumerate() {
        assert!((a - b).abs() <= tolerance * (1.0 + b.abs()), "element {n} is {a}, not {b}");
    }
}

/// Two ways to compute one thing have the same gradients.
#[track_caller]
fn assert_same_gradients(
    wrt: &[&Tensor],
    first: impl FnOnce() -> Result<Tensor> + Send,
    second: impl FnOnce() -> Result<Tensor> + Send,
) -> Result<()> {
    let got = grad(wrt, || first()?.sin()?.sum(..))?;
    for (got, want) in got.iter().zip(grad(wrt, || second()?.sin()?.sum(..))?) {
        assert_near(&values(got)?, &values(&want)?, 1e-4);
    }
    Ok(())
}
