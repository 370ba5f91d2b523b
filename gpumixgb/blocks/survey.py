"""One pass over a Dask frame, which fixes each column's type and levels for the whole table."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from dask.delayed import Delayed

from gpumixgb.blocks.scheduler import Scheduler, task
from gpumixgb.errors import InputError
from gpumixgb.table.column import Kind
from gpumixgb.table.encode import encode

MOST_LEVELS = 4096


@dataclass(frozen=True)
class ColumnSurvey:
    """A column in some partitions. `levels` lists its labels, unless it has none or too many."""

    name: Hashable
    dtype: Any
    observed: int
    levels: pd.Index | None = None

    @classmethod
    def of(cls, name: Hashable, series: Any, as_levels: bool) -> "ColumnSurvey":
        observed = int(series.count())
        if series.dtype.name == "category":
            return cls(name, series.dtype, observed, _on_host(series.cat.categories))
        if observed and (as_levels or series.dtype.kind not in "iufb"):
            head = series.dropna().iloc[: 4 * MOST_LEVELS].reset_index(drop=True)
            kind = encode(name, head.iloc[:100], as_levels).kind
            if kind in (Kind.TEXT, Kind.CATEGORY) and head.nunique() <= MOST_LEVELS:
                levels = pd.Index(_on_host(series.dropna().drop_duplicates()))
                return cls(name, series.dtype, observed, _sorted(levels))
        return cls(name, series.dtype, observed)

    def __add__(self, other: "ColumnSurvey") -> "ColumnSurvey":
        # A partition without values, as from a file that lacks the column, says nothing about the type.
        if not (self.observed and other.observed):
            return self if self.observed or not other.observed else other
        observed, first, second = self.observed + other.observed, self.levels, other.levels
        if self.dtype.name == other.dtype.name == "category":
            assert first is not None and second is not None
            levels = self._merged_categories(first, second)
            return ColumnSurvey(self.name, type(self.dtype)(levels, self.dtype.ordered), observed, levels)
        levels = None if first is None or second is None else _sorted(first.append(second).unique())
        return ColumnSurvey(self.name, common_type(self.name, self.dtype, other.dtype), observed, levels)

    def _merged_categories(self, first: pd.Index, second: pd.Index) -> pd.Index:
        for longer, shorter in (first, second), (second, first):
            if longer[longer.isin(shorter)].equals(shorter):
                return longer
        both = first.append(second).unique()
        if self.dtype.ordered and not (first.is_monotonic_increasing and both.dtype.kind in "iuf"):
            raise InputError(
                f"The partitions disagree on the ordered levels of {self.name!r}. List them once, with "
                "`cat.set_categories`."
            )
        return _in_order(both)


def _on_host(labels: Any) -> Any:
    return labels.to_pandas() if hasattr(labels, "to_pandas") else labels


def _in_order(labels: pd.Index) -> pd.Index:
    try:
        return labels.sort_values()
    except TypeError:  # Labels of several types have no order.
        return labels[np.argsort(labels.map(repr))]


def _sorted(levels: pd.Index) -> pd.Index | None:
    return _in_order(levels).rename(None) if len(levels) <= MOST_LEVELS else None


def common_type(name: Hashable, first: Any, second: Any) -> Any:
    """Find the type that holds the values of both, and refuse to mix numbers or times with other things."""
    if first == second:
        return first
    dtype = pd.concat([pd.Series([], dtype=first), pd.Series([], dtype=second)]).dtype
    if dtype == np.dtype(object) and {first.kind, second.kind} & set("iufmM"):
        raise InputError(
            f"Column {name!r} is {first} in some partitions and {second} in others. Give it one type, with "
            "`astype` or where the files are read."
        )
    return dtype


@dataclass(frozen=True)
class Survey:
    """The partitions' `lengths`, and the `columns`. `empty` is a frame with their names and no row."""

    lengths: list[int]
    columns: list[ColumnSurvey]
    empty: Any
    size: int

    @classmethod
    def of(
        cls, scheduler: Scheduler, partitions: Sequence[Delayed], categorical: Collection[int]
    ) -> "Survey":
        """Read each partition. The columns at the positions `categorical` hold levels, of any type."""
        return scheduler.total([task(_survey, each, categorical) for each in partitions], cls.__add__)

    def __add__(self, other: "Survey") -> "Survey":
        if not self.empty.columns.equals(other.empty.columns):
            raise InputError(
                f"The partitions differ in their columns: {self.names} and {other.names}. Read the files "
                "with one schema."
            )
        columns = [first + second for first, second in zip(self.columns, other.columns, strict=True)]
        empty = self.empty if self.rows else other.empty
        return Survey(self.lengths + other.lengths, columns, empty, self.size + other.size)

    @property
    def rows(self) -> int:
        return sum(self.lengths)

    @property
    def names(self) -> list[Hashable]:
        return self.empty.columns.tolist()

    @property
    def dtypes(self) -> dict[int, Any]:
        """Each column's type, by position: one that can hold its gaps."""
        return {
            position: column.dtype if column.observed == self.rows else _with_gaps(column.dtype, self.empty)
            for position, column in enumerate(self.columns)
        }

    @property
    def categories(self) -> dict[int, Any]:
        """The types, by position, in which text and other levels have the same codes in every block."""
        return {
            position: library_of(self.empty).CategoricalDtype(column.levels)
            for position, column in enumerate(self.columns)
            if column.levels is not None and column.dtype.name != "category"
        }


def _with_gaps(dtype: Any, like: Any) -> Any:
    if isinstance(like, pd.DataFrame) and isinstance(dtype, np.dtype) and dtype.kind in "iub":
        return pd.array(np.empty(0, dtype)).dtype
    return dtype


def _survey(partition: Any, categorical: Collection[int]) -> Survey:
    columns = [
        ColumnSurvey.of(name, partition.iloc[:, position], position in categorical)
        for position, name in enumerate(partition.columns)
    ]
    size = int(partition.memory_usage(deep=True).sum())
    return Survey([len(partition)], columns, without_rows(partition), size)


def without_rows(frame: Any) -> Any:
    """Copy a frame's columns and types. A slice would keep its data alive."""
    return frame.take(np.empty(0, "int64"))


def library_of(frame: Any) -> Any:
    """Return the module, `pandas` or `cudf`, that a frame or series belongs to."""
    return pd if isinstance(frame, pd.DataFrame | pd.Series) else import_module("cudf")


def with_types(frame: Any, dtypes: Mapping[int, Any]) -> Any:
    """Give the columns at these positions these types."""
    library, labels, frame = library_of(frame), frame.columns, frame.copy(deep=False)
    frame.columns = pd.RangeIndex(len(labels))
    for position, dtype in dtypes.items():
        series = frame[position]
        if series.dtype.name == dtype.name == "category":
            # Unordered categories count as equal in any order, in which their codes differ.
            frame[position] = series.cat.set_categories(dtype.categories, ordered=dtype.ordered)
        elif series.dtype != dtype and len(series) and not series.count():
            gaps = library.Series([], dtype=dtype).reindex(range(len(series)))
            gaps.index = frame.index
            frame[position] = gaps
        elif series.dtype != dtype:
            frame[position] = series.astype(dtype)
    frame.columns = labels
    return frame
