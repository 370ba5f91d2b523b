"""Write tables as one Excel sheet. Text stays text, and so does any value that Excel would change."""

import math
import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpumixgb.errors import InputError
from gpumixgb.io.formats import library
from gpumixgb.io.source import kind_of
from gpumixgb.io.spelling import spell

_MOST_DIGITS, _BATCH_CELLS, _DATE_WIDTH = 15, 1 << 18, 19
# Excel has no zones, and its calendar is wrong before March 1900.
_PLAIN_TIME = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?")
_FIRST_DAY = "1900-03-01"
_SHOWN = {"date": "yyyy-mm-dd", "timestamp": "yyyy-mm-dd hh:mm:ss", "duration": "[h]:mm:ss"}


class _Exact(float):
    """A float that keeps its 17th digit, where XlsxWriter formats 16."""

    def __format__(self, _: str) -> str:
        return float.__repr__(self)


def refuse_oversized(table: pa.Table, rows: int) -> None:
    """Raise unless a sheet can hold this many rows like the table's, after `.imp` and `.id`."""
    sizes = [
        ("The output has", rows, "rows", 1_048_575),
        ("The output has", table.num_columns + 2, "columns", 16_384),
    ]
    for name, column in zip(table.column_names, table.columns, strict=True):
        longest = pc.max(pc.utf8_length(spell(column))).as_py() if "string" in str(column.type) else 0
        sizes.append((f"Column {name!r} holds a text of", longest or 0, "characters", 32_767))
    for subject, size, unit, most in sizes:
        if size > most:
            raise InputError(
                f"{subject} {size:,} {unit}, but Excel allows {most:,}. Write a .csv or .parquet file."
            )


def write_xlsx(tables: Iterable[pa.Table], path: Path) -> None:
    """Write tables of one schema, one below the other."""
    xlsxwriter = library("xlsxwriter")
    with TemporaryDirectory(prefix=".gpumixgb-", dir=path.parent) as scratch:
        book = xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
        _fill(book, tables)
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # The OSError that it wraps.


def _fill(book: Any, tables: Iterable[pa.Table]) -> None:
    sheet, row = book.add_worksheet(), 0
    sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))  # Never a formula or a link.
    sheet.add_write_handler(_Exact, lambda sheet, *cell: sheet.write_number(*cell))
    for table in tables:
        if not row:
            for position, field in enumerate(table.schema):
                if shown := _SHOWN.get(kind_of(field.type)):
                    sheet.set_column(position, position, _DATE_WIDTH, book.add_format({"num_format": shown}))
            sheet.write_row(0, 0, table.column_names)
        for batch in table.to_batches(max(_BATCH_CELLS // table.num_columns, 1)):
            for cells in zip(*map(_cells, batch.columns), strict=True):
                row += 1
                sheet.write_row(row, 0, cells)


def _cells(column: pa.Array) -> list[Any]:
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    if column.type == pa.bool_() or (column.type == pa.float64() and pc.all(pc.is_finite(column)).as_py()):
        return [_Exact(cell) if type(cell) is float else cell for cell in column.to_pylist()]
    convert = _CONVERTERS.get(kind_of(column.type), str)
    return [None if text is None else convert(text) for text in spell(column).to_pylist()]


def _float(text: str) -> float | str:
    return _Exact(text) if math.isfinite(float(text)) else text


def _counted(text: str) -> float | str:
    return float(text) if len(text.replace(".", "").lstrip("-0")) <= _MOST_DIGITS else text


def _duration(text: str) -> timedelta | str:
    parts = re.fullmatch(r"(\d+):(\d\d):(\d\d)", text)
    return timedelta(hours=int(parts[1]), minutes=int(parts[2]), seconds=int(parts[3])) if parts else text


def _time(text: str) -> datetime | str:
    return datetime.fromisoformat(text) if _PLAIN_TIME.fullmatch(text) and text >= _FIRST_DAY else text


_CONVERTERS: dict[str, Any] = {"number": _float, "integer": _counted, "decimal": _counted}
_CONVERTERS |= {"date": _time, "timestamp": _time, "duration": _duration}
