"""m completed tables, held as one table and the rows to gather from it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import replace
from typing import Any

from gpumixgb.device import Array, namespace
from gpumixgb.errors import InputError
from gpumixgb.table.base import Table
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.fill import Fill

LEAD = (".imp", ".id")


def lead_positions(table: Table) -> dict[str, int]:
    """Where the table has the columns of `LEAD`. In a MultiIndex they are blank below the first level."""
    found = {}
    for name in table.names:
        first, *below = name if isinstance(name, tuple) and name else [name]
        if isinstance(first, str) and first in LEAD and all(part == "" for part in below):
            found[first] = table.position(name, "long")
    return found


class Completions(ABC):
    """Arrays lie on the table's device."""

    table: Table
    m: int
    n_rows: int

    @property
    def names(self) -> list[Hashable]:
        return self.table.names

    @abstractmethod
    def one(self, number: int) -> Any:
        """One completed table."""

    @abstractmethod
    def long(self) -> Any:
        """All of them, stacked."""

    @abstractmethod
    def column(self, position: int) -> Column:
        """A column with a row of values for each table, or a single row where all tables agree."""

    def donors(self, position: int) -> Array | None:
        return None

    def counts(self) -> dict[Hashable, int]:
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
            at: fill.gather(slice(number, number + 1), self.n_rows) for at, fill in self._fills.items()
        }
        return self.table.build(changed, None, {})

    def long(self) -> Any:
        lead = self._lead()
        changed = {position: fill.gather(slice(None), self.n_rows) for position, fill in self._fills.items()}
        return self.table.build(changed, lead[".id"] - 1, lead)

    def column(self, position: int) -> Column:
        column, fill, imputed = self.cells(position)
        if fill is None:
            return replace(column, values=column.values[None])
        values = self.table.device.xp.tile(column.values, (self.m, 1))
        values[:, fill.missing] = imputed()
        return replace(column, values=values)

    def cells(self, position: int) -> tuple[Column, Fill | None, Callable[[], Array]]:
        """A column with its gaps, its fill, and a function that gathers the fill's values, coded alike."""
        fill, xp = self._fills.get(position), self.table.device.xp
        column = self.table.column(position, position in self._categorical, fill and fill.extra)
        values = xp.asarray(column.values)

        def imputed() -> Array:
            if fill is None:
                return xp.empty((self.m, 0))
            return fill.values if fill.donors is None else values[fill.donors]

        return replace(column, values=values[: self.n_rows]), fill, imputed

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
    """A table in the long form."""

    def __init__(self, long: Table) -> None:
        lead = lead_positions(long)
        if LEAD[0] not in lead:
            raise InputError("The long form needs a column '.imp' that numbers the imputations from 1.")
        numbers = long.column(lead[LEAD[0]])
        xp = namespace(numbers.values)
        numbers = _as_numbers(numbers)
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
        if LEAD[1] in lead:
            self._align(long.column(lead[LEAD[1]]).values)
        self.table = long.without(list(lead.values()))

    def _align(self, ids: Array) -> None:
        """Put every table's rows in the order that the first has them."""
        xp = namespace(ids)
        by_id = xp.take_along_axis(self.rows, xp.argsort(ids[self.rows], axis=1, kind="stable"), axis=1)
        ids = ids[by_id]
        if not bool((ids == ids[0]).all()) or bool((ids[0, 1:] == ids[0, :-1]).any()):
            raise InputError("Every imputation must hold the same values of '.id', each of them once.")
        self.rows = by_id[:, xp.argsort(by_id[0], kind="stable")]

    def one(self, number: int) -> Any:
        return self.table.build({}, self.rows[number], {})

    def long(self) -> Any:
        return self.table.build({}, self.rows.ravel(), self._lead())

    def column(self, position: int) -> Column:
        column = self.table.column(position)
        return replace(column, values=self.table.device.xp.asarray(column.values)[self.rows])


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
