"""The adapter for NumPy and CuPy arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpumixgb.device import CPU, Array, Device, namespace, on_gpu, to_host
from gpumixgb.errors import InputError
from gpumixgb.table.base import Gather, Table
from gpumixgb.table.blank import blank_array
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.encode import as_arrow, encode
from gpumixgb.table.extend import as_objects, plain


class ArrayTable(Table):
    """A two-dimensional NumPy or CuPy array. Its columns are named by position."""

    def __init__(self, array: Array) -> None:
        if array.ndim != 2 or array.dtype.kind not in "biufO":
            raise InputError(
                f"An array must have 2 dimensions and hold numbers or objects, but this one has {array.ndim} "
                f"and holds {array.dtype}. Reshape it, or pass a data frame."
            )
        self.names, self.n_rows = list(range(array.shape[1])), len(array)
        self.device = Device(array.device.id) if on_gpu(array) else CPU  # type: ignore[attr-defined]
        with self.device.current():
            self._array = array.copy()

    def column(self, position: int, as_levels: bool = False, extra: pa.Array | None = None) -> Column:
        values = self._extended(position, extra)
        if not on_gpu(values):
            return encode(position, _series(values), as_levels)
        xp, floats = namespace(values), values.astype("float64")
        if not as_levels:
            return Column(position, Kind.NUMBER, floats, floating=values.dtype.kind == "f")
        gaps = xp.isnan(floats)
        labels = xp.unique(floats[~gaps])
        codes = xp.where(gaps, xp.nan, xp.searchsorted(labels, floats))
        return Column(position, Kind.CATEGORY, codes, labels)

    def arrow(self, position: int, rows: Array) -> pa.Array:
        values = self._array[:, position][rows]
        return as_arrow(_series(to_host(values) if on_gpu(values) else values))

    def _extended(self, position: int, extra: Any) -> Array:
        values = self._array[:, position]
        if extra is None:
            return values
        if isinstance(extra, pa.Array) and values.dtype == object:
            extra = np.array(as_objects(extra), dtype=object)
        elif isinstance(extra, pa.Array):
            if pa.types.is_decimal(extra.type):
                extra = extra.cast(pa.float64())
            extra = plain(extra).to_numpy(zero_copy_only=False)
            if not np.can_cast(extra.dtype, values.dtype, "same_kind"):
                raise InputError(
                    f"An array of {values.dtype} cannot hold column {position}'s values. Pass a data frame."
                )
        xp = np.ma if np.ma.isMaskedArray(values) else namespace(values)
        return xp.concatenate([values, xp.asarray(extra)])

    def build(self, changed: Mapping[int, Gather], rows: Array | None, lead: Mapping[str, Array]) -> Any:
        masked = np.ma.isMaskedArray(self._array)
        xp = np.ma if masked else namespace(self._array)
        array = self._array.copy() if rows is None else self._array[rows]
        for position, (picks, extra) in changed.items():
            array[:, position] = self._extended(position, extra)[picks]
        # Signed beside unsigned integers would become floats.
        numbers = [values.astype("uint64") if array.dtype.kind == "u" else values for values in lead.values()]
        return xp.column_stack([*numbers, array]) if lead else array

    def select(self, positions: Sequence[int]) -> Table:
        return ArrayTable(self._array[:, list(positions)])

    def blank(self, gaps: Mapping[int, Array]) -> Any:
        return blank_array(self._array, gaps)


def _series(values: np.ndarray) -> pd.Series:
    """Convert a NumPy column to a series in native byte order. Masked integers and booleans stay exact."""
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    if isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "biu":
        return pd.Series(pd.array(values.data)).mask(np.ma.getmaskarray(values))
    return pd.Series(values)
