"""A delimited text file as columns of strings."""

import csv
import io
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from gpumixgb.errors import InputError
from gpumixgb.io.formats import Dialect, compression_of, format_of

SKIP_REMEDY = "If a title or notes stand above the header, give --skip-rows with their number of lines."
_SAMPLE_LINES = 50
_BLOCK_BYTES = 1 << 23


def read_cells(path: Path, dialect: Dialect) -> list[pa.ChunkedArray]:
    """The columns, header included. An empty cell is an empty string."""
    try:
        separator, width = _layout(path, dialect)
        try:
            cells = _parse(path, dialect, separator, width)
        except pa.ArrowInvalid:
            cells = _parse_naming_faults(path, dialect, separator, width)
    except UnicodeError:
        raise _encoding_error(dialect) from None
    last = cells.columns[-1][-1].as_py()
    if last.endswith("\n") and last.count(separator) >= max(width - 1, 1):
        raise InputError(f"A quote that opens in row {len(cells) - 1} is never closed: {last[:40]!r}.")
    return cells.columns


def unquoted(word: str, path: Path, dialect: Dialect) -> list[pa.ChunkedArray]:
    """For each column, which of its cells hold this word with no quotes around it."""
    options = {"null_values": [word], "strings_can_be_null": True, "quoted_strings_can_be_null": False}
    separator, width = _layout(path, dialect)
    cells = _parse_naming_faults(path, dialect, separator, width, **options)
    return [column.is_null() for column in cells.columns]


def _encoding_error(dialect: Dialect) -> InputError:
    return InputError(
        f"The file is not {dialect.encoding} text. Give its --encoding, such as cp1252 or utf-16."
    )


def _layout(path: Path, dialect: Dialect) -> tuple[str, int]:
    """The separator that splits the first lines most evenly, and the header's number of fields."""
    with io.TextIOWrapper(pa.input_stream(path, compression_of(path)), dialect.encoding) as text:
        sample = islice(text, dialect.skip_rows, dialect.skip_rows + _SAMPLE_LINES)
        lines = [line.lstrip("\ufeff") for line in sample if line.strip("\ufeff \n")]
    if not lines:
        raise InputError("The file is empty. It needs a header and rows.")
    candidates = dialect.sep or format_of(path).separator + ",\t;|"
    widths = {separator: _widths(lines, separator) for separator in candidates}
    fitting = [separator for separator, found in widths.items() if min(found) == max(found) > 1]
    if len(fitting) > 1 and len(lines) > 1:
        raise InputError(f"Both {fitting[0]!r} and {fitting[1]!r} split the lines evenly. Give the --sep.")
    if not dialect.sep and _split_by_spaces(lines, widths):
        raise InputError("The lines seem split by spaces. Give --sep ' ' or, for a single column, --sep ','.")
    separator = max(widths, key=lambda separator: _evenness(widths[separator]))
    return separator, widths[separator][0]


def _split_by_spaces(lines: list[str], widths: dict[str, list[int]]) -> bool:
    """Whether no other separator splits the header, and spaces split every line."""
    return all(found[0] == 1 for found in widths.values()) and min(_widths(lines, " ")) > 1


def _widths(lines: list[str], separator: str) -> list[int]:
    # The csv module's limit on a field's length is lower than Arrow's, and is set for the whole process.
    limit = csv.field_size_limit(_BLOCK_BYTES * 8)
    try:
        records = [len(fields) for fields in csv.reader(lines, delimiter=separator)]
        return records[:-1] if len(records) > _SAMPLE_LINES // 2 else records  # The last may be cut short.
    finally:
        csv.field_size_limit(limit)


def _evenness(widths: list[int]) -> tuple[bool, int]:
    """Whether the header has the usual number of fields, and how many lines have."""
    usual, count = Counter(widths).most_common(1)[0]
    return (usual == widths[0], count) if usual > 1 else (widths[0] > 1, 0)


def _parse(
    path: Path, dialect: Dialect, separator: str, width: int, on_fault: Any = None, **conversion: Any
) -> pa.Table:
    names = [str(position) for position in range(width)]
    with pa.input_stream(path, compression_of(path)) as stream:
        return pyarrow.csv.read_csv(
            stream,
            pyarrow.csv.ReadOptions(
                use_threads=on_fault is None,
                block_size=_BLOCK_BYTES,
                skip_rows=dialect.skip_rows,
                column_names=names,
                encoding=dialect.encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                # With one column, an empty line is a gap.
                ignore_empty_lines=width > 1,
                invalid_row_handler=on_fault,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), **conversion),
        )


def _parse_naming_faults(
    path: Path, dialect: Dialect, separator: str, width: int, **conversion: Any
) -> pa.Table:
    """Parse on one thread, which lets Arrow number the rows, and skip lines of spaces."""
    faults = []

    def on_fault(row: Any) -> str:
        if not row.text.strip():
            return "skip"
        faults.append(row)
        return "error"

    try:
        return _parse(path, dialect, separator, width, on_fault, **conversion)
    except pa.ArrowInvalid as error:
        if not faults:
            raise _encoding_error(dialect) if "UTF8" in str(error) else error from None
    fault = faults[0]
    row = fault.number - dialect.skip_rows - 1
    remedy = "Quote a value that holds the separator, close every quote, or give the right --sep."
    raise InputError(
        f"The header has {width} field(s) but row {row} has {fault.actual_columns}, when split at "
        f"{separator!r}: {fault.text[:60]!r}. {remedy} {SKIP_REMEDY} Delete notes below the table."
    )
