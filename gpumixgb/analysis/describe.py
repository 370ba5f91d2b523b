"""`Imputations.describe`: which columns and rows go into each pooled descriptive."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gpumixgb.analysis.descriptives import Moments, Sample, Shares, pool_median, pool_moments, pool_shares
from gpumixgb.analysis.rows import Rows
from gpumixgb.analysis.rules import require_several
from gpumixgb.analysis.table_one import TableOne
from gpumixgb.device import Array, namespace, to_host
from gpumixgb.engine.completed import Completed
from gpumixgb.errors import InputError
from gpumixgb.options import is_auto
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.matrix import why_unusable

MOST_LEVELS = 60
"""Of `by`, and of a column that is described without being named."""


def describe(
    completed: Completed, by: Hashable = None, columns: Any = None, weights: Any = None, cluster: Any = "auto"
) -> TableOne:
    """Do the work of `Imputations.describe`, with the device current."""
    description = Description(completed, by, columns, weights, cluster)
    groups, m = description.groups, completed.completions.m
    used = [tables for tables, sizes in zip(groups.members, groups.sizes, strict=True) if sizes.any()]
    described = (
        (column, [_figures(column, tables, m) for tables in used]) for column in description.columns()
    )
    return description.table(described, groups.sizes, groups.left_out)


class Groups:
    """The rows of each level of `by`, with their weights and clusters.

    `values` has the column's value for each of the `labels`. A block of a larger table is given them.
    """

    def __init__(
        self, completed: Completed, by: Hashable, weights: Any, cluster: Any, values: np.ndarray | None = None
    ) -> None:
        self._completed, self.by, self.cluster_option = completed, by, cluster
        self.values: Any = values
        self.labels: list[Any] = [None]
        self.cluster, inherits = cluster, is_auto(cluster)
        if inherits:
            self.cluster = (
                None if completed.settings.get("cluster") == by else completed.settings.get("cluster")
            )
        self._rows = Rows(
            completed, None, weights, None if inherits else cluster, may_be_empty=values is not None
        )
        self.columns = [by, *self._rows.columns, *[self.cluster] * inherits]
        if by is None:
            self.values = np.zeros(1)
        elif values is None:
            self._find_levels()

    def _find_levels(self) -> None:
        if not pd.api.types.is_hashable(by := self.by):
            raise InputError(f"`by` must name one column, not {by!r}. Make one with `assign` if need be.")
        column = self._completed.read(by, "by")
        self.values = used = to_host(_distinct(column.values))
        if column.kind in (Kind.OPAQUE, Kind.TIME) or not 0 < len(used) <= MOST_LEVELS:
            raise InputError(
                f"`by` needs a column of 1 to {MOST_LEVELS} labels or numbers, which {by!r} is not. "
                "Make groups with `assign`, as assign(old='age >= 65')."
            )
        if column.kind.has_levels:
            self.labels = replace(column, labels=column.labels[used.astype(int)]).levels
        else:
            self.labels = as_levels(replace(column, values=used), used).levels

    @cached_property
    def _codes(self) -> Array:
        completed, device = self._completed, self._completed.device
        if self.by is None:
            return device.xp.zeros((1, completed.completions.n_rows))
        return as_levels(completed.read(self.by), device.asarray(self.values)).values

    @cached_property
    def members(self) -> list[list[Sample]]:
        """For each group, and for each table or for all at once, a sample whose values are row numbers."""
        completed, rows, clusters = self._completed, self._rows, self._rows.cluster
        xp = completed.device.xp
        if clusters is None and self.cluster is not None:
            ids = completed.read(self.cluster).values
            alone = xp.nan_to_num(ids).max() + 1 + xp.arange(ids.shape[1])  # For rows with no cluster.
            clusters = xp.where(xp.isnan(ids), alone, ids)
        if clusters is not None:
            clusters = xp.searchsorted(_distinct(clusters), clusters)
        arrays = [self._codes, rows.mask, rows.weights, clusters]
        samples: list[list[Sample]] = [[] for _ in range(len(self.values))]
        for number in range(max(len(array) for array in arrays if array is not None)):
            group_of, mask, *design = (None if each is None else each[number % len(each)] for each in arrays)
            for code, tables in enumerate(samples):
                members = xp.flatnonzero(group_of == code if mask is None else (group_of == code) & mask)
                tables.append(Sample(members, *(None if each is None else each[members] for each in design)))
        return samples

    @property
    def sizes(self) -> np.ndarray:
        """The rows in each group and table."""
        return np.array([[len(table.values) for table in tables] for tables in self.members])

    @property
    def left_out(self) -> np.ndarray:
        """The rows of each table that are in no group."""
        return to_host((self._codes != self._codes).sum(axis=1))


class Description:
    """The layout of a Table 1: its groups, its columns and its notes."""

    def __init__(self, completed: Completed, by: Hashable, columns: Any, weights: Any, cluster: Any) -> None:
        require_several(completed.completions.m)
        self.completed, self.groups = completed, Groups(completed, by, weights, cluster)
        self._names, self._is_named, self._weights = listed(columns), columns is not None, weights
        if columns is None:
            unlisted = [*self.groups.columns, *completed.passed_through]
            self._names = [name for name in completed.completions.names if name not in unlisted]
        self._skipped: list[Hashable] = []
        self._with_gaps: list[Hashable] = []

    def why_undescribed(self, column: Column) -> str | None:
        return why_undescribed(column, self._is_named)

    def columns(self) -> Iterator[Column]:
        """Read each column that can be described, and note the others."""
        for name in dict.fromkeys(self._names):
            if not self._is_named and self._names.count(name) > 1:
                self._skipped.append(name)
                continue
            column = self.completed.read(name, "columns")
            if reason := self.why_undescribed(column):
                if self._is_named:
                    raise InputError(
                        f"Column {name!r} cannot be described: {reason}. Remove it from `columns`."
                    )
                self._skipped.append(name)
                continue
            self._with_gaps += [name] * bool((column.values != column.values).any())
            yield two_values_as_levels(column)

    def table(
        self,
        described: Iterable[tuple[Column, Sequence[np.ndarray]]],
        sizes: np.ndarray,
        left_out: np.ndarray,
    ) -> TableOne:
        """Put together each column's figures for the groups that have rows."""
        by, weights, cluster = self.groups.by, self._weights, self.groups.cluster
        used = {
            label: size.mean() for label, size in zip(self.groups.labels, sizes, strict=True) if size.any()
        }
        records = [
            record for column, figures in described for record in _records(column, list(used), figures)
        ]
        if not records:
            raise InputError(
                "There is no column of numbers or categories to describe. Name some in `columns`."
            )
        notes = [f"Left out: {left_out.max():,} row(s) with no {by}."] * bool(left_out.any())
        if weights is not None:
            notes.append(f"Weighted{f' by {weights}' * isinstance(weights, str)}; n counts rows.")
        if cluster is not None:
            notes.append(f"Intervals allow for clustering{f' by {cluster}' * isinstance(cluster, str)}.")
        for text, noted in (
            ("Among the rows that have a value", self._with_gaps),
            ("Not described", self._skipped),
        ):
            notes += [f"{text}: {', '.join(map(str, noted))}."] * bool(noted)
        heads = [
            f"{'All' if by is None else f'{by} = {label}'} (n = {size:,.0f})" for label, size in used.items()
        ]
        return TableOne.of(records, heads, self.completed.completions.m, notes)


