"""The default method on tables that call for one of its parts."""

import numpy as np
import pandas as pd
import pytest
from tables import drawn, mixed

import gpumixgb as gm
from gpumixgb.engine.trace import Trace
from gpumixgb.table.column import Kind
from gpumixgb.table.matrix import Feature


def with_gaps(table, columns, share=0.3):
    gaps = np.random.default_rng(9).random(len(table)) < share
    return table.assign(**{name: table[name].mask(gaps) for name in columns}), gaps


def nrmse(imp, holes, table, name):
    return (
        np.sqrt(np.mean((drawn(imp, holes, name) - table[name][holes[name].isna()].to_numpy()) ** 2))
        / table[name].std()
    )


def test_sharp_waves_are_followed(device):
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, 4000))
    table = pd.DataFrame(
        {"a": a, "b": b, "c": c, "x": 2 * np.sin(3 * a) + 2 * (b > 0) * np.cos(2 * c) + 0.1 * noise}
    )
    holes, _ = with_gaps(table, "x")
    assert nrmse(gm.impute(holes, m=2, seed=1, device=device), holes, table, "x") < 0.18


@pytest.mark.parametrize(
    "options", [{"pmm_type": 0}, {"pmm_type": 1}, {"pmm_type": 3}, {"bootstrap": False}], ids=str
)
def test_every_variant_has_the_right_spread_on_curved_data(device, options):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 4000))
    mean = 2 * np.sign(a * b) + np.sin(3 * a)
    holes, gaps = with_gaps(pd.DataFrame({"a": a, "b": b, "x": mean + noise}), "x")
    fills = drawn(gm.impute(holes, m=2, seed=1, device=device, **options), holes, "x")
    assert fills.std() == pytest.approx((mean + noise).std(), rel=0.05)
    assert (fills - mean[gaps]).std() == pytest.approx(1.1, abs=0.2)


@pytest.mark.parametrize("options", [{"pmm_k": 3}, {"pmm_link": "logit"}], ids=str)
def test_an_option_of_matching_is_refused_without_matching(options):
    with pytest.raises(gm.InputError, match=f"`{next(iter(options))}` is for matching"):
        gm.impute(mixed(), pmm_type=None, **options)


def test_a_spread_that_follows_another_column_is_kept(device):
    a, z, noise = np.random.default_rng(0).normal(size=(3, 8000))
    holes, gaps = with_gaps(pd.DataFrame({"a": a, "z": z, "x": a + 0.5 * np.exp(0.5 * z) * noise}), "x")
    residuals = drawn(gm.impute(holes, m=2, seed=1, device=device), holes, "x") - a[gaps]
    slope = np.polyfit(z[gaps], np.log(np.abs(residuals)).mean(axis=0), 1)[0]
    assert slope == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize(("rounded", "least"), [(True, 0.99), (False, 0.7)])
def test_three_hundred_levels_that_four_numbers_fix_are_found(device, rounded, least, tmp_path):
    rng, shape = np.random.default_rng(0), (5, 5, 4, 3)
    numbers = rng.random((15_000, 4)) * shape
    levels = rng.permutation(300)[np.ravel_multi_index(numbers.astype(int).T, shape)]
    table = pd.DataFrame(np.floor(numbers) if rounded else numbers, columns=list("abcd"))
    holes, gaps = with_gaps(table.assign(g=pd.Categorical(levels)), "g", 0.2)
    imputer = gm.Imputer(m=1, seed=1, device=device, columns="g")
    assert (drawn(imputer.fit_impute(holes), holes, "g") == levels[gaps]).mean() > least
    imputer.save(tmp_path / "model")
    assert (gm.load(tmp_path / "model", device).transform(holes).g == levels)[gaps].mean() > least


def test_a_score_that_nearly_tells_levels_apart_does_not_stand_in_for_the_discriminant():
    rng, shape = np.random.default_rng(0), (5, 5, 4, 3)
    numbers = np.floor(rng.random((20_000, 4)) * shape)
    levels = rng.permutation(300)[np.ravel_multi_index(numbers.astype(int).T, shape)]
    holes, gaps = with_gaps(pd.DataFrame(numbers).assign(g=pd.Categorical(levels)), "g", 0.2)
    assert (drawn(gm.impute(holes, m=1, seed=1, device="cpu"), holes, "g") == levels[gaps]).mean() > 0.99


