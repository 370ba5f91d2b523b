"""New rows keep their types and observed values, and get the training values, whatever those types are."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tables import assert_completes
from test_nothing_lost import ARROW, GAPS, PANDAS, STAMPS, STEP, WORDS, cycled, label

import gpumixgb as gm

BANDS = pd.interval_range(0, 3)
STORABLE = [
    *((values, dtype) for values, dtype in PANDAS if values[0] != 10**30),
    (list(BANDS), pd.CategoricalDtype(BANDS, ordered=True)),
    (STAMPS, "category"),
]


def fit(table, **options):
    return gm.Imputer(m=1, seed=1, nrounds=1, device="cpu", **options).fit(table)


def frame(values, dtype):
    return pd.DataFrame({"x": STEP, "v": pd.Series(cycled(values), dtype=dtype)})


@pytest.mark.parametrize(("values", "dtype"), STORABLE, ids=label)
def test_a_pandas_column_keeps_its_dtype_in_a_batch_and_in_a_lone_gap(values, dtype):
    table = frame(values, dtype)
    for options in {}, {"categorical": "v"}:
        imputer = fit(table, **options)
        done, lone = imputer.transform(table), imputer.transform(table[:1])
        assert_completes(done, table)
        assert set(done.v) == set(table.v.dropna())
        assert lone.v[0] == done.v[0]
        assert lone.v.dtype == table.v.dtype or dtype is object
        assert imputer.transform(pd.DataFrame({"x": [0], "v": [None]})).v[0] == done.v[0]


@pytest.mark.parametrize(("values", "kind"), [*ARROW, (WORDS, pa.string_view())], ids=label)
def test_an_arrow_column_keeps_its_type_and_fills_a_gap_of_no_type(values, kind):
    table = pa.table({"x": STEP, "v": pa.array(cycled(values), kind)})
    imputer = fit(table)
    done = imputer.transform(table)
    assert done.schema == table.schema
    assert set(done["v"].to_pylist()) == set(table["v"].to_pylist()) - {None}
    assert imputer.transform(table[:1]).to_pylist() == done[:1].to_pylist()
    first = done["v"][0].as_py()
    for gap, expected in (None, first), (np.nan, float(first) if isinstance(first, Decimal) else first):
        assert imputer.transform(pa.table({"x": [0], "v": [gap]}))["v"].to_pylist() == [expected]


@pytest.mark.parametrize(
    ("values", "dtype"), [(WORDS, "Enum"), (WORDS, "Categorical"), (WORDS, "Object"), ([1, 2, 3], "Int128")]
)
def test_polars_own_types_are_kept(values, dtype):
    polars = pytest.importorskip("polars")
    dtype = polars.Enum(["unused", *WORDS[::-1]]) if dtype == "Enum" else getattr(polars, dtype)
    table = polars.DataFrame({"x": STEP, "v": polars.Series(cycled(values), dtype=dtype)})
    done = fit(table).transform(table)
    assert done.schema == table.schema
    assert set(done["v"]) == set(values)
    assert done.filter(~GAPS)["v"].to_list() == table.filter(~GAPS)["v"].to_list()


def test_a_new_columns_own_order_of_levels_stands():
    new = frame(["b", "a", "a"], pd.CategoricalDtype(["b", "a"], ordered=True))
    done = fit(frame(["a", "b", "c"], "str")).transform(new)
    assert done.v.cat.categories.tolist() == ["b", "a", "c"]


def test_dates_fill_a_column_of_stamps():
    days = [dt.date(2020, 1, day) for day in (1, 2, 3)]
    new = frame(days, "datetime64[s]")
    assert_completes(fit(frame(days, object)).transform(new), new)


def test_times_of_another_sort_are_refused():
    with pytest.raises(gm.InputError, match="'v' was fitted as timestamp"):
        fit(frame(STAMPS, "datetime64[s]")).transform(frame(STAMPS, "period[D]"))


def test_an_array_of_objects_gets_stamps_with_their_zone():
    table = frame(STAMPS, "datetime64[ns, Europe/Paris]")
    assert set(fit(table).transform(table.to_numpy())[:, 1]) == set(table.v.dropna())


def test_a_type_too_narrow_for_a_fill_widens_and_changes_no_value():
    imputer = fit(frame([-1e6, -2e6, -3e6], "float64"))
    for new in frame([1, 2, 3], "float16"), frame([1, 2, 200], "UInt8"):
        done = imputer.transform(new)
        assert done.v[GAPS].between(-3e6, -1e6).all()
        assert done.v[~GAPS].tolist() == new.v[~GAPS].tolist()
    with pytest.raises(gm.InputError, match="would change its own values"):
        fit(frame([0.5, 1.5, 2.5], "float64")).transform(frame([2**60 + 1] * 3, "Int64"))
