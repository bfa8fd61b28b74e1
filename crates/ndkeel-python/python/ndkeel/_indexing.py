"""Indexing by arrays and masks, with NumPy's rules. Keys that give a view do not come here."""

import math
import operator
from typing import Any, NamedTuple

from . import _native
from ._axes import axis_of, broadcast_shapes, is_same
from ._creation import as_array, asarray, cast, zeros
from ._dtypes import bool_, int32, int64, uint32, uint64
from ._native import Array, Extent, call

__all__ = ["take", "take_along_axis"]


class _Selection(NamedTuple):
    """A key as a view, and positions in some of its neighbouring axes taken as one."""

    view: Array
    axis: int
    merges: int
    positions: Array

    def merged(self) -> Array:
        """The view with those axes as one. It may be a copy."""
        shape, end = self.view.shape, self.axis + self.merges
        if self.merges == 1:
            return self.view
        return call(
            "reshape", self.view, (*shape[: self.axis], math.prod(shape[self.axis : end]), *shape[end:])
        )


def _indices(indices: Any, x: Array) -> Array:
    """Integers of a dtype that the ops take."""
    found = indices if isinstance(indices, Array) else asarray(indices, device=x.device)
    if found.dtype.kind not in "iu" and (isinstance(indices, Array) or found.size):
        raise IndexError(f"an index must be of integers or a mask, not of {found.dtype}")
    if found.dtype is uint64:
        found = call("minimum", found, 2**63 - 1)
    return found if found.dtype in (int32, uint32) else cast(found, int64)


def _item(item: Any, x: Array) -> Any:
    if item is None or item is ... or isinstance(item, (slice, Extent)):
        return item
    is_scalar = not isinstance(item, (Array, bool)) and not getattr(item, "ndim", 0)
    if is_scalar and hasattr(item, "__index__") and getattr(item, "dtype", None) != "bool":
        return operator.index(item)
    try:
        found = asarray(item, device=x.device)
    except TypeError:
        kinds = "integers, slices, ..., None, and arrays of integers or bool"
        raise IndexError(f"the indices are {kinds}, not {type(item).__name__}") from None
    return found if found.dtype is bool_ else _indices(found if isinstance(item, Array) else item, x)


def _checked(indices: Array, extent: int) -> Array:
    """The indices counted from the front. Taking zeros at them checks them on any device."""
    nothing = call("broadcast_to", zeros((), dtype=int64, device=indices.device), (extent,))
    return cast(indices, int64) % extent + call("take", nothing, indices, 0)


def _ensure_covers(mask: Array, shape: tuple[int, ...]) -> None:
    fits = all(is_same(own, 0) or is_same(own, extent) for own, extent in zip(mask.shape, shape))
    if len(shape) < mask.ndim or not fits:
        raise IndexError(f"a mask of shape {mask.shape} does not fit axes of {shape}")


def _select(x: Array, items: list[Any], is_checked: bool) -> _Selection:
    def axes_used(item: Any) -> int:
        if isinstance(item, Array) and item.dtype is bool_:
            return item.ndim
        return int(item is not None and item is not ...)

    # The key of the view, and each array with the axes of the view that it indexes.
    basic: list[Any] = []
    arrays, axis = [], 0
    for item in items:
        if isinstance(item, Array):
            whole: list[Any] = [slice(None)] * axes_used(item) or [None]
            arrays.append((item, range(axis, axis + len(whole))))
            basic += whole
            axis += len(whole)
        else:
            basic.append(item)
            axis += (
                x.ndim - sum(map(axes_used, items)) if item is ... else not isinstance(item, (int, Extent))
            )
    view = x[tuple(basic)]

    positions = None
    for indices, axes in arrays:
        extents = view.shape[axes.start : axes.stop]
        if indices.dtype is bool_:
            _ensure_covers(indices, extents)
            indices = call("nonzero", call("reshape", indices, (indices.size,)))[:, 0]
        elif is_checked or len(arrays) > 1:
            indices = _checked(indices, extents[0])
        if positions is not None:
            try:
                broadcast_shapes(positions.shape, indices.shape)
            except ValueError as error:
                raise IndexError(f"the index arrays do not match: {error}") from None
        positions = indices if positions is None else positions * math.prod(extents) + indices
    assert positions is not None

    # Where anything but an integer stands between the arrays, their axes go first.
    chosen = [axis for _, axes in arrays for axis in axes]
    places = [n for n, item in enumerate(items) if isinstance(item, (Array, int, Extent))]
    if places[-1] - places[0] < len(places):
        return _Selection(view, chosen[0], len(chosen), positions)
    others = [axis for axis in range(view.ndim) if axis not in chosen]
    return _Selection(call("permute_dims", view, chosen + others), 0, len(chosen), positions)


def _items(x: Array, key: Any) -> list[Any]:
    return [_item(item, x) for item in (key if isinstance(key, tuple) else (key,))]


def get(x: Array, key: Any) -> Array:
    items = _items(x, key)
    if not any(isinstance(item, Array) for item in items):
        return x[tuple(items)]
    selection = _select(x, items, is_checked=False)
    return call("take", selection.merged(), selection.positions, selection.axis)


def _value(value: Any, target: Array, rank: int) -> Array:
    """As in NumPy, a value is cast, and may have more axes if those are of extent one."""
    found = asarray(value, dtype=target.dtype, device=target.device)
    return call("squeeze", found, list(range(found.ndim - rank))) if found.ndim > rank else found


def fill(view: Array, value: Any) -> None:
    _native.assign(view, _value(value, view, view.ndim))


def put(x: Array, key: Any, value: Any) -> None:
    items = _items(x, key)
    if not any(isinstance(item, Array) for item in items):
        x[tuple(items)] = value
        return
    value, mask = asarray(value, dtype=x.dtype, device=x.device), items[0]
    if _native.may_share_memory(value, x):
        value = call("copy", value)
    if len(items) == 1 and mask.dtype is bool_ and value.ndim == 0:
        # This needs no count of the mask, so it can be recorded.
        _ensure_covers(mask, x.shape)
        if not any(is_same(extent, 0) for extent in mask.shape):
            call("where", mask[(..., *[None] * (x.ndim - mask.ndim))], value, x, out=x)
        return
    view, axis, _, positions = selection = _select(x, items, is_checked=True)
    target = selection.merged()
    before, after = target.shape[:axis], target.shape[axis + 1 :]
    chosen, flat = (*before, *positions.shape, *after), (*before, positions.size, *after)
    values = call("reshape", call("broadcast_to", _value(value, x, len(chosen)), chosen), flat)
    places = call("broadcast_to", call("reshape", positions, (positions.size, *[1] * len(after))), flat)
    call("put_along_axis", target, places, values, axis, out=target)
    if not _native.may_share_memory(target, view):
        _native.assign(view, call("reshape", target, view.shape))


def take(x: Array, indices: Array, /, *, axis: int | None = None) -> Array:
    """The slices at `indices` along an axis. Negative ones count from the end. None flattens `x` first."""
    x = as_array(x)
    if axis is None:
        x, axis = call("reshape", x, (x.size,)), 0
    return call("take", x, _indices(indices, x), axis_of(axis, x.ndim))


def take_along_axis(x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    """One element for each index, along an axis."""
    x = as_array(x)
    return call("take_along_axis", x, _indices(indices, x), axis_of(axis, x.ndim))
