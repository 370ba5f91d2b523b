"""The cells that were blanked: their true values beside their imputed ones, on the device."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from gpumixgb.device import Array, Device
from gpumixgb.errors import InputError
from gpumixgb.table.adapters import wrap
from gpumixgb.table.base import Table
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.matrix import why_unusable

# Observed cells may have been through float32 or a text file.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class TrueColumn:
    """A column's true `values`, the `rows` that were blanked, and each imputation's values for those."""

    column: Column
    position: int
    values: Array
    rows: Array
    imputed: list[Array] = field(default_factory=list)

    @property
    def name(self) -> Hashable:
        return self.column.name

    @property
    def is_metric(self) -> bool:
        return not self.column.kind.has_levels

    @property
    def is_ordered(self) -> bool:
        return self.is_metric or self.column.kind is Kind.ORDERED


def read_columns(
    truth: Table, holes: Any, completed: Iterable[Any], exclude: Any, categorical: Any, device: Device
) -> list[TrueColumn]:
    """Read every usable column of the true table. Completed tables are read one at a time."""
    xp = device.xp
    left_out, levels = truth.positions(exclude, "exclude"), truth.positions(categorical, "categorical")
    incomplete, found = _alike(truth, holes, "The table with gaps"), []
    for position in sorted(set(range(len(truth.names))) - left_out):
        with truth.device.current():
            column = truth.column(position, position in levels)
            if why_unusable(column):
                continue
        values = device.asarray(column.values)
        _refuse_infinite(column, values)
        rows = xp.flatnonzero(xp.isnan(_aligned(incomplete, position, column, device)) & ~xp.isnan(values))
        found.append(TrueColumn(column, position, values, rows))
    blanked = [scored for scored in found if len(scored.rows)]
    if not blanked:
        raise InputError(
            "The second table has no gap where the first has a value, so there is nothing to score. "
            "Pass the true table, then what `ampute` made of it, with a rate that blanks at least one cell."
        )
    for table in completed:
        done = _alike(truth, table, "A completed table")
        for scored in blanked:
            scored.imputed.append(
                _imputed(scored, _aligned(done, scored.position, scored.column, device), xp)
            )
    if not blanked[0].imputed:
        raise InputError("There is no completed table to score. Pass the result of `impute`.")
    return found


def _alike(truth: Table, table: Any, role: str) -> Table:
    other = wrap(table)
    if other.n_rows != truth.n_rows or len(other.names) != len(truth.names):
        raise InputError(
            f"{role} has {other.n_rows:,} rows and {len(other.names)} columns, but the true one has "
            f"{truth.n_rows:,} and {len(truth.names)}. Pass the same rows and columns, in the same order."
        )
    unnamed = list(range(len(truth.names)))
    if unnamed not in (truth.names, other.names):
        for true_name, name in zip(truth.names, other.names, strict=True):
            if str(true_name) != str(name):
                raise InputError(
                    f"{role} has column {name!r} where the true one has {true_name!r}. Give them one order."
                )
    return other


def _aligned(table: Table, position: int, true: Column, device: Device) -> Array:
    """Read another table's column in the true column's codes or from its origin. An unknown label is -1."""
    with table.device.current():
        column = table.column(position, true.kind.has_levels)
    xp, values = device.xp, device.asarray(column.values)
    if column.kind is Kind.OPAQUE or column.kind.has_levels != true.kind.has_levels:
        if bool(xp.isnan(values).all()):
            return values
        raise InputError(
            f"Column {true.name!r} is of kind {true.kind.value} in the true table and {column.kind.value} in "
            "another. Give it one type in all of them, or list it in `categorical` or `exclude`."
        )
    if not true.kind.has_levels:
        return values + float(column.origin - true.origin)
    code_of = {label: code for code, label in enumerate(true.levels)}
    codes = xp.asarray([*(float(code_of.get(label, -1)) for label in column.levels), float("nan")])
    return codes[xp.where(xp.isnan(values), len(codes) - 1, values).astype("int64")]


def _imputed(scored: TrueColumn, values: Array, xp: Any) -> Array:
    """Take the blanked cells of a completed column, after checking that the others are unchanged."""
    cells, true = values[scored.rows], scored.values
    if left := int(xp.count_nonzero(xp.isnan(cells))):
        raise InputError(
            f"Column {scored.name!r} still has {left:,} gap(s). Impute it, or list it in `exclude`."
        )
    _refuse_infinite(scored.column, cells)
    changed = xp.abs(values - true) > (_ROUNDING * float(xp.nanmax(xp.abs(true))) if scored.is_metric else 0)
    changed[scored.rows] = False
    if count := int(xp.count_nonzero(changed)):
        raise InputError(
            f"Column {scored.name!r} of a completed table differs from the truth in {count:,} cell(s) that "
            "were never blanked. Pass the same rows in the same order, and in the same unit."
        )
    return cells


def _refuse_infinite(column: Column, values: Array) -> None:
    if bool((abs(values) == float("inf")).any()):
        raise InputError(
            f"Column {column.name!r} has infinite values. Make them missing, or list it in `exclude`."
        )
