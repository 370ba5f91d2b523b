"""`describe`, `assign` and their command."""

from dataclasses import replace
from functools import reduce
from html import unescape
from operator import add
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import gpumixgb as gm
from gpumixgb.analysis.descriptives import Moments, Sample, Shares
from gpumixgb.cli import app

REFERENCE = Path(__file__).parent / "reference"
LONG = pd.read_csv(REFERENCE / "describe_long.csv")
FROM_R = pd.read_csv(REFERENCE / "describe.csv", keep_default_na=False)
KEYS, FIGURES = ["column", "level", "statistic", "group"], ["estimate", "conf_low", "conf_high"]
TABLE = gm.example_table(200)


@pytest.fixture(scope="module")
def imp(device):
    return gm.impute(TABLE, m=3, maxit=1, method="pmm", seed=1, device=device)


def stack(*tables, device="cpu"):
    long = pd.concat(map(pd.DataFrame, tables), keys=range(1, len(tables) + 1), names=[".imp", ".id"])
    return gm.Imputations.from_long(long.reset_index(), device)


@pytest.mark.parametrize("case", FROM_R.case.unique())
def test_descriptives_equal_those_of_survey_and_mice(case, device):
    options = {
        option: {"by": "arm", "weights": "w", "cluster": "site"}.get(option) for option in case.split()
    }
    options.pop("plain", None)
    ours = gm.Imputations.from_long(LONG, device).describe(columns=["x", "count", "g"], **options)
    assert list(ours.columns) == KEYS + FIGURES
    theirs = FROM_R[FROM_R.case == case].set_index(KEYS)[FIGURES]
    ours = ours.fillna({"level": "", "group": ""}).set_index(KEYS)
    assert len(ours) == len(theirs)
    np.testing.assert_allclose(ours.loc[theirs.index], theirs, rtol=1e-5)


def test_estimates_are_the_means_of_the_tables_own(imp):
    table = imp.describe("smoker").set_index(["column", "statistic", "level", "group"]).estimate
    tables = imp.long().query("smoker").groupby(".imp")
    for statistic, method in ("mean", "mean"), ("sd", "std"), ("median", "median"):
        assert table.xs(("bmi", statistic, True), level=[0, 1, 3]).item() == pytest.approx(
            tables.bmi.agg(method).mean()
        )
    east = tables.region.agg(lambda region: (region == "east").mean()).mean()
    assert table["region", "share", "east", True] == pytest.approx(east)
    assert set(table.index.levels[0]) == {"age", "region", "activity", "bmi", "visits", "pressure"}


@given(st.integers(0, 2**32 - 1), st.integers(1, 30), st.booleans())
def test_intervals_stay_in_range_and_hold_their_estimates(seed, rows, weighted):
    random = np.random.default_rng(seed)
    tables = [
        {
            "rare": random.random(rows) < 0.05,
            "count": random.poisson(0.3, rows) ** 3,
            "g": random.integers(2, size=rows),
        }
        for _ in range(3)
    ]
    table = (
        stack(*tables)
        .describe("g", weights=random.exponential(size=rows) if weighted else None)
        .dropna(subset=FIGURES)
    )
    assert (table.conf_low >= 0).all() and (table.query("statistic == 'share'").conf_high <= 1).all()
    assert (table.conf_low <= table.estimate).all() and (table.estimate <= table.conf_high).all()


def test_a_level_that_some_tables_lack_has_a_short_interval_above_zero():
    none, one = np.zeros(100), np.arange(100) == 0
    table = (
        stack({"once": none, "never": none}, {"once": one * 1.0, "never": none})
        .describe()
        .query("level == 1")
    )
    assert table.estimate.tolist() == [0.005, 0] and table.conf_low.iloc[1] == 0
    assert table.conf_high.iloc[0] > table.conf_high.iloc[1] == pytest.approx(0.038, abs=0.001)


