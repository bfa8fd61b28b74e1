"""The dtypes, what they hold, and NumPy's rules for promoting them."""

import functools
from typing import Any, NamedTuple

from . import _native
from ._native import Array, Device, DType, Extent

__all__ = [
    "bfloat16",
    "can_cast",
    "finfo",
    "float16",
    "float32",
    "float64",
    "iinfo",
    "int8",
    "int16",
    "int32",
    "int64",
    "isdtype",
    "result_type",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]

BY_NAME = {dtype.name: dtype for dtype in _native.dtypes()}
bool_ = BY_NAME["bool"]
int8, int16, int32, int64 = (BY_NAME[f"int{bits}"] for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (BY_NAME[f"uint{bits}"] for bits in (8, 16, 32, 64))
float16, float32, float64 = (BY_NAME[f"float{bits}"] for bits in (16, 32, 64))
bfloat16 = BY_NAME["bfloat16"]

Number = bool | int | float
#: A dtype, its name, NumPy's dtype of that name, or Python's `bool`, `int` or `float`.
DTypeLike = Any
DeviceLike = Device | str

#: Operands that take the dtype of the arrays beside them.
WEAK = (bool, int, float, Extent)
#: The values of each kind are among those of the next.
KINDS = "buif"

_KINDS_BY_NAME = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "",
    "numeric": "iuf",
}
#: The bits of each float's fraction and exponent.
_FLOAT_BITS = {float16: (10, 5), bfloat16: (7, 8), float32: (23, 8), float64: (52, 11)}


def as_dtype(dtype: DTypeLike) -> DType:
    if isinstance(dtype, DType):
        return dtype
    name = dtype if isinstance(dtype, str) else getattr(dtype, "__name__", None) or str(dtype)
    found = BY_NAME.get({"int": "int64", "float": "float64"}.get(name, name))
    if found is None:
        raise TypeError(f"ndkeel has no dtype {name}; the dtypes are {', '.join(BY_NAME)}")
    return found


def default_float(device: Device) -> DType:
    """Many GPUs have no float64, and the others are slow at it."""
    return float64 if device.kind == "cpu" else float32


@functools.cache
def promote(a: DType, b: DType) -> DType:
    """The smallest dtype that holds both, or float64 if none does."""
    low, high = sorted((a, b), key=lambda it: (KINDS.index(it.kind), it.itemsize))
    if low is high or low is bool_ or (low.kind == high.kind and low.itemsize < high.itemsize):
        return high
    size = max(2 * low.itemsize, high.itemsize)
    if size == high.itemsize:
        return high
    return float64 if size > 8 else BY_NAME[f"{'float' if high.kind == 'f' else 'int'}{8 * size}"]


def with_number(dtype: DType, number: object, real: DType) -> DType:
    """A number changes a dtype only if it is of a higher kind."""
    if isinstance(number, float):
        return dtype if dtype.kind == "f" else real
    return int64 if dtype is bool_ and not isinstance(number, bool) else dtype


def _dtype_of(thing: Array | DTypeLike) -> DType:
    return thing.dtype if isinstance(thing, Array) else as_dtype(thing)


def result_type(*arrays_and_dtypes: Array | Number | DTypeLike) -> DType:
    """The dtype to which arrays, dtypes and numbers promote.

    Where the standard leaves it open, as between integers and floats, it is NumPy's.
    """
    strong = [it for it in arrays_and_dtypes if not isinstance(it, WEAK)]
    if not strong:
        raise ValueError("result_type needs at least one array or dtype")
    dtype = functools.reduce(promote, map(_dtype_of, strong))
    for number in arrays_and_dtypes:
        if isinstance(number, WEAK):
            real = next((default_float(it.device) for it in strong if isinstance(it, Array)), float64)
            dtype = with_number(dtype, number, real)
    return dtype


def can_cast(from_: Array | DTypeLike, to: DTypeLike, /) -> bool:
    """Whether `from_` promotes to `to`."""
    return promote(_dtype_of(from_), as_dtype(to)) is as_dtype(to)


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether a dtype is `kind`, or is of a kind such as 'integral' or 'real floating'."""
    if not isinstance(dtype, DType):
        raise TypeError(f"expected a dtype of ndkeel, not {dtype!r}")
    if isinstance(kind, tuple):
        return any(isdtype(dtype, it) for it in kind)
    if not isinstance(kind, str):
        return dtype is as_dtype(kind)
    if kind not in _KINDS_BY_NAME:
        raise ValueError(f"{kind!r} is not a kind of dtype; the kinds are {list(_KINDS_BY_NAME)}")
    return dtype.kind in _KINDS_BY_NAME[kind]


class FloatInfo(NamedTuple):
    """The limits of a floating-point dtype."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    """The limits of an integer dtype."""

    bits: int
    max: int
    min: int
    dtype: DType


def finfo(type: Array | DTypeLike, /) -> FloatInfo:
    """The limits of a floating-point dtype."""
    dtype = _dtype_of(type)
    if dtype.kind != "f":
        raise ValueError(f"finfo: {dtype} is not a floating-point dtype")
    fraction, exponent = _FLOAT_BITS[dtype]
    eps, bias = 2.0**-fraction, 2 ** (exponent - 1) - 1
    most = (2 - eps) * 2.0**bias
    return FloatInfo(8 * dtype.itemsize, eps, most, -most, 2.0 ** (1 - bias), dtype)


def iinfo(type: Array | DTypeLike, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    dtype = _dtype_of(type)
    if dtype.kind not in "iu":
        raise ValueError(f"iinfo: {dtype} is not an integer dtype")
    bits = 8 * dtype.itemsize
    least = -(2 ** (bits - 1)) if dtype.kind == "i" else 0
    return IntegerInfo(bits, least + 2**bits - 1, least, dtype)
