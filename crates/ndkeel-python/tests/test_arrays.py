"""What the standard leaves open and ndkeel takes from NumPy: promotion, indexing and printing."""

import copy
import itertools
import operator
import pickle
import warnings

import ndkeel as nk
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NAMES = ["bool", *INTEGERS, "float16", "float32", "float64"]
OPERATORS = ["add", "sub", "mul", "floordiv", "mod", "pow", "and_", "or_", "xor", "lshift", "lt", "ge", "eq"]


def test_promotion_is_numpys():
    for a, b in itertools.product(NAMES, repeat=2):
        assert nk.result_type(a, b).name == np.result_type(a, b).name, (a, b)
    assert nk.result_type(nk.float16, nk.bfloat16) is nk.float32


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_agree_with_numpy_on_every_pair_of_dtypes(name):
    function = getattr(operator, name)
    for first, second in itertools.product(NAMES, [*NAMES, True, 2, 1.5]):
        a = np.array([0, 1, 3, 5]).astype(first)
        b = np.array([1, 2, 3, 1]).astype(second) if second in NAMES else second
        ours = nk.asarray(a), nk.asarray(b) if second in NAMES else b
        try:
            expected = function(a, b)
        except TypeError:
            with pytest.raises(TypeError):
                function(*ours)
            continue
        found = np.asarray(function(*ours))
        if (name, first, second) != ("pow", "bool", 2):  # NumPy's square of bool is int8.
            assert found.dtype == expected.dtype, (first, second)
        assert_allclose(found, expected, rtol=1e-3 if found.dtype == "float16" else 1e-6)


def test_numbers_that_do_not_fit():
    x = nk.asarray([0, 200], dtype=nk.uint8)
    with pytest.raises(OverflowError, match="300"):
        x + 300
    with pytest.raises(OverflowError):
        nk.asarray([-1], dtype=nk.uint8)
    assert ((x > -1).tolist(), (x == 2**70).tolist()) == ([True, True], [False, False])
    with pytest.raises(TypeError, match="in place"):
        x += 0.5
    with pytest.raises(ValueError, match="negative power"):
        x.astype(nk.int8) ** -1


def test_floats_default_by_device(device):
    real = nk.float64 if device == "cpu" else nk.float32
    whole = nk.arange(3, device=device)
    made = [nk.zeros(1, device=device), nk.asarray([0.5], device=device), nk.random_normal(2, device=device)]
    for x in [*made, whole / 2, nk.sqrt(whole), nk.mean(whole), whole * 0.5]:
        assert (x.dtype, x.device) == (real, device)
    assert nk.zeros(1).device == "cpu"


def random_key(rng, shape):
    key, axis = [], 0
    while axis < len(shape) and rng.random() < 0.9:
        n, kind = shape[axis], rng.integers(8)
        if kind == 0:
            key.append(int(rng.integers(-n, n)))
        elif kind == 1:
            key.append(slice(*rng.integers(-5, 6, 2).tolist(), int(rng.choice([-2, -1, 1, 2]))))
        elif kind == 2:
            key.append(rng.integers(-n, n, [(2,), (3, 1), ()][rng.integers(3)]))
        elif kind == 3:
            key.append(rng.integers(n, size=2).tolist())
        elif kind == 4:
            key.append(rng.random(shape[axis : axis + rng.integers(3)]) < 0.5)
            axis += np.ndim(key[-1]) - 1
        elif kind == 5 and not any(it is ... for it in key):
            key.append(...)
            axis = int(rng.integers(axis, len(shape) + 1)) - 1
        elif kind == 6:
            key.append(None)
            axis -= 1
        else:
            key.append(slice(None))
        axis += 1
    return tuple(key)


def test_indexing_is_numpys(device):
    rng, base = np.random.default_rng(0), np.arange(120, dtype=np.int32).reshape(5, 4, 3, 2)
    for _ in range(3000 if device == "cpu" else 100):
        key = random_key(rng, base.T.shape)
        a, x = base.copy().T, nk.asarray(base, device=device, copy=True).T
        ours = key
        if rng.random() < 0.5:
            ours = tuple(nk.asarray(it, device=device) if isinstance(it, np.ndarray) else it for it in key)
        try:
            expected = a[key]
        except IndexError:
            with pytest.raises(IndexError):
                np.asarray(x[ours])
            continue
        assert_array_equal(np.asarray(x[ours]), expected, err_msg=str(key), strict=True)
        value = -7 if rng.random() < 0.3 else -expected
        a[key], x[ours] = value, value
        assert_array_equal(np.asarray(x), a, err_msg=str(key))


