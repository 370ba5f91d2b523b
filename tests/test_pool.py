import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import gpumixgb as gm
from gpumixgb.device import choose

COLUMNS = "estimate std_error df p_value conf_low conf_high ubar b t riv lambda_ fmi mc_error"


def analyses(m=5, k=3, spread=0.5, seed=0):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(m, k, k + 3))
    return {
        "estimates": 1 + spread * rng.normal(size=(m, k)),
        "covariances": roots @ roots.transpose(0, 2, 1),
    }


@pytest.fixture(scope="module")
def tables():
    rng = np.random.default_rng(0)
    base = pd.DataFrame(
        {"x": rng.normal(size=80), "z": rng.normal(size=80), "event": rng.integers(2, size=80)}
    )
    base["y"] = np.exp(base.x + rng.normal(size=80))
    return [base.assign(x=base.x + rng.normal(0, 0.3, 80)) for _ in range(4)]


def test_a_worked_example():
    fit = gm.pool(estimates=[1, 2, 3], covariances=[1, 2, 3], dfcom=7, terms="mean")
    assert list(fit.table.columns) == COLUMNS.split()
    df = 1 / (0.4**2 / 2 + 1 / (0.6 * 7 * 8 / 10))
    t = stats.t(df, 2, math.sqrt(10 / 3))
    expected = [2, math.sqrt(10 / 3), df, 2 * t.cdf(0), *t.interval(0.95), 2, 1, 10 / 3, 2 / 3, 0.4]
    assert fit.table.loc["mean"].tolist() == pytest.approx(
        [*expected, 0.4 + 1.2 / (df + 3), math.sqrt(1 / 3)]
    )
    assert fit.conf_int(0.8).loc["mean"].tolist() == pytest.approx(t.interval(0.8))
    ratios = fit.exponentiated(0.8).loc["mean"]
    assert ratios.tolist() == pytest.approx([math.exp(2), *np.exp(t.interval(0.8)), 2 * t.cdf(0)])


@pytest.mark.parametrize(("dfcom", "df"), [(None, math.inf), (17, 15.3), (1, 0.5)])
def test_equal_estimates_add_no_variance(dfcom, df):
    fit = gm.pool(estimates=[0.1] * 7, covariances=[0.04] * 7, dfcom=dfcom)
    row, test = fit.table.loc[0], fit.test(0)
    assert (row.b, row.riv, row.lambda_, row.mc_error) == (0, 0, 0, 0)
    assert (row.df, test.df2) == pytest.approx((df, df))
    assert (row.p_value, test.p_value) == pytest.approx([2 * stats.t.sf(0.5, df)] * 2)
    assert row.conf_high == pytest.approx(0.1 + 0.2 * stats.t.ppf(0.975, df))


@given(
    st.integers(2, 12),
    st.integers(1, 4),
    st.sampled_from([0, 1e-9, 0.5, 30]),
    st.sampled_from([1, 3, 8, 50, 1e9, math.inf]),
    st.integers(0, 99),
)
def test_results_stay_in_range_and_ignore_units(m, k, spread, dfcom, seed):
    arrays, units = analyses(m, k, spread, seed), 1e6 ** np.arange(k)
    fit = gm.pool(**arrays, dfcom=dfcom)
    table, test = fit.table, fit.test(range(k))
    assert table.df.between(0, dfcom, "right").all() and 0 < test.df2 <= dfcom
    assert table.fmi.between(table.lambda_ - 1e-12, 1).all() and 0 <= test.p_value <= 1
    assert (table.conf_low < table.conf_high).all()
    estimates, covariances = arrays["estimates"] * units, arrays["covariances"] * np.outer(units, units)
    scaled = gm.pool(estimates=estimates[::-1], covariances=covariances[::-1], dfcom=dfcom)
    np.testing.assert_allclose(scaled.table.p_value, table.p_value, rtol=1e-7)
    assert scaled.test(range(k)).p_value == pytest.approx(test.p_value)


@pytest.mark.parametrize("dfcom", [None, 20])
def test_d1_of_one_term_is_its_t_test_when_m_is_small(dfcom):
    fit = gm.pool(**analyses(), dfcom=dfcom)
    assert (fit.test([1]).df2, fit.test([1]).p_value) == pytest.approx(
        fit.table.loc[1, ["df", "p_value"]].tolist()
    )


@pytest.mark.parametrize("m", [3, 10])
def test_d1_uses_whole_covariance_matrices(m):
    arrays = analyses(m, k=2)
    mean, inverse = arrays["estimates"].mean(axis=0), np.linalg.inv(arrays["covariances"].mean(axis=0))
    r, s = (1 + 1 / m) * np.trace(np.cov(arrays["estimates"].T) @ inverse) / 2, 2 * (m - 1)
    df2 = 4 + (s - 4) * (1 + (1 - 2 / s) / r) ** 2 if s > 4 else s * 1.5 * (1 + 1 / r) ** 2 / 2
    statistic = mean @ inverse @ mean / (2 * (1 + r))
    for dfcom in (None, 1e14):
        test = gm.pool(**arrays, dfcom=dfcom).test([0, 1, 0])
        assert (test.statistic, test.df1, test.df2) == pytest.approx((statistic, 2, df2))
        assert test.p_value == pytest.approx(stats.f.sf(statistic, 2, df2))


