"""Gates and their follow-ups, gaps that stay, and what a table cannot answer."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import mixed, quick

import gpumixgb as gm
from gpumixgb.errors import SuspectedCodeWarning, UnanswerableWarning

SMOKES = {"amount": "smoke == 'Yes'"}


def survey(rows=3000, both=0.25, gate=0.0, amount=0.0, seed=0):
    """26% smoke, and only they have an amount. These shares lack both answers, or just one."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    smokes = x + rng.normal(size=rows) > 0.91
    full = pd.DataFrame({"x": x, "smoke": np.where(smokes, "Yes", "No")})
    full["amount"] = pd.Series(np.rint(15 + 3 * x + 2 * rng.normal(size=rows)), dtype="Int64").where(smokes)
    lot = np.digitize(rng.random(rows), np.cumsum([both, gate, amount]))
    return full.assign(smoke=full.smoke.mask(lot < 2), amount=full.amount.mask((lot == 0) | (lot == 2))), full


def excess(imp, table, full):
    """The share of imputed smokers, less the true share in those rows."""
    rows = table.smoke.isna()
    return np.mean([(done.smoke[rows] == "Yes").mean() for done in imp]) - (full.smoke[rows] == "Yes").mean()


@pytest.mark.parametrize("lost", [(0.25, 0, 0), (0, 0.25, 0), (0.15, 0.15, 0.1)], ids=str)
def test_gates_keep_their_prevalence_and_agree_with_their_follow_ups(device, lost):
    table, full = survey(3000, *lost)
    imp = gm.impute(table, where=SMOKES, m=3, seed=1, device=device)
    assert abs(excess(imp, table, full)) < 0.04
    for done in imp:
        assert done.amount.notna().equals(done.smoke == "Yes")
        assert done.amount.dtype == "Int64"
    pooled = imp.pool("amount ~ x", subset="smoke == 'Yes'").table
    assert pooled.estimate["x"] == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize("form", ["where", "gaps", "zeros"])
def test_a_follow_up_is_not_a_second_cluster_id(form):
    table, full = survey(1500, 0.3) if form == "zeros" else survey(1500, 0.15, 0.1, 0.1)
    table["id"] = table.index // 5
    if form == "zeros":
        table.loc[table.smoke == "No", "amount"] = 0
    imp = gm.impute(table, cluster="id", where=SMOKES if form == "where" else None, m=3, seed=1)
    assert abs(excess(imp, table, full)) < 0.05


@pytest.mark.parametrize("method", ["mixgb-boot", "pmm", "norm", "cart", "amelia", "naive", "missranger"])
def test_every_method_makes_them_agree(method):
    table = survey(200, 0.2, 0.1, 0.1)[0].astype({"amount": float})
    rounds = {"nrounds": 3} if method in ("mixgb-boot", "missranger") else {}
    for done in gm.impute(table, where=SMOKES, m=2, seed=1, method=method, device="cpu", **rounds):
        assert done.amount.notna().equals(done.smoke == "Yes")


@pytest.mark.parametrize("how", ["columns", "mask", "both"])
def test_a_gap_that_stays_does_not_answer_its_gate(device, how):
    table, full = survey(3000, 0.15, 0.1)
    options = {
        "columns": {"columns": ["smoke"]},
        "mask": {"where": {"amount": table.smoke == "Yes"}},
        "both": {"columns": ["smoke"], "where": SMOKES},
    }[how]
    imp = gm.impute(table, m=3, seed=1, device=device, **options)
    assert abs(excess(imp, table, full)) < 0.04
    assert imp[0].amount.equals(table.amount)
    assert list(imp.filled) == ["smoke"]
    assert (imp[0].smoke[table.amount.notna()] == "Yes").all()


def test_gates_of_gates_agree_whatever_their_order(device):
    rng = np.random.default_rng(1)
    works, commutes = rng.random((2, 2000)) < 0.6
    table = pd.DataFrame(
        {
            "miles": pd.Series(rng.gamma(2, 5, 2000)).where(works & commutes & (rng.random(2000) > 0.2)),
            "drives": pd.Series(commutes, dtype="boolean").where(works & (rng.random(2000) > 0.2)),
            "works": pd.Series(works, dtype="boolean").where(rng.random(2000) > 0.3),
        }
    )
    for done in gm.impute(table, where={"miles": "drives", "drives": "works"}, m=2, seed=1, device=device):
        assert done.drives.notna().equals(done.works.astype(bool))
        assert done.miles.notna().equals(done.drives.fillna(False).astype(bool))
        assert (done.works.mean(), done.drives.mean()) == pytest.approx((0.6, 0.6), abs=0.04)


