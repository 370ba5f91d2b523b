from types import SimpleNamespace

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

from gpumixgb import ModelError
from gpumixgb.device import choose, to_host
from gpumixgb.models.cox import Cox, RiskSets, cumulative_hazard
from gpumixgb.models.fit import fit_model

FAMILIES = ["gaussian", "binomial", "poisson", "cox"]
PEERS = {"binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}


def study(family, n=300, seed=0):
    rng = np.random.default_rng(seed)
    x = np.c_[np.ones(n), rng.normal(size=(n, 2)), rng.random(n) < 0.3]
    eta = x @ [0.2, 0.7, -0.4, 0.5]
    outcome = {
        "gaussian": [eta + rng.normal(size=n)],
        "binomial": [1.0 * (rng.logistic(size=n) < eta)],
        "poisson": [1.0 * rng.poisson(np.exp(eta))],
        "cox": [np.ceil(8 * rng.exponential(np.exp(-eta))), 1.0 * (rng.random(n) < 0.7)],
    }[family]
    return SimpleNamespace(
        x=x[:, 1:] if family == "cox" else x,
        outcome=outcome,
        weights=rng.uniform(0.5, 2, n),
        offset=rng.normal(0, 0.3, n),
        cluster=rng.integers(25, size=n),
    )


def fit(family, x, outcome, device="cpu", **options):
    put = choose(device).xp.asarray
    arrays = {name: put(options.pop(name)) for name in ("weights", "offset", "cluster") if name in options}
    return fit_model(family, put(x), [put(part) for part in outcome], **arrays, **options)


def assert_same(ours, coef, covariance, tolerance=1e-6):
    np.testing.assert_allclose(ours.coef, coef, rtol=tolerance, atol=1e-9)
    np.testing.assert_allclose(ours.covariance, covariance, rtol=tolerance, atol=1e-9)


@pytest.mark.parametrize("columns", [slice(None), slice(1, None)])
def test_least_squares_equals_statsmodels(columns, device):
    s = study("gaussian")
    ours = fit("gaussian", s.x[:, columns], s.outcome, device, weights=s.weights)
    theirs = sm.WLS(s.outcome[0], s.x[:, columns], s.weights).fit()
    assert_same(ours, theirs.params, theirs.cov_params())
    assert (ours.dfcom, ours.residual_variance) == pytest.approx((theirs.df_resid, theirs.scale))
    assert ours.r_squared == pytest.approx((theirs.rsquared, theirs.rsquared_adj))


@pytest.mark.parametrize("family", PEERS)
def test_irls_equals_statsmodels(family, device):
    s = study(family)
    ours = fit(family, s.x, s.outcome, device, weights=s.weights, offset=s.offset)
    theirs = sm.GLM(s.outcome[0], s.x, PEERS[family], offset=s.offset, var_weights=s.weights).fit(tol=1e-13)
    assert_same(ours, theirs.params, theirs.cov_params())
    assert ours.dfcom == theirs.df_resid


def test_cox_equals_statsmodels_with_efron_ties(device):
    s = study("cox")
    ours = fit("cox", s.x, s.outcome, device, offset=s.offset)
    theirs = sm.PHReg(s.outcome[0], s.x, s.outcome[1], offset=s.offset, ties="efron").fit()
    assert_same(ours, theirs.params, theirs.cov_params())
    assert ours.dfcom == s.outcome[1].sum() - 3


@pytest.mark.parametrize("family", ["gaussian", *PEERS])
def test_sandwich_equals_statsmodels(family, device):
    s = study(family)
    model = sm.GLM(s.outcome[0], s.x, PEERS[family]) if family in PEERS else sm.OLS(s.outcome[0], s.x)
    theirs = model.fit(cov_type="cluster", cov_kwds={"groups": s.cluster})
    ours = fit(family, s.x, s.outcome, device, cluster=s.cluster)
    assert_same(ours, theirs.params, theirs.cov_params(), 1e-5)
    assert ours.dfcom == 24


@pytest.mark.parametrize("family", FAMILIES)
def test_weighted_sandwich_is_the_infinitesimal_jackknife(family, device):
    s = study(family, n=120)
    groups = s.cluster % 6
    if family == "cox":  # Efron's mean weight of a tie makes this exact only for distinct times.
        s.outcome[0] = s.outcome[0] + np.linspace(0, 0.5, 120)
    slopes = approx_fprime(
        np.ones(6), lambda scale: fit(family, s.x, s.outcome, weights=s.weights * scale[groups]).coef, 1e-6
    )
    correction = 6 / 5 * (1 if family == "cox" else 119 / 116)
    ours = fit(family, s.x, s.outcome, device, weights=s.weights, cluster=groups)
    np.testing.assert_allclose(ours.covariance, correction * slopes @ slopes.T, rtol=1e-3, atol=1e-7)


def test_weighted_cox_with_ties_follows_the_definition(device):
    s, xp, beta = study("cox", n=60), choose(device).xp, np.array([0.3, -0.2, 0.1])
    (time, event), risk = s.outcome, s.weights * np.exp(s.x @ beta)
    value, scores = 0.0, np.zeros_like(s.x)
    for moment in np.unique(time[event == 1]):
        tied = (time == moment) & (event == 1)
        value += s.weights[tied] @ s.x[tied] @ beta
        for gone in np.arange(tied.sum()) / tied.sum():
            share = risk * ((time >= moment) - gone * tied)
            value -= s.weights[tied].mean() * np.log(share.sum())
            surprise = s.weights * tied / tied.sum() - s.weights[tied].mean() * share / share.sum()
            scores += surprise[:, None] * (s.x - share @ s.x / share.sum())
    cox = Cox(
        xp.asarray(s.x), RiskSets(xp.asarray(time), xp.asarray(event)), xp.asarray(s.weights), xp.zeros(60)
    )
    found, gradient, _ = cox.derivatives(beta)
    assert found == pytest.approx(value)
    np.testing.assert_allclose(gradient, scores.sum(axis=0))
    np.testing.assert_allclose(to_host(cox.scores(beta).dense), scores, atol=1e-12)


def test_cumulative_hazard_follows_breslows_definition(device):
    s = study("cox", n=80)
    (time, event), eta = s.outcome, s.x[:, 0]
    steps = event / ((time >= time[:, None]) @ np.exp(eta))
    found = cumulative_hazard(*map(choose(device).xp.asarray, (time, event, eta)))
    np.testing.assert_allclose(to_host(found), (time <= time[:, None]) @ steps)


@pytest.mark.parametrize("family", FAMILIES)
def test_scale_and_offset_of_a_column_do_not_matter(family, device):
    s = study(family, n=5000)
    moved = s.x.copy()
    moved[:, -3] += 1e9
    moved[:, -2] *= 1e-12
    plain, ours, units = fit(family, s.x, s.outcome), fit(family, moved, s.outcome, device), [1, 1e-12, 1]
    np.testing.assert_allclose(ours.coef[-3:] * units, plain.coef[-3:], rtol=1e-5)
    np.testing.assert_allclose(
        ours.covariance[-3:, -3:] * np.outer(units, units), plain.covariance[-3:, -3:], rtol=1e-4, atol=1e-10
    )


@given(st.sampled_from(FAMILIES), st.integers(0, 1000), st.floats(-50, 50))
def test_row_order_start_and_weightless_rows_do_not_matter(family, seed, start):
    s = study(family, n=150, seed=seed)
    plain = fit(family, s.x[:120], [part[:120] for part in s.outcome])
    order = np.random.default_rng(seed).permutation(150)
    outcome, weights = [part[order] for part in s.outcome], 1.0 * (order < 120)
    ours = fit(family, s.x[order], outcome, weights=weights, start=np.full(s.x.shape[1], start))
    assert_same(ours, plain.coef, plain.covariance, 1e-4)
    assert ours.dfcom == plain.dfcom


@pytest.mark.parametrize("family", FAMILIES)
def test_two_runs_give_the_same_bits(family, device):
    s = study(family, n=30_000)
    first, second = (fit(family, s.x, s.outcome, device, cluster=s.cluster) for _ in range(2))
    assert np.array_equal(first.coef, second.coef) and np.array_equal(first.root, second.root)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda x: x[:, -2] - 2 * x[:, -3], "'extra' is collinear with 'a', 'b'"),
        (lambda x: (x[:, -2] + x[:, -3]).astype("float32"), "'extra' is collinear with 'a', 'b'"),
        (lambda x: 1 - x[:, -1], "'extra' is collinear with .*'c'"),
        (lambda x: np.full(len(x), 0.1), "'extra' is constant"),
        (lambda x: np.zeros(len(x)), "'extra' is constant"),
    ],
)
def test_collinear_terms_are_named_unless_a_ridge_is_given(family, extra, message, device):
    s = study(family)
    x = np.c_[s.x, extra(s.x)]
    with pytest.raises(ModelError, match=message):
        fit(family, x, s.outcome, device, terms=["Intercept", "a", "b", "c", "extra"][-x.shape[1] :])
    fitted = x @ fit(family, x, s.outcome, device, ridge=1e-4).coef - s.x @ fit(family, s.x, s.outcome).coef
    assert np.ptp(fitted) < 1e-3


