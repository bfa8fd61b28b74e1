"""New arrays, and arrays of another dtype, device or library."""

import sys
from collections.abc import Sequence
from typing import Any, Literal

from . import _native
from ._axes import Axes, as_tuple
from ._dtypes import (
    BY_NAME,
    WEAK,
    DeviceLike,
    DTypeLike,
    Number,
    as_dtype,
    bool_,
    default_float,
    float64,
    int64,
    result_type,
    with_number,
)
from ._native import Array, Device, DType, Extent, call

__all__ = [
    "arange",
    "asarray",
    "astype",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "linspace",
    "meshgrid",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]

#: DLPack's code and index for the CPU.
DLPACK_CPU = (1, 0)
_BUFFER_KINDS = {
    **dict.fromkeys("bhilqn", "int"),
    **dict.fromkeys("BHILQN", "uint"),
    **dict.fromkeys("efd", "float"),
}


def as_device(device: DeviceLike | None) -> Device:
    return _native.default_device() if device is None else Device(device)


def as_array(x: Any) -> Array:
    return x if type(x) is Array else asarray(x)


def cast(x: Array, dtype: DType) -> Array:
    """`x` itself if it has the dtype."""
    return x if x.dtype is dtype else call("astype", x, dtype)


def float_or(dtype: DTypeLike | None, device: DeviceLike | None) -> DType:
    return default_float(as_device(device)) if dtype is None else as_dtype(dtype)


def _converted(x: Array, dtype: DType | None, device: Device | None, copy: bool | None) -> Array:
    is_moved = device is not None and device != x.device
    is_cast = dtype is not None and dtype is not x.dtype
    if copy is False and (is_moved or is_cast):
        raise ValueError(f"another {'device' if is_moved else 'dtype'} needs a copy, and copy=False")
    # Casting first spares a GPU the float64 that it may not have.
    if dtype is not None and (is_cast or x.format):
        x, copy = call("astype", x, dtype), False
    return _native.transfer(x, device or x.device) if is_moved or copy else x


def _from_buffer(view: memoryview, dtype: DType | None, device: Device, copy: bool | None) -> Array:
    code = view.format.lstrip("@=<>!")
    own = bool_ if code == "?" else BY_NAME.get(f"{_BUFFER_KINDS.get(code)}{8 * view.itemsize}")
    if own is None:
        raise TypeError(f"ndkeel has no dtype for a buffer of the format {view.format!r}")
    is_swapped = view.format[0] in (">!" if sys.byteorder == "little" else "<")
    # NumPy's scalars are read-only buffers, and an array of one should not be.
    is_scalar = view.readonly and not view.ndim and copy is None
    # A recording cannot move memory between devices, but can hold a constant.
    is_constant = _native.is_recording() and device.kind != "cpu"
    if not (is_swapped or is_scalar or is_constant) and (x := _native.from_buffer(view, own)) is not None:
        return _converted(x, dtype, device, copy)
    if copy is False:
        raise ValueError("the buffer is misaligned or byte-swapped, which needs a copy, and copy=False")
    data = view.tobytes()
    x = _native.from_bytes(data[::-1] if is_swapped else data, own, view.shape or (), device)
    return cast(call("copy", call("flip", x)) if is_swapped else x, dtype or own)


def _from_lists(lists: Any, dtype: DType | None, device: DeviceLike | None) -> Array:
    target = as_device(device)
    x = _native.from_lists(lists, dtype, default_float(target), target)
    if x is not None:
        return x
    # Some items are arrays.
    if device is None:
        device = next((it.device for it in lists if isinstance(it, Array)), None)
    parts = [asarray(it, dtype=dtype, device=device) for it in lists]
    common = result_type(*parts)
    return call("stack", [cast(part, common) for part in parts])


def asarray(
    obj: Any,
    /,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    copy: bool | None = None,
) -> Array:
    """An array of a number, nested sequences, a buffer or another library's array.

    On the CPU it shares the memory of `obj` where it can. `copy=True` never does, and `copy=False`
    raises ValueError if it cannot. Read-only memory gives a frozen array, and must not change.
    """
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(obj, Array):
        return _converted(obj, dtype, None if device is None else Device(device), copy)
    if not isinstance(obj, (*WEAK, list, tuple)):
        try:
            view = memoryview(obj)
        except (TypeError, ValueError, BufferError):
            pass
        else:
            return _from_buffer(view, dtype, as_device(device), copy)
        if hasattr(obj, "__dlpack__"):
            return _converted(_from_capsule(obj, None), dtype, as_device(device), copy)
        if hasattr(obj, "__array__"):
            return _from_buffer(memoryview(obj.__array__()), dtype, as_device(device), copy)
        if not isinstance(obj, Sequence) or isinstance(obj, str):
            raise TypeError(f"ndkeel cannot make an array of {type(obj).__name__}")
        obj = list(obj)
    if copy is False:
        raise ValueError(f"an array of {type(obj).__name__} is a copy, and copy=False")
    if isinstance(obj, Extent):
        return call("full", (), obj, dtype or int64, device=device)
    return _from_lists(obj, dtype, device)


