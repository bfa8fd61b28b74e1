"""PyTorch, ONNX Runtime and candle beside the `embed`, `generate` and `classify` programs.

models.py prepare FOLDER WORKLOAD           makes the input and PyTorch's answer; prints the arguments
models.py check FOLDER WORKLOAD COMMAND...  runs the program, and compares its answer with that one
models.py pytorch FOLDER WORKLOAD           times a peer, as the program times itself
models.py onnxruntime FOLDER WORKLOAD
models.py candle FOLDER WORKLOAD PROGRAM
models.py cuda FOLDER embed

The libraries are imported where they are used, so that one peer's memory holds no other's.
"""

import json
import os
import pydoc_data.topics
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

TEXT_FILES = ["config.json", "tokenizer.json", "model.safetensors"]
#: The first of each is the one that the program runs.
MODELS = {
    "embed": {
        "sentence-transformers/all-MiniLM-L6-v2": TEXT_FILES,
        "Xenova/all-MiniLM-L6-v2": ["onnx/model.onnx"],
    },
    "generate": {"distilbert/distilgpt2": TEXT_FILES},
    "classify": {"timm/resnet18.a1_in1k": ["model.safetensors"]},
}
#: The greatest difference from PyTorch's answer.
TOLERANCES = {"embed": 1e-4, "classify": 1e-3}
#: A peer gets whichever of these batch sizes is fastest.
BATCHES = {"embed": [4, 8, 16, 32, 64], "generate": [1], "classify": [1, 4, 16]}
CUDA_BATCHES = [64, 128, 256, 512, 1024]

SENTENCES = 400
MAX_TOKENS = 256
IMAGES = 32
PROMPT = "The keel is the first part of a ship to be built, and"
TOKENS = 64

THREADS = int(os.environ.get("OMP_NUM_THREADS", os.cpu_count() or 1))

#: A GPU gets the sentences so many times over, or both sides would time only their starting up.
REPEATS = 1 if os.environ.get("NDKEEL_BENCH_DEVICE", "cpu") == "cpu" else 100

#: Does the work with a batch size.
Work = Callable[[int], Any]
#: The same, giving its answer and the lines that report its time.
Trial = Callable[[int], tuple[Any, str]]
#: Takes a batch's token ids and mask.
Encoder = Callable[[np.ndarray, np.ndarray], np.ndarray]


def model_folder(folder: Path, workload: str) -> Path:
    return folder / next(iter(MODELS[workload]))


def tokenizer(folder: Path, workload: str) -> Any:
    from tokenizers import Tokenizer

    loaded = Tokenizer.from_file(str(model_folder(folder, workload) / "tokenizer.json"))
    loaded.no_padding()
    loaded.enable_truncation(MAX_TOKENS)
    return loaded