def test_the_sums_of_blocks_add_up_to_those_of_the_whole():
    random = np.random.default_rng(0)
    whole = Sample(1e9 + np.sort(random.normal(size=90)), random.exponential(size=90), np.arange(90) // 3)
    coded = whole._replace(values=random.integers(4, size=90))
    for sample, summed in (whole, Moments.of), (coded, lambda sample: Shares.of(sample, 4)):
        blocks = [summed(sample.take(slice(*ends))) for ends in [(0, 0), (0, 30), (30, 30), (30, 90)]]
        np.testing.assert_allclose(reduce(add, blocks).estimates(), summed(sample).estimates(), rtol=1e-6)


def test_groups_far_apart_keep_their_precision():
    noise = np.random.default_rng(0).normal(size=50)
    table = {"x": np.concatenate([noise, 1e8 + noise]), "g": np.repeat([0, 1], 50)}
    near, far = stack(table, table).describe("g").query("statistic == 'sd'")[FIGURES].to_numpy()
    np.testing.assert_allclose(near, far, rtol=1e-6)


def test_the_clusters_of_the_imputation_widen_the_intervals():
    table = {"x": np.repeat(np.random.default_rng(0).normal(size=40), 9), "patient": np.repeat(range(40), 9)}
    completed = stack(table, table)._completed
    imp = gm.Imputations(replace(completed, settings={"cluster": "patient"}))
    clustered, plain = (imp.describe(**options).iloc[0] for options in ({}, {"cluster": None}))
    assert 2.9 < (clustered.conf_high - clustered.conf_low) / (plain.conf_high - plain.conf_low) < 3.3
    assert "clustering by patient" in repr(imp.describe())


def test_gaps_that_stay_are_left_out_and_named():
    table = {"x": [1.0, 2, 6, np.nan, 9], "g": ["a", "a", "a", "a", None]}
    described = stack(table, table).describe("g")
    assert described.estimate.tolist() == pytest.approx([3, 7**0.5, 2])
    assert "have a value: x." in repr(described) and "1 row(s) with no g" in repr(described)


def test_ids_times_and_columns_of_one_name_are_skipped_and_named():
    table = TABLE[["age", "examined", "pressure", "pressure"]].assign(id=[f"p{row}" for row in range(200)])
    assert "Not described: examined, pressure, id." in repr(stack(table, table).describe())


def test_it_prints_as_a_table_one_and_its_parts_as_frames(imp):
    table = imp.assign(**{"<b>old": "age > 60"}).describe("activity")
    lines = repr(table).splitlines()
    assert lines[1].index("activity = low (n = ") < lines[1].index("activity = high") and lines[2] == "age"
    low = table.iloc[0]
    assert f"{low.estimate:.1f} ({low.conf_low:.1f} to {low.conf_high:.1f})" in lines[3]
    assert sum(line.startswith("smoker, %") and " to " in line for line in lines) == 1
    assert "<b>" not in table._repr_html_() and "<b>old, %" in unescape(table._repr_html_())
    assert type(table.head()) is pd.DataFrame and "conf_low" in repr(table.query("statistic == 'sd'"))
    table["width"] = table.conf_high - table.conf_low
    assert "conf_low" in repr(table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "pressure"}, "Make groups with `assign`"),
        ({"by": ["smoker", "region"]}, "one column"),
        ({"by": "arm"}, "not a column"),
        ({"columns": "examined"}, "holds times"),
        ({"columns": []}, "no column"),
        ({"weights": "-age"}, "negative"),
    ],
)
def test_describe_says_what_is_wrong(imp, options, message):
    with pytest.raises(gm.InputError, match=message):
        imp.describe(**options)


def test_assign_computes_a_column_in_each_table(imp):
    more = imp.assign(obese="bmi >= 30", risk="obese * log(age)", old="age > 60")
    for before, after in zip(imp, more, strict=True):
        pd.testing.assert_frame_equal(after[before.columns], before)
        assert after.obese.dtype == "boolean" and (after.obese == (before.bmi >= 30)).all()
        np.testing.assert_allclose(after.risk, (before.bmi >= 30) * np.log(before.age))
    assert "obese" not in imp[0] and more.filled["obese"] == imp.filled["bmi"] and "old" not in more.filled
    expected = imp.pool("I(bmi >= 30) ~ age", "binomial").table.estimate
    np.testing.assert_allclose(more.pool("obese ~ age", "binomial").table.estimate, expected)
    further = more.iterate(1).long()
    assert (further.obese == (further.bmi >= 30)).all()


@pytest.mark.parametrize(
    "convert", [pa.table, pl.from_pandas, lambda table: table.set_axis([7] * len(table))]
)
def test_assign_keeps_the_kind_of_table_and_its_gaps(convert):
    table = convert(TABLE[["age", "bmi", "visits"]])
    imp = gm.impute(table, m=2, method="sample", columns="bmi", seed=1, device="cpu")
    for source in imp, gm.Imputations.from_long(imp.long(), "cpu"):
        more = source.assign(both="bmi > 25 and visits > 1", total="bmi + visits")
        assert type(more[0]) is type(table)
        long = more.long()
        long = (long if isinstance(long, pd.DataFrame) else long.to_pandas()).convert_dtypes()
        assert long.both.equals((long.bmi > 25) & (long.visits > 1))
        assert long.total.isna().equals(long.visits.isna())


def test_assign_adds_a_last_column_to_an_array(device):
    imp = gm.impute(TABLE[["age", "bmi"]].to_numpy(float), m=2, method="sample", seed=1, device=device)
    more = imp.assign(obese="`1` >= 30")
    assert (more[1][:, 2] == (imp[1][:, 1] >= 30)).all()
    assert more.describe(columns="obese").estimate[1] == pytest.approx((imp.long()[:, 3] >= 30).mean())


@pytest.mark.parametrize(
    ("expressions", "message"),
    [
        ({"bmi": "age"}, "another name"),
        ({"z": 3}, "as text"),
        ({"z": "1"}, "no column"),
        ({"z": "bmj"}, "'bmi'"),
    ],
)
def test_assign_says_what_is_wrong(imp, expressions, message):
    with pytest.raises(gm.InputError, match=message):
        imp.assign(**expressions)


def test_the_command_prints_and_writes_the_table(tmp_path, device):
    def run(*arguments):
        command = ["describe", REFERENCE / "describe_long.csv", "--device", device, *arguments]
        return CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)

    options = "--by", "arm", "--weights", "w", "--assign", "high=x >= 9", "--categorical", "count"
    done = run(*options, "--columns", "x,high,count", "-o", tmp_path / "table.csv")
    assert done.exit_code == 0 and "arm = a (n = " in done.output and "high, %" in done.output
    written = pd.read_csv(tmp_path / "table.csv")
    expected = FROM_R.query("case == 'by weights' and column == 'x' and statistic == 'mean'")
    np.testing.assert_allclose(written[FIGURES][:2], expected[FIGURES], rtol=1e-5)
    assert set(written.query("column == 'count'").statistic) == {"share"}
    assert "NAME=EXPRESSION" in run("--assign", "x >= 9").output
