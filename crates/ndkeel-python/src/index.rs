//! Indexing by integers, slices, `...` and `None`, which gives a view. Arrays and lists as indices go
//! to `_indexing.py`.

use std::sync::OnceLock;

use ndkeel::{Dim, Result, Tensor};
use ndkeel_core::{ensure, error};
use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::types::{PyEllipsis, PyInt, PySlice, PyString, PyTuple};
use smallvec::SmallVec;

use crate::array::Array;
use crate::call::write;
use crate::elementwise::Input;
use crate::errors::Outcome;
use crate::extent::{Extent, Size};
use crate::work::{briefly, sized};

enum Index {
    At(Dim),
    Slice(Option<Dim>, Option<Dim>, i64),
    NewAxis,
    Ellipsis,
}

type Key = SmallVec<[Index; 4]>;

/// As in Python, an integer beyond any axis may be beyond 64 bits too.
fn position(object: &Bound<'_, PyAny>) -> PyResult<Dim> {
    const FAR: i64 = i64::MAX / 2;
    match object.extract::<Size>() {
        Ok(Size(dim)) => Ok(dim.fixed().map_or(dim, |it| it.clamp(-FAR, FAR).into())),
        Err(error) if error.is_instance_of::<PyOverflowError>(object.py()) => {
            Ok(Dim::from(if object.lt(0)? { -FAR } else { FAR }))
        }
        Err(error) => Err(error),
    }
}

fn index(item: &Bound<'_, PyAny>) -> PyResult<Option<Index>> {
    let py = item.py();
    Ok(if item.is_exact_instance_of::<PyInt>() || item.is_exact_instance_of::<Extent>() {
        Some(Index::At(position(item)?))
    } else if item.is_exact_instance_of::<PySlice>() {
        // Not `intern!`: see `watch_forks`.
        static NAMES: OnceLock<[Py<PyString>; 3]> = OnceLock::new();
        let intern = |name| PyString::intern(py, name).unbind();
        let [start, stop, step] = NAMES.get_or_init(|| ["start", "stop", "step"].map(intern));
        let part = |name| {
            let part = item.getattr(name)?;
            if part.is_none() { Ok(None) } else { position(&part).map(Some) }
        };
        let step = match part(step)? {
            Some(step) => Size(step).into_pyobject(py)?.extract()?,
            None => 1,
        };
        Some(Index::Slice(part(start)?, part(stop)?, step))
    } else if item.is_none() {
        Some(Index::NewAxis)
    } else {
        item.is_exact_instance_of::<PyEllipsis>().then_some(Index::Ellipsis)
    })
}

/// The key, if all of it is basic.
fn basic(key: &Bound<'_, PyAny>) -> PyResult<Option<Key>> {
    match key.cast::<PyTuple>() {
        Ok(items) => items.iter().map(|item| index(&item)).collect(),
        Err(_) => Ok(index(key)?.map(|index| [index].into_iter().collect())),
    }
}

fn view(x: &Tensor, key: &[Index]) -> Result<Tensor> {
    let used = key.iter().filter(|it| matches!(it, Index::At(_) | Index::Slice(..))).count();
    let (rank, ellipses) =
        (x.rank(), key.iter().filter(|it| matches!(it, Index::Ellipsis)).count());
    ensure!(
        used <= rank,
        IndexOutOfRange,
        "{used} indices are too many for an array of {rank} axes"
    );
    ensure!(ellipses <= 1, IndexOutOfRange, "an index can have only one ellipsis");
    // `source` is the axis of `x` that `axis` of the view came from.
    let (mut view, mut axis, mut source) = (x.clone(), 0, 0);
    for index in key {
        let (kept, passed) = match index {
            Index::At(at) => {
                let extent = view.extent(axis)?;
                let start = from_start(at, &extent);
                let is_inside = start.bounds().1 >= 0 && (&extent - &start).bounds().1 > 0;
                ensure!(
                    is_inside,
                    IndexOutOfRange,
                    "index {at} is out of bounds for axis {source} with size {extent}"
                );
                view = view.narrow(axis, start, 1)?.squeeze(axis)?;
                (0, 1)
            }
            Index::Slice(None, None, 1) => (1, 1),
            Index::Slice(start, stop, step) => {
                view = slice(&view, axis, start.as_ref(), stop.as_ref(), *step)?;
                (1, 1)
            }
            Index::NewAxis => {
                view = view.expand_dims(axis)?;
                (1, 0)
            }
            Index::Ellipsis => ((rank - used) as i64, rank - used),
        };
        (axis, source) = (axis + kept, source + passed);
    }
    Ok(view)
}

fn from_start(at: &Dim, extent: &Dim) -> Dim {
    if at.bounds().1 < 0 { extent + at } else { at.clone() }
}

fn slice(
    x: &Tensor,
    axis: i64,
    start: Option<&Dim>,
    stop: Option<&Dim>,
    step: i64,
) -> Result<Tensor> {
    if start.iter().chain(&stop).all(|bound| bound.fixed().is_some()) {
        return x.slice(axis, start.and_then(Dim::fixed), stop.and_then(Dim::fixed), step);
    }
    if step <= 0 {
        return Err(error!(Unsupported, "a slice up to a free extent needs a step above zero"));
    }
    let extent = x.extent(axis)?;
    let start = start.map_or(0.into(), |start| from_start(start, &extent));
    let stop = stop.map_or(extent.clone(), |stop| from_start(stop, &extent));
    x.narrow(axis, &start, stop - &start)?.slice(axis, None, None, step)
}

pub(crate) fn get<'py>(
    x: &Bound<'py, Array>,
    key: &Bound<'py, PyAny>,
) -> Outcome<Bound<'py, PyAny>> {
    let (py, tensor) = (x.py(), &x.get().0);
    let Some(indices) = basic(key)? else {
        return Ok(crate::python(py, "_indexing", "get")?.call1((x, key))?);
    };
    let mut part = briefly(|| view(tensor, &indices))?;
    // As in NumPy one element is a copy, so that `x[0], x[1] = x[1], x[0]` swaps.
    if part.rank() == 0 && indices.iter().all(|it| matches!(it, Index::At(_))) {
        part = sized(py, tensor.runtime(), || true, || part.copy())?;
    }
    Ok(Bound::new(py, Array::of(part))?.into_any())
}

pub(crate) fn set(
    x: &Bound<'_, Array>,
    key: &Bound<'_, PyAny>,
    value: &Bound<'_, PyAny>,
) -> Outcome<()> {
    let (py, tensor) = (x.py(), &x.get().0);
    let Some(indices) = basic(key)? else {
        crate::python(py, "_indexing", "put")?.call1((x, key, value))?;
        return Ok(());
    };
    let part = briefly(|| view(tensor, &indices))?;
    let is_plain = |input: &Input<'_>| match input {
        Input::Tensor(it) if it.rank() > part.rank() || it.runtime() != part.runtime() => false,
        _ => input.suits(part.dtype()),
    };
    match Input::of(value).filter(is_plain) {
        Some(input) => write(py, &part, input),
        None => {
            Ok(crate::python(py, "_indexing", "fill")?.call1((Array::of(part), value)).map(drop)?)
        }
    }
}
