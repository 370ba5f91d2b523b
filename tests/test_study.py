"""`predictors`, `where`, `bounds`, `derived`, `by` and `delta`; more iterations, importance, and rounds."""

from types import MappingProxyType

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tables import assert_completes, drawn, linear, mixed, quick

import gpumixgb as gm

SOME_METHODS = ["mixgb-oob", "mixgb-boot", "pmm", "norm", "amelia", "sample"]


@pytest.mark.parametrize("method", ["mixgb-oob", "mixgb-boot", "norm"])
@pytest.mark.parametrize("predictors", [["noise"], {"y": "noise"}, {"y": []}], ids=str)
def test_only_the_named_columns_predict(device, method, predictors):
    table = linear(900)[0].assign(noise=np.random.default_rng(5).normal(size=900))
    imp = gm.impute(table, m=1, seed=1, device=device, method=method, predictors=predictors)
    assert abs(np.corrcoef(drawn(imp, table, "y")[0], table.x[table.y.isna()])[0, 1]) < 0.2


def cars():
    has_car = pd.Series(["no", None, "yes", "yes", "yes"] * 12)
    return pd.DataFrame({"has_car": has_car, "car_age": [np.nan, np.nan, 4, np.nan, 9] * 12}).set_axis(
        range(7, 67)
    )


@pytest.mark.parametrize(
    "where",
    [
        {"car_age": cars().has_car == "yes"},
        {"car_age": (cars().has_car == "yes").tolist()},
        {"car_age": pd.Categorical(cars().has_car == "yes", [True, False])},
        cars().isna().assign(car_age=cars().has_car == "yes").iloc[:, ::-1],
        np.column_stack([np.ones(60, bool), cars().has_car == "yes"]),
    ],
    ids=["series", "list", "category", "frame", "array"],
)
def test_where_keeps_gaps_and_changes_no_observed_cell(device, where):
    table = cars()
    done = quick(table, device, where=where)[0]
    assert done.car_age.notna().equals(table.has_car == "yes")
    assert done.has_car.notna().all()
    assert done.car_age[table.car_age.notna()].equals(table.car_age.dropna())


@pytest.mark.parametrize("method", SOME_METHODS)
def test_bounds_follow_names_and_hold_for_imputed_cells_only(device, method):
    table = mixed(200)
    imp = gm.impute(
        table,
        m=2,
        seed=1,
        device=device,
        method=method,
        exclude="x",
        bounds={"count": (-1, 2.5), "y": (0.1, None)},
    )
    assert_completes(imp[0], table)
    assert set(drawn(imp, table, "count").ravel()) == {-1, 0, 1, 2}
    assert drawn(imp, table, "y").min() >= 0.1


def test_bounds_hold_under_a_known_model(device):
    table = mixed(200)
    imp = quick(table, device, analysis="y ~ x * count", bounds={"count": (0, 2), "y": (None, 0)})
    assert set(drawn(imp, table, "count").ravel()) == {0, 1, 2}
    assert drawn(imp, table, "y").max() <= 0


@given(st.floats(-50, 50))
def test_delta_moves_a_float_by_exactly_that(delta):
    table = linear(60)[0]
    moved, plain = (drawn(quick(table, delta=given), table, "y") for given in ({"y": delta}, None))
    np.testing.assert_array_equal(moved, plain + delta)


def test_delta_moves_an_integers_mean_and_keeps_its_type(device):
    table = mixed(3000)[["x", "count"]]
    moved, plain = quick(table, device, delta={"count": 0.4}), quick(table, device)
    assert_completes(moved[0], table)
    assert (drawn(moved, table, "count") - drawn(plain, table, "count")).mean() == pytest.approx(
        0.4, abs=0.06
    )


def people(rows=400):
    rng = np.random.default_rng(0)
    height, weight = rng.normal(1.7, 0.1, rows), rng.normal(70, 10, rows)
    risk = pd.Series(weight / height**2 + rng.normal(0, 0.3, rows))
    gaps = rng.random((3, rows)) < 0.2
    table = pd.DataFrame(
        {"height (m)": np.where(gaps[0], np.nan, height), "weight": np.where(gaps[1], np.nan, weight)}
    )
    return table.assign(bmi=table.weight / table["height (m)"] ** 2, risk=risk.mask(gaps[2]))


