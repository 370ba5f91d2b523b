"""Read a delimited text file."""

import csv
import io
import re
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from gpumixgb.errors import InputError
from gpumixgb.io.formats import Dialect, compression_of
from gpumixgb.io.layout import NOTE, case_rows, note_footer, split_header
from gpumixgb.io.source import AsText, Fitted, Source
from gpumixgb.io.spelling import holds_any
from gpumixgb.io.text import from_cells

_SAMPLE_LINES = 200
_BLOCK_BYTES = 1 << 23


def read_text(path: Path, dialect: Dialect, as_text: AsText, fitted: Fitted) -> Source:
    try:
        header, dialect = _layout(path, dialect)
        table = _parse(path, dialect, len(header)) or _parse_ragged(path, dialect, len(header))
    except UnicodeError:
        encoding = dialect.encoding or "utf-8"
        raise InputError(f"The file is not {encoding} text. Give its --encoding, such as cp1252.") from None
    for position, column in enumerate(table.columns if dialect.quote is None else []):
        _refuse_swallowed_rows(column, str(dialect.sep), position, len(header))
    rows = case_rows(lambda row: [column[row].as_py() or "" for column in table.columns], len(table), dialect)
    return from_cells(header, table[rows].columns, rows.start, dialect, as_text, fitted)


def _lines(path: Path, dialect: Dialect) -> io.TextIOWrapper:
    return io.TextIOWrapper(pa.input_stream(path, compression_of(path)), dialect.encoding or "utf-8")


def _layout(path: Path, dialect: Dialect) -> tuple[list[str], Dialect]:
    """Give the names, and the dialect with its separator, decimal mark and lines above the first case."""
    skipped = dialect.skip_rows or 0
    with _lines(path, dialect) as text:
        lines = [line.lstrip("\ufeff") for line in islice(text, skipped, skipped + _SAMPLE_LINES)]
    if stated := re.fullmatch(r'"?sep=(.)"?\W*', "".join(lines[:1])):  # Excel's convention
        dialect, lines, skipped = replace(dialect, sep=dialect.sep or stated[1]), lines[1:], skipped + 1
    separator, width = _separator(lines, dialect)
    rows, ends = _records(lines, separator, dialect)
    header, top = split_header(rows, width, dialect)
    cases = [row for row in rows[top:] if len(row) == width]
    if len(header) == width - 1 and not any(row[-1] for row in cases):
        header = [*header, ""]
    elif len(header) == width - 1 and len({row[0] for row in cases}) == len(cases):
        # R's write.table has no name for its row names. A decimal comma in a CSV file would look the same.
        header = ["", *header] if separator != "," or lines[0].startswith('"') else header
    cells = "\n".join(cell.strip() for row in cases for cell in row)
    # 1,234 may be a thousand, but 0,234 and 1,23 cannot.
    commas = re.search(r"(?m)^-?(?![1-9]\d{0,2},\d{3}$)\d+,\d+$", cells) and separator != ","
    points = re.search(r"(?m)^-?(?![1-9]\d{0,2}\.\d{3}$)\d+\.\d+$", cells)
    decimal = dialect.decimal or ("," if commas and not points else ".")
    return header, replace(dialect, sep=separator, decimal=decimal, skip_rows=skipped + [0, *ends][top])


def _separator(lines: list[str], dialect: Dialect) -> tuple[str, int]:
    """Find the separator that splits the lines most evenly, and their usual number of fields."""
    widths = {
        mark: [len(row) for row in _records(lines, mark, dialect)[0] if row] or [1]
        for mark in dialect.sep or ",\t;| "
    }
    spaces = [1] if dialect.sep else widths.pop(" ")
    even = [mark for mark, counts in widths.items() if min(counts) == max(counts) > 1 and len(counts) > 1]
    if len(even) > 1:
        raise InputError(f"Both {even[0]!r} and {even[1]!r} split the lines evenly. Give the --sep.")
    if min(spaces) > 1 and all(max(counts[:2]) == 1 for counts in widths.values()):
        if not lines[0].startswith('"'):
            raise InputError("The lines seem split by spaces. Give --sep ' ' or, for one column, --sep ','.")
        widths = {" ": spaces}
    usual = {
        mark: max(Counter(counts).items(), key=lambda item: item[::-1]) for mark, counts in widths.items()
    }
    best = max(usual, key=lambda mark: (usual[mark][0] > 1, usual[mark][1], widths[mark][0], mark != ","))
    return best, usual[best][0]


