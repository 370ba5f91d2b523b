"""Which columns get gaps, and which may cause them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpumixgb.errors import InputError
from gpumixgb.options import Options
from gpumixgb.plan.clusters import detect
from gpumixgb.table.base import Table
from gpumixgb.table.column import Column
from gpumixgb.table.matrix import why_unusable


def _cluster_and_time(table: Table, exclude: Any, categorical: Any) -> set[int]:
    """Find the columns that say whose row it is, and when. Imputation goes by them, and fills no id."""
    try:
        names = detect(table, Options(exclude=exclude, categorical=categorical)).values()
        return table.positions([name for name in names if name is not None], "columns")
    except InputError:  # Gaps can be made in a table that cannot be imputed.
        return set()


class Roles:
    """By position: the `targets` that get gaps, the `other_columns` that are usable, and the named causes."""

    def __init__(self, table: Table, columns: Any, exclude: Any, categorical: Any, causes: Any) -> None:
        if not isinstance(causes, Mapping | None):
            raise InputError(f"causes must map columns to columns, as {{'salary': 'age'}}, not {causes!r}.")
        self.table, self._levels = table, table.positions(categorical, "categorical")
        self.cause_of = {
            table.position(effect, "causes"): table.position(cause, "causes")
            for effect, cause in (causes or {}).items()
        }
        left_out, named = table.positions(exclude, "exclude"), set(self.cause_of.values())
        usable = {
            position
            for position in set(range(len(table.names))) - left_out
            if not why_unusable(self.column(position))
        }
        structure = _cluster_and_time(table, exclude, categorical) if columns is None else set()
        targets = (
            usable - named - (structure - self.cause_of.keys())
            if columns is None
            else table.positions(columns, "columns")
        )
        for clash, problem in (
            (left_out & (targets | named), "is to get or cause gaps. Remove it from `exclude`."),
            (named & {*targets, *self.cause_of}, "is a cause, so it must get no gaps. Name another cause."),
            (self.cause_of.keys() - targets, "has a cause but gets no gaps. List it in `columns`."),
        ):
            if clash:
                raise InputError(f"Column {table.names[min(clash)]!r} {problem}")
        if not targets or not table.n_rows:
            raise InputError("There is no column to make gaps in. One needs rows of numbers or categories.")
        self.targets, self.other_columns = sorted(targets), sorted(usable - targets)

    def column(self, position: int) -> Column:
        """Read a column onto the table's device."""
        column = self.table.column(position, position in self._levels)
        return replace(column, values=self.table.device.asarray(column.values))
