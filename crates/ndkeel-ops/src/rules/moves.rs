//! Rules of the ops that move elements: joins, gathers, scatters, triangles and padding.

use ndkeel_core::{DType, Extent, Result, Shape, ensure, resolve_axis};

use super::{Resolved, Type, alike, broadcasts_to, count, gives, replace};
use crate::{Action, Args, Op};

pub(crate) fn join<E: Extent>(
    op: Op,
    inputs: &[Type<'_, E>],
    args: Args<'_>,
) -> Result<Resolved<E>> {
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
    ensure!(matches!(dtype, DType::I32 | DType::I64), DType, "indices must be int32 or int64");
    resolve_axis(args.index(0)?, inputs[0].shape.len())
}

pub(crate) fn take<E: Extent>(
    _: Op,
    inputs: &[Type<'_, E>],
    args: Args<'_>,
) -> Result<Resolved<E>> {
    let (x, axis) = (inputs[0], indexed_axis(inputs, args)?);
    gives(x.dtype, replace(x.shape, axis, inputs[1].shape), Action::Take { axis })
}

pub(crate) fn take_along<E: Extent>(
    _: Op,
    inputs: &[Type<'_, E>],
    args: Args<'_>,
) -> Result<Resolved<E>> {
    let (x, indices, axis) = (inputs[0], inputs[1].shape, indexed_axis(inputs, args)?);
    ensure!(indices.len() == x.shape.len(), Shape, "indices must have as many axes as x");
    let shape = Shape::broadcast(&replace(x.shape, axis, &[E::of(1)]), indices)?;
    gives(x.dtype, shape, Action::TakeAlong { axis })
}

pub(crate) fn put_along<E: Extent>(
    _: Op,
    inputs: &[Type<'_, E>],
    args: Args<'_>,
) -> Result<Resolved<E>> {
    let (x, indices, axis) = (inputs[0], inputs[1].shape, indexed_axis(inputs, args)?);
    ensure!(
        same_but_for(axis, x.shape, indices),
        Shape,
        "x and indices differ outside axis {axis}"
    );
    broadcasts_to("values", inputs[2].shape, indices)?;
    gives(alike(&[x, inputs[2]])?, x.shape, Action::PutAlong { axis })
}

pub(crate) fn index_add<E: Extent>(
    _: Op,
    inputs: &[Type<'_, E>],
    args: Args<'_>,
) -> Result<Resolved<E>> {
    let (x, indices, axis) = (inputs[0], inputs[1].shape, indexed_axis(inputs, args)?);
    ensure!(indices.len() == 1, Shape, "indices must have one axis");
    let added = replace(x.shape, axis, indices);
    Shape::count(&added)?;
    broadcasts_to("values", inputs[2].shape, &added)?;
    gives(alike(&[x, inputs[2]])?, x.shape, Action::IndexAdd { axis })
}

pub(crate) fn triangle<E: Extent>(
    op: Op,
    inputs: &[Type<'_, E>],
    args: Args<'_>,
) -> Result<Resolved<E>> {
    let Type { dtype, shape } = inputs[0];
    // As in NumPy, a vector stands for the square matrix that repeats it in every row.
    let shape = if let [n] = shape { Shape::from([n.clone(), n.clone()]) } else { shape.into() };
    ensure!(shape.len() >= 2, Shape, "needs at least one axis");
    let (low, high) = (-shape[shape.len() - 2].most().max(0), shape[shape.len() - 1].most().max(0));
    let k = args.index(0)?.clamp(low, high);
    let (low, high) = if op == Op::TRIL { (low, k) } else { (k, high) };
    gives(dtype, shape, Action::Band { low, high })
}

pub(crate) fn pad<E: Extent>(_: Op, inputs: &[Type<'_, E>], args: Args<'_>) -> Result<Resolved<E>> {
    let (mut shape, widths) = (Shape::from(inputs[0].shape), args.sizes::<E::Signed>()?);
    ensure!(inputs[1].shape.is_empty(), Shape, "the value must have no axes");
    ensure!(widths.len() == 2 * shape.len(), Shape, "widths needs [before, after] for each axis");
    for (n, width) in widths.into_iter().enumerate() {
        shape[n / 2] = shape[n / 2].plus(&count("a width", width)?);
    }
    gives(alike(inputs)?, shape, Action::Pad)
}
