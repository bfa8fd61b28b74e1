//! The table of the ops that are not formulas: family, stable number, name, dtypes, shape rule and
//! parameters. The elementwise ones are in `formula/table.rs`.

use ndkeel_core::{DType, DTypeSet, Dim};

use crate::Kind::{Bound, Fixed, Flag, Int, Ints, Number, Operand, Real, Tensor, Tensors, Values};
use crate::rules::{
    Counts, Rule, aggregate, creation, elementwise, layers, moves, reduce, segments, views,
};
use crate::{Family, Kind, Literal as L, Op, Param};

/// All that is known about one built-in op.
pub(crate) struct Entry {
    pub(crate) op: Op,
    pub(crate) name: &'static str,
    pub(crate) summary: &'static str,
    pub(crate) dtypes: DTypeSet,
    pub(crate) params: &'static [Param],
    pub(crate) counts: Counts,
    /// The one rule, for plain extents and for symbolic ones.
    pub(crate) rule: (Rule<usize>, Rule<Dim>),
}

macro_rules! catalogue {
    ($(
        #[doc = $doc:literal]
        $family:ident $number:literal $constant:ident $name:literal:
        $dtypes:expr, $rule:path, $params:expr;
    )*) => {
        impl Op {
            $(#[doc = $doc] pub const $constant: Self = Self::new(Family::$family, $number);)*
        }

        pub(crate) static ENTRIES: &[Entry] = &[$(Entry {
            op: Op::$constant,
            name: $name,
            summary: $doc,
            dtypes: $dtypes,
            params: &$params,
            counts: Counts::of(&$params),
            rule: ($rule, $rule),
        }),*];

        pub(crate) fn find(op: Op) -> Option<&'static Entry> {
            #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
            enum Row { $($constant),* }
            match op {
                $(Op::$constant => Some(&ENTRIES[Row::$constant as usize]),)*
                _ => None,
            }
        }
    };
}

const fn param(name: &'static str, kind: Kind) -> Param {
    Param::new(name, kind)
}

const ANY: DTypeSet = DTypeSet::ANY;
const BOOL: DTypeSet = DTypeSet::BOOL;
const FLOATS: DTypeSet = DTypeSet::FLOATS;
const FLOAT32: DTypeSet = DTypeSet::of(&[DType::F32]);
const INTEGERS: DTypeSet = DTypeSet::INTEGERS;
const NUMBERS: DTypeSet = DTypeSet::NUMBERS;
const MULTIPLIED: DTypeSet = FLOATS.union(DTypeSet::of(&[DType::I32, DType::I64]));

const X: Param = param("x", Tensor);
const X1: Param = param("x1", Tensor);
const X2: Param = param("x2", Tensor);
const WEIGHT: Param = param("weight", Tensor);
const SHAPE: Param = param("shape", Kind::Shape);
const DTYPE: Param = param("dtype", Kind::DType).or(L::Name("float32"));
const AXES: Param = param("axis", Ints).or(L::None);
const LAST_AXIS: Param = param("axis", Int).or(L::Int(-1));
const KEEPDIMS: Param = param("keepdims", Flag).or(L::Bool(false));
const EPS: Param = param("eps", Real).or(L::Real(1e-5));

const OFFSETS: Param = param("offsets", Tensor);
const SEGMENTS: [Param; 3] = [X, OFFSETS, param("axis", Int).or(L::Int(0))];

const INPUTS: Param = param("inputs", Tensor);
const OUTPUTS: Param = param("outputs", Tensor);
const WORDS: Param = param("words", Tensor);
const TARGETS: Param = param("targets", Tensor);
const PATHS: Param = param("paths", Tensor);
const NOISE: Param = param("noise", Tensor);
const ALPHA: Param = param("alpha", Operand);
const NEGATIVES: Param = param("negative", Int).or(L::Int(5));
const INFER: Param = param("infer", Flag).or(L::Bool(false));
const RELAXED: Param = param("relaxed", Flag).or(L::Bool(false));
#[rustfmt::skip]
const SENTENCES: [Param; 12] = [
    INPUTS, OUTPUTS, WORDS, PATHS, NOISE, ALPHA, param("lengths", Ints).or(L::None),
    param("window", Int).or(L::Int(5)), NEGATIVES, param("shrink", Flag).or(L::Bool(true)),
    INFER, RELAXED,
];

