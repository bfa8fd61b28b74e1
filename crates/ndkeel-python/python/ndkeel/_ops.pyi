# Generated from the catalogue: cargo xtask python --write-stubs

from collections.abc import Sequence
from typing import Any

from ._dtypes import DeviceLike, DTypeLike
from ._native import Array

def matrix_transpose(x: Array) -> Array:
    """Swaps the last two axes."""

def slice(x: Array, axis: int, start: int | None = None, stop: int | None = None, step: int = 1) -> Array:
    """Python's `start:stop:step` along one axis."""

def narrow(x: Array, axis: int, start: int, length: int) -> Array:
    """`length` elements from `start` along one axis. They must fit."""

def abs(x: Array | float, /) -> Array:
    """The absolute value."""

def negative(x: Array | float, /) -> Array:
    """`-x`."""

def square(x: Array | float, /) -> Array:
    """`x · x`."""

def relu(x: Array | float, /) -> Array:
    """`max(x, 0)`."""

def reciprocal(x: Array | float, /) -> Array:
    """`1 / x`."""

def sqrt(x: Array | float, /) -> Array:
    """The square root."""

def rsqrt(x: Array | float, /) -> Array:
    """`1 / sqrt(x)`."""

def exp(x: Array | float, /) -> Array:
    """`e` to the power `x`."""

def expm1(x: Array | float, /) -> Array:
    """`exp(x) − 1`, accurate near zero."""

def log(x: Array | float, /) -> Array:
    """The natural logarithm."""

def log1p(x: Array | float, /) -> Array:
    """`log(1 + x)`, accurate near zero."""

def log2(x: Array | float, /) -> Array:
    """The logarithm to base 2."""

def log10(x: Array | float, /) -> Array:
    """The logarithm to base 10."""

def sin(x: Array | float, /) -> Array:
    """The sine."""

def cos(x: Array | float, /) -> Array:
    """The cosine."""

def tan(x: Array | float, /) -> Array:
    """The tangent."""

def asin(x: Array | float, /) -> Array:
    """The inverse sine."""

def acos(x: Array | float, /) -> Array:
    """The inverse cosine."""

def atan(x: Array | float, /) -> Array:
    """The inverse tangent."""

def sinh(x: Array | float, /) -> Array:
    """The hyperbolic sine."""

def cosh(x: Array | float, /) -> Array:
    """The hyperbolic cosine."""

def tanh(x: Array | float, /) -> Array:
    """The hyperbolic tangent."""

def asinh(x: Array | float, /) -> Array:
    """The inverse hyperbolic sine."""

def acosh(x: Array | float, /) -> Array:
    """The inverse hyperbolic cosine."""

def atanh(x: Array | float, /) -> Array:
    """The inverse hyperbolic tangent."""

def erf(x: Array | float, /) -> Array:
    """The error function."""

def erfc(x: Array | float, /) -> Array:
    """`1 − erf(x)`, accurate for large `x`."""

def floor(x: Array | float, /) -> Array:
    """Rounds down."""

def ceil(x: Array | float, /) -> Array:
    """Rounds up."""

def round(x: Array | float, /) -> Array:
    """Rounds to the nearest whole number, and ties to even."""

def trunc(x: Array | float, /) -> Array:
    """Rounds toward zero."""

def isnan(x: Array | float, /) -> Array:
    """Whether it is NaN."""

def isinf(x: Array | float, /) -> Array:
    """Whether it is infinite."""

def isfinite(x: Array | float, /) -> Array:
    """Whether it is neither infinite nor NaN."""

def signbit(x: Array | float, /) -> Array:
    """Whether the sign bit is set, as it is for −0."""

def logical_not(x: Array | float, /) -> Array:
    """Not `x`."""

def bitwise_invert(x: Array | float, /) -> Array:
    """Flips every bit."""

def sigmoid(x: Array | float, /) -> Array:
    """`1 / (1 + exp(−x))`."""

def log_sigmoid(x: Array | float, /) -> Array:
    """`log(sigmoid(x))`."""

def silu(x: Array | float, /) -> Array:
    """`x · sigmoid(x)`."""

