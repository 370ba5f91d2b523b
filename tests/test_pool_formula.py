import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import gpumixgb as gm
from gpumixgb.device import choose

N = 240


@pytest.fixture(scope="module")
def tables():
    rng = np.random.default_rng(3)
    x, g = rng.normal(size=N), rng.choice(list("abc"), N)
    base = pd.DataFrame(
        {
            "x": x,
            "g": g,
            "y": x * (g == "b") + rng.normal(size=N),
            "sick": np.where(rng.logistic(size=N) < x, "yes", "no"),
            "visits": rng.poisson(np.exp(0.5 * x)),
            "years": np.ceil(5 * rng.exponential(np.exp(-0.5 * x))),
            "dead": rng.random(N) < 0.7,
            "w": rng.uniform(0.5, 2, N),
            "site": [f"site {i % 20}" for i in range(N)],
            "partial": np.where(g == "c", np.nan, rng.normal(size=N)),
        }
    )
    gap = rng.random((2, N)) < 0.2
    return [
        base.assign(
            x=x + gap[0] * rng.normal(size=N), g=np.where(gap[1] & (g != "c"), rng.choice(["a", "b"], N), g)
        )
        for _ in range(3)
    ]


def stacked(tables, device="cpu"):
    long = pd.concat([t.assign(**{".imp": i, ".id": np.arange(len(t)) + 1}) for i, t in enumerate(tables, 1)])
    return gm.Imputations.from_long(long.reset_index(drop=True), device=device)


@pytest.fixture(scope="module")
def imp(tables, device):
    return stacked(tables, device)


def assert_pools_like(ours, fits):
    theirs = gm.pool(fits)
    assert set(ours.terms) == set(theirs.terms) and ours.dfcom == theirs.dfcom
    pd.testing.assert_frame_equal(ours.table, theirs.table.loc[ours.terms], rtol=1e-5, atol=1e-9)
    return theirs


def test_linear_model(imp, tables):
    ours = imp.pool("y ~ x * g", weights="w", robust=False)
    theirs = assert_pools_like(ours, [smf.wls("y ~ x * g", t, weights=t.w).fit() for t in tables])
    assert vars(ours.test("x:g")) == pytest.approx(vars(theirs.test(["x:g[T.b]", "x:g[T.c]"])))
    assert vars(ours.r_squared(adjusted=True)) == pytest.approx(vars(theirs.r_squared(adjusted=True)))


@pytest.mark.parametrize("outcome", ["sick", "I(sick == 'yes')", "I(1 * (sick != 'no'))"])
def test_logistic_model(outcome, imp, tables):
    fits = [smf.logit("I(1 * (sick == 'yes')) ~ x + g", table).fit(disp=0) for table in tables]
    assert_pools_like(imp.pool(f"{outcome} ~ x + g", family="binomial"), fits)


def test_poisson_model_with_an_offset(imp, tables):
    fits = [smf.poisson("visits ~ x", table, exposure=table.years).fit(disp=0) for table in tables]
    assert_pools_like(imp.pool("visits ~ x + offset(log(years))", family="poisson"), fits)


def test_cox_model(imp, tables):
    dummies = [
        pd.DataFrame({"x": t.x, "g[T.b]": t.g == "b", "g[T.c]": t.g == "c"}, dtype=float) for t in tables
    ]
    fits = [sm.PHReg(tables[0].years, x, tables[0].dead, ties="efron").fit() for x in dummies]
    assert_pools_like(imp.pool("Surv(years, dead) ~ x + g"), fits)


def test_clusters_as_a_column_or_an_array(imp, tables, device):
    site, codes = tables[0].site, np.arange(N) % 20
    fits = [smf.ols("y ~ x", table).fit(cov_type="cluster", cov_kwds={"groups": codes}) for table in tables]
    for cluster in ("site", site, site.tolist(), site.astype("category"), choose(device).xp.asarray(codes)):
        assert_pools_like(imp.pool("y ~ x", cluster=cluster), fits)


