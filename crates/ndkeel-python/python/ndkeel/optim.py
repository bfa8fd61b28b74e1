"""Optimisers, which update their parameters in place. A step can be part of a compiled function."""

import os
from collections.abc import Mapping
from typing import Any

from . import _native
from ._gradients import leaves
from ._native import Array

__all__ = ["SGD", "AdamW", "Optimizer", "clip_norm"]


def _paths(tree: Any, path: str = "") -> dict[str, Array]:
    """The arrays of a tree in order, by names such as `layers.0.weight`."""
    if isinstance(tree, (dict, list, tuple)):
        items = tree.items() if isinstance(tree, dict) else enumerate(tree)
        return {name: x for key, it in items for name, x in _paths(it, f"{path}{key}.").items()}
    return {path.removesuffix(".") or "0": leaves(tree)[0]} if hasattr(tree, "__dlpack__") else {}


class Optimizer:
    """Parameters, as an array or tuples, lists and dicts of them, with the state of their updates."""

    def __init__(self, params: Any, method: Any, settings: list[float]) -> None:
        arrays = leaves(params)
        self.params, self._named = params, _paths(params)
        if len(self._named) != len(arrays):
            raise ValueError("two parameters have the same path of keys")
        self._optimizer: _native.Optimizer = method(arrays[0].device, arrays, settings)

    @property
    def lr(self) -> float:
        """The learning rate. A schedule sets it between calls, and a compiled step follows."""
        return self._optimizer.rate()

    @lr.setter
    def lr(self, rate: float) -> None:
        self._optimizer.set_rate(rate)

    @property
    def state(self) -> dict[str, Array]:
        """The running means and the count of steps, by their names in a checkpoint."""
        return dict(self._optimizer.state())

    def step(self, gradients: Any) -> None:
        """Updates each parameter. The gradients have the parameters' form."""
        named = _paths(gradients)
        if named.keys() != self._named.keys():
            raise ValueError(f"the gradients are {list(named)}, and the parameters {list(self._named)}")
        self._optimizer.step([named[name] for name in self._named])

    def save(self, path: str | os.PathLike[str], others: Mapping[str, Array] | None = None) -> None:
        """Writes the parameters, `others`, its own state and the random generator to a safetensors file."""
        self._optimizer.save(path, [*self._named.items(), *(others or {}).items()])

    def restore(self, path: str | os.PathLike[str], others: Mapping[str, Array] | None = None) -> None:
        """Loads what `save` wrote in place, so that the run goes on with the same bits."""
        self._optimizer.restore(path, [*self._named.items(), *(others or {}).items()])


class SGD(Optimizer):
    """Stochastic gradient descent, with PyTorch's steps."""

    def __init__(
        self, params: Any, lr: float = 1e-3, *, momentum: float = 0.0, weight_decay: float = 0.0
    ) -> None:
        super().__init__(params, _native.Optimizer.sgd, [lr, momentum, weight_decay])


class AdamW(Optimizer):
    """Adam with weight decay that is apart from the gradient, with PyTorch's steps and defaults."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(params, _native.Optimizer.adamw, [lr, *betas, eps, weight_decay])


def clip_norm(gradients: Any, most: float) -> Array:
    """Scales gradients in place so that their joint norm is at most `most`. It gives the norm that they had."""
    arrays = leaves(gradients)
    return _native.clip_norm(arrays[0].device, arrays, most)
