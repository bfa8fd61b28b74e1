"""ONNX models, on the CPU or any GPU."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from . import _native
from ._creation import as_device, asarray
from ._dtypes import BY_NAME, DeviceLike
from ._native import Array, DType

__all__ = ["Model", "Port"]


class Port(NamedTuple):
    """An input or an output, as far as the model states it. A free axis is given by its name."""

    name: str
    dtype: DType | None
    shape: tuple[int | str, ...] | None


def _ports(rows: list[tuple[str, str | None, list[int | str] | None]]) -> list[Port]:
    return [
        Port(name, BY_NAME.get(dtype or ""), None if axes is None else tuple(axes))
        for name, dtype, axes in rows
    ]


class Model:
    """A model from a `.onnx` file. `trainable` chooses by name the weights that stay open to writing."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        device: DeviceLike | None = None,
        trainable: Callable[[str], bool] | None = None,
    ) -> None:
        self.device = as_device(device)
        self._model = _native.Model(path, self.device, trainable)
        self.inputs, self.outputs = _ports(self._model.inputs()), _ports(self._model.outputs())
        #: The trainable weights by name.
        self.weights = dict(self._model.weights())

    def run(self, *arrays: Any, **named: Any) -> dict[str, Array]:
        """The outputs by name. The inputs come in the model's order, by keyword, or as one dict.

        They may be any library's arrays, and go to the model's device. Lists take their input's dtype,
        and arrays must have it. Inside `compile` or a gradient, the model's ops join that recording.
        """
        if len(arrays) == 1 and isinstance(arrays[0], Mapping):
            given = list(arrays[0].items())
        elif len(arrays) <= len(self.inputs):
            given = [(port.name, x) for port, x in zip(self.inputs, arrays)]
        else:
            raise TypeError(
                f"the model takes {[port.name for port in self.inputs]}, not {len(arrays)} arrays"
            )
        dtypes = {port.name: port.dtype for port in self.inputs}
        inputs = [
            (name, asarray(x, dtype=None if hasattr(x, "dtype") else dtypes.get(name), device=self.device))
            for name, x in (*given, *named.items())
        ]
        return dict(self._model.run(inputs))