def test_a_number_as_a_gate_still_learns_from_its_follow_up(device):
    rng = np.random.default_rng(2)
    age = pd.Series(rng.integers(5, 70, 2000), dtype="Int64")
    pay = (age + rng.normal(0, 5, 2000)).astype(float).where(age >= 18)
    table = pd.DataFrame({"age": age.mask(rng.random(2000) < 0.3), "pay": pay})
    done = gm.impute(table, where={"pay": "age >= 18"}, m=1, seed=1, device=device)[0]
    assert done.pay.notna().equals((done.age >= 18).astype(bool))
    assert done.age[table.age.isna()].astype(float).corr(pay) > 0.8
    assert (done.age < 18).mean() == pytest.approx((age < 18).mean(), abs=0.02)


def test_a_derived_gate_follows_its_sources(device):
    rng = np.random.default_rng(3)
    weight = pd.Series(rng.normal(80, 15, 600).round())
    table = pd.DataFrame({"weight": weight, "height": 1.7 + weight.index % 9 / 50, "bmi": np.nan})
    table["diet"] = pd.Series(rng.choice(["a", "b"], 600)).where(weight / table.height**2 >= 25)
    table.loc[::4, "weight"] = table.loc[::8, "diet"] = np.nan
    rules = {"derived": {"bmi": "weight / height**2"}, "where": {"diet": "bmi >= 25"}}
    for done in quick(table, device, **rules):
        assert done.diet.notna().equals(done.bmi >= 25)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    st.sampled_from(["flag", "~flag", "group != 'a'", "(y > 0) & flag", "(y > 1) | (group == 'b')"]),
    st.integers(0, 99),
)
def test_any_condition_agrees_with_its_follow_up(condition, seed):
    table = mixed(150)
    full = quick(table, seed=seed)[0].astype({"flag": bool})
    table["count"] = table["count"].where(full.eval(condition))
    for done in quick(table, seed=seed, where={"count": condition}):
        assert done["count"].notna().equals(done.astype({"flag": bool}).eval(condition))


def test_answers_on_both_sides_of_a_condition_force_nothing():
    table = mixed(600)
    done = gm.impute(table, where={"count": "y > 0"}, m=1, seed=1, device="cpu")[0]
    assert done["count"].notna().equals(table["count"].notna() | (done.y > 0))
    assert 0.3 < (done.y[table.y.isna() & table["count"].notna()] > 0).mean() < 0.7


@pytest.mark.parametrize("kind", ["arrow", "polars", "groups"])
def test_gaps_that_differ_survive_every_view_of_the_result(kind, tmp_path):
    table = survey(400, 0.2, 0.1, 0.1)[0].astype({"amount": float})
    options = {"where": SMOKES, "pmm_type": None if kind == "arrow" else 2}
    if kind == "groups":
        imp = quick(table.assign(half=table.index % 2), by="half", **options).iterate(1)
        long = imp.long()
    else:
        source = pa.table(table)
        imp = quick(
            source if kind == "arrow" else pytest.importorskip("polars").from_arrow(source), **options
        )
        long = imp.long().to_pandas()
        assert pa.table(imp.long())["amount"].null_count == long.amount.isna().sum()
    assert long.amount.notna().equals(long.smoke == "Yes")
    assert imp.filled["amount"] > (long.amount.notna().sum() - 2 * table.amount.count()) / 2
    imp.report(tmp_path / "report.html")
    assert imp.describe(columns="amount").estimate.notna().all()


@pytest.mark.parametrize("both", [0, 0.25])
def test_new_rows_follow_the_pattern_in_any_batch(device, both, tmp_path):
    gm.Imputer(where=SMOKES, m=2, seed=1, device=device).fit(survey(2000, both)[0]).save(tmp_path / "model")
    imputer, (new, full) = gm.load(tmp_path / "model", device), survey(2000, 0.5, seed=5)
    imp = imputer.impute(new)
    assert abs(excess(imp, new, full)) < 0.04
    new = survey(60, 0.3, 0.3, 0.2, seed=6)[0]
    done = imputer.transform(new)
    assert done.amount.notna().equals(done.smoke == "Yes")
    pd.testing.assert_frame_equal(
        pd.concat([imputer.transform(new[k : k + 15]) for k in range(0, 60, 15)]), done
    )


