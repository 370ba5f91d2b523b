"""`compare`, its box plots, its command and its benchmark."""

from io import BytesIO

import pandas as pd
import pytest
from tables import mixed
from typer.testing import CliRunner

import gpumixgb as gm
from bench.accuracy import calls, speed
from gpumixgb.cli import app

QUICK = {
    "m": 1,
    "maxit": 1,
    "nrounds": 2,
    "permutations": 9,
    "projections": 5,
    "seed": 1,
    "columns": ["x", "flag"],
}
METHODS = {"mixgb-boot": {}, r"$\bad$": {"method": "mixgb-noboot", "pmm_type": None}}


@pytest.fixture(scope="module")
def runs(device):
    return gm.compare(mixed(), METHODS, [0.1, 0.3], ["mcar", "mar"], 2, device=device, **QUICK)


def command(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)], catch_exceptions=False)


def test_a_table_with_gaps_of_its_own_gets_a_full_row_for_each_run(runs, device):
    assert len(runs.drop_duplicates(["method", "mechanism", "rate", "repeat"])) == len(runs) == 16
    assert runs.notna().all(axis=None)
    assert runs["nrmse"].is_unique
    assert runs["device"].str.startswith(device).all()
    by_rate = runs.groupby("rate")["ks"].mean()
    assert by_rate[0.1] < by_rate[0.3]


def test_a_run_does_not_depend_on_what_else_is_compared(runs, device):
    alone = gm.compare(mixed(), "mixgb-boot", 0.3, "mar", 1, device=device, **QUICK)
    assert len(alone.drop(columns="seconds").merge(runs)) == 1


def test_a_shared_setting_goes_to_the_methods_that_take_it(rounds):
    runs = gm.compare(mixed(), ["naive", "pmm", "mixgb-boot"], 0.1, "mcar", 1, device="cpu", **QUICK)
    assert runs["method"].tolist() == ["naive", "pmm", "mixgb-boot"]
    assert {number for *_, number in rounds} == {0, 1}


def test_a_passed_through_column_is_named_once():
    table = mixed()[["x", "y"]].assign(id=[f"row {row}" for row in range(120)])
    with pytest.warns(gm.PassedThroughWarning) as caught:
        gm.compare(table, "mixgb-boot", repeats=1, causes={"y": "x"}, **QUICK | {"columns": None})
    assert len(caught) == 1


def test_the_plot_has_a_box_for_each_setting_and_keeps_labels_as_text(runs):
    figure = gm.plot_comparison(runs, ["nrmse", "max_ks"])
    assert [len(axes.patches) for axes in figure.axes] == [4] * 4
    assert [label.get_text() for label in figure.axes[-1].get_xticklabels()] == list(METHODS)
    figure.savefig(BytesIO(), dpi=20)
    with pytest.raises(gm.InputError, match="'nrmse'"):
        gm.plot_comparison(runs, "rmse")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["mixgb-boot", "best"]}, "not 'best'"),
        ({"methods": []}, "`methods` is empty"),
        ({"methods": {"a": "pmm"}}, "give 'a' options"),
        ({"method": "pmm"}, "takes `methods`"),
        ({"methods": {"a": {}, "b": {"method": "pm"}}}, "not 'pm'"),
        ({"methods": {"a": {}, "b": {"maxitt": 2}}}, "not 'maxitt'"),
        ({"methods": {"a": {}, "naive": {"maxit": 2}}}, "nothing for method 'naive'"),
        ({"methods": ["naive", "amelia"], "maxit": 2}, "nothing for any of these"),
        ({"rates": [0.1, 5]}, "not 5"),
        ({"rates": [0.1, 0]}, "rate of 0"),
        ({"mechanisms": "random"}, "not 'random'"),
        ({"repeats": 0}, "repeats"),
        ({"permutations": -1}, "permutations"),
        ({"mechanisms": "mcar", "causes": {"y": "x"}}, "Add 'mar'"),
    ],
)
def test_bad_options_are_refused_before_any_training(rounds, options, message):
    with pytest.raises(gm.InputError, match=message):
        gm.compare(mixed(), **{"methods": "mixgb-boot", **options})
    assert not rounds


def test_the_command_prints_medians_and_writes_the_runs_and_the_plot(tmp_path, device):
    source, output, plot = (tmp_path / name for name in ("in.csv", "runs.csv", "plot.svg"))
    mixed()[["x", "y", "group"]].to_csv(source, index=False)
    options = (
        f"--methods mixgb-oob --mechanisms mar,mnar --cause y=x --repeats 1 -m 1 --seed 7 --device {device}"
    )
    result = command(source, "-o", output, "--plot", plot, "--rates", 0.2, "--no-progress", *options.split())
    assert result.exit_code == 0, result.output
    runs = pd.read_csv(output)
    assert runs["mechanism"].tolist() == ["mar", "mnar"]
    assert f"{runs['nrmse'][0]:.3g}" in result.stdout
    assert "Seed: 7" in result.stdout
    assert "<svg" in plot.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--rates", "10%"], "0.1 for 10%"),
        (["--cause", "y"], "salary=age"),
        (["--plot", "plot.txt"], ".png"),
        (["--plot", "absent/plot.png"], "does not exist"),
        (["-o", "in.csv"], "is the input"),
    ],
)
def test_the_command_names_the_remedy(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    mixed().to_csv("in.csv", index=False)
    result = command("in.csv", *arguments)
    assert result.exit_code == 1
    assert message in result.output


def test_the_speed_benchmark_runs(device):
    assert (speed.race([200], 5, device)["ratio"] > 0).all()


def test_the_timing_of_calls_runs(device):
    assert calls.run([100], ["scores"], device)[100]["score"] > 0
