"""Folders of Parquet files through the command, and blocks on a real local cluster."""

import os
import signal
import threading
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster, Status
from tables import mixed, quick
from test_blocks import visits
from typer.testing import CliRunner

import gpumixgb as gm
from gpumixgb.blocks.scheduler import Cluster, task
from gpumixgb.cli import app

QUICK = [
    "--m",
    2,
    "--maxit",
    1,
    "--nrounds",
    2,
    "--seed",
    1,
    "--no-progress",
    "--device",
    "cpu",
    "--block-rows",
    200,
]


def run(*arguments, code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return " ".join(result.output.split())


@pytest.fixture
def table():
    stage = pd.Categorical(np.resize([10, 2, 1, None], 600), [1, 2, 10], ordered=True)
    table = mixed(600).assign(stage=stage, big=pd.array(2**60 + np.arange(600), "Int64"))
    return table.assign(y=table.y.where(table.index >= 200), year=np.arange(600) // 200 + 9)


@pytest.fixture
def folder(table, tmp_path):
    """A folder for each year. The first year's files have no column y."""
    for year, part in table.groupby("year"):
        (place := tmp_path / "in" / f"year={year}").mkdir(parents=True)
        part = part.drop(columns=["year", *["y"] * (year == 9)])
        part[:50].to_parquet(place / "part.2.parquet", index=False)
        part[50:].to_parquet(place / "part.10.parquet", index=False, row_group_size=60)
    (tmp_path / "in/_SUCCESS").touch()
    return tmp_path / "in"


def test_a_folder_gives_a_folder_that_any_reader_takes_for_the_long_form(table, folder, tmp_path):
    output = tmp_path / "out"
    assert "2 completed table(s) of 600 rows" in run("impute", folder, "-o", output, *QUICK, "--original")
    assert sorted(path.name for path in output.iterdir()) == ["imp-0", "imp-1", "imp-2"]
    long = pd.read_parquet(output)
    assert long.columns[-2:].tolist() == ["y", "year"]
    assert long[".imp"].tolist() == np.repeat([0, 1, 2], 600).tolist()
    assert long[".id"].tolist() == [*range(1, 601)] * 3
    for number, done in long.groupby(".imp"):
        for name, column in table.items():
            assert done[name][column.notna().to_numpy()].tolist() == column.dropna().tolist()
            assert done[name].isna().sum() == (0 if number else column.isna().sum())
    assert pq.read_schema(output / "imp-1/part-0.parquet").field("count").type == pa.int64()

    long.to_parquet(tmp_path / "long.parquet")
    for command in (
        ["pool", "y ~ x + stage + count", "--cluster", "group"],
        ["describe", "--by", "flag", "--columns", "y,group,stage"],
    ):
        for name in "out", "long.parquet":
            run(command[0], tmp_path / name, *command[1:], "--device", "cpu", "-o", tmp_path / f"{name}.csv")
        pd.testing.assert_frame_equal(
            pd.read_csv(tmp_path / "out.csv"), pd.read_csv(tmp_path / "long.parquet.csv"), atol=1e-2
        )


def test_the_analyses_of_a_folder_know_its_clusters(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for visit, part in visits().groupby("visit"):
        part.to_parquet(folder / f"{visit}.parquet", index=False)
    run("impute", folder, "-o", output := tmp_path / "out", *QUICK)
    assert "cluster of 'id'" in run("describe", output, "--device", "cpu", code=1)
    assert "median" in run("describe", output, "--device", "cpu", "--cluster", "none")
    assert "cluster" in run("pool", output, "y ~ x", "--device", "cpu")


def test_the_output_appears_whole_or_not_at_all(folder, tmp_path, monkeypatch):
    output, write, count = tmp_path / "out", pq.write_table, iter(range(99))
    folder.chmod(0o700)
    run("impute", folder, "-o", output, *QUICK)
    assert output.stat().st_mode & 0o777 == 0o700
    before = pd.read_parquet(output)

    def fill_the_disk(*arguments):
        if next(count) == 8:
            raise OSError(28, "")
        write(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(pq, "write_table", fill_the_disk)
        assert "No space left" in run("impute", folder, "-o", output, *QUICK, "--seed", 2, code=1)
    assert sorted(tmp_path.iterdir()) == [folder, output] and pd.read_parquet(output).equals(before)
    run("impute", folder, "-o", output, *QUICK, "--m", 1)
    assert sorted(tmp_path.iterdir()) == [folder, output] and len(pd.read_parquet(output)) == 600


def test_other_files_are_never_replaced(folder, tmp_path):
    (notes := tmp_path / "out/imp-1/notes.txt").parent.mkdir(parents=True)
    notes.write_text("mine")
    for output, message in (
        (notes.parents[1], "other files"),
        (notes, "is a file"),
        (folder / "out", "overlaps"),
    ):
        assert message in run("impute", folder, "-o", output, *QUICK, code=1)
    assert notes.read_text() == "mine"


def test_a_bad_file_in_the_folder_is_named(folder, tmp_path):
    arguments = "impute", folder, "-o", tmp_path / "out", *QUICK
    (bad := folder / "year=9/z.parquet").write_text("not Parquet")
    assert "z.parquet" in run(*arguments, code=1)
    pq.write_table(pa.table({"x": ["text"]}), bad)
    assert "do not make one table" in run(*arguments, code=1)
    pq.write_table(pa.table({"x": [-999.0] * 30}), bad)
    assert "--na x=-999" in run(*arguments, code=1)
    run(*arguments, "--na", "x=-999")
    assert pd.read_parquet(tmp_path / "out").x.min() > -9


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2, threads_per_worker=1, memory_limit=4e9, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        yield cluster


def test_the_command_uses_a_scheduler(cluster, folder, tmp_path):
    run("impute", folder, "-o", tmp_path / "here", *QUICK)
    there = ["--scheduler", cluster.scheduler_address, "--checkpoint", tmp_path / "run"]
    run("impute", folder, "-o", tmp_path / "there", *QUICK, *there)
    assert pd.read_parquet(tmp_path / "there").equals(pd.read_parquet(tmp_path / "here"))
    assert len(list(tmp_path.glob("run/block*/*.npz"))) == 3 * 2


def test_shuffles_hold_little_that_a_worker_cannot_spill(cluster):
    def buffered_share(dask_worker):
        plugin = dask_worker.extensions["shuffle"]
        buffers = plugin.memory_limiter_comms.limit + plugin.memory_limiter_disk.limit
        return buffers / dask_worker.memory_manager.memory_limit

    with Client(cluster, set_as_default=False) as client:
        quick(dd.from_pandas(mixed(200), npartitions=2), block_rows=100, client=client)
        assert min(client.run(buffered_share).values()) <= 0.1
        assert "system" in client.run(lambda: pa.default_memory_pool().backend_name).values()


def test_a_worker_that_stays_paused_is_reported(monkeypatch):
    monkeypatch.setattr("gpumixgb.blocks.scheduler._CHECK_SECONDS", 0.05)
    with Client(
        processes=False, n_workers=1, host="tcp://127.0.0.1", dashboard_address=None, set_as_default=False
    ) as client:
        scheduler = Cluster(client, "cpu")
        assert scheduler.compute([task(time.sleep, 0.5)]) == [None]  # A slow task is no stall.
        (worker,) = client.cluster.workers.values()
        worker.memory_manager.memory_limit = 1
        while worker.status is not Status.paused:
            time.sleep(0.05)
        with pytest.raises(gm.InputError, match="paused a worker for lack of memory"):
            scheduler.compute([task(abs, 1)])


def test_a_killed_worker_loses_nothing(cluster):
    frame, killed = dd.from_pandas(mixed(2000), npartitions=4), []
    expected = quick(frame, block_rows=250)
    tables, fit, described = expected.long().compute(), expected.pool("y ~ x"), expected.describe()
    with Client(cluster, set_as_default=False) as client:
        pids = client.run(os.getpid)

        def kill_a_worker_that_holds_a_block():
            while not killed and client.status == "running":
                for worker, keys in client.has_what().items():
                    if not killed and any(str(key).startswith("impute") for key in keys):
                        os.kill(pids[worker], signal.SIGKILL)
                        killed.append(worker)
                time.sleep(0.005)

        (killer := threading.Thread(target=kill_a_worker_that_holds_a_block)).start()
        imp = quick(frame, block_rows=250, client=client)
        killer.join(30)
        assert killed
        assert client.compute(imp.long()).result().equals(tables)
        pd.testing.assert_frame_equal(imp.pool("y ~ x").table, fit.table)
        assert imp.describe().equals(described)
        with pytest.raises(gm.InputError, match="not a column"):
            quick(frame, client=client, columns="z")
