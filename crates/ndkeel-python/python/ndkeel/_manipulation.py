"""Other shapes and orders of the same elements. The result is a view where NumPy's is."""

import math
from collections.abc import Sequence

from ._axes import Axes, along, as_tuple, axes_of, axis_of, broadcast_shapes
from ._creation import arange, as_array, asarray, cast
from ._dtypes import int64
from ._native import Array, call, may_share_memory
from ._promotion import common
from ._searching import searchsorted

__all__ = [
    "broadcast_arrays",
    "broadcast_to",
    "concat",
    "expand_dims",
    "flip",
    "moveaxis",
    "permute_dims",
    "repeat",
    "reshape",
    "roll",
    "squeeze",
    "stack",
    "tile",
    "unstack",
]


def reshape(x: Array, /, shape: Axes, *, copy: bool | None = None) -> Array:
    """The elements in row-major order under another shape, in which one extent may be -1 for the rest."""
    x = as_array(x)
    result = call("reshape", call("copy", x) if copy else x, as_tuple(shape))
    if copy is False and not may_share_memory(result, x):
        raise ValueError(f"strides cannot give this array the shape {shape}, and copy=False")
    return result


def broadcast_to(x: Array, /, shape: Axes) -> Array:
    """A view that repeats along new leading axes, and along axes of extent one."""
    return call("broadcast_to", as_array(x), as_tuple(shape))


def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    """Views of one shape."""
    found = [as_array(it) for it in arrays]
    shape = broadcast_shapes(*(it.shape for it in found))
    return tuple(broadcast_to(it, shape) for it in found)


def _joined(name: str, arrays: Sequence[Array]) -> list[Array]:
    if len(arrays) == 0:
        raise ValueError(f"{name} needs at least one array")
    return common(*arrays)


def concat(arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    """Joins arrays along an axis that they have. With None, it flattens them first."""
    parts = _joined("concat", arrays)
    if axis is None:
        parts, axis = [reshape(it, it.size) for it in parts], 0
    return call("concat", parts, axis_of(axis, parts[0].ndim))


def stack(arrays: Sequence[Array], /, *, axis: int = 0) -> Array:
    """Joins arrays of one shape along a new axis."""
    parts = _joined("stack", arrays)
    return call("stack", parts, axis_of(axis, parts[0].ndim + 1))


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices along an axis."""
    x = as_array(x)
    axis = axis_of(axis, x.ndim)
    return tuple(x[along(axis, n)] for n in range(x.shape[axis]))


def expand_dims(x: Array, /, axis: Axes = 0) -> Array:
    """Inserts axes of extent one, which are at `axis` in the result."""
    x = as_array(x)
    for place in sorted(axes_of(axis, x.ndim + len(as_tuple(axis)))):
        x = call("expand_dims", x, place)
    return x


def squeeze(x: Array, /, axis: Axes | None = None) -> Array:
    """Removes axes of extent one: those named, or with None all."""
    x = as_array(x)
    return call("squeeze", x, None if axis is None else axes_of(axis, x.ndim))


def flip(x: Array, /, *, axis: Axes | None = None) -> Array:
    """Reverses axes: those named, or with None all."""
    x = as_array(x)
    return call("flip", x, axes_of(axis, x.ndim))


def permute_dims(x: Array, /, axes: Sequence[int]) -> Array:
    """The axes in another order."""
    x = as_array(x)
    return call("permute_dims", x, axes_of(axes, x.ndim))


def moveaxis(x: Array, source: Axes, destination: Axes, /) -> Array:
    """Moves some axes, and keeps the others in their order."""
    x = as_array(x)
    sources, destinations = axes_of(source, x.ndim), axes_of(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ValueError(f"moveaxis: {source} and {destination} differ in length")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources)):
        order.insert(place, axis)
    return call("permute_dims", x, order)


def _repeated(x: Array, before: Sequence[int], after: Sequence[int]) -> Array:
    """A copy in which each axis is whole `before[axis]` times, and each slice `after[axis]` times."""
    if any(count < 0 for count in (*before, *after)):
        raise ValueError("a count of repeats is negative")
    shape = [math.prod(it) for it in zip(before, x.shape, after)]
    for axis in reversed(range(x.ndim)):
        for place, count in ((axis + 1, after[axis]), (axis, before[axis])):
            if not (isinstance(count, int) and count == 1):
                x = call("expand_dims", x, place)
                x = broadcast_to(x, (*x.shape[:place], count, *x.shape[place + 1 :]))
    return reshape(x, shape, copy=True)


def tile(x: Array, repetitions: Axes, /) -> Array:
    """The whole array, repeated along each axis."""
    x, counts = as_array(x), as_tuple(repetitions)
    x = x[(*[None] * (len(counts) - x.ndim), ...)]
    return _repeated(x, (*[1] * (x.ndim - len(counts)), *counts), [1] * x.ndim)


def repeat(x: Array, repeats: int | Array, /, *, axis: int | None = None) -> Array:
    """Each slice along an axis, repeated. With None, it flattens the array first."""
    x = as_array(x)
    if axis is None:
        x, axis = reshape(x, x.size), 0
    axis = axis_of(axis, x.ndim)
    if isinstance(repeats, int):
        return _repeated(x, [1] * x.ndim, [repeats if n == axis else 1 for n in range(x.ndim)])
    counts = asarray(repeats, device=x.device)
    if counts.dtype.kind not in "iu":
        raise TypeError(f"repeat: the counts are {counts.dtype}, not integers")
    counts = broadcast_to(cast(counts, int64), x.shape[axis])
    if call("any", counts < 0):
        raise ValueError("a count of repeats is negative")
    places = arange(int(call("sum", counts)), device=x.device)
    return call("take", x, searchsorted(call("cumulative_sum", counts, 0), places, side="right"), axis)


def roll(x: Array, /, shift: Axes, *, axis: Axes | None = None) -> Array:
    """Shifts elements along axes. Those that pass the end come back at the start."""
    x = as_array(x)
    if axis is None:
        return reshape(roll(reshape(x, x.size), shift, axis=0), x.shape)
    shifts, axes = as_tuple(shift), [axis_of(it, x.ndim) for it in as_tuple(axis)]
    count = broadcast_shapes(len(shifts), len(axes))[0]
    if count == 0:
        return call("copy", x)
    for n in range(count):
        by, place = shifts[n % len(shifts)], axes[n % len(axes)]
        extent = x.shape[place]
        # A free extent has no remainder, so the shift must be within it.
        cut = -by % max(extent, 1) if isinstance(extent, int) else -by
        x = call("concat", [x[along(place, slice(cut, None))], x[along(place, slice(cut))]], place)
    return x
