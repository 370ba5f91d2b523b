"""Arrow tables and Polars frames."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpumixgb.device import Array
from gpumixgb.table.base import Gather, Table
from gpumixgb.table.blank import kept_rows
from gpumixgb.table.column import Column
from gpumixgb.table.encode import encode, encode_arrow
from gpumixgb.table.extend import as_objects, extend_arrow, merged_levels, plain, related

_NOT_IN_ARROW = ("Object", "Int128", "UInt128")


class ArrowTable(Table):
    """An Arrow table."""

    def __init__(self, table: pa.Table) -> None:
        for position, column in enumerate(table.columns):
            if (coded := with_null_codes(column)) is not column:
                table = table.set_column(position, table.field(position).with_nullable(True), coded)
        self._table = table
        self.names, self.n_rows = list(table.column_names), table.num_rows

    def column(self, position: int, as_levels: bool = False, extra: pa.Array | None = None) -> Column:
        return encode_arrow(self.names[position], self._extended(position, extra), as_levels)

    def arrow(self, position: int, rows: Array) -> pa.Array:
        return take(self._table.column(position), rows).combine_chunks()

    def _extended(self, position: int, extra: Any) -> pa.ChunkedArray:
        column = self._table.column(position)
        if extra is None:
            return column
        return extend_arrow(column, extra if isinstance(extra, pa.Array) else pa.array(extra))

    def build(self, changed: Mapping[int, Gather], rows: Array | None, lead: Mapping[str, Array]) -> Any:
        columns = [pa.array(values) for values in lead.values()]
        fields = [pa.field(name, pa.int64()) for name in lead]
        for position, field in enumerate(self._table.schema):
            picks, extra = changed.get(position, (rows, None))
            column = self._extended(position, extra)
            columns.append(column if picks is None else take(column, picks))
            fields.append(field.with_type(column.type))
        # The metadata may describe the rows and the types.
        unchanged = rows is None and fields == list(self._table.schema)
        return pa.table(columns, pa.schema(fields, self._table.schema.metadata if unchanged else None))

    def select(self, positions: Sequence[int]) -> Table:
        return ArrowTable(self._table.select(list(positions)))

    def blank(self, gaps: Mapping[int, Array]) -> Any:
        table = self._table
        for position, mask in gaps.items():
            field = table.field(position).with_nullable(True)
            table = table.set_column(position, field, take(table[position], kept_rows(mask)))
        return table


def with_null_codes(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Move a dictionary's nulls from its labels to its codes, and merge its repeated labels."""
    kind = column.type
    if not pa.types.is_dictionary(kind) or pa.types.is_nested(kind.value_type):
        return column
    parts = [chunk.dictionary for chunk in column.chunks]
    if not any(part.is_null(nan_is_null=True).true_count or len(part.unique()) < len(part) for part in parts):
        return column
    labels = pa.concat_arrays(parts).unique()
    labels = labels.filter(pc.invert(labels.is_null(nan_is_null=True)))
    codes = [pc.index_in(chunk.dictionary, labels).take(chunk.indices) for chunk in column.chunks]
    return pa.chunked_array(
        [
            pa.DictionaryArray.from_arrays(part.cast(kind.index_type), labels, ordered=kind.ordered)
            for part in codes
        ]
    )


def take(column: pa.ChunkedArray, rows: np.ndarray | pa.Array) -> pa.ChunkedArray:
    # Arrow has no `take` for views.
    views = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return column.cast(views.get(column.type, column.type)).take(rows).cast(column.type)


class PolarsTable(Table):
    """A Polars frame."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame.clone()
        self.names, self.n_rows = list(frame.columns), len(frame)

    @property
    def _polars(self) -> Any:
        return import_module("polars")

    def column(self, position: int, as_levels: bool = False, extra: pa.Array | None = None) -> Column:
        series, polars = self._extended(position, extra), self._polars
        if str(series.dtype) in _NOT_IN_ARROW:
            return encode(series.name, pd.Series(series.to_list(), dtype=object), as_levels)
        if series.dtype == polars.Enum:
            dtype = pd.CategoricalDtype(series.dtype.categories.to_list(), ordered=True)
            codes = series.to_physical().cast(polars.Int64).fill_null(-1).to_numpy()
            return encode(series.name, pd.Series(pd.Categorical.from_codes(codes, dtype=dtype)))
        if series.dtype == polars.Categorical:  # Its codes depend on what else the process has read.
            series, as_levels = series.cast(polars.String), True
        return encode_arrow(series.name, series.to_arrow(), as_levels)

    def arrow(self, position: int, rows: Array) -> pa.Array:
        series = self._frame.to_series(position).gather(rows)
        if str(series.dtype) in _NOT_IN_ARROW:
            return pa.array(series.to_list())
        if series.dtype == self._polars.Categorical:
            series = series.cast(self._polars.String)
        return series.to_arrow()

    def _extended(self, position: int, extra: Any) -> Any:
        series, polars = self._frame.to_series(position), self._polars
        if extra is None:
            return series
        extra, kind = extra if isinstance(extra, pa.Array) else pa.array(extra), series.dtype
        if str(kind) in _NOT_IN_ARROW:
            return polars.Series(series.name, [*series, *as_objects(extra)], dtype=kind)
        coded = kind in (polars.Categorical, polars.Enum)
        column = pa.chunked_array([(series.cast(polars.String) if coded else series).to_arrow()])
        series = polars.from_arrow(extend_arrow(column, plain(extra))).alias(series.name)
        if not coded or not related(extra.type, pa.string()):
            return series
        if kind == polars.Enum:
            kind = polars.Enum(merged_levels(kind.categories.to_list(), extra))
        return series.cast(kind)

    def build(self, changed: Mapping[int, Gather], rows: Array | None, lead: Mapping[str, Array]) -> Any:
        polars = self._polars
        columns = [polars.Series(name, values) for name, values in lead.items()]
        for position in range(len(self.names)):
            picks, extra = changed.get(position, (rows, None))
            series = self._extended(position, extra)
            columns.append(series if picks is None else series.gather(picks))
        return polars.DataFrame({series.name: series for series in columns})

    def select(self, positions: Sequence[int]) -> Table:
        return PolarsTable(self._frame[:, list(positions)])

    def blank(self, gaps: Mapping[int, Array]) -> Any:
        changed = {position: Gather(self._polars.Series(kept_rows(mask))) for position, mask in gaps.items()}
        return self.build(changed, None, {})
