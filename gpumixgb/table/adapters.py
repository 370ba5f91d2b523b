"""One interface to the kinds of table that users bring. Each keeps its own snapshot of the data."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import copy
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from gpumixgb.device import CPU, Array, Device, namespace, on_gpu, to_host
from gpumixgb.errors import InputError
from gpumixgb.table.blank import blank_array, blank_series, kept_rows
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.encode import encode, encode_arrow
from gpumixgb.table.extend import extend_arrow, extend_series, plain


class Gather(NamedTuple):
    """A new column: these `rows` of the old one, after `extra`, floats or Arrow, is put at its end."""

    rows: Array
    extra: Array | None = None


class Table(ABC):
    """A user's table. Arrays that are passed to its methods lie on `device`."""

    names: list[Hashable]
    n_rows: int
    device: Device = CPU

    @abstractmethod
    def column(self, position: int, as_levels: bool = False, extra: pa.Array | None = None) -> Column:
        """One column as numbers, with any `extra` values at its end."""

    @abstractmethod
    def arrow(self, position: int, rows: Array) -> pa.Array:
        """These rows of a column, on the host."""

    @abstractmethod
    def build(self, changed: Mapping[int, Gather], rows: Array | None, lead: Mapping[str, Array]) -> Any:
        """A new table of the user's kind.

        It has the `changed` columns and these `rows` of the others. With no `rows`, it has all rows
        and the index. The integer columns `lead` come first.
        """

    @abstractmethod
    def select(self, positions: Sequence[int]) -> "Table":
        """These columns, in this order."""

    @abstractmethod
    def blank(self, gaps: Mapping[int, Array]) -> Any:
        """A new table of the user's kind, with a gap wherever a column's mask in `gaps` is True."""

    def without(self, positions: Sequence[int]) -> "Table":
        return self.select([at for at in range(len(self.names)) if at not in positions])

    def check_index(self, other: Any, what: str) -> None:  # noqa: B027  (only frames have an index)
        """Refuse a frame or series whose rows are labelled otherwise than the table's."""

    def positions(self, names: Any, option: str) -> set[int]:
        """Where the named columns are. One name may stand alone."""
        if names is None:
            return set()
        if (
            isinstance(names, str)
            or not isinstance(names, Iterable)
            or (isinstance(names, tuple) and names in self.names)
        ):
            names = [names]
        return {self.position(name, option) for name in names}

    def position(self, name: Hashable, option: str) -> int:
        """Where the column with this name is. `option` is the argument that named it."""
        found = [position for position, own in enumerate(self.names) if own is name or own == name]
        if len(found) > 1:
            raise InputError(f"`{option}` names {name!r}, which {len(found)} columns share. Rename them.")
        if not found:
            shown = ", ".join(map(repr, self.names[:20])) + (", ..." if len(self.names) > 20 else "")
            raise InputError(f"`{option}` names {name!r}, which is not a column. Choose from {shown}.")
        return found[0]


class FrameTable(Table):
    """A pandas or cuDF frame."""

    def __init__(self, frame: Any, library: Any) -> None:
        self._library = library
        self._columns, self._index = frame.columns.copy(), frame.index.copy()
        self.names, self.n_rows = frame.columns.tolist(), len(frame)
        # Positions as labels and as index: duplicates in either then cannot misalign an assignment.
        # A deep copy, since copy-on-write does not see writes to the arrays behind a frame.
        self._body = frame.reset_index(drop=True).copy()
        self._body.columns = pd.RangeIndex(len(self.names))
        self._allows_duplicates, self._restored = True, {}
        if library is not pd:
            self.device = Device(import_module("cupy").cuda.Device().id)
            return
        # pandas gathers no rows under a ban on duplicate labels or in a foreign byte order,
        # and may widen a sparse column when it does.
        self._allows_duplicates = frame.flags.allows_duplicate_labels
        self._body.flags.allows_duplicate_labels = True
        for position, dtype in enumerate(frame.dtypes):
            if isinstance(dtype, np.dtype) and not dtype.isnative:
                self._restored[position] = dtype
                self._body[position] = self._body[position].astype(dtype.newbyteorder())
            elif isinstance(dtype, pd.SparseDtype):
                self._restored[position] = dtype

    def column(self, position: int, as_levels: bool = False, extra: pa.Array | None = None) -> Column:
        return encode(self.names[position], self._extended(position, extra), as_levels)

    def arrow(self, position: int, rows: Array) -> pa.Array:
        series = self._body[position].take(rows)
        if self._library is not pd:
            return series.to_arrow()
        series = series.sparse.to_dense() if isinstance(series.dtype, pd.SparseDtype) else series
        return _whole(pa.array(series, from_pandas=True))

    def check_index(self, other: Any, what: str) -> None:
        if isinstance(other, self._library.Series | self._library.DataFrame) and not other.index.equals(
            self._index
        ):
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
        if self._restored:
            frame = frame.astype(self._restored)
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
        blanked._body, blanked._restored = self._body.copy(), dict(self._restored)
        for position, mask in gaps.items():
            series = self._body[position]
            if self._library is pd:
                blanked._body[position] = blank_series(series, mask)
                blanked._restored.pop(position, None)
            else:
                blanked._body[position] = series.mask(self._library.Series(mask))
        return blanked.build({}, None, {})

    def _labels(self, lead: Sequence[str]) -> pd.Index:
        labels = self._columns.copy()
        for name in reversed(lead):
            labels = labels.insert(0, name)
        return labels


