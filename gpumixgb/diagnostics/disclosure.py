"""What the report may show: no label, extreme or bar that stands for fewer than 5 individuals.

Only observed cells count, as an imputed one may be a copy of a donor's. An individual is a row or, where the
imputation had clusters, a cluster: one patient's five visits must not pass for five people.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from gpumixgb.device import Array, namespace, tally
from gpumixgb.engine.completed import Completed
from gpumixgb.table.column import Column

FEWEST = 5
# So few clusters are sites or waves, not people.
_FEWEST_CLUSTERS = 2 * FEWEST
_DOMINANT = 0.85
_LITERAL = re.compile(r"""`[^`]*`|(["'])((?:\\.|(?!\1).)*)\1|(?<![\w.])\d{3,}(?:\.\d+)?""")


@dataclass(frozen=True)
class Disclosure:
    """`individuals` has each row's cluster, counted from 0, or is None where rows are the individuals."""

    individuals: Array | None = None

    @classmethod
    def of(cls, completed: Completed) -> "Disclosure":
        """Find the individuals of some imputations, with their device current."""
        if (name := completed.settings.get("cluster")) is None:
            return cls()
        xp, values = completed.device.xp, completed.read(name, "cluster").values[0]
        clusters, codes = xp.unique(xp.where(xp.isnan(values), xp.inf, values), return_inverse=True)
        return cls(codes if len(clusters) >= _FEWEST_CLUSTERS else None)

    def common_levels(self, column: Column) -> Array:
        """Mark the levels that enough individuals were seen to hold."""
        xp, levels = namespace(column.values), len(column.labels)
        rows = xp.flatnonzero(~xp.isnan(column.values))
        codes = column.values[rows].astype("int64")
        if not len(rows):
            return xp.zeros(levels, dtype=bool)
        if self.individuals is not None:
            codes = xp.unique(self.individuals[rows] * levels + codes) % levels
        return tally(codes, levels) >= FEWEST

    def inner_range(self, column: Column) -> tuple[float, float] | None:
        """Find the fifth lowest and the fifth highest individual's value, or None if there are under 10."""
        xp = namespace(column.values)
        rows = xp.flatnonzero(xp.isfinite(column.values))
        values = column.values[rows]
        if self.individuals is None:
            lowest = highest = xp.sort(values)
        else:
            order = xp.argsort(values)
            rising, individuals = values[order], self.individuals[rows[order]]
            lowest, highest = (
                xp.sort(rising[::way][xp.unique(individuals[::way], return_index=True)[1]]) for way in (1, -1)
            )
        return (float(lowest[FEWEST - 1]), float(highest[-FEWEST])) if len(lowest) >= 2 * FEWEST else None

    def is_dominated(self, column: Column) -> bool:
        """Say whether two individuals make up most of a column's variance, so that its SD reveals them."""
        xp = namespace(column.values)
        squares = xp.nan_to_num((column.values - xp.nanmean(column.values)) ** 2)
        if self.individuals is not None:
            squares = xp.bincount(self.individuals, squares)
        return bool(xp.partition(squares, len(squares) - 2)[-2:].sum() > _DOMINANT * squares.sum())


def level_sparse_bins(observed: np.ndarray, imputed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join neighbouring bins until each run has enough observed rows, and spread its counts evenly."""
    runs, run, held = np.empty(len(observed), dtype=int), 0, 0
    for index, count in enumerate(observed):
        if held >= FEWEST and observed[index:].sum() >= FEWEST:
            run, held = run + 1, 0
        runs[index], held = run, held + count
    same = runs[:, None] == runs
    evenly = same / same.sum(axis=0)
    return observed @ evenly, imputed @ evenly


def masked(formula: str, harmless: Collection[str]) -> str:
    """Hide a formula's long numbers, and its quoted text unless that is `harmless`: they may name someone."""
    return _LITERAL.sub(
        lambda found: found[0] if found[0][0] == "`" or found[2] in harmless else "…", formula
    )