@pytest.mark.parametrize("both", [0, 0.25])
def test_a_gap_that_stays_does_not_answer_its_gate_in_new_rows(both):
    imputer = gm.Imputer(columns=["smoke"], m=2, seed=1, device="cpu").fit(survey(2000, both)[0])
    new, full = survey(2000, 0.5, seed=5)
    imp = imputer.impute(new)
    assert abs(excess(imp, new, full)) < 0.04
    assert imp[0].amount.equals(new.amount)


def test_columns_that_never_meet_are_named(device):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(9000, 4)), columns=["a", "b", "c", "z"])
    table.loc[:4499, "a"] = table.loc[4500:, "b"] = np.nan
    table.loc[4500:8998, "c"] = np.nan
    table.loc[:10, "c"] = np.nan
    with pytest.warns(UnanswerableWarning, match="both 'a' and 'b'\\. "):
        imp = gm.impute(table, m=2, method="sample", device=device)
    assert any("'a' and 'b'" in warning for warning in imp.warnings)
    with pytest.warns(UnanswerableWarning):
        imputer = gm.Imputer(m=2, method="sample", device=device).fit(table)
    with pytest.raises(gm.InputError, match="'a' and 'b'"):
        imputer.impute(table).pool("a ~ b + z")


@pytest.mark.parametrize("alive", ["alive", 0], ids=str)
def test_a_level_with_no_donors_is_named_with_a_remedy_that_works(device, alive):
    rng = np.random.default_rng(0)
    dead = rng.random(500) < 0.3
    table = pd.DataFrame({"age": rng.normal(size=500), "vital status": np.where(dead, type(alive)(1), alive)})
    table["cause"] = pd.Series(rng.choice(["heart", "other"], 500)).where(dead & (rng.random(500) > 0.1))
    with pytest.warns(UnanswerableWarning, match=f"'cause' is blank in all {(~dead).sum()} rows") as caught:
        quick(table, device)
    where = {"cause": f"`vital status` != {alive!r}"}
    assert f"where={where}" in str(caught[0].message)
    with warnings.catch_warnings(action="error"):
        assert (quick(table, device, where=where)[0].cause.notna() == dead).all()


@pytest.mark.parametrize("seed", range(10))
def test_gaps_at_random_raise_no_alarm(seed):
    rng = np.random.default_rng(seed)
    rows = 100 * (seed + 1)
    table = pd.DataFrame({"site": rng.zipf(1.5, rows) % 40, "grade": rng.integers(0, 5, rows)})
    for name in "abc":
        table[name] = pd.Series(rng.normal(size=rows)).mask(rng.random(rows) < 0.2 + 0.12 * table.grade)
    with warnings.catch_warnings(action="error"):
        gm.impute(table, m=1, method="sample", categorical="site", device="cpu")


def test_follow_ups_that_exclude_each_other_raise_no_alarm():
    table = pd.DataFrame({"male": np.arange(200) % 2, "x": np.sin(np.arange(200))})
    table = table.assign(
        psa=table.x.where(table.male == 1) + 2, births=(table.index % 3).where(table.male == 0)
    )
    with warnings.catch_warnings(action="error"):
        quick(table.drop(columns="x"), where={"psa": "male == 1", "births": "male == 0"})


def test_a_code_for_a_gap_is_named(device):
    table = mixed(200)
    table.loc[:20, "y"] = -999
    with pytest.warns(SuspectedCodeWarning, match="'y' holds -999"):
        quick(table, device)


def test_a_loaded_model_names_a_column_that_was_empty(tmp_path):
    table = mixed().assign(empty=np.nan)
    with pytest.warns(gm.PassedThroughWarning) as at_fit:
        gm.Imputer(m=1, maxit=1, device="cpu").fit(table).save(tmp_path / "model")
    with pytest.warns(gm.PassedThroughWarning) as later:
        gm.load(tmp_path / "model").transform(table)
    assert str(later[0].message) == str(at_fit[0].message)
