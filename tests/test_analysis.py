"""`analysis=`: imputing for a known model."""

import numpy as np
import pandas as pd
import pytest

import gpumixgb as gm
from bench.validity.known import STUDIES


def study_tables(name, n, seed=1):
    study, rng = STUDIES[name], np.random.default_rng(seed)
    table = study.draw(rng, n)
    return study, table, study.ampute(rng, table)


def errors_in_standard_errors(study, table, imp):
    pooled = imp.pool(*study.model).table
    full = pd.Series({term: estimate for term, (estimate, *_) in study.estimate(table).items()})
    return ((pooled.estimate - full) / pooled.std_error).abs()


@pytest.mark.parametrize("name", [name for name in STUDIES if name != "section3"])
def test_estimates_return_to_those_of_the_full_table(name, device):
    study, table, holes = study_tables(name, 2000)
    formula, family = study.model
    imp = gm.impute(holes, maxit=3, seed=1, device=device, analysis=formula, family=family)
    assert errors_in_standard_errors(study, table, imp).max() < 3
    for column in holes:
        assert imp[0][column].isin(holes[column].dropna()).all()
        assert imp[0][column][holes[column].notna()].equals(holes[column].dropna())


def test_squares_and_interactions_keep_their_strength(device):
    study, table, holes = study_tables("section3", 2000)
    full = pd.Series({term: estimate for term, (estimate, *_) in study.estimate(table).items()})

    def bias(**options):
        imp = gm.impute(holes, m=2, seed=1, device=device, **options)
        return (imp.pool(study.model[0]).table.estimate - full).abs().mean()

    assert bias(analysis=study.model[0], maxit=6) < 0.15 < bias(maxit=2, analysis=False)


def test_counts_and_transformed_columns_are_filled(device):
    rng = np.random.default_rng(0)
    x, g = rng.lognormal(0, 0.5, 1500), rng.choice(list("abc"), 1500)
    table = pd.DataFrame({"x": x, "g": g, "n": rng.poisson(np.exp(np.log(x) + 0.5 * (g == "b")))})
    holes = table.mask(rng.random(table.shape) < 0.2)
    model = {"analysis": "n ~ log(x) + g", "family": "poisson"}
    fit = gm.impute(holes, m=3, maxit=2, seed=1, device=device, **model).pool(*model.values())
    assert fit.table.estimate.to_numpy() == pytest.approx([0, 1, 0.5, 0], abs=0.2)


def test_the_result_does_not_depend_on_the_number_of_workers(device):
    _, _, holes = study_tables("linear-outcome-gaps", 300)
    options = {"m": 3, "maxit": 1, "seed": 2, "device": device, "analysis": "y ~ x * b"}
    one, four = (gm.impute(holes, xgb_params={"nthread": cores}, **options).long() for cores in (1, 4))
    assert one.equals(four)


def test_a_table_of_only_the_outcome_and_one_predictor(device):
    _, _, holes = study_tables("outside", 200)
    imp = gm.impute(holes[["y", "x"]], m=2, maxit=1, seed=1, device=device, analysis="y ~ .")
    assert imp[1].notna().all(axis=None)


def test_more_columns_than_rows(device):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(40, 60))).add_prefix("v")
    table.loc[:9, ["v1", "v30"]] = np.nan
    imp = gm.impute(table, m=2, maxit=1, seed=1, device=device, analysis="v0 ~ v1")
    assert imp[1].notna().all(axis=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"analysis": "y ~ nowhere"}, "nowhere"),
        ({"analysis": "y ~ x", "exclude": "x"}, "'x'.*excluded"),
        ({"analysis": "y ~ x", "columns": "y"}, "'x'.*`columns`"),
        ({"analysis": "y ~ log(x)"}, r"log\(x\)"),
        ({"analysis": "y ~ x", "family": "binomial"}, "0 or 1"),
        ({"analysis": "I(y - z1) ~ x"}, "'y' has gaps"),
        ({"analysis": "y ~ x", "method": "mixgb-boot"}, "default method"),
        ({"family": "binomial"}, "`analysis`"),
    ],
)
def test_a_bad_model_is_refused_before_training(options, message, monkeypatch):
    monkeypatch.setattr("xgboost.Booster.update", lambda *_: pytest.fail("trained"))
    with pytest.raises(gm.InputError, match=message):
        gm.impute(study_tables("linear-outcome-gaps", 100)[2], device="cpu", **options)


def test_a_poisson_model_of_overdispersed_counts_is_dropped(device):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 1500))
    table = pd.DataFrame({"x": x, "z": z, "n": rng.poisson(np.exp(1 + 0.4 * x) * rng.gamma(1, size=1500))})
    holes = table.assign(x=table.x.mask(rng.random(1500) < 0.3))
    imp = gm.impute(holes, m=1, seed=1, device=device, analysis="n ~ x + z", family="poisson")
    assert imp.settings["outcome_model"] is None
