"""For each format, any table of its types comes back with every observed value equal."""

from datetime import date, datetime, timedelta
from importlib.util import find_spec

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpumixgb.io.formats import Dialect
from gpumixgb.io.jobs import read
from gpumixgb.io.output import write_tables


def ticks(start, step, most):
    return st.integers(0, most).map(lambda count: start + count * step)


SECOND, MILLISECOND, MICROSECOND = timedelta(seconds=1), timedelta(milliseconds=1), timedelta(microseconds=1)
LETTERS = st.text('ab ,;"\t\né=日', max_size=6).map(lambda text: f"w{text}z")
CODES = st.sampled_from(["250.10", "250.1", "038.9", "1E3", "NA", ".", "TRUE", "2024-01-31", " a"])
DOUBLES = st.floats(allow_nan=False)
IN_ALL = [(pa.int64(), st.integers(-(10**15) + 1, 10**15 - 1)), (pa.large_string(), LETTERS)]
IN_TEXT = [
    *IN_ALL,
    (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    (pa.float64(), DOUBLES),
    (pa.bool_(), st.booleans()),
    (pa.date32(), st.dates()),
    (pa.timestamp("us"), st.datetimes()),
    (pa.duration("us"), ticks(timedelta(days=-9), MICROSECOND, 10**14)),
]
IN_DATASETS = [
    *IN_ALL,
    (pa.large_string(), CODES),
    (pa.float64(), st.floats(-1e307, 1e307)),
    (pa.float32(), st.floats(allow_nan=False, allow_infinity=False, width=32)),
    (pa.date32(), st.dates()),
    (pa.timestamp("us"), ticks(datetime(1700, 1, 1), MILLISECOND, 15 * 10**12)),
    (pa.duration("us"), ticks(timedelta(days=-9), MILLISECOND, 10**11)),
    (pa.dictionary(pa.int32(), pa.string()), LETTERS | CODES),
]
TYPES = {
    **dict.fromkeys([".csv", ".tsv.gz"], IN_TEXT),
    **dict.fromkeys([".dta", ".sav", ".zsav"], IN_DATASETS),
    ".parquet": [*IN_TEXT, *IN_DATASETS, (pa.time64("us"), st.times()), (pa.binary(), st.binary())],
    ".xlsx": [
        *IN_ALL,
        (pa.float64(), DOUBLES),
        (pa.bool_(), st.booleans()),
        (pa.date32(), st.dates(date(1900, 3, 1))),
        (pa.timestamp("us"), ticks(datetime(1800, 1, 1, 0, 0, 1), 2 * SECOND, 10**10)),
        (pa.duration("us"), ticks(timedelta(), SECOND, 10**7)),
    ],
}


@pytest.mark.parametrize("extension", TYPES)
@settings(max_examples=40)
@given(data=st.data())
def test_a_table_comes_back_as_it_was_stored(tmp_path_factory, require, extension, data):
    require(all(map(find_spec, ["pyreadstat", "python_calamine", "xlsxwriter"])), "The extra `files`")
    rows = data.draw(st.integers(1, 8))
    columns = {"row": pa.array(range(rows))}
    for number, (kind, values) in enumerate(
        data.draw(st.lists(st.sampled_from(TYPES[extension]), min_size=1, max_size=4))
    ):
        columns[f"x{number}"] = pa.array(
            data.draw(st.lists(st.none() | values, min_size=rows, max_size=rows)), kind
        )
    table, path = pa.table(columns), tmp_path_factory.getbasetemp() / f"table{extension}"
    expected = table.to_pydict()
    for _ in range(2):  # The second round writes what the reader gave.
        write_tables([table], path)
        source = read(path, Dialect(quote=True) if "sv" in extension else Dialect(), lambda names: [])
        assert source.table.to_pydict() == expected
        table = source.spelled if "sv" in extension else source.stored
