"""What the namespace has, as the standard's inspection API asks."""

from typing import Any

from . import _native
from ._creation import as_device
from ._dtypes import BY_NAME, DeviceLike, default_float, int64, isdtype
from ._native import Device, DType

__array_api_version__ = "2025.12"
#: Each revision's programs run on the next.
VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", __array_api_version__)


class Info:
    """The devices, dtypes and optional behaviour of the namespace."""

    def capabilities(self) -> dict[str, Any]:
        """What the standard leaves optional. A compiled function has no shapes that depend on values."""
        is_eager = not _native.is_recording()
        return {"boolean indexing": is_eager, "data-dependent shapes": is_eager, "max dimensions": 32}

    def default_device(self) -> Device:
        """The CPU, except inside `with device:` or a compiled function."""
        return _native.default_device()

    def devices(self) -> tuple[Device, ...]:
        """The CPU, and then every GPU adapter from the best. It opens them all."""
        return tuple(_native.devices())

    def default_dtypes(self, *, device: DeviceLike | None = None) -> dict[str, DType]:
        """The default of each kind. Floats are float64 on the CPU, and float32 on a GPU."""
        return {"real floating": default_float(as_device(device)), "integral": int64, "indexing": int64}

    def dtypes(
        self, *, device: DeviceLike | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """The standard's dtypes by name. Every device has them all, and float16 and bfloat16 besides."""
        as_device(device)
        standard = {name: dtype for name, dtype in BY_NAME.items() if not name.endswith("float16")}
        return {name: dtype for name, dtype in standard.items() if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> Info:
    """The devices, dtypes and optional behaviour of the namespace."""
    return Info()