def listed(names: Any) -> list[Hashable]:
    """Make a list of one name or several. A tuple is one name, as in a MultiIndex."""
    if names is None:
        return []
    return list(names) if pd.api.types.is_list_like(names) and not isinstance(names, tuple) else [names]


def why_undescribed(column: Column, named: bool) -> str | None:
    """Say why a column has no descriptives. One that was not `named` must also have few levels."""
    xp = namespace(column.values)
    if column.kind is Kind.OPAQUE:
        return "it is nested or of an unsupported type"
    if column.kind is Kind.TIME:
        return "it holds times, which need to be made numbers first"
    if bool(xp.isnan(column.values).all()):
        return "it has no values"
    if bool(xp.isinf(column.values).any()):
        return "it has infinite values"
    if named or not column.kind.has_levels:
        return None
    if len(column.labels) > MOST_LEVELS and len(_distinct(column.values)) > MOST_LEVELS:
        return "it has many levels"
    return why_unusable(replace(column, values=column.values[0])) if column.kind is Kind.TEXT else None


def _distinct(values: Array) -> Array:
    return namespace(values).unique(values[values == values])


def two_values_as_levels(column: Column) -> Column:
    """Turn a column of numbers that takes just two values, or only 0 or 1, into levels."""
    if column.kind not in (Kind.NUMBER, Kind.INTEGER) or len(_distinct(column.values.ravel()[:64])) > 2:
        return column
    xp, values = namespace(column.values), column.values[column.values == column.values]
    if not len(values):
        return column
    low, high = to_host(xp.stack([values.min(), values.max()])).tolist()
    if not bool(((values == low) | (values == high)).all()):
        return column
    if low == high:
        return as_levels(column, xp.asarray([0.0, 1.0])) if low + column.origin in (0, 1) else column
    return as_levels(column, xp.asarray([low, high]))


