"""The expressions of `where`, `derived`, `bounds` and `delta`, in which times count in days."""

import ast
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpumixgb.device import Array, namespace
from gpumixgb.errors import InputError
from gpumixgb.models.expression import Scope, Values, Variable
from gpumixgb.models.formula import Symbols, parse_expression
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.extend import as_objects
from gpumixgb.table.grid import ticks_per_day
from gpumixgb.table.matrix import Feature

_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.]+(Z|[+-]\d\d:?\d\d)?)?")
_MILLISECONDS_PER_DAY = 86_400_000


@dataclass(frozen=True)
class Columns:
    """A table's columns by name. `read` gives one on the device, and `example` a few values in its type."""

    names: Sequence[Hashable]
    read: Callable[[Hashable], Column]
    example: Callable[[Hashable], pa.Array]

    def compile(self, option: str, name: Hashable, text: object) -> Variable:
        """Compile the expression that an option gives a column."""
        if not isinstance(text, str):
            raise InputError(
                f"`{option}` must give {name!r} an expression as text, such as 'a / b', not {text!r}."
            )
        symbols = Symbols(text, self.names)
        variable = _Scope(symbols, self).compile(parse_expression(symbols.source))
        if not variable.columns:
            raise InputError(f"`{option}` gives {name!r} the expression {text!r}, which uses no column.")
        return variable

    def time_type(self, column: Column | Feature) -> Any:
        return self.example(column.name).type if column.kind is Kind.TIME else None

    def in_units_of(self, column: Column, variable: Variable, time_type: Any = None) -> Variable:
        """Express a variable as a column's own values are: from its origin, and a time in its ticks."""
        variable, origin = variable.number(), column.origin
        if column.kind is not Kind.TIME:
            return replace(variable, at=lambda values: variable.at(values) - float(origin))
        # A count of days since 1970 is exact to the millisecond, and not much further.
        per_day = ticks_per_day(time_type or self.time_type(column))
        unit = max(per_day // _MILLISECONDS_PER_DAY, 1)

        def ticks(values: Values) -> Array:
            days = variable.at(values)
            if per_day < _MILLISECONDS_PER_DAY:  # Steps this coarse would hide an equation's slope.
                return days * per_day - origin
            return (namespace(days).rint(days * (per_day / unit)) - origin // unit) * unit - origin % unit

        return replace(variable, at=ticks)

    def ticks(self, column: Column, time: Any) -> float | None:
        """Count a date or a duration in a column's ticks from its origin, or return None if it is neither."""
        time_type = self.time_type(column)
        if pa.types.is_duration(time_type) or pa.types.is_time(time_type):
            if not isinstance(time, timedelta | np.timedelta64) and not re.match(
                r"-?\d+( days|:)", str(time)
            ):
                return None
            time = pd.Timedelta(str(time) if hasattr(time, "hour") else time)
        elif not isinstance(time, date | np.datetime64) and not _DATE.fullmatch(str(time)):
            return None
        elif isinstance(time_type, pa.ExtensionType):
            return float(pd.Period(time, time_type.freq).ordinal - column.origin)
        else:
            time, zone = _timestamp(time, column.name), getattr(time_type, "tz", None)
            time = time.tz_localize(zone, True, "shift_forward") if time.tz is None else time
            time = time.as_unit("us") - pd.Timestamp(0, unit="us", tz=time.tz and "UTC")
        microseconds, day = time // pd.Timedelta(1, "us"), 1000 * _MILLISECONDS_PER_DAY
        return (microseconds * ticks_per_day(time_type) - column.origin * day) / day


def _timestamp(time: object, name: Hashable) -> pd.Timestamp:
    try:
        return pd.Timestamp(time)
    except ValueError:
        raise InputError(f"{time!r} is no date for {name!r}. Write it as '2023-06-30'.") from None


@np.errstate(all="ignore")
def evaluate(variable: Variable, values: Values, rows: Array | None = None) -> Array:
    """Compute a variable from columns' exact values, in all rows or in these."""
    return variable.at(values if rows is None else {name: values[name][rows] for name in variable.columns})


@dataclass(frozen=True)
class _OrderedItem(Variable):
    """An ordered column, which compares by its levels and counts by their `scores`."""

    scores: tuple[float, ...] = ()

    def number(self) -> Variable:
        # A line through the scores, and on past both ends, has a slope wherever an equation is solved.
        scores = np.pad(self.scores, 1, "reflect", reflect_type="odd")

        def score(values: Values) -> Array:
            codes = self.at(values)
            xp = namespace(codes)
            below = xp.clip(xp.floor(xp.nan_to_num(codes)), -1, len(self.scores) - 1)
            place = below.astype("int64") + 1
            return xp.asarray(scores)[place] + (codes - below) * xp.asarray(np.diff(scores))[place]

        return Variable(self.text, score, self.columns)


class _Scope(Scope):
    """Lets arithmetic use times, dates in quotes, and ordered items."""

    def __init__(self, symbols: Symbols, columns: Columns) -> None:
        super().__init__(symbols, columns.read)
        self._table = columns
        self._last_time: Column | None = None

    def compile(self, node: ast.expr) -> Variable:
        match node:
            case ast.Compare(left, [comparison], [right]) if _is_date(left) or _is_date(right):
                # The other side says whether the text is a date or a level, and gives its time zone.
                if not self.compile(right if _is_date(left) else left).categorical:
                    node = ast.Compare(self._as_days(left), [comparison], [self._as_days(right)])
            case ast.Constant():
                node = self._as_days(node)
        variable = super().compile(node)
        if variable.kind is Kind.TIME:
            column = self._last_time = self.column(variable.columns[0])
            per_day = float(ticks_per_day(self._table.time_type(column)))
            return Variable(
                variable.text,
                lambda values: (values[column.name] + float(column.origin)) / per_day,
                variable.columns,
            )
        if variable.kind is Kind.ORDERED:
            scores = self._scores(self.column(variable.columns[0]))
            return _OrderedItem(variable.text, variable.at, variable.columns, variable.kind, scores=scores)
        return variable

    def _as_days(self, node: ast.expr) -> ast.expr:
        if not _is_date(node):
            return node
        text, column = self.literal(node), self._last_time
        if column is None or (ticks := self._table.ticks(column, text)) is None:
            return ast.Constant((_timestamp(text, text) - pd.Timestamp(0, unit="s")) / pd.Timedelta(1, "D"))
        return ast.Constant((ticks + float(column.origin)) / ticks_per_day(self._table.time_type(column)))

    def _scores(self, column: Column) -> tuple[float, ...]:
        """Score levels by their labels if those are numbers, and else by their declared places from 1."""
        levels = column.levels
        try:
            return tuple(map(float, levels))
        except (TypeError, ValueError):
            example = self._table.example(column.name)
            declared = as_objects(example.dictionary) if pa.types.is_dictionary(example.type) else []
            declared = declared if set(levels) <= set(declared) else levels
            return tuple(declared.index(level) + 1.0 for level in levels)


def _is_date(node: ast.expr) -> bool:
    return (
        isinstance(node, ast.Constant) and isinstance(node.value, str) and bool(_DATE.fullmatch(node.value))
    )
