"""New values in written files, and the clusters of a file in the long form."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_cli import impute, run

import gpumixgb as gm


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M",
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%dT%H:%M:%S-05:00",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d%b%Y:%H:%M:%S",
    ],
)
def test_a_new_time_is_spelled_as_its_column_is(form):
    random = np.random.default_rng(0)
    start = pd.Series(pd.Timestamp("2023") + pd.to_timedelta(random.integers(0, 500_000, 100), "min"))
    end = (start + pd.to_timedelta(random.integers(5, 60, 100), "min")).mask(start.index % 5 == 0)
    cells = pd.DataFrame({"start": start, "end": end}).apply(
        lambda times: times.dt.strftime(form).str.upper()
    )
    cells.to_csv("in.csv", index=False)
    impute("in.csv", "out.csv")
    long = pd.read_csv("out.csv")
    ends = pd.to_datetime(long.end, format=form)
    assert ends.dt.strftime(form).str.upper().tolist() == long.end.tolist()
    minutes = (ends - pd.to_datetime(long.start, format=form)).dt.total_seconds() / 60
    assert minutes.between(5, 90).all()


def test_a_total_of_32_bit_parts_stays_on_its_grid(device):
    cents = np.random.default_rng(0).integers(100, 9000, (2, 200))
    a, b = (cents / 100).astype("float32")
    table = pd.DataFrame({"a": a, "b": b, "total": cents.sum(axis=0) / 100})
    done = gm.impute(table.assign(total=table.total.mask(table.index < 30)), m=1, seed=1, device=device)[0]
    assert done.total.tolist() == table.total.tolist()


@pytest.fixture
def visits():
    """Sixty patients with six visits each, of whom one lives in Thule. Gives their imputations."""
    random, patient = np.random.default_rng(0), np.repeat(np.arange(60), 6)
    score = 3 * random.normal(size=60)[patient] + random.normal(size=360)
    table = pd.DataFrame({"patient": patient, "week": np.tile(np.arange(6), 60), "score": score.round(2)})
    table["town"] = np.where(patient == 0, "Thule", np.where(patient % 2, "Ayr", "Ely"))
    table.loc[random.random(360) < 0.1, "score"] = np.nan
    table.to_csv("in.csv", index=False)
    impute("in.csv", "long.csv", "--original")
    return gm.Imputations.from_long(pd.read_csv("long.csv"))


@pytest.mark.parametrize(("options", "cluster"), [([], "patient"), (["--cluster", "none"], None)])
def test_describe_allows_for_the_clusters_of_a_long_file(visits, options, cluster):
    assert run("describe", "long.csv", "--columns", "score", "-o", "table.csv", *options).exit_code == 0
    expected = visits.describe(columns=["score"], cluster=cluster)
    np.testing.assert_allclose(pd.read_csv("table.csv").conf_low, expected.conf_low)


def test_pool_says_when_a_model_ignores_the_clusters_of_a_long_file(visits):
    assert "clustered by 'patient'" in run("pool", "long.csv", "score ~ week").stderr
    for options in ["--cluster", "patient"], ["--cluster", "none"], ["--subset", "week == 5"]:
        result = run("pool", "long.csv", "score ~ 1", *options)
        assert result.exit_code == 0
        assert "clustered" not in result.stderr


def test_the_report_of_a_long_file_counts_a_patient_once(visits):
    pytest.importorskip("matplotlib")
    assert run("report", "long.csv", "-o", "page.html").exit_code == 0
    page = Path("page.html").read_text()
    assert "Ayr" in page
    assert "Thule" not in page
    assert "The imputation allowed" not in page
    assert run("report", "long.csv", "-o", "page.html", "--cluster", "nobody").exit_code == 1


def test_report_takes_clusters_and_rules(visits):
    pytest.importorskip("matplotlib")
    options = ["--cluster", "patient", "--time", "week", "--bounds", "score=-20:20", "--analysis", "none"]
    assert run("report", "in.csv", "-o", "page.html", "-m", 2, "--maxit", 1, *options).exit_code == 0
    page = Path("page.html").read_text()
    assert all(words in page for words in ("rows by patient", "ordered by week", "within set bounds"))


@pytest.mark.parametrize("options", [[], ["--cluster", "none", "--analysis", "none"]])
def test_the_report_claims_no_model_that_was_not_used(visits, options):
    pytest.importorskip("matplotlib")
    options = options or ["--analysis", "score ~ week"]  # It is set aside, as the rows are clustered.
    assert run("report", "in.csv", "-o", "page.html", "-m", 2, "--maxit", 1, *options).exit_code == 0
    assert "compatible with" not in Path("page.html").read_text()


def test_no_order_is_suggested_for_an_ordinal_outcome_that_has_none():
    long = pd.DataFrame({".imp": np.repeat([1, 2], 30), "x": range(60), "y": ["low", "mid", "high"] * 20})
    long.to_csv("long.csv", index=False)
    result = run("pool", "long.csv", "y ~ x", "--family", "ordinal")
    assert result.exit_code == 1
    assert "C(y, levels=[...])" in result.stderr  # The alphabet's order would be pasted into the formula.