def as_levels(column: Column, distinct: Array) -> Column:
    """Turn a column that holds only these rising values into levels."""
    xp = namespace(distinct)
    labels = [int(value) + column.origin if value.is_integer() else value for value in distinct.tolist()]
    codes = xp.where(xp.isnan(column.values), xp.nan, xp.searchsorted(distinct, column.values))
    return Column(column.name, Kind.CATEGORY, codes, pd.Index(labels, dtype=object))


def samples_of(column: Column, tables: Sequence[Sample]) -> list[Sample]:
    """Take a column's values in one group's rows, without gaps, for each table or for all at once."""
    xp, samples = namespace(column.values), []
    for number in range(max(len(tables), len(column.values))):
        rows, values = tables[number % len(tables)], column.values[number % len(column.values)]
        sample = rows._replace(values=values if len(rows.values) == len(values) else values[rows.values])
        gaps = xp.isnan(sample.values)
        samples.append(sample.take(xp.flatnonzero(~gaps)) if bool(gaps.any()) else sample)
    return samples


def _figures(column: Column, tables: Sequence[Sample], m: int) -> np.ndarray:
    """Pool one column in one group."""
    samples = samples_of(column, tables)
    repeats = m // len(samples)
    if column.kind.has_levels:
        return pool_shares([Shares.of(sample, len(column.labels)) for sample in samples] * repeats)
    moments = pool_moments([Moments.of(sample) for sample in samples] * repeats)
    return np.vstack([moments, pool_median(samples, m)])


def _records(
    column: Column, groups: Sequence[Any], results: Sequence[np.ndarray]
) -> Iterator[tuple[Any, ...]]:
    """Make the result's rows for one column, from its figures in each group."""
    pooled = np.stack(results, axis=1)
    if column.kind.has_levels:
        keys = [(level, "share") for level in column.levels]
    else:
        keys = [(None, "mean"), (None, "sd"), (None, "median")]
        pooled[[0, 2]] += float(column.origin)
        if (pooled[0, :, 1] < 0).any() and not bool((column.values < -float(column.origin)).any()):
            pooled[0, :, 1] = pooled[0, :, 1].clip(0)
    for key, figures in zip(keys, pooled, strict=True):
        if column.kind is Kind.BOOLEAN or key[1] != "share" or len(keys) <= 2 or figures[:, 0].any():
            yield from ((column.name, *key, group, *row) for group, row in zip(groups, figures, strict=True))
