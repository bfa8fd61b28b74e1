"""The standard's elementwise functions that are not ops of the catalogue as they are."""

from ._creation import as_array, asarray, cast, zeros_like
from ._dtypes import BY_NAME, default_float, finfo, iinfo
from ._native import Array, call, reinterpret
from ._promotion import apply, common

__all__ = ["clip", "conj", "imag", "nextafter", "positive", "real", "sign"]


def positive(x: Array, /) -> Array:
    """`+x`, which is a copy."""
    return call("copy", as_array(x))


def real(x: Array, /) -> Array:
    """The real part, which is `x` itself."""
    return as_array(x)


def imag(x: Array, /) -> Array:
    """The imaginary part, which is zero."""
    return zeros_like(x)


def conj(x: Array, /) -> Array:
    """The complex conjugate, which is a copy."""
    return positive(x)


def sign(x: Array, /) -> Array:
    """-1, 0 or 1, or NaN for NaN."""
    # The op keeps the sign of a zero, and the standard does not.
    return apply("sign", (x,)) + 0


def clip(x: Array, /, min: Array | float | None = None, max: Array | float | None = None) -> Array:
    """Each element, or the nearest bound. The result has the dtype of `x`, unless that is an integer
    dtype and a bound is a float."""
    x = result = as_array(x)
    if min is None and max is None:
        return positive(x)
    for name, bound in (("maximum", min), ("minimum", max)):
        if isinstance(bound, int) and x.dtype.kind in "iu":
            bound = sorted((iinfo(x).min, bound, iinfo(x).max))[1]
        if bound is not None:
            result = apply(name, (result, bound))
    return cast(result, x.dtype) if (result.dtype.kind == "f") == (x.dtype.kind == "f") else result


def nextafter(x1: Array | float, x2: Array | float, /) -> Array:
    """The float next to `x1` in the direction of `x2`."""
    start, goal = common(x1, x2)
    dtype = start.dtype if start.dtype.kind == "f" else default_float(start.device)
    start, goal = call("astype", start, dtype), cast(goal, dtype)
    # Floats of one sign are ordered as their bits are.
    bits = reinterpret(start, BY_NAME[f"int{8 * dtype.itemsize}"])
    moved = reinterpret(call("where", (start < goal) == (start > 0), bits + 1, bits - 1), dtype)
    least = asarray(finfo(dtype).smallest_normal * finfo(dtype).eps, dtype=dtype, device=start.device)
    moved = call("where", start == 0, call("copysign", least, goal), moved)
    moved = call("where", call("isnan", start) | call("isnan", goal), start + goal, moved)
    return call("where", start == goal, goal, moved)
