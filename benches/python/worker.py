"""The worker that runs the Python peers. protocol/src/lib.rs says what it is asked."""

import copy
import functools
import json
import math
import struct
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from device import DEVICE, VERSION, synchronize
from spellings import NUMPY, PYTORCH
from torch.optim.adam import adam

Node = dict[str, Any]
#: Does the work once and returns its results.
Call = Callable[[], list[Any]]

#: As in the protocol.
SAMPLES = 65_521
#: As in the `adam` row.
ADAM = {"lr": 0.01, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}


class Row:
    """The work with its inputs' bytes."""

    def __init__(self, work: dict[str, Any], payload: bytes) -> None:
        self.nodes: list[Node] = work["nodes"]
        self.results: list[int] = work["results"]
        self.reuse: bool = work["reuse"]
        self.payload = memoryview(payload)
        #: Whether a random op gives what ndkeel drew, so that the results can be compared.
        self.given_draws = False
        #: The arrays that the peers made of the inputs.
        self.inputs: list[tuple[Node, Any]] = []

    def given(self, node: Node, xp: Any, device: str = "cpu") -> Any:
        """A copy of a node's data, in memory from the library's own allocator."""
        start, end = node["data"]
        values = np.frombuffer(self.payload[start:end], node["dtype"])
        array = empty(node, xp, "cpu")
        np.asarray(array)[...] = values.reshape(node["shape"])
        return array if device == "cpu" else array.to(device)


def empty(node: Node, xp: Any, device: str) -> Any:
    return xp.empty(node["shape"], dtype=getattr(xp, node["dtype"]), device=device)


def source(arg: Any) -> str:
    if isinstance(arg, dict):
        return f"v{arg['value']}"
    if isinstance(arg, list):
        return f"[{', '.join(map(source, arg))}]"
    return f"xp.{arg}" if isinstance(arg, str) else repr(arg)


def expression(node: Node, spellings: dict[str, str], out: str | None) -> str:
    op = node["op"]
    if op == "minimum" and not isinstance(node["args"][1], dict):
        op = "clamp_max"  # PyTorch's minimum takes no plain number.
    spelling = spellings.get(op, f"xp.{op}({{args}}{{out}})")
    if out and not writes_into(node, spellings):
        raise ValueError(f"{node['op']} cannot write into a given array")
    args = [source(arg) for arg in node["args"]]
    axis, last = (args[1], args[1]) if len(args) > 1 else ("None", "-1")
    into = f", out={out}" if out else ""
    return spelling.format(*args, args=", ".join(args), axis=axis, last=last, out=into)


def writes_into(node: Node, spellings: dict[str, str]) -> bool:
    return "{out}" in spellings.get(node["op"], "{out}")


def generic(
    row: Row, xp: Any, spellings: dict[str, str], in_place: bool = False, device: str = "cpu"
) -> Call:
    """The nodes as one straight-line function, so that a call pays for no interpreter of ours.

    With `in_place`, every op writes into one array.
    """
    names: dict[str, Any] = {"xp": xp, "F": torch.nn.functional, "device": device}
    lines, shared = [], None
    for n, node in enumerate(row.nodes):
        if node["op"] == "input" or (node["data"] and row.given_draws):
            names[f"v{n}"] = row.given(node, xp, device)
            row.inputs.append((node, names[f"v{n}"]))
        elif node["setup"]:
            names[f"v{n}"] = eval(expression(node, spellings, None), names)
        elif node["into"] is not None:
            lines.append(expression(node, spellings, f"v{node['into']}"))
        elif row.reuse and not node["data"] and writes_into(node, spellings):
            if shared is None or not in_place:
                shared = empty(node, xp, device)
            names[f"v{n}"] = shared
            lines.append(expression(node, spellings, f"v{n}"))
        else:
            lines.append(f"v{n} = {expression(node, spellings, None)}")
    results = f"[{', '.join(f'v{n}' for n in row.results)}]"
    if all(f"v{n}" in names for n in row.results):
        names["results"], results = eval(results, names), "results"
    exec("\n    ".join(["def call():", *lines, f"return {results}"]), names)  # noqa: S102
    return names["call"]


