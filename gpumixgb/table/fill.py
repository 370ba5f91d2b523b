"""What m imputations put into one column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gpumixgb.device import Array, Device, namespace, to_host
from gpumixgb.table.base import Gather


@dataclass(frozen=True)
class Fill:
    """For each imputation and each of the `missing` rows: the row of its donor, or else a new value.

    Donors from elsewhere are the Arrow array `extra`, whose rows are counted on from the table's.
    """

    missing: Array
    donors: Any = None
    values: Any = None
    extra: Any = None

    @classmethod
    def of(cls, missing: Array, cells: Array) -> "Fill":
        """Floats are new values, and whole numbers are donors."""
        return cls(missing, values=cells) if cells.dtype.kind == "f" else cls(missing, donors=cells)

    @classmethod
    def joined(cls, fills: Sequence["Fill"]) -> "Fill":
        """One fill for the rows of several, in ascending order."""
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
        """This fill of a group, in the table of which the group is these rows."""
        return Fill(rows[self.missing], None if self.donors is None else rows[self.donors], self.values)

    def from_extra(self, n_rows: int) -> "Fill":
        """This fill of new values as an `extra` array, for a column whose type may have to widen."""
        slots = namespace(self.values).arange(self.values.size).reshape(self.values.shape)
        return Fill(self.missing, n_rows + slots, extra=pa.array(to_host(self.values).ravel()))

    def to(self, device: Device) -> "Fill":
        missing, donors, values = (
            None if array is None else device.asarray(array)
            for array in (self.missing, self.donors, self.values)
        )
        return Fill(missing, donors, values, self.extra)

    def gather(self, imputations: slice, n_rows: int) -> Gather:
        """How to make these imputations of the column, one after the other."""
        xp, extra = namespace(self.missing), self.extra
        if self.donors is not None:
            sources = self.donors[imputations]
        else:
            sources = self.values[imputations]
            extra, sources = sources.ravel(), n_rows + xp.arange(sources.size).reshape(sources.shape)
        rows = xp.tile(xp.arange(n_rows), (len(sources), 1))
        rows[:, self.missing] = sources
        return Gather(rows.ravel(), extra)
