"""The options that go column by column: `predictors`, `where`, `bounds`, `delta` and `nrounds`."""

from collections.abc import Collection, Hashable, Mapping
from math import inf, isfinite, isnan
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gpumixgb.device import Array, Device, dimensions, namespace, on_gpu
from gpumixgb.errors import InputError
from gpumixgb.methods.rules import Limits, Rule
from gpumixgb.options import Options, check_int
from gpumixgb.plan.derived import Derived, Read, expression
from gpumixgb.table.adapters import wrap
from gpumixgb.table.base import Table
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.matrix import Matrix


def by_position(table: Table, option: str, given: Any) -> dict[int, Any]:
    """An option that maps names to settings, keyed instead by position in the table."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"`{option}` must be a dict from column names to settings, not {given!r}.")
    return {table.position(name, option): value for name, value in (given or {}).items()}


def make_rules(
    table: Table,
    matrix: Matrix,
    fillable: Collection[int],
    derived: Collection[Derived],
    masks: Mapping[int, Array],
    options: Options,
    read: Read,
) -> dict[int, Rule]:
    """A rule for each `fillable` column of the matrix. `masks` has the cells of `where`, by position."""
    xp, index_of = namespace(matrix.values), matrix.index_of

    def by_index(option: str, given: Any) -> dict[int, Any]:
        settings = by_position(table, option, given)
        for position in settings:
            if index_of.get(position) not in fillable:
                raise InputError(
                    f"`{option}` names {table.names[position]!r}, which is not imputed. Remove it from there."
                )
        return {index_of[position]: value for position, value in settings.items()}

    def barred(names: Any) -> set[int]:
        if names is None:
            return set()
        positions = table.positions(names, "predictors")
        if unused := positions - index_of.keys():
            name = table.names[min(unused)]
            raise InputError(f"{name!r} cannot predict: {matrix.passed[name]}. Remove it from `predictors`.")
        return {index for position, index in index_of.items() if position not in positions}

    if isinstance(options.predictors, Mapping):
        bars = {index: barred(names) for index, names in by_index("predictors", options.predictors).items()}
    else:
        bars = dict.fromkeys(fillable, barred(options.predictors))
    bounds, deltas = by_index("bounds", options.bounds), by_index("delta", options.delta)
    rounds = by_index("nrounds", options.nrounds if isinstance(options.nrounds, Mapping) else None)
    rules = {}
    for index in fillable:
        feature, missing, limits = matrix.features[index], xp.zeros(0, dtype="int32"), None
        if feature.gaps:
            gaps = xp.isnan(matrix.values[:, index]) & masks.get(feature.position, True)
            missing = xp.flatnonzero(gaps).astype("int32")
        if index in bounds or index in deltas:
            limits = _limits(read(feature.name), bounds.get(index, (None, None)), deltas.get(index, 0.0))
        # A column that is computed from this one would feed its own draws back to it.
        echoes = {own.index for own in derived if index in own.sources and own.index is not None}
        own_rounds = check_int("nrounds", rounds[index], least=1) if index in rounds else None
        rules[index] = Rule(missing, frozenset({index, *bars.get(index, ()), *echoes}), limits, own_rounds)
    return rules


def _limits(column: Column, bounds: Any, delta: Any) -> Limits:
    name = column.name
    if column.kind not in (Kind.NUMBER, Kind.INTEGER):
        raise InputError(f"`bounds` and `delta` apply to numbers, which {name!r} does not hold. Remove it.")
    pair = isinstance(bounds, tuple | list) and len(bounds) == 2
    if not pair or not all(end is None or (isinstance(end, Real) and not isnan(end)) for end in bounds):
        raise InputError(f"`bounds` must give {name!r} a pair, as (0, 100) or (0, None), not {bounds!r}.")
    low = -inf if bounds[0] is None else float(bounds[0] - column.origin)
    high = inf if bounds[1] is None else float(bounds[1] - column.origin)
    if low > high:
        raise InputError(f"`bounds` for {name!r} are {bounds!r}. Put the lower one first.")
    if not isinstance(delta, Real) or not isfinite(delta):
        raise InputError(f"`delta` must give {name!r} a finite number, not {delta!r}.")
    return Limits(column.values, low, high, float(delta))


def where_masks(table: Table, where: Any, read: Read, device: Device) -> dict[int, Array]:
    """For the columns that `where` covers, by position, the rows in which a gap may be filled."""
    if where is None:
        return {}
    if isinstance(where, Mapping):
        given = by_position(table, "where", where)
        return {at: _mask(table, table.names[at], own, read, device) for at, own in given.items()}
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
    for own, name in enumerate(marks.names):
        position = table.position(name, "where") if by_name else own
        masks[position] = _truth(table, table.names[position], marks.column(own), device)
    return masks


def condition(name: Hashable, text: Any, names: list[Hashable], read: Read) -> Array:
    """The rows in which an expression is known to be true."""
    variable = expression("where", name, text, names, read).condition()
    with np.errstate(all="ignore"):
        return variable.at({column: read(column).values for column in variable.columns}) == 1


def _mask(table: Table, name: Hashable, given: Any, read: Read, device: Device) -> Array:
    if isinstance(given, str):
        return condition(name, given, table.names, read)
    if dimensions(given) != 1:
        raise InputError(f"`where` must give {name!r} an expression, or True or False for each row.")
    table.check_index(given, f"`where` for {name!r}")
    if on_gpu(given) and not hasattr(given, "to_frame"):
        marks = given[:, None]
    else:
        marks = (given if hasattr(given, "to_frame") else pd.Series(given)).to_frame()
    return _truth(table, name, wrap(marks).column(0), device)


def _truth(table: Table, name: Hashable, marks: Column, device: Device) -> Array:
    """Where a column of True and False, or of 1 and 0, is true. A gap is false."""
    xp, values = device.xp, device.asarray(marks.values)
    if marks.kind.has_levels:
        meanings = [int(level) if level in (False, True) else -1 for level in marks.levels]
        values = xp.asarray([*meanings, 0])[xp.where(xp.isnan(values), -1, values).astype("int64")]
    valid = (values == 0) | (values == 1) | xp.isnan(values)
    if marks.kind in (Kind.OPAQUE, Kind.TIME) or len(values) != table.n_rows or not bool(valid.all()):
        raise InputError(f"`where` must give {name!r} True or False for each of the {table.n_rows:,} rows.")
    return values == 1