class ArrowTable(Table):
    """An Arrow table."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self.names, self.n_rows = list(table.column_names), table.num_rows

    def column(self, position: int, as_levels: bool = False, extra: pa.Array | None = None) -> Column:
        return encode_arrow(self.names[position], self._extended(position, extra), as_levels)

    def arrow(self, position: int, rows: Array) -> pa.Array:
        return _whole(_take(self._table.column(position), rows))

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
            columns.append(column if picks is None else _take(column, picks))
            fields.append(field.with_type(column.type))
        schema = self._table.schema  # Its metadata may describe the rows and the types.
        return pa.table(
            columns, pa.schema(fields, schema.metadata if rows is None and fields == list(schema) else None)
        )

    def select(self, positions: Sequence[int]) -> Table:
        return ArrowTable(self._table.select(list(positions)))

    def blank(self, gaps: Mapping[int, Array]) -> Any:
        table = self._table
        for at, mask in gaps.items():
            table = table.set_column(
                at, table.field(at).with_nullable(True), _take(table[at], kept_rows(mask))
            )
        return table


def _whole(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _take(column: pa.ChunkedArray, rows: np.ndarray | pa.Array) -> pa.ChunkedArray:
    # Arrow has no `take` for views.
    views = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return column.cast(views.get(column.type, column.type)).take(rows).cast(column.type)


class PolarsTable(Table):
    """A Polars frame."""

    def __init__(self, frame: Any, polars: Any) -> None:
        self._frame, self._polars = frame.clone(), polars
        self.names, self.n_rows = list(frame.columns), len(frame)

    def column(self, position: int, as_levels: bool = False, extra: pa.Array | None = None) -> Column:
        series, polars = self._extended(position, extra), self._polars
        if str(series.dtype) in ("Object", "Int128", "UInt128"):  # Arrow has no such types.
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
        return (
            series.cast(self._polars.String) if series.dtype == self._polars.Categorical else series
        ).to_arrow()

    def _extended(self, position: int, extra: Any) -> Any:
        series, polars = self._frame.to_series(position), self._polars
        if extra is None:
            return series
        extra, kind = plain(extra if isinstance(extra, pa.Array) else pa.array(extra)), series.dtype
        coded = kind in (polars.Categorical, polars.Enum)
        column = pa.chunked_array([(series.cast(polars.String) if coded else series).to_arrow()])
        series = polars.from_arrow(extend_arrow(column, extra)).alias(series.name)
        if kind == polars.Enum:
            kind = polars.Enum(dict.fromkeys([*kind.categories, *extra.unique().to_pylist()]))
        return series.cast(kind) if coded else series

    def build(self, changed: Mapping[int, Gather], rows: Array | None, lead: Mapping[str, Array]) -> Any:
        polars = self._polars
        columns = [polars.Series(name, values) for name, values in lead.items()]
        for position in range(len(self.names)):
            picks, extra = changed.get(position, (rows, None))
            series = self._extended(position, extra)
            columns.append(series if picks is None else series.gather(picks))
        return polars.DataFrame({series.name: series for series in columns})

    def select(self, positions: Sequence[int]) -> Table:
        return PolarsTable(self._frame[:, list(positions)], self._polars)

    def blank(self, gaps: Mapping[int, Array]) -> Any:
        changed = {position: Gather(self._polars.Series(kept_rows(mask))) for position, mask in gaps.items()}
        return self.build(changed, None, {})


class ArrayTable(Table):
    """A two-dimensional NumPy or CuPy array. Its columns are named by position."""

    def __init__(self, array: Array) -> None:
        if array.ndim != 2 or array.dtype.kind not in "biufO":
            raise InputError(
                f"An array must have 2 dimensions and hold numbers or objects, but this one has {array.ndim} "
                f"and holds {array.dtype}. Reshape it, or pass a data frame."
            )
        self.names, self.n_rows = list(range(array.shape[1])), len(array)
        self.device = Device(array.device.id) if on_gpu(array) else CPU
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
        return pa.array(_series(to_host(values) if on_gpu(values) else values), from_pandas=True)

    def _extended(self, position: int, extra: Any) -> Array:
        values = self._array[:, position]
        if extra is None:
            return values
        if isinstance(extra, pa.Array):
            extra = plain(extra).to_numpy(zero_copy_only=False)
            if values.dtype != object and not np.can_cast(extra.dtype, values.dtype, "same_kind"):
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
    """A NumPy column in native byte order. Masked integers and booleans stay what they are."""
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    if isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "biu":
        return pd.Series(pd.array(values.data)).mask(np.ma.getmaskarray(values))
    return pd.Series(values)


def wrap(table: Any) -> Table:
    """The adapter for a user's table."""
    homes = {cls.__module__.partition(".")[0]: cls.__name__ for cls in reversed(type(table).__mro__)}
    if isinstance(table, pd.DataFrame):
        return FrameTable(table, pd)
    if isinstance(table, pa.Table):
        return ArrowTable(table)
    if isinstance(table, np.ndarray):
        return ArrayTable(np.asarray(table) if isinstance(table, np.matrix) else table)
    if homes.get("cupy") == "ndarray":
        return ArrayTable(table)
    if homes.get("cudf") == "DataFrame":
        return FrameTable(table, import_module("cudf"))
    if homes.get("polars") == "DataFrame":
        return PolarsTable(table, import_module("polars"))
    raise InputError(
        "The table must be a cuDF, pandas or Polars DataFrame, an Arrow Table, or a 2-D CuPy or NumPy "
        f"array, not {type(table).__name__}."
    )
