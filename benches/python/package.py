"""The Python package beside NumPy, PyTorch and JAX, all called from one interpreter.

`cargo xtask python --bench [-- FILTER...]` runs it. Every side's first results must match ndkeel's.
Then the sides take turns in rotating order, and the median turn counts. A ratio is the peer's time over
ndkeel's.
"""

import functools
import math
import os
import random
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import ndkeel as nk
import numpy as np

#: Does the work once, and gives its results.
Call = Callable[[], Any]

TURNS, TURN_SECONDS = 7, 0.05
#: For the last side's threads to stop spinning.
PAUSE_SECONDS = 0.03
#: As in the harness: without it, a peer pays for page faults on every large result, and ndkeel's pool does not.
KEEP_MEMORY = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4000000000:glibc.malloc.hugetlb=1"
OURS = "ndkeel"


class Side(NamedTuple):
    name: str
    call: Call
    #: The least that its time over ndkeel's should be.
    target: float | None = None
    #: The seconds that so many calls take, if a loop around `call` would cost too much.
    timer: Callable[[int], float] | None = None


@functools.cache
def peers() -> tuple[Any, Any]:
    import jax
    import torch

    jax.config.update("jax_enable_x64", True)
    torch.set_grad_enabled(False)
    return torch, jax


def inductor(function: Any) -> Any:
    """torch.compile at its fastest, with the kernels called from C++."""
    options = {"cpp_wrapper": True, "size_asserts": False}
    return peers()[0].compile(function, fullgraph=True, dynamic=False, options=options)


def eager_op() -> Iterator[Side]:
    def side(name: str, a: Any, target: float | None = None) -> Side:
        return Side(name, lambda: [a + a], target, timeit.Timer("a + a", globals={"a": a}).timeit)

    values = np.linspace(0, 1, 64)
    yield side(OURS, nk.asarray(values, copy=True))
    yield side("numpy", values, 1)
    yield side("pytorch", peers()[0].tensor(values))


