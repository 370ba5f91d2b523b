"""Rows that share an id, and sums over them."""

from dataclasses import dataclass
from functools import cached_property

from gpumixgb.device import Array, namespace, on_gpu, tally


@dataclass(frozen=True, eq=False)
class Grouping:
    """`codes` has each row's group, from 0 to `count` - 1, in ascending order of the ids."""

    codes: Array
    count: int

    @classmethod
    def of(cls, ids: Array) -> "Grouping":
        """Group rows by their ids. A row with a gap there is a group of its own, after the others."""
        xp = namespace(ids)
        order = xp.argsort(ids, kind="stable")
        ascending, starts = ids[order], xp.ones(len(ids), dtype="bool")
        starts[1:] = ascending[1:] != ascending[:-1]
        codes = xp.empty(len(ids), dtype="int64")
        codes[order] = xp.cumsum(starts) - 1
        return cls(codes, int(starts.sum()))

    @cached_property
    def sizes(self) -> Array:
        return tally(self.codes, self.count)

    @cached_property
    def examples(self) -> Array:
        """Each group's first row."""
        xp = namespace(self.codes)
        return xp.argsort(self.codes, kind="stable")[xp.cumsum(self.sizes) - self.sizes]

    def sums(self, values: Array) -> Array:
        """Sum along the last axis, which runs over the rows, within each group."""
        xp = namespace(values)
        if values.ndim > 1:
            return xp.stack([self.sums(row) for row in values]) if len(values) else xp.zeros((0, self.count))
        if not on_gpu(values):
            return xp.bincount(self.codes, values, self.count)
        # Multiples of a power of two add up exactly, and so to the same bits in any order.
        total = xp.zeros(self.count)
        xp.add.at(total, self.codes, xp.rint(values.astype("float64") * 2**24) / 2**24)
        return total

    def means(self, values: Array) -> Array:
        """Average each group's values that are not gaps. A group with none gets a gap."""
        xp = namespace(values)
        known = ~xp.isnan(values)
        counts = self.sums(known)
        return xp.where(counts > 0, self.sums(xp.where(known, values, 0)) / xp.maximum(counts, 1), xp.nan)

    def known_rows(self, column: Array) -> Array:
        """Find each group's first row with a value in this column, or -1."""
        xp = namespace(column)
        rows = xp.flatnonzero(~xp.isnan(column))
        first = xp.full(self.count, len(column), dtype="int32")
        xp.minimum.at(first, self.codes[rows], rows.astype("int32"))
        return xp.where(first < len(column), first, -1)

    def first_rows(self, preferred: Array) -> Array:
        """Find each group's first `preferred` row, or else its first row. An empty group gets -1."""
        xp = namespace(self.codes)
        zeros = xp.zeros(len(self.codes))
        best = self.known_rows(xp.where(preferred, zeros, xp.nan))
        return xp.where(best < 0, self.known_rows(zeros), best)

    def chance_of_constancy(self, column: Array) -> float | None:
        """Give the log-chance that unrelated values agree within all groups, or None if these do not."""
        xp, rows = namespace(column), self.known_rows(column)
        if bool((abs(column - column[rows][self.codes]) > 0).any()):
            return None
        values = xp.sort(column[rows[rows >= 0]])
        if not len(values):
            return 0.0
        ties = xp.searchsorted(values, values, side="right") - xp.searchsorted(values, values)
        return float(((~xp.isnan(column)).sum() - len(values)) * xp.log(ties.mean() / len(values)))