def test_a_subset_is_taken_in_each_table_and_drops_its_levels_and_gaps(imp, tables):
    fits = [smf.ols("y ~ g + partial", table.query("g != 'c' and x > -1")).fit() for table in tables]
    assert_pools_like(imp.pool("y ~ g + partial", subset="g != 'c' and x > -1"), fits)


def test_a_subset_as_a_column_an_array_or_weights(imp, tables, device):
    dead, put = tables[0].dead, choose(device).xp.asarray
    fits = [smf.ols("y ~ x", table[dead]).fit() for table in tables]
    for option in ("subset", "weights"):
        for given in ("dead", dead, dead.tolist(), put(dead.to_numpy())):
            assert_pools_like(imp.pool("y ~ x", robust=False, **{option: given}), fits)


@pytest.mark.cudf
def test_options_may_be_cudf_series(tables):
    import cudf

    imp, columns = stacked(tables, "cuda"), {"subset": "dead", "weights": "w", "cluster": "site"}
    series = {option: cudf.from_pandas(tables[0][name]) for option, name in columns.items()}
    pd.testing.assert_frame_equal(imp.pool("y ~ x", **series).table, imp.pool("y ~ x", **columns).table)


def test_a_mean_of_a_complete_column_has_its_usual_error(imp, tables):
    row = imp.pool("y ~ 1").table.loc["Intercept"]
    assert (row.estimate, row.std_error, row.b) == pytest.approx((tables[0].y.mean(), tables[0].y.sem(), 0))


def test_the_dot_leaves_out_weights_and_clusters(tables):
    imp = stacked([table[["y", "x", "w", "site"]].rename(columns={"x": 7, "w": 8}) for table in tables])
    assert imp.pool("y ~ .", weights=8, cluster="site").terms == ["Intercept", "7"]


def test_the_formula_is_shown_as_text(imp):
    fit = imp.pool("y ~ I(x<w)")
    assert repr(fit).startswith("Linear model y ~ I(x<w), pooled over 3") and "x<w" not in fit._repr_html_()


def test_a_failure_in_one_table_names_it(tables):
    with pytest.raises(gm.ModelError, match=r"In imputation 2 of 2: The term 'g\[T.c\]' is constant"):
        stacked([tables[0], tables[1].replace({"g": {"c": "a"}})]).pool("y ~ g")
    with pytest.raises(gm.InputError, match="at least 2 imputations"):
        stacked(tables[:1]).pool("y ~ x")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ partial", {}, "'partial' still has"),
        ("y ~ log(visits)", {}, r"'log\(visits\)' is infinite"),
        ("y ~ x + I(2 * x)", {}, r"'I\(2 \* x\)' is collinear with 'x'"),
        ("sick ~ x + I(sick == 'no' and x > 0)", {"family": "binomial"}, "I.sick.*separation"),
        ("Surv(years, dead) ~ x", {"subset": "not dead"}, "no events"),
        ("Surv(years, dead) ~ x", {"family": "poisson"}, "leave family= out"),
        ("y ~ x", {"subset": "x > 99"}, "No row is left"),
        ("y ~ x", {"subset": "x"}, "not true or false"),
        ("y ~ x", {"subset": "g = 'a'"}, "Cannot read"),
        ("y ~ x", {"subset": "partial > 0"}, "subset= is missing"),
        ("y ~ x", {"subset": np.arange(N)}, "True or False"),
        ("y ~ x", {"weights": "y"}, "negative"),
        ("y ~ x", {"weights": "partial"}, "weights= is missing"),
        ("y ~ x", {"weights": "g"}, "holds levels"),
        ("y ~ x", {"weights": 2.5}, "column's name"),
        ("y ~ x", {"weights": np.ones(3)}, "each of the 240 rows"),
        ("y ~ x", {"cluster": "town"}, "must name a column"),
        ("y ~ x", {"cluster": np.ones(N)}, "two clusters"),
        ("y ~ x", {"cluster": [None] + ["a"] * (N - 1)}, "cluster= is missing"),
    ],
)
def test_what_cannot_be_fitted_is_explained(formula, options, message, imp):
    with pytest.raises(gm.InputError, match=message):
        imp.pool(formula, **options)