def test_arrays_may_be_on_the_device(device):
    arrays, xp = analyses(), choose(device).xp
    fit = gm.pool(
        estimates=xp.asarray(arrays["estimates"]), covariances=list(map(xp.asarray, arrays["covariances"]))
    )
    pd.testing.assert_frame_equal(fit.table, gm.pool(**arrays).table)


def test_fits_are_matched_by_name(tables):
    fits = [smf.ols("y ~ x + z", table).fit() for table in tables]
    mixed = gm.pool([*fits[:-1], smf.ols("y ~ z + x", tables[-1]).fit()])
    arrays = gm.pool(
        estimates=pd.DataFrame([fit.params for fit in fits]),
        covariances=[fit.cov_params().iloc[::-1, ::-1] for fit in fits],
        dfcom=77,
    )
    for other in (mixed, arrays):
        pd.testing.assert_frame_equal(other.table, gm.pool(fits).table)
        assert other.test(["x", "Intercept"]).statistic == pytest.approx(
            gm.pool(fits).test(["x", "Intercept"]).statistic
        )
    with pytest.raises(gm.ModelError, match=r"Fits 1 and 5 differ in the terms \['z'\]"):
        gm.pool([*fits, smf.ols("y ~ x", tables[0]).fit()])


def test_dfcom_is_inferred(tables):
    cox = gm.pool(sm.PHReg(t.y, t[["x", "z"]], t.event, ties="efron").fit() for t in tables)
    assert (cox.terms, cox.dfcom) == (["x", "z"], tables[0].event.sum() - 2)
    logistic = [smf.logit("event ~ x", table).fit(disp=0) for table in tables]
    assert (gm.pool(logistic).dfcom, gm.pool(logistic, dfcom=9).dfcom) == (78, 9)
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(80) % 10}}
    assert gm.pool([smf.ols("y ~ x", table).fit(**clustered) for table in tables]).dfcom == 9
    bare = gm.pool([SimpleNamespace(params=[i, 2], cov_params=lambda: np.eye(2)) for i in range(3)])
    assert (bare.terms, bare.dfcom) == ([0, 1], math.inf)


def test_r_squared_is_pooled_as_fishers_z_and_never_below_zero(tables):
    fits = [smf.ols("y ~ x", table).fit() for table in tables]
    z = np.arctanh(np.sqrt([fit.rsquared for fit in fits]))
    margin, pooled = 1.96 * math.sqrt(1 / 77 + 1.25 * z.var(ddof=1)), gm.pool(fits).r_squared()
    expected = np.tanh(z.mean() + np.array([0, -margin, margin])) ** 2
    assert (pooled.estimate, pooled.conf_low, pooled.conf_high) == pytest.approx(expected)
    weak = gm.pool([smf.ols("event ~ z", table).fit() for table in tables]).r_squared(adjusted=True)
    assert 0 == weak.conf_low <= weak.estimate < weak.conf_high


def test_failed_fits_are_refused(tables):
    with pytest.raises(gm.ModelError, match="collinear"), pytest.warns(Warning):
        gm.pool([smf.ols("y ~ x + I(2 * x)", table).fit() for table in tables])
    with pytest.raises(gm.ModelError, match="did not converge"), pytest.warns(Warning):
        gm.pool([smf.logit("event ~ x + I(1 * event * (x > 0))", t).fit(disp=0, maxiter=9) for t in tables])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either a list of fits"),
        ({"estimates": [1, 2]}, "either a list of fits"),
        ({"fits": [], "estimates": [1, 2], "covariances": [1, 1]}, "either a list of fits"),
        ({"fits": []}, "at least 2"),
        ({"fits": 3}, "must be a list"),
        ({"fits": "y ~ x"}, "Imputations.pool"),
        ({"estimates": [1], "covariances": [1]}, "at least 2"),
        ({"estimates": [[1, 2], [1]], "covariances": [1, 1]}, "same shape"),
        ({"estimates": np.ones((2, 2)), "covariances": np.ones((2, 2))}, "whole covariance matrices"),
        ({"estimates": [1, np.nan], "covariances": [1, 1]}, "imputation 2"),
        ({"estimates": [1, 2], "covariances": [1, -1]}, "positive variance"),
        ({"estimates": [1, 2], "covariances": [0, 0]}, "positive variance"),
        ({**analyses(), "dfcom": 0}, "dfcom must be"),
        ({**analyses(), "terms": ["a", "a", "b"]}, "3 distinct"),
    ],
)
def test_bad_input_is_explained(options, message):
    with pytest.raises(gm.InputError, match=message):
        gm.pool(**options)


def test_bad_questions_are_explained():
    fit = gm.pool(estimates=[[1, 2], [2, 3]], covariances=np.ones((2, 2, 2)), terms=["a", "b"])
    for ask, message in [
        (lambda: fit.test("c"), "no term 'c'"),
        (lambda: fit.test([]), "at least one"),
        (lambda: fit.test(["a", "b"]), "singular"),
        (lambda: fit.conf_int(95), "between 0 and 1"),
        (fit.r_squared, "only for linear"),
    ]:
        with pytest.raises(gm.InputError, match=message):
            ask()


def test_the_result_prints_its_terms_as_text():
    fit = gm.pool(**analyses(k=1), terms=["<b>dose</b>"])
    assert "5 imputations" in repr(fit) and "<b>dose</b>" in repr(fit)
    assert "&lt;b&gt;dose" in fit._repr_html_() and "<b>" not in fit._repr_html_()
