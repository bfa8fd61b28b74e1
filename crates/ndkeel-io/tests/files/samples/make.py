"""Writes the sample files beside it, with NumPy, ml_dtypes, PyTorch, safetensors and gguf."""

from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import safetensors.torch
import torch

HERE = Path(__file__).parent
DTYPES = [
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64",
]
FORMATS = [
    "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K",
    "IQ4_NL", "IQ4_XS", "MXFP4",
]


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_formats() -> None:
    """Random blocks of each format with their weights, and the blocks that those round to."""
    writer, random = gguf.GGUFWriter(HERE / "formats.gguf", "none"), np.random.default_rng(1)
    for name in FORMATS:
        kind = gguf.GGMLQuantizationType[name]
        weights = np.array(np.nan)
        while not np.isfinite(weights).all():
            blocks = random.integers(0, 256, gguf.quant_shape_to_byte_shape((2, 256), kind), "uint8")
            with np.errstate(all="ignore"):
                weights = gguf.dequantize(blocks, kind)
        writer.add_tensor(name, blocks, raw_dtype=kind)
        writer.add_tensor(f"{name}.weights", weights)
    normal = random.standard_normal((2, 256), "float32")
    writer.add_tensor("normal", normal)
    for kind in (gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.Q4_0):
        writer.add_tensor(f"normal.{kind.name}", gguf.quantize(normal, kind), raw_dtype=kind)
    writer.add_tensor("ternary", np.zeros((1, 66), "uint8"), raw_dtype=gguf.GGMLQuantizationType.TQ2_0)
    finish(writer)


def write_small(name: str, tensors_in_a_part: int, counting: np.ndarray) -> None:
    writer = gguf.GGUFWriter(HERE / name, "none", split_max_tensors=tensors_in_a_part)
    writer.add_uint32("count", 7)
    writer.add_float32("half", 0.5)
    writer.add_array("words", ["keel", "\u00e5re"])
    writer.add_tensor("blocks", np.ones((1, 34), "uint8"), raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    writer.add_tensor("float16", counting.astype("float16"))
    writer.add_tensor("float32", counting.astype("float32"))
    finish(writer)


def main() -> None:
    counting = np.arange(24).reshape(2, 3, 4)
    floats = counting.astype("float32")
    for version in (1, 2, 3):
        with open(HERE / f"version{version}.npy", "wb") as file:
            np.lib.format.write_array(file, floats, version=(version, 0))
    np.save(HERE / "fortran_big_endian.npy", np.asfortranarray(counting.astype(">i4")))
    np.save(HERE / "bfloat16.npy", floats.astype(ml_dtypes.bfloat16))

    arrays: dict[str, np.ndarray] = {name: counting.astype(name) for name in DTYPES}
    arrays |= {"scalar": np.array(2.5, "float32"), "empty": np.zeros((0, 3), "float32")}
    np.savez_compressed(HERE / "compressed.npz", allow_pickle=False, **arrays)
    np.savez(
        HERE / "mixed.npz",
        fine=floats,
        objects=np.array([{}, 1], object),
        strings=np.array(["a", "bc"]),
        complex=np.array([1j]),
        structured=np.zeros(2, [("x", "f4"), ("y", "i2")]),
        dates=np.array(["2000-01-01"], "datetime64[D]"),
        raw=np.zeros(2, "V2"),
    )

    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    tensors["bfloat16"] = tensors["float32"].to(torch.bfloat16)
    tensors["float8"] = torch.ones(2).to(torch.float8_e4m3fn)
    safetensors.torch.save_file(tensors, HERE / "torch.safetensors", {"format": "pt"})
    torch.save({"x": torch.ones(1)}, HERE / "checkpoint.pt")

    every_byte = torch.arange(256, dtype=torch.uint8)
    narrow = {"e4m3fn": every_byte.view(torch.float8_e4m3fn), "e5m2": every_byte.clone().view(torch.float8_e5m2)}
    wide = {f"{name}.wide": tensor.to(torch.float16) for name, tensor in narrow.items()}
    safetensors.torch.save_file(narrow | wide, HERE / "float8.safetensors")

    write_formats()
    write_small("small.gguf", 0, counting)
    write_small("split.gguf", 2, counting)


if __name__ == "__main__":
    main()
