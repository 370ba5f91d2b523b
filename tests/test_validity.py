"""A quick, seeded form of the studies in bench/validity."""

import numpy as np
import pandas as pd
import pytest

import gpumixgb as gm
from bench.validity.imputers import Imputers
from bench.validity.report import markdown
from bench.validity.runner import one_run, summarise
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
    assert "**" in markdown(table, "complete-cases")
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
        filled = gm.impute(table, m=1, maxit=2, initial=initial, seed=1, device=device)[0][:1000]
        return np.polyfit(filled.z, filled.x, 1)[0]

    assert slope_on_z("sequential") == pytest.approx(1, abs=0.15)
    assert slope_on_z("sample") < 0.5