def _from_capsule(x: Any, copy: bool | None) -> Array:
    options: dict[str, Any] = {"max_version": (1, 0)}
    if copy is False:
        options["copy"] = False
    if x.__dlpack_device__()[0] != DLPACK_CPU[0]:
        options["dl_device"] = DLPACK_CPU
    try:
        capsule = x.__dlpack__(**options)
    except TypeError:
        # A producer from before version 1 takes no such options.
        capsule = x.__dlpack__()
    return _native.from_capsule(capsule)


def from_dlpack(x: Any, /, *, device: DeviceLike | None = None, copy: bool | None = None) -> Array:
    """An array over the memory of another library's CPU array. One on another device is copied."""
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"{type(x).__name__} has no __dlpack__; use asarray")
    shared = x if isinstance(x, Array) else _from_capsule(x, copy)
    return asarray(shared, device=device, copy=copy)


def astype(x: Array, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceLike | None = None) -> Array:
    """Converts. Floats truncate and saturate to integers, with NaN giving 0; integers wrap."""
    return asarray(x, dtype=as_dtype(dtype), device=device, copy=copy or None)


def zeros(shape: Axes, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Array:
    """An array of zeros."""
    return call("zeros", as_tuple(shape), float_or(dtype, device), device=device)


def ones(shape: Axes, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Array:
    """An array of ones."""
    return call("ones", as_tuple(shape), float_or(dtype, device), device=device)


def empty(shape: Axes, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Array:
    """An array to be written. It starts as zeros, since ndkeel never shows unwritten memory."""
    return zeros(shape, dtype=dtype, device=device)


def full(
    shape: Axes,
    fill_value: Number | Array,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """An array of one value."""
    value = asarray(fill_value, dtype=dtype, device=device)
    return call("full", as_tuple(shape), value, value.dtype)


def full_like(
    x: Array,
    /,
    fill_value: Number | Array,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """An array of one value with the shape of `x`, and by default its dtype and device."""
    x = as_array(x)
    dtype = x.dtype if dtype is None else dtype
    return full(x.shape, fill_value, dtype=dtype, device=device or x.device)


def zeros_like(x: Array, /, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Array:
    """Zeros with the shape of `x`, and by default its dtype and device."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Array, /, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Array:
    """Ones with the shape of `x`, and by default its dtype and device."""
    return full_like(x, 1, dtype=dtype, device=device)


def empty_like(x: Array, /, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Array:
    """`empty` with the shape of `x`, and by default its dtype and device."""
    return full_like(x, 0, dtype=dtype, device=device)


def _number(value: Any) -> Any:
    """Another library's scalar, or an array with no axes, as Python's."""
    return value if isinstance(value, WEAK) else as_array(value).item()


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """From `start` in steps, up to but without `stop`. One argument is the stop."""
    numbers = [_number(it) for it in ((0, start, step) if stop is None else (start, stop, step))]
    if dtype is None:
        dtype = int64
        for number in numbers:
            dtype = with_number(dtype, number, float_or(None, device))
    dtype = as_dtype(dtype)
    if all(isinstance(it, int) for it in numbers) and max(map(abs, numbers)) >= 2**63:
        # The op counts in int64.
        return asarray(range(*numbers), dtype=dtype, device=device)
    return call("arange", *numbers, dtype, device=device)


def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    endpoint: bool = True,
) -> Array:
    """`num` evenly spaced values from `start`, with `stop` unless `endpoint` is false."""
    start, stop, dtype = _number(start), _number(stop), float_or(dtype, device)
    if dtype.kind != "f":
        reals = linspace(start, stop, num, dtype=float64, device=device, endpoint=endpoint)
        return cast(call("floor", reals), dtype)
    if endpoint or num <= 0:
        return call("linspace", start, stop, num, dtype, device=device)
    return call("linspace", start, stop, num + 1, dtype, device=device)[:-1]


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """A matrix with ones on diagonal `k`, and zeros elsewhere."""
    shape = (n_rows, n_rows if n_cols is None else n_cols)
    full = call("broadcast_to", ones((), dtype=dtype, device=device), shape)
    k = max(-(2**62), min(k, 2**62))
    return call("triu", call("tril", full, k), k)


def meshgrid(*arrays: Array, indexing: Literal["xy", "ij"] = "xy") -> tuple[Array, ...]:
    """The coordinates of a grid, from those along each of its axes."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing is 'xy' or 'ij', not {indexing!r}")
    vectors, axes = [as_array(it) for it in arrays], list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [vectors[axis].size for axis in axes]
    lines = (
        call("reshape", vector, [vector.size, *[1] * (len(shape) - axis - 1)])
        for vector, axis in zip(vectors, axes)
    )
    return tuple(call("copy", call("broadcast_to", line, shape)) for line in lines)
