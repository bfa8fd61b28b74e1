//! Pools in one to three dimensions. What the 2-d kernels cannot take goes one axis at a time.

use ndkeel_core::{DType, Dims, Result, Scalar, ensure};

use super::sliding::{Axis, Sliding, evened, padded};
use super::steps::{spliced, total};
use crate::Tensor;

impl Tensor {
    /// The maximum of each window of `[n, c, ...]`, over one to three axes.
    #[doc(alias = "max_pool1d", alias = "max_pool3d")]
    pub fn max_pool(&self, kernel: &[usize], sliding: &Sliding) -> Result<Self> {
        pool(self, &sliding.axes(self, kernel)?, true)
    }

    /// Where [`max_pool`](Self::max_pool) finds each maximum: the first such position within its
    /// channel, in row-major order, as int64.
    pub fn max_pool_indices(&self, kernel: &[usize], sliding: &Sliding) -> Result<Self> {
        let (axes, plane) = (sliding.axes(self, kernel)?, spliced(self, 0, 2, &[]));
        let positions = self.runtime().positions(0, plane.product(), DType::I64)?;
        let (mut x, mut at) =
            (self.clone(), positions.reshape(plane)?.broadcast_to(self.extents())?);
        for (n, axis) in axes.iter().enumerate().rev() {
            let taps = |x, fill: Scalar| Self::stack(&axis.taps(x, n as i64 + 2, fill)?, 0);
            let (values, places) = (taps(&x, lowest(x.dtype()))?, taps(&at, (-1).into())?);
            x = values.max(0)?;
            // Padding ties with the lowest value, and must not win.
            let is_best = values.equal(&x)?.logical_or(values.not_equal(&values)?)?;
            let is_best = is_best.logical_and(places.greater_equal(0)?)?.astype(DType::I32)?;
            at = places.take_along_axis(&is_best.argmax(crate::Keep(0))?, 0)?.squeeze(0)?;
        }
        Ok(at)
    }

    /// The mean of each window of `[n, c, ...]`, over one to three axes. Padding counts in the
    /// divisor if `count_padding`; what hangs over its end never does.
    #[doc(alias = "avg_pool1d", alias = "avg_pool3d")]
    pub fn avg_pool(
        &self,
        kernel: &[usize],
        sliding: &Sliding,
        count_padding: bool,
    ) -> Result<Self> {
        let mut axes = sliding.axes(self, kernel)?;
        let means = pool(self, &axes, false)?;
        if axes.iter().all(|it| it.overhang == 0 && (count_padding || it.before + it.after == 0)) {
            return Ok(means);
        }
        let plane: Dims = spliced(self, 0, 2, &[1.into(), 1.into()]);
        let mut counted = self.runtime().ones(plane, self.dtype())?;
        for (n, axis) in (2..).zip(&mut axes).filter(|_| count_padding) {
            counted = padded(&counted, n, [axis.before, axis.after], 1)?;
            (axis.before, axis.after) = (0, 0);
        }
        means / pool(&counted, &axes, false)?
    }

    /// The norm of order `p` of each window of `[n, c, ...]`, over one to three axes.
    #[doc(hidden)]
    pub fn lp_pool(&self, kernel: &[usize], sliding: &Sliding, p: f64) -> Result<Self> {
        ensure!(p > 0.0, Argument, "the order must be above zero, not {p}");
        let axes = sliding.axes(self, kernel)?;
        let taps: f64 = axes.iter().map(|it| it.kernel as f64).product();
        (pool(&self.abs()?.pow(p)?, &axes, false)? * taps)?.pow(1.0 / p)
    }
}

fn lowest(dtype: DType) -> Scalar {
    match (dtype.is_float(), dtype.is_signed()) {
        (true, _) => f64::NEG_INFINITY.into(),
        (_, true) => (i64::MIN >> (64 - 8 * dtype.size())).into(),
        _ => 0.into(),
    }
}

/// The maxima, or else the means with all padding counted.
fn pool(x: &Tensor, axes: &[Axis], is_max: bool) -> Result<Tensor> {
    let has_kernel = x.dtype().is_float() && axes.iter().all(|it| it.dilation == 1);
    match *axes {
        [across] if has_kernel => {
            pool(&x.expand_dims(2)?, &[Axis::UNIT, across], is_max)?.squeeze(2)
        }
        [down, across] if has_kernel => {
            let (x, padding) =
                evened(x, [down, across], if is_max { f64::NEG_INFINITY } else { 0.0 })?;
            let (kernel, stride) = ([down.kernel, across.kernel], [down.stride, across.stride]);
            if is_max {
                x.max_pool2d(kernel, stride, padding)
            } else {
                x.avg_pool2d(kernel, stride, padding)
            }
        }
        _ => (2..).zip(axes).try_fold(x.clone(), |x, (n, axis)| {
            if is_max {
                let taps = axis.taps(&x, n, lowest(x.dtype()))?;
                return taps[1..].iter().try_fold(taps[0].copy()?, |most, tap| most.maximum(tap));
            }
            let wide = x.astype(x.dtype().compute())?;
            (total(axis.taps(&wide, n, 0)?.into_iter().map(Ok))? / axis.kernel)?.astype(x.dtype())
        }),
    }
}
