"""Tables whose rows come in clusters: what is found, and what the imputations keep."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import gpumixgb as gm
from gpumixgb.options import Options
from gpumixgb.plan.clusters import detect
from gpumixgb.table.adapters import wrap


def panel(people=200, visits=5, seed=0, icc=0.7):
    """People in two arms, with a height each, and an outcome that has no trend."""
    rng = np.random.default_rng(seed)
    person, visit = np.indices((people, visits)).reshape(2, -1)
    level, x = rng.normal(size=people)[person], rng.normal(size=len(person))
    y = icc**0.5 * level + (1 - icc) ** 0.5 * rng.normal(size=len(person))
    height = (170 + 5 * level + rng.normal(0, 5, people)[person]).round(3)
    columns = {"patient": person + 1, "visit": visit, "arm": person % 2, "height": height, "x": x, "y": y}
    return pd.DataFrame(columns)


def with_gaps(table, *names, share=0.3, seed=1):
    rng = np.random.default_rng(seed)
    return table.assign(**{name: table[name].mask(rng.random(len(table)) < share) for name in names})


def dropped_out(y):
    """Mark the visits after people leave, which they do the sooner the higher their last value."""
    leaves = np.random.default_rng(2).random(y[:, 1:].shape) < expit(1.5 * y[:, :-1] - 2.2)
    return np.column_stack([np.zeros(len(y), bool), leaves.cumsum(axis=1) > 0]).ravel()


def icc(values, ids):
    groups = pd.Series(np.asarray(values, float)).groupby(np.asarray(ids))
    return 1 - groups.var().mean() / np.var(np.asarray(values, float))


def found(table, **options):
    return tuple(detect(wrap(table), Options(**options)).values())


def test_dropout_that_follows_the_last_value_leaves_no_false_trend(device):
    full = panel(1500).drop(columns="height")
    gone = dropped_out(full.y.to_numpy().reshape(-1, 5))
    table = full.assign(y=full.y.mask(gone)).sample(frac=1, random_state=0)
    imp = gm.impute(table, m=3, seed=1, device=device)
    assert (imp.settings["cluster"], imp.settings["time"]) == ("patient", "visit")
    assert "Clusters: 'patient'" in str(imp)
    last = full.y[full.visit == 4].mean()
    assert table.y[table.visit == 4].mean() < last - 0.3
    assert np.mean([done.y[done.visit == 4].mean() for done in imp]) == pytest.approx(last, abs=0.05)


@pytest.mark.parametrize("kind", ["number", "two values", "category"])
@pytest.mark.parametrize("time", ["visit", None])
def test_the_intraclass_correlation_is_kept_with_uneven_and_empty_clusters(kind, time, device):
    full = panel(600, 8, icc=0.6).drop(columns="height").sample(frac=0.75, random_state=0)
    if kind != "number":
        cuts = [-9, 0.3, 9] if kind == "two values" else [-9, -0.5, 0.5, 9]
        full["y"] = pd.cut(full.y, cuts, labels=list("abc")[: len(cuts) - 1], ordered=False)
    table = with_gaps(full, "y", share=0.4)
    table["y"] = table.y.mask(table.patient % 5 == 0)

    def measure(done):
        return icc(done.y if kind == "number" else done.y == "a", done.patient)

    imp = gm.impute(table, m=3, seed=1, time=time, device=device)
    assert np.mean([measure(done) for done in imp]) == pytest.approx(measure(full), abs=0.035)
    empty = table.patient % 5 == 0
    assert np.mean([measure(done[empty]) for done in imp]) == pytest.approx(measure(full), abs=0.08)


def test_gaps_follow_their_neighbours_at_irregular_times():
    rng = np.random.default_rng(0)
    lags = rng.exponential(1, (150, 20)) + 0.05
    y = rng.normal(size=lags.shape)
    for visit in range(1, 20):
        kept = 0.85 ** lags[:, visit]
        y[:, visit] = kept * y[:, visit - 1] + (1 - kept**2) ** 0.5 * y[:, visit]
    seen = pd.Timestamp("2020-01-01") + pd.to_timedelta(lags.cumsum(axis=1).ravel() * 30, "D")
    full = pd.DataFrame({"id": np.repeat([f"P{k}" for k in range(150)], 20), "seen": seen, "y": y.ravel()})
    imp = gm.impute(with_gaps(full, "y", share=0.4).sample(frac=1, random_state=0), m=2, seed=1)
    assert imp.settings["time"] == "seen"
    for done in imp:
        steps = np.diff(done.sort_index().y.to_numpy().reshape(y.shape))
        assert steps.std() == pytest.approx(np.diff(y).std(), rel=0.08)


def test_a_state_that_seldom_changes_changes_as_seldom_once_imputed():
    rng = np.random.default_rng(0)
    states = rng.integers(0, 3, (400, 10))
    for visit in range(1, 10):
        states[:, visit] = np.where(rng.random(400) < 0.85, states[:, visit - 1], states[:, visit])
    weeks = ["Baseline", *(f"Week {2 * visit}" for visit in range(1, 10))]
    full = panel(400, 10)[["patient"]].assign(visit=weeks * 400, job=np.array(list("abc"))[states.ravel()])
    for done in gm.impute(with_gaps(full, "job", share=0.4).sample(frac=1, random_state=0), m=2, seed=1):
        jobs = done.sort_index().job.to_numpy().reshape(states.shape)
        assert (jobs[:, 1:] != jobs[:, :-1]).mean() == pytest.approx((np.diff(states) != 0).mean(), abs=0.025)


def test_a_long_series_and_the_cluster_means_of_other_columns_are_used():
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(100), 150)
    x = rng.normal(size=100)[ids] + rng.normal(size=len(ids))
    context = pd.Series(x).groupby(ids).transform("mean")
    full = pd.DataFrame({"site": ids, "day": np.arange(len(ids)) % 150, "x": x})
    full["y"] = 2 * context - x + np.sin(full.day / 10 + ids) / 2 + rng.normal(0, 0.1, len(ids))
    table = with_gaps(full, "y", share=0.2).assign(y=lambda table: table.y.mask(ids < 10))
    errors = gm.impute(table, m=1, seed=1)[0].y - full.y
    assert errors[ids < 10].std() < 0.7
    assert errors[table.y.isna() & (ids >= 10)].std() < 0.25


@pytest.mark.parametrize("options", [{}, {"pmm_type": None}, {"delta": {"height": 3}}, {"by": "arm"}])
def test_a_constant_column_keeps_known_values_and_has_one_for_each_cluster(options, device):
    full = panel().assign(sex=lambda table: np.where(table.height > 170, "m", "f"))
    table = with_gaps(full, "height", "sex", "y")
    unknown = table.patient % 4 == 1
    table.loc[unknown, ["height", "sex"]] = np.nan
    known = table.groupby("patient").height.transform("count") > 0
    for done in gm.impute(table, m=2, seed=1, device=device, **options):
        assert (done.groupby("patient")[["height", "sex"]].nunique() == 1).all(axis=None)
        assert done.height[known].equals(full.height[known])
        assert done.height[unknown].corr(full.y[unknown]) > 0.25


def test_a_column_of_a_second_id_has_one_value_for_each():
    rng, full = np.random.default_rng(0), panel(300, 3).rename(columns={"patient": "pupil"})
    full["teacher"] = rng.integers(0, 20, len(full)) + 20 * full.visit
    full["experience"] = rng.gamma(3, 4, 60)[full.teacher]
    table = with_gaps(full, "experience", "y")
    table.loc[table.teacher < 5, "experience"] = np.nan
    imp = gm.impute(table, m=1, seed=1)
    assert imp.settings["cluster"] == "pupil"
    assert (imp[0].groupby("teacher").experience.nunique() == 1).all()
    assert imp[0].experience[table.teacher >= 5].equals(full.experience[table.teacher >= 5])


@pytest.mark.parametrize(
    "spell",
    [str, float, lambda k: f"P-{k:04}", lambda k: 10**17 + k],
    ids=["digits", "float", "text", "huge"],
)
@pytest.mark.parametrize("name", ["patient", "g"])
def test_ids_of_any_type_and_name_are_found_in_any_order(spell, name):
    table = with_gaps(panel(), "y").sample(frac=1, random_state=0)
    table = table.assign(patient=table.patient.map(spell)).rename(columns={"patient": name, "visit": "k"})
    assert found(table) == (name, "k")
    assert found(table.astype({name: "category"})) == (name, "k")


def test_more_ids_than_the_matrix_keeps_and_ids_that_are_nearly_all_distinct_are_used():
    table = panel(9000, 2, icc=0.95).assign(patient=lambda table: "P" + table.patient.astype(str))
    for rows in table, table[(table.visit == 0) | (table.index < 3000)]:
        holes = rows.assign(y=rows.y.mask((rows.visit == 1) & (rows.index % 4 == 1)))
        imp = gm.impute(holes, m=1, seed=1)
        assert imp.settings["cluster"] == "patient"
        assert (imp[0].y - rows.y)[holes.y.isna()].std() < 0.55


def test_ordinary_columns_are_no_ids_and_the_result_is_as_without_the_search():
    rng, rows = np.random.default_rng(0), 4000
    codes = {"region": 12, "sex": 2, "place": 100, "year": 30, "age": 70, "income": 800}
    table = pd.DataFrame({name: rng.integers(0, count, rows) for name, count in codes.items()})
    effects = sum(rng.normal(size=codes[name])[table[name]] for name in ("region", "place", "year"))
    table["y"] = effects + np.sin(table.age / 9) + np.sin(table.income / 99) + rng.normal(size=rows)
    table = with_gaps(table.astype({"place": str}).sort_values("year").assign(id=range(rows)), "y")
    imp = gm.impute(table, m=1, seed=1)
    assert (imp.settings["cluster"], imp.settings["time"]) == (None, None)
    assert imp[0].equals(gm.impute(table, m=1, seed=1, cluster=None)[0])


def test_a_quantity_beside_its_square_is_no_id():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"experience": rng.integers(0, 50, 1000), "y": rng.normal(size=1000)})
    assert found(with_gaps(table.assign(square=table.experience**2), "square")) == (None, None)


def test_an_id_is_taken_only_where_its_rows_are_alike_and_the_options_allow():
    table = with_gaps(panel(), "y")
    assert found(with_gaps(panel(icc=0), "y")) == (None, None)
    assert found(table, time=None) == ("patient", None)
    assert found(table, exclude="visit") == ("patient", None)
    assert found(table, exclude="patient", cluster="patient") == ("patient", "visit")
    for options in (
        {"exclude": ["patient", "height"]},
        {"predictors": ["x"]},
        {"method": "pmm"},
        {"cluster": None},
    ):
        assert found(table, **options) == (None, None)


def test_the_id_acts_as_no_number_and_rows_with_no_id_stand_alone():
    table = with_gaps(panel(), "y", "height")
    imp = gm.impute(table, m=1, seed=1, predictors=["patient", "visit", "x", "height"])
    squared = gm.impute(
        table.assign(patient=table.patient**2), m=1, seed=1, predictors=["patient", "visit", "x", "height"]
    )
    assert imp[0].y.equals(squared[0].y)
    with pytest.warns(gm.PassedThroughWarning, match="'patient' .*cluster"):
        done = gm.impute(with_gaps(table, "patient", share=0.1, seed=5), m=1, seed=1)[0]
    assert done.patient.isna().any() and done[["y", "height"]].notna().all(axis=None)
    assert done.height[done.patient.isna() & table.height.isna()].nunique() > 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "ward"}, "'ward', which is not a column"),
        ({"cluster": "patient", "method": "mixgb-boot"}, "Use the default method, or leave out `cluster`"),
        ({"cluster": "patient", "pmm_type": 1}, "pmm_type=1"),
        ({"cluster": None, "time": "visit"}, "Name `cluster`"),
        ({"cluster": "patient", "time": "patient"}, "both `cluster` and `time`"),
        ({"cluster": "patient", "columns": ["patient"]}, "both `cluster` and `columns`"),
        ({"cluster": "patient", "by": "patient"}, "both `cluster` and `by`"),
        ({"cluster": pd.Series(range(100))}, "one column's name"),
        ({"cluster": "one"}, "has one value"),
        ({"cluster": "none"}, "empty"),
    ],
)
def test_options_that_cannot_hold_are_refused(options, message):
    with pytest.raises(gm.InputError, match=message):
        gm.impute(with_gaps(panel(20), "y").assign(one=1, none=np.nan), **options)


def test_clusters_come_before_an_analysis_model():
    table = with_gaps(panel(), "y")
    with pytest.warns(UserWarning, match="cluster=None"):
        imp = gm.impute(table, m=1, seed=1, analysis="y ~ arm * visit")
    assert imp[0].equals(gm.impute(table, m=1, seed=1)[0])


def test_where_and_derived_hold_with_clusters():
    full = panel().assign(ratio=lambda table: table.y / table.height)
    table = with_gaps(full, "y", "height").assign(ratio=lambda table: table.y / table.height)
    with pytest.warns(UserWarning, match="keeps"):
        done = gm.impute(table, m=1, seed=1, where={"y": "patient <= 150"}, derived={"ratio": "y / height"})[
            0
        ]
    assert done.y.isna().equals(table.y.isna() & (table.patient > 150))
    np.testing.assert_allclose(done.ratio, done.y / done.height)
    assert icc(done.y[:750], done.patient[:750]) > 0.6


def test_a_run_goes_on_from_a_checkpoint_or_its_result_and_knows_its_clusters(tmp_path):
    table = with_gaps(panel(60), "x", "y", "height")
    imp = gm.impute(table, m=2, seed=1, checkpoint=tmp_path)
    assert gm.impute(table, m=2, seed=1, checkpoint=tmp_path)[1].equals(imp[1])
    assert imp.iterate(1)[1].equals(gm.impute(table, m=2, seed=1, maxit=5)[1])
    with pytest.raises(gm.InputError, match="other options"):
        gm.impute(table, m=2, seed=1, checkpoint=tmp_path, time=None)
    with pytest.raises(gm.InputError, match="other options"):
        gm.impute(table.assign(patient=np.roll(table.patient, 1)), m=2, seed=1, checkpoint=tmp_path)


@pytest.mark.parametrize("seed", range(12))
def test_any_small_clustered_table_is_filled(seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.integers(6, 60))
    table = pd.DataFrame(
        {"id": np.arange(rows) % rng.integers(2, rows + 1), "t": rng.integers(0, seed + 1, rows)}
    )
    table = table.assign(
        y=rng.normal(size=rows), k=rng.choice(list("abc"), rows), b=rng.random(rows) < 0.2, c=1.0
    )
    table = pd.concat(
        [table[:2], with_gaps(table[2:].astype({"b": "boolean"}), *"tykbc", share=rng.random())]
    )
    done = gm.impute(table, m=1, seed=seed, cluster="id", time="t", bootstrap=seed % 3 > 0)[0]
    assert done.notna().all(axis=None)
    assert done.y[table.y.notna()].equals(table.y.dropna())


@pytest.mark.parametrize("options", [{}, {"time": None}, {"by": "arm"}])
def test_new_rows_use_their_known_cluster_and_their_own_other_rows(options, device, tmp_path):
    full = panel(300, 6, icc=0.9).assign(patient=lambda table: "P" + table.patient.astype(str))
    full["high"] = np.where(panel(300, 6, seed=3, icc=0.95).y > 0, "yes", "no")
    is_old, blank = full.index < 1200, {"y": np.nan, "height": np.nan, "high": None}
    gm.Imputer(m=2, seed=1, device=device, **options).fit(
        with_gaps(full[is_old & (full.visit < 5)], "y")
    ).save(tmp_path / "model")
    model = gm.load(tmp_path / "model", device)

    later = full[is_old & (full.visit == 5)]
    done = model.transform(later.assign(**blank))
    assert done.height.equals(later.height)
    assert (done.y - later.y).std() < 0.7
    assert (done.high == later.high).mean() > 0.75

    others = full[~is_old]
    holes = others.mask(
        pd.DataFrame(dict.fromkeys(blank, others.visit > 3)).reindex(columns=others.columns, fill_value=False)
    )
    done = model.transform(holes)
    assert done.height.equals(others.height)
    assert (done.y - others.y)[holes.y.isna()].std() < 0.65
    assert model.transform(holes[60:120]).equals(done[60:120])

    done = model.transform(others.assign(**blank))
    assert (done.groupby("patient").height.nunique() == 1).all()
    assert done.height.nunique() > 30
    assert icc(done.y, done.patient) > 0.75


def test_a_row_whose_time_is_missing_takes_its_place_among_the_others(device):
    rng, full = np.random.default_rng(0), panel(100, 8).drop(columns="visit")
    full["age"] = rng.uniform(20, 60, 100).repeat(8) + np.tile(np.arange(8), 100)
    full["y"] = rng.normal(size=(100, 8)).cumsum(axis=1).ravel()
    table = with_gaps(full, "age", "y", share=0.2)
    imp = gm.impute(table, m=1, seed=1, device=device)
    assert imp.settings["time"] == "age"
    assert (imp[0].y - full.y)[table.y.isna() & table.age.isna()].std() < 1.5
    assert 1 < (imp[0].age - imp[0].groupby("patient").age.transform("mean"))[table.age.isna()].std() < 3


def test_columns_that_drop_out_together_and_follow_each_other_stay_unbiased():
    rng, full = np.random.default_rng(0), panel(6000)[["patient", "visit"]]
    y = rng.normal(size=(6000, 5))
    for visit in range(1, 5):
        y[:, visit] = 0.8 * y[:, visit - 1] + 0.6 * y[:, visit]
    x = 0.7 * np.column_stack([rng.normal(size=6000), y[:, :-1]]) + 0.7 * rng.normal(size=y.shape)
    full = full.assign(x=x.ravel(), y=y.ravel())
    table = full.assign(**full[["x", "y"]].mask(pd.Series(dropped_out(y)), axis=0))
    last = pd.concat(gm.impute(table, m=2, seed=1)).query("visit == 4")
    np.testing.assert_allclose(last[["x", "y"]].mean(), [x[:, 4].mean(), y[:, 4].mean()], atol=0.07)
    np.testing.assert_allclose(last[["x", "y"]].std(), 1, atol=0.06)


def test_a_category_of_very_many_levels_keeps_its_spells_in_the_table_and_in_new_rows(device):
    rng = np.random.default_rng(0)
    states = rng.integers(0, 100, (500, 6))
    for visit in range(1, 6):
        states[:, visit] = np.where(rng.random(500) < 0.8, states[:, visit - 1], states[:, visit])
    full = panel(500, 6)[["patient", "visit"]].assign(job=[f"j{state}" for state in states.ravel()])
    model, holes = gm.Imputer(m=1, seed=1, device=device), with_gaps(full, "job", share=0.4)
    for done in model.fit_impute(holes)[0], model.transform(holes.assign(patient=holes.patient + 500)):
        jobs = done.job.to_numpy().reshape(states.shape)
        assert (jobs[:, 1:] == jobs[:, :-1]).mean() == pytest.approx((np.diff(states) == 0).mean(), abs=0.03)
        assert (done.job == full.job)[holes.job.isna()].mean() > 0.6
