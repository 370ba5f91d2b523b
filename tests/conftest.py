import os
from importlib.util import find_spec

import pytest
import xgboost
from hypothesis import settings

from gpumixgb.device import gpu_problem

pytest.register_assert_rewrite("tables")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    needs_cudf = item.get_closest_marker("cudf")
    if (needs_cudf or item.get_closest_marker("gpu")) and gpu_problem(0):
        pytest.skip(gpu_problem(0))
    if needs_cudf and not find_spec("cudf"):
        pytest.skip("cuDF is not installed")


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
def rounds(monkeypatch):
    """Records each boosting round as its booster, its training matrix and its number."""
    calls, update = [], xgboost.Booster.update

    def record(booster, data, number, *rest):
        calls.append((booster, data, number))
        return update(booster, data, number, *rest)

    monkeypatch.setattr(xgboost.Booster, "update", record)
    return calls