def _records(lines: list[str], separator: str, dialect: Dialect) -> tuple[list[list[str]], list[int]]:
    """Split lines into records, and give the number of each record's last line."""
    # The csv module's limit on a field's length is lower than Arrow's, and is set for the whole process.
    limit = csv.field_size_limit(_BLOCK_BYTES * 8)
    reader = csv.reader(lines, delimiter=separator, quotechar=None if dialect.quote is False else '"')
    try:
        records = [(row, reader.line_num) for row in reader]
    finally:
        csv.field_size_limit(limit)
    return [row for row, _ in records], [end for _, end in records]


def _parse(path: Path, dialect: Dialect, width: int, on_fault: Any = None) -> pa.Table | None:
    """Read the cases as strings, with a null for each NA that has no quotes. None stands for a failure."""
    names = list(map(str, range(width)))
    reading = pyarrow.csv.ReadOptions(column_names=names, skip_rows=dialect.skip_rows)
    reading.block_size = _BLOCK_BYTES
    reading.encoding, reading.use_threads = dialect.encoding or "utf8", on_fault is None
    parsing = pyarrow.csv.ParseOptions(delimiter=dialect.sep, invalid_row_handler=on_fault)
    parsing.newlines_in_values, parsing.quote_char = True, dialect.quote is not False and '"'
    parsing.ignore_empty_lines = width > 1  # With one column, an empty line is a gap.
    typing = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()))
    typing.null_values, typing.strings_can_be_null, typing.quoted_strings_can_be_null = ["NA"], True, False
    try:
        with pa.input_stream(path, compression_of(path)) as stream:
            return pyarrow.csv.read_csv(stream, reading, parsing, typing)
    except pa.ArrowInvalid:
        if on_fault:
            raise
        return None


def _parse_ragged(path: Path, dialect: Dialect, width: int) -> pa.Table:
    """Parse on one thread, which lets Arrow number the rows. Only notes at the end may be ragged."""
    with _lines(path, dialect) as text:  # Arrow cannot hand over a row that it cannot decode.
        if not sum(1 for line in islice(text, dialect.skip_rows, None) if line.strip("\n")):
            return pa.table({str(position): pa.array([], pa.large_string()) for position in range(width)})
    rows: list[Any] = []
    table: Any = _parse(path, dialect, width, lambda row: rows.append(row) or "skip")  # type: ignore[func-returns-value]
    faults = [(row.number - dialect.skip_rows - 1 - n, row) for n, row in enumerate(rows) if row.text.strip()]
    if not faults or faults[0][0] >= (dialect.span.stop or float("inf")):
        return table
    number, fault = faults[0]
    is_note = NOTE.match(fault.text) or (fault.actual_columns == 1 and re.search(r"[^\W\d] ", fault.text))
    if is_note and 0 < number == len(table) and fault.actual_columns < width and not dialect.span.stop:
        note_footer(number, fault.text)
        return table
    raise InputError(
        f"The header has {width} field(s) but row {number + 1} has {fault.actual_columns}, when split at "
        f"{dialect.sep!r}: {fault.text[:60]!r}. Quote a value that holds the separator, close every quote, "
        "or give --no-quote or the right --sep. For lines above the header give --skip-rows, and for notes "
        f"below the table --rows :{number or 'LAST'}."
    )


def _refuse_swallowed_rows(column: pa.ChunkedArray, separator: str, position: int, width: int) -> None:
    """Raise if the lines of a quoted cell would be whole rows without its quotes."""
    for chunk in column.chunks:
        for cell in chunk.filter(holds_any(chunk, "\r\n")).to_pylist():
            first, *others = (line.count(separator) for line in re.split(r"[\r\n]+", cell.rstrip("\r\n")))
            if others and first == width - 1 - position and others[0] in (width - 1, position):
                raise InputError(
                    f"A stray quote in row {column.index(cell).as_py() + 1} seems to swallow the rows below "
                    f"it: {cell[:60]!r}. If quotes are text, give --no-quote; if this is one cell, --quote."
                )
