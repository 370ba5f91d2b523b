"""`analysis=` with ordinal and multinomial outcomes, and with Cox strata and start times."""

import numpy as np
import pandas as pd
import pytest

import gpumixgb as gm


def draw(n=1500):
    rng = np.random.default_rng(0)
    x, b, site = rng.normal(size=n), rng.integers(2, size=n), rng.choice(list("uvw"), n)
    eta = 0.3 * x + 0.5 * b + 1.2 * x * b
    grade = np.digitize(eta + rng.logistic(size=n), [-1, 0.5, 2])
    choice = np.argmax(np.c_[0 * eta, eta, -eta] + rng.gumbel(size=(n, 3)), axis=1)
    start = rng.uniform(0, 2, n)
    wait, end = rng.exponential(np.exp(-eta) * np.where(site == "u", 10, 0.5)), rng.exponential(5, n)
    table = pd.DataFrame({"x": x, "b": b, "site": site, "start": start, "dead": wait < end})
    return table.assign(
        grade=pd.Categorical.from_codes(grade, ["none", "mild", "bad", "awful"], ordered=True),
        choice=np.array(["bus", "car", "foot"])[choice],
        time=np.minimum(wait, end),
        stop=start + np.minimum(wait, end),
    )


@pytest.mark.parametrize(
    ("formula", "family", "columns"),
    [
        ("grade ~ x * b", "ordinal", ["grade"]),
        ("choice ~ x * b", "multinomial", ["choice"]),
        ("Surv(time, dead) ~ x * b + strata(site)", "gaussian", ["dead", "time", "site"]),
        ("Surv(start, stop, dead) ~ x * b + strata(site)", "gaussian", ["dead", "start", "stop", "site"]),
    ],
)
def test_an_interaction_keeps_its_strength(formula, family, columns, device):
    table, rng = draw()[["x", "b", *columns]], np.random.default_rng(1)
    holes = table.assign(x=table.x.mask(rng.random(len(table)) < 0.5))
    holes[columns[0]] = table[columns[0]].mask(rng.random(len(table)) < 0.1)
    imp = gm.impute(holes, m=3, maxit=2, seed=1, device=device, analysis=formula, family=family)
    full = gm.Imputations.from_long(pd.concat([table.assign(**{".imp": i}) for i in (1, 2)]), "cpu")
    ours, theirs = imp.pool(formula, family).table, full.pool(formula, family).table
    assert ((ours.estimate - theirs.estimate).abs() < 3 * ours.std_error).all()
    products = [term for term in ours.index if term.endswith("x:b")]
    assert (ours.estimate[products] / theirs.estimate[products]).mean() > 0.8


@pytest.mark.parametrize("name", ["site", "start", "stop"])
def test_strata_and_intervals_must_be_complete(name):
    table = draw(200)
    table[name] = table[name].mask(table.index < 9)
    with pytest.raises(gm.InputError, match=f"'{name}' has gaps"):
        gm.impute(table, analysis="Surv(start, stop, dead) ~ x + strata(site)", device="cpu")
