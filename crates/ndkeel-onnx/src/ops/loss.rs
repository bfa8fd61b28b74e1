//! The losses of classification.

use ndkeel::Tensor;
use ndkeel_core::Result;

use super::operator::{Operator, many, one};
use super::steps::{cast, wide};
use crate::call::Call;

const LOSS: &str = "i:ignore_index s:reduction=none|sum|mean";

pub(super) static ALL: &[Operator] = &[
    one("NegativeLogLikelihoodLoss", LOSS, |c| loss(c, &wide(c.x(0)?)?)),
    many("SoftmaxCrossEntropyLoss", LOSS, |c| {
        let logs = super::reduce::log_softmax(&wide(c.x(0)?)?, &[1])?;
        Ok(vec![loss(c, &logs)?, cast(logs, c.value(0).dtype()?)?])
    }),
];

fn loss(c: &Call<'_>, logs: &Tensor) -> Result<Tensor> {
    let targets = c.x(1)?;
    let counts = match c.list("ignore_index") {
        Some(ignored) => targets.not_equal(ignored[0])?,
        None => targets.equal(&targets)?,
    };
    let targets = counts.select(targets, 0)?;
    let weights = match c.optional(2)? {
        Some(weights) => counts.select(wide(weights)?.take(&targets, 0)?, 0)?,
        None => counts.astype(logs.dtype())?,
    };
    let picked = logs.take_along_axis(&targets.expand_dims(1)?, 1)?.squeeze(1)?;
    let each = (counts.select(picked.negative()?, 0)? * &weights)?;
    let reduced = match c.text("reduction", "mean") {
        "none" => each,
        "sum" => each.sum(..)?,
        _ => (each.sum(..)? / weights.sum(..)?)?,
    };
    cast(reduced, c.value(0).dtype()?)
}