@pytest.mark.parametrize("family", FAMILIES[1:])
@pytest.mark.parametrize("rows", [1, 20])
def test_a_level_without_events_is_separation(family, rows, device):
    s = study(family, n=2000)
    x = np.c_[s.x, np.isin(np.arange(2000), np.flatnonzero(s.outcome[-1] == 0)[:rows])]
    with pytest.raises(ModelError, match=rf"no finite estimate for 'column {x.shape[1] - 1}':.*separation"):
        fit(family, x, s.outcome, device)
    assert fit(family, x, s.outcome, device, ridge=0.01).coef[-1] < 0


@pytest.mark.parametrize("family", ["binomial", "cox"])
def test_complete_separation_is_refused(family, device):
    s = study(family)
    outcome = [np.exp(-s.x[:, -3]), s.outcome[1]] if family == "cox" else [1.0 * (s.x[:, -3] > 0.2)]
    with pytest.raises(ModelError, match="separation"):
        fit(family, s.x, outcome, device)


def test_strong_effects_and_rare_events_are_not_separation():
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(20_000), rng.normal(size=20_000)]
    for family, beta in [("binomial", [0, 60]), ("binomial", [-8, 1]), ("poisson", [3, 4])]:
        y = rng.logistic(size=len(x)) < x @ beta if family == "binomial" else rng.poisson(np.exp(x @ beta))
        ours = fit(family, x, [1.0 * y])
        assert (np.abs(ours.coef - beta) < 4 * np.sqrt(np.diag(ours.covariance))).all()


@pytest.mark.parametrize(
    ("family", "outcome", "message"),
    [
        ("gaussian", [[1, 2, np.nan, 4]], "must be finite"),
        ("gaussian", [[3, 5, 7, 9]], "exact function"),
        ("gaussian", [[2, 2, 2, 2]], "constant"),
        ("binomial", [[1, 2, 1, 2]], "0 or 1.*2 row.*such as 2"),
        ("binomial", [[1, 1, 1, 1]], "only events"),
        ("poisson", [[1, -1, 0, 2]], "negative"),
        ("poisson", [[1, 0.5, 0, 2]], "whole number"),
        ("cox", [[1, 2, 3, 4], [0, 0, 0, 0]], "no events"),
        ("cox", [[1, -9, 3, 4], [1, 1, 1, 0]], "negative"),
        ("cox", [[1, 2, 3, 4], [0, 1, 0, 0]], r"only 1 event"),
    ],
)
def test_bad_outcomes_are_explained(family, outcome, message, device):
    x = np.c_[np.ones(4), np.arange(4.0)][:, family == "cox" :]
    with pytest.raises(ModelError, match=message):
        fit(family, x, np.array(outcome, dtype=float), device)
