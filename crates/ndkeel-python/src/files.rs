//! Tensor files, and the frozen and quantised weights that they hold.
#![allow(unsafe_code)]

use std::path::PathBuf;

use ndkeel::Tensor;
use ndkeel_io::TensorFile;
use pyo3::prelude::*;

use crate::array::{Array, Given};
use crate::device::Device;
use crate::errors::Outcome;
use crate::values::ensure_readable;
use crate::work::{briefly, released, work};

pub(crate) fn named(arrays: &[(String, Given)]) -> Vec<(&str, &Tensor)> {
    arrays.iter().map(|(name, array)| (&**name, &array.0)).collect()
}

#[pyclass(frozen, module = "ndkeel._native")]
pub(crate) struct File(TensorFile);

#[pymethods]
impl File {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, mmap: bool) -> Outcome<Self> {
        // SAFETY: `ndkeel.load` says that a mapped file must not change, as NumPy's does.
        let open = || if mmap { unsafe { TensorFile::map(path) } } else { TensorFile::open(path) };
        released(py, open).map(Self)
    }

    fn names(&self) -> Vec<&str> {
        self.0.names().collect()
    }

    fn load(&self, py: Python<'_>, name: &str, device: &Device) -> Outcome<Array> {
        ensure_readable()?;
        work(py, &device.0, || self.0.load(&device.0, name)).map(Array::of)
    }

    fn metadata(&self, key: &str) -> Option<&str> {
        self.0.metadata(key)
    }

    /// A GGUF file's metadata, as JSON.
    fn properties(&self) -> Option<String> {
        self.0.properties().and_then(|all| serde_json::to_string(all).ok())
    }
}

/// Writes one array, or named ones.
#[pyfunction]
pub(crate) fn save(
    py: Python<'_>,
    path: PathBuf,
    arrays: Vec<(String, Given)>,
    is_alone: bool,
    compress: bool,
) -> Outcome<()> {
    ensure_readable()?;
    let arrays = named(&arrays);
    if arrays.iter().any(|it| !it.1.runtime().context().is_host()) {
        crate::work::use_driver()?;
    }
    released(py, || match &arrays[..] {
        _ if compress => ndkeel_io::save_compressed(path, &arrays),
        [(_, tensor)] if is_alone => ndkeel_io::save(path, tensor),
        _ => ndkeel_io::save_all(path, &arrays),
    })
}

/// Makes an array read-only for good, with every view of its memory, and returns it.
///
/// A frozen weight is packed for matmul once, instead of at every call.
#[pyfunction]
#[pyo3(signature = (x, /))]
pub(crate) fn freeze(x: Bound<'_, Array>) -> Outcome<Bound<'_, Array>> {
    let tensor = &x.get().0;
    work(x.py(), tensor.runtime(), || tensor.clone().freeze())?;
    Ok(x)
}

/// The bytes of a quantised array, as uint8 with a row for each of its own.
#[pyfunction]
#[pyo3(signature = (x, /))]
pub(crate) fn blocks(x: Given) -> Outcome<Array> {
    briefly(|| x.0.blocks()).map(Array::of)
}

/// The quantised array whose blocks are the rows of a uint8 array, which it freezes.
#[pyfunction]
#[pyo3(signature = (x, /, format))]
pub(crate) fn as_quantized(py: Python<'_>, x: Given, format: &str) -> Outcome<Array> {
    work(py, x.0.runtime(), || x.0.as_quantized(format.parse()?)).map(Array::of)
}
