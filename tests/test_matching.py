"""Donor matching: the kernel's source on the CPU, its NumPy twin, and the kernel on a GPU."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumixgb.device import choose, kernel_source, to_host
from gpumixgb.methods.matching import match, nearest

SHIM = """
#define __device__
#define __global__
static struct { unsigned x; } blockIdx, blockDim, threadIdx;
%s
extern "C" void launch(const double* donors, long long n_donors, const double* recipients,
                       const double* uniforms, long long n_recipients, long long k, long long* picks) {
    blockDim.x = 32;
    for (blockIdx.x = 0; blockIdx.x <= n_recipients / blockDim.x; ++blockIdx.x)
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x)
            match(donors, n_donors, recipients, uniforms, n_recipients, k, picks);
}
"""
SIZES = [(1, 1, 1), (1, 7, 5), (2, 0, 1), (3, 255, 3), (4, 256, 9), (50, 257, 1), (500, 600, 5), (40, 33, 40)]


@pytest.fixture(scope="module")
def kernel_on_cpu(tmp_path_factory, require):
    require(shutil.which("g++"), "g++")
    library = tmp_path_factory.mktemp("shim") / "match.so"
    command = ["g++", "-O1", "-Wall", "-Werror", "-shared", "-fPIC", "-x", "c++", "-", "-o", library]
    subprocess.run(command, input=SHIM % kernel_source("match"), text=True, check=True)
    launch = ctypes.CDLL(str(library)).launch
    doubles, size = np.ctypeslib.ndpointer("float64", flags="C"), ctypes.c_longlong
    launch.argtypes = [doubles, size, doubles, doubles, size, size, np.ctypeslib.ndpointer("int64")]

    def run(donors, recipients, k, uniforms):
        picks = np.full(len(recipients) + 32, -1)
        launch(donors, len(donors), recipients, uniforms, len(recipients), min(k, len(donors)), picks)
        assert (picks[len(recipients) :] == -1).all(), "a spare thread wrote past the end"
        return picks[: len(recipients)]

    return run


@pytest.fixture(params=["kernel on the CPU", "twin", pytest.param("kernel", marks=pytest.mark.gpu)])
def pick(request):
    """Each form of `nearest`, from host arrays to a host array."""
    if request.param == "kernel on the CPU":
        return request.getfixturevalue("kernel_on_cpu")
    move = choose("cuda" if request.param == "kernel" else "cpu").asarray
    return lambda donors, keys, k, uniforms: to_host(nearest(move(donors), move(keys), k, move(uniforms)))


def case(n_donors, n_recipients, k, tied):
    rng = np.random.default_rng(n_donors)
    donors, keys = np.sort(rng.normal(size=n_donors)), 2 * rng.normal(size=n_recipients)
    if tied:
        donors, keys = np.round(2 * donors), np.round(2 * keys) / 2
    uniforms = rng.random(n_recipients)
    uniforms[::5], uniforms[1::5] = 0, 1  # CuPy's generator can give 1.
    return donors, keys, k, uniforms


def assert_is_at_the_drawn_rank(picks, donors, keys, k, uniforms):
    k, rows = min(k, len(donors)), np.arange(len(keys))
    distances = np.abs(keys[:, None] - donors)
    rank = np.minimum((uniforms * k).astype(int), k - 1)
    assert (picks >= 0).all()
    np.testing.assert_array_equal(distances[rows, picks], np.sort(distances)[rows, rank])


@pytest.mark.parametrize("tied", [False, True])
def test_picks_agree_with_brute_force_and_with_the_twin(pick, tied):
    for sizes in SIZES:
        arguments = case(*sizes, tied)
        picks = pick(*arguments)
        assert_is_at_the_drawn_rank(picks, *arguments)
        np.testing.assert_array_equal(picks, nearest(*arguments))


KEYS = st.integers(-3, 3).map(float) | st.floats(-1e30, 1e30)


@given(st.lists(KEYS, min_size=1), st.lists(st.tuples(KEYS, st.floats(0, 1)), min_size=1), st.integers(1, 8))
def test_the_kernels_source_and_the_twin_agree_on_any_keys(kernel_on_cpu, donors, recipients, k):
    keys, uniforms = np.array(recipients).T.copy()
    arguments = np.sort(donors), keys, k, uniforms
    picks = kernel_on_cpu(*arguments)
    assert_is_at_the_drawn_rank(picks, *arguments)
    np.testing.assert_array_equal(picks, nearest(*arguments))


@pytest.mark.parametrize(
    ("donors", "k", "chances"),
    [
        ([-9, -2, -0.5, 1, 3, 9], 3, [0, 4, 4, 4, 0, 0]),
        ([0, 0, 0, 0, 0, 0], 2, [2, 2, 2, 2, 2, 2]),
        ([-5, -1, -1, -1, 1, 5], 1, [0, 3, 3, 3, 3, 0]),
        ([-1, 0, 1, 1, 4, 4], 2, [2, 6, 2, 2, 0, 0]),
    ],
)
def test_the_k_nearest_share_the_chance_with_all_that_tie_with_them(pick, donors, k, chances):
    picks = pick(np.array(donors, dtype=float), np.zeros(12), k, (np.arange(12) + 0.5) / 12)
    assert np.bincount(picks, minlength=6).tolist() == chances


def test_donors_may_be_unsorted_strided_and_of_single_precision(device):
    rng = np.random.default_rng(0)
    block = rng.normal(size=(300, 3)).astype("float32")
    there = choose(device).asarray(block)
    picks = to_host(match(there[:, 0], there[:, 1], 1, abs(there[:, 2]) % 1))
    np.testing.assert_array_equal(picks, np.abs(block[:, 1, None].astype(float) - block[:, 0]).argmin(axis=1))