def test_a_bad_index_raises_and_writes_nothing():
    x = nk.zeros((2, 3))
    for key in [2, (0, -4), (0, 0, 0), 2**70, [0, 2], ([0, 0], [0, 3]), 0.5, "a", nk.ones(3, dtype=nk.bool)]:
        with pytest.raises(IndexError):
            x[key]
        with pytest.raises(IndexError):
            x[key] = 1
    assert not nk.any(x)


def test_slices_are_views_and_elements_are_copies():
    x = nk.arange(4)
    x[0], x[3] = x[3], x[0]
    x[1:][::2] += 10
    x[1:] = x[:-1]
    assert x.tolist() == [3, 3, 11, 2]


def test_printing_is_numpys():
    rng = np.random.default_rng(1)
    shapes = [(), (0,), (2, 0), (1,), (7,), (40,), (3, 25), (2, 3, 4), (2000,), (50, 50)]
    for shape, name, scale in itertools.product(
        shapes, ["bool", "int64", "int16", "float32", "float64"], [1, 1e3]
    ):
        a = np.asarray(rng.normal(size=shape) * scale).astype(name)
        x = nk.asarray(a)
        assert (str(x), repr(x)) == (str(a), repr(a).replace("array", "Array"))
    assert f"{nk.asarray(0.256):.2f}" == "0.26"


def test_a_gpu_array_names_its_device(gpu):
    assert repr(nk.ones(2, device=gpu)) == "Array([1., 1.], device='gpu:0')"
    with pytest.raises(ValueError, match="gpu:0"):
        nk.ones(2, device=gpu) + nk.ones(2)
    with gpu:
        x = nk.asarray(np.ones(2, "float32"))
    assert (nk.ones(()).device, (nk.ones((), dtype=nk.float32) + x).device) == ("cpu", gpu)


def test_pickles_and_copies(device):
    weight = nk.quantize(nk.ones((2, 32), dtype=nk.float32, device=device), "Q8_0")
    views = [nk.arange(6, device=device).reshape(2, 3).T[::-1], nk.ones((), dtype=nk.bfloat16, device=device)]
    for x in [*views, nk.zeros((0, 2), device=device), weight]:
        for other in [pickle.loads(pickle.dumps(x)), copy.copy(x), copy.deepcopy(x)]:
            assert repr(other) == repr(x)
            assert not nk.may_share_memory(x, other)
    for thing in [nk.float32, nk.bool, device, nk.exp, nk.sum]:
        assert pickle.loads(pickle.dumps(thing)) == thing


def test_numpy_operands_join_in():
    x = nk.ones(2, dtype=nk.float32)
    for result in [
        np.ones(2, "float32") + x,
        x + np.ones(2, "float32"),
        np.float64(2) * x,
        x * np.float32(2),
    ]:
        assert repr(result) == "Array([2., 2.], dtype=float32)"
    assert (x == None) is False
    assert (np.sum(x), np.mean(x, 0), np.argmax(x), np.std(x), x.max(0)) == (2, 1, 0, 0, 1)
    assert nk.zeros((np.int8(2), nk.asarray(3))).shape == (2, 3)
    assert nk.asarray([x, [np.int64(1), 2]]).tolist() == [[1, 1], [1, 2]]


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (ValueError, lambda: nk.ones(2) + nk.ones(3)),
        (ValueError, lambda: bool(nk.ones(2))),
        (ValueError, lambda: nk.asarray([[1], [1, 2]])),
        (ValueError, lambda: nk.asarray([[1], 2])),
        (ValueError, lambda: nk.asarray([2, [1]])),
        (ValueError, lambda: nk.zeros(-1)),
        (ValueError, lambda: nk.zeros([1] * 33)),
        (ValueError, lambda: nk.zeros(1, device="tpu")),
        (ValueError, lambda: nk.ones(3)[::0]),
        (ValueError, lambda: nk.freeze(nk.ones(1)).__setitem__(0, 2)),
        (nk.AxisError, lambda: nk.sum(nk.ones(2), axis=1)),
        (TypeError, lambda: nk.ones(2) + "a"),
        (TypeError, lambda: nk.add(nk.ones(2), None)),
        (TypeError, lambda: nk.asarray(1j)),
        (TypeError, lambda: nk.asarray(np.ones(2, complex))),
        (TypeError, lambda: nk.ones(2) & nk.ones(2)),
        (TypeError, lambda: hash(nk.ones(2))),
        (TypeError, lambda: len(nk.ones(()))),
        (TypeError, lambda: nk.softmax(nk.ones(2), nonsense=1)),
        (MemoryError, lambda: nk.zeros(2**50)),
        (MemoryError, lambda: nk.broadcast_to(nk.ones(1), (2**50,)).tolist()),
        (MemoryError, lambda: nk.linalg.svd(nk.ones((2**22, 1)))),
        (nk.linalg.LinAlgError, lambda: nk.linalg.inv(nk.ones((2, 2)))),
        (nk.linalg.LinAlgError, lambda: nk.linalg.cholesky(-nk.eye(2))),
        (nk.linalg.LinAlgError, lambda: nk.linalg.svd(nk.eye(2) * nk.nan)),
        (FileNotFoundError, lambda: nk.load("no such file.npy")),
    ],
)
def test_exceptions_are_of_the_usual_classes(error, call):
    with pytest.raises(error):
        call()


