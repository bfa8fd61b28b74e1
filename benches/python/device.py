"""Where the peers named `cuda` run. NDKEEL_BENCH_CUDA=cpu tries their code on a machine with no card."""

import os

import torch

DEVICE = os.environ.get("NDKEEL_BENCH_CUDA", "cuda")
#: It names any other device, so that no table can pass such a run off as CUDA's.
VERSION = torch.__version__ + ("" if DEVICE == "cuda" else f"-on-{DEVICE}")

# No TF32, and sums of float16 in float32, as ndkeel has them.
torch.set_float32_matmul_precision("highest")
torch.backends.cudnn.allow_tf32 = False
torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
