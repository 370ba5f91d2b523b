"""A study's rules, checkpoints, clusters and Ctrl-C, through `gpumixgb impute`."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from test_cli import QUICK, impute, run

import gpumixgb as gm
from gpumixgb.io import spelling
from gpumixgb.io.settings import in_library_terms


@pytest.fixture
def source(tmp_path):
    frame = pd.DataFrame({"x": [row / 4 for row in range(60)], "n": range(60), "g": ["a", "b"] * 30})
    frame = frame.convert_dtypes().assign(half=None)
    frame.loc[::7, "x"] = frame.loc[1::5, "n"] = None
    frame.to_csv(tmp_path / "in.csv", index=False)
    return tmp_path / "in.csv"


def test_the_rules_are_the_librarys(source, tmp_path):
    flags = ["--predictors", "x=n", "--where", "n=g == 'a'", "--bounds", "x=5:", "--delta", "x=-0.1"]
    impute(source, tmp_path / "out.csv", *flags, "--derived", "half=x/2", "--by", "g")
    rules = {"predictors": {"x": ["n"]}, "where": {"n": "g == 'a'"}, "bounds": {"x": (5, None)}}
    rules |= {"delta": {"x": -0.1}, "derived": {"half": "x/2"}, "by": "g"}
    table = pd.read_csv(source, dtype={"n": "Int64"})
    expected = gm.impute(table, m=2, maxit=1, nrounds=2, seed=1, device="cpu", **rules).long()
    long = pd.read_csv(tmp_path / "out.csv", dtype={"n": "Int64"})
    pd.testing.assert_frame_equal(long, expected, rtol=1e-14)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("first", ["", "0"], ids=["empty", "whole"])
def test_a_derived_column_becomes_floats(source, tmp_path, name, first):
    source.write_text(source.read_text().replace(",a,\n", f",a,{first}\n", 1))
    impute(source, tmp_path / name, "--derived", "half=n/2", "--original")
    long = pd.read_csv(tmp_path / name) if name == "out.csv" else pq.read_table(tmp_path / name).to_pandas()
    assert long["half"][1:60].isna().all()
    assert (long["half"] == long["n"] / 2)[60:].all()


def test_rules_with_expressions_reach_the_file(tmp_path):
    rows = np.arange(90)
    start = pd.Series(pd.Timestamp("2023-01-01") + pd.to_timedelta(rows * 37 % 90, "D"))
    table = pd.DataFrame({"start": start, "end": start + pd.to_timedelta(1 + rows * 7 % 30, "D")})
    table["smokes"] = np.where(rows % 3 == 0, "yes", "no")
    table["packs"] = pd.Series(1 + rows % 4, dtype="Int64").where(rows % 3 == 0)
    table.loc[::4, ["end", "smokes", "packs"]] = None
    table.to_csv(tmp_path / "in.csv", index=False, date_format="%d %b %Y")
    flags = ["--where", "packs=smokes == 'yes'", "--bounds", "end=start + 1:2023-04-05 00:00"]
    flags += ["--delta", "end=2 if smokes == 'yes'", "--delta", "end=-1 if smokes == 'no'"]
    impute(tmp_path / "in.csv", tmp_path / "out.csv", *flags)
    long = pd.read_csv(tmp_path / "out.csv", parse_dates=["start", "end"], date_format="%d %b %Y")
    assert long.packs.notna().equals(long.smokes == "yes")
    assert (long.end > long.start).all()
    assert long.end[long[".id"] % 4 == 1].max() <= pd.Timestamp("2023-04-05")


def test_ranges_and_shifts_are_read_whole():
    options = {"bounds": ["a=2023-01-01 10:30:2023-06-30T12:00:15", "b=:`c:d` + 1"]}
    assert in_library_terms(options | {"delta": ["a=1 if b > 0", "a=-2.5 if b < 0"]}, ["a", "b"]) == {
        "bounds": {"a": ("2023-01-01 10:30", "2023-06-30T12:00:15"), "b": (None, "`c:d` + 1")},
        "delta": {"a": {"b > 0": 1, "b < 0": -2.5}},
    }


def test_names_may_hold_the_separators():
    options = {"predictors": ["a=b", "c,d"], "bounds": ["a=b=:-1.5", f"c,d = {2**60 + 1}:"], "by": ["x, y"]}
    assert in_library_terms(options, ["a=b", "c,d"]) == {
        "predictors": ["a=b", "c,d"],
        "bounds": {"a=b": (None, -1.5), "c,d": (2**60 + 1, None)},
        "by": ["x", "y"],
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--bounds x=5", "'age=18:99'"),
        ("--bounds x=1:2 --bounds x=3:4", "twice"),
        ("--bounds z=1:2", "'z', which is not a column"),
        ("--delta x=much", "--delta takes"),
        ("--where g=='a'", "--where takes"),
        ("--derived half", "--derived takes"),
        ("--predictors g --predictors x=n", "--predictors takes"),
        ("--nrounds many", "or cv"),
        ("--checkpoint out.csv", "is the checkpoint"),
    ],
)
def test_a_bad_rule_is_named(source, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = run("impute", source, "-o", "out.csv", *QUICK, *arguments.split())
    assert result.exit_code in (1, 2)
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == [source]


def test_cross_validated_rounds_are_shown(source, tmp_path):
    result = impute(source, tmp_path / "out.csv", "--method", "mixgb-boot", "--nrounds", "cv")
    chosen = result.stdout.partition("Rounds chosen: ")[2]
    assert "'x' " in chosen
    assert "'n' " in chosen


def test_a_scheduler_gives_the_same_file(source, tmp_path):
    distributed = pytest.importorskip("distributed")
    impute(source, tmp_path / "here.csv")
    where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **where) as cluster:
        flags = ["--scheduler", cluster.scheduler_address]
        impute(source, tmp_path / "there.csv", *flags, "--save-model", tmp_path / "model")
        assert any("chain" in name for name in cluster.scheduler.task_prefixes)
        assert "not both" in run("impute", source, "-o", tmp_path / "no.csv", *flags, "--gpus", "0").stderr
    assert (tmp_path / "there.csv").read_text() == (tmp_path / "here.csv").read_text()
    assert gm.load(tmp_path / "model").m == 2


def test_the_list_of_gpus_reaches_the_cluster(source, tmp_path, monkeypatch):
    asked = []

    @contextmanager
    def connected(*where):
        yield asked.append(where)

    monkeypatch.setattr("gpumixgb.engine.cluster.connected", connected)
    impute(source, tmp_path / "out.csv", "--gpus", "0,1")
    assert asked == [(None, "0,1")]


def test_ctrl_c_while_writing_keeps_the_earlier_output(source, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / "out.csv").write_text("earlier")
    monkeypatch.setattr(spelling, "_lines", interrupt)
    result = run("impute", source, "-o", tmp_path / "out.csv", *QUICK, "--save-model", tmp_path / "model")
    assert (result.exit_code, result.stderr) == (130, "Interrupted.\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.csv"]
    assert (tmp_path / "out.csv").read_text() == "earlier"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_after_ctrl_c_the_same_command_goes_on_from_its_checkpoint(source, tmp_path):
    flags = ["--maxit", 60, "--checkpoint", tmp_path / "state"]
    arguments = ["impute", source, "-o", tmp_path / "out.csv", *QUICK, "--device", "cpu", *flags]
    with subprocess.Popen(
        [sys.executable, "-m", "gpumixgb", *map(str, arguments)],
        stderr=subprocess.PIPE,
        text=True,
        cwd=Path(__file__).parents[1],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as process:
        while process.poll() is None and not list(tmp_path.glob("state/*.npz")):
            time.sleep(0.005)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30)[1] == "Interrupted.\n"
    assert process.returncode == 130
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "state"]
    impute(source, tmp_path / "out.csv", *flags)
    impute(source, tmp_path / "unbroken.csv", *flags[:2])
    assert (tmp_path / "out.csv").read_text() == (tmp_path / "unbroken.csv").read_text()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_sigterm_while_writing_leaves_nothing(source, tmp_path, monkeypatch, name):
    def tables(*_):
        yield pa.table({"x": [1]})
        assert signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr("gpumixgb.io.jobs.long_tables", tables)
    assert run("impute", source, "-o", tmp_path / name, *QUICK).exit_code == 143
    assert list(tmp_path.iterdir()) == [source]
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")
def test_nothing_written_is_more_open_than_the_input(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source.chmod(0o600)
    Path("out.csv").touch(0o644)
    impute(source, "out.csv", "--save-model", "model", "--checkpoint", "state")
    assert run("report", source, "-o", "page.html", "--plot", "x", "--m", 2, "--maxit", 1).exit_code == 0
    source.chmod(0o644)
    assert run("apply", "model", source, "-o", "new.sav").exit_code == 0
    made = [path for path in tmp_path.rglob("*") if path != source]
    assert len(made) > 5
    assert not [path for path in made if path.stat().st_mode & 0o077]
    impute(source, "open.csv")
    Path("plain").touch(0o644)
    assert Path("open.csv").stat().st_mode == Path("plain").stat().st_mode
