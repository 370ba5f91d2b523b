"""A quick, seeded form of the studies in bench/validity."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import gpumixgb as gm
from bench.validity import clusters, real
from bench.validity.command import main
from bench.validity.estimands import icc
from bench.validity.groups import STUDIES
from bench.validity.imputers import Imputers
from bench.validity.report import markdown
from bench.validity.runner import analyse, one_run, summarise, truth
from bench.validity.studies import TUNING


def study_summary(name, n, runs, method="mixgb-oob", **options):
    study, imputers = TUNING[name], Imputers(options=options)
    fit = study.estimate(study.draw(np.random.default_rng(0), 400_000))
    results = pd.concat(one_run(name, study, n, method, imputers, run) for run in range(runs))
    return summarise(results, pd.Series({estimand: value for estimand, (value, *_) in fit.items()}))


def is_valid(summary):
    """Bounds that 30 runs of a valid method pass with room to spare."""
    bias = summary.bias / (summary.within + summary.between) ** 0.5
    return summary.coverage.min() >= 0.75 and summary.coverage.mean() >= 0.87 and bias.abs().max() < 0.8


@pytest.mark.parametrize("name", ["everyday", "curved", "zeros", "classes"])
def test_the_default_covers_the_truth(name, device):
    summary = study_summary(name, 1000, 30, device=device, maxit=2 if name == "everyday" else None)
    assert is_valid(summary), summary


@pytest.mark.parametrize("method", ["mixgb-noboot", "mixgb-oob"])
def test_the_check_fails_a_method_with_too_little_noise(method):
    options = {"pmm_type": None, "maxit": 1} if method == "mixgb-oob" else {}
    assert not is_valid(study_summary("everyday", 1000, 10, method, device="cpu", **options))


def test_the_report_marks_a_missed_target():
    parts = {method: study_summary("plain", 1000, 5, method) for method in ("complete-cases", "linear")}
    table = pd.concat(parts, names=["method"]).reset_index().assign(study="plain", n=1000)
    assert "**missed: coverage at least 90%" in markdown(table, ["complete-cases"])
    assert parts["linear"].bias.abs().max() < parts["complete-cases"].bias.abs().max()


def test_an_exact_sum_of_skewed_columns_is_recovered(device):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.lognormal(size=(4000, 2)), columns=["a", "b"]).eval("total = a + b")
    filled = gm.impute(table.assign(total=table.total.mask(table.index < 800)), seed=1, device=device)[0]
    assert (filled.total - table.total)[:800].abs().median() < 0.01


def test_a_sequential_start_keeps_columns_that_go_missing_together_related(device):
    rng = np.random.default_rng(0)
    z, x = rng.normal(size=(2, 3000))
    table = pd.DataFrame({"z": z, "x": x + z, "again": x + z + rng.normal(0, 0.1, 3000)})
    table.loc[:999, ["x", "again"]] = np.nan

    def slope_on_z(initial):
        filled = gm.impute(table, m=1, maxit=1, initial=initial, seed=1, device=device)[0][:1000]
        return np.polyfit(filled.z, filled.x, 1)[0]

    assert slope_on_z("sequential") == pytest.approx(1, abs=0.15)
    assert slope_on_z("sample") < 0.5


def test_the_studies_pool_as_the_package_does():
    study, rng = TUNING["plain"], np.random.default_rng(0)
    imp = gm.impute(study.ampute(rng, study.draw(rng, 60)), method="norm", seed=1, device="cpu")
    ours, pooled = analyse(study, list(imp)).loc[["x", "z3"]], imp.pool(*study.model).table.loc[["x", "z3"]]
    np.testing.assert_allclose(
        ours[["estimate", "low", "high"]], pooled[["estimate", "conf_low", "conf_high"]]
    )


def test_a_real_study_loses_cells_by_the_rank_of_its_drivers():
    rng = np.random.default_rng(0)
    population = pd.DataFrame(rng.lognormal(size=(60_000, 4)), columns=[*"abuv"]).assign(row=range(60_000))
    study = real.real_study(lambda: population, ("a", "b"), ("u", "v"), "u ~ a + b")
    table = study.draw(rng, 50_000)
    assert table.row.is_unique
    ranks = table[["u", "v"]].rank(pct=True)
    s, holes = ((ranks - 0.5) * 12**0.5).sum(axis=1) / 2**0.5, study.ampute(rng, table)
    for name, sign in ("a", 1), ("b", -1):
        errors = holes[name].isna() - expit(0.7 * sign * s - 1)
        assert errors.groupby(pd.qcut(s, 4), observed=True).mean().abs().max() < 0.015
    assert truth(study, 50_000)["mean of a"] == pytest.approx(population.a.mean())


def test_the_icc_is_right_for_clusters_of_uneven_size():
    rng = np.random.default_rng(0)
    cluster = np.arange(300).repeat(rng.integers(1, 12, 300))
    tables = (
        pd.DataFrame({"id": cluster, "y": rng.normal(0, 0.5, 300)[cluster] + rng.normal(size=len(cluster))})
        for _ in range(200)
    )
    estimates, variances, _ = np.array([icc("y", "id")(table)["ICC of y"] for table in tables]).T
    assert estimates.mean() == pytest.approx(0.2, abs=0.006)
    assert variances.mean() ** 0.5 == pytest.approx(estimates.std(), rel=0.15)


@pytest.mark.parametrize("name", [name for name, study in clusters.STUDIES.items() if not study.population])
def test_a_clustered_analysis_has_the_right_standard_errors(name):
    study, rng = STUDIES[name], np.random.default_rng(0)
    fits = np.array([list(study.estimate(study.draw(rng, study.sizes[0])).values()) for _ in range(80)])
    assert fits[..., 1].mean(axis=0) ** 0.5 == pytest.approx(fits[..., 0].std(axis=0), rel=0.3)


def test_dropout_is_for_good_and_biases_the_complete_cases():
    study, rng = STUDIES["dropout-long"], np.random.default_rng(0)
    table = study.draw(rng, 50_000)
    holes = study.ampute(rng, table)
    assert holes.y.isna().astype(int).groupby(holes.person).diff().min() == 0
    assert holes.y[holes.visit == 0].notna().all()
    assert study.estimate(table)["ICC of y"][0] == pytest.approx(0.7, abs=0.02)
    assert holes.y[holes.visit == 4].mean() < -0.3


def test_the_command_resumes_and_takes_another_checkout(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    package = tmp_path / "other/gpumixgb"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(
        f"__path__.append({str(Path(gm.__file__).parent)!r})\n"
        "def impute(table, **options):\n"
        "    return [table.fillna(100.0)]\n"
    )
    words = ["--studies", "missing-95", "--methods", "default", "--jobs", "1", "--out", str(tmp_path)]
    file = tmp_path / "missing-95-1000-default.csv"
    main([*words, "--runs", "3", "--checkout", str(package.parent)])
    runs = pd.read_csv(file, index_col=0)
    assert runs.estimate["mean of y"].tolist() == pytest.approx([95] * 3, abs=0.1)
    assert "missed: coverage" in capsys.readouterr().out

    runs[runs.run != 1].to_csv(file)
    main([*words, "--runs", "3"])
    means = pd.read_csv(file, index_col=0).loc["mean of y"].set_index("run").estimate
    assert (means.sort_index() > 90).tolist() == [True, False, True]
