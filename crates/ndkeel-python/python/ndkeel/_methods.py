"""The array's methods that need no speed. `install` puts them on the native class."""

import enum
import math
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from . import _creation, _manipulation, _native, _reductions
from ._dtypes import DeviceLike, DType, bool_, default_float, float64, int64
from ._inspection import VERSIONS
from ._native import Array, Device, call

#: NumPy's, for printing.
_LINE_WIDTH, _ABRIDGED_ABOVE = 75, 1000


class DLDeviceType(enum.IntEnum):
    CPU = 1
    WEBGPU = 15


def _text(x: Array, is_repr: bool) -> str:
    return "\n".join(line.rstrip() for line in _native.text(x, is_repr).split("\n"))


def restore(data: bytes, dtype: DType, shape: tuple[int, ...], device: Device, format: str | None) -> Array:
    """Unpickles. Stored pickles name this function and give it these arguments."""
    x = _native.from_bytes(data, dtype, shape, device)
    return x if format is None else _native.as_quantized(x, format)


def _reduction(function: Callable[..., Array]) -> Callable[..., Array]:
    """A method with NumPy's parameters, since `numpy.sum(x)` and its kin call the one of their name."""

    def method(
        self: Array, axis: Any = None, *, dtype: Any = None, out: None = None, keepdims: bool = False
    ) -> Array:
        if out is not None:
            raise TypeError(f"{function.__name__} takes no out")
        return function(self, axis=axis, keepdims=keepdims, **({} if dtype is None else {"dtype": dtype}))

    method.__name__, method.__doc__ = function.__name__, function.__doc__
    return method


class _Methods:
    """Each gets an `Array` as `self`."""

    # NumPy then leaves `ndarray + Array` to the array.
    __array_priority__ = 100

    astype = _creation.astype
    all, any = _reduction(_reductions.all), _reduction(_reductions.any)
    max, min = _reduction(_reductions.max), _reduction(_reductions.min)
    argmax, argmin = _reduction(_reductions.argmax), _reduction(_reductions.argmin)
    sum, prod, mean = _reduction(_reductions.sum), _reduction(_reductions.prod), _reduction(_reductions.mean)

    @property
    def T(self: Any) -> Array:
        """The axes in reverse order."""
        return call("permute_dims", self, list(reversed(range(self.ndim))))

    @property
    def mT(self: Any) -> Array:
        """Each matrix of a stack, transposed."""
        return call("matrix_transpose", self)

    def reshape(self: Any, *shape: Any) -> Array:
        """`ndkeel.reshape`, which also takes the extents one by one."""
        return _manipulation.reshape(self, shape[0] if len(shape) == 1 else shape)

    def copy(self: Any) -> Array:
        """The same values in memory of their own."""
        return _native.transfer(self, self.device)

    def to_device(self: Any, device: DeviceLike, /, *, stream: None = None) -> Array:
        """A copy on another device, or the array itself on its own."""
        if stream is not None:
            raise ValueError("ndkeel has no streams")
        return _creation.asarray(self, device=Device(device))

    def tolist(self: Any) -> Any:
        """The elements as nested lists of Python numbers."""
        items, shape = _native.to_list(self), self.shape
        for axis in reversed(range(self.ndim)):
            items = [items[n * shape[axis] : (n + 1) * shape[axis]] for n in range(math.prod(shape[:axis]))]
        return items[0]

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in VERSIONS:
            raise ValueError(
                f"ndkeel has the revisions {', '.join(VERSIONS)} of the standard, not {api_version}"
            )
        return sys.modules["ndkeel"]

    def __dlpack_device__(self: Any, /) -> tuple[DLDeviceType, int]:
        return (DLDeviceType.CPU if self.device.kind == "cpu" else DLDeviceType.WEBGPU, self.device.index)

    def __dlpack__(
        self: Any,
        /,
        *,
        stream: None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """A capsule of the array's memory, or of a copy if it has a negative stride or is on a GPU."""
        if stream is not None:
            raise ValueError("ndkeel has no streams")
        if tuple(dl_device or self.__dlpack_device__()) != _creation.DLPACK_CPU:
            raise BufferError("ndkeel exports only to the CPU; ask for that device, or use to_device('cpu')")
        if copy is False and self.device.kind != "cpu":
            raise BufferError(f"an array on {self.device} can be exported only as a copy")
        is_versioned = max_version is not None and max_version[0] >= 1
        return _native.to_capsule(self.to_device("cpu"), is_versioned, copy)

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Any:
        """NumPy asks for this where the array has no buffer: on a GPU, quantised, or in bfloat16."""
        import numpy

        host = _creation.asarray(self, dtype=self.dtype, device="cpu", copy=None if copy else copy)
        if host.dtype.name == "bfloat16":
            raise TypeError("NumPy has no bfloat16; convert the array with astype(ndkeel.float32)")
        return numpy.asarray(memoryview(host), dtype=dtype, copy=copy)

    def __len__(self: Any) -> int:
        if self.ndim == 0:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self: Any) -> Iterator[Array]:
        return (self[n] for n in range(len(self)))

    def __contains__(self: Any, value: Any) -> bool:
        return bool(_reductions.any(self == value))

    def __pos__(self: Any) -> Array:
        return call("copy", self)

    def __divmod__(self: Any, other: Any) -> tuple[Array, Array]:
        return self // other, self % other

    def __complex__(self: Any) -> complex:
        return complex(float(self))

    def __round__(self: Any, ndigits: int | None = None) -> float:
        return round(self.item(), ndigits)

    def __copy__(self: Any) -> Array:
        return self.copy()

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Array:
        return self.copy()

    def __reduce__(self: Any) -> tuple[Any, ...]:
        stored = _native.blocks(self) if self.format else self
        return restore, (_native.to_bytes(stored), stored.dtype, stored.shape, self.device, self.format)

    def __format__(self: Any, spec: str) -> str:
        return format(self.item(), spec) if spec and self.ndim == 0 else format(str(self), spec)

    def __str__(self: Any) -> str:
        if _native.is_recording():
            return repr(self)
        return str(self.item()) if self.ndim == 0 and self.dtype is float64 else _text(self, False)

    def __repr__(self: Any) -> str:
        dtype, shape, notes = self.dtype, self.shape, []
        is_recorded = _native.is_recording()
        if is_recorded or self.size > _ABRIDGED_ABOVE or (self.size == 0 and shape != (0,)):
            notes.append(f"shape={shape}")
        if self.format:
            notes.append(f"format={self.format!r}")
        elif is_recorded or self.size == 0 or dtype not in (bool_, int64, default_float(self.device)):
            notes.append(f"dtype={dtype}")
        if self.device.kind != "cpu":
            notes.append(f"device='{self.device}'")
        if is_recorded:
            text = "Array(<being recorded>"
        else:
            text = "Array(" + (_text(self, True) if shape else _text(self[None], True).strip("[ ]"))
        if not notes:
            return text + ")"
        end = ", ".join(notes) + ")"
        is_long = len(text.rpartition("\n")[2]) + 2 + len(end) > _LINE_WIDTH
        return text + (",\n      " if is_long else ", ") + end


def install() -> None:
    for name, method in vars(_Methods).items():
        if callable(method) or isinstance(method, property) or name == "__array_priority__":
            setattr(Array, name, method)
