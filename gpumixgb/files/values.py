"""One column of strings as numbers, booleans, dates or text."""

from collections.abc import Callable
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpumixgb.errors import InputError
from gpumixgb.files.formats import Dialect

_PROBE_ROWS = 200
_TIMES = (pa.date32(), *(pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns")))


def without(cells: pa.ChunkedArray, words: list[str]) -> pa.ChunkedArray:
    """The cells, with nulls for these words."""
    return blank(cells, pc.is_in(cells, pa.array(words, cells.type)))


def blank(cells: pa.ChunkedArray, gaps: pa.ChunkedArray) -> pa.ChunkedArray:
    """The cells, with nulls at the gaps."""
    if not pc.any(gaps).as_py():
        return cells
    # Older Arrow's if_else corrupts a slice of strings.
    return cells.filter(pc.if_else(gaps, None, True), null_selection_behavior="emit_null")


def with_decimal_point(cells: pa.ChunkedArray, dialect: Dialect) -> pa.ChunkedArray:
    return cells if dialect.decimal == "." else pc.replace_substring(cells, ",", ".")


def parse(cells: pa.ChunkedArray, dialect: Dialect) -> pa.ChunkedArray | None:
    """The column in the first type that every cell fits, or None for text."""
    parsers: list[Callable[[pa.ChunkedArray], pa.ChunkedArray | None]] = [partial(_numbers, dialect=dialect)]
    if dialect.date_format:
        parsers.append(partial(_formatted_times, format=dialect.date_format))
    parsers += [_booleans, *(partial(_cast, type=type) for type in _TIMES)]
    # Arrow is slow to refuse a whole column, so a few cells go first.
    probe = cells[:_PROBE_ROWS]
    probe = probe if probe.null_count < len(probe) else cells.drop_null()[:_PROBE_ROWS]
    for parser in parsers:
        if parser(probe) is not None and (values := parser(cells)) is not None:
            return values
    return None


def _cast(cells: pa.ChunkedArray, type: pa.DataType) -> pa.ChunkedArray | None:
    try:
        return cells.cast(type)
    except pa.ArrowInvalid:
        return None


def _numbers(cells: pa.ChunkedArray, dialect: Dialect) -> pa.ChunkedArray | None:
    if dialect.decimal == "," and pc.any(pc.match_substring(cells, ".")).as_py():
        return None
    floats = _cast(with_decimal_point(cells, dialect), pa.float64())
    if floats is None or not pc.all(pc.equal(floats, pc.floor(floats))).as_py():
        return floats
    digits = pc.ascii_ltrim(cells, "+-")
    if not pc.all(pc.ascii_is_decimal(digits)).as_py():
        return floats
    # Leading zeros, and more digits than an integer holds, mark a code, which stays text.
    if pc.any(pc.and_(pc.starts_with(digits, "0"), pc.greater(pc.binary_length(digits), 1))).as_py():
        return None
    signed = pc.ascii_ltrim(cells, "+")
    integers = _cast(signed, pa.int64())
    return _cast(signed, pa.uint64()) if integers is None else integers


def _booleans(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    lower = pc.ascii_lower(cells)
    return pc.equal(lower, "true") if without(lower, ["true", "false"]).null_count == len(cells) else None


def _formatted_times(cells: pa.ChunkedArray, format: str) -> pa.ChunkedArray | None:
    times = coerce_times(cells, format, utc="%z" in format)
    return times if times.null_count == cells.null_count else None


def coerce_times(cells: pa.ChunkedArray, format: str, utc: bool) -> pa.ChunkedArray:
    """The times in this format, with a null where a cell does not fit it."""
    try:
        # Arrow's own strptime reads 31 February as a day in March.
        times = pd.to_datetime(cells.to_pandas(), format=format, errors="coerce", utc=utc)
    except ValueError as error:
        raise InputError(f"--date-format {format!r} cannot be used: {error}.") from None
    return pa.chunked_array([pa.array(times)])
