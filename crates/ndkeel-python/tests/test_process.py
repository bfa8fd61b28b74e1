"""The package in its interpreter: threads, signals, forks, panics, and what it says of itself."""

import doctest
import inspect
import re
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import ndkeel as nk
import pytest
from ndkeel import _catalogue, _native

ROOT = Path(__file__).parents[3]
unix = pytest.mark.skipif(sys.platform == "win32", reason="NOT RUN: Windows has no fork and no alarms")


def run(source, folder=None):
    """In a process of its own, so that a hang or an abort is a failure."""
    program = [sys.executable, "-c", "import ndkeel as nk\n" + textwrap.dedent(source)]
    done = subprocess.run(program, capture_output=True, text=True, timeout=120, cwd=folder, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_panic_is_an_ordinary_exception():
    with pytest.raises(RuntimeError, match="panicked.*on request"):
        _native.panic()
    assert int(nk.sum(nk.arange(10_000))) == 49_995_000


@pytest.mark.parametrize("work", [lambda x: x @ x, nk.compile(lambda x: x @ x), nk.linalg.svdvals, nk.sort])
def test_long_work_releases_the_gil(work):
    """With so long an interval, the other thread can run only if this one lets it."""
    x, go, ran, interval = nk.random_normal((300, 300)), threading.Event(), [], sys.getswitchinterval()
    work(x)
    sys.setswitchinterval(1000)
    try:
        thread = threading.Thread(target=lambda: ran.append(go.wait()))
        thread.start()
        go.set()
        assert any(work(x) is not None and ran for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        thread.join()


@unix
def test_ctrl_c_stops_a_loop_of_launches():
    run("""
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        step, x = nk.compile(lambda x: x @ x), nk.eye(100)
        for _ in range(20):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.003)
                while True:
                    x = step(x)
            except KeyboardInterrupt:
                assert float(nk.sum(step(x))) == 100
    """)


@unix
def test_a_forked_child_works_even_if_other_threads_were_busy():
    run("""
        import os, threading
        step, x, done = nk.compile(lambda x: nk.sum(x @ x)), nk.ones((300, 300)), False
        def busy():
            while not done:
                step(x), nk.linalg.svdvals(x[:40]), x.__imul__(1)
        threads = [threading.Thread(target=busy) for _ in range(2)]
        for thread in threads:
            thread.start()
        for _ in range(20):
            if (child := os.fork()) == 0:
                x *= 1
                os._exit(float(step(x)) != 300**3 or int(nk.linalg.matrix_rank(x)) != 1)
            if os.waitpid(child, 0)[1]:
                os._exit(1)
        done = True
    """)


@unix
def test_a_forked_child_refuses_its_parents_gpu(gpu):
    assert "spawn" in run("""
        import os, sys
        step, x = nk.compile(lambda x: x + 1), nk.ones(100_000, device="gpu")
        y = step(x)
        if (child := os.fork()) == 0:
            for use in (lambda: x + x, lambda: step(x), y.tolist, lambda: nk.ones(1, device="gpu")):
                try:
                    use()
                    os._exit(1)
                except RuntimeError as error:
                    print(error, flush=True)
            del x, y, step, use
            os._exit(int(nk.sum(nk.zeros(100_000))))
        assert os.waitpid(child, 0)[1] == 0 and float(y[0]) == 2
    """)


def test_import_needs_no_other_package_and_opens_no_gpu():
    assert (
        run("import sys; nk.ones(2) + 1; print('numpy' in sys.modules, 'inspect' in sys.modules)")
        == "False False\n"
    )


def test_every_op_of_the_reference_is_a_function_with_a_signature_and_a_docstring():
    names = re.findall(
        r"^\|(?: \d+ \|)? `(\w+)\(", (ROOT / "docs/ops.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    assert len(names) > 150
    for name in names:
        function = getattr(nk, "fft_pairs" if name == "fft" else name)
        assert inspect.signature(function).parameters and function.__doc__
    assert str(inspect.signature(nk.softmax)) == "(x, axis=-1)"
    assert nk.max_pool(nk.arange(4.0).reshape(1, 1, 4), 2, stride=2).tolist() == [[[1, 3]]]


def test_the_stubs_are_current():
    stored = (Path(nk.__file__).parent / "_ops.pyi").read_text(encoding="utf-8")
    assert stored == _catalogue.stubs(vars(nk)), "run `cargo xtask python --write-stubs`"


def test_a_type_checker_sees_the_package(tmp_path):
    mypy = pytest.importorskip("mypy.api")
    program = """if True:
        import ndkeel as nk
        @nk.compile
        def f(x: nk.Array) -> nk.Array:
            return nk.softmax(nk.sum(2 * x[0], axis=0) @ nk.linalg.inv(x).mT)
        y: nk.Array = f(nk.zeros((2, 2), dtype=nk.bool, device=nk.Device("cpu")))
        nk.gelu(y, 1)
        f("text")
    """
    report = mypy.run(["--strict", f"--cache-dir={tmp_path}", "-c", program])[0]
    assert re.findall(r"^<string>:(\d+): error", report, re.MULTILINE) == ["7", "8"], report


def test_the_samples_of_the_manual_run(tmp_path):
    pytest.importorskip("sklearn"), pytest.importorskip("einops")
    pages = [ROOT / "docs/python.md", ROOT / "README.md", ROOT / "crates/ndkeel-python/README.md"]
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    samples = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert len(samples) > 4 and doctest.testmod(nk) == (0, 3)
    (tmp_path / "add.onnx").write_bytes(
        (ROOT / "crates/ndkeel-onnx/tests/models/samples/add.onnx").read_bytes()
    )
    for sample in samples:
        run(sample, tmp_path)
