"""What m imputations put into one column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from gpumixgb.device import Array, Device, namespace
from gpumixgb.table.base import Gather


@dataclass(frozen=True)
class Fill:
    """For each imputation and each of the `missing` rows: the row of its donor, or else a new value.

    A gap that stays in some imputations has there its own row as its donor, or NaN as its value.
    Donors from elsewhere are the Arrow array `extra`, whose rows are counted on from the table's.
    """

    missing: Array
    donors: Any = None
    values: Any = None
    extra: Any = None

    @classmethod
    def of(cls, missing: Array, cells: Array) -> "Fill":
        """Make a fill from cells: floats are new values, and whole numbers are donors."""
        return cls(missing, values=cells) if cells.dtype.kind == "f" else cls(missing, donors=cells)

    @classmethod
    def joined(cls, fills: Sequence["Fill"]) -> "Fill":
        """Join several fills into one, with its rows in ascending order."""
        if len(fills) == 1:
            return fills[0]
        xp = namespace(fills[0].missing)
        missing = xp.concatenate([fill.missing for fill in fills])
        order = xp.argsort(missing)
        return cls.of(
            missing[order], xp.concatenate([fill.cells for fill in fills], axis=1).take(order, axis=1)
        )

    @property
    def cells(self) -> Array:
        return self.values if self.donors is None else self.donors

    def within(self, rows: Array) -> "Fill":
        """Renumber a group's fill for the whole table, in which the group has these rows."""
        return Fill(rows[self.missing], None if self.donors is None else rows[self.donors], self.values)

    def only(self, shown: Array) -> "Fill":
        """Keep the cells that are marked, by imputation and row, and leave the others as gaps."""
        xp = namespace(shown)
        used = xp.flatnonzero(shown.any(axis=0))
        cells = xp.where(shown, self.cells, xp.nan if self.donors is None else self.missing)[:, used]
        return replace(Fill.of(self.missing[used], cells), extra=self.extra)

    def from_extra(self, n_rows: int, convert: Callable[[Array], pa.Array]) -> "Fill":
        """Put this fill's new values in an `extra` array, for a column that does not hold floats."""
        xp, is_filled = namespace(self.values), self.values == self.values
        slots = xp.where(is_filled, n_rows - 1 + xp.cumsum(is_filled).reshape(is_filled.shape), self.missing)
        return Fill(self.missing, slots, extra=convert(self.values[is_filled]))

    def to(self, device: Device) -> "Fill":
        donors, values = (
            None if array is None else device.asarray(array) for array in (self.donors, self.values)
        )
        return Fill(device.asarray(self.missing), donors, values, self.extra)

    def gather(self, imputations: slice, n_rows: int) -> Gather:
        """List the rows to gather for these imputations of the column, one after the other."""
        xp, extra = namespace(self.missing), self.extra
        if self.donors is not None:
            sources = self.donors[imputations]
        else:
            sources = self.values[imputations]
            extra, slots = sources.ravel(), n_rows + xp.arange(sources.size).reshape(sources.shape)
            sources = xp.where(sources == sources, slots, self.missing)
        rows = xp.tile(xp.arange(n_rows), (len(sources), 1))
        rows[:, self.missing] = sources
        return Gather(rows.ravel(), extra)
