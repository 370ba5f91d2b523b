"""The figures: what they count, and that any table can be drawn."""

import sys
from datetime import date, time
from io import BytesIO
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import rcParams
from matplotlib.text import Text

import gpumixgb as gm
from gpumixgb.diagnostics import bins
from gpumixgb.diagnostics.agreement import chain_warning, disagreeing
from gpumixgb.engine.trace import Trace
from gpumixgb.errors import InputError

TABLE = gm.example_table(400)
QUICK = {"m": 3, "maxit": 3, "nrounds": 2, "seed": 1}


@pytest.fixture(scope="module")
def imp(device):
    return gm.impute(TABLE, device=device, **QUICK)


def counted(imp, *names):
    completed = imp._completed
    with completed.device.current():
        return bins.histogram(completed, *map(completed.completions.names.index, names))


def texts(figure):
    """Every text of the figure, once it has been drawn."""
    figure.savefig(BytesIO(), format="png", dpi=30)
    return [text.get_text() for text in figure.findobj(Text)]


def stacked(table, m=2):
    """A long form in which the first quarter of the rows was missing, and is filled from the others."""
    gaps, rows = len(table) // 4, np.arange(len(table))
    fills = [table.iloc[np.where(rows < gaps, rows + gaps + number, rows)] for number in range(m)]
    parts = [part.reset_index(drop=True) for part in (table.iloc[np.maximum(rows, gaps)], *fills)]
    long = pd.concat(parts, keys=range(m + 1), names=[".imp", ".id"]).reset_index()
    for name in table:
        long[name] = long[name].mask(long.index < gaps)
    return long


def test_counts_equal_those_of_the_completed_tables(imp):
    counts, gaps = counted(imp, "bmi"), TABLE.bmi.isna()
    edges = counts.bins[0].edges
    assert (counts.observed == np.histogram(TABLE.bmi[~gaps], edges)[0]).all()
    assert (counts.imputed == [np.histogram(table.bmi[gaps], edges)[0] for table in imp]).all()


def test_a_pair_counts_as_imputed_where_either_cell_was(imp):
    counts, gaps = counted(imp, "region", "activity"), TABLE.region.isna() | TABLE.activity.isna()
    assert (counts.observed == pd.crosstab(TABLE.region, TABLE.activity).to_numpy()).all()
    for table, imputed in zip(imp, counts.imputed, strict=True):
        assert (
            imputed == pd.crosstab(table.region[gaps], table.activity[gaps], dropna=False).to_numpy()
        ).all()


def test_new_values_are_counted_and_unfilled_gaps_are_not(device):
    imp = gm.impute(TABLE, columns="bmi", pmm_type=None, device=device, **QUICK)
    expected = (TABLE.bmi.isna() & TABLE.visits.notna()).sum()
    assert (counted(imp, "bmi", "visits").imputed.sum(axis=(1, 2)) == expected).all()


def test_a_small_table_gets_points_and_a_large_one_a_heat_map(imp):
    observed, imputed = imp.plot("pressure", "bmi").axes
    both = TABLE[["pressure", "bmi"]].dropna()
    points = observed.collections[0].get_offsets()
    np.testing.assert_allclose(np.ma.compress_rows(points), both)
    assert len(imputed.collections[0].get_offsets()) == 3 * TABLE.bmi.isna().sum() and not observed.images
    large = gm.impute(gm.example_table(2000), m=2, method="sample", seed=1).plot("pressure", "bmi")
    assert large.axes[0].images and not large.axes[0].collections


def test_the_mean_in_each_level_is_exact(imp):
    means = imp.plot("region", "visits").axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(means, TABLE.groupby("region", observed=True).visits.mean().astype(float))


def test_numbers_with_two_values_are_drawn_as_shares(device):
    table = TABLE[["age"]].assign(sex=1 + TABLE.smoker.astype(float))
    panel = gm.impute(table, device=device, **QUICK).plot("sex").axes[0]
    assert [label.get_text() for label in panel.get_yticklabels()] == ["1", "2"]
    assert panel.patches[1].get_width() == pytest.approx(TABLE.smoker.mean())


