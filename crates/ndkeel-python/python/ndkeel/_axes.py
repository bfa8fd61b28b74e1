"""Axes and shapes. In a compiled function an extent may be an `Extent`, which `==` cannot always judge."""

import operator
from collections.abc import Sequence
from typing import Any

from ._native import Extent

Axes = int | Sequence[int]
Shape = tuple[int, ...]


class AxisError(ValueError, IndexError):
    """An axis that the array does not have."""

    __module__ = "ndkeel"


def axis_of(axis: int, rank: int) -> int:
    """The axis counted from the front."""
    axis = operator.index(axis)
    if not -rank <= axis < rank:
        raise AxisError(f"axis {axis} is out of bounds for an array of {rank} axes")
    return axis % rank


def as_tuple(items: Any) -> tuple[Any, ...]:
    """An integer, or a sequence of them, from any library."""
    if type(items) is int:
        return (items,)
    many = items if isinstance(items, (tuple, list, range)) or getattr(items, "ndim", 0) > 0 else (items,)
    return tuple([it if isinstance(it, Extent) else operator.index(it) for it in many])


def axes_of(axes: Axes | None, rank: int) -> tuple[int, ...]:
    """Distinct axes counted from the front. None is all of them."""
    if axes is None:
        return tuple(range(rank))
    found = tuple(axis_of(axis, rank) for axis in as_tuple(axes))
    if len(set(found)) < len(found):
        raise ValueError(f"{axes} repeats an axis")
    return found


def is_same(a: int, b: int) -> bool:
    """Whether two extents are equal at every call."""
    difference = a - b
    return isinstance(difference, int) and difference == 0


def broadcast_shapes(*shapes: Axes) -> Shape:
    """The shape to which all of these broadcast."""
    shapes_ = [as_tuple(shape) for shape in shapes]
    common = [1] * max(map(len, shapes_), default=0)
    for shape in shapes_:
        for axis, extent in enumerate(shape, len(common) - len(shape)):
            if is_same(common[axis], 1):
                common[axis] = extent
            elif not (is_same(extent, 1) or is_same(extent, common[axis])):
                raise ValueError(f"the shapes {', '.join(map(str, shapes_))} do not broadcast")
    return tuple(common)


def along(axis: int, index: int | slice) -> tuple[int | slice, ...]:
    """The key that applies `index` to one axis, counted from the front."""
    return (*[slice(None)] * axis, index)
