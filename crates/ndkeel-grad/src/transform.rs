//! The ways to ask for a gradient.

use ndkeel::{Layout, Result, Runtime, Scalar, Tensor};
use ndkeel_core::{ensure, error};

use crate::shapes::owned;
use crate::{backward, marks};

/// The one number that `function` gives, and its gradient with respect to each tensor of `wrt`.
///
/// The function uses those tensors as it would otherwise, by any view, and a gradient is with respect
/// to what they hold when it starts. It is recorded, so it cannot read a value. Inside
/// [`Runtime::record`] its ops and the gradients' join that plan. Outside, they run before this returns.
///
/// Each gradient has its tensor's dtype and shape, and memory of its own.
pub fn value_and_grad(
    wrt: &[impl AsRef<Tensor>],
    function: impl FnOnce() -> Result<Tensor> + Send,
) -> Result<(Tensor, Vec<Tensor>)> {
    let (mut values, gradients) = differentiate(wrt, || {
        let value = function()?;
        let is_single = value.extents().iter().all(|extent| extent.fixed() == Some(1));
        ensure!(is_single, Shape, "a gradient needs one number, not {value:?}; sum it, or use vjp");
        // A constant costs no job.
        let (rt, dtype) = (value.runtime(), value.dtype());
        let one = rt.constants().scalar(dtype, Scalar::from(1).to_bits(dtype))?;
        let one = rt.from_block(one, dtype, Layout::contiguous(value.shape())?)?;
        Ok(vec![(value, one)])
    })?;
    Ok((values.remove(0), gradients))
}

/// [`value_and_grad`] without the value. A plan drops whatever only that needed.
pub fn grad(
    wrt: &[impl AsRef<Tensor>],
    function: impl FnOnce() -> Result<Tensor> + Send,
) -> Result<Vec<Tensor>> {
    value_and_grad(wrt, function).map(|(_, gradients)| gradients)
}

/// The results of `function`, and their vector-Jacobian product: the gradient of the sum of each
/// result times its cotangent, which has that result's dtype and shape.
pub fn vjp(
    wrt: &[impl AsRef<Tensor>],
    cotangents: &[impl AsRef<Tensor>],
    function: impl FnOnce() -> Result<Vec<Tensor>> + Send,
) -> Result<(Vec<Tensor>, Vec<Tensor>)> {
    let cotangents = owned(cotangents);
    differentiate(wrt, || {
        let values = function()?;
        let (needed, given) = (values.len(), cotangents.len());
        ensure!(needed == given, Argument, "there are {needed} results and {given} cotangents");
        Ok(values.into_iter().zip(cotangents).collect())
    })
}

/// `function` gives each result with its cotangent.
fn differentiate(
    wrt: &[impl AsRef<Tensor>],
    function: impl FnOnce() -> Result<Vec<(Tensor, Tensor)>> + Send,
) -> Result<(Vec<Tensor>, Vec<Tensor>)> {
    let wrt = owned(wrt);
    let first =
        wrt.first().ok_or_else(|| error!(Argument, "a gradient needs a tensor to be of"))?;
    let rt = first.runtime();
    let record = || {
        for tensor in &wrt {
            let is_float = tensor.dtype().is_float() && tensor.format().is_none();
            ensure!(is_float, DType, "{tensor:?} has no gradient, as it is not of plain floats");
        }
        let _scope = marks::Scope::enter();
        let start = marks::position(rt)?;
        let seeds = function()?;
        for (value, seed) in &seeds {
            ensure!(value.dtype().is_float(), DType, "the result {value:?} is not of floats");
            let fits = (value.dtype(), value.extents()) == (seed.dtype(), seed.extents());
            ensure!(fits, Shape, "the result {value:?} has the cotangent {seed:?}");
        }
        let gradients = backward::run(rt, start, &wrt, &seeds)?;
        Ok((seeds.into_iter().map(|(value, _)| value).collect(), gradients))
    };
    if Runtime::is_recording() {
        return record();
    }
    let (plan, results) = rt.record(record)?;
    plan.launch().map(|()| results)
}
