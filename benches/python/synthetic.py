"""PyTorch, eagerly on CUDA, beside a GPU's whole models. It needs only PyTorch and NumPy.

synthetic.py minilm|resnet50 WEIGHTS.npz INPUT.npy OURS.npy
synthetic.py gpt FILE.npz     a batch, the parameters and ndkeel's gradients, numbered in that order
synthetic.py llama LAYERS HEADS GROUPS INNER VOCABULARY PROMPT TOKENS
"""

import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from device import DEVICE, VERSION, synchronize
from training import TOLERANCES, Network

#: The greatest difference, as a share of the output's greatest magnitude.
TOLERANCE = 1e-3
#: Of Llama's heads.
WIDTH = 64


def numbered(path: str) -> list[Any]:
    file = np.load(path)
    return [torch.from_numpy(file[str(n)]).to(DEVICE) for n in range(len(file))]


def report_fastest(call: Callable[[], Any]) -> None:
    """As `ndkeel run --time` times itself."""
    began, times = time.perf_counter(), list[float]()
    while len(times) < 5 or time.perf_counter() - began < 0.5:
        before = time.perf_counter()
        call()
        synchronize()
        times.append(time.perf_counter() - before)
    print(f"time: {min(times)}", file=sys.stderr)


def minilm(x: Any, weights: Iterator[Any]) -> Any:
    def linear(x: Any) -> Any:
        return F.linear(x, next(weights).T, next(weights))

    def norm(x: Any) -> Any:
        return F.layer_norm(x, x.shape[-1:], next(weights), next(weights))

    x = norm(F.embedding(x, next(weights)) + next(weights))
    for _ in range(6):
        q, k, v = (linear(x).unflatten(2, (12, -1)).transpose(1, 2) for _ in range(3))
        x = norm(linear(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)) + x)
        x = norm(linear(F.gelu(linear(x))) + x)
    return x


def resnet50(x: Any, weights: Iterator[Any]) -> Any:
    def convolve(x: Any, stride: int = 1) -> Any:
        filters = next(weights)
        return F.conv2d(x, filters, next(weights), stride, filters.shape[2] // 2)

    x = F.max_pool2d(convolve(x, 2).relu_(), 3, 2, 1)
    for stage, blocks in enumerate([3, 4, 6, 3]):
        for block in range(blocks):
            stride = 2 if stage > 0 and block == 0 else 1
            y = convolve(convolve(convolve(x).relu_(), stride).relu_())
            x = y.add_(convolve(x, stride) if block == 0 else x).relu_()
    return F.linear(x.mean((2, 3)), next(weights).T, next(weights))


@torch.inference_mode()
def imported(model: Callable[[Any, Iterator[Any]], Any], weights: str, given: str, ours: str) -> None:
    torch.backends.cudnn.benchmark = True
    params, x, answer = numbered(weights), torch.from_numpy(np.load(given)).to(DEVICE), np.load(ours)
    theirs = model(x, iter(params)).cpu().numpy()
    if not (error := np.abs(answer - theirs).max() / np.abs(theirs).max()) <= TOLERANCE:
        sys.exit(f"the output differs from ndkeel's by {error} of its greatest magnitude")
    report_fastest(lambda: model(x, iter(params)))


def gpt(path: str) -> None:
    tokens, classes, *rest = numbered(path)
    network = Network("gpt", rest[: len(rest) // 2])
    network(tokens, classes).backward()
    for n, (param, ours) in enumerate(zip(network.params, rest[len(rest) // 2 :], strict=True)):
        if not (error := (param.grad - ours).norm() / ours.norm()) <= TOLERANCES["gpt"]:
            sys.exit(f"the gradient of parameter {n} differs from ndkeel's by {error:.1e}")
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        network(tokens, classes).backward()
        optimizer.step()

    report_fastest(step)


@torch.inference_mode()
def llama(layers: int, heads: int, groups: int, inner: int, vocabulary: int, prompt: int, tokens: int) -> None:
    """Decodes after a cache of noise. PyTorch has no quantised product, so the weights are float16."""

    def random(*shape: int) -> Any:
        return torch.randn(shape, device=DEVICE, dtype=torch.float16) * 0.02

    hidden, capacity = heads * WIDTH, prompt + tokens
    shapes = [(hidden + 2 * groups * WIDTH, hidden), (hidden, hidden), (2 * inner, hidden), (hidden, inner)]
    blocks = [[random(*it) for it in [*shapes, (2, 1, groups, capacity, WIDTH)]] for _ in range(layers)]
    table, gain, angles = random(vocabulary, hidden), random(hidden) + 1, random(capacity, WIDTH)
    cosines, sines = angles.cos(), angles.sin()

    def decode(token: Any, at: int) -> Any:
        x = F.embedding(token, table)
        for projections, merge, up, down, cache in blocks:
            all_heads = F.linear(F.rms_norm(x, (hidden,), gain), projections).view(1, -1, 1, WIDTH)
            both, value = all_heads.split([heads + groups, groups], 1)
            first, second = both.chunk(2, 3)
            both = both * cosines[at] + torch.cat([-second, first], 3) * sines[at]
            cache[0, :, :, at : at + 1], cache[1, :, :, at : at + 1] = both[:, heads:], value
            keys, values = cache[:, :, :, : at + 1]
            mixed = F.scaled_dot_product_attention(both[:, :heads], keys, values, enable_gqa=True)
            x = x + F.linear(mixed.reshape(1, hidden), merge)
            gate, wide = F.linear(F.rms_norm(x, (hidden,), gain), up).chunk(2, 1)
            x = x + F.linear(F.silu(gate) * wide, down)
        return F.linear(F.rms_norm(x, (hidden,), gain), table).argmax(1)

    token = torch.zeros(1, dtype=torch.int64, device=DEVICE)
    for _ in ("warm-up", "timed"):
        start = time.perf_counter()
        for at in range(prompt, capacity):
            token = decode(token, at)
            token.item()
    print(f"decode: {tokens} tokens, {time.perf_counter() - start} s", file=sys.stderr)


def main() -> None:
    name, *arguments = sys.argv[1:]
    print(f"version: {VERSION}", file=sys.stderr)
    if name == "llama":
        llama(*map(int, arguments))
    elif name == "gpt":
        gpt(*arguments)
    else:
        imported({"minilm": minilm, "resnet50": resnet50}[name], *arguments)


if __name__ == "__main__":
    main()
