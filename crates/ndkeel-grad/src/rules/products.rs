//! The rules of `matmul` and `linear`.

use ndkeel::{Result, Tensor};

use super::{Call, Gradients};
use crate::shapes::as_matrix;

/// All axes but the last as one.
fn rows(x: &Tensor) -> Result<Tensor> {
    as_matrix(x, x.rank() - 1)
}

pub(super) fn matmul(call: &Call<'_>) -> Result<Gradients> {
    let (mut a, mut b, mut g) = (call.inputs[0].clone(), call.inputs[1].clone(), call.g.clone());
    let is_column = b.rank() == 1;
    if is_column {
        (b, g) = (b.expand_dims(-1)?, g.expand_dims(-1)?);
    }
    if a.rank() == 1 {
        (a, g) = (a.expand_dims(0)?, g.expand_dims(-2)?);
    }
    let of_right = || {
        // A matrix that the whole batch shares gets one long sum, not one matrix for each.
        let sums =
            if b.rank() == 2 { rows(&a)?.t()?.matmul(&rows(&g)?) } else { a.t()?.matmul(&g) };
        if is_column { sums?.squeeze(-1) } else { sums }
    };
    call.each([&|| g.matmul(&b.t()?), &of_right])
}

pub(super) fn linear(call: &Call<'_>, weight: &Tensor) -> Result<Gradients> {
    let (x, g) = (&call.inputs[0], call.g);
    let of_weight = || rows(g)?.t()?.matmul(&rows(x)?);
    call.each([&|| g.linear(&weight.t()?, None), &of_weight, &|| rows(g)?.sum(0)])
}
