"""A file's table, as the library gets it and as it is written back."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class Source:
    """Three views of the same columns, in the same order.

    `table` is for the library: typed, with distinct names. `stored` has the file's own names, types and
    metadata, and `spelled` the cells as text. `labels` name the columns that only label the rows.
    """

    table: pa.Table
    stored: pa.Table
    spelled: pa.Table | None = None
    labels: list[str] = field(default_factory=list)


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with the repeats of "x" as "x (2)", "x (3)" and so on."""
    names = list(names)
    taken, result = set(names), dict[str, None]()
    for name in names:
        candidate, count = name, 1
        while candidate in result or (count > 1 and candidate in taken):
            count += 1
            candidate = f"{name} ({count})"
        result[candidate] = None
    return list(result)


def listed(given: Iterable[str], names: Sequence[str]) -> list[str]:
    """The names in an option's values. A value is split at its commas unless it is a column's name."""
    parts = ([value] if value in names else map(str.strip, value.split(",")) for value in given)
    return [name for part in parts for name in part]


def kind_of(type: pa.DataType) -> str:
    """A type in a word."""
    if pa.types.is_dictionary(type):
        return "category"
    if pa.types.is_floating(type):
        return "number"
    if pa.types.is_integer(type):
        return "integer"
    return "text" if "string" in str(type) else re.split(r"[\W\d]", str(type))[0]


def as_categories(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column as categories, with its values in rising order as the levels."""
    if pa.types.is_dictionary(column.type):
        return column
    levels = column.unique().drop_null().sort()
    codes = pc.index_in(column, levels).combine_chunks()
    return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, levels)])
