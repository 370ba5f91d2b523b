"""New rows in the terms of the table that a model was fitted to."""

from collections.abc import Hashable
from dataclasses import replace
from numbers import Number

import numpy as np
import pandas as pd
import pyarrow as pa

from gpumixgb.device import Array, Device, namespace
from gpumixgb.engine.saved.fitted import DonorValues, FittedModel
from gpumixgb.errors import InputError
from gpumixgb.table.arrays import ArrayTable
from gpumixgb.table.base import Table
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.encode import encode_arrow
from gpumixgb.table.extend import related
from gpumixgb.table.matrix import check_finite


class Conformed:
    """New rows, encoded as the model's table was. Make it with `device` current.

    Attributes
    ----------
    positions
        Where the table has each column that the model uses.
    columns
        Those columns, with levels numbered as in the model. An unseen level is NaN, though no gap.
    gaps
        Each one's mask of gaps.
    values
        The matrix.
    """

    def __init__(self, model: FittedModel, table: Table, device: Device) -> None:
        self._table, self._device = table, device
        self.names = names_in(model, table)
        self.positions = [self.position(fitted.feature.name) for fitted in model.columns]
        self._examples = {fitted.feature.name: fitted.values for fitted in model.columns}
        self.columns: list[Column] = []
        self.gaps: list[Array] = []
        self.values = device.xp.empty((table.n_rows, len(model.columns)), dtype="float32")
        for index, (fitted, position) in enumerate(zip(model.columns, self.positions, strict=True)):
            self.values[:, index] = self._add(fitted, position)

    def position(self, name: Hashable) -> int:
        return position_in(self.names, name)

    def read(self, name: Hashable) -> Column:
        for column in self.columns:
            if column.name == name:
                return column
        with self._table.device.current():  # A model of format 1 has no column for an empty derived one.
            column = self._table.column(self.position(name))
        return replace(column, name=name, values=self._device.asarray(column.values))

    def example(self, name: Hashable) -> pa.Array:
        return self._examples[name]

    def _add(self, fitted: DonorValues, position: int) -> Array:
        """Take in one column, and give its cells."""
        feature, table, xp = fitted.feature, self._table, self._device.xp
        with table.device.current():
            column = table.column(position, feature.kind.has_levels)
            blank = bool(namespace(column.values).isnan(column.values).all())
            if feature.kind is Kind.TIME and column.kind is Kind.TIME and not blank:
                column = _in_unit(fitted, table.arrow(position, table.device.xp.arange(table.n_rows)))
        values = self._device.asarray(column.values)
        gaps = xp.isnan(values)
        if fitted.labels is not None:
            places = xp.asarray([-1] if blank else [*_places(column, fitted.labels), -1])
            found = places[xp.where(gaps, -1, values).astype("int64")]
            values = xp.where(found < 0, xp.nan, found)
            cells = xp.where(found < 0, xp.nan, fitted.cells[found])
        else:
            if not blank:
                _check_kind(feature.name, feature.kind, column.kind)
                check_finite(feature.name, values)
            values = values + float(column.origin - feature.origin)
            cells = feature.cells(values)
        self.columns.append(fitted.column(values))
        self.gaps.append(gaps)
        return cells


def names_in(model: FittedModel, table: Table) -> list[Hashable]:
    """Give the table's names. Where it is an array, or the model's table was, columns go by position."""
    fitted_by_position = model.names == list(range(len(model.names)))
    if not isinstance(table, ArrayTable) and (not fitted_by_position or 0 in table.names):
        return table.names
    if len(table.names) != len(model.names):
        raise InputError(
            f"X has {len(table.names)} features, but Imputer is expecting {len(model.names)} features as "
            "input. Give the columns that it was fitted with, in their order."
        )
    return model.names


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
    """Find the place among `labels` of each of the column's levels, or -1."""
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


def _check_kind(name: Hashable, fitted: Kind, actual: Kind) -> None:
    if actual is not fitted and {actual, fitted} != {Kind.NUMBER, Kind.INTEGER}:
        raise InputError(
            f"Column {name!r} was fitted as {fitted.value}, but is {actual.value} in the new rows. "
            "Convert it."
        )


def _in_unit(fitted: DonorValues, times: pa.Array) -> Column:
    """Count times in the ticks of the fitted type."""
    name, kind = fitted.feature.name, fitted.values.type
    zoned = [getattr(each, "tz", None) is not None for each in (kind, times.type)]
    if zoned[0] != zoned[1] or not related(kind, times.type):
        raise InputError(
            f"Column {name!r} was fitted as {kind}, but is {times.type} in the new rows. Convert it."
        )
    times = times.cast(kind, safe=False)
    ticks = times.storage if isinstance(times, pa.ExtensionArray) else times
    return replace(encode_arrow(name, ticks), kind=Kind.TIME)
