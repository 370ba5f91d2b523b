"""New rows are filled from the training donors, whatever form and company they come in."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from tables import METHODS, assert_completes, linear, mixed

import gpumixgb as gm


def typed(rows=300):
    table = mixed(rows)
    grade = pd.cut(table.x, [-9, -1, 0, 1, 9], labels=["low", "fair", "good", "top"])
    day = pd.Timestamp("2024-01-01", tz="Europe/Oslo") + pd.to_timedelta((10 * table.x).round(), "D")
    return table.assign(grade=grade.mask(table.y.isna()), day=day.mask(table.flag.isna()))


@pytest.fixture(scope="module")
def imputer(device):
    return gm.Imputer(m=2, maxit=2, seed=1, device=device).fit(typed())


@parametrize_with_checks([gm.Imputer(m=1, maxit=1, nrounds=2, seed=0, device="cpu")])
def test_scikit_learns_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    check(estimator)


def test_new_rows_get_training_values_with_no_refit(imputer, rounds):
    train, new = typed(), typed(80).set_axis(range(500, 580))
    imp = imputer.impute(new)
    assert (len(imp), rounds) == (2, [])
    for done in imp:
        assert_completes(done, new)
        for name in imp.filled.keys() - {"day"}:  # x fixes the day, which may then be a new one.
            assert done[name][new[name].isna()].isin(train[name].dropna()).all()
    pd.testing.assert_frame_equal(imputer.transform(new), imp[0])
    assert not imp[0].equals(imp[1])
    assert len(imp.long()) == 160
    assert imp.pool("y ~ x + group").table.estimate["x"] > 0.3


@given(st.lists(st.integers(0, 79), min_size=1, max_size=6, unique=True))
def test_a_row_is_filled_alike_in_any_batch(imputer, rows):
    new = typed(80)
    pd.testing.assert_frame_equal(imputer.transform(new.iloc[rows]), imputer.transform(new).iloc[rows])


def test_rows_that_are_alike_draw_apart(device):
    rng = np.random.default_rng(0)
    train = pd.DataFrame(
        {"sex": rng.choice(["f", "m"], 4000), "smoke": np.where(rng.random(4000) < 0.3, "y", "n")}
    )
    done = gm.Imputer(m=1, seed=1, device=device).fit(train).transform(train.assign(smoke=None))
    assert (done.smoke == "y").groupby(done.sex).mean().to_numpy() == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize("method", ["sample", "naive"])
def test_a_marginal_method_is_kept(method, device):
    train = linear(900)[0]
    done = gm.Imputer(m=1, seed=1, method=method, device=device).fit(train).transform(train.assign(y=np.nan))
    assert done.y.mean() == pytest.approx(train.y.mean(), abs=0.25)
    assert done.y.std() == pytest.approx(train.y.std() * (method == "sample"), abs=0.2)


@pytest.mark.parametrize("method", [*METHODS, "pmm", "norm"])
def test_draws_have_the_right_centre_and_spread_also_for_a_complete_column(method, device):
    train, new = linear(3000)[0].dropna(), linear(3000, seed=1)[0]
    done = gm.Imputer(m=1, seed=1, method=method, device=device).fit(train).transform(new)[new.y.isna()]
    assert np.polyfit(done.x, done.y, 1)[0] == pytest.approx(2, abs=0.15)
    assert (done.y - 2 * done.x).std() == pytest.approx(1, abs=0.15)


def test_columns_that_go_missing_together_still_follow_the_others(device):
    def table(seed):
        rng = np.random.default_rng(seed)
        z, x, noise = rng.normal(size=(3, 2000))
        full = pd.DataFrame({"z": z, "x": z + x, "again": z + x + 0.1 * noise})
        return full.mask((rng.random(2000) < 0.4)[:, None] & np.array([False, True, True]))

    done = gm.Imputer(m=1, seed=1, device=device).fit(table(0)).transform(table(1))[table(1).x.isna()]
    assert np.polyfit(done.z, done.x, 1)[0] == pytest.approx(1, abs=0.15)
    assert (done.x - done.again).std() < 0.25


def test_the_tables_own_imputations_are_those_of_impute(device):
    options = {"m": 2, "maxit": 1, "seed": 3, "device": device}
    pd.testing.assert_frame_equal(
        gm.Imputer(**options).fit_impute(mixed()).long(), gm.impute(mixed(), **options).long()
    )


def test_columns_go_by_name_and_levels_by_label(imputer):
    new = typed(80).query("group != 'a'")
    other = new.assign(
        group=pd.Categorical(new.group, ["c", "b"]), day=new.day.dt.as_unit("s").dt.tz_convert("UTC")
    )
    other = other.assign(count=other["count"].astype(float), note="n").iloc[:, ::-1]
    imp, expected = imputer.impute(other), imputer.transform(new)
    assert (list(imp[0]), imp.passed_through) == (list(other), {"note": "not in the model"})
    assert list(imputer.transform(other)) == [*new, "note"]
    for name in new:
        assert imp[0][name].tolist() == expected[name].tolist()


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA], ids=str)
@pytest.mark.parametrize("name", list(typed()))
def test_one_row_whose_gap_has_no_type(imputer, name, blank):
    row = typed().dropna().iloc[0].to_dict()
    done = imputer.transform(pd.DataFrame([row | {name: blank}]))
    assert done[name][0] in set(typed()[name].dropna())
    assert done.drop(columns=name).iloc[0].to_dict() == {own: row[own] for own in row if own != name}


def test_an_unseen_level_is_kept_and_counts_as_unknown(imputer):
    new = typed(80).assign(y=np.nan)
    unseen, unknown = (imputer.transform(new.assign(group=label)) for label in ("z", None))
    assert set(unseen.group) == {"z"}
    assert unseen.y.equals(unknown.y)


def test_every_kind_of_table_gets_the_same_fills(imputer):
    polars = pytest.importorskip("polars")
    new = typed(80)
    expected = imputer.transform(new).to_dict("list")
    assert imputer.transform(pa.table(new)).to_pydict() == expected
    assert imputer.transform(polars.from_pandas(new)).to_dict(as_series=False) == expected


def test_a_narrow_type_widens_rather_than_change_a_value(device):
    train = pd.DataFrame({"x": np.arange(40.0), "n": 1000 + np.arange(40), "f": np.arange(40) + 0.5})
    new = pd.DataFrame({"x": [1.0, 2.0], "n": pd.array([1, None], "Int8"), "f": pd.array([1, None], "Int64")})
    imputer = gm.Imputer(m=1, seed=1, device=device).fit(train)
    for done in imputer.transform(new), imputer.transform(pa.table(new)).to_pandas():
        assert (done.n[0], done.f[0], done.n[1] >= 1000, done.f[1] % 1) == (1, 1, True, 0.5)


def test_the_studys_rules_hold_for_new_rows(device):
    def table(seed):
        rng = np.random.default_rng(seed)
        site, x = rng.integers(2, size=400), rng.normal(size=400)
        full = pd.DataFrame(
            {"site": site, "x": x, "y": (4 * site - 2) * x, "owner": x > 0, "age": x, "twice": 2 * x}
        )
        return full.assign(
            y=full.y.mask(rng.random(400) < 0.3), age=full.age.where(full.owner & (rng.random(400) < 0.7))
        )

    rules = {"by": "site", "where": {"age": "owner"}, "bounds": {"y": (-2, 2)}, "derived": {"twice": "2 * x"}}
    imputer, new = (
        gm.Imputer(m=1, seed=1, device=device, **rules).fit(table(0)),
        table(1).assign(twice=np.nan),
    )
    done, gaps = imputer.transform(new), new.y.isna()
    assert done.age.notna().equals(new.owner)
    assert done.twice.equals(2 * new.x)
    assert done.y[gaps].abs().max() <= 2
    assert done.y[gaps].corr((4 * new.site - 2) * new.x) > 0.8
    with pytest.raises(gm.InputError, match=r"'site'.*unknown level"):
        imputer.transform(new.assign(site=7))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda new: new.drop(columns="x"), "lack the column 'x'"),
        (lambda new: new.assign(x="a"), "'x' was fitted as number"),
        (lambda new: new.assign(x=np.inf), "'x' has 20 value"),
        (lambda new: new.assign(group=1), "'group' has labels such as 1"),
        (lambda new: new.assign(day=new.day.dt.tz_localize(None)), "'day' was fitted as timestamp"),
    ],
)
def test_bad_new_rows_are_named(imputer, change, message):
    with pytest.raises(gm.InputError, match=message):
        imputer.impute(change(typed(20)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "rf"}, "Use `impute`"),
        ({"where": {"y": [True] * 120}}, "A mask in `where`"),
        ({"where": {"y": "x > 0"}, "exclude": "x"}, "cannot use 'x'"),
        ({"where": {"y": "center(x) > 0"}}, "each batch"),
        ({"derived": {"y": "scale(x)"}}, "each batch"),
        ({"bounds": {"x": (99, None)}}, "'x' has no observed value within"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_apply_to_new_rows_is_refused_before_training(options, message, rounds):
    with pytest.raises(gm.InputError, match=message):
        gm.Imputer(**options).fit(mixed())
    assert not rounds


def test_groups_go_by_label_when_a_level_is_unused(device):
    site = pd.Categorical(["b", "c"] * 30, ["a", "b", "c"])
    train = pd.DataFrame({"site": site, "y": np.tile([0.0, 100.0], 30) + np.linspace(0, 1, 60)})
    imputer = gm.Imputer(m=1, seed=1, device=device, by="site").fit(train)
    done = imputer.transform(pd.DataFrame({"site": ["c", "b"], "y": np.nan}))
    assert done.y.tolist() == pytest.approx([100, 0], abs=1)


def test_a_row_of_nothing_but_gaps_is_filled(imputer):
    imp = imputer.impute(pd.DataFrame([dict.fromkeys(typed())]))
    assert imp.long().notna().all(axis=None)
    assert imp[0].grade.dtype == typed().grade.dtype


def test_a_wild_value_is_kept_and_overflows_nothing(device):
    imputer = gm.Imputer(m=1, maxit=1, seed=1, device=device).fit(mixed().assign(x=mixed().x / 1e4))
    new = mixed(20).assign(x=1e38)
    assert_completes(imputer.transform(new), new)


def test_a_model_with_nothing_to_fill_passes_rows_through():
    table = mixed()
    pd.testing.assert_frame_equal(
        gm.Imputer(exclude=list(table), device="cpu").fit(table).transform(table), table
    )


def test_a_column_derived_from_huge_integers_is_right_in_any_batch(device):
    train = pd.DataFrame({"n": 2**60 + 2**40 * np.arange(40), "half": np.nan})
    imputer = gm.Imputer(m=1, seed=1, device=device, derived={"half": "n / 2"}).fit(train)
    assert imputer.transform(train[30:]).half.equals(train.n[30:] / 2)


def test_rounds_are_cross_validated_for_complete_columns_too(device):
    imputer = gm.Imputer(m=1, seed=1, device=device, method="mixgb-boot", nrounds="cv")
    own = imputer.fit_impute(table := linear(90)[0])
    assert set(own.settings["nrounds"]) == {"x", "y"}
    assert own[0].equals(gm.impute(table, **imputer.get_params())[0])


def test_new_rows_imputations_are_drawn_and_reported(imputer, tmp_path):
    imp = imputer.impute(typed(60))
    imp.report(tmp_path / "report.html")
    assert imp.plot("y", "grade").axes
    assert imp.donors("y") is None
    with pytest.raises(gm.InputError, match="`iterate` needs the chains"):
        imp.iterate(1)


def test_set_output_keeps_types_and_names_a_column_too_many():
    table = mixed()
    imputer = gm.Imputer(m=1, maxit=1, seed=1, device="cpu").set_output(transform="pandas").fit(table)
    assert imputer.get_feature_names_out().tolist() == list(table)
    assert_completes(imputer.transform(pa.table(table)), table)
    with pytest.raises(gm.InputError, match="Drop 'note'"):
        imputer.transform(table.assign(note=1))


def test_in_a_column_transformer_and_through_pickle():
    table, imputer = mixed(), gm.Imputer(m=1, maxit=1, seed=1, device="cpu")
    both = make_column_transformer((imputer, ["y", "group"]), remainder="passthrough").set_output(
        transform="pandas"
    )
    done = both.fit_transform(table)
    assert done.iloc[:, :2].notna().all(axis=None)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(both)).transform(table), done)


def test_no_rows_give_no_rows(imputer):
    pd.testing.assert_frame_equal(imputer.transform(typed()[:0]), typed()[:0])


def test_in_a_pipeline_under_cross_validation(device):
    table = mixed(300)[["x", "y", "count"]].astype(float)
    pipeline = make_pipeline(gm.Imputer(m=1, maxit=1, seed=1, device=device), LinearRegression())
    pipeline.set_output(transform="pandas")
    assert cross_val_score(pipeline, table.to_numpy(), table.x + table.y.fillna(table.x), cv=3).min() > 0.7
    done = pipeline[0].fit(table).transform(table[["count", "y", "x"]])
    assert_completes(done, table)
