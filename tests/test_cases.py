"""Inputs that trip other imputers."""

import tracemalloc
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tables import METHODS, assert_completes, drawn, linear, mixed, quick

import gpumixgb as gm


@pytest.fixture(params=METHODS[:2])
def run(request, device):
    """`quick` on each device, by the default method and by the paper's."""
    return lambda table, **options: quick(table, device, method=request.param, **options)


def beside_x(column):
    return pd.DataFrame({"x": np.linspace(-1, 1, len(column)), "v": column})


def test_a_single_gap_of_each_type_is_filled(run):
    table = mixed().dropna().reset_index(drop=True)
    table["rank"] = pd.qcut(table["x"], 3)
    table["day"] = pd.Timestamp("2020") + pd.to_timedelta(table["count"].astype(int), "D")
    table = table.mask(np.eye(*table.shape, dtype=bool))
    assert_completes(run(table)[0], table)


def test_a_table_of_one_column_is_filled(run):
    table = mixed()[["y"]]
    assert_completes(run(table)[0], table)


def test_nothing_missing_gives_m_copies(run, rounds):
    table = mixed().dropna()
    assert [done.equals(table) for done in run(table, m=3)] == [True] * 3
    assert not rounds


def test_fewer_observed_values_than_donors_are_all_used(run):
    table = beside_x([7, None, None, 9, None, None])
    assert set(drawn(run(table, m=8), table, "v").ravel()) == {7, 9}


@pytest.mark.parametrize(
    ("value", "dtype"), [(2.5, "float64"), (True, "boolean"), ("a", pd.CategoricalDtype(["b", "a"]))]
)
@pytest.mark.parametrize("pmm_type", [None, 0, 1, 2, 3])
def test_a_constant_column_is_filled_with_its_value(run, value, dtype, pmm_type):
    table = beside_x(pd.Series([value, value, None] * 10, dtype=dtype))
    assert (drawn(run(table, pmm_type=pmm_type), table, "v") == value).all()


def test_a_class_that_a_resample_lacks_does_no_harm(run):
    table = beside_x(pd.Series([True] + [False, False, None] * 10, dtype="boolean"))
    assert drawn(run(table, m=8), table, "v").mean() < 0.25


def test_a_level_seen_once_stays_rare(run):
    table = beside_x(["x"] * 300 + [None] * 60 + ["y"] * 300 + ["z"])
    imp = run(table, m=4)
    values = drawn(imp, table, "v")
    assert set(values.ravel()) <= {"x", "y", "z"}
    assert (values == "z").mean() < 0.1
    assert np.isfinite(imp.trace[["mean", "variance"]]).all(axis=None)


def test_integer_labels_are_not_confused_with_codes(run):
    truth = np.repeat([5, 70, 900], 100)
    column = pd.Series(pd.Categorical(truth, categories=[900, 1, 70, 5]))
    table = beside_x(column.where(np.arange(300) % 5 == 0))
    values = drawn(run(table), table, "v")
    assert set(values.ravel()) == {5, 70, 900}
    assert (values == truth[table["v"].isna()]).mean() > 0.7


@pytest.mark.parametrize(("levels", "ordered"), [(5, True), (40, True), (40, False), (100, False)])
def test_levels_and_their_order_are_kept_and_predicted(run, levels, ordered):
    codes = np.arange(600) * levels // 600
    names = [f"level {code}" for code in np.random.default_rng(0).permutation(levels)]
    table = beside_x(
        pd.Series(pd.Categorical.from_codes(codes, names, ordered)).mask(np.arange(600) % 5 == 0)
    )
    done = run(table, m=1, nrounds=8)[0]
    assert_completes(done, table)
    assert done["v"].cat.categories.tolist() == names
    assert np.median(np.abs(done["v"].cat.codes - codes)[::5]) <= levels / 8


@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e300])
def test_unbounded_values_are_counted_in_an_error_before_training(run, rounds, value):
    with pytest.raises(gm.InputError, match=r"'v' has 2 value.*`exclude`"):
        run(beside_x([value, value, None, *range(27)]))
    assert not rounds