BMI = {"bmi": "weight / `height (m)`**2"}


@pytest.mark.parametrize("blank", [False, True])
def test_a_derived_column_agrees_with_its_sources(device, blank):
    table = people().assign(bmi=None) if blank else people()
    imp = quick(table, device, derived=BMI)
    for done in imp:
        np.testing.assert_allclose(done.bmi.astype(float), done.weight / done["height (m)"] ** 2, rtol=1e-14)
    assert (imp.filled["bmi"], imp.passed_through) == (table.bmi.isna().sum(), {})


def test_a_derived_column_predicts_others_but_not_its_sources(device):
    table = people()
    imp = gm.impute(table, m=1, seed=1, device=device, derived=BMI, predictors={"risk": "bmi"})
    both = imp[0][table.risk.isna() & table.bmi.isna()]
    assert both.risk.corr(both.bmi) > 0.8
    assert "bmi" not in imp.importance("weight")


def test_a_derived_integer_keeps_its_type_and_no_gap_is_hidden():
    table = mixed()[["x", "count"]].assign(twice=lambda t: 2 * t["count"], inverse=np.nan)
    with pytest.warns(UserWarning, match="'inverse' keeps"):
        done = quick(pa.table(table), derived={"twice": "2 * count", "inverse": "1 / count"})[0].to_pandas()
    assert done.twice.equals(2 * done["count"])
    assert done.inverse[done["count"] == 0].isna().all()


def test_a_step_in_a_derived_column_falls_where_it_should_for_the_columns_it_predicts(device):
    count = pd.Series(np.arange(400) % 40, dtype="Int64")
    table = pd.DataFrame({"count": count, "odd": count % 2, "echo": count % 2})
    table.loc[200:, ["odd", "echo"]] = None
    done = quick(table, device, derived={"odd": "count % 2"}, predictors={"echo": "odd"})[0]
    assert done.echo.equals(count % 2)


def test_a_source_that_keeps_its_gaps_leaves_the_derived_ones(device):
    table = people()
    with pytest.warns(UserWarning, match="'bmi' keeps"):
        done = quick(table, device, derived=BMI, columns=["weight", "risk"])[0]
    assert done.bmi.isna().equals(table["height (m)"].isna())
    assert done.risk.notna().all()


def test_options_may_come_in_any_container_and_change_afterwards(device):
    table, bounds = mixed(), {"y": [0, 1]}
    names = {"columns": {"y": 0, "flag": 0}.keys(), "exclude": iter(["group"])}
    imp = quick(table, device, bounds=MappingProxyType(bounds), **names)
    bounds["y"][0] = -9
    expected = quick(table, device, maxit=2, bounds={"y": (0, 1)}, columns=["y", "flag"], exclude="group")
    pd.testing.assert_frame_equal(imp.iterate(1).long(), expected.long())


def sites(rows=600):
    table = linear(rows)[0].assign(
        site=np.random.default_rng(1).choice(["a", "b"], rows), wave=np.arange(rows) % 2
    )
    return table.assign(y=np.where(table.site == "a", table.y, -table.y))


