"""Making cells missing, also in columns whose type has no missing value."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from gpumixgb.device import Array, namespace
from gpumixgb.errors import InputError
from gpumixgb.table.encode import EXACT_IN_FLOAT64


def kept_rows(mask: np.ndarray) -> pa.Array:
    """Number the rows, with null where `mask` is true. Taking these rows blanks an Arrow or Polars column."""
    return pa.array(np.arange(len(mask)), mask=mask)


def blank_series(series: pd.Series, mask: np.ndarray) -> pd.Series:
    """Make the masked cells missing. NumPy's integers and booleans become pandas' nullable ones."""
    values = series.array
    if isinstance(series.dtype, np.dtype | pd.SparseDtype) and series.dtype.kind in "biu":
        values = pd.array(series.to_numpy())
    values = values.take(np.where(mask, -1, np.arange(len(mask))), allow_fill=True)
    return pd.Series(values, dtype=object if series.dtype == object else None)


def blank_array(array: Array, gaps: Mapping[int, Array]) -> Array:
    """Copy a 2-D array with these cells missing. Unless it is masked, integers and booleans become floats."""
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
