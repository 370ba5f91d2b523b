"""Choosing the adapter for a user's table."""

from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpumixgb.errors import InputError
from gpumixgb.table.arrays import ArrayTable
from gpumixgb.table.arrow import ArrowTable, PolarsTable
from gpumixgb.table.base import Table
from gpumixgb.table.frames import FrameTable


def wrap(table: Any) -> Table:
    """Wrap a user's table in its adapter, without importing any optional library."""
    base_classes = {cls.__module__.partition(".")[0]: cls.__name__ for cls in reversed(type(table).__mro__)}
    if isinstance(table, pd.DataFrame):
        return FrameTable(table, pd)
    if isinstance(table, pa.Table):
        return ArrowTable(table)
    if isinstance(table, np.ndarray):
        return ArrayTable(np.asarray(table) if isinstance(table, np.matrix) else table)
    if base_classes.get("cupy") == "ndarray":
        return ArrayTable(table)
    if base_classes.get("cudf") == "DataFrame":
        return FrameTable(table, import_module("cudf"))
    if base_classes.get("polars") == "DataFrame":
        return PolarsTable(table)
    if base_classes.get("dask") and hasattr(table, "columns"):
        raise InputError("Only `impute` takes a Dask frame. Compute it, or a sample of its rows, first.")
    raise InputError(
        "The table must be a cuDF, pandas or Polars DataFrame, an Arrow Table, or a 2-D CuPy or NumPy "
        f"array, not {type(table).__name__}."
    )