def softplus(x: Array | float, /) -> Array:
    """`log(1 + exp(x))`."""

def softsign(x: Array | float, /) -> Array:
    """`x / (1 + abs(x))`."""

def mish(x: Array | float, /) -> Array:
    """`x · tanh(softplus(x))`."""

def elu(x: Array | float, /, alpha: Array | float = 1.0) -> Array:
    """`x` above zero, else `alpha · expm1(x)`."""

def selu(x: Array | float, /) -> Array:
    """`elu` with the constants that keep a layer's mean and variance."""

def leaky_relu(x: Array | float, /, alpha: Array | float = 0.01) -> Array:
    """`x` above zero, else `alpha · x`."""

def gelu(x: Array | float, /) -> Array:
    """`x` times the standard normal distribution function of `x`."""

def gelu_tanh(x: Array | float, /) -> Array:
    """The approximation of `gelu` by `tanh` that GPT-2 uses."""

def hard_sigmoid(x: Array | float, /) -> Array:
    """`clip(x / 6 + 0.5, 0, 1)`."""

def hard_swish(x: Array | float, /) -> Array:
    """`x · hard_sigmoid(x)`."""

def add(x1: Array | float, x2: Array | float, /) -> Array:
    """The sum."""

def subtract(x1: Array | float, x2: Array | float, /) -> Array:
    """The difference."""

def multiply(x1: Array | float, x2: Array | float, /) -> Array:
    """The product."""

def floor_divide(x1: Array | float, x2: Array | float, /) -> Array:
    """The quotient, rounded down. An integer divided by zero gives 0."""

def remainder(x1: Array | float, x2: Array | float, /) -> Array:
    """The remainder with the divisor's sign, as Python's `%`."""

def fmod(x1: Array | float, x2: Array | float, /) -> Array:
    """The remainder with the dividend's sign, as Rust's `%`."""

def maximum(x1: Array | float, x2: Array | float, /) -> Array:
    """The greater, or NaN if either is."""

def minimum(x1: Array | float, x2: Array | float, /) -> Array:
    """The lesser, or NaN if either is."""

def squared_difference(x1: Array | float, x2: Array | float, /) -> Array:
    """The square of the difference."""

def less(x1: Array | float, x2: Array | float, /) -> Array:
    """`x1 < x2`."""

def less_equal(x1: Array | float, x2: Array | float, /) -> Array:
    """`x1 <= x2`."""

def greater(x1: Array | float, x2: Array | float, /) -> Array:
    """`x1 > x2`."""

def greater_equal(x1: Array | float, x2: Array | float, /) -> Array:
    """`x1 >= x2`."""

def divide(x1: Array | float, x2: Array | float, /) -> Array:
    """The quotient."""

def pow(x1: Array | float, x2: Array | float, /) -> Array:
    """`x1` to the power `x2`."""

def atan2(x1: Array | float, x2: Array | float, /) -> Array:
    """The angle of the point (`x2`, `x1`)."""

def hypot(x1: Array | float, x2: Array | float, /) -> Array:
    """`sqrt(x1² + x2²)`, without overflow on the way."""

def copysign(x1: Array | float, x2: Array | float, /) -> Array:
    """`x1` with the sign of `x2`."""

def logaddexp(x1: Array | float, x2: Array | float, /) -> Array:
    """`log(exp(x1) + exp(x2))`, without overflow on the way."""

def equal(x1: Array | float, x2: Array | float, /) -> Array:
    """`x1 == x2`."""

def not_equal(x1: Array | float, x2: Array | float, /) -> Array:
    """`x1 != x2`."""

def logical_and(x1: Array | float, x2: Array | float, /) -> Array:
    """Whether both are true."""

def logical_or(x1: Array | float, x2: Array | float, /) -> Array:
    """Whether either is true."""

def logical_xor(x1: Array | float, x2: Array | float, /) -> Array:
    """Whether exactly one is true."""

def bitwise_and(x1: Array | float, x2: Array | float, /) -> Array:
    """The bits set in both."""

def bitwise_or(x1: Array | float, x2: Array | float, /) -> Array:
    """The bits set in either."""

