"""Appending values to a column. Its type changes only if it cannot hold them."""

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
    """Tell whether both types are for the same sort of value: numbers, text, points in time, and so on."""
    one, other = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (one, other))
    return one == other or any(
        any(test(one) for test in family) and any(test(other) for test in family) for family in _FAMILIES
    )


def plain(values: pa.Array) -> pa.Array:
    """Replace a dictionary array's codes with its labels."""
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def as_objects(values: pa.Array) -> list[Any]:
    """Convert to Python objects, including pandas' periods and intervals, which Arrow alone would not."""
    values = plain(values)
    return values.to_pandas().tolist() if isinstance(values, pa.ExtensionArray) else values.to_pylist()


def merged_levels(levels: list[Any], extra: pa.Array) -> list[Any]:
    """Add the levels of `extra` to a column's, in the order of `extra` if it declares all of them."""
    declared = pa.types.is_dictionary(extra.type)
    others = as_objects(extra.dictionary if declared else extra)
    if declared and set(levels) < set(others):
        return others
    return list(dict.fromkeys([*levels, *others]))


def extend_arrow(column: pa.ChunkedArray, extra: pa.Array) -> pa.ChunkedArray:
    """Append values to an Arrow column."""
    kind = column.type
    all_missing = pc.all(column.is_null(nan_is_null=True), min_count=0).as_py()
    if all_missing and not _keeps_type(kind, extra):
        return pa.chunked_array([_prepend_nulls(len(column), extra)])
    if not pa.types.is_dictionary(kind):
        kind = _common_type(kind, plain(extra))
        return pa.chunked_array([*_widened(column, kind).chunks, plain(extra).cast(kind, safe=False)])
    values = extend_arrow(column.cast(kind.value_type), plain(extra)).combine_chunks()
    labels = [label for chunk in column.chunks for label in chunk.dictionary.drop_null().to_pylist()]
    levels = pa.array(merged_levels(labels, extra), values.type)
    codes = pc.index_in(values, levels)
    if len(levels) <= np.iinfo(kind.index_type.to_pandas_dtype()).max:
        codes = codes.cast(kind.index_type)
    return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, levels, ordered=kind.ordered)])


def extend_series(series: Any, extra: pa.Array, library: Any) -> Any:
    """Append values to a pandas or cuDF series that is indexed by position."""
    if library is pd and isinstance(series.dtype, pd.ArrowDtype):
        column = pa.chunked_array([as_arrow(series)])
        return pd.Series(pd.arrays.ArrowExtensionArray(extend_arrow(column, extra)))
    observed = series.dropna()
    if library is pd and series.dtype == object and len(observed):
        return pd.concat([series, pd.Series(as_objects(extra), dtype=object)], ignore_index=True)
    kind = as_arrow(observed.head(1)).type
    if not len(observed) and not _keeps_type(kind, extra):
        return _as_series(_prepend_nulls(len(series), extra), library)
    if series.dtype.name == "category":
        categories = series.cat.categories
        levels = (categories if library is pd else categories.to_pandas()).tolist()
        if (merged := merged_levels(levels, extra)) != levels:
            series = series.cat.set_categories(merged, ordered=series.cat.ordered)
        added = _as_series(plain(extra), library)
    else:
        common = _common_type(kind, plain(extra))
        added = _as_series(plain(extra).cast(common, safe=False), library)
        if common != kind:
            series = _as_series(_widened(as_arrow(series), common), library)
    return library.concat([series, added.astype(series.dtype)], ignore_index=True)


def _prepend_nulls(count: int, values: pa.Array) -> pa.Array:
    if not pa.types.is_dictionary(values.type):
        return pa.concat_arrays([pa.nulls(count, values.type), values])
    codes = _prepend_nulls(count, values.indices)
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


def _keeps_type(kind: pa.DataType, extra: pa.Array) -> bool:
    """Tell whether a wholly missing column can keep its type, which its library often only guessed."""
    return related(kind, extra.type) and (pa.types.is_dictionary(kind) or _holds(kind, plain(extra)))


def _common_type(kind: pa.DataType, extra: pa.Array) -> pa.DataType:
    if _holds(kind, extra):
        return kind
    schemas = [pa.schema({"values": dtype}) for dtype in (kind, extra.type)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return extra.type


def _holds(kind: pa.DataType, values: pa.Array) -> bool:
    """Tell whether a type holds these values unchanged, apart from rounding fractions to its precision."""
    if kind == values.type:
        return True
    try:
        cast = values.cast(kind)
        if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            return pc.all(pc.is_finite(cast.cast(pa.float64())), min_count=0).as_py()
        return cast.cast(values.type).equals(values)
    except pa.ArrowException:
        return False