def test_the_pattern_shows_the_commonest_combinations(imp):
    shown = [patch.get_width() for patch in imp.plot_missing().axes[2].patches]
    assert shown == TABLE.isna().value_counts().tolist()[:15]


def test_convergence_has_a_line_for_each_chain(imp):
    lines = imp.plot_convergence("bmi").axes[0].lines
    assert np.allclose(
        np.ravel([line.get_ydata() for line in lines]), imp.trace.query("column == 'bmi'")["mean"]
    )
    assert len(imp.plot_convergence().axes) == 2 * len(imp.filled)


def test_every_type_and_pair_of_types_is_drawn(device):
    steps = np.arange(120)
    table = pd.DataFrame(
        {
            "number": np.where(steps == 100, np.inf, steps / 7),
            "constant": 3.0,
            "stamp": pd.date_range("2020-01-01", periods=120, tz="Europe/Paris"),
            "text": [f"level {step % 40}" for step in steps],
            "ordered": pd.Categorical(steps % 30, ordered=True),
            "flag": pd.array(steps % 3 == 0, "boolean"),
            "huge": pd.array(2**60 + steps, "Int64"),
            "day": [date(2021, 1 + step % 12, 1) for step in steps],
            "clock": [time(step % 24) for step in steps],
            "span": pd.to_timedelta(steps, "h"),
            "month": pd.period_range("2000-01", periods=120, freq="M"),
        }
    )
    imp = gm.Imputations.from_long(stacked(table), device)
    shown = set(texts(imp.plot()))
    assert {"2020-03", "2021-07", "12:00", "2 days", "2007-07", "(29 others)", "0 to 2", "True"} <= shown
    for x, y in pairwise(["number", "constant", "stamp", "text", "ordered", "flag", "huge"]):
        assert {x, y} <= set(texts(imp.plot(x, y)))


@pytest.mark.parametrize("convert", [pl.from_pandas, lambda table: pl.from_pandas(table).to_arrow()])
def test_other_tables_have_dates_on_their_axes(convert):
    imp = gm.impute(convert(TABLE), device="cpu", **QUICK)
    assert "2024-07" in texts(imp.plot("examined", "region"))


def test_an_arrays_columns_go_by_position(device):
    imp = gm.impute(TABLE[["age", "bmi"]].to_numpy(float), device=device, **QUICK)
    assert len(imp.plot(1, 0).axes) == 2 and len(imp.plot(0).axes) == 1


def test_outliers_do_not_squeeze_the_rest_and_rounding_makes_no_comb():
    values = np.append(np.resize(np.arange(200) / 10, 2000), 1e9)
    counts = counted(gm.Imputations.from_long(stacked(pd.DataFrame({"x": values})), "cpu"), "x")
    edges = counts.bins[0].edges
    assert counts.bins[0].clipped and edges[-1] < 25 and counts.observed.sum() == 1501
    assert len(set(np.histogram(np.arange(200) / 10, edges)[0][:-1])) == 1


def test_only_counts_and_a_sample_reach_the_host(monkeypatch, device):
    sizes, to_host = [], bins.to_host
    monkeypatch.setattr(bins, "to_host", lambda array: sizes.append(array.size) or to_host(array))
    table = gm.example_table(100_000)[["pressure", "region"]]
    gm.Imputations.from_long(stacked(table), device).plot("pressure", "region")
    assert max(sizes) <= 20_000


def test_a_wide_table_shows_a_few_columns_and_says_so():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 60))).add_prefix("c")
    imp = gm.Imputations.from_long(stacked(table), "cpu")
    assert len(imp.plot().axes) == 12
    assert any("30 columns with the most gaps, of 60" in text for text in texts(imp.plot_missing()))