def test_a_predictor_with_many_levels_is_used(device):
    rng = np.random.default_rng(0)
    levels, z = rng.integers(200, size=6000), rng.normal(size=6000)
    effects = rng.normal(size=200)[levels]
    table = pd.DataFrame(
        {"g": pd.Categorical(levels), "z": z + effects, "x": effects + 0.2 * rng.normal(size=6000)}
    )
    holes, _ = with_gaps(table, "x")
    assert (
        nrmse(gm.impute(holes, m=2, seed=1, device=device, predictors=["g", "z"]), holes, table, "x") < 0.35
    )


def test_a_few_useful_columns_are_found_among_many(device):
    values = np.random.default_rng(0).normal(size=(600, 400))
    table = (
        pd.DataFrame(values)
        .add_prefix("v")
        .assign(x=values[:, [5, 77, 300]].sum(axis=1) + 0.3 * values[::-1, 0])
    )
    holes, _ = with_gaps(table, "x")
    assert nrmse(gm.impute(holes, m=2, seed=1, device=device), holes, table, "x") < 0.3


def near_copies(rows=3000):
    z, x, noise = np.random.default_rng(0).normal(size=(3, rows))
    return pd.DataFrame({"z": z, "x": z + x, "again": z + x + 0.1 * noise})


def test_near_copies_that_go_missing_together_mix_at_once(device):
    holes, gaps = with_gaps(near_copies(), ["x", "again"])
    imp = gm.impute(holes, m=1, maxit=4, seed=1, device=device)
    before, after = (drawn(each, holes, "x")[0] - holes.z[gaps] for each in (imp, imp.iterate(1)))
    assert abs(np.corrcoef(before, after)[0, 1]) < 0.15
    assert (imp[0].x - imp[0].again)[gaps].std() < 0.15


@pytest.mark.parametrize(("needed", "made"), [(0, 4), (7, 8), (99, 12)])
def test_a_run_goes_on_while_its_chains_disagree(device, tmp_path, monkeypatch, needed, made):
    monkeypatch.setattr(Trace, "disagreeing", lambda trace: trace.names * (trace.means.shape[1] < needed))
    table, options = mixed()[["x", "y", "flag"]], {"m": 2, "seed": 1, "device": device}
    imp = gm.impute(table, checkpoint=tmp_path, **options)
    assert imp.settings["maxit"] == made
    assert imp.long().equals(gm.impute(table, maxit=made, **options).long())
    assert imp.long().equals(gm.impute(table, checkpoint=tmp_path, **options).long())


def test_chains_disagree_only_where_that_could_move_an_estimate():
    rng = np.random.default_rng(0)
    means = rng.normal(size=(5, 1, 1)) / 10 + rng.normal(size=(5, 4, 2)) / 1000
    features = [Feature(name, 0, Kind.NUMBER, 0) for name in ("many gaps", "few gaps")]
    trace = Trace.of(features, np.stack([means, np.ones_like(means)], axis=-1), [3000, 4], 10_000)
    assert trace.disagreeing() == ["many gaps"]


def test_a_spike_at_zero_and_the_amounts_each_follow_their_own_column(device, tmp_path):
    a, b, noise, chance = np.random.default_rng(0).normal(size=(4, 9000))
    table = pd.DataFrame({"a": a, "b": b, "x": (2 * a > chance) * np.exp(b + 0.3 * noise)})
    holes, gaps = with_gaps(table, "x")
    imputer = gm.Imputer(m=1, seed=1, device=device, columns="x")
    own = imputer.fit_impute(holes)[0]
    imputer.save(tmp_path / "model")
    for done in own[gaps], gm.load(tmp_path / "model", device).transform(holes)[gaps]:
        positive = done[done.x > 0]
        assert (done.x > 0).corr(done.a) == pytest.approx((table.x > 0).corr(table.a), abs=0.04)
        assert abs((done.x > 0).corr(done.b)) < 0.06
        assert (np.log(positive.x) - positive.b).std() == pytest.approx(0.3, abs=0.04)
