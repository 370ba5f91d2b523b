"""One column of strings as numbers, booleans, dates or text."""

from collections.abc import Callable
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpumixgb.errors import InputError
from gpumixgb.io.formats import Dialect

_Parser = Callable[[pa.ChunkedArray], pa.ChunkedArray | None]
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
    return _first(cells, [partial(_numbers, dialect=dialect), *_time_parsers(dialect), _booleans])


def parse_as(cells: pa.ChunkedArray, dialect: Dialect, type: pa.DataType) -> pa.ChunkedArray | None:
    """The column in this type, or in another of its sort if that one would change a value; or else None."""
    if cells.null_count == len(cells):
        return pa.chunked_array([pa.nulls(len(cells), type)])
    if pa.types.is_boolean(type):
        return _booleans(cells)
    if pa.types.is_temporal(type):
        values = _first(cells, _time_parsers(dialect))
    else:
        values = _first(cells, [partial(_numbers, dialect=dialect, codes=False)])
        if values is not None and pa.types.is_decimal(type):
            return _cast(with_decimal_point(cells, dialect), type) or values
        if values is not None and pa.types.is_floating(type):
            values = values.cast(pa.float64(), safe=False)
    return None if values is None else _if_exact(values, type)


def _if_exact(values: pa.ChunkedArray, type: pa.DataType) -> pa.ChunkedArray:
    same_clock = bool(getattr(values.type, "tz", None)) == bool(getattr(type, "tz", None))
    if values.type == type or not same_clock or (cast := _cast(values, type)) is None:
        return values
    # A float32 stands for its shortest spelling.
    back = _cast(cast.cast(pa.large_string()) if type == pa.float32() else cast, values.type)
    return cast if back is not None and back.equals(values) else values


def _time_parsers(dialect: Dialect) -> list[_Parser]:
    given = [partial(_formatted_times, format=dialect.date_format)] if dialect.date_format else []
    return [*given, *(partial(_cast, type=type) for type in _TIMES)]


def _first(cells: pa.ChunkedArray, parsers: list[_Parser]) -> pa.ChunkedArray | None:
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
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _numbers(cells: pa.ChunkedArray, dialect: Dialect, codes: bool = True) -> pa.ChunkedArray | None:
    if dialect.decimal == "," and pc.any(pc.match_substring(cells, ".")).as_py():
        return None
    floats = _cast(with_decimal_point(cells, dialect), pa.float64())
    if floats is None or not pc.all(pc.equal(floats, pc.floor(floats))).as_py():
        return floats
    digits = pc.ascii_ltrim(cells, "+-")
    if not pc.all(pc.ascii_is_decimal(digits)).as_py():
        return floats
    # Leading zeros, and more digits than an integer holds, mark a code, which stays text.
    if (
        codes
        and pc.any(pc.and_(pc.starts_with(digits, "0"), pc.greater(pc.binary_length(digits), 1))).as_py()
    ):
        return None
    signed = pc.ascii_ltrim(cells, "+")
    return _cast(signed, pa.int64()) or _cast(signed, pa.uint64()) or (None if codes else floats)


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
