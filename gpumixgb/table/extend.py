"""A column with values from elsewhere at its end. Its type changes only where it cannot hold them."""

from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpumixgb.table.encode import nullable


def plain(values: pa.Array) -> pa.Array:
    """Labels in place of a dictionary's codes."""
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def extend_arrow(column: pa.ChunkedArray, extra: pa.Array) -> pa.ChunkedArray:
    kind = column.type
    if column.null_count == len(column) and not _holds_numbers(kind, extra):
        return pa.chunked_array([pa.nulls(len(column), extra.type), extra])
    if pa.types.is_dictionary(kind):
        wide = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
        if pa.types.is_dictionary(extra.type) and set(_labels(column)) <= set(extra.dictionary.to_pylist()):
            known = extra.dictionary.cast(kind.value_type)
            codes = pc.index_in(column.cast(kind.value_type).combine_chunks(), known)
            codes = pa.concat_arrays([codes, extra.indices.cast(pa.int32())])
            return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, known, ordered=kind.ordered)])
        made = plain(extra).cast(kind.value_type).dictionary_encode().cast(wide)
        return pa.chunked_array([*column.cast(wide).chunks, made]).unify_dictionaries()
    extra = plain(extra)
    try:
        extra = extra.cast(kind, safe=not pa.types.is_floating(kind))
    except pa.ArrowException:
        column = column.cast(extra.type)
    return pa.chunked_array([*column.chunks, extra])


def _labels(column: pa.ChunkedArray) -> list[Any]:
    return [label for chunk in column.chunks for label in chunk.dictionary.to_pylist()]


def _holds_numbers(kind: pa.DataType, extra: pa.Array) -> bool:
    return all(pa.types.is_floating(own) or pa.types.is_integer(own) for own in (kind, extra.type))


def extend_series(series: Any, extra: pa.Array, library: Any) -> Any:
    """For pandas and cuDF alike. The series is indexed by position."""

    def as_series(values: pa.Array) -> Any:
        return nullable(values) if library is pd else library.Series.from_arrow(values)

    own, made = series.dtype, as_series(plain(extra))
    numbers = own.kind in "iuf" and made.dtype.kind in "iuf"
    if own.name == "category" and (len(series.cat.categories) or not len(series)):
        levels = series.cat.categories
        levels = (levels if library is pd else levels.to_pandas()).tolist()
        known = (extra.dictionary if pa.types.is_dictionary(extra.type) else extra.unique()).to_pylist()
        if not set(known) <= set(levels):
            merged = known if set(levels) <= set(known) else list(dict.fromkeys([*levels, *known]))
            series = series.cat.set_categories(merged)
        made = made.astype(series.dtype)
    elif bool(series.isna().all()) and not numbers:
        return as_series(pa.concat_arrays([pa.nulls(len(series), extra.type), extra]))
    elif own.kind == "f" or _fits(made, own):
        made = made.astype(own)
    elif own.kind in "iu" and made.dtype.kind == "f":
        series = series.astype("float64")
    return library.concat([series, made], ignore_index=True)


def _fits(values: Any, dtype: Any) -> bool:
    try:
        return bool((values.astype(dtype).astype(values.dtype) == values).all())
    except (TypeError, ValueError, OverflowError):
        return False
