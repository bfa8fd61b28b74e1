"""Compiled functions and gradients give what eager code does."""

import collections
import weakref
from concurrent.futures import ThreadPoolExecutor

import ndkeel as nk
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

Pair = collections.namedtuple("Pair", "first second")


def test_it_is_recorded_once_for_each_kind_of_call(device):
    function = nk.compile(lambda x, scale=2: x * scale + nk.ones(1))
    for n in range(3):
        assert function(nk.full(2, n, device=device)).tolist() == [2 * n + 1] * 2
    assert function.recordings == 1
    x = nk.arange(4.0, device=device)
    calls = [(x,), (x[::-1],), (x[:2],), (x, 3), (x, 3.0), (x, 0.0), (x, -0.0), (x, nk.nan)]
    for args in [*calls, *calls, (x[2:],)]:
        with device:
            expected = function.__wrapped__(*args)
        assert_array_equal(function(*args), expected)
    assert function.recordings == 1 + len(calls)


def test_results_are_the_callers_to_keep(device):
    function = nk.compile(lambda x: x + 1)
    x = nk.zeros(3, device=device)
    kept = [function(x), function(x + 1)[1:], np.asarray(function(x + 2)), nk.freeze(function(x + 3))]
    nk.freeze(function(x))
    for _ in range(10):
        x = function(x)
    assert [it.tolist()[0] for it in [*kept, x]] == [1, 2, 3, 4, 10]


def test_trees_views_and_repeats_come_back():
    outside = nk.ones(2)

    def function(tree, *, flag):
        x, y = tree["pair"]
        z = x @ y
        return Pair([z, z, z.T, x, x[0], outside, nk.zeros(0)], {"flag": flag, "none": None})

    compiled = nk.compile(function)
    for n in range(3):
        tree = {"pair": Pair(nk.full((2, 3), n + 1.0), np.arange(12.0).reshape(3, 4)), "unused": nk.ones(1)}
        assert repr(compiled(tree, flag="a")) == repr(function(tree, flag="a"))
        outside += 1


def test_an_argument_is_not_confused_with_the_same_array_from_outside():
    w = nk.ones(2)
    function = nk.compile(lambda x: x * 10 + w)
    assert [function(x).tolist()[0] for x in (w, w + 1)] == [11, 21]


def test_writes_in_place_are_replayed_whatever_aliases(device):
    def function(a, b):
        a += 1
        total[...] += b
        return a * b

    found = []
    for run in (function, nk.compile(function)):
        total, x, y = (nk.arange(4.0, device=device) for _ in range(3))
        calls = [(x, y), (x, x), (total, y), (y, total), (x, x[::-1]), (y, y), (y, x)]
        found.append([run(*args).tolist() for args in calls * 2] + [it.tolist() for it in (total, x, y)])
    assert found[0] == found[1]


def test_free_axes(device):
    batch, tokens = nk.Axis(8), nk.Axis(20, least=2)

    def function(x, y, *, scale=2):
        y *= scale
        rows = nk.reshape(x[:, 1:] - x[:, :-1], (-1,))
        mean = nk.sum(x, axis=1) / x.shape[1] + y
        return rows, mean, nk.max(x[-1]), nk.arange(x.shape[0], device=x.device), x[:, : x.shape[1] // 2].T

    compiled = nk.compile(function, free={"x": {0: batch, -1: tokens}, "y": {0: batch}})
    calls = []
    for shape in [(3, 5), (1, 2), (8, 20), (3, 5)]:
        x, y = nk.random_normal(shape[::-1], device=device).T, nk.random_normal(shape[0], device=device)
        other = y.copy()
        calls.append(((*compiled(x, y), y), (*function(x, other), other)))
    for found, expected in calls:
        for ours, theirs in zip(found, expected, strict=True):
            assert_allclose(np.asarray(ours), np.asarray(theirs), atol=1e-6, strict=True)
    assert compiled.recordings == 1
    with pytest.raises(ValueError, match="outside its Axis"):
        compiled(nk.ones((9, 2)), nk.ones(9))
    with pytest.raises(ValueError, match="elsewhere"):
        compiled(nk.ones((3, 2)), nk.ones(4))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if nk.sum(x) > 0 else -x, "branch"),
        (lambda x: float(x[0]), "branch"),
        (lambda x: x.tolist(), "branch"),
        (lambda x: np.asarray(x), "branch"),
        (lambda x: x if x.shape[0] == 3 else -x, "free axis"),
        (lambda x: list(x), "free axis"),
        (lambda x: x[x > 0], "depends on values"),
        (lambda x: nk.linalg.inv(nk.eye(2)), "cannot be compiled"),
        (lambda x, kept=[]: kept.append(x + 1), "kept an array"),
    ],
)
def test_what_a_replay_could_not_repeat_is_refused(function, words):
    with pytest.raises(nk.RecordingError, match=words):
        nk.compile(function, free={"x": {0: nk.Axis(9)}})(nk.ones(3))
    assert float(nk.sum(nk.ones(2))) == 2


