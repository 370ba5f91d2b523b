import os
from contextlib import nullcontext
from importlib.util import find_spec

import pytest
import stand_in
import xgboost
from hypothesis import settings

from gpumixgb.device import gpu_problem

pytest.register_assert_rewrite("tables")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


IN_CI = os.environ.get("CI") == "true"
NO_GPU = gpu_problem(0)
HAS_STAND_IN = bool(NO_GPU and find_spec("cupy"))


def _needs_real_gpu(item):
    return any(item.get_closest_marker(name) for name in ("cudf", "real_gpu"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Without a GPU, run each test that is marked `gpu` on the stand-in, fixtures included."""
    stands_in = HAS_STAND_IN and item.get_closest_marker("gpu") and not _needs_real_gpu(item)
    with stand_in.installed() if stands_in else nullcontext():
        gpu_problem(0)  # Its trial fit must not show among a test's fits.
        return (yield)


def pytest_runtest_setup(item):
    if NO_GPU and (_needs_real_gpu(item) or (item.get_closest_marker("gpu") and not HAS_STAND_IN)):
        pytest.skip(NO_GPU)
    if item.get_closest_marker("cudf") and not find_spec("cudf"):
        pytest.skip("cuDF is not installed")


def pytest_terminal_summary(terminalreporter):
    if HAS_STAND_IN:
        terminalreporter.write_line("No GPU was used: tests marked `gpu` ran on a NumPy stand-in for CuPy.")


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """The `device` option: a test that takes it runs on both devices."""
    return request.param


@pytest.fixture(scope="session")
def require():
    """Skips a test whose tool is absent, except in CI, which must have them all."""

    def check(present, tool):
        if not present:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{tool} is not installed")

    return check


@pytest.fixture
def counting():
    """Gives `stand_in.counting` to a test that runs on the stand-in, even where there is a GPU."""
    pytest.importorskip("cupy")
    with stand_in.installed():
        gpu_problem(0)
        yield stand_in.counting


@pytest.fixture
def rounds(monkeypatch):
    """Records each boosting round as its booster, its training matrix and its number."""
    calls, update = [], xgboost.Booster.update

    def record(booster, data, number, *rest):
        calls.append((booster, data, number))
        return update(booster, data, number, *rest)

    monkeypatch.setattr(xgboost.Booster, "update", record)
    return calls
