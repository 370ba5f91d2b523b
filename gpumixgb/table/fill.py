"""What m imputations put into one column."""

from dataclasses import dataclass
from typing import Any

from gpumixgb.device import Array, Device, namespace
from gpumixgb.table.adapters import Gather


@dataclass(frozen=True)
class Fill:
    """For each imputation and each of the `missing` rows: the row of its donor, or else a new value."""

    missing: Array
    donors: Any = None
    values: Any = None

    @classmethod
    def empty(cls, missing: Array, m: int, new_values: bool) -> "Fill":
        xp, shape = namespace(missing), (m, len(missing))
        if new_values:
            return cls(missing.copy(), values=xp.empty(shape))
        return cls(missing.copy(), donors=xp.empty(shape, dtype=missing.dtype))

    def to(self, device: Device) -> "Fill":
        arrays = self.missing, self.donors, self.values
        return Fill(*(None if array is None else device.asarray(array) for array in arrays))

    def gather(self, imputations: slice, n_rows: int) -> Gather:
        """How to make these imputations of the column, one after the other."""
        xp = namespace(self.missing)
        extra = None
        if self.donors is not None:
            sources = self.donors[imputations]
        else:
            sources = self.values[imputations]
            extra, sources = sources.ravel(), n_rows + xp.arange(sources.size).reshape(sources.shape)
        rows = xp.tile(xp.arange(n_rows), (len(sources), 1))
        rows[:, self.missing] = sources
        return Gather(rows.ravel(), extra)
