"""Arrays in `.npy`, `.npz`, `.safetensors` and `.gguf` files."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from . import _native
from ._creation import as_array, as_device
from ._dtypes import DeviceLike
from ._native import Array

__all__ = ["TensorFile", "load", "save"]


class TensorFile(Mapping[str, Array]):
    """The arrays of a file by name. Each is read when it is asked for, and a quantised one stays so."""

    __module__ = "ndkeel"

    def __init__(
        self, path: str | os.PathLike[str], *, device: DeviceLike | None = None, mmap: bool = False
    ) -> None:
        self._file, self._device = _native.File(path, mmap), as_device(device)
        self._names = dict.fromkeys(self._file.names())

    def __getitem__(self, name: str) -> Array:
        return self._file.load(name, self._device)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"TensorFile({list(self)})"

    def metadata(self, key: str) -> str | None:
        """The text under a key in the metadata of a `.safetensors` or `.gguf` file."""
        return self._file.metadata(key)

    def properties(self) -> dict[str, Any]:
        """All the metadata of a `.gguf` file."""
        import json  # It is slow to import, and few need it.

        return json.loads(self._file.properties() or "{}")


def load(path: str | os.PathLike[str], /, *, device: DeviceLike | None = None, mmap: bool = False) -> Any:
    """The array of a `.npy` file, or for any other a `TensorFile` of its arrays by name.

    With `mmap`, CPU arrays are the file's own pages and are frozen. No process may then write to the
    file or shorten it while they live.
    """
    file = TensorFile(path, device=device, mmap=mmap)
    return file["arr_0"] if os.fspath(path).lower().endswith(".npy") else file


def save(
    path: str | os.PathLike[str], arrays: Array | Mapping[str, Array], /, *, compress: bool = False
) -> None:
    """Writes an array or a dict of them. The extension picks `.npy`, `.npz` or `.safetensors`.

    Only `.npz` can be compressed. If writing fails, an old file is left as it was.
    """
    named = arrays if isinstance(arrays, Mapping) else {"arr_0": arrays}
    _native.save(path, [(name, as_array(x)) for name, x in named.items()], named is not arrays, compress)