def small_jobs(jobs: int) -> tuple[str, list[tuple[Any, str]]]:
    """The harness's `small_ops` by the same rules: the source of a function, and each input with its view."""
    draw, rng = random.Random(0), np.random.default_rng(0)
    lines: list[str] = []
    inputs: list[tuple[Any, str]] = []

    def operand(dtype: str, rows: int, columns: int, is_strided: bool) -> str:
        views = [((rows, columns), "x"), ((columns, rows), "x.T"), ((rows, columns, 2), "x[..., 0]")]
        shape, view = views[1 + draw.randrange(2) if is_strided else 0]
        values = rng.integers(-4, 5, shape) if dtype == "int32" else rng.uniform(0.5, 1.5, shape)
        inputs.append((values.astype(dtype), view))
        return f"a[{len(inputs) - 1}]"

    for _ in range(jobs // 4):
        dtype, size = draw.choice(["float32", "float32", "float64", "int32"]), round(16 * 64 ** draw.random())
        rows, columns, is_float = size // math.isqrt(size), math.isqrt(size), dtype != "int32"
        for depth in range(4):
            is_strided = draw.randrange(5) == 0
            is_last = depth == 3 and not is_strided
            binary = ["add", "subtract", "multiply", "maximum", "minimum", *["divide", "matmul"] * is_float]
            unary = ["negative", "abs", "square", "relu", "tanh", "sigmoid"] * (
                is_float and not (depth and is_strided)
            )
            first = ["sqrt", "exp", "floor", "ceil"] * (is_float and depth == 0)
            op = draw.choice(binary + unary + first + ["sum", "max", "min", *["mean"] * is_float] * is_last)
            args = [f"v{len(lines) - 1}" if depth else operand(dtype, rows, columns, is_strided)]
            if op in binary:
                args.append(
                    operand(dtype, columns if op == "matmul" else rows, columns, is_strided and depth > 0)
                )
            lines.append(f"v{len(lines)} = {op}({', '.join(args)})")
    results = ", ".join(f"v{n}" for n in range(len(lines)))
    return "\n    ".join(["def work(a):", *lines, f"return [{results}]"]), inputs


def small_ops(jobs: int, with_compilers: bool) -> Iterator[Side]:
    """Every side gets its inputs as an argument, and returns every job's result."""
    (torch, jax), (source, inputs) = peers(), small_jobs(jobs)

    def spelled(names: dict[str, Any], convert: Callable[[Any], Any]) -> tuple[Any, list[Any]]:
        exec(source, names)  # noqa: S102
        return names["work"], [eval(view, {"x": convert(values)}) for values, view in inputs]

    work, arrays = spelled(dict(vars(nk)), lambda it: nk.asarray(it, copy=True))
    yield Side(OURS, functools.partial(nk.compile(work), arrays))
    work, arrays = spelled({**vars(torch), "__name__": __name__}, torch.tensor)
    yield Side("pytorch", functools.partial(work, arrays), 20)
    if with_compilers:
        yield Side("torch.compile", functools.partial(inductor(work), arrays), 1.5)
        work, arrays = spelled(
            {**vars(jax.numpy), "relu": jax.nn.relu, "sigmoid": jax.nn.sigmoid}, jax.numpy.array
        )
        jitted = jax.jit(work)
        yield Side("jax.jit", lambda: jax.block_until_ready(jitted(arrays)), 1.5)


def adam_step(xp: Any, state: list[list[Any]], gradients: list[Any]) -> list[list[Any]]:
    """One update in ordinary ops. It is in place where arrays can be written."""
    new = []
    for (param, mean, square), g in zip(state, gradients):
        mean += 0.1 * (g - mean)
        square += 0.001 * (g * g - square)
        param -= 0.003 * (mean / (xp.sqrt(square) + 1e-8))
        new.append([param, mean, square])
    return new


def adam(tensors: int, with_compilers: bool) -> Iterator[Side]:
    (torch, jax), rng = peers(), np.random.default_rng(0)
    sizes = np.rint(16 * 4096 ** rng.random(tensors)).astype(int)
    ranges = [(-1, 1), (-0.01, 0.01), (1e-4, 1e-3), (-1, 1)]
    values = [[rng.uniform(low, high, [size]).astype("float32") for low, high in ranges] for size in sizes]

    def arguments(convert: Callable[[Any], Any]) -> tuple[list[list[Any]], list[Any]]:
        return [list(map(convert, row[:3])) for row in values], [convert(row[3]) for row in values]

    def in_place(xp: Any, wrap: Callable[[Any], Any], convert: Callable[[Any], Any]) -> Call:
        def work(state: list[list[Any]], gradients: list[Any]) -> None:
            adam_step(xp, state, gradients)

        step, (state, gradients) = wrap(work), arguments(convert)
        params = [row[0] for row in state]
        return lambda: step(state, gradients) or params

    yield Side(OURS, in_place(nk, nk.compile, lambda it: nk.asarray(it, copy=True)))
    yield Side("pytorch", in_place(torch, lambda work: work, torch.tensor), 20)
    if with_compilers:
        yield Side("torch.compile", in_place(torch, inductor, torch.tensor), 1.5)
        # Giving its buffers up is JAX's way to update in place.
        step = jax.jit(functools.partial(adam_step, jax.numpy), donate_argnums=0)
        state, gradients = arguments(jax.numpy.array)

        def call() -> list[Any]:
            state[:] = jax.block_until_ready(step(state, gradients))
            return [row[0] for row in state]

        yield Side("jax.jit", call, 1.5)


def stencil(xp: Any, u: Any) -> list[Any]:
    """An explicit step of the heat equation."""
    centre = u[1:-1, 1:-1]
    return [centre + 0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre)]


def kmeans(xp: Any, points: Any, centres: Any) -> list[Any]:
    """Moves each centre to the mean of the points that are nearest to it."""
    distances = xp.sum(centres * centres, axis=1) - 2 * (points @ centres.T)
    nearest = xp.argmin(distances, axis=1)
    members = xp.astype(nearest[:, None] == xp.arange(centres.shape[0]), points.dtype)
    return [(members.T @ points) / xp.sum(members, axis=0)[:, None]]


