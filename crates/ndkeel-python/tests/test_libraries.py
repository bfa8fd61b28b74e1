"""scikit-learn, SciPy and einops give on ndkeel's arrays what they give on NumPy's."""

import importlib
import pickle

import ndkeel as nk
import numpy as np
import pytest
from numpy.testing import assert_allclose

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 5)) * [5, 4, 3, 2, 1]
CLASSES = (X[:, 0] + X[:, 1] > 0).astype(int) + (X[:, 2] > 2)
TARGET = X @ RNG.normal(size=5) + 1


def attribute(path):
    pytest.importorskip(path.partition(".")[0])
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def check(found, expected, device):
    if isinstance(expected, (tuple, list)):
        for ours, theirs in zip(found, expected, strict=True):
            check(ours, theirs, device)
        return
    assert isinstance(found, float) or found.device == device
    # On a GPU the libraries work in its default, float32, wherever they make an array of their own.
    assert_allclose(
        np.asarray(found),
        expected,
        rtol=1e-7 if device == "cpu" else 2e-3,
        atol=1e-9 if device == "cpu" else 1e-4,
    )


@pytest.fixture
def array(device):
    real = nk.__array_namespace_info__().default_dtypes(device=device)["real floating"]
    return lambda a: nk.asarray(a, dtype=real if a.dtype.kind == "f" else None, device=device, copy=True)


@pytest.mark.parametrize(
    ("path", "options", "y", "methods"),
    [
        ("decomposition.PCA", {"n_components": 3, "svd_solver": "full"}, None, "transform score_samples"),
        (
            "decomposition.PCA",
            {"n_components": 0.9, "svd_solver": "covariance_eigh", "whiten": True},
            None,
            "transform",
        ),
        (
            "decomposition.PCA",
            {
                "n_components": 2,
                "svd_solver": "randomized",
                "power_iteration_normalizer": "QR",
                "random_state": 0,
            },
            None,
            "transform",
        ),
        ("linear_model.Ridge", {"solver": "svd"}, TARGET, "predict"),
        ("linear_model.RidgeCV", {}, TARGET, "predict"),
        ("linear_model.RidgeClassifier", {"solver": "svd"}, CLASSES, "predict"),
        ("linear_model.LogisticRegression", {"tol": 1e-10, "C": 0.01}, CLASSES, "predict"),
        ("discriminant_analysis.LinearDiscriminantAnalysis", {}, CLASSES, "predict predict_proba"),
        ("naive_bayes.GaussianNB", {}, CLASSES, "predict_proba"),
        ("preprocessing.StandardScaler", {}, None, "transform"),
        ("preprocessing.MinMaxScaler", {}, None, "transform"),
        ("preprocessing.PolynomialFeatures", {}, None, "transform"),
    ],
)
def test_scikit_learn(device, array, path, options, y, methods):
    estimator, context = attribute(f"sklearn.{path}"), attribute("sklearn.config_context")
    theirs = estimator(**options).fit(X, y)
    with context(array_api_dispatch=True):
        ours = pickle.loads(pickle.dumps(estimator(**options).fit(array(X), None if y is None else array(y))))
        found = [getattr(ours, method)(array(X)) for method in methods.split()]
    check(found, [getattr(theirs, method)(X) for method in methods.split()], device)


def test_scikit_learns_metrics_and_model_selection(device, array):
    ridge, score = (
        attribute("sklearn.linear_model.Ridge"),
        attribute("sklearn.model_selection.cross_val_score"),
    )
    metrics = importlib.import_module("sklearn.metrics")
    calls = [
        lambda f: metrics.r2_score(f(TARGET), f(X[:, 0])),
        lambda f: metrics.f1_score(f(CLASSES), f(CLASSES[::-1]), average="macro"),
        lambda f: metrics.pairwise.rbf_kernel(f(X), gamma=0.01),
        lambda f: float(score(ridge(solver="svd"), f(X), f(TARGET)).mean()),
    ]
    for call in calls:
        with attribute("sklearn.config_context")(array_api_dispatch=True):
            found = call(array)
        check(found, call(np.array), device)


@pytest.mark.parametrize(
    ("path", "call"),
    [
        ("special.logsumexp", lambda f, x: f(x, axis=1)),
        ("special.softmax", lambda f, x: f(x, axis=1)),
        ("special.erf", lambda f, x: f(x)),
        ("special.gammaln", lambda f, x: f(abs(x))),
        ("stats.zscore", lambda f, x: f(x)),
        ("stats.skew", lambda f, x: f(x)),
        ("stats.rankdata", lambda f, x: f(x, axis=0)),
        ("stats.quantile", lambda f, x: f(x, 0.3)),
        ("stats.entropy", lambda f, x: f(abs(x))),
        ("stats.ttest_ind", lambda f, x: tuple(f(x[:30], x[30:]))),
        ("stats.pearsonr", lambda f, x: tuple(f(x[:, 0], x[:, 1]))),
        ("integrate.trapezoid", lambda f, x: f(x, axis=0)),
        ("cluster.vq.whiten", lambda f, x: f(x)),
    ],
)
def test_scipy(device, array, path, call):
    function = attribute(f"scipy.{path}")
    # SciPy makes many arrays without naming a device.
    with device:
        found = call(function, array(X))
    check(found, call(function, X), device)


def test_einops(device, array):
    einops = pytest.importorskip("einops.array_api")

    def function(x):
        cube = einops.rearrange(x, "(a b) c -> b c a", a=6)
        packed, shapes = einops.pack([x, x[:, 0]], "n *")
        mean, copies = einops.reduce(cube, "b c a -> a c", "mean"), einops.repeat(x, "n c -> n (c r)", r=2)
        return [cube, mean, copies, *einops.unpack(packed, shapes, "n *")]

    check(function(array(X)), function(X), device)
    check(nk.compile(function)(array(X)), function(X), device)