def optimiser(row: Row, **kind: bool) -> Call:
    """PyTorch's own Adam, below the `Optimizer` class and its overhead."""
    inputs = [row.given(node, torch) for node in row.nodes if node["op"] == "input"]
    params, gradients, means, squares = (inputs[n::4] for n in range(4))
    steps = [torch.zeros(()) for _ in params]
    results = [array for group in zip(params, means, squares) for array in group]
    settings: dict[str, Any] = {"amsgrad": False, "maximize": False, "weight_decay": 0.0, **ADAM, **kind}

    def call() -> list[Any]:
        adam(params, gradients, means, squares, [], steps, **settings)
        return results

    return call


def compiled(row: Row) -> Call:
    """torch.compile at its fastest: the kernels are called from C++, and no guard is checked."""
    row = copy.copy(row)
    row.reuse = False  # It plans its own memory, and fuses less across `out=`.
    torch.compiler.reset()
    torch.compiler.set_stance("default")
    options: dict[str, Any] = {"cpp_wrapper": True, "size_asserts": False}
    call = torch.compile(generic(row, torch, PYTORCH), fullgraph=True, dynamic=False, options=options)
    call()
    torch.compiler.set_stance(skip_guard_eval_unsafe=True)
    return call


def cuda(row: Row) -> Call:
    return generic(row, torch, PYTORCH, device=DEVICE)


def cuda_graph(row: Row) -> Call:
    eager, graph = cuda(row), torch.cuda.CUDAGraph()
    eager()
    with torch.cuda.graph(graph):
        results = eager()

    def call(_inputs: Call = eager) -> list[Any]:
        graph.replay()
        return results

    return call


def cuda_copy(row: Row) -> Call:
    """A copy that reads and writes as many bytes as the row's inputs and results have."""
    moved = sum(math.prod(it["shape"]) * np.dtype(it["dtype"]).itemsize for it in row.nodes)
    source, target = (torch.rand(moved // 8, device=DEVICE) for _ in range(2))
    return lambda: [target.copy_(source)][:0]


PEERS: dict[str, Callable[[Row], Call]] = {
    "cuda": cuda,
    "cuda-copy": cuda_copy,
    "cuda-graph": cuda_graph,
    "numpy": functools.partial(generic, xp=np, spellings=NUMPY),
    "pytorch": functools.partial(generic, xp=torch, spellings=PYTORCH),
    "pytorch-compile": compiled,
    "pytorch-in-place": functools.partial(generic, xp=torch, spellings=PYTORCH, in_place=True),
    "pytorch-foreach": functools.partial(optimiser, foreach=True),
    "pytorch-fused": functools.partial(optimiser, fused=True),
}


def sample(result: Any) -> bytes:
    flat = np.asarray(result.cpu() if torch.is_tensor(result) else result).reshape(-1)
    return flat[:: -(-len(flat) // SAMPLES) | 1].astype(np.float64).tobytes()


def prepare(peer: Callable[[Row], Call], row: Row) -> tuple[Call, bytes]:
    """The call to time, and the results of one call on the inputs and draws that ndkeel had."""
    row.given_draws = any(node["data"] and node["op"] != "input" for node in row.nodes)
    row.inputs.clear()
    call = peer(row)
    # Warming up may have updated them.
    for node, array in row.inputs if peer in (compiled, cuda_graph) else []:
        array.copy_(row.given(node, torch))
    samples = b"".join(map(sample, call()))
    if row.given_draws:
        row.given_draws = False
        call = peer(row)
    return call, samples


def seconds(call: Call, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        call()
    synchronize()
    return time.perf_counter() - start


def serve() -> None:
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    calls: dict[str, Call] = {}
    while line := requests.readline():
        ((kind, body),) = json.loads(line).items()
        payload = requests.read(*struct.unpack("<Q", requests.read(8)))
        reply: dict[str, Any] = {}
        samples = b""
        try:
            if kind == "load":
                calls.clear()
                row = Row(body, payload)
            elif kind == "prepare":
                calls[body], samples = prepare(PEERS[body], row)
                reply["version"] = np.__version__ if body == "numpy" else VERSION
            else:
                reply["seconds"] = seconds(calls[body[0]], body[1])
        except Exception as error:  # noqa: BLE001 - the harness reports it and goes on
            reply["error"] = f"{type(error).__name__}: {error}"
        replies.write(json.dumps(reply).encode() + b"\n" + struct.pack("<Q", len(samples)))
        replies.write(samples)
        replies.flush()


if __name__ == "__main__":
    with torch.inference_mode():
        serve()
