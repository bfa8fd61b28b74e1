"""Products that sum over axes. Their operands are promoted."""

import math
from collections.abc import Sequence

from ._axes import axes_of, axis_of, is_same
from ._creation import as_array, cast
from ._manipulation import moveaxis, permute_dims, reshape
from ._native import Array, call
from ._promotion import common

__all__ = ["einsum", "matmul", "tensordot", "vecdot"]


def matmul(x1: Array, x2: Array, /) -> Array:
    """The matrix product. Leading axes broadcast, and a vector is a row or a column."""
    return x1 @ x2 if isinstance(x2, Array) else as_array(x1) @ x2


def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The dot product along an axis. The other axes broadcast."""
    a, b = (moveaxis(it, axis_of(axis, it.ndim), -1) for it in common(x1, x2))
    if not is_same(a.shape[-1], b.shape[-1]):
        raise ValueError(f"vecdot: vectors of {a.shape[-1]} and {b.shape[-1]} elements have no product")
    return call("vecdot", a, b) if a.dtype.kind == "f" else cast(call("sum", a * b, -1), a.dtype)


def tensordot(x1: Array, x2: Array, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2) -> Array:
    """Sums products over the last `axes` of `x1` and the first of `x2`, or over two lists of axes."""
    a, b = common(x1, x2)
    if isinstance(axes, int):
        if axes < 0:
            raise ValueError(f"tensordot: the count of axes, {axes}, is negative")
        axes = (range(-axes, 0), range(axes))
    summed_a, summed_b = axes_of(axes[0], a.ndim), axes_of(axes[1], b.ndim)
    inner, other = [a.shape[n] for n in summed_a], [b.shape[n] for n in summed_b]
    if len(inner) != len(other) or not all(map(is_same, inner, other)):
        raise ValueError(f"tensordot: the summed extents {inner} and {other} differ")
    kept_a = [n for n in range(a.ndim) if n not in summed_a]
    kept_b = [n for n in range(b.ndim) if n not in summed_b]
    rows, columns = [a.shape[n] for n in kept_a], [b.shape[n] for n in kept_b]
    left = reshape(permute_dims(a, (*kept_a, *summed_a)), (math.prod(rows), math.prod(inner)))
    right = reshape(permute_dims(b, (*summed_b, *kept_b)), (math.prod(inner), math.prod(columns)))
    return reshape(left @ right, (*rows, *columns))


def einsum(equation: str, /, *operands: Array) -> Array:
    """NumPy's `einsum`, contracted from left to right."""
    if not operands:
        raise ValueError("einsum needs at least one array")
    return call("einsum", equation, common(*operands))
