"""m completed tables, held as one table and the rows to gather from it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import pyarrow as pa

from gpumixgb.device import Array, namespace
from gpumixgb.errors import InputError
from gpumixgb.table.adapters import wrap
from gpumixgb.table.append import append_column
from gpumixgb.table.base import Gather, Table
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.fill import Fill

LEAD = (".imp", ".id")

ImputedCells = tuple[Column, Array, Callable[[], Array]]
"""A column with its gaps, the rows that were filled, and a function that gathers their m rows of values."""


def lead_positions(table: Table) -> dict[str, int]:
    """Find the columns of `LEAD`. In a MultiIndex they are blank below the first level."""
    found = {}
    for name in table.names:
        first, *below = name if isinstance(name, tuple) and name else [name]
        if isinstance(first, str) and first in LEAD and all(part == "" for part in below):
            found[first] = table.position(name, "long")
    return found


class Completions(ABC):
    """The m completed tables. Arrays lie on the table's device, which must be current.

    Without `knows_gaps`, gaps show only as cells in which the tables differ.
    """

    table: Table
    m: int
    n_rows: int
    knows_gaps = True

    @property
    def names(self) -> list[Hashable]:
        return self.table.names

    @abstractmethod
    def one(self, number: int) -> Any:
        """Build one completed table."""

    @abstractmethod
    def long(self) -> Any:
        """Build all of them, stacked."""

    @abstractmethod
    def column(self, position: int) -> Column:
        """Read a column with a row of values for each table, or a single row where all tables agree."""

    @abstractmethod
    def imputed_cells(self, position: int) -> ImputedCells:
        """Read a column's observed and imputed cells apart, without building the m tables."""

    @abstractmethod
    def cell(self, position: int, row: int) -> pa.Array:
        """Fetch one cell of the first table to the host, in its own type."""

    @abstractmethod
    def with_column(self, column: Column, sources: Collection[int]) -> "Completions":
        """Add a column of numbers or booleans. It counts as imputed wherever one of its `sources` was."""

    def donors(self, position: int) -> Array | None:
        """Find the row that each cell's value comes from, or None if values are new."""
        return None

    def counts(self) -> dict[Hashable, int]:
        """Count the filled cells of each column."""
        return {}

    def _lead(self) -> dict[str, Array]:
        cells = self.table.device.xp.arange(self.m * self.n_rows)
        return dict(
            zip(LEAD, (cells // max(self.n_rows, 1) + 1, cells % max(self.n_rows, 1) + 1), strict=True)
        )


class Filled(Completions):
    """An incomplete table and its `fills`. Those, and the columns declared `categorical`, go by position."""

    def __init__(self, table: Table, fills: Mapping[int, Fill], categorical: Collection[int], m: int) -> None:
        self.table, self.m, self.n_rows = table, m, table.n_rows
        self._fills = {position: fill.to(table.device) for position, fill in sorted(fills.items())}
        self._categorical = categorical

    def one(self, number: int) -> Any:
        changed = {
            position: fill.gather(slice(number, number + 1), self.n_rows)
            for position, fill in self._fills.items()
        }
        return self.table.build(changed, None, {})

    def long(self) -> Any:
        lead = self._lead()
        changed = {position: fill.gather(slice(None), self.n_rows) for position, fill in self._fills.items()}
        return self.table.build(changed, lead[".id"] - 1, lead)

    def column(self, position: int) -> Column:
        column, missing, imputed = self.imputed_cells(position)
        if position not in self._fills:
            return replace(column, values=column.values[None])
        values = self.table.device.xp.tile(column.values, (self.m, 1))
        values[:, missing] = imputed()
        return replace(column, values=values)

    def imputed_cells(self, position: int) -> ImputedCells:
        fill, xp = self._fills.get(position), self.table.device.xp
        column = self.table.column(position, position in self._categorical, fill and fill.extra)
        values = xp.asarray(column.values)

        def imputed() -> Array:
            if fill is None:
                return xp.empty((self.m, 0))
            return fill.values if fill.donors is None else values[fill.donors]

        missing = xp.empty(0, dtype="int64") if fill is None else fill.missing
        return replace(column, values=values[: self.n_rows]), missing, imputed

    def cell(self, position: int, row: int) -> pa.Array:
        xp, fill = self.table.device.xp, self._fills.get(position)
        if fill is None:
            return self.table.arrow(position, xp.asarray([row]))
        rows, extra = fill.gather(slice(1), self.n_rows)
        one = self.table.select([position]).build(
            {0: Gather(rows[row : row + 1], extra)}, xp.asarray([row]), {}
        )
        return wrap(one).arrow(0, xp.asarray([0]))

    def with_column(self, column: Column, sources: Collection[int]) -> Completions:
        xp, boolean = self.table.device.xp, column.kind is Kind.BOOLEAN
        imputed = xp.zeros(self.n_rows, dtype=bool)
        for position in self._fills.keys() & set(sources):
            imputed[self._fills[position].missing] = True
        table = append_column(self.table, column.name, xp.where(imputed, xp.nan, column.values[0]), boolean)
        missing = xp.flatnonzero(imputed & ~xp.isnan(column.values).all(axis=0))
        fills = dict(self._fills)
        if len(missing):
            cells = xp.broadcast_to(column.values[:, missing], (self.m, len(missing))).copy()
            fill = Fill(missing, values=cells)
            if table.column(len(self.names)).kind is Kind.BOOLEAN:
                slots = xp.where(xp.isnan(cells), 2, cells).astype("int64")
                fill = Fill(missing, self.n_rows + slots, extra=pa.array([False, True, None]))
            fills[len(self.names)] = fill
        return Filled(table, fills, self._categorical, self.m)

    def donors(self, position: int) -> Array | None:
        xp = self.table.device.xp
        if position not in self._fills:
            return xp.tile(xp.arange(self.n_rows), (self.m, 1))
        rows, extra = self._fills[position].gather(slice(None), self.n_rows)
        return rows.reshape(self.m, -1) if extra is None else None

    def counts(self) -> dict[Hashable, int]:
        counts: dict[Hashable, int] = {}
        for position, fill in self._fills.items():
            counts[self.names[position]] = counts.get(self.names[position], 0) + len(fill.missing)
        return counts


class Stacked(Completions):
    """A table in the long form. It `knows_gaps` if the rows whose `.imp` is 0 make a whole table."""

    def __init__(self, long: Table) -> None:
        lead = lead_positions(long)
        if LEAD[0] not in lead:
            raise InputError("The long form needs a column '.imp' that numbers the imputations from 1.")
        column = long.column(lead[LEAD[0]])
        xp, numbers = namespace(column.values), _as_numbers(column)
        rows = xp.flatnonzero(numbers)
        if not len(rows):
            raise InputError("The long form has no completed table: no row's '.imp' is above 0.")
        sizes = xp.unique(numbers[rows], return_counts=True)[1]
        if int(sizes.min()) != int(sizes.max()):
            raise InputError(
                f"The imputations in '.imp' have from {int(sizes.min())} to {int(sizes.max())} rows. "
                "Each must hold the whole table; use `subset` in `pool` to analyse a part."
            )
        self.m, self.n_rows = len(sizes), int(sizes[0])
        self.rows = rows[xp.argsort(numbers[rows], kind="stable")].reshape(self.m, -1)
        ids = xp.asarray(long.column(lead[LEAD[1]]).values) if LEAD[1] in lead else None
        if ids is not None:
            self._align(ids)
        self._original = self._matching(xp.flatnonzero(numbers == 0), ids)
        self.knows_gaps = self._original is not None
        self.table = long.without(list(lead.values()))

    def _align(self, ids: Array) -> None:
        """Put every table's rows in the order that the first has them."""
        xp = namespace(ids)
        by_id = xp.take_along_axis(self.rows, xp.argsort(ids[self.rows], axis=1, kind="stable"), axis=1)
        ids = ids[by_id]
        if not bool((ids == ids[0]).all()) or bool((ids[0, 1:] == ids[0, :-1]).any()):
            raise InputError("Every imputation must hold the same values of '.id', each of them once.")
        self.rows = by_id[:, xp.argsort(by_id[0], kind="stable")]

    def _matching(self, rows: Array, ids: Array | None) -> Array | None:
        """Put these rows in the first table's order, or return None if they are not the same cases."""
        if len(rows) != self.n_rows or ids is None:
            return rows if len(rows) == self.n_rows else None
        xp, first = namespace(ids), ids[self.rows[0]]
        rows = rows[xp.argsort(ids[rows])][xp.argsort(xp.argsort(first))]
        return rows if bool((ids[rows] == first).all()) else None

    def one(self, number: int) -> Any:
        return self.table.build({}, self.rows[number], {})

    def long(self) -> Any:
        return self.table.build({}, self.rows.ravel(), self._lead())

    def column(self, position: int) -> Column:
        column = self.table.column(position)
        return replace(column, values=self.table.device.xp.asarray(column.values)[self.rows])

    def imputed_cells(self, position: int) -> ImputedCells:
        if self._original is None and self.m == 1:
            raise InputError(
                "One completed table does not show which cells were imputed. Add the incomplete table to the "
                "long form, with '.imp' 0, as `complete(imp, 'long', include = TRUE)` does in R."
            )
        xp, column = self.table.device.xp, self.table.column(position)
        stacked = xp.asarray(column.values)
        observed = stacked[self.rows[0] if self._original is None else self._original]
        filled = xp.zeros(self.n_rows, dtype=bool)
        for rows in self.rows:
            completed = stacked[rows]
            observed = xp.where(completed == observed, observed, xp.nan)
            filled |= completed == completed
        missing = xp.flatnonzero(xp.isnan(observed) & filled)
        return replace(column, values=observed), missing, lambda: stacked[self.rows[:, missing]]

    def cell(self, position: int, row: int) -> pa.Array:
        return self.table.arrow(position, self.rows[0, row : row + 1])

    def with_column(self, column: Column, sources: Collection[int]) -> Completions:
        xp = self.table.device.xp
        values = xp.full(self.table.n_rows, xp.nan)
        values[self.rows] = column.values
        if self._original is not None:
            values[self._original] = column.values[0]
            for position in sources:
                values[self._original[self.imputed_cells(position)[1]]] = xp.nan
        extended = copy(self)
        extended.table = append_column(self.table, column.name, values, column.kind is Kind.BOOLEAN)
        return extended


def _as_numbers(column: Column) -> Array:
    values, xp = column.values, namespace(column.values)
    problem = InputError(
        "Column '.imp' must hold a whole number in every row: 1 to m, or 0 for the original."
    )
    if column.kind is Kind.OPAQUE or bool(xp.isnan(values).any()):
        raise problem
    if column.kind.has_levels:
        try:
            values = xp.asarray([float(label) for label in column.levels])[values.astype("int64")]
        except (TypeError, ValueError):
            raise problem from None
    if bool(((values < 0) | (values != xp.floor(values))).any()):
        raise problem
    return values
