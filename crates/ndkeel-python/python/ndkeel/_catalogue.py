"""A function and a stub for each op of the runtime's catalogue, so that a new op needs no code here."""

from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from . import _creation, _dtypes, _native


class Op(NamedTuple):
    name: str
    code: int
    family: str
    summary: str
    dtypes: list[str]
    #: Each as Python writes it, with its kind.
    params: list[tuple[str, str]]


class Param(NamedTuple):
    name: str
    default: str
    kind: str


OPS = {row[0]: Op(*row) for row in _native.catalogue()}

#: The standard reserves `fft` for its extension, which needs complex numbers.
_RENAMED = {"fft": "fft_pairs"}
_ELEMENTWISE = {"unary", "activation", "binary", "ternary"}
_TYPES = {
    "Tensor": "Array",
    "Operand": "Array | float",
    "Shape": "int | Sequence[int]",
    "Int": "int",
    "Bound": "int",
    "Flag": "bool",
    "DType": "DTypeLike",
    "Format": "str",
    "Real": "float",
    "Device": "DeviceLike",
}


def _params(op: Op) -> Iterator[Param]:
    for text, kind in op.params:
        name, _, default = text.partition("=")
        if op.family == "random" and default == "'float32'":
            yield Param(name, "None", "Float")
        elif kind != "Fixed":
            yield Param(name, default, kind or ("Tensor" if name == "x" else ""))
    if op.family == "random":
        yield Param("device", "None", "Device")


def _signature(op: Op, is_typed: bool) -> str:
    """As in the standard, the operands of an elementwise op have no keywords."""
    parts = []
    for name, default, kind in _params(op):
        if is_typed:
            name += f": {_TYPES.get(kind, 'Any')}{' | None' * (default == 'None')}"
        parts.append(f"{name} = {default}" if default else name)
    if op.family in _ELEMENTWISE:
        parts.insert(sum("=" not in part for part in parts), "/")
    return f"def {_RENAMED.get(op.name, op.name)}({', '.join(parts)})"


def _argument(param: Param) -> str:
    name = param.name
    return {
        "Tensor": f"None if {name} is None else _as_array({name})",
        "DType": f"_as_dtype({name})",
        "Float": f"_float_or({name}, device)",
        "Device": "device=device",
    }.get(param.kind, name)


def _definition(op: Op) -> str:
    if op.family in _ELEMENTWISE:
        body = f"_elementwise({op.code}, {', '.join(param.name for param in _params(op))})"
    else:
        body = f"_call({op.name!r}, {', '.join(map(_argument, _params(op)))})"
    return f"{_signature(op, False)}:\n    {op.summary!r}\n    return {body}\n"


def functions(taken: Container[str]) -> dict[str, Any]:
    """The ops as plain functions, but for those whose names are taken by the standard's own."""
    scope = {
        "__name__": "ndkeel",
        "_as_array": _creation.as_array,
        "_as_dtype": _dtypes.as_dtype,
        "_call": _native.call,
        "_elementwise": _native.elementwise,
        "_float_or": _creation.float_or,
    }
    source = "".join(_definition(op) for op in OPS.values() if op.name not in taken)
    made: dict[str, Any] = {}
    # Compiled from text, they have real signatures and cost no more than functions written by hand.
    exec(compile(source, "<ndkeel's catalogue>", "exec"), scope, made)  # noqa: S102
    return made


def stubs(namespace: dict[str, Any]) -> str:
    """The text of `_ops.pyi`, for the ops whose functions in the namespace were made here."""
    lines = [
        "# Generated from the catalogue: cargo xtask python --write-stubs\n",
        "from collections.abc import Sequence\nfrom typing import Any\n",
        "from ._dtypes import DeviceLike, DTypeLike\nfrom ._native import Array\n",
    ]
    for op in OPS.values():
        if namespace[_RENAMED.get(op.name, op.name)].__module__ == "ndkeel":
            lines.append(f'{_signature(op, True)} -> Array:\n    """{op.summary}"""\n')
    return "\n".join(lines)
