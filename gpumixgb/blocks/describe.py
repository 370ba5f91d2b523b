"""`describe` over blocks. Means, SDs and shares come from sums, and medians from thinned values."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpumixgb.analysis.describe import MOST_LEVELS, Description, Groups, as_levels, listed, samples_of
from gpumixgb.analysis.descriptives import Moments, Sample, Shares, pool_median, pool_moments, pool_shares
from gpumixgb.analysis.table_one import TableOne
from gpumixgb.blocks.block import Block
from gpumixgb.blocks.examples import BlockView, Examples, is_uncoded, named_in
from gpumixgb.blocks.stored import StoredBlocks
from gpumixgb.blocks.sums import Sums, add
from gpumixgb.device import Array, namespace, to_host
from gpumixgb.engine.completed import Completed
from gpumixgb.errors import InputError
from gpumixgb.options import is_auto
from gpumixgb.table.column import Column

# How fast the runs of values that are merged grow with their distance from the median.
_GROWTH_IN_A_BLOCK, _GROWTH_IN_A_SUM = 0.03, 0.003
_FEW_VALUES, _MANY_VALUES = 1000, 20_000
_MOST_PASSES = 4


@dataclass(frozen=True)
class _Thinned:
    """Weighted values that stand for many more: all distinct ones near `centre`, and ever fewer beyond.

    With no centre, that is their own median.
    """

    values: np.ndarray
    weights: np.ndarray
    centre: float | None

    @classmethod
    def of(cls, values: Array, weights: Array | None, centre: float | None, growth: float) -> "_Thinned":
        xp = namespace(values)
        if weights is None:
            values, weights = xp.unique(values, return_counts=True)
        elif len(values):
            values, codes = xp.unique(values, return_inverse=True)
            weights = xp.bincount(codes, weights)
        if len(values) > _FEW_VALUES:
            up_to = xp.cumsum(weights.astype("float64"))
            middle = int((up_to < up_to[-1] / 2).sum() if centre is None else (values < centre).sum())
            steps = np.rint(np.exp(np.arange(0, np.log(len(values)), growth)))
            edges = np.unique(
                np.r_[0, middle - steps, middle, middle + steps, len(values)].clip(0, len(values))
            )
            ends = up_to[xp.asarray(edges[1:].astype(int) - 1)]
            weights = xp.diff(ends, prepend=xp.zeros(1))
            values = values[xp.searchsorted(up_to, ends - weights / 2)]
        return cls(to_host(values), to_host(weights).astype(float), centre)

    def __add__(self, other: "_Thinned") -> "_Thinned":
        values, weights = np.r_[self.values, other.values], np.r_[self.weights, other.weights]
        if len(values) > _MANY_VALUES:
            return _Thinned.of(values, weights, self.centre, _GROWTH_IN_A_SUM)
        return _Thinned(values, weights, self.centre)


@dataclass(frozen=True)
class _Request:
    """What each block is to sum. `levels` has, by column, the values that are levels, or None for numbers.

    `cluster` is the option, and `exact` the column that it leads to.
    """

    by: Hashable
    weights: Any
    cluster: Any
    exact: Hashable
    group_values: np.ndarray | None
    levels: Mapping[Hashable, np.ndarray | None]

    def sums(self, block: Block, medians: Mapping[tuple[Hashable, int], float] | None) -> Sums:
        """Sum each column in each group and table or, given `medians`, only what refines those."""
        view = BlockView.of(block, self.exact)
        with view.device.current():
            groups = Groups(view, self.by, self.weights, self.cluster, self.group_values)
            sums: Sums = {"sizes": groups.sizes, "left out": groups.left_out}
            names = self.levels if medians is None else dict.fromkeys(name for name, _ in medians)
            for name in names:
                column, levels = view.read(name), self.levels[name]
                if levels is not None and not column.kind.has_levels:
                    column = as_levels(column, view.device.asarray(levels))
                for group, tables in enumerate(groups.members):
                    if medians is None or (name, group) in medians:
                        found = [
                            _sums(each, levels, medians and medians[name, group])
                            for each in samples_of(column, tables)
                        ]
                        sums[name, group] = dict(enumerate(found * (view.completions.m // len(found))))
        return sums


def _sums(sample: Sample, levels: np.ndarray | None, median: Any) -> Sums:
    if levels is not None:
        return {"shares": Shares.of(sample, len(levels))}
    sums: Sums = {"values": _Thinned.of(sample.values, sample.weights, median, _GROWTH_IN_A_BLOCK)}
    if median is None:
        return sums | {"moments": Moments.of(sample)}
    return sums | {"above": Shares.of(sample._replace(values=sample.values > median), 2)}


class _BlockDescription(Description):
    """It is laid out on example rows, and takes its figures from the blocks."""

    def why_undescribed(self, column: Column) -> str | None:
        return "it has many levels" if is_uncoded(column) else super().why_undescribed(column)

    def over(self, stored: StoredBlocks, weights: Any) -> TableOne:
        groups, columns = self.groups, list(self.columns())
        levels = {column.name: self._levels(column) for column in columns}
        request = _Request(groups.by, weights, groups.cluster_option, groups.cluster, groups.values, levels)
        sums = stored.total(request.sums, add, None)
        used = np.flatnonzero(sums["sizes"].any(axis=1)).tolist()
        medians = _medians(stored, request, sums, used)

        def figures(name: Hashable, group: int) -> np.ndarray:
            tables = sums[name, group].values()
            if levels[name] is not None:
                return pool_shares([table["shares"] for table in tables])
            return np.vstack([pool_moments([table["moments"] for table in tables]), medians[name, group]])

        described = ((column, [figures(column.name, group) for group in used]) for column in columns)
        return self.table(described, sums["sizes"], sums["left out"])

    def _levels(self, column: Column) -> np.ndarray | None:
        if not column.kind.has_levels:
            return None
        is_number = not self.completed.read(column.name).kind.has_levels
        return np.array(column.levels, float) if is_number else np.arange(len(column.labels))


def _medians(stored: StoredBlocks, request: _Request, sums: Sums, groups: Iterable[int]) -> Sums:
    """Centre the blocks' thinned values on each median, until it moves by less than its interval's width."""

    def pooled(tables: Sums) -> np.ndarray:
        samples = [Sample(table["values"].values, table["values"].weights) for table in tables.values()]
        above = [table["above"] for table in tables.values() if "above" in table]
        return pool_median(samples, stored.m, above or None)

    numbers = [name for name, levels in request.levels.items() if levels is None]
    found: Sums = {(name, group): pooled(sums[name, group]) for group in groups for name in numbers}
    centres: dict[Any, float] = {key: float(row[0]) for key, row in found.items() if not np.isnan(row[0])}
    for _ in range(_MOST_PASSES):
        if centres:
            refined = stored.total(request.sums, add, centres)
            found |= {key: pooled(refined[key]) for key in centres}
        moved = (key for key, old in centres.items() if old < found[key][1] or old > found[key][2])
        centres = {key: float(found[key][0]) for key in moved}
    return found


def describe_blocks(
    completed: Completed, stored: StoredBlocks, by: Hashable, columns: Any, weights: Any, cluster: Any
) -> TableOne:
    """Do the work of `Imputations.describe`."""
    clustered_by = completed.settings["cluster"] if is_auto(cluster) else cluster
    names = named_in(stored.names, weights=weights, cluster=clustered_by)
    if clustered_by is not None and clustered_by != by and not stored.keeps_whole(clustered_by):
        raise InputError(
            f"The rows of a cluster of {clustered_by!r} lie in different blocks, so `describe` cannot allow "
            "for them. Give cluster=None, or use `pool`, as in pool('y ~ 1', cluster=...)."
        )
    unused = completed.passed_through if columns is None else ()
    names += [
        name
        for name in stored.names
        if name == by or (name not in unused and (columns is None or name in listed(columns)))
    ]
    names = [name for name in names if stored.names.count(name) == 1]
    examples = Examples.of(completed, stored, names, MOST_LEVELS + 1)
    if pd.api.types.is_hashable(by) and by in examples.columns and is_uncoded(examples.read(by)):
        raise InputError(f"`by` needs a column of 1 to {MOST_LEVELS} labels, which {by!r} is not.")
    return _BlockDescription(examples, by, columns, weights, cluster).over(stored, weights)
