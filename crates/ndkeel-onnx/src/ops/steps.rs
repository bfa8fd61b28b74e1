//! Steps that several operators take.

use ndkeel::{DType, Dim, Dims, Scalar, Tensor};
use ndkeel_core::{Result, ensure};

use crate::call::Call;

/// `astype` that does not copy what has the dtype already.
pub(super) fn cast(x: Tensor, dtype: DType) -> Result<Tensor> {
    if x.dtype() == dtype { Ok(x) } else { x.astype(dtype) }
}

/// Half precision as float32.
pub(super) fn wide(x: Tensor) -> Result<Tensor> {
    let dtype = x.dtype().compute();
    cast(x, dtype)
}

/// Gives `steps` the first input widened, and rounds what it makes once, to that input's dtype.
pub(super) fn widely(c: &Call<'_>, steps: impl FnOnce(Tensor) -> Result<Tensor>) -> Result<Tensor> {
    cast(steps(wide(c.x(0)?)?)?, c.value(0).dtype()?)
}

/// The least and the greatest value of a dtype.
pub(super) fn range(dtype: DType) -> [Scalar; 2] {
    let unused = 64 - 8 * dtype.size();
    match dtype {
        DType::Bool => [false.into(), true.into()],
        _ if dtype.is_float() => [f64::NEG_INFINITY.into(), f64::INFINITY.into()],
        _ if dtype.is_signed() => [(i64::MIN >> unused).into(), (i64::MAX >> unused).into()],
        _ => [0.into(), (u64::MAX >> unused).into()],
    }
}

pub(super) fn product(dims: &[Dim]) -> Dim {
    Dims::from(dims).product()
}

pub(super) fn joined(parts: &[&[Dim]]) -> Dims {
    parts.concat().into()
}

/// `x` as a matrix, whose rows span the axes from `axis` on.
pub(super) fn matrix(x: &Tensor, axis: usize) -> Result<Tensor> {
    let extents = x.extents();
    x.reshape((product(&extents[..axis]), product(&extents[axis..])))
}

/// A vector as a view that broadcasts along one of `rank` axes.
pub(super) fn along(vector: &Tensor, axis: usize, rank: usize) -> Result<Tensor> {
    let len = vector.extents().product();
    vector.reshape(
        (axis..rank).map(|n| if n == axis { len.clone() } else { 1.into() }).collect::<Dims>(),
    )
}

/// `0, 1, ...` as int64.
pub(super) fn count(c: &Call<'_>, len: impl Into<Dim>) -> Result<Tensor> {
    c.rt.positions(0, len, DType::I64)
}

/// The positions along one axis of `x`, as a view that broadcasts to it.
pub(super) fn positions(c: &Call<'_>, x: &Tensor, axis: usize) -> Result<Tensor> {
    along(&count(c, x.extent(axis as i64)?)?, axis, x.rank())
}

pub(super) fn ensure_rank(x: &Tensor, rank: usize) -> Result<()> {
    ensure!(x.rank() == rank, Shape, "{x:?} must have {rank} axes");
    Ok(())
}

/// The axes of an image after its batch and channels.
pub(super) fn spatial(x: &Tensor) -> Vec<i64> {
    (2..x.rank() as i64).collect()
}

/// `x` with a value before and after one axis. The widths may follow the free axes.
pub(super) fn padded(
    c: &Call<'_>,
    x: &Tensor,
    axis: usize,
    widths: [Dim; 2],
    fill: impl ndkeel::Operand,
) -> Result<Tensor> {
    if widths == [0.into(), 0.into()] {
        return Ok(x.clone());
    }
    let fill = c.rt.full([], fill, x.dtype())?;
    let [before, after] = widths.map(|width| {
        let mut shape = x.extents();
        shape[axis] = width;
        fill.broadcast_to(shape)
    });
    Tensor::concat(&[&before?, x, &after?], axis as i64)
}