def test_exceptions_pass_through_and_a_failed_launch_harms_nothing():
    with pytest.raises(ZeroDivisionError):
        nk.compile(nk.grad(lambda x: 1 / 0))(nk.ones(()))
    pick = nk.compile(lambda x, places: x[places])
    with pytest.raises(IndexError):
        pick(nk.arange(3), nk.asarray([3]))
    assert pick(nk.arange(3), nk.asarray([-1])).tolist() == [2]
    with pytest.raises(TypeError, match="hashed"):
        pick(nk.arange(3), {1})


def test_masks_and_index_arrays_can_be_written_through(device):
    def function(x, rows):
        y = x.copy()
        y[y > 3] = 0
        y[rows, rows] = nk.asarray(np.array([7.0, 8.0]), device=x.device)
        return y[rows, 1:], nk.nextafter(y, 9.0)

    args = nk.arange(9.0, device=device).reshape(3, 3), nk.asarray([2, 0], device=device)
    assert repr(nk.compile(function)(*args)) == repr(function(*args))


def test_methods_nesting_threads_and_random_numbers():
    class Layer:
        def __init__(self, weight):
            self.weight = weight

        @nk.compile
        def __call__(self, x):
            return x * self.weight

    two, three = Layer(nk.asarray(2)), Layer(nk.asarray(3))
    both = nk.compile(lambda x: three(two(x)))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: both(nk.full(10_000, n)) + two(nk.asarray(n)), range(200)))
    assert all(nk.all(result == 8 * n) for n, result in enumerate(results)) and both.recordings == 1
    draw = nk.compile(lambda: nk.random_normal(4))
    nk.seed(1)
    first = draw()
    nk.seed(1)
    assert draw().tolist() == first.tolist() != draw().tolist()


def test_it_keeps_few_recordings_and_frees_them():
    function = nk.compile(lambda x, n: x + n)
    with pytest.warns(RuntimeWarning, match="again and again"):
        assert [int(function(nk.asarray(1), n)) for n in range(70)] == list(range(1, 71))
    result = weakref.ref(function(nk.asarray(1), 69))
    del function
    assert result() is None


def test_gradients(device):
    x = nk.asarray([1.0, 2.0], device=device)
    value, found = nk.value_and_grad(lambda p, y: nk.sum(p["w"] ** 2 * p["b"][0] * y))({"w": x, "b": [x]}, x)
    assert (float(value), found["w"].tolist(), found["b"][0].tolist()) == (17, [2, 16], [1, 8])
    (_, of_y), aux = nk.grad(lambda a, b: (nk.sum(a * b * x), a + 1), (0, 1), has_aux=True)(x, x)
    assert (of_y.tolist(), aux.tolist()) == ([1, 4], [2, 3])
    assert nk.vjp(lambda a: [a * a], [x], [x])[1][0].tolist() == [2, 8]

    @nk.custom_gradient(lambda inputs, result, gradient: [gradient * 5])
    def rounded(a):
        return nk.round(a)

    part = nk.recompute(lambda a: rounded(a) * nk.stop_gradient(a))
    assert nk.compile(nk.grad(lambda a: nk.sum(part(a)[nk.asarray([1, 1])])))(x).tolist() == [0, 20]


def test_gradients_nest_and_refuse_what_has_none():
    assert float(nk.grad(nk.grad(lambda x: x**3))(2.0)) == 12
    for argument in [nk.ones((), dtype=nk.int32), 1, {"a": nk.ones(()), "b": 0.5}]:
        with pytest.raises(TypeError):
            nk.grad(lambda x: x)(argument)
    with pytest.raises(ValueError, match="one number"):
        nk.grad(lambda x: x)(nk.ones(2))


@pytest.mark.parametrize("name", ["SGD", "AdamW"])
def test_training_takes_pytorchs_steps(device, name, tmp_path):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    x, classes = rng.normal(size=(16, 4)).astype("float32"), rng.integers(3, size=16)
    start = {"w": rng.normal(size=(3, 4)).astype("float32"), "b": np.zeros(3, "float32")}
    params = {key: nk.asarray(it, device=device, copy=True) for key, it in start.items()}
    tensors = [torch.tensor(it, requires_grad=True) for it in start.values()]
    optimizer, theirs = getattr(nk.optim, name)(params, 0.1), getattr(torch.optim, name)(tensors, 0.1)

    @nk.compile(free={"x": {0: (batch := nk.Axis(16))}, "classes": {0: batch}})
    def step(params, x, classes):
        gradients = nk.grad(lambda p: nk.cross_entropy(nk.linear(x, p["w"], p["b"]), classes))(params)
        nk.optim.clip_norm(gradients, 0.5)
        optimizer.step(gradients)

    for n in range(8, 16):
        optimizer.lr = theirs.param_groups[0]["lr"] = 1 / n
        step(params, nk.asarray(x[:n], device=device), nk.asarray(classes[:n], device=device))
        theirs.zero_grad()
        scores = torch.nn.functional.linear(torch.tensor(x[:n]), *tensors)
        torch.nn.functional.cross_entropy(scores, torch.tensor(classes[:n])).backward()
        torch.nn.utils.clip_grad_norm_(tensors, 0.5)
        theirs.step()
    optimizer.save(tmp_path / "run.safetensors")
    params["w"][...] = 0
    optimizer.restore(tmp_path / "run.safetensors")
    for ours, tensor in zip(params.values(), tensors):
        assert_allclose(ours, tensor.detach().numpy(), atol=1e-5)
