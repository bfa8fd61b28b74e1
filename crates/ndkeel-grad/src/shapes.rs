//! Small steps on tensors that several rules share. All of them keep extents symbolic.

use ndkeel::{DType, Dim, Dims, Keep, Result, Tensor};

pub(crate) fn owned(tensors: &[impl AsRef<Tensor>]) -> Vec<Tensor> {
    tensors.iter().map(|tensor| tensor.as_ref().clone()).collect()
}

pub(crate) fn is_one(extent: &Dim) -> bool {
    extent.fixed() == Some(1)
}

pub(crate) fn dims<'a>(extents: impl IntoIterator<Item = &'a Dim>) -> Dims {
    extents.into_iter().cloned().collect()
}

pub(crate) fn cast(x: &Tensor, dtype: DType) -> Result<Tensor> {
    if x.dtype() == dtype { Ok(x.clone()) } else { x.astype(dtype) }
}

/// Half precision as float32.
pub(crate) fn widened(x: &Tensor) -> Result<Tensor> {
    cast(x, x.dtype().compute())
}

pub(crate) fn zeros_like(x: &Tensor) -> Result<Tensor> {
    x.runtime().zeros(x.extents(), x.dtype())
}

/// Each element's row-major position.
pub(crate) fn positions_like(x: &Tensor) -> Result<Tensor> {
    x.runtime().positions(0, x.extents().product(), DType::I64)?.reshape(x.extents())
}

/// The axes before `axis` as one, and the rest as another.
pub(crate) fn as_matrix(x: &Tensor, axis: usize) -> Result<Tensor> {
    let shape = x.extents();
    x.reshape((dims(&shape[..axis]).product(), dims(&shape[axis..]).product()))
}

/// The order of axes that undoes `order`.
pub(crate) fn inverse(order: &[i64]) -> Vec<i64> {
    let mut places: Vec<_> = (0..order.len() as i64).collect();
    places.sort_by_key(|&place| order[place as usize]);
    places
}

/// Brings a gradient to the shape of its operand: it sums along the axes over which the operand was
/// broadcast, and repeats along those that the gradient lacks.
pub(crate) fn fit(mut g: Tensor, shape: &Dims) -> Result<Tensor> {
    let own = g.extents();
    if own == *shape {
        return Ok(g);
    }
    let is_repeated = |&axis: &usize| {
        let theirs = (axis + shape.len()).checked_sub(own.len());
        !is_one(&own[axis]) && theirs.is_none_or(|axis| is_one(&shape[axis]))
    };
    let summed: Vec<_> = (0..own.len()).filter(is_repeated).map(|axis| axis as i64).collect();
    if !summed.is_empty() {
        g = g.sum(Keep(&summed[..]))?;
    }
    let added: Vec<_> = (0..own.len().saturating_sub(shape.len()) as i64).collect();
    g.squeeze(&added[..])?.broadcast_to(shape)
}

/// `above / below`, or 0 where `below` is zero.
pub(crate) fn ratio(above: &Tensor, below: &Tensor) -> Result<Tensor> {
    let is_zero = below.equal(0)?;
    is_zero.select(0, (above / is_zero.select(1, below)?)?)
}
