"""Outcome models: found from the data, judged on hidden cells, and used with the other options."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from typer.testing import CliRunner

import gpumixgb as gm
from bench.validity.holdout import STUDIES as HOLDOUT
from bench.validity.known import STUDIES as KNOWN
from gpumixgb.cli import app
from gpumixgb.methods.noise import Noise

MODEL = "y ~ x * z"


def product_tables(n=2000, seed=0, noise=None):
    """y is nearly x times z, and both go missing more often where y is large."""
    rng = np.random.default_rng(seed)
    w = rng.normal(size=n)
    x, z = 0.5 * w + rng.normal(size=(2, n))
    errors = 0.6 * rng.normal(size=n) if noise is None else noise(rng, w)
    table = pd.DataFrame({"y": x + 2 * x * z + errors, "x": x, "z": z, "w": w})
    chance = expit(0.2 * table.y.clip(-4, 4) - 0.8)
    return table, table.assign(**{name: table[name].mask(rng.random(n) < chance) for name in ("x", "z")})


def slope(imp, formula=MODEL, term="x:z", **options):
    return imp.pool(formula, **options).table.estimate[term]


def test_the_default_finds_products_that_nearly_determine_a_column(device):
    _, holes = product_tables()
    found, off = (gm.impute(holes, m=2, seed=1, device=device, analysis=each) for each in (None, False))
    assert found.settings["outcome_model"].startswith("y ~") and "x:z" in found.settings["outcome_model"]
    assert (found.settings["analysis"], off.settings["outcome_model"]) == (None, None)
    assert abs(slope(found) - 2) < 0.05 < abs(slope(off) - 2)


def test_a_found_formula_quotes_odd_names():
    _, holes = product_tables(1000)
    imp = gm.impute(holes.set_axis(["the y", "class", 0, "w"], axis=1), m=1, seed=1, device="cpu")
    assert imp.settings["outcome_model"].startswith("`the y` ~")
    assert "`class`:`0`" in imp.settings["outcome_model"]
    assert imp[0].notna().all(axis=None)


@pytest.mark.parametrize("noise", [3.0, 0.0], ids=["weak products", "an identity"])
def test_other_tables_get_what_they_would_with_no_search(noise):
    _, holes = product_tables(1000, noise=lambda rng, w: 1.5 * noise * rng.normal(size=len(w)))
    imp, off = (gm.impute(holes, m=1, seed=1, device="cpu", analysis=each) for each in (None, False))
    assert imp.settings["outcome_model"] is None and imp[0].equals(off[0])


def test_a_named_model_that_is_wrong_gives_way_to_the_default(device):
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    table = pd.DataFrame({"y": np.tanh(3 * x) + 0.2 * rng.normal(size=3000), "x": x})
    holes = table.assign(x=table.x.mask(rng.random(3000) < 0.3))
    named, default = (gm.impute(holes, m=2, seed=1, device=device, analysis=each) for each in ("y ~ x", None))
    assert (named.settings["analysis"], named.settings["outcome_model"]) == ("y ~ x", None)
    assert named.long().equals(default.long())


def test_skewed_and_uneven_noise_is_modelled(device):
    def noise(rng, w):
        return 0.5 * np.exp(0.5 * w) * (rng.exponential(size=len(w)) - 1)

    _, holes = product_tables(3000, noise=noise)
    imp = gm.impute(holes, m=1, seed=1, device=device, analysis=MODEL)
    assert imp.settings["outcome_model"] == MODEL
    done = imp[0][holes.isna().any(axis=1)]
    residuals = done.y - done.x - 2 * done.x * done.z
    assert residuals[done.w > 0.5].std() > 1.8 * residuals[done.w < -0.5].std()
    assert (residuals / np.exp(0.5 * done.w)).skew() > 0.8


def test_noise_is_plain_only_where_the_residuals_are():
    rng = np.random.default_rng(0)
    x, errors = np.column_stack([np.ones(20_000), rng.normal(size=20_000)]), rng.normal(size=20_000)
    assert Noise.fit(x, errors, 1.0).is_plain
    uneven = Noise.fit(x, errors * np.exp(0.4 * x[:, 1]), 1.0)
    assert uneven.spread[1] == pytest.approx(0.4, abs=0.03) and uneven.log_density is None
    drawn = Noise.fit(x, rng.exponential(size=20_000) - 1, 1.0).residuals(rng.random(20_000), None)
    assert np.quantile(drawn, [0.1, 0.5, 0.9]) == pytest.approx(-np.log([0.9, 0.5, 0.1]) - 1, abs=0.08)


def test_a_time_and_an_event_are_found_in_a_large_table(device):
    study, rng = HOLDOUT["waves"], np.random.default_rng(0)
    holes = study.ampute(rng, study.draw(rng, 30_000))
    holes = holes.assign(y=np.where(holes.y == 1, "dead", "living"))
    options = {"m": 1, "maxit": 1, "seed": 1, "device": device}
    assert gm.impute(holes, **options).settings["outcome_model"] == "Surv(time, y == 'dead') ~ x + w"
    # With its times shuffled, the pair is a two-valued outcome and an unrelated amount.
    shuffled = holes.assign(time=rng.permutation(holes.time))
    assert gm.impute(shuffled, **options).settings["outcome_model"] is None


def test_each_group_has_its_own_coefficients(device):
    table, holes = product_tables()
    sign = np.where(np.arange(len(table)) % 2, 1, -1)
    imp = gm.impute(
        holes.assign(y=sign * table.y, g=sign), m=2, seed=1, device=device, by="g", analysis=MODEL
    )
    assert [slope(imp, subset=f"g == {g}") for g in (1, -1)] == pytest.approx([2, -2], abs=0.1)


@pytest.mark.parametrize("is_observed", [True, False])
def test_a_derived_column_follows_each_candidate(is_observed, device):
    _, holes = product_tables()
    holes["xz"] = holes.x * holes.z if is_observed else np.nan
    imp = gm.impute(holes, m=2, seed=1, device=device, derived={"xz": "x * z"}, analysis="y ~ x + xz")
    assert imp.settings["outcome_model"] == "y ~ x + xz"
    assert slope(imp, "y ~ x + xz", "xz") == pytest.approx(2, abs=0.06)
    np.testing.assert_allclose(imp[1].xz, imp[1].x * imp[1].z)


@pytest.mark.parametrize("name", ["x", "y", "w"])
def test_delta_is_added_once(name):
    table, _ = product_tables(1000)
    gaps = np.random.default_rng(1).random(1000) < 0.4
    holes = table.assign(**{name: table[name].mask(gaps)})
    imputer = gm.Imputer(m=2, seed=1, device="cpu", analysis=MODEL, delta={name: 3})
    for imp in imputer.fit_impute(holes), imputer.impute(holes):
        assert imp.settings["outcome_model"] == MODEL
        assert (imp[1][name] - table[name])[gaps].mean() == pytest.approx(3, abs=0.25)


@pytest.mark.parametrize("analysis", [None, "y ~ bs(x, df=4) * z + g"])
def test_new_rows_are_drawn_for_the_model_after_saving(analysis, device, tmp_path):
    (_, holes), (_, new) = product_tables(), product_tables(seed=1)
    holes["g"] = new["g"] = pd.cut(np.arange(len(new)) % 3, 3)
    new.loc[:99, "y"] = np.nan
    imputer = gm.Imputer(m=2, seed=1, device=device, analysis=analysis).fit(holes)
    imputer.save(tmp_path / "model")
    imp = gm.load(tmp_path / "model", device=device).impute(new)
    assert imp.settings["outcome_model"] and imp.long().equals(imputer.impute(new).long())
    assert slope(imp) == pytest.approx(2, abs=0.08)
    assert imputer.transform(new[50:150]).equals(imp[0][50:150])


@pytest.mark.parametrize("formula", ["Surv(time, y) ~ x * w", "Surv(time, y) ~ x + strata(site)"])
def test_a_saved_cox_model_fills_every_column(formula, tmp_path):
    study, rng = HOLDOUT["waves"], np.random.default_rng(0)
    table = study.draw(rng, 400)[["x", "w", "time", "y"]].assign(site=np.arange(400) % 2)
    gm.Imputer(m=1, seed=1, device="cpu", analysis=formula).fit(table).save(tmp_path / "model")
    done = gm.load(tmp_path / "model").transform(table.mask(rng.random(table.shape) < 0.2))
    assert done.notna().all(axis=None) and set(done.y) == {0, 1}


def test_a_found_model_holds_for_further_iterations_and_after_a_resume(tmp_path):
    _, holes = product_tables(1000)
    options = {"m": 2, "seed": 1, "device": "cpu", "checkpoint": tmp_path}
    first = gm.impute(holes, **options)
    (tmp_path / "part0-chain1.npz").unlink()
    again = gm.impute(holes, **options)
    assert first.settings["outcome_model"] and again.long().equals(first.long())
    assert again.iterate(1).settings["outcome_model"] == first.settings["outcome_model"]


def test_workers_take_the_same_model():
    distributed = pytest.importorskip("distributed")
    _, holes = product_tables(1000)
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        there, here = (gm.impute(holes, m=2, seed=1, device="cpu", client=each) for each in (client, None))
    assert there.settings["outcome_model"] and there.long().equals(here.long())


def test_analysis_is_a_formula_or_false():
    with pytest.raises(gm.InputError, match="False or None, not True"):
        gm.impute(product_tables(50)[1], analysis=True)


def test_a_group_that_cannot_be_fitted_is_drawn_by_the_default():
    _, holes = product_tables(600)
    holes = holes.assign(g=np.arange(600) < 100, y=holes.y.mask(np.arange(600) < 100, 0.0))
    imp = gm.impute(holes, m=1, seed=1, device="cpu", by="g", analysis=MODEL)
    assert imp.settings["outcome_model"] == MODEL and imp[0].notna().all(axis=None)


def test_a_found_cox_model_has_the_products_and_needs_proportional_hazards():
    study, rng = KNOWN["cox-interaction"], np.random.default_rng(1)
    table, options = study.draw(rng, 30_000), {"m": 1, "maxit": 1, "seed": 1, "device": "cpu"}
    assert "x:b" in gm.impute(study.ampute(rng, table), **options).settings["outcome_model"]
    event, censored = rng.weibull(np.exp(0.4 * table.x)) * np.exp(-0.4 * table.x), rng.uniform(0, 3, 30_000)
    table = table.assign(time=np.minimum(event, censored), y=(event < censored).astype(float))
    assert gm.impute(study.ampute(rng, table), **options).settings["outcome_model"] is None


def test_a_cox_model_is_found_by_its_names_or_by_many_rows():
    study, rng, options = HOLDOUT["waves"], np.random.default_rng(0), {"m": 1, "maxit": 1, "seed": 1}
    named = study.ampute(rng, study.draw(rng, 12_000))
    unnamed = named.rename(columns={"time": "a"})
    models = [gm.impute(each, **options).settings["outcome_model"] for each in (named[:4000], unnamed)]
    assert models[0].startswith("Surv(time, y)") and models[1].startswith("Surv(a, y)")
    assert gm.impute(unnamed[:4000], **options).settings["outcome_model"] is None


@pytest.mark.parametrize("name", ["wage", "years"])
def test_a_number_and_a_sex_are_not_taken_for_a_survival_outcome(name):
    """Each passes as a Cox model in the incomplete column. One does not count from zero."""
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 12_000))
    first, second = rng.exponential(np.exp(-0.5 * x - z)), rng.exponential(np.exp(-z))
    number = np.minimum(first, second) + 20 * (name == "years")
    table = pd.DataFrame(
        {name: number, "sex": first < second, "z": z, "x": np.where(rng.random(12_000) < 0.3, np.nan, x)}
    )
    assert gm.impute(table, m=1, maxit=1, seed=1, device="cpu").settings["outcome_model"] is None


def test_the_command_turns_the_search_off(tmp_path):
    product_tables(1000)[1].to_csv(tmp_path / "in.csv", index=False)
    for name, options in ("on", []), ("off", ["--analysis", "none"]):
        result = CliRunner().invoke(
            app, ["impute", f"{tmp_path}/in.csv", "-o", f"{tmp_path}/{name}.csv", "-m", "1", *options]
        )
        assert result.exit_code == 0 and ("x:z" in result.output) == (name == "on")
