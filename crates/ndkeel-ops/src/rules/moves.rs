//! The ops that move elements: joins, gathers, scatters, triangles and padding.

use ndkeel_core::{DType, Extent, Result, Shape, ensure, resolve_axis};

use super::row::*;
use super::{Resolved, Type, alike, broadcasts_to, count, gives, replace};
use crate::{Action, Args, Op};

rows! {
    /// Joins tensors along an axis that they have.
    Join 0 CONCAT "concat": ANY, join,
        [param("arrays", Tensors), param("axis", Int).or(L::Int(0))];
    /// Joins tensors along a new axis.
    Join 1 STACK "stack": ANY, join,
        [param("arrays", Tensors), param("axis", Int).or(L::Int(0))];

    /// The slices at int32, uint32 or int64 `indices`. Negative ones count from the end.
    Index 0 TAKE "take": ANY, take, [X, param("indices", Tensor), param("axis", Int)];
    /// One element for each index, along an axis.
    Index 1 TAKE_ALONG_AXIS "take_along_axis": ANY, take_along,
        [X, param("indices", Tensor), LAST_AXIS];
    /// `x` with slice `i` of `values` added at `indices[i]`. Repeated indices all count.
    Index 2 INDEX_ADD "index_add": NUMBERS, index_add,
        [X, param("indices", Tensor), param("values", Operand), param("axis", Int)];
    /// `x` with `values` put where `take_along_axis` would read. The last repeated index wins.
    Index 3 PUT_ALONG_AXIS "put_along_axis": ANY, put_along,
        [X, param("indices", Tensor), param("values", Operand), LAST_AXIS];

    /// Zeroes what lies above diagonal `k`.
    Triangle 0 TRIL "tril": ANY, triangle, [X, param("k", Int).or(L::Int(0))];
    /// Zeroes what lies below diagonal `k`.
    Triangle 1 TRIU "triu": ANY, triangle, [X, param("k", Int).or(L::Int(0))];

    /// Surrounds with a value. `widths` has `[before, after]` for each axis.
    Pad 0 PAD "pad": ANY, pad,
        [X, param("widths", Ints), param("value", Operand).or(L::Int(0))];
}

fn join<E: Extent>(op: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let (dtype, first, stack) = (alike(inputs)?, inputs[0].shape, op == Op::STACK);
    let axis = resolve_axis(args.index(0)?, first.len() + usize::from(stack))?;
    let shape = if stack {
        ensure!(inputs.iter().all(|input| input.shape == first), Shape, "shapes differ");
        first[..axis]
            .iter()
            .chain(&[E::of(inputs.len() as i64)])
            .chain(&first[axis..])
            .cloned()
            .collect()
    } else {
        let agree = inputs.iter().all(|input| same_but_for(axis, input.shape, first));
        ensure!(agree, Shape, "shapes differ outside axis {axis}");
        let total = E::total(inputs.iter().map(|input| input.shape[axis].clone()));
        replace(first, axis, &[total])
    };
    gives(dtype, shape, Action::Join { axis, stack })
}

fn same_but_for<E: Extent>(axis: usize, a: &[E], b: &[E]) -> bool {
    a.len() == b.len() && a[..axis] == b[..axis] && a[axis + 1..] == b[axis + 1..]
}

/// Checks the indices' dtype, and gives the axis that they index.
fn indexed_axis<E>(inputs: &[Type<'_, E>], args: Args<'_>) -> Result<usize> {
    let dtype = inputs[1].dtype;
    let fits = matches!(dtype, DType::I32 | DType::U32 | DType::I64);
    ensure!(fits, DType, "indices must be int32, uint32 or int64");
    resolve_axis(args.index(0)?, inputs[0].shape.len())
}

fn take<E: Extent>(_: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let (x, axis) = (inputs[0], indexed_axis(inputs, args)?);
    gives(x.dtype, replace(x.shape, axis, inputs[1].shape), Action::Take { axis })
}

fn take_along<E: Extent>(_: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let (x, indices, axis) = (inputs[0], inputs[1].shape, indexed_axis(inputs, args)?);
    ensure!(indices.len() == x.shape.len(), Shape, "indices must have as many axes as x");
    let shape = Shape::broadcast(&replace(x.shape, axis, &[E::of(1)]), indices)?;
    gives(x.dtype, shape, Action::TakeAlong { axis })
}

fn put_along<E: Extent>(_: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let (x, indices, axis) = (inputs[0], inputs[1].shape, indexed_axis(inputs, args)?);
    ensure!(
        same_but_for(axis, x.shape, indices),
        Shape,
        "x and indices differ outside axis {axis}"
    );
    broadcasts_to("values", inputs[2].shape, indices)?;
    gives(alike(&[x, inputs[2]])?, x.shape, Action::PutAlong { axis })
}

fn index_add<E: Extent>(_: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let (x, indices, axis) = (inputs[0], inputs[1].shape, indexed_axis(inputs, args)?);
    ensure!(indices.len() == 1, Shape, "indices must have one axis");
    let added = replace(x.shape, axis, indices);
    Shape::count(&added)?;
    broadcasts_to("values", inputs[2].shape, &added)?;
    gives(alike(&[x, inputs[2]])?, x.shape, Action::IndexAdd { axis })
}

fn triangle<E: Extent>(op: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let Type { dtype, shape } = inputs[0];
    // As in NumPy, a vector stands for the square matrix that repeats it in every row.
    let shape = if let [n] = shape { Shape::from([n.clone(), n.clone()]) } else { shape.into() };
    ensure!(shape.len() >= 2, Shape, "needs at least one axis");
    let (low, high) = (-shape[shape.len() - 2].most().max(0), shape[shape.len() - 1].most().max(0));
    let k = args.index(0)?.clamp(low, high);
    let (low, high) = if op == Op::TRIL { (low, k) } else { (k, high) };
    gives(dtype, shape, Action::Band { low, high })
}

fn pad<E: Extent>(_: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let (mut shape, widths) = (Shape::from(inputs[0].shape), args.sizes::<E::Signed>()?);
    ensure!(inputs[1].shape.is_empty(), Shape, "the value must have no axes");
    ensure!(widths.len() == 2 * shape.len(), Shape, "widths needs [before, after] for each axis");
    for (n, width) in widths.into_iter().enumerate() {
        shape[n / 2] = shape[n / 2].plus(&count("a width", width)?);
    }
    gives(alike(inputs)?, shape, Action::Pad)
}