@pytest.mark.parametrize(
    "column",
    [
        [np.nan] * 30,
        [None] * 30,
        pd.Categorical([None] * 30, ["a"]),
        [None, *(f"person {row}" for row in range(29))],
        [None, *([row] for row in range(29))],
        [None, *({"a": row} for row in range(29))],
    ],
    ids=["all NaN", "all None", "no level seen", "ids", "lists", "dicts"],
)
def test_an_unusable_column_is_named_and_neither_filled_nor_used(device, column):
    table = mixed(30)[["x", "y"]]
    with pytest.warns(gm.PassedThroughWarning, match="'odd'") as caught:
        imp = quick(table.assign(odd=column), device)
    assert caught.pop(gm.PassedThroughWarning).filename != gm.api.__file__
    assert list(imp.passed_through) == ["odd"]
    pd.testing.assert_frame_equal(imp[0], quick(table, device)[0].assign(odd=column))


def test_stamps_a_second_apart_predict_and_are_filled_like_numbers(run):
    seconds = np.arange(200)
    stamps = pd.Series(pd.Timestamp("2024-03-31 01:59", tz="Europe/Paris") + pd.to_timedelta(seconds, "s"))
    table = pd.DataFrame(
        {"when": stamps.mask(seconds % 7 == 0), "y": pd.Series(seconds).mask(seconds % 7 == 3)}
    )
    done = run(table, nrounds=20, maxit=2)[0]
    assert_completes(done, table)
    assert (done["when"] - stamps)[::7].abs().median() < pd.Timedelta(seconds=10)
    assert (done["y"] - seconds)[3::7].abs().median() < 10


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-5), (0, 1e-200), (0, 1e30)])
@pytest.mark.parametrize("pmm_type", [2, None])
def test_an_offset_or_a_unit_costs_no_accuracy(run, offset, scale, pmm_type):
    table, truth = linear(noise=0.1)
    values = drawn(run(table * scale + offset, m=1, nrounds=20, pmm_type=pmm_type), table, "y")
    assert np.median(np.abs((values - offset) / scale - truth)) < 0.25


def test_a_table_wider_than_long_is_filled_with_an_estimate_of_the_time_left(device, capsys):
    rng = np.random.default_rng(0)
    table = np.where(rng.random((40, 100)) < 0.1, np.nan, rng.normal(size=(40, 100)))
    assert np.isfinite(quick(table, device, m=1, nrounds=1, progress=True)[0]).all()
    shown = capsys.readouterr()
    assert "100%" in shown.err
    assert "0:00:00 left" in shown.err
    assert not shown.out


@pytest.mark.parametrize("options", [{}, {"by": "half"}, {"analysis": "y ~ x"}], ids=str)
def test_the_time_left_counts_every_step_once(monkeypatch, options):
    left = []

    def bar(steps, _):
        left.extend(range(steps))
        return nullcontext(left.pop)

    monkeypatch.setattr("gpumixgb.engine.result.progress_bar", bar)
    quick(mixed().assign(half=np.arange(120) % 2), maxit=2, **options).iterate(1)
    assert not left


def test_memory_stays_proportional_to_a_table_with_an_id_like_category():
    rows = 50_000
    table = linear(rows)[0].assign(id=pd.Categorical(np.arange(rows) // 2))
    table.loc[::9, "id"] = None
    tracemalloc.start()
    try:
        done = quick(table, m=1, nrounds=1)[0]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert done.notna().all(axis=None)
    assert peak < 1000 * rows


def test_the_same_seed_gives_the_same_values_with_one_and_four_workers(run):
    one, four = (run(mixed(), m=4, xgb_params={"nthread": n, "subsample": 0.7}).long() for n in (1, 4))
    pd.testing.assert_frame_equal(one, four, check_exact=True)


def test_a_null_among_a_pandas_dictionarys_labels_is_a_gap():
    labels = pa.array(["a"] * 20 + [None] * 5 + ["b"] * 20).dictionary_encode(null_encoding="encode")
    imp = quick(beside_x(pd.arrays.ArrowExtensionArray(labels)))
    assert (imp.filled, set(imp[0].v)) == ({"v": 5}, {"a", "b"})
