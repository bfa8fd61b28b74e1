//! The typed methods of the ops that are neither elementwise nor views.

use ndkeel_core::{DType, Result, error};
use ndkeel_ops::{Args, ArgsBuf, Op};
use smallvec::SmallVec;

use super::arguments::{pairs, reduced};
use super::{Axes, Conv, Directed, Pair, Tensor, ops};
use crate::Operand;
use crate::creation::signed;
use crate::operand::{Input, Sealed};

ops! {
    /// The sum. Integers and bool widen to 64 bits.
    pub fn sum(&self, axes: impl Axes) -> Result<Tensor> {
        let args = reduced(axes);
        self.run(Op::SUM, &[self.this().input()], args.args())
    }

    /// Whether no element is zero.
    pub fn all(&self, axes: impl Axes) -> Result<Tensor> {
        let args = reduced(axes);
        self.run(Op::ALL, &[self.this().input()], args.args())
    }

    /// Whether any element is not zero.
    pub fn any(&self, axes: impl Axes) -> Result<Tensor> {
        let args = reduced(axes);
        self.run(Op::ANY, &[self.this().input()], args.args())
    }

    /// How many elements are not zero, as int64.
    pub fn count_nonzero(&self, axes: impl Axes) -> Result<Tensor> {
        let args = reduced(axes);
        self.run(Op::COUNT_NONZERO, &[self.this().input()], args.args())
    }

    /// The product. Integers widen to 64 bits.
    pub fn prod(&self, axes: impl Axes) -> Result<Tensor> {
        let args = reduced(axes);
        self.run(Op::PROD, &[self.this().input()], args.args())
    }

    /// The mean; float32 for integers.
    pub fn mean(&self, axes: impl Axes) -> Result<Tensor> {
        let args = reduced(axes);
        self.run(Op::MEAN, &[self.this().input()], args.args())
    }

    /// The greatest element, or NaN if there is one.
    pub fn max(&self, axes: impl Axes) -> Result<Tensor> {
        let args = reduced(axes);
        self.run(Op::MAX, &[self.this().input()], args.args())
    }

    /// The least element, or NaN if there is one.
    pub fn min(&self, axes: impl Axes) -> Result<Tensor> {
        let args = reduced(axes);
        self.run(Op::MIN, &[self.this().input()], args.args())
    }

    /// `log(sum(exp(x)))`, without overflow on the way.
    pub fn logsumexp(&self, axes: impl Axes) -> Result<Tensor> {
        let args = reduced(axes);
        self.run(Op::LOGSUMEXP, &[self.this().input()], args.args())
    }

    /// The position of the first maximum, as int64. NaN counts as one.
    pub fn argmax(&self, axes: impl Axes) -> Result<Tensor> {
        let args = reduced(axes);
        self.run(Op::ARGMAX, &[self.this().input()], args.args())
    }

    /// The position of the first minimum, as int64. NaN counts as one.
    pub fn argmin(&self, axes: impl Axes) -> Result<Tensor> {
        let args = reduced(axes);
        self.run(Op::ARGMIN, &[self.this().input()], args.args())
    }

    /// The variance, divided by the count less `correction`; float32 for integers.
    pub fn var(&self, axes: impl Axes, correction: f64) -> Result<Tensor> {
        let args = reduced(axes).real(correction);
        self.run(Op::VAR, &[self.this().input()], args.args())
    }

    /// The square root of `var`.
    pub fn std(&self, axes: impl Axes, correction: f64) -> Result<Tensor> {
        let args = reduced(axes).real(correction);
        self.run(Op::STD, &[self.this().input()], args.args())
    }

    /// The norm of order `ord`, which may be infinite.
    pub fn vector_norm(&self, axes: impl Axes, ord: f64) -> Result<Tensor> {
        let args = reduced(axes).real(ord);
        self.run(Op::VECTOR_NORM, &[self.this().input()], args.args())
    }

    /// The dot product along an axis.
    pub fn vecdot(&self, other: &Tensor, axis: i64) -> Result<Tensor> {
        let args = ArgsBuf::new().index(axis);
        self.run(Op::VECDOT, &[self.this().input(), other.input()], args.args())
    }

    /// The root of the sum of squared differences.
    pub fn euclidean_distance(&self, other: &Tensor, axis: i64) -> Result<Tensor> {
        let args = ArgsBuf::new().index(axis);
        self.run(Op::EUCLIDEAN_DISTANCE, &[self.this().input(), other.input()], args.args())
    }

    /// The sum of absolute differences.
    pub fn manhattan_distance(&self, other: &Tensor, axis: i64) -> Result<Tensor> {
        let args = ArgsBuf::new().index(axis);
        self.run(Op::MANHATTAN_DISTANCE, &[self.this().input(), other.input()], args.args())
    }

    /// The share of places that differ.
    pub fn hamming_distance(&self, other: &Tensor, axis: i64) -> Result<Tensor> {
        let args = ArgsBuf::new().index(axis);
        self.run(Op::HAMMING_DISTANCE, &[self.this().input(), other.input()], args.args())
    }

    /// The cosine of the angle between vectors, or 0 if either is zero.
    pub fn cosine_similarity(&self, other: &Tensor, axis: i64) -> Result<Tensor> {
        let args = ArgsBuf::new().index(axis);
        self.run(Op::COSINE_SIMILARITY, &[self.this().input(), other.input()], args.args())
    }

    /// One less the sum of minima over the sum of maxima, or 0 if that is zero.
    pub fn jaccard_distance(&self, other: &Tensor, axis: i64) -> Result<Tensor> {
        let args = ArgsBuf::new().index(axis);
        self.run(Op::JACCARD_DISTANCE, &[self.this().input(), other.input()], args.args())
    }

    /// Running sums. Integers widen to 64 bits.
    pub fn cumulative_sum(&self, axis: i64) -> Result<Tensor> {
        let args = ArgsBuf::new().index(axis);
        self.run(Op::CUMULATIVE_SUM, &[self.this().input()], args.args())
    }

    /// Running products. Integers widen to 64 bits.
    pub fn cumulative_prod(&self, axis: i64) -> Result<Tensor> {
        let args = ArgsBuf::new().index(axis);
        self.run(Op::CUMULATIVE_PROD, &[self.this().input()], args.args())
    }

    /// Exponentials, scaled to sum to one along an axis.
    pub fn softmax(&self, axis: i64) -> Result<Tensor> {
        let args = ArgsBuf::new().index(axis);
        self.run(Op::SOFTMAX, &[self.this().input()], args.args())
    }

    /// The logarithm of `softmax`.
    pub fn log_softmax(&self, axis: i64) -> Result<Tensor> {
        let args = ArgsBuf::new().index(axis);
        self.run(Op::LOG_SOFTMAX, &[self.this().input()], args.args())
    }

    /// Sorts an axis. It is stable in both directions, and ranks NaN above everything.
    pub fn sort(&self, axis: i64, descending: bool) -> Result<Tensor> {
        let args = ArgsBuf::new().index(axis).index(descending);
        self.run(Op::SORT, &[self.this().input()], args.args())
    }

    /// The positions that sort an axis, as int64.
    pub fn argsort(&self, axis: i64, descending: bool) -> Result<Tensor> {
        let args = ArgsBuf::new().index(axis).index(descending);
        self.run(Op::ARGSORT, &[self.this().input()], args.args())
    }

    /// The positions of the `k` greatest, greatest first, as int64.
    pub fn arg_top_k(&self, k: usize, axis: i64) -> Result<Tensor> {
        let args = ArgsBuf::new().index(signed(k)).index(axis);
        self.run(Op::ARG_TOP_K, &[self.this().input()], args.args())
    }

    /// The slices at int32, uint32 or int64 `indices`. Negative ones count from the end.
    pub fn take(&self, indices: &Tensor, axis: i64) -> Result<Tensor> {
        let args = ArgsBuf::new().index(axis);
        self.run(Op::TAKE, &[self.this().input(), indices.input()], args.args())
    }

    /// One element for each index, along an axis.
    pub fn take_along_axis(&self, indices: &Tensor, axis: i64) -> Result<Tensor> {
        let args = ArgsBuf::new().index(axis);
        self.run(Op::TAKE_ALONG_AXIS, &[self.this().input(), indices.input()], args.args())
    }

    /// This tensor with slice `i` of `values` added at `indices[i]`. Repeated indices all count.
    /// [In place](Tensor::in_place), it copies nothing.
    pub fn index_add(&self, indices: &Tensor, values: impl Operand, axis: i64) -> Result<Tensor> {
        let args = ArgsBuf::new().index(axis);
        let inputs = [self.this().input(), indices.input(), values.input()];
        self.run(Op::INDEX_ADD, &inputs, args.args())
    }

    /// This tensor with `values` put where `take_along_axis` would read. The last repeated index
    /// wins. [In place](Tensor::in_place), it copies nothing.
    pub fn put_along_axis(
        &self,
        indices: &Tensor,
        values: impl Operand,
        axis: i64,
    ) -> Result<Tensor> {
        let args = ArgsBuf::new().index(axis);
        let inputs = [self.this().input(), indices.input(), values.input()];
        self.run(Op::PUT_ALONG_AXIS, &inputs, args.args())
    }

    /// Zeroes what lies above diagonal `k`.
    pub fn tril(&self, k: i64) -> Result<Tensor> {
        let args = ArgsBuf::new().index(k);
        self.run(Op::TRIL, &[self.this().input()], args.args())
    }

    /// Zeroes what lies below diagonal `k`.
    pub fn triu(&self, k: i64) -> Result<Tensor> {
        let args = ArgsBuf::new().index(k);
        self.run(Op::TRIU, &[self.this().input()], args.args())
    }

    /// Surrounds with a value. `widths` has `[before, after]` for each axis.
    pub fn pad(&self, widths: &[[usize; 2]], value: impl Operand) -> Result<Tensor> {
        let args = ArgsBuf::new().int_array(bytemuck::cast_slice(widths));
        self.run(Op::PAD, &[self.this().input(), value.input()], args.args())
    }

    /// The matrix product. Leading axes broadcast, and a 1-d operand is a row or a column.
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        self.run(Op::MATMUL, &[self.this().input(), other.input()], Args::NONE)
    }

    /// `x @ weight.T + bias`. A float32 `x` also takes a half-precision weight and bias. The
    /// weight may be [quantised](Tensor::format).
    pub fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let inputs = optional([self.this().input(), weight.input()], bias);
        self.run(Op::LINEAR, &inputs, Args::NONE)
    }

    /// `(x - zero) @ (weight - weight_zero).T` of int8 or uint8, summed exactly in int32 and given as
    /// that or float32. `zero` is 0-d, and `weight_zero` is `[out]`.
    pub fn integer_linear(
        &self,
        weight: &Tensor,
        zero: &Tensor,
        weight_zero: &Tensor,
        dtype: DType,
    ) -> Result<Tensor> {
        let inputs = [self.this().input(), weight.input(), zero.input(), weight_zero.input()];
        self.run(Op::INTEGER_LINEAR, &inputs, ArgsBuf::new().index(dtype.code()).args())
    }

    /// Normalises the last axis to mean 0 and variance 1, then scales and shifts it.
    pub fn layer_norm(&self, weight: &Tensor, bias: &Tensor, eps: f64) -> Result<Tensor> {
        let args = ArgsBuf::new().real(eps);
        self.run(Op::LAYER_NORM, &[self.this().input(), weight.input(), bias.input()], args.args())
    }

    /// Divides the last axis by its root mean square, then scales it.
    pub fn rms_norm(&self, weight: &Tensor, eps: f64) -> Result<Tensor> {
        let args = ArgsBuf::new().real(eps);
        self.run(Op::RMS_NORM, &[self.this().input(), weight.input()], args.args())
    }

    /// Normalises axis 1 by given statistics, as in inference.
    pub fn batch_norm(
        &self,
        weight: &Tensor,
        bias: &Tensor,
        mean: &Tensor,
        var: &Tensor,
        eps: f64,
    ) -> Result<Tensor> {
        let args = ArgsBuf::new().real(eps);
        let inputs = [self.this().input(), weight.input(), bias.input(), mean.input(), var.input()];
        self.run(Op::BATCH_NORM, &inputs, args.args())
    }

    /// Attention over `[..., tokens, width]`, with this tensor as the query. True in a bool mask
    /// attends, and a float mask is added to the scores. `causal` lines the last query up with the
    /// last key. The default scale is `1 / sqrt(width)`.
    ///
    /// Key and value may have half precision under a float32 query. They may have fewer heads, along
    /// axis −3, each of which then serves as many neighbouring heads of the query.
    pub fn attention(
        &self,
        key: &Tensor,
        value: &Tensor,
        mask: Option<&Tensor>,
        causal: bool,
        scale: Option<f64>,
    ) -> Result<Tensor> {
        let args = scale.into_iter().fold(ArgsBuf::new().index(causal), ArgsBuf::real);
        let inputs = optional([self.this().input(), key.input(), value.input()], mask);
        self.run(Op::ATTENTION, &inputs, args.args())
    }

    /// Causal [`attention`](Tensor::attention) in which a query sees only `window` keys: the one
    /// that it is lined up with, and those before.
    pub fn sliding_attention(
        &self,
        key: &Tensor,
        value: &Tensor,
        mask: Option<&Tensor>,
        window: usize,
        scale: Option<f64>,
    ) -> Result<Tensor> {
        let args = ArgsBuf::new().index(true).index(signed(window));
        let inputs = optional([self.this().input(), key.input(), value.input()], mask);
        self.run(Op::ATTENTION, &inputs, scale.into_iter().fold(args, ArgsBuf::real).args())
    }

    /// The rotary position embedding. It pairs the last axis's halves, or its neighbours. `cos` and
    /// `sin` broadcast to this shape with the last axis halved.
    pub fn rope(&self, cos: &Tensor, sin: &Tensor, interleaved: bool) -> Result<Tensor> {
        let args = ArgsBuf::new().index(interleaved);
        self.run(Op::ROPE, &[self.this().input(), cos.input(), sin.input()], args.args())
    }

    /// Correlates `[n, c, h, w]` with filters `[out, c / groups, kh, kw]`.
    pub fn conv2d(&self, weight: &Tensor, bias: Option<&Tensor>, conv: Conv) -> Result<Tensor> {
        let args = conv.args();
        let inputs = optional([self.this().input(), weight.input()], bias);
        self.run(Op::CONV2D, &inputs, args.args())
    }

    /// The maximum of each window of `[n, c, h, w]`.
    pub fn max_pool2d(
        &self,
        kernel: impl Pair,
        stride: impl Pair,
        padding: impl Pair,
    ) -> Result<Tensor> {
        let args = pairs([kernel.pair(), stride.pair(), padding.pair()]);
        self.run(Op::MAX_POOL2D, &[self.this().input()], args.args())
    }

    /// The mean of each window of `[n, c, h, w]`. Padding counts in the divisor.
    pub fn avg_pool2d(
        &self,
        kernel: impl Pair,
        stride: impl Pair,
        padding: impl Pair,
    ) -> Result<Tensor> {
        let args = pairs([kernel.pair(), stride.pair(), padding.pair()]);
        self.run(Op::AVG_POOL2D, &[self.this().input()], args.args())
    }
}

impl Tensor {
    /// Joins tensors along an axis that they have.
    pub fn concat(tensors: &[impl AsRef<Self>], axis: i64) -> Result<Self> {
        Self::join(Op::CONCAT, tensors, axis)
    }

    /// Joins tensors along a new axis.
    pub fn stack(tensors: &[impl AsRef<Self>], axis: i64) -> Result<Self> {
        Self::join(Op::STACK, tensors, axis)
    }

    fn join(op: Op, tensors: &[impl AsRef<Self>], axis: i64) -> Result<Self> {
        let first = tensors.first().ok_or_else(|| error!(Argument, "{op}: there is no tensor"))?;
        let inputs: Vec<_> = tensors.iter().map(|tensor| tensor.as_ref().input()).collect();
        first.as_ref().run(op, &inputs, ArgsBuf::new().index(axis).args())
    }
}

fn optional<'a, const N: usize>(
    inputs: [Input<'a>; N],
    last: Option<&'a Tensor>,
) -> SmallVec<[Input<'a>; 4]> {
    inputs.into_iter().chain(last.map(Input::Tensor)).collect()
}