def bitwise_xor(x1: Array | float, x2: Array | float, /) -> Array:
    """The bits set in exactly one."""

def bitwise_left_shift(x1: Array | float, x2: Array | float, /) -> Array:
    """`x1 << x2`. A count outside the width gives 0."""

def bitwise_right_shift(x1: Array | float, x2: Array | float, /) -> Array:
    """`x1 >> x2`. A count outside the width leaves only the sign."""

def where(condition: Array, x1: Array | float, x2: Array | float, /) -> Array:
    """`x1` where the condition is true, else `x2`."""

def axpy(alpha: Array | float, x: Array | float, y: Array | float, /) -> Array:
    """`y + alpha · x`."""

def copy(x: Array | float) -> Array:
    """The same values in memory of their own."""

def logsumexp(x: Array, axis: Any | None = None, keepdims: bool = False) -> Array:
    """`log(sum(exp(x)))`, without overflow on the way."""

def vector_norm(x: Array, axis: Any | None = None, keepdims: bool = False, ord: float = 2) -> Array:
    """The norm of order `ord`, which may be `inf`."""

def euclidean_distance(x1: Array, x2: Array, axis: int = -1) -> Array:
    """The root of the sum of squared differences."""

def manhattan_distance(x1: Array, x2: Array, axis: int = -1) -> Array:
    """The sum of absolute differences."""

def hamming_distance(x1: Array, x2: Array, axis: int = -1) -> Array:
    """The share of places that differ."""

def cosine_similarity(x1: Array, x2: Array, axis: int = -1) -> Array:
    """The cosine of the angle between vectors, or 0 if either is zero."""

def jaccard_distance(x1: Array, x2: Array, axis: int = -1) -> Array:
    """One less the sum of minima over the sum of maxima, or 0 if that is zero."""

def arg_top_k(x: Array, k: int, axis: int = -1) -> Array:
    """The positions of the `k` greatest, greatest first, as int64."""

def index_add(x: Array, indices: Array, values: Array | float, axis: int) -> Array:
    """`x` with slice `i` of `values` added at `indices[i]`. Repeated indices all count."""

def put_along_axis(x: Array, indices: Array, values: Array | float, axis: int = -1) -> Array:
    """`x` with `values` put where `take_along_axis` would read. The last repeated index wins."""

def tril(x: Array, k: int = 0) -> Array:
    """Zeroes what lies above diagonal `k`."""

def triu(x: Array, k: int = 0) -> Array:
    """Zeroes what lies below diagonal `k`."""

def pad(x: Array, widths: Any, value: Array | float = 0) -> Array:
    """Surrounds with a value. `widths` has `[before, after]` for each axis."""

def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """`x @ weight.T + bias`. A float32 `x` also takes a half-precision weight and bias. The weight may be quantised."""

def layer_norm(x: Array, weight: Array, bias: Array, eps: float = 1e-5) -> Array:
    """Normalises the last axis to mean 0 and variance 1, then scales and shifts it."""

def rms_norm(x: Array, weight: Array, eps: float = 1e-5) -> Array:
    """Divides the last axis by its root mean square, then scales it."""

def batch_norm(x: Array, weight: Array, bias: Array, mean: Array, var: Array, eps: float = 1e-5) -> Array:
    """Normalises axis 1 by given statistics, as in inference."""

def attention(query: Array, key: Array, value: Array, mask: Array | None = None, causal: bool = False, scale: float | None = None, window: int | None = None) -> Array:
    """Attention over `[..., tokens, width]`. Key heads may be fewer than query heads. True in a bool mask attends, and a float mask is added; `causal` aligns the last tokens, and `window` keeps that many keys up to each."""

def conv2d(x: Array, weight: Array, bias: Array | None = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1) -> Array:
    """Correlates `[n, c, h, w]` with filters `[out, c / groups, kh, kw]`."""

def max_pool2d(x: Array, kernel: Any, stride: Any, padding: Any = 0) -> Array:
    """The maximum of each window of `[n, c, h, w]`."""

