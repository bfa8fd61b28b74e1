"""The devices that tests run on. As in the Rust tests, `NDKEEL_REQUIRE=gpu` makes a missing one fail."""

import os

import ndkeel as nk
import pytest

# SciPy reads it once, on import.
os.environ["SCIPY_ARRAY_API"] = "1"


@pytest.fixture
def gpu() -> nk.Device:
    try:
        return nk.Device("gpu")
    except RuntimeError as error:
        if "gpu" in os.environ.get("NDKEEL_REQUIRE", "").split(","):
            raise
        raise pytest.skip.Exception(f"NOT RUN: {error}") from None


@pytest.fixture(params=["cpu", "gpu"])
def device(request: pytest.FixtureRequest) -> nk.Device:
    return nk.Device("cpu") if request.param == "cpu" else request.getfixturevalue("gpu")