def test_names_and_labels_are_not_mathtext():
    name, label = r"$\nothing{$", r"$\frac$"
    table = TABLE[["age", "bmi", "region"]].rename(columns={"bmi": name})
    table["region"] = table.region.cat.rename_categories({"east": label})
    imp = gm.impute(table, device="cpu", **QUICK)
    for figure in imp.plot(), imp.plot_missing(), imp.plot_convergence(), imp.plot("region", name):
        assert any(name in text for text in texts(figure))
    assert label in texts(imp.plot(name, "region"))


def test_a_long_form_shows_its_gaps_through_the_original_rows_in_any_order(imp, device):
    original = TABLE.assign(**{".imp": 0, ".id": np.arange(1, len(TABLE) + 1)})
    long = pd.concat([original, imp.long()]).sample(frac=1, random_state=0)
    ours, theirs = (counted(each, "smoker", "bmi") for each in (imp, gm.Imputations.from_long(long, device)))
    assert (ours.observed == theirs.observed).all() and (ours.imputed == theirs.imputed).all()


def test_a_long_form_without_them_shows_the_cells_that_differ(imp, device):
    read = gm.Imputations.from_long(imp.long(), device)
    differ = (imp.long().groupby(".id").smoker.nunique() > 1).sum()
    assert counted(read, "smoker").imputed[0].sum() == differ
    assert any("count as observed" in text for text in texts(read.plot("smoker")))
    with pytest.raises(InputError, match="no record of iterations"):
        read.plot_convergence()
    with pytest.raises(InputError, match="Add the incomplete table"):
        gm.Imputations.from_long(imp.long().iloc[: len(TABLE)], device).plot("bmi")


def test_what_cannot_be_drawn_is_named(imp):
    with pytest.raises(InputError, match="'weight', which is not a column"):
        imp.plot("weight")
    with pytest.raises(InputError, match="'age' was not filled"):
        imp.plot_convergence("age")
    with pytest.raises(InputError, match="one column"):
        imp.plot(["age", "bmi"], "visits")
    odd = gm.impute(TABLE[["age"]].assign(lists=[[1]] * len(TABLE), empty=np.nan), exclude=["lists", "empty"])
    for name, message in ("lists", "nested"), ("empty", "no values"), (None, "Name a column"):
        with pytest.raises(InputError, match=message):
            odd.plot(name)


def test_figures_leave_pyplot_and_its_settings_alone(imp, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)  # Importing it now raises.
    before = rcParams.copy()  # Reading the original's "backend" would import pyplot.
    imp.report(tmp_path / "page.html", columns="bmi")
    figure = imp.plot("bmi")
    assert figure.canvas.manager is None and figure._repr_png_()[1:4] == b"PNG"
    assert before == rcParams.copy()


def chains(random, m, maxit, columns, apart=0.0):
    """Chains that remember a fifth of their last step. Those of column 0 lie `apart`."""
    means = random.normal(size=(m, maxit, columns))
    for step in range(1, maxit):
        means[:, step] += 0.2 * means[:, step - 1]
    means[:, :, 0] += apart * np.arange(m)[:, None]
    return Trace(list(range(columns)), means, np.ones_like(means))


@pytest.mark.parametrize("shape", [(5, 4, 1), (5, 4, 12), (5, 4, 500), (2, 3, 5), (50, 4, 10), (5, 30, 10)])
def test_chains_that_agree_seldom_get_a_warning(shape):
    random = np.random.default_rng(0)
    assert np.mean([bool(disagreeing(chains(random, *shape), {})) for _ in range(300)]) < 0.08


def test_chains_far_apart_get_one_unless_the_method_keeps_them_apart():
    trace = chains(np.random.default_rng(0), 5, 4, 12, apart=3)
    assert "disagree on 0 (R-hat" in chain_warning(trace, {}) and "maxit=20" in chain_warning(trace, {})
    assert not chain_warning(trace, {"method": "mixgb-boot", "bootstrap": True})
