"""A file's table, as the library gets it and as it is written back."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

AsText = Callable[[list[str]], list[str]]
"""Picks, from a file's names, the columns that may be text whatever they hold."""
Fitted = Mapping[Hashable, pa.Array]
"""By column, values in the type that a model was fitted with. Text has all its levels or, if unused, none."""


@dataclass(frozen=True)
class Source:
    """Three views of the same columns, in the same order.

    `table` is for the library: typed, with distinct names. `stored` has the file's own names, types and
    metadata, and `spelled` is for text files. `labels` name the columns that only label the rows.
    """

    table: pa.Table
    stored: pa.Table
    spelled: pa.Table
    labels: list[str] = field(default_factory=list)


def distinct(names: Iterable[str]) -> list[str]:
    """Spell the repeats of a name "x" as "x (2)", "x (3)" and so on."""
    names = list(names)
    taken, result = set(names), dict[str, None]()
    for name in names:
        candidate, count = name, 1
        while candidate in result or (count > 1 and candidate in taken):
            count += 1
            candidate = f"{name} ({count})"
        result[candidate] = None
    return list(result)


def listed(values: Iterable[str], names: Sequence[str]) -> list[str]:
    """Split an option's values into names at their commas, unless a value is a column's name."""
    parts = ([value] if value in names else map(str.strip, value.split(",")) for value in values)
    return [name for part in parts for name in part]


def kind_of(type: pa.DataType) -> str:
    """Describe a type in a word."""
    if pa.types.is_dictionary(type):
        return "category"
    if pa.types.is_floating(type):
        return "number"
    if pa.types.is_integer(type):
        return "integer"
    return "text" if "string" in str(type) else re.split(r"[\W\d]", str(type))[0]


def as_categories(column: pa.ChunkedArray, ordered: bool = False) -> pa.ChunkedArray:
    """Make the column a category, with its values in rising order as the levels."""
    if pa.types.is_dictionary(column.type):
        return column
    levels = column.unique().drop_null().sort()
    codes = pc.index_in(column, levels).combine_chunks()
    return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, levels, ordered=ordered)])


def blank(cells: pa.ChunkedArray, gaps: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put nulls at the gaps."""
    if not pc.any(gaps).as_py():
        return cells
    # Older Arrow's if_else corrupts a slice of strings.
    return cells.filter(pc.if_else(gaps, None, True), null_selection_behavior="emit_null")


def without(cells: pa.ChunkedArray, words: list[str]) -> pa.ChunkedArray:
    """Put nulls in place of these words."""
    return blank(cells, pc.is_in(cells, pa.array(words, pa.large_string()))) if words else cells


def cast(cells: pa.ChunkedArray, type: pa.DataType) -> pa.ChunkedArray | None:
    """Cast the cells, or give None if one does not fit."""
    try:
        return cells.cast(type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
