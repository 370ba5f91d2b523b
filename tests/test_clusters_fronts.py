"""Clusters through the command, on Dask workers, and in a comparison of methods."""

import pandas as pd
import pytest
from test_cli import run
from test_clusters import panel, with_gaps

import gpumixgb as gm


def test_the_command_names_the_clusters_and_its_model_knows_them_again(tmp_path):
    full = panel(60).assign(patient=lambda table: table.patient.map("{:03}".format))
    old, new, out, model = (tmp_path / name for name in ("old.csv", "new.csv", "out.csv", "model.gpumixgb"))
    with_gaps(full[full.visit < 4], "y").to_csv(old, index=False)
    full[full.visit == 4].assign(height=None).to_csv(new, index=False)
    arguments = "impute", old, "-o", out, "-m", "1"
    shown = run(*arguments, "--save-model", model).stdout
    assert "Clusters: 'patient'\nTime: 'visit'" in shown and "Passed through" not in shown
    run("apply", model, new, "-o", out)
    assert pd.read_csv(out).height.tolist() == full.height[full.visit == 4].tolist()
    shown = run(*arguments, "--cluster", "patient", "--time", "none").stdout
    assert "Clusters: 'patient'" in shown and "Time:" not in shown
    assert "Clusters:" not in run(*arguments, "--cluster", "none").stdout


def test_workers_give_the_same_imputations():
    distributed = pytest.importorskip("distributed")
    table = with_gaps(panel(60), "y", "height")
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        imp = gm.impute(table, m=2, seed=1, client=client)
    assert imp.settings["cluster"] == "patient"
    assert imp[1].equals(gm.impute(table, m=2, seed=1)[1])


def test_a_comparison_leaves_the_id_and_the_time_whole():
    table = panel(60)
    holes = gm.ampute(table, 0.2, seed=1)
    assert list(holes.columns[holes.notna().all()]) == ["patient", "visit"]
    errors = gm.compare(table, ["mixgb-oob", "pmm"], repeats=1, seed=1).groupby("method").nrmse.mean()
    assert errors["mixgb-oob"] < 0.8 * errors["pmm"]