@pytest.mark.parametrize("method", ["mixgb-oob", "pmm"])
def test_each_group_has_its_own_model_and_donors(device, method):
    table = sites()
    imp = gm.impute(table, m=2, seed=1, device=device, method=method, by=["site", "wave"])
    assert_completes(imp[1], table)
    for name in "site", "wave":
        assert (table[name].to_numpy()[imp.donors("y")] == table[name].to_numpy()).all()
    filled = imp[0][table.y.isna()]
    assert filled.y.corr(filled.x.where(filled.site == "a", -filled.x)) > 0.7
    assert imp.trace["mean"][0] == pytest.approx(filled.y.mean(), abs=1e-5)
    assert imp.trace["variance"][0] == pytest.approx(filled.y.var(ddof=0), rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"predictors": {"y": ["z"]}}, "names 'z', which is not a column"),
        ({"predictors": ["x"], "exclude": "x"}, "'x' cannot predict"),
        ({"where": {"y": [True]}}, "'y' True or False for each of the 120"),
        ({"where": {"y": mixed().x}}, "'y' True or False"),
        ({"where": {"y": mixed().x[::-1] > 0}}, "another index"),
        ({"where": {"y": "x"}}, "not true or false"),
        ({"where": np.ones((120, 2), bool)}, "table's shape"),
        ({"where": mixed().notna().astype(str)}, "'x' True or False"),
        ({"where": [[True], [True, False]]}, "table's shape"),
        ({"derived": {"y": "x"}, "categorical": "y"}, "both `derived` and `categorical`"),
        ({"bounds": {"y": (1, 0)}}, "'y'.*lower one first"),
        ({"bounds": {"y": 0}}, "'y' a pair"),
        ({"bounds": {"y": (99, None)}}, "'y' has no observed value within"),
        ({"bounds": {"group": (0, 1)}}, "apply to numbers.*'group'"),
        ({"bounds": {"y": (0, 1)}, "columns": "flag"}, "'y', which is not imputed"),
        ({"delta": {"y": np.nan}}, "'y' a finite number"),
        ({"delta": 1}, "must be a dict"),
        ({"derived": {"y": len}}, "'y' an expression as text"),
        ({"derived": {"y": "x + group"}}, "'group' holds levels"),
        ({"derived": {"group": "x"}}, "numbers and times, which 'group'"),
        ({"where": {"y": "count > 0", "count": "y > 0"}}, "goes in a circle"),
        ({"bounds": {"y": ("y + x", None)}}, "'y' depend on that column itself"),
        ({"bounds": {"y": ("1 + 1", None)}}, "uses no column"),
        ({"delta": {"y": {"x": 1}}}, "not true or false"),
        ({"delta": {"y": {"x > 0": "a"}}}, "'y' a finite number"),
        ({"derived": {"y": "count", "count": "y"}}, "'y' from 'count' from 'y'"),
        ({"by": "group"}, "'group' is in `by`, but"),
        ({"by": "x"}, "no observed value where x="),
        ({"nrounds": "cv"}, "paper's methods"),
        ({"m": 10**6}, "limit of 10,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_rule_is_named_before_training(options, message, rounds):
    with pytest.raises(gm.InputError, match=message):
        quick(mixed(), **options)
    assert not rounds


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "mixgb-boot", "pmm_type": 1, "nrounds": 3},
        {"method": "norm"},
        {"analysis": "y ~ x * flag"},
        {"by": "half", "delta": {"y": 1}, "derived": {"count": "floor(y)"}},
    ],
    ids=str,
)
def test_more_iterations_equal_a_longer_run(device, options):
    table = mixed().assign(half=np.arange(120) % 2)
    short, long = (gm.impute(table, m=2, maxit=maxit, seed=1, device=device, **options) for maxit in (1, 3))
    before, longer = short.long(), short.iterate(1).iterate(1)
    pd.testing.assert_frame_equal(longer.long(), long.long(), check_exact=True)
    pd.testing.assert_frame_equal(longer.trace, long.trace, check_exact=True)
    pd.testing.assert_frame_equal(short.long(), before)


@pytest.mark.parametrize("name", ["y", "flag", "group"])
def test_importance_finds_the_predictor_that_matters(device, name):
    table = mixed(1500)[["x", name]].assign(noise=np.random.default_rng(5).normal(size=1500))
    importance = quick(table, device).importance(name)
    assert list(importance.index) == ["x", "noise"]
    assert importance["x"] > 0.2 > 0.03 > abs(importance["noise"])


def test_cross_validation_covers_a_column_that_only_a_small_group_lacks(device):
    table = linear(150)[0].assign(site=np.arange(150) < 50)
    table.loc[:9, "x"] = np.nan
    imp = quick(table, device, method="mixgb-boot", nrounds="cv", by="site")
    assert set(imp.settings["nrounds"]) == {"x", "y"}


def test_cross_validation_gives_more_rounds_where_there_is_more_to_learn(device):
    table = linear(900, noise=0.1)[0].assign(noise=np.random.default_rng(5).normal(size=900))
    table.loc[:99, "noise"] = np.nan
    options = {"m": 1, "seed": 1, "device": device, "method": "mixgb-boot"}
    imp = gm.impute(table, nrounds="cv", **options)
    chosen = imp.settings["nrounds"]
    assert chosen["noise"] < 6 < 12 < chosen["y"]
    pd.testing.assert_frame_equal(gm.impute(table, nrounds=chosen, **options)[0], imp[0])
