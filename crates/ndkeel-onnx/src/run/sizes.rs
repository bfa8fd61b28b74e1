//! Arithmetic on shapes, which gives extents that follow the free axes and leaves no job.

use ndkeel::{DType, Dim, Element, Layout, Shape};
use ndkeel_core::Result;

use crate::call::Call;
use crate::value::{MOST_SIZES, Sizes, Value, constant, scalars};

type Fold = fn(Call<'_>) -> Result<Vec<Value>>;

/// The node's outputs, if it is such arithmetic.
pub(super) fn evaluate(call: Call<'_>, fold: Fold) -> Result<Option<Vec<Value>>> {
    let is_early = |it: &Value| !matches!(it, Value::Tensor(_) | Value::Sequence(_));
    if !call.inputs.iter().all(is_early) {
        return Ok(None);
    }
    let sizes = match call.node.op.name {
        "Gather" | "Slice" | "Squeeze" | "Unsqueeze" | "Reshape" | "Flatten" | "Transpose"
        | "Split" | "Expand" | "Tile" => moved(call, 0..1, fold)?,
        "Concat" => moved(call, 0..call.inputs.len(), fold)?,
        "Where" => moved(call, 1..3, fold)?,
        _ => computed(call)?.map(|it| vec![it]),
    };
    sizes
        .filter(|it| it.iter().all(is_exact))
        .map(|it| it.into_iter().map(|it| Value::of_sizes(call.host, it)).collect())
        .transpose()
}

/// Whether their dtype holds every value that they can have.
fn is_exact(sizes: &Sizes) -> bool {
    let most = if sizes.dtype == DType::F32 { 1 << 24 } else { i32::MAX.into() };
    sizes.dtype == DType::I64
        || sizes.dims.iter().all(|it| -most <= it.bounds().0 && it.bounds().1 <= most)
}

/// An op that only moves the elements of its `data` inputs is run on their positions in a list.
fn moved(call: Call<'_>, data: std::ops::Range<usize>, fold: Fold) -> Result<Option<Vec<Sizes>>> {
    let (mut inputs, mut list, mut dtype) = (call.inputs.to_vec(), Vec::new(), DType::I64);
    for (n, input) in inputs.iter_mut().enumerate() {
        match (data.contains(&n), input.sizes()) {
            (true, Some(sizes)) => {
                let positions = list.len()..list.len() + sizes.dims.len();
                *input = Value::known(constant(call.host, DType::I64, &sizes.shape, positions)?)?;
                list.extend(sizes.dims);
                dtype = sizes.dtype;
            }
            (false, _) if !matches!(input, Value::Sizes(_)) => {}
            _ => return Ok(None),
        }
    }
    let mut outputs = Vec::new();
    for value in fold(Call { inputs: &inputs, ..call })? {
        let positions = value.anywhere()?;
        if positions.len() > MOST_SIZES {
            return Ok(None);
        }
        let dims =
            scalars(positions)?.into_iter().map(|it| list[i64::from_scalar(it) as usize].clone());
        outputs.push(Sizes { dtype, shape: positions.shape(), dims: dims.collect() });
    }
    Ok(Some(outputs))
}

fn computed(call: Call<'_>) -> Result<Option<Sizes>> {
    let Some(inputs) = call.inputs.iter().map(Value::sizes).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let (assume, name) = (call.assume, call.node.op.name);
    let sizes = match (name, &inputs[..]) {
        ("Neg", [x]) => Sizes { dims: x.dims.iter().map(|it| it * -1).collect(), ..x.clone() },
        ("Cast", [x]) => match call.dtype("to", DType::F32)? {
            dtype @ (DType::I32 | DType::I64 | DType::F32) => Sizes { dtype, ..x.clone() },
            _ => return Ok(None),
        },
        // A float may only be converted, since its arithmetic is another.
        (_, [x, ..]) if x.dtype.is_float() => return Ok(None),
        ("ReduceProd", [x]) if x.shape.len() == 1 && !call.flag("noop_with_empty_axes") => {
            let shape = vec![1; usize::from(call.int("keepdims", 1) != 0)].into();
            Sizes {
                dtype: x.dtype,
                shape,
                dims: vec![x.dims.iter().fold(1.into(), |all, it| it * all)],
            }
        }
        (_, [a, b]) if a.dtype == b.dtype => {
            let (shape, mut dtype, mut dims) =
                (Shape::broadcast(&a.shape, &b.shape)?, a.dtype, Vec::new());
            let [of_a, of_b] = [a, b].map(|it| Layout::contiguous(&it.shape)?.broadcast_to(&shape));
            for (i, j) in of_a?.view().offsets().zip(of_b?.view().offsets()) {
                let (a, b) = (&a.dims[i], &b.dims[j]);
                let mut test = |answer: bool| {
                    dtype = DType::Bool;
                    Dim::from(i64::from(answer))
                };
                dims.push(match name {
                    "Add" => a + b,
                    "Sub" => a - b,
                    "Mul" => a * b,
                    "Div" | "Mod" if !assume.at_most(1, b)? => return Ok(None),
                    "Div" if assume.at_most(0, a)? => a / b,
                    "Div" => a * -1 / b * -1,
                    "Mod" if !call.flag("fmod") || assume.at_most(0, a)? => a - a / b * b,
                    "Min" => assume.min(a.clone(), b.clone())?,
                    "Max" => assume.max(a.clone(), b.clone())?,
                    "Equal" => test(assume.equal(a, b)?),
                    "Less" => test(!assume.at_most(b, a)?),
                    "LessOrEqual" => test(assume.at_most(a, b)?),
                    "Greater" => test(!assume.at_most(a, b)?),
                    "GreaterOrEqual" => test(assume.at_most(b, a)?),
                    _ => return Ok(None),
                });
            }
            Sizes { dtype, shape, dims }
        }
        _ => return Ok(None),
    };
    Ok(Some(sizes).filter(|it| !it.dims.is_empty() && !it.dims.iter().any(Dim::is_too_large)))
}
