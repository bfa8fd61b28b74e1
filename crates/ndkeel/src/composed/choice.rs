//! Ops that choose positions: of what is not zero, and at random.

use ndkeel_core::{DType, Result, ensure};

use super::steps::{converted, spliced};
use crate::{Tensor, recording};

impl Tensor {
    /// The indices `[count, rank]` of the elements that are not zero, in row-major order, as int64.
    /// Its size depends on the values, so it waits for them, and cannot be recorded.
    pub fn nonzero(&self) -> Result<Self> {
        recording::forbid("nonzero, whose size depends on values,")?;
        let (rt, shape) = (self.runtime(), self.shape());
        let is_set = converted(self.clone(), DType::Bool)?.reshape([self.len()])?;
        let count = is_set.count_nonzero(0)?.item::<i64>()? as usize;
        if count == 0 || shape.is_empty() {
            return rt.zeros([count, shape.len()], DType::I64);
        }
        // Each goes to its rank from one, and all the others to place zero.
        let places = is_set.select(is_set.astype(DType::I64)?.cumulative_sum(0)?, 0)?;
        let positions = rt.positions(0, self.len(), DType::I64)?;
        let flat = rt.zeros([count + 1], DType::I64)?.put_along_axis(&places, positions, 0)?;
        let row = |values: Vec<i64>| rt.tensor(&values, [shape.len()]);
        let strides = (1..=shape.len()).map(|n| shape[n..].iter().product::<usize>() as i64);
        let quotients = flat.at(1..)?.expand_dims(1)?.floor_divide(row(strides.collect())?)?;
        quotients.remainder(row(shape.iter().map(|&it| it as i64).collect())?)
    }

    /// Draws `samples` positions along the last axis, as int64, with chances in proportion to the
    /// values there. Those must not be negative, and without `replacement` as many must be above zero.
    pub fn multinomial(&self, samples: usize, replacement: bool) -> Result<Self> {
        ensure!(self.dtype().is_float() && self.rank() > 0, DType, "{self:?} holds no chances");
        // Of waits that are exponentially distributed, each is the shortest in proportion to its rate.
        let race = |rates: Self| {
            let uniform =
                self.runtime().random_uniform(rates.extents(), 0.0, 1.0, rates.dtype())?;
            rates / uniform.maximum(f32::MIN_POSITIVE)?.log()?.negative()?
        };
        let rates = converted(self.clone(), self.dtype().compute())?;
        if !replacement {
            return race(rates)?.arg_top_k(samples, -1);
        }
        let shape = spliced(self, self.rank() - 1, self.rank() - 1, &[samples.into()]);
        race(rates.expand_dims(-2)?.broadcast_to(shape)?)?.argmax(-1)
    }
}
