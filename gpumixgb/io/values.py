"""Give a column its type: numbers, booleans, dates or text."""

import re
from bisect import bisect_left
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpumixgb.errors import InputError
from gpumixgb.io.dates import durations, parse_dates
from gpumixgb.io.formats import Dialect
from gpumixgb.io.source import blank, cast, kind_of, without
from gpumixgb.io.spelling import spell

_PROBE_ROWS = 500
_TIMES = (pa.date32(), *(pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns")))


def parse(name: str, cells: pa.ChunkedArray, dialect: Dialect) -> tuple[pa.ChunkedArray | None, str]:
    """Give the strings the first type that all of them fit, or None for text; and any format of dates."""
    probe = probe_of(cells)
    times = [partial(cast, type=type) for type in _TIMES if not dialect.date_format]
    parsers: list[Any] = [partial(numbers, dialect=dialect), *times, _booleans, _durations]
    for parser in parsers:
        if parser(probe) is not None and (values := parser(cells)) is not None:
            return values, ""
    values, form = parse_dates(name, cells, dialect)
    return (values, form) if form or times else (cast(cells, _TIMES[-2]), "")


def probe_of(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Pick a few cells to try first, since Arrow is slow to refuse a whole column."""
    return cells[max(pc.index(cells.is_valid(), True).as_py(), 0) :][:_PROBE_ROWS]


def with_decimal_point(cells: pa.ChunkedArray, dialect: Dialect) -> pa.ChunkedArray:
    return pc.replace_substring(cells, ",", ".") if dialect.decimal == "," else cells


def numbers(cells: pa.ChunkedArray, dialect: Dialect, codes: bool = True) -> pa.ChunkedArray | None:
    """Read numbers. With `codes`, leading zeros and more digits than an integer holds mark text."""
    if dialect.decimal == "," and pc.any(pc.match_substring(cells, ".")).as_py():
        return None
    probe = cells[:_PROBE_ROWS]
    if not pc.any(pc.match_substring_regex(probe, "[^-+0-9]")).as_py():
        digits = cells if pc.all(pc.ascii_is_decimal(cells)).as_py() else pc.ascii_ltrim(cells, "+-")
        if digits is cells or pc.all(pc.ascii_is_decimal(digits)).as_py():
            padded = pc.and_(pc.starts_with(digits, "0"), pc.greater(pc.binary_length(digits), 1))
            if codes and pc.any(padded).as_py():
                return None
            signed = cells if digits is cells else pc.ascii_ltrim(cells, "+")
            if (whole := cast(signed, pa.int64()) or cast(signed, pa.uint64())) or codes:
                return whole
    padded = codes and pc.any(pc.match_substring_regex(probe, r"^0\d")).as_py()
    if padded and len(pc.binary_length(probe).drop_null().unique()) > 1:  # 038.9 beside 250.10
        return None
    return cast(with_decimal_point(cells, dialect), pa.float64())


def _booleans(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    lower = pc.ascii_lower(cells)
    return pc.equal(lower, "true") if without(lower, ["true", "false"]).null_count == len(cells) else None


def _durations(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    fit = pc.all(pc.match_substring(cells, ":")).as_py() and durations(cells)
    return fit if fit and fit.null_count == cells.null_count else None


def codes_in(words: list[str] | None) -> list[float]:
    """Pick the numbers from the words of --na. The code -99 is often stored as -99.0."""
    return [float(word.replace(",", ".")) for word in words or [] if re.fullmatch(r"-?\d+([.,]\d+)?", word)]


def without_gaps(column: pa.ChunkedArray, dialect: Dialect) -> pa.ChunkedArray:
    """Put nulls in place of the words and codes that --na gives, in a column of any type."""
    if not dialect.na or pa.types.is_nested(column.type):
        return column
    if kind_of(column.type) in ("number", "integer", "decimal"):
        kind = pa.float32() if column.type == pa.float32() else pa.float64()
        codes = pa.array([code for code in codes_in(dialect.na) if abs(code) < 2**53], kind)
        return blank(column, pc.is_in(column.cast(kind, safe=False), codes))
    text = cast(column, pa.large_string())
    return blank(column, pc.is_in(text, pa.array(dialect.na, text.type))) if text else column


def declared(name: str, column: pa.ChunkedArray, dialect: Dialect, known: pa.Array | None) -> pa.ChunkedArray:
    """Take a column whose file declares its type. Whole numbers are integers, as in a text file."""
    column = without_gaps(column, dialect)
    if pa.types.is_floating(column.type) and column.null_count < len(column):
        whole = cast(probe_of(column), pa.int64()) and cast(column, pa.int64())
        column = whole if whole and cast(whole, pa.float64()) else column
    if known is not None and kind_of(known.type) == "text":
        return spell(column)
    if kind_of(column.type) == "text" and known is not None:
        return parse_as(name, column, dialect, known.type)[0]
    dated = kind_of(column.type) == "text" and dialect.date_format
    return (dated and parse_dates(name, column, dialect)[0]) or column


def parse_as(
    name: str, cells: pa.ChunkedArray, dialect: Dialect, type: pa.DataType
) -> tuple[pa.ChunkedArray, str]:
    """Parse strings into a model's type, or into another of its sort if that one would change a value."""

    def attempt(cells: pa.ChunkedArray) -> tuple[pa.ChunkedArray | None, str]:
        if cells.null_count == len(cells):
            return pa.chunked_array([pa.nulls(len(cells), type)]), ""
        if not pa.types.is_temporal(type):
            return _booleans(cells) if type == pa.bool_() else numbers(cells, dialect, codes=False), ""
        values, form = parse(name, cells, dialect)
        return values if values and pa.types.is_temporal(values.type) else None, form

    values, form = attempt(cells)
    if values is None:
        row = bisect_left(range(len(cells)), True, key=lambda row: attempt(cells[: row + 1])[0] is None)
        flag = "--date-format" if pa.types.is_temporal(type) else "--decimal"
        raise InputError(
            f"Column {name!r} was fitted as {kind_of(type)}, but row {dialect.span.start + row + 1} holds "
            f"{cells[row].as_py()[:60]!r}. Correct the value, give its {flag} or, for a gap, give it to --na."
        )
    if pa.types.is_decimal(type):
        return cast(with_decimal_point(cells, dialect), type) or values, form
    values = values.cast(pa.float64(), safe=False) if pa.types.is_floating(type) else values
    same_clock = bool(getattr(values.type, "tz", None)) == bool(getattr(type, "tz", None))
    narrow = cast(values, type) if same_clock else None
    # A float32 stands for its shortest spelling.
    back = narrow and cast(narrow.cast(pa.large_string()) if type == pa.float32() else narrow, values.type)
    return narrow if back and back.equals(values) else values, form
