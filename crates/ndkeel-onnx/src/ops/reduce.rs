//! Operators that reduce, scan or rank along axes.

use ndkeel::{DType, Dims, Keep, Tensor};
use ndkeel_core::{Result, Whole, ensure, error, resolve_axes};

use super::elementwise::divide;
use super::operator::{Operator, many, one};
use super::steps::{cast, matrix, padded, positions, range, wide, widely};
use crate::call::Call;

const REDUCE: &str = "I:axes i:keepdims,noop_with_empty_axes";

type Over<'a> = Keep<&'a [i64]>;

#[rustfmt::skip]
pub(super) static ALL: &[Operator] = &[
    one("ReduceSum", REDUCE, |c| reduce(c, |x, over| x.sum(over))),
    one("ReduceProd", REDUCE, |c| reduce(c, |x, over| x.prod(over))),
    one("ReduceMean", REDUCE, |c| reduce(c, mean)),
    one("ReduceMax", REDUCE, |c| reduce(c, |x, over| extreme(x, over, true))),
    one("ReduceMin", REDUCE, |c| reduce(c, |x, over| extreme(x, over, false))),
    one("ReduceL1", REDUCE, |c| reduce(c, |x, over| x.abs()?.sum(over))),
    one("ReduceL2", REDUCE, |c| reduce(c, |x, over| real(x)?.square()?.sum(over)?.sqrt())),
    one("ReduceSumSquare", REDUCE, |c| reduce(c, |x, over| wide(x)?.square()?.sum(over))),
    one("ReduceLogSum", REDUCE, |c| reduce(c, |x, over| real(x)?.sum(over)?.log())),
    one("ReduceLogSumExp", REDUCE, |c| reduce(c, |x, over| real(x)?.logsumexp(over))),
    one("ArgMax", "i:axis,keepdims,select_last_index", |c| position(c, Tensor::argmax)),
    one("ArgMin", "i:axis,keepdims,select_last_index", |c| position(c, Tensor::argmin)),
    one("CumSum", "i:exclusive,reverse", |c| scan(c, Tensor::cumulative_sum, 0)),
    one("CumProd", "i:exclusive,reverse", |c| scan(c, Tensor::cumulative_prod, 1)),
    one("LogCumSumExp", "i:axis", |c| widely(c, |x| log_cum_sum_exp(c, x))),
    one("Softmax", "i:axis", |c| lines(c, Tensor::softmax)),
    one("LogSoftmax", "i:axis", |c| lines(c, |x, axis| log_softmax(x, &[axis]))),
    one("Hardmax", "i:axis", |c| lines(c, |x, axis| {
        positions(c, x, axis as usize)?.equal(x.argmax(Keep(axis))?)?.astype(x.dtype())
    })),
    // Its results are always sorted, which `sorted = 0` allows.
    many("TopK", "i:axis,largest,sorted,k", top_k),
];

/// A `LogSoftmax` over the axes in its second input, as `ReduceSum` takes them.
pub(crate) static EXPANDED_LOG_SOFTMAX: Operator = one("LogSoftmax", "", |c| {
    let (x, axes) = (c.x(0)?, c.ints(1)?);
    log_softmax(&x, &if axes.is_empty() { (0..x.rank() as i64).collect() } else { axes })
});

fn real(x: Tensor) -> Result<Tensor> {
    if x.dtype().is_float() { wide(x) } else { x.astype(DType::F64) }
}

fn reduce(c: &Call<'_>, op: impl Fn(Tensor, Over<'_>) -> Result<Tensor>) -> Result<Tensor> {
    let (x, mut axes) = (c.x(0)?, c.axes(1)?.unwrap_or_default());
    if axes.is_empty() && !c.flag("noop_with_empty_axes") {
        axes = (0..x.rank() as i64).collect();
    }
    let y = cast(op(x.clone(), Keep(&axes))?, x.dtype())?;
    if c.int("keepdims", 1) == 0 { y.squeeze(&axes[..]) } else { Ok(y) }
}

fn mean(x: Tensor, over: Over<'_>) -> Result<Tensor> {
    if x.dtype().is_float() {
        return x.mean(over);
    }
    let (sum, extents) =
        (x.sum(over)?, over.0.iter().map(|&it| x.extent(it)).collect::<Result<Dims>>()?);
    divide(&sum, x.runtime().full([], extents.product(), sum.dtype())?)
}

