//! The rules of the ops that move elements.

use ndkeel::{DType, Dim, Result, Tensor};

use super::{Call, Gradients, UNWANTED};
use crate::shapes::{dims, positions_like, zeros_like};

pub(super) fn sort(call: &Call<'_>, axis: i64, descending: bool) -> Result<Gradients> {
    let order = call.inputs[0].argsort(axis, descending)?;
    call.each([&|| zeros_like(call.g)?.in_place().put_along_axis(&order, call.g, axis)])
}

pub(super) fn join(call: &Call<'_>, axis: i64, stack: bool) -> Result<Gradients> {
    let mut start = Dim::from(0);
    let part = |input: &Tensor| {
        let len = if stack { 1.into() } else { input.extent(axis)? };
        let part = call.g.narrow(axis, &start, &len)?;
        start = &start + len;
        Ok(Some(if stack { part.squeeze(axis)? } else { part }))
    };
    call.inputs.iter().map(part).collect()
}

pub(super) fn take(call: &Call<'_>, axis: usize) -> Result<Gradients> {
    let (x, count) = (&call.inputs[0], call.inputs[1].extents().product());
    let mut shape = x.extents();
    shape[axis] = count.clone();
    let (indices, g) = (call.inputs[1].reshape(dims([&count]))?, call.g.reshape(shape)?);
    call.each([&|| zeros_like(x)?.in_place().index_add(&indices, &g, axis as i64)])
}

pub(super) fn take_along(call: &Call<'_>, axis: i64) -> Result<Gradients> {
    let (x, flat) = (&call.inputs[0], |x: &Tensor| x.reshape(dims([&x.extents().product()])));
    let sources = flat(&positions_like(x)?.take_along_axis(&call.inputs[1], axis)?)?;
    let sums = zeros_like(x)?;
    flat(&sums)?.in_place().index_add(&sources, flat(call.g)?, 0)?;
    Ok(vec![Some(sums)])
}

pub(super) fn put_along(call: &Call<'_>, axis: i64) -> Result<Gradients> {
    let (g, indices) = (call.g, &call.inputs[1]);
    let of_values = || {
        // Of repeated indices, only the last reaches the result.
        let (own, winners) = (positions_like(indices)?, call.rt.zeros(g.extents(), DType::I64)?);
        let winners = winners.in_place().put_along_axis(indices, &own, axis)?;
        let won = winners.take_along_axis(indices, axis)?.equal(own)?;
        won.select(g.take_along_axis(indices, axis)?, 0)
    };
    call.each([&|| g.put_along_axis(indices, 0, axis), UNWANTED, &of_values])
}

pub(super) fn pad(call: &Call<'_>) -> Result<Gradients> {
    let (shape, widths) = (call.inputs[0].extents(), call.node.args().sizes::<Dim>()?);
    let inside = |all: &Tensor| {
        let narrow =
            |x: Tensor, axis: usize| x.narrow(axis as i64, &widths[2 * axis], &shape[axis]);
        (0..shape.len()).try_fold(all.clone(), narrow)
    };
    let of_value = || {
        let margins = call.g.copy()?;
        inside(&margins)?.assign(0).map(|()| margins)
    };
    call.each([&|| inside(call.g), &of_value])
}
