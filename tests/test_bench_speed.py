"""The speed benchmark runs, and never passes a limit off as a time."""

import json
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("psutil")
pytest.importorskip("matplotlib")

from bench.speed import plain
from bench.speed.cli import main
from bench.speed.contestants import CONTESTANTS
from bench.speed.targets import verdicts
from bench.speed.trees import count_trees


def test_a_small_run_writes_times_accuracy_and_a_report(tmp_path):
    chosen = ["--cases", "nonlinear-1e3x11", "--contestants", "ours-cpu,plain-cpu,r-mice", "--repeats", "1"]
    chosen += ["--baseline", str(Path(__file__).parents[1])]
    main([*chosen, "--limit", "300", "--rscript", str(tmp_path / "none"), "--out", str(tmp_path)])
    run = json.loads((tmp_path / "speed.json").read_text())
    assert [record["contestant"] for record in run["times"]] == ["ours-cpu", "plain-cpu", "baseline"]
    assert run["times"][0]["trees"] == run["times"][2]["trees"]
    for record in run["times"]:
        assert record["seconds"] > 0
        assert record["nrmse"] < 1.2  # A draw that ignores the other columns gives 1.41.
        assert 0.7 < record["sd_ratio"] < 1.3

    main(["report", str(tmp_path / "speed.json"), "--out", str(tmp_path)])
    report = (tmp_path / "report.md").read_text()
    assert "r-mice: not installed" in report
    assert "times the baseline's | nonlinear-1e3x11 | 1.000 | met" in report
    assert (tmp_path / "grid.png").exists()
    assert (tmp_path / "report.png").exists()


@pytest.mark.parametrize(
    ("ours", "peer", "measured", "outcome"),
    [
        ({"seconds": 2}, {"seconds": 3}, "1.50x", "missed"),
        ({"seconds": 2}, {"more_than": 10}, "more than 5.00x", "met"),
        ({"seconds": 8}, {"more_than": 10}, "more than 1.25x", "undecided"),
        ({"more_than": 10}, {"seconds": 5}, "less than 0.50x", "missed"),
    ],
)
def test_a_limit_gives_only_a_bound(ours, peer, measured, outcome):
    run = {
        "form": "speed",
        "machine": {"cores": 2},
        "steps": [],
        "cases": [{"case": "a", "rows": 10, "columns": 3, "equal_work": True}],
        "times": [
            {"case": "a", "contestant": "ours-cuda-boot", **ours},
            {"case": "a", "contestant": "plain-cuda", **peer},
        ],
    }
    assert [verdict[2:] for verdict in verdicts(run) if verdict.case] == [(measured, outcome)]


def test_pmm_on_a_gpu_is_held_against_mice_at_1e5_rows():
    assert CONTESTANTS["ours-cuda-pmm"].options == {"device": "cuda", "method": "pmm"}
    run = {
        "form": "speed",
        "machine": {"cores": 2},
        "steps": [],
        "cases": [{"case": rows, "rows": rows, "columns": 3, "equal_work": True} for rows in (10**4, 10**5)],
        "times": [
            {"case": rows, "contestant": name, "seconds": seconds}
            for rows in (10**4, 10**5)
            for name, seconds in {"ours-cuda-pmm": 1, "r-mice": 25}.items()
        ],
    }
    assert [verdict[1:] for verdict in verdicts(run) if verdict.case] == [(10**5, "25.00x", "met")]


@pytest.mark.parametrize(
    ("many", "expected"),
    [
        ({"seconds": 8}, ("4.00x", "met")),
        ({"more_than": 30}, ("more than 15.00x", "missed")),
        ({"more_than": 8}, ("more than 4.00x", "undecided")),
    ],
)
def test_growth_is_a_ratio_with_an_upper_limit(many, expected):
    times = [
        {"case": case, "contestant": "ours-cpu-by", **record}
        for case, record in {"groups-10": {"seconds": 2}, "groups-1000": many}.items()
    ]
    run = {"form": "growth", "steps": [], "cases": [], "times": times}
    assert [verdict[2:] for verdict in verdicts(run)] == [expected]


def test_each_class_counts_as_a_tree(monkeypatch):
    import xgboost

    for name in "update", "boost":  # So that the patches are undone.
        monkeypatch.setattr(xgboost.Booster, name, getattr(xgboost.Booster, name))
    rounds, data = count_trees(), xgboost.DMatrix(np.eye(6), np.arange(6) % 3, nthread=1)
    xgboost.train({"objective": "multi:softprob", "num_class": 3, "nthread": 1}, data, 4)
    xgboost.train({"nthread": 1}, data, 2, obj=lambda predictions, _: (predictions, np.ones(6)))
    assert sum(rounds) == 3 * 4 + 2


def test_the_plain_port_draws_from_the_five_nearest_donors():
    generator = np.random.default_rng(1)
    donors, recipients = generator.normal(size=50), 2 * generator.normal(size=2000)
    distances = np.abs(recipients[:, None] - donors)
    picked = distances[np.arange(2000), plain.match(donors, recipients, generator)]
    assert set((distances < picked[:, None]).sum(axis=1)) == {0, 1, 2, 3, 4}
