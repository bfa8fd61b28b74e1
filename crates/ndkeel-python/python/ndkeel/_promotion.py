"""Elementwise calls whose operands are not yet of one dtype that the op takes.

The runtime promotes nothing. Calls that need no promotion never come here.
"""

import math
from collections.abc import Sequence
from typing import Any

from . import _native
from ._axes import is_same
from ._catalogue import OPS
from ._creation import as_device, asarray, cast, ones_like
from ._dtypes import KINDS, WEAK, bool_, default_float, float32, iinfo, int8, int64, result_type
from ._native import Array, Device, DType, Extent, call

_ON_BOOL = {
    "abs": "copy",
    "add": "logical_or",
    "bitwise_and": "logical_and",
    "bitwise_invert": "logical_not",
    "bitwise_or": "logical_or",
    "bitwise_xor": "logical_xor",
    "maximum": "logical_or",
    "minimum": "logical_and",
    "multiply": "logical_and",
}
_ROUNDINGS = {"ceil", "floor", "round", "trunc"}
_COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}


def _device_of(operands: Sequence[Any]) -> Device:
    """A GPU, if any operand is on one."""
    devices = [it.device for it in operands if isinstance(it, Array)] or [as_device(None)]
    return next((it for it in devices if it.kind != "cpu"), devices[0])


def _placed(operand: Any, device: Device) -> Array:
    """As in PyTorch, a CPU array with no axes may stand beside a GPU's, as a number may."""
    if isinstance(operand, Array) and (operand.ndim or operand.device.kind != "cpu"):
        return operand
    return asarray(operand, device=device)


def _operands(operands: Sequence[Any], device: Device) -> list[Any]:
    """Arrays and numbers, at least one of them an array."""
    if all(isinstance(it, WEAK) for it in operands):
        return [asarray(operands[0], device=device), *operands[1:]]
    return [it if isinstance(it, WEAK) else _placed(it, device) for it in operands]


def common(*operands: Any) -> list[Array]:
    """All as arrays of the dtype to which they promote."""
    device = _device_of(operands)
    found = _operands(operands, device)
    dtype = result_type(*found)
    return [
        cast(it, dtype) if isinstance(it, Array) else asarray(it, dtype=dtype, device=device) for it in found
    ]


def _fits(operand: Any, dtype: DType) -> bool:
    if not isinstance(operand, int) or dtype.kind not in "iu":
        return True
    return iinfo(dtype).min <= operand <= iinfo(dtype).max


def _convert(operand: Any, dtype: DType) -> Any:
    if isinstance(operand, Array):
        return cast(operand, dtype)
    if not _fits(operand, dtype):
        raise OverflowError(f"the Python integer {operand} is out of bounds for {dtype}")
    if isinstance(operand, Extent):
        return operand
    return {"b": bool, "f": float}.get(dtype.kind, int)(operand)


def _integer_power(base: Any, exponent: Any) -> Array:
    """By squaring. A negative exponent in an array gives the quotient, rounded toward zero."""
    if isinstance(exponent, int):
        if exponent < 0:
            raise ValueError("an integer has no negative power; convert it to a float")
        result = ones_like(base)
        for digit in f"{exponent:b}":
            result = result * result * base if digit == "1" else result * result
        return result
    base, exponent = common(base, exponent)
    result, square = ones_like(base), base
    for bit in range(8 * base.dtype.itemsize):
        result = call("where", (exponent >> bit) & 1 == 1, result * square, result)
        square = square * square
    if base.dtype.kind == "u":
        return result
    return call("where", (exponent < 0) & (abs(base) != 1), 0, result)


def _floor_divide(a: Array, b: Array) -> Array:
    """The op follows Python at an infinity, where the standard prefers the floor of the quotient."""
    return call("where", call("isinf", a) | call("isinf", b), a / b, call("floor_divide", a, b))


def apply(name: str, operands: Sequence[Any]) -> Array:
    """Calls an op on the promoted operands. One that takes only floats makes floats of integers."""
    device = _device_of(operands)
    if name == "where":
        condition, values = cast(_placed(operands[0], device), bool_), _operands(operands[1:], device)
        dtype = result_type(*values)
        return call(name, condition, *(_convert(it, dtype) for it in values))
    operands = _operands(operands, device)
    dtype, takes = result_type(*operands), OPS[name].dtypes
    if name in _COMPARISONS and not all(_fits(it, dtype) for it in operands):
        # A number beyond the dtype is beyond every element.
        operands = [it if _fits(it, dtype) else math.inf * (1 if it > 0 else -1) for it in operands]
        dtype = float32
    elif name == "floor_divide" and dtype.kind == "f":
        return _floor_divide(*common(*operands))
    elif dtype.name in takes:
        pass
    elif dtype is bool_ and name in _ON_BOOL:
        name = _ON_BOOL[name]
    elif takes == ["bool"]:
        dtype = bool_
    elif name in _ROUNDINGS:
        name = "copy"
    elif name == "matmul":
        return cast(call(name, *(_convert(it, int64) for it in operands)), dtype)
    elif name == "pow":
        return _integer_power(*(_convert(it, int8 if dtype is bool_ else dtype) for it in operands))
    elif "int8" not in takes:
        dtype = default_float(device)
    elif dtype is bool_ and name not in ("negative", "subtract"):
        dtype = int8
    return call(name, *(_convert(it, dtype) for it in operands))


def operate(name: str, operands: Sequence[Any]) -> Any:
    """`apply` for an operator, which leaves what makes no array to the other operand's class."""
    try:
        operands = _operands(operands, _device_of(operands))
    except TypeError:
        return NotImplemented
    return apply(name, operands)


def update(name: str, operands: Sequence[Any]) -> Array:
    """`apply` into the first operand. As in NumPy, the result may be wider but not of a higher kind."""
    target, result = operands[0], apply(name, operands)
    if KINDS.index(result.dtype.kind) > KINDS.index(target.dtype.kind):
        raise TypeError(f"{name}: a result of {result.dtype} cannot be written in place to {target.dtype}")
    if result.ndim != target.ndim or not all(map(is_same, result.shape, target.shape)):
        raise ValueError(f"{name}: a result of shape {result.shape} does not fit {target.shape}")
    _native.assign(target, cast(result, target.dtype))
    return target
