"""The adapter for pandas and cuDF frames."""

from collections.abc import Mapping, Sequence
from copy import copy
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpumixgb.device import Array, Device
from gpumixgb.errors import InputError
from gpumixgb.table.arrow import with_null_codes
from gpumixgb.table.base import Gather, Table
from gpumixgb.table.blank import blank_series
from gpumixgb.table.column import Column
from gpumixgb.table.encode import as_arrow, encode
from gpumixgb.table.extend import extend_series


class FrameTable(Table):
    """A pandas or cuDF frame."""

    def __init__(self, frame: Any, library: Any) -> None:
        self._library_name = library.__name__  # A module cannot be pickled.
        self._columns, self._index = frame.columns.copy(), frame.index.copy()
        self.names, self.n_rows = frame.columns.tolist(), len(frame)
        # Rows and columns are labelled by position, so that duplicate labels cannot misalign an assignment.
        # The copy is deep, since copy-on-write does not see writes to the arrays behind a frame.
        self._body = frame.reset_index(drop=True).copy()
        self._body.columns = pd.RangeIndex(len(self.names))
        self._allows_duplicates, self._original_dtypes = True, {}
        if library is not pd:
            self.device = Device(import_module("cupy").cuda.Device().id)
            return
        # pandas' `take` fails on a frame that forbids duplicate labels or is not in native byte order, and
        # may widen a sparse column. `build` restores the flag and those dtypes.
        self._allows_duplicates = frame.flags.allows_duplicate_labels
        self._body.flags.allows_duplicate_labels = True
        for position, dtype in enumerate(frame.dtypes):
            if isinstance(dtype, np.dtype) and not dtype.isnative:
                self._original_dtypes[position] = dtype
                self._body[position] = self._body[position].astype(dtype.newbyteorder())
            elif isinstance(dtype, pd.SparseDtype):
                self._original_dtypes[position] = dtype
            elif isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype):
                column = self._body[position].array.__arrow_array__()
                self._body[position] = pd.arrays.ArrowExtensionArray(with_null_codes(column))

    @property
    def _library(self) -> Any:
        return import_module(self._library_name)

    def column(self, position: int, as_levels: bool = False, extra: pa.Array | None = None) -> Column:
        return encode(self.names[position], self._extended(position, extra), as_levels)

    def arrow(self, position: int, rows: Array) -> pa.Array:
        return as_arrow(self._body[position].take(rows))

    def check_index(self, other: Any, what: str) -> None:
        labelled = isinstance(other, self._library.Series | self._library.DataFrame)
        if labelled and not other.index.equals(self._index):
            raise InputError(f"{what} has another index than the table. Reindex it, or pass a plain array.")

    def _extended(self, position: int, extra: Any) -> Any:
        series = self._body[position]
        if isinstance(extra, pa.Array):
            return extend_series(series, extra, self._library)
        if extra is None:
            return series
        return self._library.concat(
            [series, self._library.Series(extra).astype(series.dtype)], ignore_index=True
        )

    def build(self, changed: Mapping[int, Gather], rows: Array | None, lead: Mapping[str, Array]) -> Any:
        frame = self._body.copy() if rows is None else self._body.take(rows).reset_index(drop=True)
        for position, (picks, extra) in changed.items():
            frame[position] = self._extended(position, extra).take(picks).reset_index(drop=True)
        if self._original_dtypes:
            frame = frame.astype(self._original_dtypes)
        if lead:
            frame = self._library.concat([self._library.DataFrame(dict(lead)), frame], axis=1)
        frame.columns = self._labels(list(lead))
        if rows is None:
            frame.index = self._index.copy()
        if not self._allows_duplicates:
            frame.flags.allows_duplicate_labels = False
        return frame

    def select(self, positions: Sequence[int]) -> Table:
        frame = self._body[list(positions)]
        frame.columns, frame.index = self._columns.take(list(positions)), self._index
        return FrameTable(frame, self._library)

    def blank(self, gaps: Mapping[int, Array]) -> Any:
        blanked = copy(self)
        blanked._body, blanked._original_dtypes = self._body.copy(), dict(self._original_dtypes)
        for position, mask in gaps.items():
            series = self._body[position]
            if self._library is pd:
                blanked._body[position] = blank_series(series, mask)
                blanked._original_dtypes.pop(position, None)
            else:
                blanked._body[position] = series.mask(self._library.Series(mask))
        return blanked.build({}, None, {})

    def _labels(self, lead: Sequence[str]) -> pd.Index:
        labels = self._columns.copy()
        for name in reversed(lead):
            labels = labels.insert(0, name)
        return labels