def large(function: Any, dtype: str, *shapes: tuple[int, int]) -> Iterator[Side]:
    jax, rng = peers()[1], np.random.default_rng(0)
    values = [rng.random(shape).astype(dtype) for shape in shapes]
    ours, arrays = nk.compile(functools.partial(function, nk)), [nk.asarray(it, copy=True) for it in values]
    yield Side(OURS, lambda: ours(*arrays))
    yield Side("numpy", lambda: function(np, *values), 5)
    jitted, theirs = jax.jit(functools.partial(function, jax.numpy)), [jax.numpy.array(it) for it in values]
    yield Side("jax.jit", lambda: jax.block_until_ready(jitted(*theirs)), 1)


def first_op() -> Iterator[Side]:
    """In a new process, timed from inside it."""

    def side(name: str, target: float | None = None) -> Side:
        work = f"import {name} as xp; a = xp.ones(64); x = float((a + a)[0])"
        source = f"import time; start = time.perf_counter(); {work}; print(x, time.perf_counter() - start)"

        def run() -> list[float]:
            return [float(word) for word in subprocess.check_output([sys.executable, "-c", source]).split()]

        return Side(name, lambda: run()[:1], target, lambda calls: sum(run()[1] for _ in range(calls)))

    yield side(OURS)
    yield side("numpy", 0.5)


#: The compilers take many minutes over thousands of ops, so they get the short forms.
ROWS: dict[str, Callable[[], Iterator[Side]]] = {
    "eager_op": eager_op,
    "small_ops/10000": lambda: small_ops(10_000, with_compilers=False),
    "small_ops/400": lambda: small_ops(400, with_compilers=True),
    "adam/500": lambda: adam(500, with_compilers=False),
    "adam/50": lambda: adam(50, with_compilers=True),
    "stencil/float64": lambda: large(stencil, "float64", (4096, 4096)),
    "stencil/float32": lambda: large(stencil, "float32", (4096, 4096)),
    "kmeans/float64": lambda: large(kmeans, "float64", (2**20, 16), (16, 16)),
    "kmeans/float32": lambda: large(kmeans, "float32", (2**20, 16), (16, 16)),
    "first_op": first_op,
}


def race(sides: list[Side]) -> list[float]:
    """The seconds of one call of each side."""
    expected = [np.array(it) for it in sides[0].call()]
    for side in sides[1:]:
        for ours, theirs in zip(expected, side.call(), strict=True):
            # A sum's one element may be what is left after a thousand terms cancel.
            slack = 1e-3 * np.abs(ours).mean() + 1e-4 * (ours.ndim == 0)
            np.testing.assert_allclose(np.asarray(theirs), ours, rtol=1e-3, atol=slack, err_msg=side.name)
    timers = [side.timer or timeit.Timer(side.call).timeit for side in sides]
    calls = []
    for timer in timers:
        count = 1
        while timer(count) < TURN_SECONDS:
            count *= 2
        calls.append(count)
    turns: list[list[float]] = [[] for _ in sides]
    for turn in range(TURNS * len(sides)):
        n = (turn + turn // len(sides)) % len(sides)
        time.sleep(PAUSE_SECONDS)
        turns[n].append(timers[n](calls[n]) / calls[n])
    return [statistics.median(it) for it in turns]


def main(filters: list[str]) -> None:
    print("| Row | ndkeel | Ratios (targets) |\n|---|--:|---|")
    for name, row in ROWS.items():
        if not filters or any(f"{name}/".startswith(f"{it}/") for it in filters):
            sides = list(row())
            ours, *theirs = race(sides)
            ratios = [
                f"{side.name} {time / ours:.2f}"
                + (f" ({side.target}){' ✗' * (time / ours < side.target)}" if side.target else "")
                for side, time in zip(sides[1:], theirs)
            ]
            scale, unit = next(
                it for it in [(1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"), (0, "")] if ours >= it[0]
            )
            print(f"| {name} | {ours / scale:.3g} {unit} | {'; '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    if sys.platform == "linux" and "GLIBC_TUNABLES" not in os.environ:
        os.execve(sys.executable, [sys.executable, *sys.argv], {**os.environ, "GLIBC_TUNABLES": KEEP_MEMORY})
    main(sys.argv[1:])