def avg_pool2d(x: Array, kernel: Any, stride: Any, padding: Any = 0) -> Array:
    """The mean of each window of `[n, c, h, w]`. Padding counts in the divisor."""

def rope(x: Array, cos: Array, sin: Array, interleaved: bool = False) -> Array:
    """The rotary position embedding. It pairs the last axis's halves, or its neighbours."""

def log_softmax(x: Array, axis: int = -1) -> Array:
    """The logarithm of `softmax`."""

def softmax(x: Array, axis: int = -1) -> Array:
    """Exponentials, scaled to sum to one along an axis."""

def random_uniform(shape: int | Sequence[int], low: float = 0, high: float = 1, dtype: Any | None = None, device: DeviceLike | None = None) -> Array:
    """Uniform numbers from `low` up to but without `high`."""

def random_normal(shape: int | Sequence[int], mean: float = 0, std: float = 1, dtype: Any | None = None, device: DeviceLike | None = None) -> Array:
    """Normally distributed numbers."""

def random_integers(shape: int | Sequence[int], low: int, high: int, dtype: DTypeLike = 'int64', device: DeviceLike | None = None) -> Array:
    """Uniform integers from `low` up to but without `high`."""

def random_bernoulli(shape: int | Sequence[int], p: float, dtype: DTypeLike = 'bool', device: DeviceLike | None = None) -> Array:
    """True, or 1, with chance `p`."""

def hierarchic_softmax(inputs: Array, outputs: Array, words: Array, targets: Array, paths: Array, alpha: Array | float, infer: bool = False, relaxed: bool = False) -> Array:
    """Trains each word's vector to predict its target along a tree. It updates both tables in place."""

def negative_sampling(inputs: Array, outputs: Array, words: Array, targets: Array, noise: Array, alpha: Array | float, negative: int = 5, infer: bool = False, relaxed: bool = False) -> Array:
    """Trains each word's vector to tell its target from noise. It updates both tables in place."""

def skip_gram(inputs: Array, outputs: Array, words: Array, paths: Array, noise: Array, alpha: Array | float, lengths: Any | None = None, window: int = 5, negative: int = 5, shrink: bool = True, infer: bool = False, relaxed: bool = False) -> Array:
    """Trains each neighbour of each word to predict it. It updates both tables in place."""

def cbow(inputs: Array, outputs: Array, words: Array, paths: Array, noise: Array, alpha: Array | float, lengths: Any | None = None, window: int = 5, negative: int = 5, shrink: bool = True, infer: bool = False, relaxed: bool = False) -> Array:
    """Trains the mean of each word's neighbours to predict it. It updates both tables in place."""

def segment_sum(x: Array, offsets: Array, axis: int = 0) -> Array:
    """The sum of each segment `offsets[i]..offsets[i + 1]` of an axis; 0 if it is empty."""

def segment_mean(x: Array, offsets: Array, axis: int = 0) -> Array:
    """The mean of each segment; NaN if it is empty."""

def segment_max(x: Array, offsets: Array, axis: int = 0) -> Array:
    """The greatest element of each segment, or NaN if there is one; −∞ if it is empty."""

def segment_min(x: Array, offsets: Array, axis: int = 0) -> Array:
    """The least element of each segment, or NaN if there is one; ∞ if it is empty."""

def segment_attention(query: Array, key: Array, value: Array, offsets: Array, causal: bool = False, scale: float | None = None) -> Array:
    """Attention over `[..., tokens, width]` within each segment of the tokens. A token in none gives zeros."""

def quantize(x: Array, format: str) -> Array:
    """Rounds a weight to 'Q8_0' or 'Q4_0'. The result is quantised, unless it goes to a uint8 output."""

def dequantize(blocks: Array, format: str, dtype: DTypeLike = 'float32') -> Array:
    """The weights in rows of blocks. It is what `astype` does with a quantised tensor."""

def quantized_linear(x: Array, blocks: Array, format: str, bias: Array | None = None) -> Array:
    """What `linear` does with a quantised weight. It may round each 32 of a row of `x` to 8 bits, and a GPU may round the weights to float16."""

