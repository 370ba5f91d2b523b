"""Columns that are computed from others, rather than drawn: passive imputation."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from gpumixgb.device import Array, namespace
from gpumixgb.errors import InputError
from gpumixgb.models.expression import Values, Variable
from gpumixgb.plan.expressions import Columns, evaluate
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.grid import ticks_per_day
from gpumixgb.table.matrix import Feature, Matrix

# An equation holds if it leaves no more than this share of a column's spread, as rounding would.
_ROUNDING = 0.15
_FEWEST_FOR_FLOOR = 20


@dataclass(frozen=True)
class Derived:
    """One computed column.

    Attributes
    ----------
    column, time_type
        The column with its gaps, and its Arrow type if it holds times.
    variable
        Its value, in the column's own units, which is NaN where `condition`, its `where`, does not hold.
    sources, index, feature
        The columns of the matrix that it depends on, and its own, if it has one.
    """

    column: Column
    time_type: Any
    variable: Variable
    condition: Variable | None
    sources: Mapping[int, Feature]
    index: int | None
    feature: Feature | None

    @property
    def name(self) -> Hashable:
        return self.column.name

    def compute(self, values: Values, rows: Array) -> Array:
        """Compute these rows from the exact values of the sources. A result that is not finite is NaN."""
        xp = namespace(rows)
        result = evaluate(self.variable, values, rows)
        return xp.where(xp.isfinite(result), result, xp.nan)

    def holds(self, values: Values) -> bool:
        """Tell whether the rows that observe the column and its sources obey the expression, if any do."""
        observed = values[self.name]
        xp = namespace(observed)
        errors = evaluate(self.variable, values) - observed
        known = xp.isfinite(errors)
        if not bool(known.any()):
            return True
        return float(abs(errors[known]).mean()) <= _ROUNDING * float(observed[known].std())

    def floor(self, values: Values) -> float | None:
        """Give the least observed value, if none is negative but sources from different rows would be."""
        observed = values[self.name]
        seen, zero = observed[observed == observed], -self.column.origin
        if len(seen) < _FEWEST_FOR_FLOOR or float(seen.min()) < zero:
            return None
        roll, sources = namespace(seen).roll, self.variable.columns
        mixed = {
            name: roll(values[name], k * len(observed) // len(sources)) for k, name in enumerate(sources)
        }
        return float(seen.min()) if bool((evaluate(self.variable, mixed) < zero - 1e-9).any()) else None


class Definitions:
    """Compiles expressions so that they read a derived column's gaps from its sources, to any depth."""

    def __init__(
        self,
        columns: Columns,
        derived: Mapping[Hashable, object],
        where: Mapping[Hashable, str],
        features: Sequence[Feature],
    ) -> None:
        self._columns, self._texts, self._where, self._features = columns, derived, where, features
        self._done: dict[Hashable, Derived] = {}
        self._open: list[Hashable] = []
        self.derived = [self._derived(name) for name in derived]

    def compile(self, option: str, name: Hashable, text: object, is_condition: bool = False) -> Variable:
        variable = self._columns.compile(option, name, text)
        variable = variable.condition() if is_condition else variable.number()
        inner = [self._derived(source) for source in variable.columns if source in self._texts]
        if not inner:
            return variable

        def expanded(values: Values) -> Array:
            completed = dict(values)
            for derived in inner:
                observed, computed = values[derived.name], derived.variable.at(values)
                completed[derived.name] = namespace(observed).where(observed == observed, observed, computed)
            return variable.at(completed)

        return replace(variable, at=expanded, columns=_columns_of(variable, *(d.variable for d in inner)))

    def _derived(self, name: Hashable) -> Derived:
        if name in self._open:
            circle = " from ".join(map(repr, [*self._open[self._open.index(name) :], name]))
            raise InputError(f"`derived` computes {circle}. Leave one of them to be imputed.")
        if name not in self._done:
            self._open.append(name)
            self._done[name] = self._define(name)
            self._open.pop()
        return self._done[name]

    def _define(self, name: Hashable) -> Derived:
        variable = self.compile("derived", name, self._texts[name])
        column, time_type = self._typed(self._columns.read(name), variable)
        variable, condition = self._columns.in_units_of(column, variable, time_type), None
        if name in self._where:
            condition = self.compile("where", name, self._where[name], is_condition=True)
            variable = _only_where(condition, variable)
        indices = {feature.name: index for index, feature in enumerate(self._features)}
        sources = {
            indices[each]: self._features[indices[each]] for each in variable.columns if each in indices
        }
        index = indices.get(name)
        feature = None if index is None else self._features[index]
        return Derived(column, time_type, variable, condition, sources, index, feature)

    def _typed(self, column: Column, variable: Variable) -> tuple[Column, Any]:
        """Give an empty column of no type the kind of its expression: a date if it moves with the dates."""
        if column.kind is Kind.TIME:
            return column, self._columns.time_type(column)
        xp = namespace(column.values)
        if not bool(xp.isnan(column.values).all()):
            if column.kind not in (Kind.NUMBER, Kind.INTEGER):
                raise InputError(
                    f"`derived` computes numbers and times, which {column.name!r} does not hold. Remove it."
                )
            return column, None
        sources = [self._columns.read(name) for name in variable.columns]
        types = {source.name: self._columns.time_type(source) for source in sources}
        dates = [name for name, kind in types.items() if kind is not None and _is_date(kind)]
        if dates:
            values = {source.name: source.values for source in sources}
            later = values | {name: values[name] + 1e3 * ticks_per_day(types[name]) for name in dates}
            moves = evaluate(variable, later) - evaluate(variable, values)
            if bool(xp.isfinite(moves).any()) and abs(float(moves[xp.isfinite(moves)].mean()) - 1e3) < 1e-3:
                return Column(column.name, Kind.TIME, column.values), types[dates[0]]
        kind = Kind.INTEGER if column.kind is Kind.INTEGER else Kind.NUMBER
        return Column(column.name, kind, column.values, floating=column.floating), None


def _is_date(time_type: Any) -> bool:
    return pa.types.is_timestamp(time_type) or pa.types.is_date(time_type)


def _columns_of(*variables: Variable) -> tuple[Hashable, ...]:
    return tuple(dict.fromkeys(name for variable in variables for name in variable.columns))


def _only_where(condition: Variable, variable: Variable) -> Variable:
    def gated(values: Values) -> Array:
        holds = condition.at(values) == 1
        return namespace(holds).where(holds, variable.at(values), np.nan)

    return replace(variable, at=gated, columns=_columns_of(variable, condition))


def with_empty_columns(
    matrix: Matrix, derived: Sequence[Derived], positions: Mapping[Hashable, int], columns: Columns
) -> Matrix:
    """Add to the matrix the derived columns that have no observed value, so that they can predict."""
    xp, rows, features = namespace(matrix.values), len(matrix.values), []
    for each in derived:
        if each.index is None:
            values = evaluate(
                each.variable, {name: columns.read(name).values for name in each.variable.columns}
            )
            values = values[xp.isfinite(values)]
            centre, scale = (float(values.mean()), float(values.std()) or 1.0) if len(values) else (0.0, 1.0)
            features.append(
                Feature(each.name, positions[each.name], each.column.kind, rows, 0, centre, scale)
            )
    if not features:
        return matrix
    gaps, added = xp.full((len(features), rows), xp.nan, "float32"), [feature.name for feature in features]
    return replace(
        matrix,
        values=xp.ascontiguousarray(xp.concatenate([matrix.values.T, gaps])).T,
        features=[*matrix.features, *features],
        passed={name: reason for name, reason in matrix.passed.items() if name not in added},
    )
