"""Which cells were observed and what went into the others, without building the m tables."""

from dataclasses import dataclass, replace
from typing import Any

from gpumixgb.device import Array, Device, namespace
from gpumixgb.errors import InputError
from gpumixgb.table.adapters import Table
from gpumixgb.table.column import Column
from gpumixgb.table.completions import LEAD, Completions, Filled, Stacked, lead_positions


class LongForm(Stacked):
    """A long form that also knows the `original` rows, whose `.imp` is 0, if they make a whole table."""

    def __init__(self, long: Table) -> None:
        super().__init__(long)
        self.original: Array | None = None
        if long.n_rows != (self.m + 1) * self.n_rows:
            return
        xp = long.device.xp
        unused = xp.ones(long.n_rows, dtype=bool)
        unused[self._rows.ravel()] = False
        rows = xp.flatnonzero(unused)
        if (position := lead_positions(long).get(LEAD[1])) is not None:
            ids = xp.asarray(long.column(position).values)
            wanted = ids[self._rows[0]]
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
        source = self.completions
        with source.table.device.current():
            if isinstance(source, Filled):
                column, rows, imputed = _from_fills(source, position)
            else:
                assert isinstance(source, LongForm)
                column, rows, imputed = _from_long(source, position)
        values, rows, imputed = map(self.device.asarray, (column.values, rows, imputed))
        return Cells(replace(column, values=values), position, rows, imputed)

    def ticks(self, position: int, count: int) -> dict[float, Any]:
        """Up to `count` of a column's own values, spread over its range, by the numbers that encode them."""
        table = self.completions.table
        xp = table.device.xp
        with table.device.current():
            values = xp.asarray(table.column(position).values)
            rows = xp.flatnonzero(~xp.isnan(values))
            rows = rows[:: len(rows) // 10_000 + 1]
            values = values[rows]
            marks = xp.linspace(float(values.min()), float(values.max()), count)
            nearest = xp.abs(values[None] - marks[:, None]).argmin(axis=1)
            others = [at for at in range(len(table.names)) if at != position]
            own = table.without(others).build({}, rows[nearest], {})
            own = own.to_pandas() if hasattr(own, "to_pandas") else own
            labels = own.iloc[:, 0] if hasattr(own, "iloc") else own[:, 0]
            return dict(zip(values[nearest].tolist(), labels, strict=True))


def _from_fills(source: Filled, position: int) -> tuple[Column, Array, Array]:
    xp = source.table.device.xp
    column = source.table.column(position, position in source._categorical)
    fill = source._fills.get(position)
    if fill is None:
        return column, xp.empty(0, dtype="int64"), xp.empty((source.m, 0))
    values = xp.asarray(column.values).copy()
    imputed = fill.values if fill.donors is None else values[fill.donors]
    values[fill.missing] = xp.nan
    return replace(column, values=values), fill.missing, imputed


def _from_long(source: LongForm, position: int) -> tuple[Column, Array, Array]:
    if source.original is None and source.m == 1:
        raise InputError(
            "One completed table does not show which cells were imputed. Add the incomplete table to the "
            "long form, with '.imp' 0, as `complete(imp, 'long', include = TRUE)` does in R."
        )
    xp = source.table.device.xp
    column = source.table.column(position)
    stacked = xp.asarray(column.values)
    first = stacked[source._rows[0]]
    observed = first.copy() if source.original is None else stacked[source.original]
    for table in source._rows:
        observed = xp.where(stacked[table] == observed, observed, xp.nan)
    rows = xp.flatnonzero(xp.isnan(observed) & ~xp.isnan(first))
    return replace(column, values=observed), rows, stacked[source._rows[:, rows]]
