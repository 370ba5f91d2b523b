"""A column with values from elsewhere at its end. Its type changes only where it cannot hold them."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpumixgb.errors import InputError
from gpumixgb.table.encode import as_arrow, nullable

_FAMILIES = (
    (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal),
    (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view),
    (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view),
    (pa.types.is_timestamp, pa.types.is_date),
    (pa.types.is_time,),
    (pa.types.is_duration,),
)


def related(one: pa.DataType, other: pa.DataType) -> bool:
    """Whether both types are for the same sort of value: numbers, text, points in time, and so on."""
    one, other = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (one, other))
    return one == other or any(
        any(test(one) for test in family) and any(test(other) for test in family) for family in _FAMILIES
    )


def plain(values: pa.Array) -> pa.Array:
    """Labels in place of a dictionary's codes."""
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def as_objects(values: pa.Array) -> list[Any]:
    """The values in Python. Arrow alone would give pandas' periods and intervals as their storage."""
    values = plain(values)
    return values.to_pandas().tolist() if isinstance(values, pa.ExtensionArray) else values.to_pylist()


def merged_levels(levels: list[Any], extra: pa.Array) -> list[Any]:
    """A column's levels and any others of `extra`, in the order of `extra` if it declares all of them."""
    declared = pa.types.is_dictionary(extra.type)
    others = as_objects(extra.dictionary if declared else extra)
    if declared and set(levels) < set(others):
        return others
    return list(dict.fromkeys([*levels, *others]))


def extend_arrow(column: pa.ChunkedArray, extra: pa.Array) -> pa.ChunkedArray:
    kind = column.type
    blank = pc.all(column.is_null(nan_is_null=True), min_count=0).as_py()
    if blank and not _suits(kind, extra):
        return pa.chunked_array([_after_gaps(len(column), extra)])
    if not pa.types.is_dictionary(kind):
        kind = _common_type(kind, plain(extra))
        return pa.chunked_array([*_widened(column, kind).chunks, plain(extra).cast(kind, safe=False)])
    values = extend_arrow(column.cast(kind.value_type), plain(extra)).combine_chunks()
    own = [label for chunk in column.chunks for label in chunk.dictionary.drop_null().to_pylist()]
    levels = pa.array(merged_levels(own, extra), values.type)
    codes = pc.index_in(values, levels)
    if len(levels) <= np.iinfo(kind.index_type.to_pandas_dtype()).max:
        codes = codes.cast(kind.index_type)
    return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, levels, ordered=kind.ordered)])


def extend_series(series: Any, extra: pa.Array, library: Any) -> Any:
    """For pandas and cuDF alike. The series is indexed by position."""
    if library is pd and isinstance(series.dtype, pd.ArrowDtype):
        column = pa.chunked_array([as_arrow(series)])
        return pd.Series(pd.arrays.ArrowExtensionArray(extend_arrow(column, extra)))
    seen = series.dropna()
    if library is pd and series.dtype == object and len(seen):
        return pd.concat([series, pd.Series(as_objects(extra), dtype=object)], ignore_index=True)
    kind = as_arrow(seen.head(1)).type
    if not len(seen) and not _suits(kind, extra):
        return _as_series(_after_gaps(len(series), extra), library)
    if series.dtype.name == "category":
        own = series.cat.categories
        levels = (own if library is pd else own.to_pandas()).tolist()
        if (merged := merged_levels(levels, extra)) != levels:
            series = series.cat.set_categories(merged, ordered=series.cat.ordered)
        added = _as_series(plain(extra), library)
    else:
        common = _common_type(kind, plain(extra))
        added = _as_series(plain(extra).cast(common, safe=False), library)
        if common != kind:
            series = _as_series(_widened(as_arrow(series), common), library)
    return library.concat([series, added.astype(series.dtype)], ignore_index=True)


def _after_gaps(count: int, values: pa.Array) -> pa.Array:
    if not pa.types.is_dictionary(values.type):
        return pa.concat_arrays([pa.nulls(count, values.type), values])
    codes = _after_gaps(count, values.indices)
    return pa.DictionaryArray.from_arrays(codes, values.dictionary, ordered=values.type.ordered)


def _widened(column: Any, kind: pa.DataType) -> Any:
    try:
        return column.cast(kind)
    except pa.ArrowException as error:
        raise InputError(
            f"A column of {column.type} has to become {kind} to take its fills, which would change its own "
            f"values ({error}). Convert it first."
        ) from None


def _as_series(values: pa.Array, library: Any) -> Any:
    if library is not pd:
        return library.Series.from_arrow(values)
    if not pa.types.is_dictionary(values.type):
        return nullable(values)
    # Arrow's own conversion fails on levels that are intervals.
    codes = values.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    return pd.Series(pd.Categorical.from_codes(codes, values.dictionary.to_pandas(), values.type.ordered))


def _suits(kind: pa.DataType, extra: pa.Array) -> bool:
    """Whether a column of nothing but gaps keeps its type, which is often a mere guess of its library."""
    return related(kind, extra.type) and (pa.types.is_dictionary(kind) or _holds(kind, plain(extra)))


def _common_type(kind: pa.DataType, extra: pa.Array) -> pa.DataType:
    if _holds(kind, extra):
        return kind
    schemas = [pa.schema({"values": own}) for own in (kind, extra.type)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return extra.type


def _holds(kind: pa.DataType, values: pa.Array) -> bool:
    """Whether a type takes these values unchanged, but for the rounding of fractions to its precision."""
    if kind == values.type:
        return True
    try:
        cast = values.cast(kind)
        if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            return pc.all(pc.is_finite(cast.cast(pa.float64())), min_count=0).as_py()
        return cast.cast(values.type).equals(values)
    except pa.ArrowException:
        return False
