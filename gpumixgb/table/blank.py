"""Gaps in columns whose type may have no way to mark one."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from gpumixgb.device import Array, namespace
from gpumixgb.errors import InputError
from gpumixgb.table.encode import EXACT_IN_FLOAT64


def kept_rows(mask: np.ndarray) -> pa.Array:
    """Row numbers that are null at the gaps: gathering them blanks a column of any Arrow or Polars type."""
    return pa.array(np.arange(len(mask)), mask=mask)


def blank_series(series: pd.Series, mask: np.ndarray) -> pd.Series:
    """A pandas column with these gaps. NumPy's integers and booleans become pandas' nullable ones."""
    values = series.array
    if isinstance(series.dtype, np.dtype | pd.SparseDtype) and series.dtype.kind in "biu":
        values = pd.array(series.to_numpy())
    values = values.take(np.where(mask, -1, np.arange(len(mask))), allow_fill=True)
    return pd.Series(values, dtype=object if series.dtype == object else None)


def blank_array(array: Array, gaps: Mapping[int, Array]) -> Array:
    """A 2-D array with these gaps. Integers and booleans become float64, unless the array is masked."""
    masked = np.ma.isMaskedArray(array)
    widened = array.dtype.kind in "biu" and not masked
    if widened and max(-int(array.min()), int(array.max())) > EXACT_IN_FLOAT64:
        raise InputError(
            "An array marks its gaps with NaN, and floats would round this one's integers. "
            "Pass a data frame or a masked array."
        )
    array = array.astype("float64") if widened else array.copy()
    for position, mask in gaps.items():
        array[namespace(mask).flatnonzero(mask), position] = np.ma.masked if masked else np.nan
    return array
