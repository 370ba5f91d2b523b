"""`pool` and `describe` over blocks give what the same completed tables give in memory."""

from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from tables import quick

import gpumixgb as gm

ROWS = 3000


def survey():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=ROWS), rng.normal(size=(4, ROWS))
    table = pd.DataFrame(
        {
            "id": 2**55 + np.arange(ROWS) % 600,
            "x": x,
            "far": 1e9 + noise[3],
            "site": np.where(np.arange(ROWS) < 3, "rare", rng.choice(list("abcdefg"), ROWS)),
            "w": rng.integers(0, 4, ROWS) * 1.5,
            "y": x + noise[0],
            "sick": (x + noise[1] > 0.5).astype(float),
            "calls": rng.poisson(np.exp(2 + x / 2)).astype(float),
            "grade": pd.cut(x + noise[2], [-9, -1, 1, 9], labels=["low", "mid", "high"]),
        }
    )
    gaps = {name: table[name].mask(rng.random(ROWS) < 0.2) for name in ("y", "sick", "calls", "grade")}
    return table.assign(**gaps)


@cache
def both(device="cpu"):
    imp = quick(dd.from_pandas(survey(), npartitions=2), device, block_rows=1100, cluster="id", time=None)
    return imp, gm.Imputations.from_long(imp.long().compute(), "cpu")


def assert_same_fit(formula, device="cpu", **options):
    fit, expected = (imp.pool(formula, **options) for imp in both(device))
    pd.testing.assert_frame_equal(fit.table, expected.table, rtol=2e-6, atol=1e-9)
    assert fit.notes[: len(expected.notes)] == expected.notes and fit.dfcom == expected.dfcom
    return fit, expected


pytestmark = pytest.mark.filterwarnings("ignore:The rows are clustered")


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * sick + site", {}),
        ("y ~ 0 + x + offset(calls)", {"weights": "w", "robust": False}),
        ("x ~ C(floor(w / 2)) + poly(calls, 2, raw=True)", {"robust": True}),
        ("y ~ x + site", {"subset": "site == 'rare' or (site == 'a' and sick == 1)"}),
        ("sick ~ x + grade", {"family": "binomial", "weights": "w"}),
        ("I(y > 1) ~ x", {"family": "binomial", "cluster": "site", "weights": "w", "subset": "site != 'b'"}),
        ("calls ~ y + offset(log(w + 1))", {"family": "poisson"}),
        ("grade ~ x + y", {"family": "ordinal", "cluster": "id"}),
        ("grade ~ x", {"family": "multinomial"}),
    ],
)
def test_a_fit_is_that_of_the_whole_table(formula, options):
    assert_same_fit(formula, **options)


def test_clusters_are_not_cut_where_a_block_is(device, monkeypatch):
    monkeypatch.setattr("gpumixgb.blocks.sums.row_chunks", lambda _, n, k: [slice(0, 300), slice(300, n)])
    assert_same_fit("sick ~ y + grade", device, family="binomial", cluster="id", weights="w", subset="x > -1")


def test_r_squared_and_predictions_follow():
    fit, expected = assert_same_fit("y ~ x + grade")
    assert vars(fit.r_squared()) == pytest.approx(vars(expected.r_squared()))
    rows = {"x": [0, 1], "grade": ["low", "high"]}
    pd.testing.assert_frame_equal(fit.predict(rows), expected.predict(rows))
    assert "clustered by 'id'" in fit.notes[-1]
    with pytest.raises(gm.InputError, match="`margins` is not available"):
        fit.margins("x")


def test_a_column_far_from_zero_costs_no_accuracy():
    fit, expected = (imp.pool("y ~ far + x").table.iloc[1:, :2] for imp in both())
    pd.testing.assert_frame_equal(fit, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Surv(calls, sick) ~ x", {}, "A Cox model"),
        ("y ~ x", {"strata": "site"}, "`strata` is not available"),
        ("y ~ center(x)", {}, r"uses center\(\)"),
        ("y ~ x", {"weights": np.ones(ROWS)}, "array in `weights`"),
        ("y ~ x", {"subset": "x > 99"}, "No row is left"),
        ("y ~ x + I(2 * x)", {}, "collinear with 'x'"),
        ("y ~ x + I(0 * x + 1)", {}, "is constant"),
        ("y ~ I(2 * y)", {}, "exact function"),
        ("y ~ xx", {}, "no column 'xx'"),
        ("y ~ log(x)", {}, "infinite or undefined"),
        ("calls ~ x", {"family": "binomial"}, "must be 0 or 1"),
        ("I(x > 0) ~ x", {"family": "binomial"}, "separation"),
    ],
)
def test_a_model_that_cannot_be_fitted_is_refused(formula, options, message):
    with pytest.raises(gm.InputError, match=message):
        both()[0].pool(formula, **options)


@pytest.mark.parametrize(
    "options",
    [{}, {"by": "sick", "weights": "w"}, {"by": "site", "cluster": None, "columns": ["y", "grade"]}],
    ids=str,
)
def test_a_table_one_is_that_of_the_whole_table(device, options):
    imp, in_memory = both(device)
    table = imp.describe(**options)
    expected = in_memory.describe(**{"cluster": "id"} | options)
    pd.testing.assert_frame_equal(pd.DataFrame(table), pd.DataFrame(expected), rtol=1e-6, atol=2e-3)
    exact = table.statistic != "median"
    pd.testing.assert_frame_equal(pd.DataFrame(table[exact]), pd.DataFrame(expected[exact]), rtol=1e-8)
    assert str(table).splitlines()[0] == str(expected).splitlines()[0]
    with pytest.raises(gm.InputError, match="different blocks"):
        imp.describe(cluster="site")


def test_a_median_is_found_where_the_blocks_differ():
    rng, group = np.random.default_rng(0), np.arange(60_000) // 3000
    table = pd.DataFrame({"group": group, "x": rng.lognormal(group / 4, 1)})
    imp = gm.impute(
        dd.from_pandas(table, npartitions=2), m=2, seed=1, by="group", cluster=None, block_rows=20_000
    )
    found, expected = (
        each.describe(columns="x").iloc[2] for each in (imp, gm.impute(table, m=2, cluster=None))
    )
    width = expected.conf_high - expected.conf_low
    for figure in "estimate", "conf_low", "conf_high":
        assert found[figure] == pytest.approx(expected[figure], abs=0.02 * width)
