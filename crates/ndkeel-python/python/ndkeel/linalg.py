"""The standard's linear algebra extension, over stacks of matrices.

Decompositions run on faer, in float64 and on one thread of the CPU, and their results go back to the
operand's dtype and device. They cannot be compiled, and have no gradient.
"""

import builtins
import math
from typing import Literal, NamedTuple

from . import _native
from ._axes import Axes, Shape, axes_of, axis_of, broadcast_shapes
from ._creation import arange, as_array, asarray, cast, eye, ones
from ._dtypes import DTypeLike, default_float, finfo, float64
from ._manipulation import broadcast_to, moveaxis, reshape, stack
from ._native import Array, LinAlgError, call
from ._products import matmul, tensordot, vecdot
from ._promotion import common
from ._reductions import count_nonzero, max, min, prod, sum

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def _floats(x: Array) -> Array:
    x = as_array(x)
    return x if x.dtype.kind == "f" else cast(x, default_float(x.device))


def _sides(x: Array) -> tuple[int, int, int]:
    """The rows, the columns, and the fewer of those."""
    if x.ndim < 2:
        raise LinAlgError(f"an array of shape {x.shape} is not a matrix or a stack of them")
    rows, columns = x.shape[-2:]
    return rows, columns, builtins.min(rows, columns)


def _side(x: Array) -> int:
    rows, columns, _ = _sides(x)
    if rows != columns:
        raise LinAlgError(f"a matrix of {rows} by {columns} is not square")
    return rows


def _on_host(kind: str, shapes: list[Shape], *operands: Array) -> list[Array]:
    """The results of a decomposition as float64 on the CPU. Each has its shape after the stack's."""
    if _native.is_recording():
        raise _native.RecordingError("linalg's decompositions cannot be compiled or differentiated")
    stack_shape = operands[0].shape[:-2]
    if operands[0].size == 0:
        # A matrix with no elements has the identity for any factor that has some.
        units = (eye(*it, device="cpu") if len(it) == 2 else ones(it, device="cpu") for it in shapes)
        return [call("copy", broadcast_to(it, (*stack_shape, *it.shape))) for it in units]
    wide = (cast(asarray(it, device="cpu"), float64) for it in operands)
    a, *b = (reshape(it, (math.prod(stack_shape), *it.shape[-2:])) for it in wide)
    results = _native.decompose(kind, a, b[0] if b else None, [math.prod(it) for it in shapes])
    return [reshape(it, (*stack_shape, *shape)) for it, shape in zip(results, shapes)]


def _like(result: Array, x: Array) -> Array:
    return asarray(result, dtype=x.dtype, device=x.device)


def _decompose(kind: str, shapes: list[Shape], *operands: Array) -> list[Array]:
    return [_like(it, operands[0]) for it in _on_host(kind, shapes, *operands)]


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    """The lower triangular `L` with `L @ L.mT == x`, or its transpose. It reads only that triangle."""
    x = _floats(x)
    n = _side(x)
    (factor,) = _decompose("cholesky", [(n, n)], x.mT if upper else x)
    return factor.mT if upper else factor


def _pivots(x: Array) -> Array:
    """Factors whose product is the determinant."""
    return _on_host("pivots", [(_side(x) + 1,)], x)[0]


def det(x: Array, /) -> Array:
    """The determinant."""
    x = _floats(x)
    return _like(prod(_pivots(x), axis=-1), x)


def slogdet(x: Array, /) -> SlogdetResult:
    """The determinant's sign, and the logarithm of its size, which does not overflow."""
    x = _floats(x)
    pivots = _pivots(x)
    sign, size = prod(call("sign", pivots), axis=-1), sum(call("log", abs(pivots)), axis=-1)
    return SlogdetResult(_like(sign, x), _like(size, x))


def eigh(x: Array, /) -> EighResult:
    """The rising eigenvalues of a symmetric matrix, and its eigenvectors as columns. It reads the lower triangle."""
    x = _floats(x)
    n = _side(x)
    return EighResult(*_decompose("eigh", [(n,), (n, n)], x))


def eigvalsh(x: Array, /) -> Array:
    """The rising eigenvalues of a symmetric matrix. It reads the lower triangle."""
    x = _floats(x)
    return _decompose("eigvalsh", [(_side(x),)], x)[0]


def solve(x1: Array, x2: Array, /) -> Array:
    """The `x` with `x1 @ x == x2`, where `x2` is a vector or a stack of matrices."""
    a, b = map(_floats, common(x1, x2))
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    n, (rows, columns, _) = _side(a), _sides(b)
    if rows != n:
        raise ValueError(f"solve: the shapes {a.shape} and {b.shape} do not fit")
    stacks = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = broadcast_to(a, (*stacks, n, n)), broadcast_to(b, (*stacks, n, columns))
    return _decompose("solve", [(n, columns)], a, b)[0]


