"""Gradients as transforms of functions. A gradient is more ops, so inside `compile` it fuses with the rest."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from . import _native
from ._creation import asarray
from ._native import Array, call, flatten, rebuild

__all__ = ["backward", "custom_gradient", "grad", "recompute", "value_and_grad", "vjp"]


def leaves(tree: Any) -> list[Array]:
    """The arrays of a tree that has nothing else whose gradient one might expect."""
    arrays, others = flatten(tree)
    if not arrays or any(it is float or it is int or it is Array for it in others):
        raise TypeError("expected arrays that are not quantised, alone or in tuples, lists and dicts")
    return arrays


def _differentiate(
    function: Callable[[], Any], arrays: list[Array], has_aux: bool
) -> tuple[Any, list[Array]]:
    results = []

    def value() -> Array:
        results.append(function())
        if has_aux and not (isinstance(results[0], tuple) and len(results[0]) == 2):
            raise TypeError("with has_aux, the function must return a pair")
        found = results[0][0] if has_aux else results[0]
        if not isinstance(found, Array):
            raise TypeError(f"a gradient is of an array with one element, not of {type(found).__name__}")
        return found

    gradients = _native.differentiate(arrays, value, None)
    return results.pop(), gradients


def _transform(
    function: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool, keep: Callable[[Any, Any], Any]
) -> Callable[..., Any]:
    places = [argnums] if isinstance(argnums, int) else list(argnums)

    @functools.wraps(function, updated=())
    def transformed(*args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= n < len(args) for n in places):
            raise TypeError(f"argnums={argnums} needs more positional arguments than {len(args)}")
        if len({n % len(args) for n in places}) < len(places):
            raise ValueError(f"argnums={argnums} repeats an argument")
        chosen = tuple(asarray(args[n]) if isinstance(args[n], float) else args[n] for n in places)
        arrays = leaves(chosen)

        def record() -> Any:
            # A gradient belongs to memory, and the function may also reach an argument's another way.
            copies, own = [call("copy", x) for x in arrays], list(args)
            for n, arg in zip(places, rebuild(chosen, copies)):
                own[n] = arg
            result, gradients = _differentiate(lambda: function(*own, **kwargs), copies, has_aux)
            trees = rebuild(chosen, gradients)
            return keep(result, trees[0] if isinstance(argnums, int) else trees)

        return _native.run_recorded(arrays[0].device, record)

    return transformed


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that gives the one number that `function` does, and its gradient.

    The gradient is with respect to the positional arguments `argnums`, each an array or tuples, lists
    and dicts of them, and has their form. With `has_aux`, `function` gives a pair whose first item is
    the number. It is recorded, so it cannot read a value; outside `compile`, at every call.
    """
    return _transform(function, argnums, has_aux, lambda result, gradients: (result, gradients))


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """`value_and_grad` without the value. With `has_aux`, it gives the gradient and the pair's second item."""
    return _transform(
        function, argnums, has_aux, lambda result, found: (found, result[1]) if has_aux else found
    )


def backward(function: Callable[[], Any], params: Any, *, has_aux: bool = False) -> tuple[Any, Any]:
    """The value of `function()`, and its gradient with respect to arrays that it reaches by itself,
    such as a model's weights. Unlike `value_and_grad`, it copies none of them."""
    arrays = leaves(params)
    result, gradients = _native.run_recorded(
        arrays[0].device, lambda: _differentiate(function, arrays, has_aux)
    )
    return result, rebuild(params, gradients)


def vjp(function: Callable[..., Any], primals: Sequence[Any], cotangents: Any) -> tuple[Any, tuple[Any, ...]]:
    """The results of `function(*primals)`, and the gradient of the sum of each times its cotangent."""
    trees, seeds, results = tuple(primals), leaves(cotangents), []
    arrays = leaves(trees)

    def record() -> tuple[Any, tuple[Any, ...]]:
        def values() -> list[Array]:
            results.append(function(*rebuild(trees, copies)))
            return leaves(results[0])

        copies = [call("copy", x) for x in arrays]
        gradients = _native.differentiate(copies, values, seeds)
        return results.pop(), rebuild(trees, gradients)

    return _native.run_recorded(arrays[0].device, record)


def custom_gradient(
    rule: Callable[[list[Array], Array, Array], Sequence[Array]],
) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """Decorates a function of arrays, whose gradients are then `rule(inputs, result, gradient)`."""

    def decorate(function: Callable[..., Array]) -> Callable[..., Array]:
        @functools.wraps(function)
        def decorated(*inputs: Array) -> Array:
            return _native.custom_gradient(inputs, lambda: function(*inputs), rule)

        return decorated

    return decorate


def recompute(function: Callable[..., Array]) -> Callable[..., Array]:
    """Decorates a function, whose inner values a gradient then computes again instead of keeping."""

    @functools.wraps(function)
    def decorated(*args: Any, **kwargs: Any) -> Array:
        return _native.recompute(_native.default_device(), lambda: function(*args, **kwargs))

    return decorated
