"""The work really runs on the GPU, and CuPy arrays stay there."""

import json
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import xgboost
from tables import METHODS, linear, mixed, quick

import gpumixgb as gm
from gpumixgb.device import CPU, MIN_GPU_CELLS, Device, choose, on_gpu, tally

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.mark.filterwarnings("error:.*(mismatched devices|Device is changed|No visible GPU)")
@pytest.mark.parametrize("method", METHODS)
def test_xgboost_trains_and_predicts_on_device_arrays(method, cupy, rounds, monkeypatch):
    arrays, build, predict = [], xgboost.QuantileDMatrix.__init__, xgboost.Booster.inplace_predict

    def record_build(matrix, data, label=None, **options):
        arrays.extend([data, label, options.get("weight"), options.get("base_margin")])
        build(matrix, data, label, **options)

    def record_prediction(booster, data, **options):
        arrays.extend([data, margin := predict(booster, data, **options)])
        return margin

    monkeypatch.setattr(xgboost.QuantileDMatrix, "__init__", record_build)
    monkeypatch.setattr(xgboost.Booster, "inplace_predict", record_prediction)
    assert quick(mixed(), "cuda", method=method).device == "cuda:0"
    configs = [json.loads(booster.save_config()) for booster, _, _ in rounds]
    assert {config["learner"]["generic_param"]["device"] for config in configs} == {"cuda:0"}
    assert {type(array) for array in arrays if array is not None} == {cupy.ndarray}


def test_chains_run_side_by_side_each_on_its_threads_own_stream(cupy, monkeypatch):
    streams, together, update = {}, threading.Barrier(3), xgboost.Booster.update

    def record(*arguments):
        if threading.get_ident() not in streams:
            streams[threading.get_ident()] = cupy.cuda.get_current_stream().ptr
            together.wait(timeout=60)
        update(*arguments)

    before = cupy.cuda.get_current_stream().ptr
    monkeypatch.setattr(xgboost.Booster, "update", record)
    quick(linear()[0], "cuda", m=3, method="mixgb-boot")
    assert list(streams.values()) == [cupy.cuda.Stream.ptds.ptr] * 3
    assert cupy.cuda.get_current_stream().ptr == before


def test_auto_takes_the_gpu_in_silence(caplog):
    assert choose("auto", cells=MIN_GPU_CELLS) == choose("auto") == Device(0)
    assert not [record for record in caplog.records if record.name == "gpumixgb"]


def test_auto_keeps_only_a_small_host_table_on_the_cpu(cupy):
    assert choose("auto", cells=MIN_GPU_CELLS - 1) == CPU
    assert choose("cuda", cells=10) == choose("auto", Device(0), cells=10) == Device(0)
    assert quick(cupy.asarray(linear()[0].to_numpy()), "auto").device == "cuda:0"


@pytest.mark.parametrize("chosen_by_user", [None, "resource", "allocator"])
def test_a_pool_replaces_only_the_allocator_that_importing_cudf_sets(cupy, monkeypatch, chosen_by_user):
    rmm_allocator, user_allocator = (lambda size: None), (lambda size: None)
    resource = object() if chosen_by_user == "resource" else SimpleNamespace()
    resources = SimpleNamespace(
        CudaMemoryResource=SimpleNamespace, get_current_device_resource=lambda: resource
    )
    monkeypatch.setitem(sys.modules, "rmm.allocators.cupy", SimpleNamespace(rmm_cupy_allocator=rmm_allocator))
    monkeypatch.setitem(sys.modules, "rmm.mr", resources)
    before = user_allocator if chosen_by_user == "allocator" else rmm_allocator
    with cupy.cuda.using_allocator(before):
        with Device(0).current():
            with Device(0).current():
                pass
            inside = cupy.cuda.get_allocator()
        assert cupy.cuda.get_allocator() is before
    assert inside == (before if chosen_by_user else cupy.get_default_memory_pool().malloc)


@pytest.mark.parametrize(("error", "expected"), [(TypeError, True), (AttributeError, False)])
def test_a_cudf_category_is_on_the_gpu_and_a_host_tensor_is_not(error, expected):
    class Column:
        @property
        def __cuda_array_interface__(self):
            raise error

    assert on_gpu(Column()) is expected


@pytest.mark.parametrize("numbers", [[], [3, 0, 3, 3, 1]])
def test_tally_counts_as_numpy_does(cupy, numbers):
    numbers = np.array(numbers, "int32")
    counts = tally(cupy.asarray(numbers), 5).get()
    np.testing.assert_array_equal(counts, np.bincount(numbers, minlength=5), strict=True)


def test_a_gpu_that_is_not_there_is_refused():
    with pytest.raises(gm.DeviceError, match="no cuda:99"):
        quick(linear()[0], "cuda:99")


@pytest.mark.parametrize(("dtype", "order"), [("float64", "C"), ("float32", "F")])
@pytest.mark.parametrize("options", [{}, {"pmm_type": None}, {"categorical": 2}], ids=str)
def test_cupy_in_gives_cupy_out_as_numpy_would(cupy, device, dtype, order, options):
    host = mixed().iloc[:, :3].to_numpy(dtype, na_value=np.nan)
    table = cupy.asarray(host, order=order)
    imp, expected = quick(table, device, **options), quick(host, device, **options)
    np.testing.assert_array_equal(table.get(), host)
    table[:] = 0
    np.testing.assert_array_equal(imp[1].get(), expected[1], strict=True)
    np.testing.assert_array_equal(imp.long().get(), expected.long(), strict=True)
    np.testing.assert_array_equal(imp.donors(0).get(), expected.donors(0))
