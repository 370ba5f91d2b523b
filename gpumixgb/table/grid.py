"""The values that a column could hold, beyond those that it does, and how they get the column's type."""

from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np
import pyarrow as pa

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.encode import EXACT_IN_FLOAT64
from gpumixgb.table.matrix import Feature

_SAMPLE_ROWS, _MOST_DECIMALS = 20_000, 8
# An extreme value that this share of the rows have, and at least so many, is the end of a scale.
_PILE_SHARE, _PILE_ROWS = 0.02, 3
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class Grid:
    """The values (`offset` + k `step`) / 10 ** `decimals`, for whole k. With no step, every value.

    Attributes
    ----------
    low, high
        The ends of the column's scale, where its observed values show that it has any.
    zero
        The value below which the column would be negative, or -inf if it is observed to be.
    smallest, mean
        Those of the observed values. All of these count from the column's origin.
    """

    step: float
    offset: float
    decimals: int
    low: float
    high: float
    zero: float
    smallest: float
    mean: float

    @classmethod
    def of(cls, column: Column) -> "Grid":
        """Find the grid of a column that has observed values."""
        seen = column.values[column.values == column.values]
        smallest, largest = float(seen.min()), float(seen.max())
        if column.kind.has_levels:
            return cls(1.0, 0.0, 0, smallest, largest, smallest, smallest, float(seen.mean()))
        zero = float(-column.origin) if smallest + column.origin >= 0 else -inf
        pile = max(_PILE_SHARE * len(seen), _PILE_ROWS)
        low = smallest if int((seen == smallest).sum()) >= pile else zero
        high = largest if int((seen == largest).sum()) >= pile else inf
        if column.kind is Kind.NUMBER and (largest <= 0 or (smallest >= 0 and largest <= 1)):
            high = min(high, float(largest > 0))
        step = _step(to_host(seen[:: len(seen) // _SAMPLE_ROWS + 1]))
        return cls(*step, low, high, zero, smallest, float(seen.mean()))

    def within(self, low: float, high: float) -> "Grid":
        return replace(self, low=max(self.low, low), high=min(self.high, high))

    @property
    def spacing(self) -> float:
        return self.step / 10**self.decimals

    def snap(self, values: Array, direction: int = 0) -> Array:
        """Move values to the nearest on the grid, or to the next one up (1) or down (-1)."""
        if not self.step:
            return values
        steps = (values * 10**self.decimals - self.offset) / self.step + direction * (0.5 - 1e-6)
        return (self.offset + self.step * namespace(values).rint(steps)) / 10**self.decimals + 0.0

    def possible(self, values: Array) -> Array:
        """Bring values within the column's scale. A column that is always positive stays so."""
        xp = namespace(values)
        return xp.where(values <= self.low, self.smallest, xp.minimum(values, self.high))


def _step(values: np.ndarray) -> tuple[float, float, int]:
    """Find the fewest decimals that spell all values, and their common step and offset in that unit."""
    for decimals in range(_MOST_DECIMALS + 1):
        units = np.rint(values * 10**decimals)
        if abs(units).max() >= (2**62 if not decimals else 1e12):
            break
        spelled = units / 10**decimals
        if ((abs(spelled - values) <= 1e-13 * abs(values)) | (spelled.astype("float32") == values)).all():
            whole = units.astype("int64")
            return float(np.gcd.reduce(whole - whole[0]) or 1), float(whole.min()), decimals
    return 0.0, 0.0, 0


def type_range(arrow_type: Any) -> tuple[float, float] | None:
    """Give the ends of an integer or floating Arrow type. Others, as decimals, have none."""
    if pa.types.is_integer(arrow_type):
        return float((whole := np.iinfo(arrow_type.to_pandas_dtype())).min), float(whole.max)
    if pa.types.is_floating(arrow_type):
        return -(largest := float(np.finfo(arrow_type.to_pandas_dtype()).max)), largest
    return None


def ticks_per_day(time_type: Any) -> int:
    """Count the ticks of an Arrow type in a day. A period counts as one tick, whatever its length."""
    if pa.types.is_date64(time_type):
        return _SECONDS_PER_DAY * _TICKS_PER_SECOND["ms"]
    return _SECONDS_PER_DAY * _TICKS_PER_SECOND[time_type.unit] if hasattr(time_type, "unit") else 1


def typed(column: Column | Feature, time_type: Any, values: Array) -> pa.Array:
    """Turn a column's new values, which count from its origin, into an Arrow array of its kind."""
    values = to_host(values)
    if column.kind is not Kind.TIME:
        is_whole = (values == np.rint(values)).all() and (abs(values) < 2**62).all()
        if column.kind is not Kind.INTEGER or not is_whole:
            return pa.array(values + float(column.origin))
        if column.origin >= 2**62:
            return pa.array(values.astype("int64").view("uint64") + np.uint64(column.origin))
        return pa.array(values.astype("int64") + column.origin)
    unit = np.where(abs(values) < EXACT_IN_FLOAT64, 1, 1000)  # Float64 has lost the last digits of these.
    ticks = np.rint(values / unit).astype("int64") * unit + column.origin
    if isinstance(time_type, pa.ExtensionType):
        return pa.ExtensionArray.from_storage(time_type, pa.array(ticks))
    if pa.types.is_time(time_type):
        ticks = np.clip(ticks, 0, ticks_per_day(time_type) - 1)
    if pa.types.is_date64(time_type):
        ticks -= ticks % ticks_per_day(time_type)
    return pa.array(ticks.astype(f"int{time_type.bit_width}")).cast(time_type)
