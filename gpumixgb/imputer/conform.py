"""New rows in the terms of the table that a model was fitted to."""

from collections.abc import Hashable
from dataclasses import replace
from numbers import Number

import numpy as np
import pandas as pd
import pyarrow as pa

from gpumixgb.device import Array, Device, namespace
from gpumixgb.errors import InputError
from gpumixgb.imputer.kept import Kept, Stock
from gpumixgb.table.arrays import ArrayTable
from gpumixgb.table.base import Table
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.encode import encode_arrow
from gpumixgb.table.extend import related
from gpumixgb.table.matrix import check_finite


class Conformed:
    """Make it with `device` current.

    Attributes
    ----------
    positions
        Where the table has each column that the model has a stock of.
    columns
        Those columns, with levels numbered as in the stock. An unseen level is NaN, though no gap.
    gaps
        Each one's mask of gaps.
    values
        The matrix.
    """

    def __init__(self, kept: Kept, table: Table, device: Device) -> None:
        self._table, self._device = table, device
        self.names = names_in(kept, table)
        self.positions = [self.position(stock.feature.name) for stock in kept.stocks]
        self.columns: list[Column] = []
        self.gaps: list[Array] = []
        self.values = device.xp.empty((table.n_rows, len(kept.stocks)), dtype="float32")
        for index, (stock, position) in enumerate(zip(kept.stocks, self.positions, strict=True)):
            self.values[:, index] = self._add(stock, position)

    def position(self, name: Hashable) -> int:
        return position_in(self.names, name)

    def read(self, name: Hashable) -> Column:
        return next(column for column in self.columns if column.name == name)

    def _add(self, stock: Stock, position: int) -> Array:
        """Take in one column, and give its cells."""
        feature, table, xp = stock.feature, self._table, self._device.xp
        with table.device.current():
            column = table.column(position, feature.kind.has_levels)
            blank = bool(namespace(column.values).isnan(column.values).all())
            if feature.kind is Kind.TIME and column.kind is Kind.TIME and not blank:
                column = _in_unit(stock, table.arrow(position, table.device.xp.arange(table.n_rows)))
        values = self._device.asarray(column.values)
        gaps = xp.isnan(values)
        if stock.labels is not None:
            places = xp.asarray([-1] if blank else [*_places(column, stock.labels), -1])
            slots = places[xp.where(gaps, -1, values).astype("int64")]
            values = xp.where(slots < 0, xp.nan, slots)
            cells = xp.where(slots < 0, xp.nan, stock.cells[slots])
        else:
            if not blank:
                _check_kind(feature.name, feature.kind, column.kind)
                check_finite(feature.name, values)
            values = values + float(column.origin - feature.origin)
            cells = feature.cells(values)
        self.columns.append(stock.column(values))
        self.gaps.append(gaps)
        return cells


def names_in(kept: Kept, table: Table) -> list[Hashable]:
    """The table's names. Where it is an array, or the model's table was, columns go by position."""
    fitted_by_position = kept.names == list(range(len(kept.names)))
    if not isinstance(table, ArrayTable) and (not fitted_by_position or 0 in table.names):
        return table.names
    if len(table.names) != len(kept.names):
        raise InputError(
            f"X has {len(table.names)} features, but Imputer is expecting {len(kept.names)} features as "
            "input. Give the columns that it was fitted with, in their order."
        )
    return kept.names


def position_in(names: list[Hashable], name: Hashable) -> int:
    if name not in names:
        raise InputError(
            f"The new rows lack the column {name!r}, which the model was fitted with. "
            "Add it, empty if it is unknown."
        )
    if names.count(name) > 1:
        raise InputError(f"{names.count(name)} columns of the new rows are named {name!r}. Rename them.")
    return names.index(name)


def _places(column: Column, labels: pd.Index) -> list[int]:
    """The place among `labels` of each of the column's levels, or -1."""
    if column.kind is Kind.OPAQUE:
        raise InputError(f"Column {column.name!r} is nested in the new rows. Give it plain labels.")
    places = {label: place for place, label in enumerate(labels)}
    levels = column.levels
    if _sort_of(levels[0]) != _sort_of(labels[0]):
        raise InputError(
            f"Column {column.name!r} has labels such as {levels[0]!r}, but was fitted with such as "
            f"{labels[0]!r}. Convert it to that type."
        )
    return [places.get(level, -1) for level in levels]


def _sort_of(label: object) -> tuple[bool, bool]:
    return isinstance(label, str), isinstance(label, Number | np.bool_)


def _check_kind(name: Hashable, fitted: Kind, given: Kind) -> None:
    if given is not fitted and {given, fitted} != {Kind.NUMBER, Kind.INTEGER}:
        raise InputError(
            f"Column {name!r} was fitted as {fitted.value}, but is {given.value} in the new rows. Convert it."
        )


def _in_unit(stock: Stock, times: pa.Array) -> Column:
    """Times in the ticks of the stock's type."""
    name, kind = stock.feature.name, stock.values.type
    zoned = [getattr(own, "tz", None) is not None for own in (kind, times.type)]
    if zoned[0] != zoned[1] or not related(kind, times.type):
        raise InputError(
            f"Column {name!r} was fitted as {kind}, but is {times.type} in the new rows. Convert it."
        )
    times = times.cast(kind, safe=False)
    ticks = times.storage if isinstance(times, pa.ExtensionArray) else times
    return replace(encode_arrow(name, ticks), kind=Kind.TIME)
