"""Which cells were observed and what went into the others, without building the m tables."""

from dataclasses import dataclass, replace

from gpumixgb.analysis.describe import two_values_as_levels
from gpumixgb.device import Array, namespace
from gpumixgb.engine.completed import Completed
from gpumixgb.table.column import Column, Kind


@dataclass(frozen=True)
class Cells:
    """The `column` with NaN where a value was lacking or replaced, and the m values `imputed` at `rows`."""

    column: Column
    position: int
    rows: Array
    imputed: Array

    def completed(self, number: int, rows: Array) -> Array:
        """Gather one imputation's values at these rising rows, which include all the imputed ones."""
        if len(rows) == len(self.rows):
            return self.imputed[number]
        values = self.column.values[rows]
        values[namespace(rows).searchsorted(rows, self.rows)] = self.imputed[number]
        return values


def read_cells(completed: Completed, position: int) -> Cells:
    """Read a column onto the device, which must be current. Numbers with two values become levels."""
    with completed.completions.table.device.current():
        column, rows, gather = completed.completions.imputed_cells(position)
        imputed = gather()
    values, rows, imputed = map(completed.device.asarray, (column.values, rows, imputed))
    if column.kind in (Kind.NUMBER, Kind.INTEGER):
        together = completed.device.xp.concatenate([values, imputed.ravel()])
        column = two_values_as_levels(replace(column, values=together))
        values, imputed = column.values[: len(values)], column.values[len(values) :].reshape(imputed.shape)
    return Cells(replace(column, values=values), position, rows, imputed)
