"""Write tables as one Excel sheet. Text stays text, and so does any value that Excel would change."""

import math
import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpumixgb.errors import InputError
from gpumixgb.io.formats import library
from gpumixgb.io.spelling import spell

_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS, _MOST_DIGITS = 1_048_575, 16_384, 32_767, 15
_BATCH_CELLS = 1 << 18
# Excel has no zones, and its calendar is wrong before March 1900.
_PLAIN_TIME = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?")
_FIRST_DAY = "1900-03-01"
_DATE_WIDTH = 19


class _Exact(float):
    """A float that keeps its 17th digit, where XlsxWriter formats 16."""

    def __format__(self, _: str) -> str:
        return float.__repr__(self)


def refuse_oversized(table: pa.Table, rows: int) -> None:
    """Raise unless a sheet can hold this many rows like the table's, after `.imp` and `.id`."""
    remedy = "Write a .csv or .parquet file."
    if rows > _MOST_ROWS or table.num_columns + 2 > _MOST_COLUMNS:
        raise InputError(
            f"The output has {rows:,} rows and {table.num_columns + 2:,} columns, but a sheet holds at most "
            f"{_MOST_ROWS:,} and {_MOST_COLUMNS:,}. {remedy}"
        )
    for name, column in zip(table.column_names, table.columns, strict=True):
        if "string" in str(column.type):
            longest = pc.max(pc.utf8_length(column.cast(pa.large_string()))).as_py() or 0
            if longest > _MOST_CHARACTERS:
                raise InputError(
                    f"Column {name!r} holds a text of {longest:,} characters, but a cell holds at most "
                    f"{_MOST_CHARACTERS:,}. {remedy}"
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
                if _is_dated(field.type):
                    shown = "yyyy-mm-dd" if pa.types.is_date(field.type) else "yyyy-mm-dd hh:mm:ss"
                    sheet.set_column(position, position, _DATE_WIDTH, book.add_format({"num_format": shown}))
            sheet.write_row(0, 0, table.column_names)
        for batch in table.to_batches(max(_BATCH_CELLS // table.num_columns, 1)):
            for cells in zip(*map(_cells, batch.columns), strict=True):
                row += 1
                sheet.write_row(row, 0, cells)


def _is_dated(type: pa.DataType) -> bool:
    return pa.types.is_date(type) or pa.types.is_timestamp(type)


def _cells(column: pa.Array) -> list[Any]:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_boolean(column.type):
        return column.to_pylist()
    convert: Any = str
    if pa.types.is_floating(column.type):
        convert = _float
    elif pa.types.is_integer(column.type) or pa.types.is_decimal(column.type):
        convert = _counted
    elif _is_dated(column.type):
        convert = _time
    return [None if text is None else convert(text) for text in spell(column).to_pylist()]


def _float(text: str) -> float | str:
    return _Exact(text) if math.isfinite(float(text)) else text


def _counted(text: str) -> float | str:
    return float(text) if len(text.replace(".", "").lstrip("-0")) <= _MOST_DIGITS else text


def _time(text: str) -> datetime | str:
    return datetime.fromisoformat(text) if _PLAIN_TIME.fullmatch(text) and text >= _FIRST_DAY else text
