"""Which cells were observed and what went into the others, without building the m tables."""

from dataclasses import dataclass, replace
from typing import Any

from gpumixgb.device import Array, Device, namespace
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.completions import Completions


@dataclass(frozen=True)
class Cells:
    """The `column` with NaN where a value was lacking or replaced, and the m values `imputed` at `rows`."""

    column: Column
    position: int
    rows: Array
    imputed: Array

    def completed(self, number: int, rows: Array) -> Array:
        """One imputation's values at these rising rows, which include all of its own."""
        values = self.column.values[rows]
        values[namespace(rows).searchsorted(rows, self.rows)] = self.imputed[number]
        return values


@dataclass(frozen=True)
class Reader:
    """Reads columns from the table's device onto `device`, which must be current."""

    completions: Completions
    device: Device

    @property
    def inferred(self) -> bool:
        """Whether gaps show only as cells in which the imputations differ."""
        return not self.completions.knows_gaps

    def cells(self, position: int) -> Cells:
        with self.completions.table.device.current():
            column, rows, gather = self.completions.imputed_cells(position)
            imputed = gather()
        values, rows, imputed = map(self.device.asarray, (column.values, rows, imputed))
        return Cells(replace(column, values=values), position, rows, imputed)

    def gaps(self, position: int) -> tuple[Kind, Array, int]:
        """A column's kind, the mask of its gaps, and how many of them were filled."""
        with self.completions.table.device.current():
            column, rows, _ = self.completions.imputed_cells(position)
            mask = column.values != column.values
        return column.kind, self.device.asarray(mask), len(rows)

    def ticks(self, position: int, count: int) -> dict[float, Any]:
        """Up to `count` of a column's own values, spread over its range, by the numbers that encode them."""
        table = self.completions.table
        xp = table.device.xp
        with table.device.current():
            values = xp.asarray(table.column(position).values)
            rows = xp.flatnonzero(~xp.isnan(values))
            if not len(rows):
                return {}
            rows = rows[:: len(rows) // 10_000 + 1]
            values = values[rows]
            marks = xp.linspace(float(values.min()), float(values.max()), count)
            nearest = xp.abs(values[None] - marks[:, None]).argmin(axis=1)
            others = [at for at in range(len(table.names)) if at != position]
            own = table.without(others).build({}, rows[nearest], {})
            own = own.to_pandas() if hasattr(own, "to_pandas") else own
            labels = own.iloc[:, 0] if hasattr(own, "iloc") else own[:, 0]
            return dict(zip(values[nearest].tolist(), labels, strict=True))
