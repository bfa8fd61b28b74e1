"""Writes the sample files beside it, with NumPy, ml_dtypes, PyTorch and safetensors themselves."""

from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors.torch
import torch

HERE = Path(__file__).parent
DTYPES = [
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64",
]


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


if __name__ == "__main__":
    main()
