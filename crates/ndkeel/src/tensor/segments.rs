//! The methods of the ops over a ragged batch, whose segments lie end to end along one axis.

use ndkeel_core::Result;
use ndkeel_ops::{ArgsBuf, Op};

use super::{Directed, Tensor, ops};
use crate::operand::Sealed;

ops! {
    /// The sum of each segment `offsets[i]..offsets[i + 1]` of an axis; 0 if it is empty.
    ///
    /// `offsets` is int32 or int64, and is read when the job runs, so one plan serves any lengths.
    /// An offset that decreases or leaves the axis is an `IndexOutOfRange` error.
    ///
    /// ```
    /// let rt = ndkeel::Runtime::cpu()?;
    /// let x = rt.tensor(&[1.0f32, 2.0, 3.0, 4.0], [4])?;
    /// let sums = x.segment_sum(&rt.tensor(&[0, 1, 1, 4], [4])?, 0)?;
    /// assert_eq!(sums.to_vec::<f32>()?, [1.0, 0.0, 9.0]);
    /// # Ok::<(), ndkeel::Error>(())
    /// ```
    pub fn segment_sum(&self, offsets: &Tensor, axis: i64) -> Result<Tensor> {
        let args = ArgsBuf::new().index(axis);
        self.run(Op::SEGMENT_SUM, &[self.this().input(), offsets.input()], args.args())
    }

    /// The mean of each [segment](Tensor::segment_sum); NaN if it is empty.
    pub fn segment_mean(&self, offsets: &Tensor, axis: i64) -> Result<Tensor> {
        let args = ArgsBuf::new().index(axis);
        self.run(Op::SEGMENT_MEAN, &[self.this().input(), offsets.input()], args.args())
    }

    /// The greatest element of each [segment](Tensor::segment_sum), or NaN if there is one; −∞ if
    /// it is empty.
    pub fn segment_max(&self, offsets: &Tensor, axis: i64) -> Result<Tensor> {
        let args = ArgsBuf::new().index(axis);
        self.run(Op::SEGMENT_MAX, &[self.this().input(), offsets.input()], args.args())
    }

    /// The least element of each [segment](Tensor::segment_sum), or NaN if there is one; ∞ if it is
    /// empty.
    pub fn segment_min(&self, offsets: &Tensor, axis: i64) -> Result<Tensor> {
        let args = ArgsBuf::new().index(axis);
        self.run(Op::SEGMENT_MIN, &[self.this().input(), offsets.input()], args.args())
    }

    /// [Attention](Tensor::attention) over `[..., tokens, width]`, with this tensor as the query, in
    /// which each token sees only its own [segment](Tensor::segment_sum). A token that is in no
    /// segment gives zeros. The default scale is `1 / sqrt(width)`.
    pub fn segment_attention(
        &self,
        key: &Tensor,
        value: &Tensor,
        offsets: &Tensor,
        causal: bool,
        scale: Option<f64>,
    ) -> Result<Tensor> {
        let args = scale.into_iter().fold(ArgsBuf::new().index(causal), ArgsBuf::real);
        let inputs = [self.this().input(), key.input(), value.input(), offsets.input()];
        self.run(Op::SEGMENT_ATTENTION, &inputs, args.args())
    }
}
