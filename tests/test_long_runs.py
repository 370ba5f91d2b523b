"""Checkpoints, interruptions, memory, and a real local cluster."""

import gc
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import xgboost
from tables import linear, mixed, quick
from threadpoolctl import threadpool_info, threadpool_limits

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


def test_a_process_holds_its_folder_until_it_is_killed_and_then_resumes(tmp_path):
    options = {"m": 2, "maxit": 12, "seed": 1, "device": "cpu"}
    code = f"import gpumixgb as g; g.impute(g.example_table(), checkpoint={str(tmp_path)!r}, **{options})"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        while process.poll() is None and not list(tmp_path.glob("*.npz")):
            time.sleep(0.01)
        process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(gm.InputError, match="in use by another run"):
                gm.impute(gm.example_table(), checkpoint=tmp_path, **options)
        finally:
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


def test_a_second_run_on_a_folder_is_refused_at_once(tmp_path, monkeypatch, rounds):
    save, refusals = Checkpoint.save, []

    def save_and_compete(*arguments):  # This runs in a chain's thread.
        save(*arguments)
        trained = len(rounds)
        with pytest.raises(gm.InputError, match="in use by another run"):
            quick(mixed(), checkpoint=tmp_path)
        refusals.append(len(rounds) == trained)

    monkeypatch.setattr(Checkpoint, "save", save_and_compete)
    assert_same(quick(mixed(), checkpoint=tmp_path), quick(mixed()))
    assert refusals == [True, True]


def test_a_folder_with_only_a_systems_files_is_used(tmp_path):
    for name in ".DS_Store", "._run", "Thumbs.db", "desktop.ini":
        (tmp_path / name).write_bytes(b"x")
    (tmp_path / "lost+found").mkdir()
    assert_same(quick(mixed(), checkpoint=tmp_path), quick(mixed()))
    assert (tmp_path / ".DS_Store").exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda moments, first, *rest: (moments, first[1:], *rest),
        lambda moments, first, *rest: (moments, first[None], *rest),
        lambda moments, first, *rest: (moments, *rest),
        lambda moments, first, *rest: (moments, first + 120, *rest),
        lambda moments, first, *rest: (moments, -1 - first, *rest),
        lambda moments, first, *rest: (moments, first * np.nan, *rest),
        lambda moments, first, *rest: (moments, first.astype(str), *rest),
        lambda moments, *cells: (moments, *(column + 0.5 for column in cells)),
        lambda moments, *cells: (moments, *(np.arange(len(column)) for column in cells)),
        lambda moments, *cells: (moments[:0], *cells),
        lambda moments, *cells: (moments.sum(), *cells),
        lambda moments, *cells: (np.tile(moments, (99, 1, 1)), *cells),
        lambda *arrays: (),
    ],
)
def test_a_state_that_no_run_could_have_saved_is_refused(tmp_path, damage):
    options = {"method": "sample", "m": 1, "checkpoint": tmp_path}
    gm.impute(mixed(), **options)
    with np.load(path := tmp_path / "part0-chain0.npz") as stored:
        arrays = [stored[name] for name in stored if name.startswith("arr_")]
    np.savez(path, *damage(*arrays))
    with pytest.raises(gm.InputError, match=r"chain0\.npz' is damaged"):
        gm.impute(mixed(), **options)


def test_a_changed_byte_is_refused_or_harmless(tmp_path):
    table, rng = linear(30)[0], np.random.default_rng(0)
    options = {"method": "sample", "m": 2, "checkpoint": tmp_path}
    expected, refused = gm.impute(table, **options).long(), 0
    for path in tmp_path / "run.json", tmp_path / "part0-chain0.npz":
        sound = path.read_bytes()
        for place in rng.integers(len(sound), size=60):
            path.write_bytes(
                sound[:place] + bytes([sound[place] ^ 1 << rng.integers(8)]) + sound[place + 1 :]
            )
            try:
                assert gm.impute(table, **options).long().equals(expected)
            except gm.InputError:
                refused += 1
        path.write_bytes(sound)
    assert refused > 60
    (tmp_path / "part0-chain1.npz").write_bytes(sound)
    with pytest.raises(gm.InputError, match=r"chain1\.npz' is damaged"):
        gm.impute(table, **options)


