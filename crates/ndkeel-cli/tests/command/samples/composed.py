"""Writes composed.npz: `python composed.py`, with PyTorch.

It holds operands under their names, and PyTorch's answer under each expression of `ndkeel eval`.
"""

from typing import Any

import numpy as np
import torch
from torch.nn import functional as f

torch.manual_seed(0)
SHAPES = {
    "line": (2, 4, 9),
    "image": (1, 4, 5, 7),
    "volume": (1, 2, 4, 3, 5),
    "w1": (4, 2, 3),
    "w2": (4, 2, 2, 3),
    "w3": (2, 2, 2, 2, 3),
    "b": (4,),
    "grid": (1, 3, 4, 2),
    "signal": (2, 140, 2),
    "h": (4, 2),
    "wi": (8, 9),
    "wh": (8, 2),
}
x = {name: torch.randn(shape) for name, shape in SHAPES.items()}
line, image, volume, w1, w2, w3, b, grid, signal, h, wi, wh = x.values()
complex_signal = torch.view_as_complex(signal)
frames = torch.stft(complex_signal, 4, 30, window=b, center=False, return_complex=True)


def recurrent(layer: Any, state: Any, gates: int) -> torch.Tensor:
    layer.weight_ih_l0.data, layer.weight_hh_l0.data = wi[:gates], wh[:gates]
    return layer(line, state)[0].detach()


ANSWERS = {
    "conv1d(line, w1, b, 2, 1, 2, 2)": f.conv1d(line, w1, b, 2, 1, 2, 2),
    "conv3d(volume, w3, stride=[2, 1, 2], padding=1)": f.conv3d(volume, w3, None, (2, 1, 2), 1),
    "conv_transpose1d(line, w1, b, 4, 1, 3, 2)": f.conv_transpose1d(line, w1, b, 4, 1, 3, 2),
    "conv_transpose2d(image, w2, stride=2, dilation=2)": f.conv_transpose2d(image, w2, stride=2, dilation=2),
    "conv_transpose3d(volume, w3, stride=2, padding=1)": f.conv_transpose3d(volume, w3, None, 2, 1),
    "max_pool(volume, 2, 2, 1, ceil_mode=True)": f.max_pool3d(volume, 2, 2, 1, ceil_mode=True),
    "max_pool_indices(image, 3, 2, 1, 2)": f.max_pool2d_with_indices(image, [3, 3], [2, 2], [1, 1], [2, 2])[1],
    "avg_pool(line, 4, 3, 1, True, False)": f.avg_pool1d(line, 4, 3, 1, True, False),
    "avg_pool(image, 2, 2, 0, True)": f.avg_pool2d(image, 2, 2, 0, True),
    "resize(image, [10, 4])": f.interpolate(image, (10, 4)),
    "resize(image, [8, 3], 'linear', True)": f.interpolate(image, (8, 3), mode="bilinear", align_corners=True),
    "resize(image, [3, 9], 'cubic')": f.interpolate(image, (3, 9), mode="bicubic"),
    "resize(image, [2, 3], 'cubic', antialias=True)": f.interpolate(image, (2, 3), mode="bicubic", antialias=True),
    "grid_sample(image, grid)": f.grid_sample(image, grid, align_corners=False),
    "grid_sample(image, grid, 'cubic', 'reflection')": f.grid_sample(image, grid, "bicubic", "reflection", False),
    "grid_sample(image, grid, 'nearest', 'border', True)": f.grid_sample(image, grid, "nearest", "border", True),
    "pad_with(line, [[0, 0], [0, 0], [3, 2]], 'reflect')": f.pad(line, (3, 2), "reflect"),
    "group_norm(image, 2, b, b)": f.group_norm(image, 2, b, b),
    "instance_norm(line, b, b)": f.instance_norm(line, weight=b, bias=b),
    "einsum('...ij,kj,i->k...', [line, wi, b])": torch.einsum("...ij,kj,i->k...", line, wi, b),
    "einsum('abbc', [w2])": torch.einsum("abbc", w2),
    "fft(signal, inverse=True)": torch.view_as_real(torch.fft.ifft(complex_signal)),
    "stft(signal, b, 30)": torch.view_as_real(frames.transpose(1, 2)),
    "lstm(line, h, h, wi, wh)": recurrent(torch.nn.LSTM(9, 2, bias=False), (h[None], h[None]), 8),
    "gru(line, h, narrow(wi, 0, 0, 6), narrow(wh, 0, 0, 6))": recurrent(torch.nn.GRU(9, 2, bias=False), h[None], 6),
    "nonzero(relu(w1))": w1.relu().nonzero(),
}
np.savez_compressed("composed.npz", allow_pickle=False, **{k: v.contiguous().numpy() for k, v in (x | ANSWERS).items()})
