"""Writes the ONNX standard's node cases that have only plain tensors: cases.py FOLDER [--peer].

Each is NAME.onnx and NAME.safetensors, which holds `inN` and `outN`, and the tolerances as metadata.
A case with a dtype that ndkeel lacks has only its model. With --peer, ONNX Runtime runs them too.
"""

import json
import shutil
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case import node

#: The dtypes that ndkeel has, as safetensors spells them.
DTYPES = {"bool": "BOOL", "bfloat16": "BF16"} | {
    f"{kind}{bits}": f"{kind[0].upper()}{bits}"
    for kind in ["int", "uint", "float"]
    for bits in [8, 16, 32, 64]
}
#: The standard's own runner allows bfloat16 two steps.
BFLOAT16_RTOL = 2**-6


def array(value: Any) -> np.ndarray:
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def save(path: Path, tensors: dict[str, np.ndarray], metadata: dict[str, str]) -> None:
    header: dict[str, Any] = {"__metadata__": metadata}
    data = b""
    for name, x in tensors.items():
        span = [len(data), len(data) + x.nbytes]
        header[name] = {"dtype": DTYPES[x.dtype.name], "shape": x.shape, "data_offsets": span}
        data += x.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def peer_passes(case: Any, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> bool:
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString())
        names = [it.name for it in case.model.graph.input]
        results = session.run(None, dict(zip(names, inputs, strict=True)))
        for got, wanted in zip(results, outputs, strict=True):
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, case.rtol, case.atol)
            else:
                np.testing.assert_array_equal(got, wanted)
    except Exception:  # noqa: BLE001 - any refusal or difference is a case that it does not pass
        return False
    return True


def main(folder: Path, with_peer: bool) -> None:
    warnings.simplefilter("ignore")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    passed = 0
    cases: list[Any] = node.collect_testcases()
    for case in cases:
        graph = case.model.graph
        if not all(it.type.HasField("tensor_type") for it in [*graph.input, *graph.output]):
            continue
        inputs, outputs = ([array(it) for it in side] for side in case.data_sets[0])
        onnx.save(case.model, folder / f"{case.name}.onnx")
        passed += with_peer and peer_passes(case, inputs, outputs)
        if all(it.dtype.name in DTYPES for it in inputs + outputs):
            is_coarse = any(it.dtype.name == "bfloat16" for it in outputs)
            rtol = max(case.rtol, BFLOAT16_RTOL * is_coarse)
            tensors = {f"in{n}": x for n, x in enumerate(inputs)}
            tensors |= {f"out{n}": x for n, x in enumerate(outputs)}
            tolerances = {"rtol": str(rtol), "atol": str(case.atol)}
            save(folder / f"{case.name}.safetensors", tensors, tolerances)
    print(f"onnx {onnx.__version__}" + with_peer * f"; ONNX Runtime passes {passed}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--peer" in sys.argv[2:])
