"""`Imputations.describe`: which columns and rows go into each pooled descriptive."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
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
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.matrix import why_unusable

MOST_LEVELS = 60
"""Of `by`, and of a column that is described without being named."""


def describe(
    completed: Completed, by: Hashable = None, columns: Any = None, weights: Any = None, cluster: Any = "auto"
) -> TableOne:
    """Do the work of `Imputations.describe`, with the device current."""
    completions = completed.completions
    require_several(completions.m)
    inherits = isinstance(cluster, str) and cluster == "auto"
    rows = Rows(completed, weights=weights, cluster=None if inherits else cluster)
    unlisted = [by, *rows.columns, *completed.passed_through]
    if inherits:
        cluster = None if completed.settings.get("cluster") == by else completed.settings.get("cluster")
    if inherits and cluster is not None:
        xp, values = completed.device.xp, completed.read(cluster).values
        alone = xp.nanmax(values) + 1 + xp.arange(completions.n_rows)  # For rows with no cluster.
        rows.cluster = xp.where(xp.isnan(values), alone, values)
        unlisted.append(cluster)
    groups, notes = _groups(completed, by, rows)
    names = listed(columns)
    if columns is None:
        names = [name for name in completions.names if name not in unlisted]
    records: list[tuple[Any, ...]] = []
    skipped, with_gaps = [], []
    for name in dict.fromkeys(names):
        if columns is None and names.count(name) > 1:
            skipped.append(name)
            continue
        column = completed.read(name, "columns")
        if reason := why_undescribed(column, named=columns is not None):
            if columns is not None:
                raise InputError(f"Column {name!r} cannot be described: {reason}. Remove it from `columns`.")
            skipped.append(name)
            continue
        has_gaps = bool(namespace(column.values).isnan(column.values).any())
        with_gaps += [name] * has_gaps
        records += _records(two_values_as_levels(column), has_gaps, groups, completions.m)
    if not records:
        raise InputError("There is no column of numbers or categories to describe. Name some in `columns`.")
    if weights is not None:
        notes.append(f"Weighted{f' by {weights}' * isinstance(weights, str)}; n counts rows.")
    if cluster is not None:
        notes.append(f"Intervals allow for clustering{f' by {cluster}' * isinstance(cluster, str)}.")
    for text, noted in ("Among the rows that have a value", with_gaps), ("Not described", skipped):
        notes += [f"{text}: {', '.join(map(str, noted))}."] * bool(noted)
    sizes = [np.mean([len(table.values) for table in tables]) for _, tables in groups]
    heads = ["All" if by is None else f"{by} = {label}" for label, _ in groups]
    heads = [f"{head} (n = {size:,.0f})" for head, size in zip(heads, sizes, strict=True)]
    return TableOne.of(records, heads, completions.m, notes)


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
        return _as_levels(column, xp.asarray([0.0, 1.0])) if low + column.origin in (0, 1) else column
    return _as_levels(column, xp.asarray([low, high]))


def _as_levels(column: Column, distinct: Array) -> Column:
    xp = namespace(distinct)
    labels = [int(value) + column.origin if value.is_integer() else value for value in distinct.tolist()]
    codes = xp.where(xp.isnan(column.values), xp.nan, xp.searchsorted(distinct, column.values))
    return Column(column.name, Kind.CATEGORY, codes, pd.Index(labels, dtype=object))


_Group = tuple[Any, list[Sample]]
"""A level of `by`, and for each table, or for all at once, a sample whose values are row numbers."""


def _groups(completed: Completed, by: Hashable, rows: Rows) -> tuple[list[_Group], list[str]]:
    """Split the rows by group, and note those that are in none."""
    xp, n_rows = completed.device.xp, completed.completions.n_rows
    codes, labels, notes = xp.zeros((1, n_rows)), [None], []
    if by is not None:
        if not pd.api.types.is_hashable(by):
            raise InputError(f"`by` must name one column, not {by!r}. Make one with `assign` if need be.")
        column = completed.read(by, "by")
        used = _distinct(column.values)
        if column.kind in (Kind.OPAQUE, Kind.TIME) or not 0 < len(used) <= MOST_LEVELS:
            raise InputError(
                f"`by` needs a column of 1 to {MOST_LEVELS} labels or numbers, which {by!r} is not. "
                "Make groups with `assign`, as assign(old='age >= 65')."
            )
        grouped = _as_levels(column, used)
        codes, labels = grouped.values, grouped.levels
        if column.kind.has_levels:
            labels = replace(column, labels=column.labels[to_host(used).astype(int)]).levels
        if gaps := int(xp.isnan(codes).sum(axis=1).max()):
            notes.append(f"Left out: {gaps:,} row(s) with no {by}.")
    clusters = None
    if rows.cluster is not None:
        clusters = xp.searchsorted(_distinct(rows.cluster), rows.cluster)
    arrays = [codes, rows.mask, rows.weights, clusters]
    samples: list[list[Sample]] = [[] for _ in labels]
    for number in range(max(len(array) for array in arrays if array is not None)):
        group_of, mask, *design = (None if array is None else array[number % len(array)] for array in arrays)
        for code, tables in enumerate(samples):
            members = xp.flatnonzero(group_of == code if mask is None else (group_of == code) & mask)
            tables.append(Sample(members, *(None if array is None else array[members] for array in design)))
    groups = zip(labels, samples, strict=True)
    return [group for group in groups if any(len(table.values) for table in group[1])], notes


def _records(column: Column, has_gaps: bool, groups: Sequence[_Group], m: int) -> Iterator[tuple[Any, ...]]:
    """Make the result's rows for one column."""
    xp, results = namespace(column.values), []
    for _, tables in groups:
        samples = []
        for number in range(max(len(tables), len(column.values))):
            rows, values = tables[number % len(tables)], column.values[number % len(column.values)]
            sample = rows._replace(values=values if len(rows.values) == len(values) else values[rows.values])
            samples.append(sample.take(xp.flatnonzero(~xp.isnan(sample.values))) if has_gaps else sample)
        repeats = m // len(samples)
        if column.kind.has_levels:
            results.append(
                pool_shares([Shares.of(sample, len(column.labels)) for sample in samples] * repeats)
            )
        else:
            moments = pool_moments([Moments.of(sample) for sample in samples] * repeats)
            results.append(np.vstack([moments, pool_median(samples, m)]))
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
            yield from (
                (column.name, *key, group[0], *row) for group, row in zip(groups, figures, strict=True)
            )
