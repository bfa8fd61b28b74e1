"""ONNX Runtime beside `ndkeel run`, on the same file and inputs.

imported.py prepare FOLDER NAME   writes NAME.onnx and its inputs; prints the arguments of `run`
imported.py check FOLDER NAME     compares NAME.out.npz, which `run` wrote, with ONNX Runtime's
imported.py time FOLDER NAME      times ONNX Runtime, as `run --time` times itself

The libraries are imported where they are used, so that the peer's memory holds no other's.
"""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Inputs = dict[str, np.ndarray]
#: The free axes of each input.
Axes = dict[str, dict[int, str]]

THREADS = int(os.environ.get("OMP_NUM_THREADS", os.cpu_count() or 1))
RANDOM = np.random.default_rng(0)
#: The greatest difference, as a share of an output's greatest magnitude. Rounding activations to
#: eight bits turns a last bit's difference into a whole step.
TOLERANCE, QUANTISED_TOLERANCE = 1e-3, 5e-2


def tokens() -> Inputs:
    ids = RANDOM.integers(1000, 20000, (8, 64))
    mask = (np.arange(64) < RANDOM.integers(40, 65, (8, 1))).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, dtype=np.float32)


def export(path: Path, model: Any, forward: Callable[..., Any], inputs: Inputs, axes: Axes) -> Inputs:
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *tensors: Any) -> Any:
            return forward(*tensors)

    tensors = tuple(map(torch.from_numpy, inputs.values()))
    with torch.no_grad():
        torch.onnx.export(
            Wrapper().eval(), tensors, path, input_names=list(inputs), dynamic_axes=axes, dynamo=False
        )
    return inputs


def pretrained(kind: str, name: str) -> Any:
    import transformers

    return getattr(transformers, kind).from_pretrained(name).eval()


def minilm(path: Path) -> Inputs:
    model, inputs = pretrained("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"), tokens()
    axes = {name: {0: "batch", 1: "tokens"} for name in inputs}
    return export(path, model, lambda *x: model(*x).last_hidden_state, inputs, axes)


def classifier(name: str) -> Callable[[Path], Inputs]:
    def make(path: Path) -> Inputs:
        model, inputs = pretrained("AutoModelForImageClassification", name), normal(1, 3, 224, 224)
        return export(path, model, lambda x: model(x).logits, {"x": inputs}, {"x": {0: "batch"}})

    return make


def detr(path: Path) -> Inputs:
    import transformers

    # The checkpoint names a backbone from timm. This is the same network, with random weights.
    backbone = transformers.ResNetConfig.from_dict({"out_features": ["stage4"]})
    model = transformers.DetrForObjectDetection(transformers.DetrConfig(backbone_config=backbone))
    inputs, axes = {"x": normal(1, 3, 480, 640)}, {"x": {0: "batch", 2: "height", 3: "width"}}
    return export(path, model, lambda x: model(x, return_dict=False)[:2], inputs, axes)


def whisper_encoder(path: Path) -> Inputs:
    model = pretrained("WhisperModel", "openai/whisper-tiny").encoder
    return export(path, model, lambda x: model(x)[0], {"x": normal(1, 80, 3000)}, {"x": {0: "batch"}})


def whisper_decoder(path: Path) -> Inputs:
    from transformers import DynamicCache, EncoderDecoderCache

    model = pretrained("WhisperForConditionalGeneration", "openai/whisper-tiny")
    inputs: Inputs = {"ids": np.array([[1029]]), "audio": normal(1, 1500, 384)}
    axes: Axes = {"ids": {0: "batch"}, "audio": {0: "batch"}}
    for n in range(16):
        inputs[f"past{n}"] = normal(1, 6, 32 if n < 8 else 1500, 64)
        axes[f"past{n}"] = {0: "batch", 2: "past"} if n < 8 else {0: "batch"}

    def forward(ids: Any, audio: Any, *past: Any) -> Any:
        own: Any = DynamicCache()
        cross = DynamicCache()
        for layer in range(4):
            own.update(*past[2 * layer : 2 * layer + 2], layer)
            cross.update(*past[8 + 2 * layer : 10 + 2 * layer], layer)
        cache = EncoderDecoderCache(own, cross)
        hidden = model.model.decoder(ids, encoder_hidden_states=audio, past_key_values=cache)[0]
        return model.proj_out(hidden), *(x for it in own.layers for x in (it.keys, it.values))

    return export(path, model, forward, inputs, axes)


