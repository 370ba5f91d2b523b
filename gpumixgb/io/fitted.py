"""A new file's cells in the terms of a saved model, where a few rows would suggest other types."""

from bisect import bisect_left
from collections.abc import Hashable, Mapping

import pyarrow as pa

from gpumixgb.errors import InputError
from gpumixgb.io.formats import Dialect
from gpumixgb.io.source import kind_of
from gpumixgb.io.values import parse_as

Fitted = Mapping[Hashable, pa.Array]
"""By column, values in the type that it was fitted with. Text has all its levels or, if unused, none."""


def is_text(values: pa.Array) -> bool:
    return kind_of(values.type) == "text"


def typed(name: str, cells: pa.ChunkedArray, dialect: Dialect, type: pa.DataType) -> pa.ChunkedArray:
    """The cells as values of this sort. Raises at the first that is none."""
    values = parse_as(cells, dialect, type)
    if values is not None:
        return values
    row = bisect_left(
        range(len(cells)), True, key=lambda at: parse_as(cells[: at + 1], dialect, type) is None
    )
    word = cells[row].as_py()
    flag = "--date-format" if pa.types.is_temporal(type) else "--decimal"
    remedy = "" if pa.types.is_boolean(type) else f", give the right {flag},"
    raise InputError(
        f"Column {name!r} was fitted as {kind_of(type)}, but row {row + 1} holds {word[:60]!r}. "
        f"Correct the value{remedy} or, if it marks a gap, give it to --na."
    )


def unseen(cells: pa.ChunkedArray, levels: pa.Array) -> list[str]:
    """The words in the cells that are not among a model's levels."""
    known = set(levels.to_pylist())
    return [word for word in cells.unique().drop_null().to_pylist() if word not in known]
