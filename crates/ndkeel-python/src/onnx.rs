//! ONNX models over named arrays. `onnx.py` has the class that users see.

use std::cell::RefCell;
use std::path::PathBuf;

use ndkeel::Runtime;
use ndkeel_onnx::{Axis, ModelFile, Outputs, Port};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::array::{Array, Given};
use crate::device::Device;
use crate::errors::Outcome;
use crate::files::named;
use crate::work::{briefly, work};

#[pyclass(frozen, module = "ndkeel._native")]
pub(crate) struct Model(ndkeel_onnx::Model, Runtime);

/// A name, a dtype's name and the axes, as far as the model states them.
type Described<'py> = (String, Option<&'static str>, Option<Vec<Bound<'py, PyAny>>>);

fn describe<'py>(py: Python<'py>, port: &Port) -> PyResult<Described<'py>> {
    let axis = |axis: &Axis| match axis {
        Axis::Fixed(extent) => extent.into_bound_py_any(py),
        Axis::Free(name) => name.into_bound_py_any(py),
    };
    let axes = port.axes().map(|axes| axes.iter().map(axis).collect()).transpose()?;
    Ok((port.name().into(), port.dtype().map(ndkeel::DType::name), axes))
}

fn results(outputs: &Outputs) -> Vec<(String, Array)> {
    outputs.iter().map(|(name, tensor)| (name.into(), Array::of(tensor.clone()))).collect()
}

#[pymethods]
impl Model {
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        device: &Device,
        trainable: Option<Bound<'_, PyAny>>,
    ) -> Outcome<Self> {
        let runtime = &device.0;
        let file = work(py, runtime, || ModelFile::open(path))?;
        let Some(trainable) = trainable else {
            return Ok(Self(
                work(py, runtime, || ndkeel_onnx::Model::load(runtime, file))?,
                runtime.clone(),
            ));
        };
        let raised = RefCell::new(None);
        let is_chosen = |name: &str| {
            let answer = trainable.call1((name,)).and_then(|answer| answer.is_truthy());
            answer.map_err(|error| raised.replace(Some(error))).unwrap_or(false)
        };
        let model = briefly(|| ndkeel_onnx::Model::trainable(runtime, file, is_chosen))?;
        raised.take().map_or(Ok(Self(model, runtime.clone())), |error| Err(error.into()))
    }

    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Described<'py>>> {
        self.0.inputs().map(|port| describe(py, port)).collect()
    }

    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Described<'py>>> {
        self.0.outputs().map(|port| describe(py, port)).collect()
    }

    fn weights(&self) -> Vec<(&str, Array)> {
        self.0.weights().map(|(name, tensor)| (name, Array::of(tensor.clone()))).collect()
    }

    /// Inside a recording, its ops join that.
    fn run(&self, py: Python<'_>, inputs: Vec<(String, Given)>) -> Outcome<Vec<(String, Array)>> {
        let run = if Runtime::is_recording() {
            ndkeel_onnx::Model::forward
        } else {
            ndkeel_onnx::Model::run
        };
        work(py, &self.1, || run(&self.0, &named(&inputs)).map(|outputs| results(&outputs)))
    }
}