@pytest.mark.parametrize("text", ["", "[]", "null", '{"seed": "1"}', '{"seed": -1}', '{"table": null}'])
def test_a_damaged_index_is_named(tmp_path, text):
    gm.impute(mixed(), method="sample", checkpoint=tmp_path)
    index = tmp_path / "run.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | json.loads(text)) if ":" in text else text)
    with pytest.raises(gm.InputError, match=r"damaged run\.json"):
        gm.impute(mixed(), method="sample", checkpoint=tmp_path)


@pytest.mark.parametrize("call", ["impute", "transform", "rf", "missranger"])
def test_calls_in_threads_leave_the_process_as_it_was(call):
    table = linear(300)[0]
    model, array = gm.Imputer(m=1, maxit=1, nrounds=2, device="cpu").fit(table.to_numpy()), table.to_numpy()

    def work(number):
        if call == "transform":
            return [model.transform(array[:50]) for _ in range(10)]
        if call == "impute":
            return quick(mixed(), xgb_params={"max_depth": 2}, analysis="y ~ x" if number % 2 else None)
        return quick(table, method=call)

    def state():
        limits = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
        return limits, list(warnings.filters), warnings.showwarning, xgboost.get_config(), np.geterr()

    work(1)  # Libraries add filters as they are imported.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with threadpool_limits(2), ThreadPoolExecutor(4) as pool:
            before = state()
            list(pool.map(work, range(8)))
            assert state() == before
    finally:
        sys.setswitchinterval(interval)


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


@pytest.fixture
def client(require):
    """Start a cluster for one test, as its workers have the stand-in for CuPy only if that test has."""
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


def threaded_cluster(workers, threads):
    """Start a cluster inside this process, so that a test can watch its workers."""
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        threads_per_worker=threads,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )


def test_each_worker_sets_up_once_and_runs_its_chains_side_by_side(device, monkeypatch):
    from distributed import get_worker

    from gpumixgb.engine import run

    open_part, run_chain, workers, together = run.open_part, run.Chain.run, [], threading.Barrier(4)

    def wait_for_all(*arguments):
        together.wait(timeout=60)
        run_chain(*arguments)

    monkeypatch.setattr(run, "open_part", lambda *args: workers.append(get_worker().name) or open_part(*args))
    monkeypatch.setattr(run.Chain, "run", wait_for_all)
    with threaded_cluster(2, 2) as cluster, cluster.get_client() as client:
        quick(linear(20_000)[0], device, m=4, client=client)
    assert sorted(workers) == [0, 1]


def test_a_lost_scheduler_is_named_and_its_iterations_are_kept(tmp_path, monkeypatch):
    import dask

    options, save = {"m": 1, "maxit": 60, "method": "norm", "seed": 1, "device": "cpu"}, Checkpoint.save
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        threaded_cluster(1, 1) as cluster,
        cluster.get_client() as client,
    ):
        with monkeypatch.context() as patch, pytest.raises(gm.InputError, match="scheduler is lost"):
            patch.setattr(
                Checkpoint, "save", lambda *args: (save(*args), cluster.sync(cluster.scheduler.close))
            )
            gm.impute(mixed(), client=client, checkpoint=tmp_path, **options)
        with pytest.raises(gm.InputError, match="scheduler is lost"):
            gm.impute(mixed(), client=client, **options)
    assert 0 < len(np.load(tmp_path / "part0-chain0.npz")["arr_0"]) < 60
    assert_same(gm.impute(mixed(), checkpoint=tmp_path, **options), gm.impute(mixed(), **options))
