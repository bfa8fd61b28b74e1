//! Any op by name, and the catalogue from which `_catalogue.py` makes a function of each.

use ndkeel::ops::Family;
use ndkeel::{Composed, Op, Scalar, Tensor, Value};
use ndkeel_core::{MAX_RANK, error};
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyList, PyString, PyTuple};

use crate::array::{Array, Given};
use crate::device::{self, Device};
use crate::dtype::DType;
use crate::elementwise::Input;
use crate::errors::{Outcome, expected};
use crate::work::{FEW, briefly, sized, work};

/// An op's code, family, summary and dtypes, and each parameter as Python writes it with its kind.
type Row =
    (&'static str, u32, &'static str, &'static str, Vec<&'static str>, Vec<(String, String)>);

/// Every op by name. A composed one has no code, dtypes or kinds.
#[pyfunction]
pub(crate) fn catalogue() -> Vec<Row> {
    let ops = Op::all().map(|op| {
        let params = op.params().iter().map(|it| (it.to_string(), format!("{:?}", it.kind())));
        let dtypes = op.dtypes().iter().map(ndkeel::DType::name).collect();
        (op.name(), op.code(), op.family().name(), op.summary(), dtypes, params.collect())
    });
    let composed = Composed::all().map(|op| {
        let signature = op.signature();
        let params = signature[op.name().len() + 1..signature.len() - 1].split(", ");
        let params = params.map(|param| (param.to_owned(), String::new())).collect();
        (op.name(), 0, "composed", op.summary(), Vec::new(), params)
    });
    ops.chain(composed).collect()
}

fn value(object: &Bound<'_, PyAny>, depth: usize) -> Outcome<Value> {
    Ok(match Input::of(object) {
        Some(Input::Tensor(tensor)) => tensor.into(),
        Some(Input::Extent(dim)) => dim.clone().into(),
        Some(Input::Number(Scalar::Bool(flag))) => flag.into(),
        Some(Input::Number(Scalar::Int(number))) => number.into(),
        Some(Input::Number(Scalar::UInt(number))) => number.into(),
        Some(Input::Number(number)) => number.to_f64().into(),
        None if object.is_none() => Value::None,
        None if object.is_instance_of::<PyTuple>() || object.is_instance_of::<PyList>() => {
            if depth == MAX_RANK {
                return Err(error!(Argument, "lists nest deeper than {MAX_RANK}").into());
            }
            Value::List(
                object.try_iter()?.map(|it| value(&it?, depth + 1)).collect::<Outcome<_>>()?,
            )
        }
        None => match (object.cast::<DType>(), object.cast::<PyString>()) {
            (Ok(dtype), _) => dtype.get().0.into(),
            (_, Ok(text)) => text.to_str()?.into(),
            _ if object.is_instance_of::<PyInt>() => object.extract::<f64>()?.into(),
            // NumPy's scalars, and the like.
            _ => (object.extract::<i64>().map(Value::from))
                .or_else(|_| object.extract::<f64>().map(Value::from))
                .map_err(|_| expected("an array, a number or a list of them", object))?,
        },
    })
}

fn tensors(values: &[Value]) -> impl Iterator<Item = &Tensor> {
    let items = values.iter().flat_map(|value| match value {
        Value::List(items) => &items[..],
        other => std::slice::from_ref(other),
    });
    items.filter_map(|it| if let Value::Tensor(tensor) = it { Some(tensor) } else { None })
}

/// Calls an op as the op reference lists it, with no promotion. `device` is for one that takes no array.
#[pyfunction]
#[pyo3(signature = (name, /, *args, device=None, out=None))]
pub(crate) fn call<'py>(
    name: &str,
    args: &Bound<'py, PyTuple>,
    device: Option<&Bound<'py, PyAny>>,
    out: Option<Given>,
) -> Outcome<Array> {
    let py = args.py();
    let args = args.iter().map(|it| value(&it, 0)).collect::<Outcome<Vec<_>>>()?;
    let runtime = match tensors(&args).next().filter(|_| device.is_none()) {
        Some(first) => first.runtime().clone(),
        None => device::runtime(device)?,
    };
    let is_small = || {
        let size = tensors(&args).map(Tensor::len).reduce(usize::saturating_add);
        // A composed op may be any number of others. A reshape may copy, and a pad may be any size.
        Op::named(name).is_ok_and(|op| match op.family() {
            Family::View if op != Op::RESHAPE => true,
            Family::Creation | Family::Pad => false,
            _ => size.is_some_and(|size| size <= FEW),
        })
    };
    let run = || match out {
        Some(Given(out)) => runtime.call_into(&out, name, &args, &[]).map(|()| out),
        None => runtime.call(name, &args, &[]),
    };
    sized(py, &runtime, is_small, run).map(Array::of)
}

/// Two imports of one NumPy array are blocks of their own, and only their addresses show that they overlap.
pub(crate) fn may_share_foreign_memory(a: &Tensor, b: &Tensor) -> bool {
    let span = |it: &Tensor| {
        let start = it.block().host_ptr()?.addr().get();
        Some(start..start + it.block().len())
    };
    let meet = || span(a).zip(span(b)).is_some_and(|(a, b)| a.start < b.end && b.start < a.end);
    !a.block().same_root(b.block()) && meet()
}

pub(crate) fn write(py: Python<'_>, target: &Tensor, source: Input<'_>) -> Outcome<()> {
    let write = || match source {
        Input::Tensor(source) if may_share_foreign_memory(target, source) => {
            target.assign(source.copy()?)
        }
        _ => target.assign(source.operand()),
    };
    sized(py, target.runtime(), || target.len() <= FEW, write)
}

/// Sets every element from a number, or from an array of the same dtype that broadcasts.
#[pyfunction]
pub(crate) fn assign(target: Given, source: &Bound<'_, PyAny>) -> Outcome<()> {
    let input = Input::of(source).ok_or_else(|| expected("an array or a number", source))?;
    write(source.py(), &target.0, input)
}

/// Whether two arrays are views of the same memory. Their elements need not overlap.
#[pyfunction]
#[pyo3(signature = (x1, x2, /))]
pub(crate) fn may_share_memory(x1: Given, x2: Given) -> bool {
    x1.0.block().same_root(x2.0.block()) || may_share_foreign_memory(&x1.0, &x2.0)
}

/// A copy on any device.
#[pyfunction]
pub(crate) fn transfer(py: Python<'_>, x: Given, device: &Device) -> Outcome<Array> {
    let gpu = if device.0.context().is_host() { x.0.runtime() } else { &device.0 };
    work(py, gpu, || x.0.to(&device.0)).map(Array::of)
}

/// The same bits as another dtype of the same size, with no copy.
#[pyfunction]
pub(crate) fn reinterpret(x: Given, dtype: &DType) -> Outcome<Array> {
    let x = x.0;
    briefly(|| x.runtime().from_block(x.block().clone(), dtype.0, x.layout())).map(Array::of)
}
