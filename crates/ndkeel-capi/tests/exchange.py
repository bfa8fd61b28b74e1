"""Exchanges arrays with NumPy through ctypes and DLPack. Takes the library's path; prints "ok"."""

import ctypes
import sys
import weakref
from typing import Any

import numpy as np

lib = ctypes.PyDLL(sys.argv[1])
lib.ndkeel_last_error.restype = ctypes.c_char_p
capsules = ctypes.pythonapi
capsules.PyCapsule_GetPointer.restype = ctypes.c_void_p
capsules.PyCapsule_New.restype = ctypes.py_object
Handle = ctypes.c_uint64
FRESH, USED = b"dltensor_versioned", b"used_dltensor_versioned"


class Arg(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_int32),
        ("keyword", ctypes.c_char_p),
        ("integer", ctypes.c_int64),
        ("real", ctypes.c_double),
        ("text", ctypes.c_char_p),
        ("tensor", Handle),
        ("items", ctypes.c_void_p),
        ("count", ctypes.c_size_t),
    )


def check(status: int) -> None:
    if status:
        raise RuntimeError(lib.ndkeel_last_error().decode())


runtime = Handle()
check(lib.ndkeel_runtime_new(b"cpu", ctypes.c_size_t(1), ctypes.byref(runtime)))


class Tensor:
    def __init__(self, array: Any = None) -> None:
        self.handle = Handle()
        if array is not None:
            capsule = ctypes.py_object(array.__dlpack__(max_version=(1, 0)))
            managed = ctypes.c_void_p(capsules.PyCapsule_GetPointer(capsule, FRESH))
            capsules.PyCapsule_SetName(capsule, USED)
            check(lib.ndkeel_tensor_from_dlpack(runtime, managed, ctypes.byref(self.handle)))

    def __dlpack__(self, **_: Any) -> Any:
        managed = ctypes.c_void_p()
        check(lib.ndkeel_tensor_to_dlpack(self.handle, ctypes.byref(managed)))
        return capsules.PyCapsule_New(managed, FRESH, None)


def call(op: str, *operands: Tensor, out: Tensor | None = None) -> Tensor:
    args = (Arg * len(operands))(*(Arg(kind=6, tensor=x.handle) for x in operands))
    count, result = ctypes.c_size_t(len(operands)), out or Tensor()
    if out:
        check(lib.ndkeel_call_into(out.handle, op.encode(), args, count))
    else:
        check(lib.ndkeel_call(runtime, op.encode(), args, count, ctypes.byref(result.handle)))
    return result


def refusal(action: Any) -> str:
    try:
        action()
    except RuntimeError as error:
        return str(error)
    raise AssertionError("it was not refused")


for dtype in ("bool", "int8", "uint16", "int64", "float16", "float32", "float64"):
    whole = np.arange(24).reshape(2, 3, 4).astype(dtype)
    for view in (whole, whole.T, whole[::-1, 1:, ::-2], whole[0, 0, 1, ...], whole[:0]):
        back, copy = np.from_dlpack(Tensor(view)), np.from_dlpack(call("copy", Tensor(view)))
        assert back.dtype == view.dtype and np.array_equal(back, view)
        assert np.array_equal(copy, view) and np.shares_memory(back, view) == bool(view.size)

matrix = np.arange(6, dtype="float32").reshape(2, 3)
product = call("matmul", Tensor(matrix), Tensor(matrix.T.copy()))
assert np.array_equal(np.from_dlpack(product), matrix @ matrix.T)
column = Tensor(matrix[:, 1])
call("negative", column, out=column)
assert matrix[:, 1].tolist() == [-1, -4]

frozen = Tensor(np.broadcast_to(np.float32(1), [1]))
assert not np.from_dlpack(frozen).flags.writeable
assert "frozen" in refusal(lambda: call("exp", frozen, out=frozen))
assert "no dtype" in refusal(lambda: Tensor(np.zeros(2, "complex64")))

owner = np.ones(3)
alive, tensor = weakref.ref(owner), Tensor(owner)
del owner
assert alive() is not None
check(lib.ndkeel_release(tensor.handle))
assert alive() is None
print("ok")
