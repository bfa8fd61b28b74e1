//! The functions that only training has.

use ndkeel::{DType, Keep, Result, Tensor};
use ndkeel_core::ensure;

use crate::marks::{custom_gradient, stop_gradient};
use crate::rules::along_channels;
use crate::shapes::{as_matrix, cast, dims, widened};

/// Zeroes each element with chance `p`, and scales the others so that the mean stays.
pub fn dropout(x: &Tensor, p: f64) -> Result<Tensor> {
    ensure!((0.0..=1.0).contains(&p), Argument, "dropout: the chance {p} is not from 0 to 1");
    if p == 0.0 {
        return Ok(x.clone());
    }
    let kept = x.runtime().random_bernoulli(x.extents(), 1.0 - p, DType::Bool)?;
    kept.select((x * if p < 1.0 { 1.0 / (1.0 - p) } else { 0.0 })?, 0)
}

/// The mean cross-entropy of scores whose last axis is the classes. Half precision gives float32.
///
/// `targets` has a chance for each score, or else an integer class for each row. A row whose class is
/// negative counts for nothing. The gradient is one softmax, and keeps no other tensor of that size.
pub fn cross_entropy(scores: &Tensor, targets: &Tensor) -> Result<Tensor> {
    let (shape, is_soft) = (scores.extents(), targets.dtype().is_float());
    let rows = shape.len().checked_sub(1).map(|last| dims(&shape[..last]));
    let fits =
        rows.is_some_and(|rows| targets.extents() == if is_soft { shape.clone() } else { rows });
    ensure!(fits, Shape, "cross_entropy: {targets:?} are not the targets of {scores:?}");
    let (scores, last) = (as_matrix(&widened(scores)?, shape.len() - 1)?, shape.len() - 1);
    if is_soft {
        of_chances(&scores, &as_matrix(targets, last)?)
    } else {
        of_classes(&scores, targets)
    }
}

fn of_chances(scores: &Tensor, targets: &Tensor) -> Result<Tensor> {
    let (targets, rows) = (cast(targets, scores.dtype())?, scores.extent(0)?);
    // A class that cannot occur adds nothing, even with a score of minus infinity.
    let terms = || targets.equal(0)?.select(0, (scores.log_softmax(1)? * &targets)?);
    let forward = || terms()?.sum(..)?.negative()? / &rows;
    custom_gradient(&[scores, &targets], forward, |inputs, _, g| {
        let (scores, targets, share) = (&inputs[0], &inputs[1], (g / inputs[0].extent(0)?)?);
        let of_scores = (((scores.softmax(1)? * targets.sum(Keep(1))?)? - targets)? * &share)?;
        Ok(vec![of_scores, (scores.log_softmax(1)? * share.negative()?)?])
    })
}

fn of_classes(scores: &Tensor, targets: &Tensor) -> Result<Tensor> {
    ensure!(targets.dtype().is_integer(), DType, "cross_entropy: a class cannot be bool");
    let wide = if targets.dtype().is_signed() && targets.dtype().size() <= 4 {
        DType::I32
    } else {
        DType::I64
    };
    let classes = cast(targets, wide)?.reshape((scores.extent(0)?, 1))?;
    let (counts, classes) = (classes.greater_equal(0)?, classes.relu()?);
    let count = counts.astype(scores.dtype())?.sum(..)?.maximum(1)?;
    let losses = (scores.logsumexp(Keep(1))? - scores.take_along_axis(&classes, 1)?)?;
    let total = counts.select(losses, 0)?.sum(..)?;
    let divisor = count.clone();
    custom_gradient(
        &[scores],
        || total / divisor,
        move |inputs, _, g| {
            let chances = inputs[0].softmax(1)?;
            let less_one = (chances.take_along_axis(&classes, 1)? - 1)?;
            chances.in_place().put_along_axis(&classes, less_one, 1)?;
            Ok(vec![counts.select((chances * (g / &count)?)?, 0)?])
        },
    )
}

/// The means and variances that [`batch_norm`] keeps for inference.
#[derive(Clone, Debug)]
pub struct RunningStats {
    /// For [`Tensor::batch_norm`], as is the next.
    pub mean: Tensor,
    /// Unbiased.
    pub var: Tensor,
    /// The share of each batch's own statistics in them.
    pub momentum: f64,
}

impl RunningStats {
    /// Means of 0 and variances of 1 for each channel of a weight, with a momentum of 0.1.
    pub fn new(weight: &Tensor) -> Result<Self> {
        let (rt, shape, dtype) = (weight.runtime(), weight.extents(), weight.dtype().compute());
        Ok(Self { mean: rt.zeros(&shape, dtype)?, var: rt.ones(&shape, dtype)?, momentum: 0.1 })
    }
}

/// Batch norm as in training: it normalises axis 1 by the batch's own statistics, and moves any
/// running ones towards them.
pub fn batch_norm(
    x: &Tensor,
    weight: &Tensor,
    bias: &Tensor,
    running: Option<&RunningStats>,
    eps: f64,
) -> Result<Tensor> {
    ensure!(x.rank() >= 2, Shape, "batch_norm: {x:?} has no axis of channels");
    let (wide, shape) = (widened(x)?, x.extents());
    let (weight, bias) = (cast(weight, wide.dtype())?, cast(bias, wide.dtype())?);
    let lines = (shape[0].clone(), shape[1].clone(), dims(&shape[2..]).product());
    let (count, others) = (&lines.0 * &lines.2, [0].into_iter().chain(2..x.rank() as i64));
    ensure!(count.bounds().1 > 1, Shape, "batch_norm: {x:?} has too few values for a variance");
    let others: Vec<_> = others.collect();
    let (mean, var) = (wide.mean(&others[..])?, wide.var(&others[..], 0.0)?);
    if let Some(RunningStats { mean: old_mean, var: old_var, momentum }) = running {
        let count = x.runtime().full([], &count, wide.dtype())?;
        let unbiased = (&var * (&count / (&count - 1)?.maximum(1)?)?)?;
        for (old, new) in [(old_mean, &mean), (old_var, &unbiased)] {
            old.axpy(*momentum, (cast(&stop_gradient(new)?, old.dtype())? - old)?)?;
        }
    }
    let (own_mean, scale) = (mean.clone(), (&var + eps)?.rsqrt()?);
    let backward = move |inputs: &[Tensor], _: &Tensor, g: &Tensor| {
        let (x, spread) = (&inputs[0], |vector: &Tensor| along_channels(vector, &inputs[0]));
        let centred = (x - spread(&own_mean)?)?;
        let dots = g.reshape(lines.clone())?.vecdot(&centred.reshape(lines.clone())?, 2)?;
        let (of_weight, of_bias) = ((dots.sum(0)? * &scale)?, g.sum(&others[..])?);
        let (slope, level) = (((&of_weight * &scale)? / &count)?, (&of_bias / &count)?);
        let factor = spread(&(&inputs[1] * &scale)?)?;
        let of_x = (((g - spread(&level)?)? - (centred * spread(&slope)?)?)? * factor)?;
        Ok(vec![of_x, of_weight, of_bias])
    };
    let forward = || wide.batch_norm(&weight, &bias, &mean, &var, eps);
    cast(&custom_gradient(&[&wide, &weight, &bias], forward, backward)?, x.dtype())
}