fn extreme(x: Tensor, over: Over<'_>, is_max: bool) -> Result<Tensor> {
    let (mask, mut shape) = (resolve_axes(Some(over.0), x.rank())?, x.extents());
    if x.dtype() == DType::Bool {
        return if is_max { x.any(over) } else { x.all(over) };
    }
    if shape.iter().all(|it| !it.is(0)) {
        return if is_max { x.max(over) } else { x.min(over) };
    }
    shape.iter_mut().zip(0..).filter(|it| mask >> it.1 & 1 == 1).for_each(|it| *it.0 = 1.into());
    x.runtime().full(shape, range(x.dtype())[usize::from(!is_max)], x.dtype())
}

fn position(c: &Call<'_>, op: fn(&Tensor, Keep<i64>) -> Result<Tensor>) -> Result<Tensor> {
    let (x, axis) = (c.x(0)?, c.int("axis", 0));
    let found = match c.flag("select_last_index") {
        true => (op(&x.flip(axis)?, Keep(axis))?.negative()? + (x.extent(axis)? - 1))?,
        false => op(&x, Keep(axis))?,
    };
    if c.int("keepdims", 1) == 0 { found.squeeze(axis) } else { Ok(found) }
}

fn scan(c: &Call<'_>, op: fn(&Tensor, i64) -> Result<Tensor>, identity: i32) -> Result<Tensor> {
    let (x, axis) = (c.x(0)?, c.number(1)?.ok_or_else(|| error!(Argument, "it has no axis"))?);
    let axis = ndkeel_core::resolve_axis(axis, x.rank())?;
    let turned = |x: Tensor| if c.flag("reverse") { x.flip(axis as i64) } else { Ok(x) };
    let shifted = padded(
        c,
        &turned(x.clone())?,
        axis,
        [i32::from(c.flag("exclusive")).into(), 0.into()],
        identity,
    )?;
    turned(cast(
        op(&shifted.narrow(axis as i64, 0, x.extent(axis as i64)?)?, axis as i64)?,
        x.dtype(),
    )?)
}

/// Each round doubles the stretch that an element has summed.
fn log_cum_sum_exp(c: &Call<'_>, x: Tensor) -> Result<Tensor> {
    let axis = c.axis(0, &x)?;
    let len = x.extent(axis as i64)?;
    (0..62).map(|round| 1i64 << round).take_while(|&it| it < len.bounds().1).try_fold(
        x,
        |x, shift| {
            let earlier = padded(c, &x, axis, [shift.into(), 0.into()], f64::NEG_INFINITY)?;
            x.logaddexp(earlier.narrow(axis as i64, 0, &len)?)
        },
    )
}

/// The standard asks for a logarithm near zero to full precision. So the greatest term, which is
/// one, stays out of the sum.
pub(super) fn log_softmax(x: &Tensor, axes: &[i64]) -> Result<Tensor> {
    if x.extents().product().is(0) {
        return Ok(x.clone());
    }
    let below = (wide(x.clone())? - wide(x.max(Keep(axes))?)?)?;
    let is_peak = below.equal(0)?;
    let ties = (is_peak.count_nonzero(Keep(axes))? - 1)?.astype(below.dtype())?;
    let others = (is_peak.select(0, below.exp()?)?.sum(Keep(axes))? + ties)?;
    cast((below - others.log1p()?)?, x.dtype())
}

/// Before opset 13, a line spans every axis from the given one on.
fn lines(c: &Call<'_>, op: impl Fn(&Tensor, i64) -> Result<Tensor>) -> Result<Tensor> {
    let (x, is_old) = (c.x(0)?, c.node.version < 13);
    let axis = c.axis(if is_old { 1 } else { -1 }, &x)?;
    match is_old && axis + 1 < x.rank() {
        true => op(&matrix(&x, axis)?, 1)?.reshape(x.extents()),
        false => op(&x, axis as i64),
    }
}

fn top_k(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let (x, axis) = (c.x(0)?, c.int("axis", -1));
    let k = c.number(1)?.unwrap_or(c.int("k", -1));
    ensure!(
        k >= 0 && c.assume.at_most(k, x.extent(axis)?)?,
        Argument,
        "{x:?} has no {k} best along axis {axis}"
    );
    let indices = match c.int("largest", 1) {
        0 => x.argsort(axis, false)?.narrow(axis, 0, k)?,
        _ => x.arg_top_k(k as usize, axis)?,
    };
    Ok(vec![x.take_along_axis(&indices, axis)?, indices])
}