def inv(x: Array, /) -> Array:
    """The inverse."""
    x = _floats(x)
    return solve(x, eye(_side(x), dtype=x.dtype, device=x.device))


def qr(x: Array, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """`Q` with orthonormal columns and upper triangular `R`, whose product is `x`."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f"mode is 'reduced' or 'complete', not {mode!r}")
    x = _floats(x)
    rows, columns, fewer = _sides(x)
    kind, inner = ("qr", fewer) if mode == "reduced" else ("complete qr", rows)
    return QRResult(*_decompose(kind, [(rows, inner), (inner, columns)], x))


def svd(x: Array, /, *, full_matrices: bool = True) -> SVDResult:
    """The singular value decomposition, with the values falling."""
    x = _floats(x)
    rows, columns, fewer = _sides(x)
    if full_matrices:
        return SVDResult(*_decompose("full svd", [(rows, rows), (fewer,), (columns, columns)], x))
    return SVDResult(*_decompose("svd", [(rows, fewer), (fewer,), (fewer, columns)], x))


def svdvals(x: Array, /) -> Array:
    """The singular values, falling."""
    x = _floats(x)
    return _decompose("svdvals", [(_sides(x)[2],)], x)[0]


def _significant(values: Array, x: Array, rtol: float | Array | None) -> Array:
    """Which of the singular values of `x` count."""
    if rtol is None:
        rtol = builtins.max(x.shape[-2:]) * finfo(x).eps
    return values > values[..., :1] * asarray(rtol, dtype=x.dtype, device=x.device)[..., None]


def matrix_rank(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """How many singular values exceed `rtol` times the greatest."""
    x = _floats(x)
    return count_nonzero(_significant(svdvals(x), x, rtol), axis=-1)


def pinv(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """The pseudo-inverse. Singular values up to `rtol` times the greatest count as zero."""
    x = _floats(x)
    u, values, vh = svd(x, full_matrices=False)
    inverses = call("where", _significant(values, x, rtol), 1 / values, 0)
    return (vh.mT * inverses[..., None, :]) @ u.mT


def matrix_power(x: Array, n: int, /) -> Array:
    """The product of `n` factors `x`, or of `-n` of its inverse."""
    x = as_array(x)
    result = call("copy", broadcast_to(eye(_side(x), dtype=x.dtype, device=x.device), x.shape))
    if n == 0:
        return result
    base = inv(x) if n < 0 else x
    result = call("copy", base)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


def matrix_transpose(x: Array, /) -> Array:
    """Swaps the last two axes."""
    return as_array(x).mT


def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    """The elements on one diagonal of each matrix. A positive offset is above the main one."""
    x = as_array(x)
    _sides(x)
    x = x[..., offset:] if offset >= 0 else x[..., -offset:, :]
    places = arange(_sides(x)[2], device=x.device)
    return x[..., places, places]


def trace(x: Array, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Array:
    """The sum of one diagonal of each matrix."""
    return sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def outer(x1: Array, x2: Array, /) -> Array:
    """The matrix of all products of two vectors' elements."""
    a, b = common(x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"outer needs two vectors, not the shapes {a.shape} and {b.shape}")
    return a[:, None] * b


def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The cross product of vectors of three elements along an axis."""
    a, b = (moveaxis(it, axis_of(axis, it.ndim), -1) for it in common(x1, x2))
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError(f"cross needs vectors of 3 elements, not {a.shape[-1]} and {b.shape[-1]}")
    return stack(
        [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))], axis=axis
    )


def vector_norm(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False, ord: float = 2) -> Array:
    """The norm of order `ord` over some axes, or all."""
    x = _floats(x)
    if ord > 0:
        return call("vector_norm", x, axes_of(axis, x.ndim), keepdims, ord)
    if ord == 0:
        return cast(count_nonzero(x, axis=axis, keepdims=keepdims), x.dtype)
    if ord == -math.inf:
        return min(abs(x), axis=axis, keepdims=keepdims)
    return sum(abs(x) ** ord, axis=axis, keepdims=keepdims) ** (1 / ord)


def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] = "fro") -> Array:
    """The norm of each matrix: 'fro', 'nuc', or 1, 2 or inf of either sign."""
    x = _floats(x)
    _sides(x)
    if ord == "fro":
        norms = vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        norms = sum(svdvals(x), axis=-1)
    elif not isinstance(ord, str) and abs(ord) in (1, 2, math.inf):
        values = svdvals(x) if abs(ord) == 2 else sum(abs(x), axis=-2 if abs(ord) == 1 else -1)
        is_empty = values.shape[-1] == 0
        norms = (sum if is_empty else max if ord > 0 else min)(values, axis=-1)
    else:
        raise ValueError(f"{ord!r} is not the order of a matrix norm")
    return norms[..., None, None] if keepdims else norms
