"""Which cells were observed and what went into the others, without building the m tables."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from gpumixgb.device import Array, Device, namespace
from gpumixgb.errors import InputError
from gpumixgb.table.base import Table
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.completions import LEAD, Completions, Filled, Stacked, lead_positions

_Read = tuple[Column, Array, Callable[[], Array]]
"""The observed column, the filled rows, and a function that gathers their values, which is the slow part."""


class LongForm(Stacked):
    """A long form that also knows the `original` rows, whose `.imp` is 0, if they make a whole table."""

    def __init__(self, long: Table) -> None:
        super().__init__(long)
        self.original: Array | None = None
        if long.n_rows != (self.m + 1) * self.n_rows:
            return
        xp = long.device.xp
        unused = xp.ones(long.n_rows, dtype=bool)
        unused[self.rows.ravel()] = False
        rows = xp.flatnonzero(unused)
        if (position := lead_positions(long).get(LEAD[1])) is not None:
            ids = xp.asarray(long.column(position).values)
            wanted = ids[self.rows[0]]
            rows = rows[xp.argsort(ids[rows])][xp.argsort(xp.argsort(wanted))]
            if not bool((ids[rows] == wanted).all()):
                return
        self.original = rows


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
        return isinstance(self.completions, LongForm) and self.completions.original is None

    def cells(self, position: int) -> Cells:
        with self.completions.table.device.current():
            column, rows, gather = self._read(position)
            imputed = gather()
        values, rows, imputed = map(self.device.asarray, (column.values, rows, imputed))
        return Cells(replace(column, values=values), position, rows, imputed)

    def gaps(self, position: int) -> tuple[Kind, Array, int]:
        """A column's kind, the mask of its gaps, and how many of them were filled."""
        with self.completions.table.device.current():
            column, rows, _ = self._read(position)
            mask = column.values != column.values
        return column.kind, self.device.asarray(mask), len(rows)

    def _read(self, position: int) -> _Read:
        if isinstance(self.completions, Filled):
            return _from_fills(self.completions, position)
        assert isinstance(self.completions, LongForm)
        return _from_long(self.completions, position)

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


def _from_fills(source: Filled, position: int) -> _Read:
    column, fill, imputed = source.cells(position)
    return column, source.table.device.xp.empty(0, dtype="int64") if fill is None else fill.missing, imputed


def _from_long(source: LongForm, position: int) -> _Read:
    if source.original is None and source.m == 1:
        raise InputError(
            "One completed table does not show which cells were imputed. Add the incomplete table to the "
            "long form, with '.imp' 0, as `complete(imp, 'long', include = TRUE)` does in R."
        )
    xp = source.table.device.xp
    column = source.table.column(position)
    stacked = xp.asarray(column.values)
    first = stacked[source.rows[0]]
    observed = first.copy() if source.original is None else stacked[source.original]
    for table in source.rows:
        observed = xp.where(stacked[table] == observed, observed, xp.nan)
    rows = xp.flatnonzero(xp.isnan(observed) & ~xp.isnan(first))
    return replace(column, values=observed), rows, lambda: stacked[source.rows[:, rows]]
