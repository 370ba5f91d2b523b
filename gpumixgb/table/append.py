"""Add a computed column to a user's table, of any kind."""

from collections.abc import Hashable
from importlib import import_module

import numpy as np
import pandas as pd
import pyarrow as pa

from gpumixgb.device import Array, namespace
from gpumixgb.table.adapters import wrap
from gpumixgb.table.arrays import ArrayTable
from gpumixgb.table.arrow import ArrowTable, PolarsTable
from gpumixgb.table.base import Table


def append_column(table: Table, name: Hashable, values: Array, boolean: bool) -> Table:
    """Copy the table with these floats as its last column. NaN is a gap. An array gets no booleans."""
    frame = table.build({}, None, {})
    if isinstance(table, ArrayTable):
        frame = (np.ma if np.ma.isMaskedArray(frame) else namespace(frame)).column_stack([frame, values])
    elif isinstance(table, ArrowTable | PolarsTable):
        cells = pa.array(values, from_pandas=True).cast(pa.bool_() if boolean else pa.float64())
        if isinstance(table, ArrowTable):
            frame = frame.append_column(name, cells)
        else:
            frame = frame.with_columns(import_module("polars").Series(name, cells))
    elif isinstance(frame, pd.DataFrame):
        frame[name] = pd.array(values, "boolean") if boolean else values
    else:
        series = import_module("cudf").Series(values, index=frame.index, nan_as_null=True)
        frame[name] = series.astype("bool") if boolean else series
    appended = wrap(frame)
    appended.names = [*table.names, name]  # An array and a MultiIndex would name it otherwise.
    return appended
