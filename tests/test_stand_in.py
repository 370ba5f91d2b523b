"""The stand-in for CuPy refuses what CuPy refuses and counts what it says, and CI allows no other skips."""

import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import stand_in
from tables import mixed, quick

from gpumixgb.device import gpu_problem, tally

SCALE = """extern "C" __global__ void scale(const float* x, long long n, double factor, double* out) {
    const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (i < n) out[i] = factor * sqrt(x[i]);
}"""


@pytest.fixture
def xp(counting):
    return import_module("cupy")


@pytest.mark.parametrize(
    "source",
    [
        "np.asarray(x)",
        "x + host",
        "host * x",
        "host[xp.arange(2)]",
        "x.__setitem__(slice(None), host)",
        "xp.sum(host)",
        "xp.concatenate([x, host])",
        "xp.where(x > 0, x, [1, 2, 3])",
        "xp.add(x, 1, where=x > 0)",
        "x.sum(initial=1)",
        "xp.maximum.accumulate(x)",
        "xp.busday_count",
        "xp.asarray(['text'])",
        "range(x.argmax())",
        "xp.random.Generator(xp.random.Philox4x3210(1)).normal(size=2)",
    ],
)
def test_what_cupy_refuses_is_refused(xp, source):
    with pytest.raises((TypeError, AttributeError, ValueError, NotImplementedError)):
        eval(source, {"np": np, "xp": xp, "x": xp.ones(3), "host": np.ones(3)})


@pytest.mark.parametrize(
    ("source", "launches", "waits", "bytes_to_device", "bytes_to_host"),
    [
        ("x[1:].reshape(3, 3).T, xp.empty(4), xp.asarray(x), x[0]", 0, 0, 0, 0),
        ("(2 * x + 1).sum()", 3, 0, 0, 0),
        ("float(x.max())", 1, 1, 0, 8),
        ("x[x > 0], xp.flatnonzero(x)", 3, 2, 0, 0),
        ("xp.asarray(np.ones(5)).get()", 0, 1, 40, 40),
        ("x[[0, 1]]", 1, 0, 16, 0),
        ("tally(xp.arange(3), 3)", 3, 0, 0, 0),
    ],
)
def test_launches_waits_and_bytes_are_counted(
    xp, counting, source, launches, waits, bytes_to_device, bytes_to_host
):
    names = {"np": np, "xp": xp, "tally": tally, "x": xp.ones(10)}
    with counting() as counts:
        eval(source, names)
    assert (counts.launches, counts.waits) == (launches, waits), counts.report()
    assert (counts.bytes_to_device, counts.bytes_to_host) == (bytes_to_device, bytes_to_host)


def test_a_new_kernel_runs_from_its_source_and_its_arguments_are_checked(xp):
    kernel, x, out = xp.RawKernel(SCALE, "scale"), xp.asarray([1, 4, 9], "float32"), xp.empty(3)
    kernel((2,), (2,), (x, 3, 0.5, out))
    assert out.tolist() == [0.5, 1, 1.5]
    for arguments in (out, 3, 0.5, out), (x[::2], 2, 0.5, out), (x, np.int32(3), 0.5, out), (x, 3, 1, out):
        with pytest.raises(TypeError, match="must be"):
            kernel((2,), (2,), arguments)
    with pytest.raises(IndexError, match="out of bounds"):
        kernel((2,), (2,), (x, 3, 0.5, out[:2]))


def test_the_stand_in_leaves_no_trace():
    cupy, problem, path = pytest.importorskip("cupy"), gpu_problem(0), os.environ.get("PYTHONPATH")
    with stand_in.installed():
        assert quick(mixed(), "cuda").device == "cuda:0"
    assert (sys.modules["cupy"], gpu_problem(0), os.environ.get("PYTHONPATH")) == (cupy, problem, path)


def test_in_ci_only_a_test_that_needs_a_real_gpu_may_be_skipped(tmp_path):
    tests = Path(__file__).parent
    shutil.copy(tests / "conftest.py", tmp_path)
    (tmp_path / "test_file.py").write_text("import pytest\npytest.importorskip('absent')")
    (tmp_path / "test_each.py").write_text(
        "import pytest\n"
        "def test_call(): pytest.skip('no tool')\n"
        "@pytest.mark.skipif(True, reason='no tool')\ndef test_mark(): pass\n"
        "@pytest.mark.real_gpu\ndef test_gpu(): pytest.skip('no GPU')\n"
    )
    path = os.pathsep.join(map(str, [tests.parent, tests]))
    command = [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors", "--disable-warnings"]
    environment = os.environ | {"CI": "true", "PYTHONPATH": path}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout.count("\nCI must run this test.") == 3
    assert "1 failed, 1 skipped" in done.stdout