def sentences() -> list[str]:
    """Prose of mixed length from Python's own reference, and a blank, a foreign and a long line."""
    text = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
    found = dict.fromkeys(re.findall(r"(?<=\. )[A-Z][\w ,;:'’()\"-]{10,}?\.(?= )", text))
    prose = list(found)[:: len(found) // SENTENCES][: SENTENCES - 3]
    return [*prose, "", "Kiel, quille, киль, 竜骨 ⛵", " ".join(prose[:40])]


def sentences_file(folder: Path, repeats: int) -> Path:
    return folder / f"sentences-{repeats}.txt"


def embed(folder: Path, encoder: Encoder, repeats: int = 1) -> Work:
    """Sorts by length, so that a batch has little padding."""
    lines = sentences_file(folder, repeats).read_text(encoding="utf-8").splitlines()
    splitter = tokenizer(folder, "embed")

    def work(batch: int) -> np.ndarray:
        tokens = [line.ids for line in splitter.encode_batch_fast(lines)]
        order = sorted(range(len(lines)), key=lambda n: len(tokens[n]))
        rows = []
        for start in range(0, len(order), batch):
            group = [tokens[n] for n in order[start : start + batch]]
            width = len(group[-1])
            ids = np.array([it + [0] * (width - len(it)) for it in group], np.int64)
            mask = np.arange(width) < np.array([[len(it)] for it in group])
            rows.append(encoder(ids, mask.astype(np.int64)))
        sums = np.concatenate(rows)[np.argsort(order)]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    return work


def classify(folder: Path, network: Callable[[np.ndarray], np.ndarray]) -> Work:
    images = np.load(folder / "images.npy")
    return lambda batch: np.concatenate(
        [network(images[start : start + batch]) for start in range(0, len(images), batch)]
    )


def resnet(folder: Path) -> Any:
    """ResNet-18 with each batch norm folded into its convolution, and channels last."""
    import torch
    import torch.nn.functional as F
    from safetensors.torch import load_file

    weights = load_file(model_folder(folder, "classify") / "model.safetensors")
    folded = {}
    for norm in [key.removesuffix(".running_var") for key in weights if "running_var" in key]:
        name = norm.replace("bn", "conv").replace("downsample.1", "downsample.0")
        scale = weights[f"{norm}.weight"] / (weights[f"{norm}.running_var"] + 1e-5).sqrt()
        filters = weights[f"{name}.weight"] * scale[:, None, None, None]
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
        folded[name] = filters.contiguous(memory_format=torch.channels_last), bias

    def conv(name: str, x: Any, stride: int) -> Any:
        filters, bias = folded[name]
        return F.conv2d(x, filters, bias, stride, int(filters.shape[-1]) // 2)

    class ResNet(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            x = F.max_pool2d(conv("conv1", x, 2).relu_(), 3, 2, 1)
            for block in [f"layer{layer}.{n}" for layer in range(1, 5) for n in range(2)]:
                stride = 2 if f"{block}.downsample.0" in folded else 1
                y = conv(f"{block}.conv2", conv(f"{block}.conv1", x, stride).relu_(), 1)
                x = y.add_(conv(f"{block}.downsample.0", x, 2) if stride == 2 else x).relu_()
            return F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])

    return ResNet().eval()


def pytorch(folder: Path, workload: str) -> tuple[Work, str]:
    import torch

    tensor, inference = torch.from_numpy, torch.inference_mode()
    if workload == "classify":
        network = resnet(folder)
        work = classify(folder, lambda images: network(tensor(images)).numpy())
        return inference(work), torch.__version__

    import transformers

    if workload == "embed":
        bert = transformers.BertModel.from_pretrained(
            model_folder(folder, workload), add_pooling_layer=False
        )
        work = embed(folder, pooled(lambda ids, mask: bert(tensor(ids), tensor(mask))[0].numpy()))
        return inference(work), torch.__version__

    gpt2 = transformers.GPT2LMHeadModel.from_pretrained(model_folder(folder, workload))
    splitter = tokenizer(folder, workload)

    def generate(_batch: int) -> str:
        """A bare loop, which is faster than the library's `generate`."""
        ids, cache, added = splitter.encode(PROMPT).ids, None, []
        for _ in range(TOKENS):
            out = gpt2(torch.tensor([ids]), past_key_values=cache, logits_to_keep=1)
            ids, cache = [int(out.logits[0, -1].argmax())], out.past_key_values
            if ids[0] == gpt2.config.eos_token_id:
                break
            added += ids
        return PROMPT + splitter.decode(added)

    return inference(generate), torch.__version__


def cuda(folder: Path, workload: str) -> tuple[Work, str]:
    """`embed` in PyTorch on an NVIDIA GPU, in float32 without TF32."""
    import torch
    import transformers

    bert = transformers.BertModel.from_pretrained(
        model_folder(folder, workload), add_pooling_layer=False, device_map="cuda"
    )

    def sums(ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        tokens, real = (torch.from_numpy(it).cuda() for it in (ids, mask))
        return (real[:, None].float() @ bert(tokens, real)[0])[:, 0].cpu().numpy()

    return torch.inference_mode()(embed(folder, sums, REPEATS)), torch.__version__


def pooled(encoder: Encoder) -> Encoder:
    """Sums the states of each sentence's real tokens."""
    return lambda ids, mask: (mask[:, None].astype(np.float32) @ encoder(ids, mask))[:, 0]


def onnxruntime(folder: Path, workload: str) -> tuple[Work, str]:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = THREADS
    file = "Xenova/all-MiniLM-L6-v2/onnx/model.onnx" if workload == "embed" else "resnet18.onnx"
    session = ort.InferenceSession(folder / file, options, ["CPUExecutionProvider"])
    if workload == "classify":
        return classify(folder, lambda x: session.run(None, {"images": x})[0]), ort.__version__

    def encoder(ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        return session.run(None, inputs)[0]

    return embed(folder, pooled(encoder)), ort.__version__


PEERS = {"pytorch": pytorch, "cuda": cuda, "onnxruntime": onnxruntime}


def expected_file(folder: Path, workload: str) -> Path:
    return folder / f"{workload}-expected.npy"


def prepare(folder: Path, workload: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for repeats in (1, REPEATS):
        text = "\n".join(sentences() * repeats) + "\n"
        sentences_file(folder, repeats).write_text(text, encoding="utf-8")
    if expected_file(folder, workload).exists():
        return
    import torch
    from huggingface_hub import hf_hub_download

    for model, files in MODELS[workload].items():
        for file in files:
            if not (folder / model / file).exists():
                hf_hub_download(model, file, local_dir=folder / model)
    if workload == "classify":
        images = np.random.default_rng(1).standard_normal((IMAGES, 3, 224, 224), np.float32)
        np.save(folder / "images.npy", images)
        torch.onnx.export(
            resnet(folder),
            (torch.from_numpy(images[:1]),),
            folder / "resnet18.onnx",
            input_names=["images"],
            dynamic_axes={"images": {0: "batch"}},
            dynamo=False,
        )
    work, _ = pytorch(folder, workload)
    np.save(expected_file(folder, workload), work(BATCHES[workload][0]))


def compare(folder: Path, workload: str, found: Any) -> None:
    expected = np.load(expected_file(folder, workload))
    if workload == "generate":
        if found != expected.item():
            sys.exit(f"generate gives {found!r} where PyTorch gives {expected.item()!r}")
        print("generate: the text equals PyTorch's", file=sys.stderr)
        return
    if workload == "embed":
        expected = np.tile(expected, (REPEATS, 1))
    if found.shape != expected.shape:
        sys.exit(f"{workload} gives {found.shape} where PyTorch gives {expected.shape}")
    error, limit = np.abs(found - expected).max(), TOLERANCES[workload]
    if not error <= limit:
        sys.exit(f"{workload} differs from PyTorch by {error:.1e}, and may by {limit:.0e}")
    print(f"{workload}: within {error:.1e} of PyTorch", file=sys.stderr)


def arguments(folder: Path, workload: str) -> list[str]:
    """What the program is run with."""
    out = ["-o", folder / "out.npy"]
    given: dict[str, list[Any]] = {
        "embed": [sentences_file(folder, REPEATS), *out],
        "generate": [PROMPT, "--tokens", TOKENS],
        "classify": [folder / "images.npy", *out],
    }
    return [str(it) for it in (*given[workload], "--model", model_folder(folder, workload))]


def check(folder: Path, workload: str, command: list[str]) -> None:
    (folder / "out.npy").unlink(missing_ok=True)
    text = subprocess.check_output(command).decode()
    compare(folder, workload, text if workload == "generate" else np.load(folder / "out.npy"))


def in_process(folder: Path, workload: str, peer: str) -> Trial:
    work, version = PEERS[peer](folder, workload)

    def trial(batch: int) -> tuple[Any, str]:
        start = time.perf_counter()
        found = work(batch)
        return found, f"version: {version}\ntime: {time.perf_counter() - start}"

    return trial


def candle(folder: Path, workload: str, program: str) -> Trial:
    out, source = folder / "out.npy", arguments(folder, workload)[0]

    def trial(batch: int) -> tuple[Any, str]:
        count = TOKENS if workload == "generate" else batch
        command = [program, workload, model_folder(folder, workload), source, out, count]
        report = subprocess.check_output(list(map(str, command)), stderr=subprocess.STDOUT).decode()
        return out.read_text(encoding="utf-8") if workload == "generate" else np.load(out), report

    return trial


def time_peer(folder: Path, workload: str, peer: str, trial: Trial) -> None:
    """The first run with a thread count tries every batch size, and leaves the best for the rest."""
    best = folder / f"{workload}-{peer}-{THREADS}.batch"
    batches = CUDA_BATCHES if peer == "cuda" else BATCHES[workload]
    runs = []
    for batch in [int(best.read_text())] if best.exists() else batches:
        found, report = trial(batch)
        compare(folder, workload, found)
        runs.append((float(report.split("time:")[1].split()[0]), batch, report))
    _, batch, report = min(runs)
    best.write_text(str(batch))
    print(report, file=sys.stderr)


def main() -> None:
    if len(sys.argv) < 4 or sys.argv[3] not in MODELS:
        sys.exit(__doc__)
    action, folder, workload = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
    if action == "prepare":
        prepare(folder, workload)
        print(json.dumps(arguments(folder, workload)))
    elif action == "check":
        check(folder, workload, sys.argv[4:])
    elif action == "candle":
        time_peer(folder, workload, action, candle(folder, workload, sys.argv[4]))
    else:
        time_peer(folder, workload, action, in_process(folder, workload, action))


if __name__ == "__main__":
    main()