def test_a_list_that_holds_itself_is_refused():
    loop = []
    loop.append(loop)
    for function in [nk.asarray, lambda it: nk.pad(nk.ones(1), it), nk.compile(lambda x: x)]:
        with pytest.raises(ValueError, match="nest"):
            function(loop)


@pytest.mark.parametrize("shape", [(5, 5), (2, 6, 3), (3, 70), (130, 130)])
def test_linalg_agrees_with_numpy(device, shape):
    """The standard's suite checks little more than the shapes of these."""
    a = np.random.default_rng(2).normal(size=shape)
    square = a @ a.mT + np.eye(shape[-2])
    x, s, la = nk.asarray(a, device=device), nk.asarray(square, device=device), nk.linalg

    def close(found, expected):
        assert found.device == device
        assert_allclose(np.asarray(found), expected, rtol=1e-8, atol=1e-9)

    for full in (False, True):
        u, values, vh = map(np.asarray, la.svd(x, full_matrices=full))
        k = values.shape[-1]
        assert_allclose(u[..., :k] * values[..., None, :] @ vh[..., :k, :], a, atol=1e-9)
        q, r = la.qr(x, mode="complete" if full else "reduced")
        close(q @ nk.triu(r), a)
        close(q.mT @ q, np.broadcast_to(np.eye(q.shape[-1]), (q.mT @ q).shape))
    values, vectors = la.eigh(s)
    close(vectors * values[..., None, :] @ vectors.mT, square)
    for name in ["svdvals", "pinv", "matrix_rank", "matrix_norm", "trace"]:
        close(getattr(la, name)(x), getattr(np.linalg, name)(a))
    for name in ["cholesky", "eigvalsh", "inv", "det"]:
        close(getattr(la, name)(s), getattr(np.linalg, name)(square))
    close(la.solve(s, x), np.linalg.solve(square, a))
    for found, expected in zip(la.slogdet(nk.flip(s, axis=-1)), np.linalg.slogdet(square[..., ::-1])):
        close(found, expected)
    for scale in (1e-200, 1e200):
        close(la.svdvals(x * scale) / scale, np.linalg.svdvals(a))


def test_singular_matrices_have_no_determinant():
    for rows in [[[0, 0], [0, 0]], [[1, 2, 3], [2, 4, 6], [0, 0, 1]], [[0, 1, 2], [0, 3, 4], [0, 5, 7]]]:
        sign, size = nk.linalg.slogdet(nk.asarray(rows))
        assert (nk.linalg.det(nk.asarray(rows)), sign, size) == (0, 0, -nk.inf)


def test_functions_built_of_ops_agree_with_numpy_on_each_device(device):
    a = np.array([[3, 1, 2], [1, np.nan, -0.5]], "float32")
    calls = [
        lambda xp, x: xp.unique_all(x),
        lambda xp, x: xp.searchsorted(xp.sort(xp.reshape(x, (-1,))), x, side="right"),
        lambda xp, x: xp.searchsorted(xp.sort(xp.reshape(x, (-1,))), x),
        lambda xp, x: xp.isin(x, x[0, :2]),
        lambda xp, x: xp.nextafter(x, x[::-1]),
        lambda xp, x: xp.repeat(x, xp.asarray([2, 0, 1]), axis=1),
        lambda xp, x: xp.tile(x, (2, 1, 2)),
        lambda xp, x: xp.roll(x, (1, -4), axis=(0, 1)),
        lambda xp, x: xp.diff(x, n=2, prepend=x[:, :1]),
        lambda xp, x: xp.cumulative_prod(x, axis=1, include_initial=True),
        lambda xp, x: xp.nonzero(x > 1),
        lambda xp, x: xp.signbit(xp.sign(x[0] * -0.0)),
        lambda xp, x: xp.einsum("ij,kj", x, x),
        lambda xp, x: xp.astype(x[0], xp.int8) ** xp.astype(x[0], xp.int8),
    ]
    for call in calls:
        with warnings.catch_warnings(action="ignore"):
            expected, found = call(np, a), call(nk, nk.asarray(a, device=device))
        for ours, theirs in zip(found, expected) if isinstance(found, tuple) else [(found, expected)]:
            assert_array_equal(np.asarray(ours), theirs, strict=True)