def integer_linear(x: Array, weight: Array, x_zero: Array, weight_zero: Array, dtype: DTypeLike = 'int32') -> Array:
    """`(x - x_zero) @ (weight - weight_zero).T` of bytes, summed exactly in int32. `x_zero` is 0-d, and `weight_zero` is `[out]`."""

def conv1d(x: Array, weight: Any, bias: Any | None = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: Any = 1) -> Array:
    """`conv2d` over `[n, c, w]`."""

def conv3d(x: Array, weight: Any, bias: Any | None = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: Any = 1) -> Array:
    """`conv2d` over `[n, c, d, h, w]`."""

def conv_transpose1d(x: Array, weight: Any, bias: Any | None = None, stride: Any = 1, padding: Any = 0, output_padding: Any = 0, groups: Any = 1, dilation: Any = 1) -> Array:
    """The transpose of `conv1d`, with filters `[c, out / groups, k]`."""

def conv_transpose2d(x: Array, weight: Any, bias: Any | None = None, stride: Any = 1, padding: Any = 0, output_padding: Any = 0, groups: Any = 1, dilation: Any = 1) -> Array:
    """The transpose of `conv2d`."""

def conv_transpose3d(x: Array, weight: Any, bias: Any | None = None, stride: Any = 1, padding: Any = 0, output_padding: Any = 0, groups: Any = 1, dilation: Any = 1) -> Array:
    """The transpose of `conv3d`."""

def max_pool(x: Array, kernel: Any, stride: Any, padding: Any = 0, dilation: Any = 1, ceil_mode: Any = False) -> Array:
    """The maximum of each window of `[n, c, ...]`, over one to three axes."""

def max_pool_indices(x: Array, kernel: Any, stride: Any, padding: Any = 0, dilation: Any = 1, ceil_mode: Any = False) -> Array:
    """Where in its channel each of those maxima lies, as int64."""

def avg_pool(x: Array, kernel: Any, stride: Any, padding: Any = 0, ceil_mode: Any = False, count_include_pad: Any = True) -> Array:
    """The mean of each window of `[n, c, ...]`, over one to three axes."""

def resize(x: Array, size: Any, mode: Any = 'nearest', align_corners: Any = False, antialias: Any = False) -> Array:
    """Gives the last axes the extents `size`. The mode is 'nearest', 'linear' or 'cubic'."""

def grid_sample(x: Array, grid: Any, mode: Any = 'linear', padding_mode: Any = 'zeros', align_corners: Any = False) -> Array:
    """The values of `[n, c, ...]` at places from −1 to 1. Beyond lie 'zeros', the 'border' or a 'reflection'."""

def pad_with(x: Array, widths: Any, mode: Any) -> Array:
    """`pad` with the tensor's own elements: 'edge', 'reflect', 'symmetric' or 'wrap'."""

def group_norm(x: Array, groups: Any, weight: Any, bias: Any, eps: Any = 1e-5) -> Array:
    """Normalises each group of channels, then scales and shifts each channel."""

def instance_norm(x: Array, weight: Any, bias: Any, eps: Any = 1e-5) -> Array:
    """`group_norm` with a group for each channel."""

def fft_pairs(x: Array, axis: Any = -2, inverse: Any = False) -> Array:
    """The Fourier transform of pairs of reals `[..., 2]`, or of reals `[..., 1]`."""

def stft(x: Array, window: Any, hop: Any) -> Array:
    """The `fft` of windowed frames of `[..., samples, parts]`, as `[..., frames, len, 2]`."""

def lstm(x: Array, h: Any, c: Any, weight_ih: Any, weight_hh: Any, bias_ih: Any | None = None, bias_hh: Any | None = None) -> Array:
    """Each hidden state of an LSTM over `[steps, batch, in]`."""

def gru(x: Array, h: Any, weight_ih: Any, weight_hh: Any, bias_ih: Any | None = None, bias_hh: Any | None = None) -> Array:
    """Each hidden state of a GRU over `[steps, batch, in]`."""

def multinomial(x: Array, samples: Any, replacement: Any = False) -> Array:
    """Draws positions along the last axis, in proportion to the values."""
