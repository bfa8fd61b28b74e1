"""PyTorch's training steps for the harness: `training.py PEER MODEL FILE`.

FILE has a batch, the parameters and ndkeel's gradients, numbered in that order. After comparing the
gradients, it takes a step for each line of its input, and prints the seconds and its memory's growth.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F

WIDTH, HEADS = 384, 6
STRIDES = (1, 1, 2, 1, 2, 1, 2, 1)
# Of a gradient's norm. A ReLU whose input is within rounding of zero may open on one side only.
TOLERANCES = {"gpt": 1e-4, "resnet18": 2e-2}
# Set for the second rank: the file by which the two meet.
MEETING = "NDKEEL_BENCH_MEETING"


class Network(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, model: str, params: list[Any]) -> None:
        super().__init__()
        self.model, self.params = model, torch.nn.ParameterList(params)
        filters = [it for it in params if it.dim() == 4]
        self.running = [(torch.zeros(len(it)), torch.ones(len(it))) for it in filters]

    def forward(self, x: Any, classes: Any) -> Any:
        scores = self.gpt(x) if self.model == "gpt" else self.resnet(x)
        return F.cross_entropy(scores.flatten(0, -2), classes.flatten())

    def gpt(self, tokens: Any) -> Any:
        table, places, *rest = self.params
        x = F.embedding(tokens, table) + places
        for start in range(0, len(rest) - 2, 12):
            p = rest[start : start + 12]
            three = F.linear(F.layer_norm(x, (WIDTH,), p[0], p[1]), p[2], p[3])
            q, k, v = (it.unflatten(2, (HEADS, -1)).transpose(1, 2) for it in three.chunk(3, 2))
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + F.linear(mixed.transpose(1, 2).flatten(2), p[4], p[5])
            hidden = F.gelu(F.linear(F.layer_norm(x, (WIDTH,), p[6], p[7]), p[8], p[9]))
            x = x + F.linear(hidden, p[10], p[11])
        return F.linear(F.layer_norm(x, (WIDTH,), rest[-2], rest[-1]), table)

    def resnet(self, images: Any) -> Any:
        def layer(n: int, x: Any, stride: int) -> Any:
            filters, weight, bias = (self.params[3 * n + part] for part in range(3))
            x = F.conv2d(x, filters, None, stride, filters.shape[2] // 2)
            mean, var = self.running[n]
            return F.batch_norm(x, mean, var, weight, bias, training=True)

        x, n = layer(0, images, 1).relu_(), 1
        for stride in STRIDES:
            inner = layer(n + 1, layer(n, x, stride).relu_(), 1)
            x = inner.add_(x if stride == 1 else layer(n + 2, x, 2)).relu_()
            n += 2 if stride == 1 else 3
        return F.linear(x.mean((2, 3)), self.params[-2], self.params[-1])


def peak() -> int:
    """As the harness reads its own. `getrusage` would count what the parent process had."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def join() -> int:
    """Starts the second rank, if this is the first. Gives the rank."""
    rank = int(MEETING in os.environ)
    if rank == 0:
        os.environ[MEETING] = os.path.join(tempfile.mkdtemp(), "ranks")
        subprocess.Popen([sys.executable, *sys.argv], stdin=subprocess.DEVNULL)
    dist.init_process_group("gloo", f"file://{os.environ[MEETING]}", rank=rank, world_size=2)
    return rank


def main() -> None:
    peer, model, path = sys.argv[1:]
    is_shared = peer == "pytorch-ddp"
    # Its first optimiser imports much of PyTorch, which is no part of a step's memory.
    torch.optim.AdamW([torch.zeros(1, requires_grad=True)])
    rank, before, file = join() if is_shared else 0, peak(), np.load(path)

    def load(n: int) -> Any:
        x = torch.from_numpy(file[str(n)])
        return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x

    count = (len(file) - 2) // 2
    batch, network = (load(0), load(1)), Network(model, [load(2 + n) for n in range(count)])
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3, fused=True)
    loss: Callable[..., Any] = network
    if is_shared:
        loss = torch.nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=True)
    elif peer == "pytorch-compile":
        loss = torch.compile(network)

    loss(*batch).backward()
    for n, param in enumerate(network.params):
        ours = load(2 + count + n)
        if not (error := (param.grad - ours).norm() / ours.norm()) <= TOLERANCES[model]:
            sys.exit(f"the gradient of parameter {n} differs from ndkeel's by {error:.1e}")

    goes_on = torch.ones(1)
    while goes_on:
        start = time.perf_counter()
        optimizer.zero_grad()
        loss(*batch).backward()
        optimizer.step()
        if rank == 0:
            print(time.perf_counter() - start, peak() - before, torch.__version__, flush=True)
            goes_on[0] = bool(sys.stdin.readline())
        if is_shared:
            dist.broadcast(goes_on, 0)


if __name__ == "__main__":
    main()
