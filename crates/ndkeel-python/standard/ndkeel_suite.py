"""A pytest plugin that runs array-api-tests on ndkeel, and lists the tests that cannot pass.

`cargo xtask python --suite PATH` loads it. A listed test still runs, and fails the run if it passes.
"""

import builtins
import importlib
import os
import re
from typing import Any
from unittest import mock

import ndkeel
import pytest

os.environ["ARRAY_API_TESTS_MODULE"] = "ndkeel"
os.environ["ARRAY_API_TESTS_SKIP_DTYPES"] = "complex64,complex128"

#: A pattern of test ids, and why those fail.
EXCEPTIONS = {
    r"test_special_cases.*imag\(x_i\)": "the special case is of a complex number",
    r"test_vecdot_conj": "its operands are complex",
    r"test_eig(vals)?$|linalg[.-]eig(vals)?\]": "eig and eigvals give complex results",
    r"test_has_names\[fft-": "the fft extension needs complex numbers, and may be had only as a whole",
}


def _import_helpers() -> None:
    """Since March 2026 the suite takes the `max` of the complex dtypes on import, even if there are none.

    float64 stands in, and the tests that give it complex numbers fail as they should.
    """
    plain = builtins.max

    def lenient(*args: Any, **kwargs: Any) -> Any:
        return (ndkeel.float64, 64) if args == ([],) else plain(*args, **kwargs)

    importlib.import_module("array_api_tests")
    with mock.patch("builtins.max", lenient):
        importlib.import_module("array_api_tests.dtype_helpers")


_import_helpers()


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        for pattern, reason in EXCEPTIONS.items():
            if re.search(pattern, item.nodeid):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=True))
