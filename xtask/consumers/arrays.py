"""The installed package, with nothing else beside it."""

import importlib.resources

import ndkeel as nk

x = nk.asarray([[2.0, 0.0], [0.0, 4.0]], device="best")
assert nk.linalg.inv(x).tolist() == [[0.5, 0], [0, 0.25]]
assert nk.compile(nk.grad(lambda x: nk.sum(x * x)))(x).tolist() == [[4, 0], [0, 8]]
for name in ("py.typed", "_native.pyi", "_ops.pyi"):
    assert (importlib.resources.files(nk) / name).is_file(), name
