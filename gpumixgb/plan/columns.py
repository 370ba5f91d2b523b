"""The options that go column by column: `predictors`, `where`, `bounds` and `delta`."""

from collections.abc import Hashable, Mapping
from math import inf, isfinite, isnan
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gpumixgb.device import Array, Device, dimensions, on_gpu
from gpumixgb.errors import InputError
from gpumixgb.methods.rules import Limits
from gpumixgb.plan.expressions import Columns
from gpumixgb.table.adapters import wrap
from gpumixgb.table.base import Table
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.grid import ticks_per_day
from gpumixgb.table.matrix import Matrix


def by_position(table: Table, option: str, settings: Any) -> dict[int, Any]:
    """Key an option that maps names to settings by position in the table instead."""
    if not isinstance(settings, Mapping | None):
        raise InputError(f"`{option}` must be a dict from column names to settings, not {settings!r}.")
    return {table.position(name, option): value for name, value in (settings or {}).items()}


def excluded_predictors(table: Table, matrix: Matrix, predictors: Any) -> set[int]:
    """List the columns of the matrix that are not among these names."""
    if predictors is None:
        return set()
    positions = table.positions(predictors, "predictors")
    if unused := positions - matrix.index_of.keys():
        name = table.names[min(unused)]
        raise InputError(f"{name!r} cannot predict: {matrix.passed[name]}. Remove it from `predictors`.")
    return {index for position, index in matrix.index_of.items() if position not in positions}


def make_limits(columns: Columns, column: Column, bounds: Any, delta: Any) -> Limits:
    """Check a column's `bounds` and `delta`, and put them in its own units."""
    name = column.name
    if column.kind not in (Kind.NUMBER, Kind.INTEGER, Kind.TIME):
        raise InputError(
            f"`bounds` and `delta` apply to numbers and times, which {name!r} does not hold. Remove it."
        )
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise _no_pair(column, bounds)
    (low, low_text), (high, high_text) = (
        _bound(columns, column, bounds, end, default)
        for end, default in zip(bounds, (-inf, inf), strict=True)
    )
    if low > high:
        raise InputError(f"`bounds` for {name!r} are {bounds!r}. Put the lower one first.")
    amounts: Mapping[Any, Any] = delta if isinstance(delta, Mapping) else {None: delta}
    for amount in amounts.values():
        if not isinstance(amount, Real) or not isfinite(amount):
            raise InputError(
                f"`delta` must give {name!r} a finite number, or a dict from conditions to those, as "
                f"{{\"arm == 'drug'\": -2}}, not {delta!r}."
            )
    per_day = ticks_per_day(columns.time_type(column)) if column.kind is Kind.TIME else 1
    shifts = {condition: float(amount) * per_day for condition, amount in amounts.items()}
    return Limits(column.values, low, high, shifts.pop(None, 0.0), low_text, high_text, shifts)


def _bound(columns: Columns, column: Column, bounds: Any, end: Any, default: float) -> tuple[float, Any]:
    """Read one end of a column's bounds: as a number in its units, or else as an expression."""
    if end is None:
        return default, None
    if column.kind is Kind.TIME:
        if (ticks := columns.ticks(column, end)) is not None:
            return ticks, None
    elif _is_number(end):
        return float(end - column.origin), None
    if not isinstance(end, str) or not end.strip():
        raise _no_pair(column, bounds)
    return default, f"`{end}`" if end in columns.names else end


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isnan(value)


def _no_pair(column: Column, bounds: Any) -> InputError:
    example = "('start', '2023-06-30')" if column.kind is Kind.TIME else "(0, 100) or ('a + b', None)"
    return InputError(f"`bounds` must give {column.name!r} a pair, as {example}, not {bounds!r}.")


def read_where(table: Table, where: Any, device: Device) -> tuple[dict[Hashable, str], dict[int, Array]]:
    """Split `where` into expressions, by name, and masks of the rows that may be filled, by position."""
    if where is None:
        return {}, {}
    if isinstance(where, Mapping):
        texts, masks = {}, {}
        for position, rows in by_position(table, "where", where).items():
            if isinstance(rows, str):
                texts[table.names[position]] = rows
            else:
                masks[position] = _mask(table, table.names[position], rows, device)
        return texts, masks
    if not hasattr(where, "shape"):
        where = np.asarray(where, dtype=object)
    named = hasattr(where, "columns")
    if len(where.shape) != 2 or (not named and where.shape[1] != len(table.names)):
        raise InputError(
            "`where` must be a dict by column, as {'car_age': 'has_car == 1'}, or True and False in the "
            f"table's shape. This one's shape is {where.shape}."
        )
    table.check_index(where, "`where`")
    marks, masks = wrap(where), {}
    by_name = named and marks.names != table.names
    for place, name in enumerate(marks.names):
        position = table.position(name, "where") if by_name else place
        masks[position] = _truth(table, table.names[position], marks.column(place), device)
    return {}, masks


def _mask(table: Table, name: Hashable, rows: Any, device: Device) -> Array:
    if dimensions(rows) != 1:
        raise InputError(f"`where` must give {name!r} an expression, or True or False for each row.")
    table.check_index(rows, f"`where` for {name!r}")
    if on_gpu(rows) and not hasattr(rows, "to_frame"):
        marks = rows[:, None]
    else:
        marks = (rows if hasattr(rows, "to_frame") else pd.Series(rows)).to_frame()
    return _truth(table, name, wrap(marks).column(0), device)


def _truth(table: Table, name: Hashable, marks: Column, device: Device) -> Array:
    """Mark where a column of True and False, or of 1 and 0, is true. A gap is false."""
    xp, values = device.xp, device.asarray(marks.values)
    if marks.kind.has_levels:
        meanings = [int(level) if level in (False, True) else -1 for level in marks.levels]
        values = xp.asarray([*meanings, 0])[xp.where(xp.isnan(values), -1, values).astype("int64")]
    valid = (values == 0) | (values == 1) | xp.isnan(values)
    if marks.kind in (Kind.OPAQUE, Kind.TIME) or len(values) != table.n_rows or not bool(valid.all()):
        raise InputError(f"`where` must give {name!r} True or False for each of the {table.n_rows:,} rows.")
    return values == 1