def from_hub(repository: str, file: str, inputs: Callable[[], Inputs]) -> Callable[[Path], Inputs]:
    def make(path: Path) -> Inputs:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(repository, file), path)
        return inputs()

    return make


def phonemes() -> Inputs:
    # With no noise, so that the two sides can be compared.
    scales = np.array([0, 1, 0], np.float32)
    return {"input": RANDOM.integers(1, 120, (1, 100)), "input_lengths": np.array([100]), "scales": scales}


XENOVA = "Xenova/all-MiniLM-L6-v2"
MODELS: dict[str, Callable[[Path], Inputs]] = {
    "minilm": minilm,
    "vit": classifier("google/vit-base-patch16-224"),
    "resnet50": classifier("microsoft/resnet-50"),
    "detr": detr,
    "whisper_encoder": whisper_encoder,
    "whisper_decoder": whisper_decoder,
    "hub_minilm": from_hub(XENOVA, "onnx/model.onnx", tokens),
    "hub_minilm_int8": from_hub(XENOVA, "onnx/model_quantized.onnx", tokens),
    "hub_piper": from_hub(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", phonemes
    ),
}


def prepare(stem: Path) -> None:
    model, archive = stem.with_suffix(".onnx"), stem.with_suffix(".npz")
    if not archive.exists():
        import onnx

        stem.parent.mkdir(parents=True, exist_ok=True)
        inputs = MODELS[stem.name](model)
        # An exporter drops the inputs that nothing reads.
        kept: dict[str, Any] = {it.name: inputs[it.name] for it in onnx.load(model).graph.input}
        np.savez(archive, **kept)
    print(json.dumps([str(model), *(f"{name}={archive}:{name}" for name in np.load(archive))]))


def session(stem: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(stem.with_suffix(".onnx"), options)


def check(stem: Path) -> None:
    peer, ours = session(stem), np.load(stem.with_suffix(".out.npz"))
    tolerance = QUANTISED_TOLERANCE if "int8" in stem.name else TOLERANCE
    outputs = peer.run(None, dict(np.load(stem.with_suffix(".npz"))))
    for port, theirs in zip(peer.get_outputs(), outputs, strict=True):
        if ours[port.name].shape != theirs.shape:
            sys.exit(f"{port.name} has the shape {ours[port.name].shape}, not {theirs.shape}")
        error = np.abs(ours[port.name] - theirs).max() / np.abs(theirs).max()
        if not error <= tolerance:
            sys.exit(f"{port.name} differs by {error} of its greatest magnitude")


def measure(stem: Path) -> None:
    import onnxruntime

    inputs, start = dict(np.load(stem.with_suffix(".npz"))), time.perf_counter()
    peer = session(stem)
    peer.run(None, inputs)
    began, times = time.perf_counter(), list[float]()
    while len(times) < 3 or time.perf_counter() - began < 0.25:
        before = time.perf_counter()
        peer.run(None, inputs)
        times.append(time.perf_counter() - before)
    lines = [f"version: {onnxruntime.__version__}", f"first: {began - start}", f"time: {min(times)}"]
    print(*lines, sep="\n", file=sys.stderr)


if __name__ == "__main__":
    action, folder, name = sys.argv[1:]
    {"prepare": prepare, "check": check, "time": measure}[action](Path(folder) / name)
