//! What a kernel has to do, with the job's arguments decoded and checked. Many ops share an action.

use ndkeel_core::BlockFormat;

use crate::aggregate::Aggregate;
use crate::formula::Formula;
use crate::random::Distribution;
use crate::{Composite, PairReduction, Reduction};

/// The work of one job. Axes count from the front. Unless a variant says otherwise, all operands
/// have one dtype, half precision is computed in float32, and indices are int32, uint32 or int64,
/// counted from the end when negative.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Action {
    /// A formula of inputs that broadcast to the output.
    Map(Formula),
    /// Input 1 where the bool input 0 is true, else input 2. All broadcast to the output.
    Select,
    /// The input, broadcast to the output and converted to its dtype.
    Cast,
    /// Several of the three above in one pass, with one output or more: a fused chain, or a formula
    /// of half precision and 0-d float32 inputs.
    Chain,
    /// `start + i · step` in wrapping 64-bit integers, converted to the 1-d output's dtype.
    Count {
        /// The first value.
        start: i64,
        /// The difference between neighbours.
        step: i64,
    },
    /// `start + i · step` in float64, converted to the 1-d output's dtype.
    Ramp {
        /// The first value.
        start: f64,
        /// The difference between neighbours.
        step: f64,
        /// The last value, exactly.
        last: f64,
    },
    /// Random numbers. There is no input.
    Random(Distribution),
    /// A reduction of the input. The output has the other axes, and may keep these with extent one.
    Reduce {
        /// Which one.
        kind: Reduction,
        /// Bit `k` is set when axis `k` is reduced.
        axes: u64,
    },
    /// A reduction of two inputs, broadcast together, along an axis that the output lacks.
    PairReduce {
        /// Which one.
        kind: PairReduction,
        /// The axis, in the broadcast shape.
        axis: usize,
    },
    /// Running sums or products. Integers widen to the output's 64 bits.
    Scan {
        /// Whether to multiply.
        product: bool,
        /// The axis.
        axis: usize,
    },
    /// A stable sort that ranks NaN above everything, of which the output holds the first entries.
    Sort {
        /// The axis. The output may be shorter along it than the input.
        axis: usize,
        /// Whether the largest come first. Equal entries keep their order either way.
        descending: bool,
        /// Whether the output holds int64 positions rather than values.
        positions: bool,
    },
    /// The inputs one after another along an axis of the output.
    Join {
        /// The axis.
        axis: usize,
        /// Whether the inputs lack that axis, and so fill one place along it each.
        stack: bool,
    },
    /// Input 0 at the indices in input 1, whose axes replace `axis`.
    Take {
        /// The axis of input 0.
        axis: usize,
    },
    /// `out[.., j, ..] = x[.., indices[.., j, ..], ..]`. The other axes of both inputs broadcast.
    TakeAlong {
        /// The axis.
        axis: usize,
    },
    /// `x[.., indices[.., j, ..], ..] = values[.., j, ..]`, in place. The values broadcast to the
    /// indices, and the last of repeated indices wins.
    PutAlong {
        /// The axis.
        axis: usize,
    },
    /// `x[.., indices[j], ..] += values[.., j, ..]`, in place and in order. The values broadcast.
    /// Half precision rounds once, after all the additions to an element.
    IndexAdd {
        /// The axis.
        axis: usize,
    },
    /// The input, broadcast to the output, where `low <= column - row <= high`; zero elsewhere.
    /// Both bounds lie between minus the number of rows and the number of columns.
    Band {
        /// The lowest diagonal kept.
        low: i64,
        /// The highest diagonal kept.
        high: i64,
    },
    /// Input 0 surrounded by the 0-d input 1. Integer array 0 has (before, after) for each axis.
    Pad,
    /// NumPy's matmul: leading axes broadcast, and a 1-d input is a row or a column.
    Matmul,
    /// `x @ weight.T + bias`. The bias is optional and 1-d. With a float32 `x`, both may have
    /// half precision, as may the weights of the norms.
    Linear,
    /// [`Linear`](Self::Linear) whose weight is uint8, with whole blocks in each row.
    QuantizedLinear(BlockFormat),
    /// `(x - x_zero) @ (weight - weight_zero).T` of int8 or uint8, summed in int32 and then converted.
    /// The first zero point is 0-d, and the second has one element for each row of the weight.
    IntegerLinear,
    /// Rounds each row to blocks, which are uint8.
    Quantize(BlockFormat),
    /// The weights in each row of blocks, as float32 or half precision.
    Dequantize(BlockFormat),
    /// Softmax, or its logarithm.
    Softmax {
        /// The axis.
        axis: usize,
        /// Whether to give the logarithm.
        log: bool,
    },
    /// Normalises the last axis. The inputs are `x`, and a 1-d weight and bias.
    LayerNorm {
        /// Added to the variance.
        eps: f64,
    },
    /// Divides the last axis by its root mean square. The inputs are `x` and a 1-d weight.
    RmsNorm {
        /// Added to the mean square.
        eps: f64,
    },
    /// A layer that is an elementwise program over views of its operands.
    Composite(Composite),
    /// The inputs are query, key and value, whose leading axes broadcast, and an optional mask that
    /// broadcasts to the scores: bool, or a float to add. A query that may attend to nothing gives
    /// zeros. Key and value may have half precision under a float32 query, and fewer heads along
    /// axis −3, each of which then serves as many neighbouring heads of the query.
    Attention {
        /// Whether query `i` of `m` sees only the first `n - m + i + 1` of `n` keys.
        causal: bool,
        /// If so, how many of the last of those it sees. It is at least one.
        window: Option<usize>,
        /// The factor on the scores.
        scale: f64,
    },
    /// Attention within each segment of the tokens. The inputs are query, key and value, with equally
    /// many tokens and leading axes that broadcast, and offsets as for
    /// [`SegmentReduce`](Self::SegmentReduce). A token that is in no segment gives zeros.
    SegmentAttention {
        /// Whether a token sees only itself and those before it.
        causal: bool,
        /// The factor on the scores.
        scale: f64,
    },
    /// A reduction of each segment `offsets[i]..offsets[i + 1]` of an axis of input 0. Input 1 has
    /// the int32 or int64 offsets, one more than the output has segments. The kernel checks them: one
    /// that is negative, past the axis's extent or below the one before is `IndexOutOfRange`.
    SegmentReduce {
        /// `Sum`, `Mean`, `Max` or `Min`, which for an empty segment give 0, NaN, −∞ and ∞.
        kind: Reduction,
        /// The axis.
        axis: usize,
    },
    /// The inputs are `x` as `[n, c, h, w]`, a weight as `[out, c / groups, kh, kw]` and an
    /// optional 1-d bias. With a float32 `x`, the weight may have half precision.
    Conv2d {
        /// Where the filter reads.
        window: Window,
        /// The number of groups of channels.
        groups: usize,
    },
    /// The maximum of each window of `[n, c, h, w]`. Padding is minus infinity.
    MaxPool2d(Window),
    /// The mean of each window of `[n, c, h, w]`. Padding is zero, and counts.
    AvgPool2d(Window),
    /// Steps of word2vec, which update two tables in place.
    Aggregate(Aggregate),
    /// A user's op, which only its helpers can run.
    Custom,
}

impl Action {
    /// Whether each element of the output comes from the same element of each input.
    #[inline]
    pub fn is_elementwise(self) -> bool {
        matches!(self, Self::Map(_) | Self::Select | Self::Cast | Self::Chain)
    }

    /// Whether it takes a stream of random numbers each time that it runs.
    #[inline]
    pub fn draws(self) -> bool {
        matches!(self, Self::Random(_) | Self::Aggregate(Aggregate { noise: Some(_), .. }))
    }
}

/// A sliding window over an image. Each setting is (down, across).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub(crate) kernel: [u32; 2],
    pub(crate) stride: [u32; 2],
    pub(crate) padding: [u32; 2],
    pub(crate) dilation: [u32; 2],
}

impl Window {
    /// The number of taps.
    pub fn kernel(self) -> [usize; 2] {
        self.kernel.map(|n| n as usize)
    }

    /// The distance between windows.
    pub fn stride(self) -> [usize; 2] {
        self.stride.map(|n| n as usize)
    }

    /// The margin on each side of the image.
    pub fn padding(self) -> [usize; 2] {
        self.padding.map(|n| n as usize)
    }

    /// The distance between taps.
    pub fn dilation(self) -> [usize; 2] {
        self.dilation.map(|n| n as usize)
    }
}
