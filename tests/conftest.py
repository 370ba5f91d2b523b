from importlib.util import find_spec

import pytest
from hypothesis import settings

from gpumixgb.device import gpu_problem

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    needs_cudf = item.get_closest_marker("cudf")
    if (needs_cudf or item.get_closest_marker("gpu")) and gpu_problem():
        pytest.skip(gpu_problem())
    if needs_cudf and not find_spec("cudf"):
        pytest.skip("cuDF is not installed")


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """The `device` option: a test that takes it runs on both devices."""
    return request.param
