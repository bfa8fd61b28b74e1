"""Sorting, searching and sets."""

from typing import Literal, NamedTuple

from ._axes import axis_of
from ._creation import as_array, asarray, cast, ones, zeros
from ._dtypes import bool_, int64, uint8
from ._native import Array, call
from ._promotion import common

__all__ = [
    "argsort",
    "isin",
    "nonzero",
    "searchsorted",
    "sort",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


def _sorted(name: str, x: Array, axis: int, descending: bool) -> Array:
    return call(name, cast(x, uint8) if x.dtype is bool_ else x, axis_of(axis, x.ndim), descending)


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """Sorts an axis. It is always stable, and ranks NaN above everything."""
    x = as_array(x)
    return cast(_sorted("sort", x, axis, descending), x.dtype)


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The positions that sort an axis, as int64. It is always stable."""
    return _sorted("argsort", as_array(x), axis, descending)


def nonzero(x: Array, /) -> tuple[Array, ...]:
    """The indices along each axis of the elements that are not zero. It cannot be compiled."""
    x = as_array(x)
    if x.ndim == 0:
        raise ValueError("nonzero needs an array with at least one axis")
    rows = call("nonzero", x)
    return tuple(rows[:, axis] for axis in range(x.ndim))


def searchsorted(
    x1: Array,
    x2: Array | float,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Array | None = None,
) -> Array:
    """Where each element of `x2` would go in the sorted vector `x1`."""
    if side not in ("left", "right"):
        raise ValueError(f"side is 'left' or 'right', not {side!r}")
    known, sought = common(x1, x2)
    if known.ndim != 1:
        raise ValueError(f"searchsorted needs a vector to search, not the shape {known.shape}")
    if sorter is not None:
        known = known[sorter]
    # All elements bisect at once, each finding one bit of its place in a round.
    count, found = len(known), zeros(sought.shape, dtype=int64, device=known.device)
    for bit in reversed(range(count.bit_length())):
        tried = call("minimum", found + (1 << bit), count)
        last = call("take", known, tried - 1, 0)
        if side == "left":
            is_before = (last < sought) | ((sought != sought) & (last == last))  # noqa: PLR0124
        else:
            is_before = (last <= sought) | (sought != sought)  # noqa: PLR0124
        found = call("where", is_before, tried, found)
    return found


def isin(x1: Array | float, x2: Array | float, /, *, invert: bool = False) -> Array:
    """Whether each element of `x1` is among those of `x2`."""
    sought, known = common(x1, x2)
    if known.size == 0:
        found = zeros(sought.shape, dtype=bool_, device=sought.device)
    else:
        known = sort(_flat(known))
        places = call("minimum", searchsorted(known, sought), known.size - 1)
        found = call("take", known, places, 0) == sought
    return ~found if invert else found


def _flat(x: Array) -> Array:
    return call("reshape", x, (x.size,))


def _firsts(ordered: Array) -> Array:
    """Whether each element differs from the one before."""
    is_first = ones(ordered.shape, dtype=bool_, device=ordered.device)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return is_first


def _counts(starts: Array, total: int) -> Array:
    return call("concat", [starts, asarray([total], device=starts.device)])[1:] - starts


def unique_values(x: Array, /) -> Array:
    """The distinct elements, sorted. Each NaN is distinct."""
    ordered = sort(_flat(as_array(x)))
    return ordered[_firsts(ordered)]


def unique_counts(x: Array, /) -> UniqueCountsResult:
    """The distinct elements, and how often each occurs."""
    ordered = sort(_flat(as_array(x)))
    (starts,) = nonzero(_firsts(ordered))
    return UniqueCountsResult(ordered[starts], _counts(starts, ordered.size))


def unique_all(x: Array, /) -> UniqueAllResult:
    """The distinct elements, where each first occurs, which one each element is, and their counts."""
    x = as_array(x)
    flat = _flat(x)
    order = argsort(flat)
    ordered = flat[order]
    is_first = _firsts(ordered)
    (starts,) = nonzero(is_first)
    ranks = call("cumulative_sum", cast(is_first, int64), 0) - 1
    inverse = call("reshape", call("put_along_axis", ranks, order, ranks), x.shape)
    return UniqueAllResult(ordered[starts], order[starts], inverse, _counts(starts, x.size))


def unique_inverse(x: Array, /) -> UniqueInverseResult:
    """The distinct elements, and which one each element is."""
    found = unique_all(x)
    return UniqueInverseResult(found.values, found.inverse_indices)
