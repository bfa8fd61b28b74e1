"""Reductions and running totals, with the standard's dtypes."""

from ._axes import Axes, along, axes_of, axis_of
from ._creation import as_array, asarray, cast
from ._dtypes import DTypeLike, as_dtype, bool_, default_float, int64, uint8
from ._manipulation import broadcast_to, concat
from ._native import Array, call

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "count_nonzero",
    "cumulative_prod",
    "cumulative_sum",
    "diff",
    "max",
    "mean",
    "min",
    "prod",
    "std",
    "sum",
    "var",
]


def _reduce(name: str, x: Array, axis: Axes | None, keepdims: bool, *rest: float) -> Array:
    return call(name, x, None if axis is None else axes_of(axis, x.ndim), keepdims, *rest)


def _floats(x: Array) -> Array:
    x = as_array(x)
    return x if x.dtype.kind == "f" else cast(x, default_float(x.device))


def _terms(x: Array, dtype: DTypeLike | None) -> Array:
    """What a sum or a product is taken of."""
    x = as_array(x) if dtype is None else asarray(x, dtype=dtype)
    return cast(x, int64) if x.dtype is bool_ else x


def _total(total: Array, dtype: DTypeLike | None) -> Array:
    return total if dtype is None else cast(total, as_dtype(dtype))


def _ordered(x: Array) -> Array:
    return cast(x, uint8) if x.dtype is bool_ else x


def sum(
    x: Array, /, *, axis: Axes | None = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Array:
    """The sum. Integers and bool widen to 64 bits, unless a dtype is named."""
    return _total(_reduce("sum", _terms(x, dtype), axis, keepdims), dtype)


def prod(
    x: Array, /, *, axis: Axes | None = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Array:
    """The product. Integers and bool widen to 64 bits, unless a dtype is named."""
    return _total(_reduce("prod", _terms(x, dtype), axis, keepdims), dtype)


def mean(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """The mean. That of integers has the device's default float dtype."""
    return _reduce("mean", _floats(x), axis, keepdims)


def var(x: Array, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False) -> Array:
    """The variance, divided by the count less `correction`."""
    return _reduce("var", _floats(x), axis, keepdims, correction)


def std(x: Array, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False) -> Array:
    """The square root of `var`."""
    return _reduce("std", _floats(x), axis, keepdims, correction)


def max(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """The greatest element, or NaN if there is one."""
    x = as_array(x)
    return cast(_reduce("max", _ordered(x), axis, keepdims), x.dtype)


def min(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """The least element, or NaN if there is one."""
    x = as_array(x)
    return cast(_reduce("min", _ordered(x), axis, keepdims), x.dtype)


def all(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """Whether no element is zero."""
    return _reduce("all", as_array(x), axis, keepdims)


def any(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """Whether any element is not zero."""
    return _reduce("any", as_array(x), axis, keepdims)


def count_nonzero(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """How many elements are not zero, as int64."""
    return _reduce("count_nonzero", as_array(x), axis, keepdims)


def argmax(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first maximum, as int64. NaN counts as one."""
    x = _ordered(as_array(x))
    return call("argmax", x, None if axis is None else axis_of(axis, x.ndim), keepdims)


def argmin(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first minimum, as int64. NaN counts as one."""
    x = _ordered(as_array(x))
    return call("argmin", x, None if axis is None else axis_of(axis, x.ndim), keepdims)


def _running(name: str, x: Array, axis: int | None, initial: int | None) -> Array:
    if axis is None and x.ndim != 1:
        raise ValueError(f"{name} needs an axis for an array of {x.ndim} axes")
    axis = axis_of(axis or 0, x.ndim)
    totals = call(name, x, axis)
    if initial is None:
        return totals
    return call("pad", totals, [(int(n == axis), 0) for n in range(x.ndim)], initial)


def cumulative_sum(
    x: Array, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Array:
    """Running sums along an axis. With `include_initial`, they start from 0."""
    return _total(_running("cumulative_sum", _terms(x, dtype), axis, 0 if include_initial else None), dtype)


def cumulative_prod(
    x: Array, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Array:
    """Running products along an axis. With `include_initial`, they start from 1."""
    return _total(_running("cumulative_prod", _terms(x, dtype), axis, 1 if include_initial else None), dtype)


def diff(
    x: Array, /, *, axis: int = -1, n: int = 1, prepend: Array | None = None, append: Array | None = None
) -> Array:
    """The differences of neighbours along an axis, taken `n` times."""
    x = as_array(x)
    axis = axis_of(axis, x.ndim)
    if n < 0:
        raise ValueError(f"diff: the order {n} is negative")
    if prepend is not None or append is not None:
        parts = [asarray(it, device=x.device) for it in (prepend, x, append) if it is not None]
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        x = concat([it if it.ndim else broadcast_to(it, edge) for it in parts], axis=axis)
    for _ in range(n):
        later, earlier = x[along(axis, slice(1, None))], x[along(axis, slice(-1))]
        x = later != earlier if x.dtype is bool_ else later - earlier
    return x
