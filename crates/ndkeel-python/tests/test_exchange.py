"""Memory shared with other libraries, files, and ONNX models."""

import array
import hashlib
import io
import sys
from pathlib import Path

import ndkeel as nk
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

CRATES = Path(__file__).parents[2]
MODELS = CRATES / "ndkeel-onnx/tests/models/samples"
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NAMES = ["bool", *INTEGERS, "float16", "float32", "float64"]
VIEWS = [lambda x: x, lambda x: x.T, lambda x: x[1:, ::2], lambda x: x[1, 2, ...], lambda x: x[::-1, ::-2]]


@pytest.mark.parametrize("name", NAMES)
def test_views_are_shared_both_ways(name):
    a = np.arange(12).reshape(3, 4).astype(name)
    for view in VIEWS:
        for adopt in (nk.asarray, nk.from_dlpack):
            back = np.asarray(adopt(view(a)))
            assert_array_equal(back, view(a), strict=True)
            assert np.shares_memory(back, a) and back.flags.writeable
        lent = np.from_dlpack(view(nk.asarray(a)))
        assert_array_equal(lent, view(a), strict=True)
        assert np.shares_memory(lent, a) == (view is not VIEWS[-1])


def test_pytorch_is_never_handed_a_negative_stride():
    torch = pytest.importorskip("torch")
    x = nk.arange(6.0).reshape(2, 3)
    lone = nk.asarray(np.ones((2, 2))[:1][::-1])
    for view in [nk.flip(x), x[::-1][:1], x[:0, ::-1], lone]:
        assert torch.from_dlpack(view).tolist() == view.tolist()
        assert torch.from_dlpack(view.__dlpack__()).tolist() == view.tolist()
    with pytest.raises(BufferError, match="negative stride"):
        nk.flip(x).__dlpack__(copy=False)
    tensor = torch.zeros(2, 3, dtype=torch.bfloat16)
    nk.from_dlpack(tensor.T)[2] = 1
    torch.from_dlpack(nk.asarray(tensor))[0, 0] = 2
    assert tensor.tolist() == [[2, 0, 1], [0, 0, 1]]


def test_memory_lives_as_long_as_any_user_and_no_longer():
    a = np.arange(3.0)
    before = sys.getrefcount(a)
    for adopt in (nk.asarray, nk.from_dlpack):
        users = [np.from_dlpack(adopt(a)[1:]), memoryview(adopt(a)), adopt(a).__dlpack__()]
        assert sys.getrefcount(a) > before
        del users
        nk.zeros(1)  # What another library lets go of is released at ndkeel's next call.
        assert sys.getrefcount(a) == before
    kept = np.asarray(nk.full(1000, 7.0))
    nk.zeros(1000)
    assert (kept == 7).all()


def test_read_only_memory_stays_so():
    for x in [nk.asarray(b"abc"), nk.from_dlpack(np.broadcast_to(1.0, 3)), nk.freeze(nk.ones(3))]:
        with pytest.raises(ValueError, match="frozen|read-only"):
            x[0] = 0
        assert not np.asarray(x).flags.writeable and not np.from_dlpack(x).flags.writeable
        with pytest.raises(BufferError):
            x.__dlpack__(copy=False)


def test_two_imports_of_one_array_may_overlap():
    a, expected = np.arange(100_000.0), np.arange(100_000.0)
    nk.asarray(a)[1:] = nk.asarray(a)[:-1]
    x = nk.asarray(a[1:])
    x += nk.asarray(a[:-1])
    expected[1:] = expected[:-1]
    expected[1:] += expected[:-1]
    assert_array_equal(a, expected)


def test_awkward_buffers_are_copied():
    misaligned = np.frombuffer(bytearray(b"\0" + np.arange(4.0).tobytes()), offset=1)
    for a in [misaligned, np.arange(6, dtype=">i4").reshape(2, 3).T, np.ones(3, "i1,f4")["f1"]]:
        assert nk.asarray(a).tolist() == a.tolist()
        with pytest.raises(ValueError, match="copy"):
            nk.asarray(a, copy=False)
    assert repr(nk.asarray(array.array("h", [1, 2]))) == "Array([1, 2], dtype=int16)"


