"""Checkpoints, interruptions, memory, and a real local cluster."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import xgboost
from tables import linear, mixed, quick
from threadpoolctl import threadpool_limits

import gpumixgb as gm
from gpumixgb.device import Device
from gpumixgb.engine.checkpoint import Checkpoint


def assert_same(imp, other):
    pd.testing.assert_frame_equal(imp.long(), other.long(), check_exact=True)
    pd.testing.assert_frame_equal(imp.trace, other.trace, check_exact=True)


@pytest.mark.parametrize("saves", [0, 1, 4])
@pytest.mark.parametrize("options", [{}, {"analysis": "y ~ x"}, {"method": "norm"}], ids=str)
def test_a_broken_run_resumes_to_the_same_result(tmp_path, monkeypatch, device, saves, options):
    options, save, count = {"m": 2, "maxit": 3, "device": device, **options}, Checkpoint.save, iter(range(99))

    def save_or_fail(*arguments):
        if next(count) >= saves:
            raise KeyboardInterrupt
        save(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", save_or_fail)
        gm.impute(mixed(), checkpoint=tmp_path, **options)
    resumed = gm.impute(mixed(), checkpoint=tmp_path, **options)
    assert_same(resumed, gm.impute(mixed(), seed=resumed.seed, **options))


def test_a_finished_checkpoint_trains_nothing(tmp_path, device, rounds):
    first = quick(mixed(), device, checkpoint=tmp_path / "new")
    rounds.clear()
    assert_same(quick(mixed(), device, checkpoint=tmp_path / "new"), first)
    assert not rounds


@pytest.mark.parametrize(
    ("first", "again"),
    [
        ({"bootstrap": True, "pmm_type": 2}, {"bootstrap": np.True_, "pmm_type": np.int64(2)}),
        (
            {"xgb_params": {"lambda": 1}, "columns": ["y", "flag"]},
            {"xgb_params": {"lambda": 1.0}, "columns": {"flag", "y"}},
        ),
        ({"analysis": "y ~ x + flag"}, {"analysis": "y~x+flag"}),
        ({"derived": {"y": "x", "count": "2 * x"}}, {"derived": {"count": "2*x", "y": "x"}}),
        ({"method": "mixgb-boot", "nrounds": "cv", "columns": "y"},) * 2,
    ],
    ids=["NumPy scalars", "containers", "formula", "derived", "cv"],
)
def test_a_checkpoint_serves_the_same_options_however_spelled(tmp_path, first, again):
    assert_same(quick(mixed(), checkpoint=tmp_path, **first), quick(mixed(), checkpoint=tmp_path, **again))


def test_new_values_do_not_follow_the_number_of_threads():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(50_000, 8))).shift()

    def run(threads):
        with threadpool_limits(threads, "blas"):
            return gm.impute(table, m=1, seed=1, device="cpu", method="naive")

    assert_same(run(1), run(2))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_imputations_can_be_pickled_and_go_on(library):
    imp = quick(pytest.importorskip(library).DataFrame(linear(60)[0]))
    assert pickle.loads(pickle.dumps(imp)).iterate(1).long().equals(imp.iterate(1).long())


@pytest.mark.parametrize("chain", [0, 1])
def test_one_chain_starts_again_beside_a_finished_one(tmp_path, device, chain):
    first = quick(mixed(), device, checkpoint=tmp_path)
    (tmp_path / f"part0-chain{chain}.npz").unlink()
    assert_same(quick(mixed(), device, checkpoint=tmp_path), first)


def test_a_killed_process_resumes(tmp_path):
    options = {"m": 2, "maxit": 12, "seed": 1, "device": "cpu"}
    code = f"import gpumixgb as g; g.impute(g.example_table(), checkpoint={str(tmp_path)!r}, **{options})"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        while process.poll() is None and not list(tmp_path.glob("*.npz")):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert_same(
        gm.impute(gm.example_table(), checkpoint=tmp_path, **options),
        gm.impute(gm.example_table(), **options),
    )


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (mixed().iloc[::-1], {}, "another table"),
        (mixed().assign(x=lambda table: table.x.shift()), {}, "another table"),
        (mixed(), {"seed": 2}, "another seed"),
        (mixed(), {"pmm_k": 3}, "other options"),
        (mixed(), {"where": {"y": "x > 0"}}, "other options"),
        (mixed(), {"bounds": {"y": (0, 1)}}, "other options"),
    ],
)
def test_another_runs_checkpoint_is_refused_and_kept(tmp_path, table, options, message):
    quick(mixed(), checkpoint=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(gm.InputError, match=message):
        quick(table, checkpoint=tmp_path, **options)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_other_files_and_damaged_states_are_refused(tmp_path):
    quick(mixed(), checkpoint=tmp_path / "run")
    with pytest.raises(gm.InputError, match="holds other files"):
        quick(mixed(), checkpoint=tmp_path)
    state = tmp_path / "run/part0-chain1.npz"
    state.write_bytes(state.read_bytes()[:-40])
    with pytest.raises(gm.InputError, match=r"chain1\.npz' is damaged"):
        quick(mixed(), checkpoint=tmp_path / "run")


def test_ctrl_c_stops_in_the_middle_of_a_fit(device, monkeypatch):
    update, rounds = xgboost.Booster.update, []

    def interrupt(*arguments):
        rounds.append(update(*arguments))
        if len(rounds) == 20:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    monkeypatch.setattr(xgboost.Booster, "update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        quick(linear()[0], device, method="mixgb-boot", m=1, nrounds=50_000)
    assert len(rounds) < 25_000


def test_fewer_chains_run_at_once_when_memory_is_short(device, monkeypatch):
    table, options = linear(20_000)[0], {"m": 4, "xgb_params": {"nthread": 4}}
    expected, threads, update = quick(table, device, **options), set(), xgboost.Booster.update
    monkeypatch.setattr(
        xgboost.Booster, "update", lambda *own: threads.add(threading.get_ident()) or update(*own)
    )
    monkeypatch.setattr(Device, "free_memory", lambda _: 5_000_000)
    assert_same(quick(table, device, **options), expected)
    assert len(threads) == 1
    monkeypatch.setattr(Device, "free_memory", lambda _: 1_000_000)
    with pytest.raises(gm.InputError, match=r"needs at least.*is free"):
        quick(table, device, **options)


def test_a_hundred_calls_leak_nothing(device):
    table = linear(2000)[0]

    def held(calls):
        for _ in range(calls):
            quick(table, device, nrounds=1)[0]
        gc.collect()
        return (
            tracemalloc.get_traced_memory()[0],
            threading.active_count(),
            device == "cuda" and Device(0).xp.get_default_memory_pool().used_bytes(),
        )

    tracemalloc.start()
    try:
        before, after = held(10), held(100)
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 10 * table.memory_usage().sum()
    assert after[1:] == before[1:]


@pytest.fixture(scope="module")
def client(require):
    require(find_spec("distributed"), "Dask")
    from distributed import LocalCluster

    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        cluster.get_client() as client,
    ):
        yield client


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"analysis": "y ~ x"},
        {"by": "half", "delta": {"y": 1}},
        {"method": "mixgb-boot", "nrounds": "cv", "columns": "y"},
    ],
    ids=str,
)
def test_a_cluster_gives_a_single_workers_result(client, device, tmp_path, options):
    table = mixed().assign(half=lambda table: table.x > 0)
    expected = quick(table, device, m=3, **options)
    imp = quick(table, device, m=3, client=client, checkpoint=tmp_path, **options)
    assert_same(imp, expected)
    assert imp.device == expected.device
    assert_same(quick(table, device, m=3, checkpoint=tmp_path, **options), expected)


def test_a_worker_killed_mid_run_changes_nothing(client):
    options, pids, killed = {"m": 6, "maxit": 4, "seed": 1, "device": "cpu"}, client.run(os.getpid), []

    def kill_a_busy_worker():
        deadline = time.monotonic() + 60
        while not killed and time.monotonic() < deadline:
            for worker, keys in client.processing().items():
                if not killed and any("chain" in str(key) for key in keys):
                    os.kill(pids[worker], signal.SIGKILL)
                    killed.append(worker)

    (killer := threading.Thread(target=kill_a_busy_worker)).start()
    imp = gm.impute(gm.example_table(), client=client, **options)
    killer.join()
    assert killed
    assert_same(imp, gm.impute(gm.example_table(), **options))