catalogue! {
    /// A tensor from nested lists of numbers.
    Creation 0 ASARRAY "asarray": ANY, creation::asarray, [param("values", Values), DTYPE];
    /// A tensor of zeros.
    Creation 1 ZEROS "zeros": ANY, creation::full,
        [SHAPE, DTYPE, param("value", Fixed).or(L::Int(0))];
    /// A tensor of ones.
    Creation 2 ONES "ones": ANY, creation::full,
        [SHAPE, DTYPE, param("value", Fixed).or(L::Int(1))];
    /// A tensor of one value.
    Creation 3 FULL "full": ANY, creation::full, [SHAPE, param("fill_value", Operand), DTYPE];
    /// The identity matrix.
    Creation 4 EYE "eye": NUMBERS, creation::eye,
        [param("n", Int), DTYPE, param("value", Fixed).or(L::Int(1))];
    /// From `start` in steps, up to but without `stop`.
    Creation 5 ARANGE "arange": NUMBERS, creation::arange,
        [param("start", Number), param("stop", Number), param("step", Number).or(L::Int(1)),
         DTYPE];
    /// `num` evenly spaced values, with both ends.
    Creation 6 LINSPACE "linspace": FLOATS, creation::linspace,
        [param("start", Real), param("stop", Real), param("num", Int), DTYPE];

    /// Another shape, in which −1 is the rest. It copies only where strides cannot express it.
    View 0 RESHAPE "reshape": ANY, views::no_job, [X, param("shape", Ints)];
    /// The axes in another order.
    View 1 PERMUTE_DIMS "permute_dims": ANY, views::no_job, [X, param("axes", Ints)];
    /// Swaps the last two axes.
    View 2 MATRIX_TRANSPOSE "matrix_transpose": ANY, views::no_job, [X];
    /// Reverses axes.
    View 3 FLIP "flip": ANY, views::no_job, [X, AXES];
    /// Repeats along new leading axes, and along axes of extent one.
    View 4 BROADCAST_TO "broadcast_to": ANY, views::no_job, [X, SHAPE];
    /// Inserts an axis of extent one.
    View 5 EXPAND_DIMS "expand_dims": ANY, views::no_job, [X, param("axis", Int)];
    /// Removes axes of extent one.
    View 6 SQUEEZE "squeeze": ANY, views::no_job, [X, param("axis", Ints).or(L::None)];
    /// Python's `start:stop:step` along one axis.
    View 7 SLICE "slice": ANY, views::no_job,
        [X, param("axis", Int), param("start", Bound).or(L::None),
         param("stop", Bound).or(L::None), param("step", Int).or(L::Int(1))];
    /// `length` elements from `start` along one axis. They must fit.
    View 8 NARROW "narrow": ANY, views::no_job,
        [X, param("axis", Int), param("start", Int), param("length", Int)];

    /// `x1` where the condition is true, else `x2`.
    Ternary 0 WHERE "where": BOOL, elementwise::select,
        [param("condition", Tensor), param("x1", Operand), param("x2", Operand)];

    /// Converts. Floats truncate and saturate to integers, with NaN giving 0; integers wrap.
    Cast 0 ASTYPE "astype": ANY, elementwise::astype, [X, param("dtype", Kind::DType)];
    /// The same values in memory of their own.
    Cast 1 COPY "copy": ANY, elementwise::copy, [param("x", Operand)];

    /// The sum. Integers and bool widen to 64 bits.
    Reduce 0 SUM "sum": ANY, reduce::reduce, [X, AXES, KEEPDIMS];
    /// Whether no element is zero.
    Reduce 1 ALL "all": ANY, reduce::reduce, [X, AXES, KEEPDIMS];
    /// Whether any element is not zero.
    Reduce 2 ANY "any": ANY, reduce::reduce, [X, AXES, KEEPDIMS];
    /// How many elements are not zero, as int64.
    Reduce 3 COUNT_NONZERO "count_nonzero": ANY, reduce::reduce, [X, AXES, KEEPDIMS];
    /// The product. Integers widen to 64 bits.
    Reduce 4 PROD "prod": NUMBERS, reduce::reduce, [X, AXES, KEEPDIMS];
    /// The mean; float32 for integers.
    Reduce 5 MEAN "mean": NUMBERS, reduce::reduce, [X, AXES, KEEPDIMS];
    /// The greatest element, or NaN if there is one.
    Reduce 6 MAX "max": NUMBERS, reduce::reduce, [X, AXES, KEEPDIMS];
    /// The least element, or NaN if there is one.
    Reduce 7 MIN "min": NUMBERS, reduce::reduce, [X, AXES, KEEPDIMS];
    /// The variance, divided by the count less `correction`; float32 for integers.
    Reduce 8 VAR "var": NUMBERS, reduce::reduce,
        [X, AXES, KEEPDIMS, param("correction", Real).or(L::Int(0))];
    /// The square root of `var`.
    Reduce 9 STD "std": NUMBERS, reduce::reduce,
        [X, AXES, KEEPDIMS, param("correction", Real).or(L::Int(0))];
    /// `log(sum(exp(x)))`, without overflow on the way.
    Reduce 10 LOGSUMEXP "logsumexp": FLOATS, reduce::reduce, [X, AXES, KEEPDIMS];
    /// The norm of order `ord`, which may be `inf`.
    Reduce 11 VECTOR_NORM "vector_norm": FLOATS, reduce::reduce,
        [X, AXES, KEEPDIMS, param("ord", Real).or(L::Int(2))];

    /// The position of the first maximum, as int64. NaN counts as one.
    IndexReduce 0 ARGMAX "argmax": NUMBERS, reduce::reduce, [X, AXES, KEEPDIMS];
    /// The position of the first minimum, as int64. NaN counts as one.
    IndexReduce 1 ARGMIN "argmin": NUMBERS, reduce::reduce, [X, AXES, KEEPDIMS];

    /// The dot product along an axis.
    PairReduce 0 VECDOT "vecdot": FLOATS, reduce::pair, [X1, X2, LAST_AXIS];
    /// The root of the sum of squared differences.
    PairReduce 1 EUCLIDEAN_DISTANCE "euclidean_distance": FLOATS, reduce::pair,
        [X1, X2, LAST_AXIS];
    /// The sum of absolute differences.
    PairReduce 2 MANHATTAN_DISTANCE "manhattan_distance": FLOATS, reduce::pair,
        [X1, X2, LAST_AXIS];
    /// The share of places that differ.
    PairReduce 3 HAMMING_DISTANCE "hamming_distance": FLOATS, reduce::pair, [X1, X2, LAST_AXIS];
    /// The cosine of the angle between vectors, or 0 if either is zero.
    PairReduce 4 COSINE_SIMILARITY "cosine_similarity": FLOATS, reduce::pair, [X1, X2, LAST_AXIS];
    /// One less the sum of minima over the sum of maxima, or 0 if that is zero.
    PairReduce 5 JACCARD_DISTANCE "jaccard_distance": FLOATS, reduce::pair, [X1, X2, LAST_AXIS];

    /// Running sums. Integers widen to 64 bits.
    Scan 0 CUMULATIVE_SUM "cumulative_sum": NUMBERS, reduce::scan, [X, param("axis", Int)];
    /// Running products. Integers widen to 64 bits.
    Scan 1 CUMULATIVE_PROD "cumulative_prod": NUMBERS, reduce::scan, [X, param("axis", Int)];

    /// The positions that sort an axis, as int64.
    Sort 0 ARGSORT "argsort": NUMBERS, reduce::sort,
        [X, LAST_AXIS, param("descending", Flag).or(L::Bool(false))];
    /// Sorts an axis. It is stable in both directions, and ranks NaN above everything.
    Sort 1 SORT "sort": NUMBERS, reduce::sort,
        [X, LAST_AXIS, param("descending", Flag).or(L::Bool(false))];
    /// The positions of the `k` greatest, greatest first, as int64.
    Sort 2 ARG_TOP_K "arg_top_k": NUMBERS, reduce::top_k, [X, param("k", Int), LAST_AXIS];

    /// Joins tensors along an axis that they have.
    Join 0 CONCAT "concat": ANY, moves::join,
        [param("arrays", Tensors), param("axis", Int).or(L::Int(0))];
    /// Joins tensors along a new axis.
    Join 1 STACK "stack": ANY, moves::join,
        [param("arrays", Tensors), param("axis", Int).or(L::Int(0))];

    /// The slices at int32 or int64 `indices`. Negative ones count from the end.
    Index 0 TAKE "take": ANY, moves::take, [X, param("indices", Tensor), param("axis", Int)];
    /// One element for each index, along an axis.
    Index 1 TAKE_ALONG_AXIS "take_along_axis": ANY, moves::take_along,
        [X, param("indices", Tensor), LAST_AXIS];
    /// `x` with slice `i` of `values` added at `indices[i]`. Repeated indices all count.
    Index 2 INDEX_ADD "index_add": NUMBERS, moves::index_add,
        [X, param("indices", Tensor), param("values", Operand), param("axis", Int)];
    /// `x` with `values` put where `take_along_axis` would read. The last repeated index wins.
    Index 3 PUT_ALONG_AXIS "put_along_axis": ANY, moves::put_along,
        [X, param("indices", Tensor), param("values", Operand), LAST_AXIS];

    /// Zeroes what lies above diagonal `k`.
    Triangle 0 TRIL "tril": ANY, moves::triangle, [X, param("k", Int).or(L::Int(0))];
    /// Zeroes what lies below diagonal `k`.
    Triangle 1 TRIU "triu": ANY, moves::triangle, [X, param("k", Int).or(L::Int(0))];

    /// Surrounds with a value. `widths` has `[before, after]` for each axis.
    Pad 0 PAD "pad": ANY, moves::pad,
        [X, param("widths", Ints), param("value", Operand).or(L::Int(0))];

    /// The matrix product. Leading axes broadcast, and a 1-d operand is a row or a column.
    Matmul 0 MATMUL "matmul": MULTIPLIED, layers::matmul, [X1, X2];

    /// `x @ weight.T + bias`. A float32 `x` also takes a half-precision weight.
    Layer 0 LINEAR "linear": FLOATS, layers::linear,
        [X, WEIGHT, param("bias", Tensor).or(L::None)];
    /// Normalises the last axis to mean 0 and variance 1, then scales and shifts it.
    Layer 1 LAYER_NORM "layer_norm": FLOATS, layers::norm, [X, WEIGHT, param("bias", Tensor), EPS];
    /// Divides the last axis by its root mean square, then scales it.
    Layer 2 RMS_NORM "rms_norm": FLOATS, layers::norm, [X, WEIGHT, EPS];
    /// Normalises axis 1 by given statistics, as in inference.
    Layer 3 BATCH_NORM "batch_norm": FLOATS, layers::norm,
        [X, WEIGHT, param("bias", Tensor), param("mean", Tensor), param("var", Tensor), EPS];
    /// Attention over `[..., tokens, width]`. True in the mask attends; `causal` aligns the last tokens.
    Layer 4 ATTENTION "attention": FLOATS, layers::attention,
        [param("query", Tensor), param("key", Tensor), param("value", Tensor),
         param("mask", Tensor).or(L::None), param("causal", Flag).or(L::Bool(false)),
         param("scale", Real).or(L::None)];
    /// Correlates `[n, c, h, w]` with filters `[out, c / groups, kh, kw]`.
    Layer 5 CONV2D "conv2d": FLOATS, layers::conv2d,
        [X, WEIGHT, param("bias", Tensor).or(L::None), param("stride", Ints).or(L::Int(1)),
         param("padding", Ints).or(L::Int(0)), param("dilation", Ints).or(L::Int(1)),
         param("groups", Int).or(L::Int(1))];
    /// The maximum of each window of `[n, c, h, w]`.
    Layer 6 MAX_POOL2D "max_pool2d": FLOATS, layers::pool2d,
        [X, param("kernel", Ints), param("stride", Ints), param("padding", Ints).or(L::Int(0))];
    /// The mean of each window of `[n, c, h, w]`. Padding counts in the divisor.
    Layer 7 AVG_POOL2D "avg_pool2d": FLOATS, layers::pool2d,
        [X, param("kernel", Ints), param("stride", Ints), param("padding", Ints).or(L::Int(0))];
    /// The rotary position embedding. It pairs the last axis's halves, or its neighbours.
    Layer 8 ROPE "rope": FLOATS, layers::rope,
        [X, param("cos", Tensor), param("sin", Tensor),
         param("interleaved", Flag).or(L::Bool(false))];

    /// The logarithm of `softmax`.
    Softmax 0 LOG_SOFTMAX "log_softmax": FLOATS, layers::softmax, [X, LAST_AXIS];
    /// Exponentials, scaled to sum to one along an axis.
    Softmax 1 SOFTMAX "softmax": FLOATS, layers::softmax, [X, LAST_AXIS];

    /// Uniform numbers from `low` up to but without `high`.
    Random 0 RANDOM_UNIFORM "random_uniform": FLOATS, creation::uniform,
        [SHAPE, param("low", Real).or(L::Int(0)), param("high", Real).or(L::Int(1)), DTYPE];
    /// Normally distributed numbers.
    Random 1 RANDOM_NORMAL "random_normal": FLOATS, creation::normal,
        [SHAPE, param("mean", Real).or(L::Int(0)), param("std", Real).or(L::Int(1)), DTYPE];
    /// Uniform integers from `low` up to but without `high`.
    Random 2 RANDOM_INTEGERS "random_integers": INTEGERS, creation::integers,
        [SHAPE, param("low", Int), param("high", Int), param("dtype", Kind::DType).or(L::Name("int64"))];
    /// True, or 1, with chance `p`.
    Random 3 RANDOM_BERNOULLI "random_bernoulli": ANY, creation::bernoulli,
        [SHAPE, param("p", Real), param("dtype", Kind::DType).or(L::Name("bool"))];

    /// Trains each word's vector to predict its target along a tree. It updates both tables in place.
    Aggregate 0 HIERARCHIC_SOFTMAX "hierarchic_softmax": FLOAT32, aggregate::word2vec,
        [INPUTS, OUTPUTS, WORDS, TARGETS, PATHS, ALPHA, INFER, RELAXED];
    /// Trains each word's vector to tell its target from noise. It updates both tables in place.
    Aggregate 1 NEGATIVE_SAMPLING "negative_sampling": FLOAT32, aggregate::word2vec,
        [INPUTS, OUTPUTS, WORDS, TARGETS, NOISE, ALPHA, NEGATIVES, INFER, RELAXED];
    /// Trains each neighbour of each word to predict it. It updates both tables in place.
    Aggregate 2 SKIP_GRAM "skip_gram": FLOAT32, aggregate::word2vec, SENTENCES;
    /// Trains the mean of each word's neighbours to predict it. It updates both tables in place.
    Aggregate 3 CBOW "cbow": FLOAT32, aggregate::word2vec, SENTENCES;

    /// The sum of each segment `offsets[i]..offsets[i + 1]` of an axis; 0 if it is empty.
    Segment 0 SEGMENT_SUM "segment_sum": FLOATS, segments::reduce, SEGMENTS;
    /// The mean of each segment; NaN if it is empty.
    Segment 1 SEGMENT_MEAN "segment_mean": FLOATS, segments::reduce, SEGMENTS;
    /// The greatest element of each segment, or NaN if there is one; −∞ if it is empty.
    Segment 2 SEGMENT_MAX "segment_max": FLOATS, segments::reduce, SEGMENTS;
    /// The least element of each segment, or NaN if there is one; ∞ if it is empty.
    Segment 3 SEGMENT_MIN "segment_min": FLOATS, segments::reduce, SEGMENTS;
    /// Attention over `[..., tokens, width]` within each segment of the tokens. A token in none gives zeros.
    Segment 4 SEGMENT_ATTENTION "segment_attention": FLOATS, segments::attention,
        [param("query", Tensor), param("key", Tensor), param("value", Tensor), OFFSETS,
         param("causal", Flag).or(L::Bool(false)), param("scale", Real).or(L::None)];
}
