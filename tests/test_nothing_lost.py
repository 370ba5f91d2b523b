"""Names, order, index, dtypes and observed bits are kept, and the caller's table is left alone."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tables import assert_completes, mixed, quick

import gpumixgb as gm

ROWS = 30
STEP, GAPS = np.arange(ROWS) % 3, np.arange(ROWS) % 5 == 0
FLOATS, WORDS, BOOLS = [-0.0, 0.1, 7.0], ["", "00123", "é"], [False, True, True]
DECIMALS = [Decimal("0.10"), Decimal("0.20"), Decimal("9.99")]
DATES, TIMES = [dt.date(2020, 1, day) for day in (1, 2, 3)], [dt.time(hour) for hour in (1, 2, 3)]
STAMPS = [dt.datetime(2024, 3, 31, 0, 59, second) for second in (1, 2, 3)]
SPANS = [dt.timedelta(seconds=second) for second in (-1, 0, 5)]
HUGE = [2**64 - 3, 2**64 - 2, 2**64 - 1]

ARROW = [
    (FLOATS, pa.float64()),
    (FLOATS, pa.float32()),
    ([-128, 0, 127], pa.int8()),
    ([-(2**63), 0, 2**63 - 1], pa.int64()),
    (HUGE, pa.uint64()),
    (BOOLS, pa.bool_()),
    (WORDS, pa.string()),
    (WORDS, pa.large_string()),
    (WORDS, pa.dictionary(pa.int8(), pa.string())),
    ([b"", b"\xff", b"a"], pa.binary()),
    (DECIMALS, pa.decimal128(5, 2)),
    (DATES, pa.date32()),
    (TIMES, pa.time64("us")),
    (STAMPS, pa.timestamp("ns", "Europe/Paris")),
    (SPANS, pa.duration("ms")),
]
PANDAS = [
    *((FLOATS, dtype) for dtype in ("float16", "float32", "float64", ">f8", "Float32", "Float64", object)),
    ([5e-324, 1e-300, 1e30], "float64"),
    ([-128, 0, 127], "Int8"),
    ([2**62, 2**62 + 1, 2**62 + 2], "Int64"),
    (HUGE, "UInt64"),
    (BOOLS, "boolean"),
    (WORDS, "string[python]"),
    (WORDS, "string[pyarrow]"),
    ([5, 70, 900], pd.CategoricalDtype([900, 1, 5, 70])),
    (WORDS, pd.CategoricalDtype(WORDS[::-1], ordered=True)),
    (STAMPS, "datetime64[s]"),
    (STAMPS, "datetime64[ns, Europe/Paris]"),
    (SPANS, "timedelta64[ms]"),
    (["2020-01", "2020-02", "2021-01"], "period[M]"),
    ([1.0, 2.0, 3.0], pd.SparseDtype("float64")),
    ([0.0, 2.0, 3.0], pd.SparseDtype("float32", 0.0)),
    *((values, object) for values in (WORDS, BOOLS, DECIMALS, DATES, TIMES, STAMPS, SPANS)),
    ([1, 2.5, 3], object),
    ([10**30, 10**30 + 1, 2 * 10**30], object),
    *((values, pd.ArrowDtype(kind)) for values, kind in ARROW),
]
OPTIONS = [{}, {"pmm_type": None}, {"categorical": "v"}]


def cycled(values):
    return [None if gap else values[step] for step, gap in zip(STEP, GAPS, strict=True)]


def label(value):
    return type(value[-1]).__name__ if isinstance(value, list) else str(value)


def assert_lists_complete(after, before):
    assert None not in after
    assert [repr(cell) for cell, gap in zip(after, GAPS, strict=True) if not gap] == [
        repr(cell) for cell in before if cell is not None
    ]


@pytest.mark.parametrize(("values", "dtype"), PANDAS, ids=label)
def test_a_pandas_column_keeps_its_dtype_and_observed_values(values, dtype):
    table = pd.DataFrame({"x": STEP, "v": pd.Series(cycled(values), dtype=dtype)})
    before = table.copy()
    for options in OPTIONS:
        imp = quick(table, m=1, **options)
        assert_completes(imp[0], before)
        assert_completes(imp.long()["v"].to_frame(), before["v"].to_frame())
    pd.testing.assert_frame_equal(table, before, check_exact=True)


@pytest.mark.parametrize(("values", "kind"), [*ARROW, (WORDS, pa.string_view())], ids=label)
def test_a_chunked_arrow_column_keeps_its_type_and_observed_values(values, kind):
    cells = cycled(values)
    column = pa.chunked_array([pa.array(part, kind) for part in (cells[:11], [], cells[11:])])
    schema = pa.schema(
        [pa.field("x", pa.int64(), False), pa.field("v", kind, metadata={"a": "b"})], {"c": "d"}
    )
    table = pa.table([STEP, column], schema)
    for options in OPTIONS:
        imp = quick(table, m=1, **options)
        assert imp[0].schema.equals(schema, check_metadata=True)
        assert_lists_complete(imp[0]["v"].to_pylist(), column.to_pylist())
        assert imp.long().select(["x", "v"]).equals(imp[0])


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        *ARROW,
        (WORDS, lambda polars: polars.Enum(["unused", *WORDS[::-1]])),
        ([10**30, 10**30 + 1, 2 * 10**30], lambda polars: polars.Int128),
        (WORDS, lambda polars: polars.Object),
    ],
    ids=lambda value: "polars" if callable(value) else label(value),
)
def test_a_polars_column_keeps_its_dtype_and_observed_values(values, dtype):
    polars, cells = pytest.importorskip("polars"), cycled(values)
    column = (
        polars.Series(cells, dtype=dtype(polars))
        if callable(dtype)
        else polars.Series(pa.array(cells, dtype))
    )
    table = polars.DataFrame({"x": STEP, "v": column})
    for options in OPTIONS:
        imp = quick(table, m=1, **options)
        assert imp[0].schema == imp.long().drop(".imp", ".id").schema == table.schema
        assert_lists_complete(imp[0]["v"].to_list(), column.to_list())


@pytest.mark.parametrize("options", [{}, {"categorical": "v"}], ids=str)
@pytest.mark.parametrize("library", ["arrow", "arrow-backed", "polars"])
def test_nan_and_null_are_both_gaps(library, options):
    table = pa.table({"x": STEP, "v": [1.0, 2.0, None, float("nan"), 2.0] * 6})
    if library != "arrow":
        is_polars = library == "polars"
        table = (
            pytest.importorskip("polars").DataFrame(table)
            if is_polars
            else table.to_pandas(types_mapper=pd.ArrowDtype)
        )
    imp = quick(table, **options)
    assert imp.filled == {"v": 12}
    assert set(np.asarray(imp[0]["v"])) == {1.0, 2.0}


@pytest.mark.parametrize(
    ("dtype", "order"), [("float16", "C"), ("float32", "F"), (">f8", "C"), (object, "C")]
)
@pytest.mark.parametrize("options", [{}, {"pmm_type": None}, {"categorical": 1}], ids=str)
def test_a_numpy_array_keeps_its_dtype_and_observed_bits(dtype, order, options):
    table = np.array([STEP, np.where(GAPS, np.nan, np.take(FLOATS, STEP))]).T.astype(dtype, order=order)
    done = quick(table, **options)[0]
    assert type(done) is np.ndarray
    assert done.dtype == table.dtype
    assert repr(done[~GAPS].tolist()) == repr(table[~GAPS].tolist())
    assert not pd.isna(done).any()
    assert pd.isna(table[GAPS, 1]).all()


@pytest.mark.parametrize(
    ("values", "dtype"), [([10, 20, 30], "int16"), (HUGE, "uint64"), (BOOLS, "bool")], ids=label
)
@pytest.mark.parametrize("options", [{}, {"pmm_type": None}], ids=str)
def test_masked_cells_are_gaps_and_what_they_hide_is_never_used(values, dtype, options):
    data = np.array(values, dtype)[np.c_[STEP, STEP]]
    data[GAPS, 1] = 99
    table = np.ma.array(data, mask=np.c_[np.zeros(ROWS, bool), GAPS])
    imp = quick(table, **options)
    assert imp[0].dtype == table.dtype
    assert set(imp[0][:, 1].tolist()) == set(values)
    assert imp[0][~GAPS].tolist() == data[~GAPS].tolist()
    assert imp.long()[:ROWS, 2:].tolist() == imp[0].tolist()
    assert table.mask[GAPS, 1].all()


@pytest.mark.parametrize(
    "names",
    [
        pd.Index(["a[0]<b", "", "é \n"], name="names"),
        pd.Index(["a", "a", "a"]),
        pd.Index([2, 1, 0]),
        pd.Index([None, 1.5, ("a", 1)], dtype=object),
        pd.Index([("a", 1), ("a", 2), ("b",)], tupleize_cols=False),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["top", "low"]),
        pd.date_range("2020", periods=3),
        pd.CategoricalIndex(["c", "b", "a"]),
    ],
    ids=repr,
)
def test_any_column_names_are_kept(names):
    table = mixed(ROWS).iloc[:, :3].set_axis(names, axis=1)
    imp = quick(table)
    assert_completes(imp[0], table)
    assert imp.long().columns[2:].tolist() == names.tolist()
    assert gm.Imputations.from_long(imp.long(), "cpu")[1].to_numpy().tolist() == imp[1].to_numpy().tolist()


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([7, 7, 3] * 10, name="twice"),
        pd.RangeIndex(60, 0, -2),
        pd.date_range("2020", periods=ROWS, tz="UTC"),
        pd.MultiIndex.from_arrays([STEP, GAPS], names=["x", "y"]),
    ],
    ids=lambda index: type(index).__name__,
)
def test_any_index_is_kept_and_changes_no_value(index, device):
    table = mixed(ROWS)
    pd.testing.assert_frame_equal(
        quick(table.set_axis(index), device)[0], quick(table, device)[0].set_axis(index)
    )


def test_a_frames_attrs_and_flags_are_kept():
    table = mixed(ROWS).set_flags(allows_duplicate_labels=False)
    table.attrs["unit"] = "kg"
    imp = quick(table)
    assert (imp[0].attrs, imp[0].flags) == (table.attrs, table.flags)
    assert len(imp.long()) == 2 * ROWS


@pytest.mark.parametrize("edited", ["table", "result", "long form"])
def test_later_edits_to_a_frame_change_no_result(edited):
    table = mixed(ROWS)
    imp = quick(table)
    expected = imp[0].copy().set_axis(list(table), axis=1).set_axis(range(ROWS))
    frame = {"table": table, "result": imp[0], "long form": imp.long()}[edited]
    frame.loc[:, "y"] = 0.0
    frame["x"].array[:] = 0.0
    frame.index.name = frame.columns.name = "edited"
    pd.testing.assert_frame_equal(imp[0], expected)


@pytest.mark.parametrize("kind", [np.asarray, lambda array: pd.DataFrame(array, copy=False)])
def test_later_edits_to_an_array_change_no_result(kind):
    array = mixed(ROWS)[["x", "y"]].to_numpy(copy=True)
    imp = quick(kind(array))
    done, expected = imp[0], np.array(imp[0])
    array[:] = done[:] = imp.donors(1)[:] = 0
    np.testing.assert_array_equal(imp[0], expected)


CELLS = {
    "float64": st.floats(-1e38, 1e38),
    "Int64": st.integers(-(2**63), 2**63 - 1),
    "boolean": st.booleans(),
    "category": st.text(max_size=2),
    "datetime64[us]": st.datetimes(),
}


@st.composite
def frames(draw):
    rows, columns = draw(st.integers(1, 12)), []
    for dtype in draw(st.lists(st.sampled_from(list(CELLS)), min_size=1, max_size=3)):
        cells = [draw(CELLS[dtype]), *(draw(st.none() | CELLS[dtype]) for _ in range(rows - 1))]
        columns.append(pd.Series(cells, dtype=dtype))
    return pd.concat(columns, axis=1)


@given(frames(), st.sampled_from(["mixgb-oob", "mixgb-boot"]), st.sampled_from([0, 1, 2, 3]))
def test_any_small_table_is_completed_from_its_own_values(device, table, method, pmm_type):
    done = quick(table, device, m=1, method=method, pmm_type=pmm_type)[0]
    assert_completes(done, table)
    assert all(set(done[name]) == set(table[name].dropna()) for name in table)
