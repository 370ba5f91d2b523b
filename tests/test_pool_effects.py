"""Predictions, contrasts and margins beyond what R is asked for, and categories of many levels."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import special

import gpumixgb as gm
from gpumixgb.analysis.rules import interval

N = 1200


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(2)
    x, site = rng.normal(size=N), np.arange(N) % 36
    table = pd.DataFrame({"x": x, "p": rng.uniform(0.001, 3, N), "site": site, "region": site // 6})
    return table.assign(
        g=pd.Categorical(rng.choice(list("cab"), N), list("cabd")),
        flag=rng.random(N) < 0.5,
        y=x + x**2 + rng.normal(size=N),
        sick=1 * (rng.logistic(size=N) < x),
        grade=np.digitize(0.5 * x + rng.logistic(size=N), [-0.7, 0.7]),
        time=rng.exponential(np.exp(-x)),
        w=rng.uniform(1, 3, N),
        family=np.arange(N) // 5,
    )


def twice(table, device="cpu"):
    return gm.Imputations.from_long(pd.concat([table.assign(**{".imp": i}) for i in (1, 2)]), device)


@pytest.fixture(scope="module")
def imp(table, device):
    return twice(table, device)


def test_new_rows_are_coded_as_the_fit_was(imp, table):
    fit = imp.pool("y ~ center(x) * g + bs(p, df=4) + flag + C(region)")
    whole = fit.predict(table)
    assert whole.estimate.mean() == pytest.approx(table.y.mean())
    rows = table.iloc[[7, 3]].astype({"g": str, "flag": int, "region": float})
    pd.testing.assert_frame_equal(fit.predict(rows), whole.loc[[7, 3]])
    for other in (pa.Table.from_pandas(rows), rows.to_dict("list")):
        np.testing.assert_allclose(fit.predict(other), whole.loc[[7, 3]])
    np.testing.assert_allclose(fit.predict(rows.iloc[0].to_dict()), whole.loc[[7]])
    assert imp.pool("y ~ 1").predict(rows).estimate.tolist() == pytest.approx([table.y.mean()] * 2)


def test_natural_splines_go_on_as_straight_lines(imp):
    fit = imp.pool("y ~ cr(x, df=4, constraints='center')")
    for far in ([5, 6, 7], [-5, -6, -7]):
        assert np.diff(fit.predict({"x": far}).estimate, 2) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("family", ["binomial", "ordinal", "multinomial"])
def test_probabilities_and_their_intervals_stay_in_range(family, imp):
    fit = imp.pool(f"{'sick' if family == 'binomial' else 'grade'} ~ x", family)
    found = fit.predict({"x": [-5000, -9, 0, 9, 5000]})
    assert ((found.conf_low >= 0) & (found.conf_low <= found.estimate)).all()
    assert ((found.estimate <= found.conf_high) & (found.conf_high <= 1)).all()
    if family != "binomial":
        np.testing.assert_allclose(found.estimate.unstack("level").sum(axis=1), 1)


def test_margins_follow_every_term_of_a_column(imp, table):
    fit = imp.pool("y ~ x + I(x**2) + log(p) + flag * x + C(g, Treatment('b')) + I(region == 2)")
    b = fit.table.estimate
    slope = {"x": 1, "I(x ** 2)": 2 * table.x.mean(), "flag:x": table.flag.mean()}
    np.testing.assert_allclose(fit.margins("x"), fit.contrast(slope), rtol=1e-6)
    np.testing.assert_allclose(fit.margins("flag"), fit.contrast({"flag": 1, "flag:x": table.x.mean()}))
    assert fit.margins("p").estimate["p"] == pytest.approx(b["log(p)"] * (1 / table.p).mean())
    assert fit.margins("g").estimate.to_dict() == pytest.approx(
        {f"g[T.{level}]": b[f"C(g, Treatment('b'))[T.{level}]"] for level in "ca"}
    )
    with pytest.raises(gm.ModelError, match="jumps at some values of 'region'"):
        fit.margins("region")


def test_a_contrast_of_one_term_is_its_row(imp):
    fit = imp.pool("y ~ x + g")
    row = fit.contrast({"x": 1})
    pd.testing.assert_frame_equal(row, fit.table.loc[["x"], row.columns])
    assert fit.test({"x": -3}).p_value == pytest.approx(fit.test("x").p_value)
    assert fit.contrast({"x": -2, "g[T.a]": np.float64(1)}).index[0] == "- 2 * x + g[T.a]"


def test_survival_with_sandwich_errors_is_the_infinitesimal_jackknife(table, device):
    table, rows = (
        table[:150].assign(group=np.arange(150) % 5),
        {"x": [1, 0], "time": [0.4, 2], "flag": [0, 1]},
    )

    def predict(weights, device="cpu"):
        options = {"weights": weights.to_numpy(), "cluster": "group"}
        return twice(table, device).pool("Surv(time, sick) ~ x + strata(flag)", **options).predict(rows)

    moved = [
        [predict(table.w * (1 + step * (table.group == g))).estimate for g in range(5)]
        for step in (1e-3, -1e-3)
    ]
    slopes = np.subtract(*moved) / 2e-3
    np.testing.assert_allclose(
        predict(table.w, device).std_error ** 2, 5 / 4 * (slopes**2).sum(axis=0), rtol=1e-3
    )


def test_survival_is_certain_before_the_first_event(imp):
    assert imp.pool("Surv(time, sick) ~ x").predict({"x": 0, "time": 0}).iloc[0].tolist() == [1, 0, 1, 1]


def test_strata_whose_risks_differ_hugely_keep_their_accuracy(imp):
    plain = imp.pool("Surv(time, sick) ~ x + strata(region)").table
    shifted = imp.pool("Surv(time, sick) ~ I(x + 1e4 * region) + offset(6 * region) + strata(region)").table
    np.testing.assert_allclose(shifted.iloc[:, :2], plain.iloc[:, :2], rtol=1e-7)


def test_bad_requests_are_explained(imp):
    fit, cox = imp.pool("y ~ log(p) + g + C(region)"), imp.pool("Surv(time, sick) ~ x + strata(region)")
    row = {"p": 1, "g": "a", "region": 0, "x": 0, "time": 1}
    for ask, message in [
        (lambda: fit.predict({"p": 1}), r"lack the column\(s\) \['g', 'region'\]"),
        (lambda: fit.predict(row | {"g": "e"}), "level 'e'"),
        (lambda: fit.predict(row | {"g": "d"}), "'g' has.*not fitted to"),
        (lambda: fit.predict(row | {"g": None}), "'g' is missing"),
        (lambda: fit.predict(row | {"region": 9}), "'region' has.*not fitted to"),
        (lambda: fit.predict(row | {"p": -1}), r"'log\(p\)' is missing"),
        (lambda: fit.predict(row | {"p": "one"}), "must hold numbers"),
        (lambda: fit.predict(row, level=95), "between 0 and 1"),
        (lambda: fit.margins("x"), "one of the columns"),
        (lambda: fit.contrast({"x": 1}), "no term 'x'"),
        (lambda: fit.contrast({"log(p)": 0}), "not all zero"),
        (lambda: cox.margins("x"), "exponentiated"),
        (lambda: cox.predict(row | {"time": 1e9}), "followed beyond"),
        (lambda: cox.predict(row | {"region": 9}), "not fitted to"),
        (lambda: imp.pool("Surv(time, sick) ~ region + strata(site)"), "constant within each stratum"),
        (lambda: imp.pool("Surv(p, time, sick) ~ x"), "after its start"),
        (lambda: pickle.loads(pickle.dumps(fit)).predict(row), "pickled"),
    ]:
        with pytest.raises(gm.InputError, match=message):
            ask()


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("y ~ p + C(site, Treatment(7)) * x + g", "gaussian", {"robust": True}),
        ("y ~ 0 + C(site)", "gaussian", {}),
        ("y ~ C(site):g + poly(x, 2):C(site)", "gaussian", {"cluster": "family"}),
        ("sick ~ C(site) + x", "binomial", {"weights": "w", "cluster": "family", "strata": "flag"}),
        ("grade ~ C(site) + x", "poisson", {"subset": "p > 0.1"}),
        ("grade ~ C(site) + x", "ordinal", {"cluster": "family"}),
        ("grade ~ C(site) + x", "multinomial", {"weights": "w"}),
    ],
)
def test_a_large_category_gives_the_same_held_sparsely(formula, family, options, imp, table, monkeypatch):
    def results():
        fit = imp.pool(formula, family, **options)
        return fit.table.iloc[:, :2], fit.predict(table[:9]), fit.margins("x" if "x" in formula else "site")

    monkeypatch.setattr("gpumixgb.models.sandwich._MAX_TOTALS", 5000)
    sparse = results()
    monkeypatch.setattr("gpumixgb.models.design._DENSE_LEVELS", 1000)
    for ours, dense in zip(sparse, results(), strict=True):
        pd.testing.assert_frame_equal(ours, dense, rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ region + C(site)", "gaussian", r"'C\(site\)\[T.35\]' is collinear with .*'region'"),
        ("y ~ C(site):I(site != 3)", "gaussian", r"\[3\].* is constant"),
        ("I(sick == 1 and site != 4) ~ C(site)", "binomial", r"for 'C\(site\)\[T.4\]':.*separation"),
        ("I(grade * (site != 4)) ~ C(site)", "ordinal", r"for 'C\(site\)\[T.4\]':.*separation"),
        ("I(grade * (region != 4)) ~ C(region)", "multinomial", r"C\(region\)\[T.4\]':.*separation"),
        ("I(floor(clip(x, -1, 1))) ~ x", "ordinal", "separation"),
    ],
)
def test_what_has_no_estimate_is_named(formula, family, message, imp):
    with pytest.raises(gm.ModelError, match=message):
        imp.pool(formula, family)


@pytest.mark.parametrize("least", [0.5, 4, 1e6])
@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
def test_many_intervals_at_once_are_students(least, level):
    df = np.geomspace(least, 1e9, 900)
    expected = special.stdtrit(df, (1 + level) / 2)
    np.testing.assert_allclose(interval(0 * df, 1 + 0 * df, df, level)[1], expected, rtol=1e-7)
