//! Gradients and optimisers over flat lists of arrays. `_gradients.py` and `optim.py` give them trees.

use std::path::PathBuf;

use ndkeel::Tensor;
use ndkeel_grad::{AdamW, RunningStats, Sgd, checkpoint};
use pyo3::prelude::*;

use crate::array::{Array, Given, arrays};
use crate::device::Device;
use crate::errors::{Outcome, callback};
use crate::files::named;
use crate::work::{briefly, work};

fn tensors(list: &Bound<'_, PyAny>) -> PyResult<Vec<Tensor>> {
    Ok(list.extract::<Vec<Given>>()?.into_iter().map(|it| it.0).collect())
}

fn one_result(function: &Py<PyAny>) -> ndkeel::Result<Tensor> {
    callback(|py| Ok(function.bind(py).call0()?.extract::<Given>()?.0))
}

/// The gradients of a function's one number, or with cotangents of its list of results. It must be
/// called inside a recording.
#[pyfunction]
pub(crate) fn differentiate(
    wrt: Vec<Given>,
    function: Py<PyAny>,
    cotangents: Option<Vec<Given>>,
) -> Outcome<Vec<Array>> {
    let results = || callback(|py| tensors(&function.bind(py).call0()?));
    let gradients = || match cotangents {
        Some(cotangents) => ndkeel_grad::vjp(&wrt, &cotangents, results).map(|it| it.1),
        None => ndkeel_grad::grad(&wrt, || one_result(&function)),
    };
    briefly(gradients).map(arrays)
}

#[pyfunction]
pub(crate) fn custom_gradient(
    inputs: Vec<Given>,
    forward: Py<PyAny>,
    backward: Py<PyAny>,
) -> Outcome<Array> {
    let backward = move |inputs: &[Tensor], result: &Tensor, gradient: &Tensor| {
        let args =
            (arrays(inputs.to_vec()), Array::of(result.clone()), Array::of(gradient.clone()));
        callback(|py| tensors(&backward.bind(py).call1(args)?))
    };
    briefly(|| ndkeel_grad::custom_gradient(&inputs, || one_result(&forward), backward))
        .map(Array::of)
}

#[pyfunction]
pub(crate) fn recompute(device: &Device, part: Py<PyAny>) -> Outcome<Array> {
    briefly(|| ndkeel_grad::recompute(&device.0, || one_result(&part))).map(Array::of)
}

/// A copy of `x` that counts as a constant in a gradient.
#[pyfunction]
#[pyo3(signature = (x, /))]
pub(crate) fn stop_gradient(py: Python<'_>, x: Given) -> Outcome<Array> {
    work(py, x.0.runtime(), || ndkeel_grad::stop_gradient(&x.0)).map(Array::of)
}

/// Zeroes each element with chance `p`, and scales the others so that the mean stays.
#[pyfunction]
pub(crate) fn dropout(py: Python<'_>, x: Given, p: f64) -> Outcome<Array> {
    work(py, x.0.runtime(), || ndkeel_grad::dropout(&x.0, p)).map(Array::of)
}

/// The mean cross-entropy of scores whose last axis is the classes.
///
/// `targets` has a chance for each score, or an integer class for each row. A negative class is ignored.
#[pyfunction]
pub(crate) fn cross_entropy(py: Python<'_>, scores: Given, targets: Given) -> Outcome<Array> {
    work(py, scores.0.runtime(), || ndkeel_grad::cross_entropy(&scores.0, &targets.0))
        .map(Array::of)
}

/// Normalises axis 1 by the batch's own statistics, and moves the `running` mean and variance towards them.
#[pyfunction]
#[pyo3(name = "batch_norm_training", signature = (x, weight, bias, running=None, momentum=0.1, eps=1e-5))]
pub(crate) fn batch_norm(
    py: Python<'_>,
    x: Given,
    weight: Given,
    bias: Given,
    running: Option<(Given, Given)>,
    momentum: f64,
    eps: f64,
) -> Outcome<Array> {
    let running = running.map(|(mean, var)| RunningStats { mean: mean.0, var: var.0, momentum });
    let normalise = || ndkeel_grad::batch_norm(&x.0, &weight.0, &bias.0, running.as_ref(), eps);
    work(py, x.0.runtime(), normalise).map(Array::of)
}

#[pyfunction]
pub(crate) fn clip_norm(
    py: Python<'_>,
    device: &Device,
    gradients: Vec<Given>,
    most: f64,
) -> Outcome<Array> {
    work(py, &device.0, || ndkeel_grad::clip_norm(&gradients, most)).map(Array::of)
}

#[pyclass(frozen, module = "ndkeel._native")]
pub(crate) struct Optimizer(ndkeel_grad::Optimizer);

impl Optimizer {
    fn work(
        &self,
        py: Python<'_>,
        body: impl FnOnce() -> ndkeel::Result<()> + Send,
    ) -> Outcome<()> {
        work(py, self.0.params()[0].runtime(), body)
    }
}

#[pymethods]
impl Optimizer {
    #[staticmethod]
    fn sgd(
        py: Python<'_>,
        device: &Device,
        params: Vec<Given>,
        settings: [f64; 3],
    ) -> Outcome<Self> {
        let [rate, momentum, weight_decay] = settings;
        let settings = Sgd { rate, momentum, weight_decay };
        work(py, &device.0, || ndkeel_grad::Optimizer::sgd(&params, settings)).map(Self)
    }

    #[staticmethod]
    fn adamw(
        py: Python<'_>,
        device: &Device,
        params: Vec<Given>,
        settings: [f64; 5],
    ) -> Outcome<Self> {
        let [rate, first, second, eps, weight_decay] = settings;
        let settings = AdamW { rate, betas: [first, second], eps, weight_decay };
        work(py, &device.0, || ndkeel_grad::Optimizer::adamw(&params, settings)).map(Self)
    }

    fn rate(&self) -> f64 {
        self.0.rate().get()
    }

    fn set_rate(&self, py: Python<'_>, rate: f64) -> Outcome<()> {
        self.work(py, || self.0.rate().set(rate))
    }

    fn state(&self) -> Vec<(String, Array)> {
        self.0.state().into_iter().map(|(name, tensor)| (name, Array::of(tensor))).collect()
    }

    fn step(&self, py: Python<'_>, gradients: Vec<Given>) -> Outcome<()> {
        self.work(py, || self.0.step(&gradients))
    }

    fn save(&self, py: Python<'_>, path: PathBuf, arrays: Vec<(String, Given)>) -> Outcome<()> {
        self.work(py, || checkpoint::save(path, &named(&arrays), &self.0))
    }

    fn restore(&self, py: Python<'_>, path: PathBuf, arrays: Vec<(String, Given)>) -> Outcome<()> {
        self.work(py, || checkpoint::restore(path, &named(&arrays), &self.0))
    }
}