def test_a_consumer_that_needs_contiguous_bytes_gets_those_or_an_error():
    x = nk.arange(6, dtype=nk.uint8).reshape(2, 3)
    assert hashlib.sha1(x).digest() == hashlib.sha1(bytes(range(6))).digest()
    assert io.BytesIO(b"abc").readinto(x[1]) == 3 and x[1, 0] == ord("a")
    with pytest.raises(BufferError):
        hashlib.sha1(x.T)


def test_a_gpu_array_is_exported_only_as_a_copy(gpu):
    x = nk.arange(3, device=gpu)
    assert np.from_dlpack(x, device="cpu").tolist() == np.asarray(x).tolist() == [0, 1, 2]
    assert nk.from_dlpack(np.arange(3), device=gpu).device == gpu
    for share in [memoryview, np.from_dlpack, lambda x: np.from_dlpack(x, device="cpu", copy=False)]:
        with pytest.raises(BufferError):
            share(x)


def test_files(device, tmp_path):
    x = nk.arange(6.0, device=device).reshape(2, 3).T
    nk.save(tmp_path / "x.npy", x)
    nk.save(tmp_path / "x.npz", {"x": x}, compress=True)
    nk.save(tmp_path / "x.safetensors", {"x": x, "half": x.astype(nk.bfloat16)})
    assert np.load(tmp_path / "x.npy").tolist() == np.load(tmp_path / "x.npz")["x"].tolist() == x.tolist()
    assert repr(nk.load(tmp_path / "x.npy", device=device)) == repr(x)
    file = nk.load(tmp_path / "x.safetensors", device=device, mmap=True)
    assert list(file) == ["half", "x"] and file["half"].tolist() == x.tolist() and file["x"].frozen
    assert file.get("y") is None


def test_quantised_weights(device):
    file = nk.load(CRATES / "ndkeel-io/tests/files/samples/formats.gguf", device=device)
    weight = next(it for it in file.values() if it.format == "Q8_0")
    x = nk.ones((1, weight.shape[-1]), dtype=nk.float32, device=device)
    wide = np.asarray(weight.astype(nk.float32))
    assert_allclose(nk.linear(x, weight)[0], wide.sum(-1), atol=0.02 * abs(wide).sum(-1).max())
    assert_array_equal(nk.compile(nk.linear)(x, weight), nk.linear(x, weight))
    assert_array_equal(nk.take(weight, nk.asarray([1], device=device), axis=0), wide[1:2])
    assert "general.architecture" in file.properties()
    with pytest.raises(TypeError, match="quantised"):
        weight + 1


def test_an_onnx_model_takes_and_returns_arrays(device):
    model, stored = nk.onnx.Model(MODELS / "images.onnx", device=device), np.load(MODELS / "images.npz")
    inputs = {port.name: stored[f"0/{port.name}"] for port in model.inputs}
    for outputs in [model.run(inputs), model.run(*inputs.values()), model.run(**inputs)]:
        assert list(outputs) == [port.name for port in model.outputs]
        for name, output in outputs.items():
            assert output.device == device
            assert_allclose(output, stored[f"0/{name}"], atol=1e-4)
    with pytest.raises(ValueError, match="inputs are"):
        model.run(nonsense=[1])


def test_an_onnx_model_is_fine_tuned():
    model = nk.onnx.Model(MODELS / "images.onnx", trainable=lambda name: True)
    inputs = {port.name: nk.load(MODELS / "images.npz")[f"0/{port.name}"] for port in model.inputs}
    optimizer = nk.optim.AdamW(model.weights, 0.01)

    @nk.compile
    def step():
        loss, gradients = nk.backward(
            lambda: nk.mean(model.run(inputs)[model.outputs[0].name] ** 2), model.weights
        )
        optimizer.step(gradients)
        return loss

    losses = [float(step()) for _ in range(30)]
    assert losses[-1] < losses[0] / 2
