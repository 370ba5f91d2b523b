"""`ampute`: the rate, the mechanisms, and every kind of table."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpumixgb as gm
from gpumixgb.device import choose, to_host

MECHANISMS = ["mcar", "mar", "mnar"]
ROWS = 40


def every_type():
    count = np.arange(ROWS) % 4
    words = np.array(["a", "b", "c", "d"])[count]
    columns = {
        "float32": count.astype("float32"),
        "large": count + 2**62,
        "swapped": count.astype(">i4"),
        "bool": count > 1,
        "text": words,
        "objects": pd.Series([Decimal(int(value)) for value in count]),
        "ordered": pd.Categorical(words, ["d", "c", "b", "a", "unused"], ordered=True),
        "time": pd.to_datetime(count, unit="D", utc=True),
        "period": pd.period_range("2020-01", periods=ROWS, freq="M"),
        "arrow": pd.array(count, "int8[pyarrow]"),
        "sparse": pd.arrays.SparseArray(count / 2, fill_value=0.0),
        "sparse integers": pd.arrays.SparseArray(count),
    }
    return pd.DataFrame(columns).set_axis(count)


def gaps_of(values, device, *arguments, **options):
    """Where `ampute` blanks an array that lies on the device."""
    return np.isnan(to_host(gm.ampute(choose(device).asarray(values), *arguments, seed=1, **options)))


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_every_type_loses_its_share_and_keeps_the_rest(mechanism):
    table = every_type()
    holes = gm.ampute(table, 0.25, mechanism, seed=1)
    pd.testing.assert_frame_equal(table, every_type())
    assert holes.index.equals(table.index)
    for name in table:
        kept = np.asarray(holes[name].notna())
        assert kept.sum() == 30
        assert list(holes[name].array[kept]) == list(table[name].array[kept])
    changed = {name: str(holes[name].dtype) for name in table if holes[name].dtype != table[name].dtype}
    assert changed == {"large": "Int64", "swapped": "Int32", "bool": "boolean", "sparse integers": "Int64"}


def test_arrow_and_polars_keep_their_types():
    arrow = pa.Table.from_pandas(
        every_type()[["large", "bool", "text", "ordered", "time"]], preserve_index=False
    )
    arrow = arrow.append_column(pa.field("strict", pa.int64(), nullable=False), [[1] * ROWS])
    holes = gm.ampute(arrow, 0.25, seed=1)
    assert holes.schema.types == arrow.schema.types
    assert holes.field("strict").nullable
    assert {column.null_count for column in holes.columns} == {10}
    polars = pl.from_arrow(arrow)
    holes = gm.ampute(polars, 0.25, seed=1)
    assert holes.schema == polars.schema
    assert (set(holes.null_count().row(0)), set(polars.null_count().row(0))) == ({10}, {0})


@pytest.mark.cudf
def test_a_cudf_frame_is_blanked_and_scored_on_the_gpu():
    import cudf

    table = cudf.from_pandas(every_type()[["float32", "large", "bool", "text", "ordered"]])
    holes = gm.ampute(table, 0.25, "mar", seed=1)
    assert holes.dtypes.equals(table.dtypes)
    assert set(holes.to_pandas().isna().sum()) == {10}
    scores = gm.score(table, holes, table)
    assert (scores.nrmse, scores.pfc, scores.device) == (0, 0, "cuda:0")


def test_arrays_mark_gaps_as_they_can(device):
    whole = np.arange(40).reshape(20, 2)
    assert gaps_of(whole, device, 0.25).sum(axis=0).tolist() == [5, 5]
    assert gm.ampute(whole.astype("float32")).dtype == "float32"
    masked = gm.ampute(np.ma.array(whole), 0.25)
    assert (masked.dtype, masked.mask.sum()) == (whole.dtype, 10)
    with pytest.raises(gm.InputError, match="would round"):
        gm.ampute(whole + 2**60)


def test_ids_and_nested_columns_get_gaps_only_when_named():
    table = pd.DataFrame({"x": np.arange(20.0), "id": list("abcdefghijklmnopqrst"), "nested": [[1]] * 20})
    assert gm.ampute(table).isna().sum().tolist() == [2, 0, 0]
    assert gm.ampute(table, columns=["id", "nested"]).isna().sum().tolist() == [0, 2, 2]
    assert gm.ampute(table, categorical="id", exclude="x").isna().sum().tolist() == [0, 2, 0]
    with pytest.raises(gm.InputError, match="'nested' is nested"):
        gm.ampute(table, 0.1, "mnar", "nested")


@given(st.integers(1, 60), st.floats(0, 0.99), st.sampled_from(MECHANISMS), st.integers(0, 99))
def test_the_rate_is_exact_and_old_gaps_stay(device, rows, rate, mechanism, seed):
    values = np.random.default_rng(seed).integers(0, 3, (rows, 2)).astype(float)
    values[1::3, 0] = np.nan
    before, after = np.isnan(values), gaps_of(values, device, rate, mechanism, 0)
    seen = rows - before.sum()
    assert after[before].all()
    assert (after & ~before).sum(axis=0).tolist() == [min(round(rate * seen), seen - 1), 0]


@pytest.mark.parametrize(
    ("mechanism", "options", "links"),
    [
        ("mcar", {}, np.zeros((3, 3))),
        ("mnar", {}, np.eye(3)),
        ("mar", {}, 1 - np.eye(3)),
        ("mar", {"causes": {0: 2}}, [[0, 0, 1], [0, 0, 0], [0, 0, 0]]),
    ],
)
def test_gaps_depend_on_what_the_mechanism_says_and_on_nothing_else(device, mechanism, options, links):
    values = np.random.default_rng(0).normal(size=(20_000, 3))
    gaps = gaps_of(values, device, 0.2, mechanism, **options)
    scores = gaps.T @ (values - values.mean(axis=0)) / np.sqrt(0.16 * len(values))
    assert np.where(links, scores > 10, np.abs(scores) < 4).all()
    assert gaps.sum(axis=0).tolist() == [4000, 4000, 0 if options else 4000]


def test_random_gaps_leave_a_cause_in_every_row(device):
    assert not gaps_of(np.random.default_rng(0).normal(size=(500, 2)), device, 0.4, "mar").all(axis=1).any()


def test_the_cause_is_the_most_correlated_complete_column(device):
    values = np.random.default_rng(0).normal(size=(5000, 3))
    values[:, 0] -= values[:, 2]
    assert (
        gaps_of(values, device, 0.2, "mar", 0) == gaps_of(values, device, 0.2, "mar", 0, causes={0: 2})
    ).all()


def test_the_seed_fixes_the_gaps():
    table = np.zeros((100, 2))
    first, again, other = (np.isnan(gm.ampute(table, seed=seed)) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": 10}, "0.1 for 10%"),
        ({"rate": float("nan")}, "0.1 for 10%"),
        ({"mechanism": "MAR"}, "'mcar', 'mar', 'mnar'"),
        ({"columns": "z"}, "'z', which is not a column"),
        ({"columns": []}, "no column"),
        ({"columns": "x", "exclude": "x"}, "'x' is to get"),
        ({"causes": {"x": "y"}}, "mechanism='mar'"),
        ({"mechanism": "mar", "causes": ["x"]}, "must map"),
        ({"mechanism": "mar", "causes": {"x": "x"}}, "'x' is a cause"),
        ({"mechanism": "mar", "exclude": "y"}, "'x' is the only"),
        ({"mechanism": "mar", "rate": 0.8}, "Lower the rate"),
    ],
)
def test_bad_input_names_the_remedy(options, message):
    with pytest.raises(gm.InputError, match=message):
        gm.ampute(pd.DataFrame({"x": range(50), "y": range(50)}), **{"seed": 1, **options})
