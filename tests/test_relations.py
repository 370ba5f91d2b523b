"""Columns that determine each other, new values on a column's grid, and limits that are expressions."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tables import assert_completes, drawn, linear, mixed, quick

import gpumixgb as gm


def holes(table, names, share=0.2, seed=0):
    rng = np.random.default_rng(seed)
    return table.assign(**{name: table[name].mask(rng.random(len(table)) < share) for name in names})


def events(rows=2000, seed=0, year=2023):
    rng = np.random.default_rng(seed)
    start = pd.Series(pd.Timestamp(year, 1, 1) + pd.to_timedelta(rng.integers(0, 525_600, rows), "min"))
    end = start + pd.to_timedelta(rng.integers(5, 61, rows), "min")
    return pd.DataFrame({"start": start, "end": end, "x": rng.normal(size=rows)})


def assert_like_events(done):
    minutes = (done.end - done.start) / pd.Timedelta(1, "min")
    assert (minutes % 1 == 0).all()
    assert 5 <= minutes.min() < minutes.max() <= 66
    assert (minutes.mean(), minutes.std()) == pytest.approx((32.5, 16.2), abs=3)


@pytest.mark.parametrize("names", [["end"], ["start", "end"]], ids=str)
def test_events_last_as_long_as_the_observed_ones(device, names):
    table = holes(events(), names)
    for done in gm.impute(table, m=2, seed=1, device=device):
        assert_completes(done, table)
        assert_like_events(done[table.isna().any(axis=1)])


@pytest.mark.parametrize("kind", ["zoned", "nanoseconds", "arrow", "polars"])
def test_new_times_keep_their_type(kind):
    table = holes(events(600), ["end"])
    for name in "start", "end":
        zoned = table[name].dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")
        table[name] = zoned if kind == "zoned" else table[name].dt.as_unit("ns" if kind != "arrow" else "ms")
    source = pa.table(table) if kind in ("arrow", "polars") else table
    source = pytest.importorskip("polars").from_arrow(source) if kind == "polars" else source
    done = quick(source)[0]
    done = done.to_pandas() if source is not table else done
    assert_completes(done, table)
    assert_like_events(done[table.end.isna()])


def test_events_that_are_counted_in_seconds_last_as_long_too():
    table = events().assign(
        **{name: lambda t, k=name: (t[k] - t.start.min()).dt.total_seconds() for name in ("end", "start")}
    )
    table = holes(table, ["end"])
    done = gm.impute(table, m=1, seed=1, device="cpu")[0][table.end.isna()]
    assert ((done.end - done.start) / 60).isin(range(5, 67)).all()


def test_events_of_another_year_get_their_own_ends(device, tmp_path):
    gm.Imputer(m=1, seed=1, device=device).fit(events()).save(tmp_path / "model")
    new = holes(events(1000, seed=1, year=2024), ["end"], 0.5)
    done = gm.load(tmp_path / "model", device).transform(new)
    assert_completes(done, new)
    assert_like_events(done[new.end.isna()])


def test_ordinary_columns_keep_their_donors(device):
    table = holes(mixed(300).assign(curve=lambda table: (table.x + 20) ** 2), ["curve"])
    imp = gm.impute(table, m=1, seed=1, device=device)
    assert all(imp.donors(name) is not None for name in table)
    assert "identities" not in imp.settings


def sums(kind, rows=2000, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    a, b = {
        "floats": (x + rng.normal(size=rows), 3 * rng.normal(size=rows)),
        "cents": (rng.gamma(2, 20 * np.exp(x / 3)).round(2), rng.gamma(1, 10, rows).round(2)),
        "counts": (rng.poisson(np.exp(x / 2)), rng.poisson(2, rows)),
    }[kind]
    table = pd.DataFrame({"total": (a + b).round(2 if kind == "cents" else 15), "a": a, "b": b})
    return (table.astype("Int64") if kind == "counts" else table).assign(x=x)


@pytest.mark.parametrize("kind", ["floats", "cents", "counts"])
def test_a_total_holds_in_every_row_with_no_option(device, kind):
    full = sums(kind)
    table = holes(full, ["total", "a", "b"], 0.3)
    imp = gm.impute(table, m=2, seed=1, device=device)
    assert imp.settings["identities"] == {"total": "`a` + `b`"}
    done = imp[0]
    assert_completes(done, table)
    done, full, several = done.astype(float), full.astype(float), table.isna().sum(axis=1) > 1
    np.testing.assert_allclose(done.total, done.a + done.b, atol=1e-9)
    np.testing.assert_allclose(done[~several], full[~several], atol=1e-9)
    np.testing.assert_allclose(done[several].std(), full[several].std(), rtol=0.15)
    np.testing.assert_allclose(done.corr(), full.corr(), atol=0.05)
    if kind != "floats":
        assert done[["a", "b"]].min().min() >= 0
        assert done[["total", "a", "b"]].round(2).equals(done[["total", "a", "b"]])


def test_a_total_is_met_on_the_grid_and_is_never_negative(device):
    rng = np.random.default_rng(0)
    full = pd.DataFrame({"year": rng.integers(0, 20, 900), "month": rng.integers(1, 13, 900)})
    full["months"] = 12 * full.year + full.month
    full[["p", "q", "r"]] = rng.dirichlet([0.5, 0.5, 0.5], 900)
    done = gm.impute(holes(full.astype(float), full.columns, 0.3), m=1, seed=1, cluster=None, device=device)[
        0
    ]
    assert done.months.equals(12 * done.year + done.month)
    assert set(done.month) == set(range(1, 13))
    np.testing.assert_allclose(done.p + done.q + done.r, 1)
    assert done.min().min() >= -1e-12


def test_twins_that_new_rows_lack_together_follow_the_other_columns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    a = x + 0.5 * rng.normal(size=1000)
    table = pd.DataFrame({"a": a, "b": a + 0.15 * rng.normal(size=1000), "x": x})
    done = gm.Imputer(m=1, seed=1, device="cpu").fit(table).transform(table.assign(a=np.nan, b=np.nan))
    np.testing.assert_allclose(done.corr(), table.corr(), atol=0.05)


def test_subtotals_are_found_where_no_row_is_complete():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.poisson(3, (3000, 30)), dtype="Int64").add_prefix("q")
    table["first"], table["second"] = table.q0 + table.q1 + table.q2, table.q3 + 2 * table.q4
    table["all"] = table["first"] + table.second
    done = quick(holes(table, table.columns), m=1)[0]
    assert (done["first"] == done.q0 + done.q1 + done.q2).all()
    assert (done["all"] == done["first"] + done.second).mean() > 0.995
    assert (done.second == done.q3 + 2 * done.q4).mean() > 0.995


def test_a_total_holds_in_new_rows_and_in_arrays(device):
    imputer = gm.Imputer(m=1, seed=1, device=device).fit(sums("cents", 500).to_numpy())
    new = holes(sums("cents", 200, seed=1), ["total", "a", "b"], 0.3).to_numpy()
    done = imputer.transform(new)
    np.testing.assert_allclose(done[:, 0], done[:, 1] + done[:, 2], atol=1e-9)
    np.testing.assert_array_equal(np.vstack([imputer.transform(new[:70]), imputer.transform(new[70:])]), done)


@pytest.mark.parametrize("method", ["mixgb-oob", "norm", "pmm"])
def test_an_observed_derived_column_gives_its_missing_source(device, method):
    rng = np.random.default_rng(0)
    full = pd.DataFrame(
        {"weight": rng.normal(75, 12, 400).round(1), "height": rng.normal(1.7, 0.1, 400).round(2)}
    )
    full["bmi"] = full.weight / full.height**2
    table = holes(full, full.columns)
    done = gm.impute(table, derived={"bmi": "weight / height**2"}, m=1, seed=1, method=method, device=device)[
        0
    ]
    lone = table.isna().sum(axis=1) == 1
    np.testing.assert_allclose(done[lone], full[lone], rtol=1e-9)
    np.testing.assert_allclose(done.bmi, done.weight / done.height**2, atol=0.03)


def test_ordered_items_add_up(device):
    rng = np.random.default_rng(0)
    codes = np.digitize(rng.normal(size=(400, 1)) + rng.normal(size=(400, 3)), [-1, 0, 1])
    words = pd.CategoricalDtype(["none", "never", "seldom", "often", "always"], ordered=True)
    full = pd.DataFrame(
        {name: pd.Categorical.from_codes(codes[:, k] + 1, dtype=words) for k, name in enumerate("pq")}
    )
    full["r"] = pd.Categorical(10 * codes[:, 2], ordered=True)
    full["score"] = pd.array(codes[:, 0] + codes[:, 1] + 4 + codes[:, 2], "Int64")
    table, rules = holes(full, full.columns), {"derived": {"score": "p + q + r / 10"}}
    imputer = gm.Imputer(m=1, maxit=1, seed=1, device=device, **rules)
    for done in imputer.fit_impute(table)[0], imputer.transform(table):
        assert_completes(done, table)
        assert (done.score == done.p.cat.codes + done.q.cat.codes + 2 + done.r.astype(int) // 10).all()


def stays(rows=300):
    rng = np.random.default_rng(0)
    admitted = pd.Series(pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 170, rows), "D"))
    return pd.DataFrame({"admitted": admitted, "days": pd.array(rng.poisson(5, rows), "Int64")}).assign(
        left=lambda table: table.admitted + pd.to_timedelta(table.days.astype(int), "D")
    )


@pytest.mark.parametrize("as_dates", [False, True])
@pytest.mark.parametrize("derived", [{"left": "admitted + days"}, {"days": "left - admitted"}], ids=str)
def test_dates_are_derived_in_days(device, derived, as_dates):
    table = holes(stays(), ["admitted", "days", "left"]).assign(review=None)
    if as_dates:
        table = table.assign(admitted=table.admitted.dt.date, left=table.left.dt.date)
    imputer = gm.Imputer(m=1, maxit=1, seed=1, device=device, derived=derived | {"review": "left + 30"})
    for done in imputer.fit_impute(table)[0], imputer.transform(table):
        assert_completes(done.drop(columns="review"), table.drop(columns="review"))
        admitted, left, review = (pd.to_datetime(done[name]) for name in ("admitted", "left", "review"))
        assert ((left - admitted).dt.days == done.days).all()
        assert ((review - left).dt.days == 30).all()


def test_an_empty_derived_column_of_another_predicts(device):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(500, 2)), columns=["a", "b"]).assign(wave=np.nan, product=np.nan)
    table = holes(table.assign(y=np.sin(3 * table.a * table.b) + rng.normal(0, 0.1, 500)), ["y"])
    rules = {"derived": {"wave": "sin(3 * product)", "product": "a * b"}, "predictors": {"y": "wave"}}
    done = quick(table, device, **rules)[0]
    np.testing.assert_allclose(done.wave, np.sin(3 * table.a * table.b))
    assert done.y[table.y.isna()].corr(done.wave) > 0.9


def test_few_donors_give_new_values_that_are_possible(device):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=1000)})
    table["age"] = pd.Series(np.rint(40 + 18 * table.x + 8 * rng.normal(size=1000)).clip(0), dtype="Int64")
    table.loc[15:, "age"] = None
    imp = gm.impute(table, m=5, seed=1, device=device)
    assert_completes(imp[0], table)
    assert imp[0].age.nunique() > 60
    assert imp.long().age.min() >= 0
    assert imp.pool("age ~ x").table.estimate["x"] == pytest.approx(18, abs=5)


@pytest.mark.parametrize("method", ["mixgb-oob", "norm", "sample"])
@pytest.mark.parametrize("last", ["2023-06-25", dt.date(2023, 6, 25), np.datetime64("2023-06-25")], ids=repr)
def test_bounds_take_dates_and_expressions(method, last, tmp_path):
    table = holes(stays().drop(columns="days"), ["admitted", "left"], 0.3)
    bounds = {"left": ("admitted + 1", last), "admitted": (None, "left - 1")}
    imputer = gm.Imputer(m=1, seed=1, device="cpu", method=method, bounds=bounds)
    fitted = imputer.fit_impute(table)[0]
    imputer.save(tmp_path / "model")
    for done in fitted, gm.load(tmp_path / "model").transform(table):
        assert_completes(done, table)
        assert (done.left > done.admitted)[table.isna().any(axis=1)].all()
        assert done.left[table.left.isna() & table.admitted.notna()].max() <= pd.Timestamp("2023-06-25")
        assert done.left.equals(done.left.dt.normalize())


@pytest.mark.parametrize("options", [{}, {"analysis": "x ~ y * count"}, {"pmm_type": None}], ids=str)
def test_bounds_follow_each_chains_values(device, options):
    table = mixed(200)
    for done in quick(table, device, bounds={"count": ("y - 0.5", "y + 2"), "y": (None, "x + 1")}, **options):
        assert_completes(done, table)
        assert (done["count"] - done.y)[table["count"].isna()].between(-0.5, 2).all()
        assert (done.y <= done.x + 1)[table.y.isna()].all()


def test_a_date_in_quotes_is_compared_in_the_columns_zone():
    table = linear(48)[0].assign(when=pd.date_range("2023-03-01", periods=48, freq="h", tz="Asia/Tokyo"))
    done = quick(table, where={"y": "'2023-03-01 02:00' < when < '2023-03-02'"})[0]
    assert list(done.index[table.y.isna() & done.y.notna()]) == list(range(3, 24, 3))


def test_delta_shifts_the_rows_where_its_conditions_hold(device):
    table = linear(300)[0].assign(arm=["drug", "placebo"] * 150)
    delta = {"y": {"arm == 'drug'": -2, "x > 1": 0.5}}
    expected = (-2 * (table.arm == "drug") + 0.5 * (table.x > 1))[table.y.isna()].to_numpy()
    moved, plain = (drawn(quick(table, device, delta=each), table, "y") for each in (delta, None))
    np.testing.assert_allclose(moved, plain + expected)
    moved, plain = (
        gm.Imputer(m=1, seed=1, device=device, delta=each).fit(table.dropna()).transform(table).y
        for each in (delta, None)
    )
    np.testing.assert_allclose((moved - plain)[table.y.isna()], expected)


def test_delta_takes_a_count_past_its_largest_donor_but_not_below_zero(device):
    table = holes(sums("counts", 600)[["b", "x"]], ["b"])
    up, down, plain = (drawn(quick(table, device, delta={"b": each}), table, "b") for each in (20, -3, 0))
    assert (up - plain).mean() == 20
    assert down.min() == 0


def test_delta_reads_an_imputed_condition_and_keeps_integers(device):
    table = mixed(2000)[["x", "count", "flag"]]
    done = quick(table, device, delta={"count": {"flag": 3}}, predictors=["x"])[0]
    assert_completes(done, table)
    rows = done[table["count"].isna() & table.flag.isna()]
    shift = (rows["count"] - 3 * rows.x).groupby(rows.flag).mean()
    assert shift[True] - shift[False] == pytest.approx(3, abs=1.5)


@pytest.mark.parametrize("longest", [30, 200])
def test_a_long_stay_never_ends_before_it_starts(device, longest):
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(300, size=600), "D")
    full = pd.DataFrame(
        {"start": start, "end": start + pd.to_timedelta(rng.integers(longest, size=600), "D")}
    )
    table = full.mask(rng.random(full.shape) < 0.2)
    imputer = gm.Imputer(m=3, seed=1, device=device)
    for done in imputer.fit_impute(table).long(), imputer.impute(table).long():
        days = (done.end - done.start).dt.days
        assert days.min() >= 0
        assert days.mean() == pytest.approx((full.end - full.start).dt.days.mean(), rel=0.1)
