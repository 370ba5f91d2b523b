import os
from contextlib import contextmanager, nullcontext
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
# Outside CI, a test or a test file that imports one of these while it is absent is skipped.
OPTIONAL_PACKAGES = {"dask", "distributed", "polars", "psutil", "pyreadstat", "python_calamine", "xlsxwriter"}
# These tests need files or programs that CI lacks.
MAY_SKIP_IN_CI = ("tests/test_cli_original.py::test_mice_reads_the_file_and_pools_alike",)


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="Stop if no GPU works, and use no stand-in.")


def pytest_configure(config):
    if config.getoption("--require-gpu") and (NO_GPU or stand_in.is_installed()):
        raise pytest.UsageError(f"No GPU works: {NO_GPU or 'the stand-in is installed'}.")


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


@contextmanager
def _skipping_absent_packages(node):
    try:
        yield
    except (ModuleNotFoundError, pytest.Collector.CollectError) as error:
        package = (getattr(error.__cause__ or error, "name", None) or "").partition(".")[0]
        if package not in OPTIONAL_PACKAGES or find_spec(package):
            raise
        pytest.skip(f"{node.name} needs {package}, which is not installed", allow_module_level=True)


class Module(pytest.Module):
    def collect(self):
        with _skipping_absent_packages(self):
            return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with _skipping_absent_packages(item):
        return (yield)


def _fail_skip_in_ci(report, node):
    """Turn a skip into a failure in CI, unless the test needs a real GPU, cuDF or cuML."""
    if IN_CI and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        needs_cuml = node.get_closest_marker("gpu") and "cuml" in reason.lower()
        if not (_needs_real_gpu(node) or needs_cuml or node.nodeid.startswith(MAY_SKIP_IN_CI)):
            report.outcome, report.longrepr = "failed", f"CI must run this test. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _fail_skip_in_ci((yield), item)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_skip_in_ci((yield), collector)


def pytest_terminal_summary(terminalreporter):
    if HAS_STAND_IN:
        terminalreporter.write_line("No GPU was used: tests marked `gpu` ran on a NumPy stand-in for CuPy.")


@pytest.fixture(
    scope="session", params=["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.cpu_twin])]
)
def device(request):
    """Give the `device` option: a test that takes it runs on both devices."""
    return request.param


@pytest.fixture(scope="session")
def require():
    """Skip a test whose tool is absent. In CI it then fails, as after any other skip."""

    def check(present, tool):
        if not present:
            pytest.skip(f"{tool} is not installed")

    return check


@pytest.fixture
def counting():
    """Run a test on the stand-in, even where there is a GPU, and give it `stand_in.counting`."""
    pytest.importorskip("cupy")
    with stand_in.installed():
        gpu_problem(0)
        yield stand_in.counting


@pytest.fixture
def rounds(monkeypatch):
    """Record each boosting round as its booster, its training matrix and its number."""
    calls, update = [], xgboost.Booster.update

    def record(booster, data, number, *rest):
        calls.append((booster, data, number))
        return update(booster, data, number, *rest)

    monkeypatch.setattr(xgboost.Booster, "update", record)
    return calls
