"""Encoding a pandas or cuDF series, or an Arrow array, as a numeric `Column`."""

from collections.abc import Hashable
from dataclasses import replace
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype, is_hashable, is_string_dtype

from gpumixgb.device import Array, namespace
from gpumixgb.errors import InputError
from gpumixgb.table.column import Column, Kind

EXACT_IN_FLOAT64 = 2**53
# A Python integer can be too large to convert to a float.
_FLOAT_LIMIT = 10**308


def encode(name: Hashable, series: Any, as_levels: bool = False) -> Column:
    """Encode a series on its device. With `as_levels`, treat numbers and times as categories too."""
    dtype = series.dtype
    if isinstance(series, pd.Series) and isinstance(dtype, pd.ArrowDtype):
        return encode_arrow(name, pa.array(series), as_levels)
    if isinstance(dtype, pd.SparseDtype):
        return encode(name, series.sparse.to_dense(), as_levels)
    if dtype.name == "category":
        kind = Kind.ORDERED if series.cat.ordered else Kind.CATEGORY
        return Column(name, kind, _codes(_to_array(series.cat.codes, "int64", -1)), series.cat.categories)
    if isinstance(series, pd.Series) and dtype == np.dtype(object):
        return _encode_objects(name, series, as_levels)
    if dtype.kind == "b":
        return Column(name, Kind.BOOLEAN, _floats(series), pd.Index([False, True]))
    if dtype.name.startswith("decimal"):
        return replace(encode(name, series.astype("float64"), as_levels), floating=False)
    is_time = dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype)
    if dtype.name in ("str", "string", "object") or is_string_dtype(dtype):
        return _encode_labels(name, series, Kind.CATEGORY if as_levels else Kind.TEXT)
    if not is_time and dtype.kind not in "iuf":
        return _opaque(name, len(series))
    if as_levels:  # cuDF would make a level of NaN.
        return _encode_labels(
            name, series if isinstance(series, pd.Series) else series.nans_to_nulls(), Kind.CATEGORY
        )
    if dtype.kind == "f":
        return Column(name, Kind.NUMBER, _floats(series), floating=True)
    return _encode_integers(name, series, Kind.TIME if is_time else Kind.INTEGER)


def encode_arrow(name: Hashable, array: Any, as_levels: bool = False) -> Column:
    """Encode an Arrow array through the pandas series that holds it exactly."""
    kind, types = array.type, pa.types
    if types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType) or types.is_interval(kind):
        return _opaque(name, len(array))
    if types.is_temporal(kind) and not as_levels:
        ticks = array.cast(pa.int32() if kind.bit_width == 32 else pa.int64())
        return _encode_integers(name, nullable(ticks), Kind.TIME)
    if types.is_decimal(kind):
        return replace(encode_arrow(name, array.cast(pa.float64(), safe=False), as_levels), floating=False)
    return encode(name, nullable(array), as_levels)


def nullable(array: Any) -> pd.Series:
    """Convert an Arrow array to pandas, keeping integers and booleans with gaps as nullable types."""
    if isinstance(array.type, pa.BaseExtensionType):
        return array.to_pandas()
    exact = {pa.bool_(): pd.BooleanDtype(), pa.uint64(): pd.UInt64Dtype()}.get(array.type)
    if exact is None and pa.types.is_integer(array.type):
        array, exact = array.cast(pa.int64()), pd.Int64Dtype()
    return pd.Series(array.to_pandas(types_mapper={array.type: exact}.get))


def as_arrow(series: Any) -> pa.Array:
    """Convert a pandas or cuDF series to an Arrow array on the host."""
    if not isinstance(series, pd.Series):
        return series.to_arrow()
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    array = pa.array(series, from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _encode_objects(name: Hashable, series: pd.Series, as_levels: bool) -> Column:
    observed = series.dropna()
    content = infer_dtype(observed)
    if content in ("string", "bytes", "empty"):
        return _encode_labels(name, series, Kind.CATEGORY if as_levels else Kind.TEXT)
    if not all(map(is_hashable, observed)) or content == "complex":
        return _opaque(name, len(series))
    if as_levels:
        return _encode_labels(name, series, Kind.CATEGORY)
    try:
        return replace(encode_arrow(name, pa.array(series, from_pandas=True)), floating=False)
    except (pa.ArrowException, OverflowError):
        others = [value for value in observed if not isinstance(value, Number)]
    if not others:
        floats = observed.map(lambda value: float(max(-_FLOAT_LIMIT, min(value, _FLOAT_LIMIT))))
        return replace(encode(name, floats.reindex(series.index)), floating=False)
    if len(others) == len(observed):
        return _encode_labels(name, series, Kind.TEXT)
    raise InputError(
        f"Column {name!r} mixes numbers with {len(others)} other value(s), such as {others[0]!r}. "
        "Make those missing, or list the column in `categorical` or `exclude`."
    )


def _opaque(name: Hashable, rows: int) -> Column:
    return Column(name, Kind.OPAQUE, np.broadcast_to(0.0, rows))


def _encode_labels(name: Hashable, series: Any, kind: Kind) -> Column:
    try:
        codes, labels = series.factorize(sort=True)
    except TypeError:  # Labels of several types have no order.
        codes, labels = series.factorize()
    return Column(name, kind, _codes(codes), labels)


def _encode_integers(name: Hashable, series: Any, kind: Kind) -> Column:
    """Encode integers or clock ticks, as offsets from their minimum where float64 would round them."""
    gaps = _to_array(series.isna(), "bool", True)
    xp = namespace(gaps)
    dtype = "uint64" if series.dtype.kind == "u" else "int64"
    ticks = _to_array(series.astype("int64") if series.dtype.kind not in "iu" else series, dtype, 0)
    observed, origin = ticks[~gaps], 0
    if len(observed) and (
        kind is Kind.TIME or max(-int(observed.min()), int(observed.max())) > EXACT_IN_FLOAT64
    ):
        origin = int(observed.min())
        ticks = (ticks - ticks.dtype.type(origin)).view("uint64")
    return Column(name, kind, xp.where(gaps, xp.nan, ticks.astype("float64")), origin=origin)


def _codes(codes: Array) -> Array:
    xp = namespace(codes)
    return xp.where(codes < 0, xp.nan, codes.astype("float64"))


def _floats(series: Any) -> Array:
    return _to_array(series.astype("float64") if series.dtype.kind == "b" else series, "float64", np.nan)


def _to_array(series: Any, dtype: str, na_value: Any) -> Array:
    """Convert a series to NumPy or CuPy, with `na_value` in its gaps. The two may share memory."""
    if isinstance(series, pd.Series):
        return series.to_numpy(dtype=dtype, na_value=na_value)
    if series.dtype.kind in "iu" and na_value == 0:
        # Under `mode.pandas_compatible`, cuDF refuses to cast a nullable integer that has gaps.
        return series.fillna(0).astype(dtype).to_cupy()
    return series.astype(dtype).fillna(na_value).to_cupy()
