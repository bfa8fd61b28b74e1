//! The rules of softmax and the norms.

use ndkeel::{Keep, Result, Tensor};

use super::{Call, Gradients};
use crate::shapes::{as_matrix, widened};

pub(super) fn softmax(call: &Call<'_>, axis: i64, log: bool) -> Result<Gradients> {
    let (y, g) = (widened(call.y)?, widened(call.g)?);
    call.each([&|| match log {
        true => &g - (y.exp()? * g.sum(Keep(axis))?)?,
        false => (&g - g.vecdot(&y, axis)?.expand_dims(axis)?)? * &y,
    }])
}

/// `layer_norm`, which `centres`, and `rms_norm`.
pub(super) fn last_axis(call: &Call<'_>, eps: f64, centres: bool) -> Result<Gradients> {
    let (x, weight, g) = (call.wide(0)?, call.wide(1)?, widened(call.g)?);
    let (width, last) = (x.extent(-1)?, x.rank() - 1);
    let mean_of = |a: &Tensor, b: &Tensor| a.vecdot(b, -1)?.expand_dims(-1)? / &width;
    let centred = if centres { (&x - x.mean(Keep(-1))?)? } else { x.clone() };
    let scale = (mean_of(&centred, &centred)? + eps)?.rsqrt()?;
    let normal = (centred * &scale)?;
    let of_x = || {
        let weighted = (&g * &weight)?;
        let (along, mean) = (mean_of(&weighted, &normal)?, weighted.mean(Keep(-1))?);
        let across = (weighted - (&normal * along)?)?;
        (if centres { (across - mean)? } else { across }) * &scale
    };
    let of_weight = || as_matrix(&g, last)?.vecdot(&as_matrix(&normal, last)?, 0);
    call.each([&of_x, &of_weight, &|| as_matrix(&g, last)?.sum(0)])
}

/// A vector with a place for each channel of `x`, made to broadcast along its axis 1.
pub(crate) fn along_channels(vector: &Tensor, x: &Tensor) -> Result<Tensor> {
    (2..x.rank()).try_fold(vector.clone(), |vector, _| vector.expand_dims(-1))
}

pub(super) fn batch(call: &Call<'_>, eps: f64) -> Result<Gradients> {
    call.composed(|inputs| {
        let (x, of) = (&inputs[0], |n: usize| along_channels(&inputs[n], &inputs[0]));
        ((x - of(3)?)? * (of(1)? * (of(4)? + eps)?.rsqrt()?)?)? + of(2)?
    })
}
