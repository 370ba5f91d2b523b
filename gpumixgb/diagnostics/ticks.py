"""Round edges and ticks. They lie on grids that owe nothing to any one value, and so give none away."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

_UNITS = ("Y", "M", "D", "h", "m", "s", "ms", "us", "ns")
_STEPS = {"M": (1, 3, 6, 12), "h": (1, 3, 6, 12, 24), "m": (1, 5, 15, 30, 60), "s": (1, 5, 15, 30, 60)}
_MOST_TICKS = 4


def round_step(least: float) -> float:
    """Find the smallest of 1, 2 and 5 times a power of ten that is at least this."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least * (1 - 1e-9))


def round_edges(low: float, high: float, bins: int, sample: np.ndarray, origin: int) -> np.ndarray:
    """Cover a range with about this many equal bins. The range and the `sample` are counted from `origin`."""
    width = round_step((high - low) / (1.4 * bins) or max(1.0, abs(low) / 1e6))
    start = -float(origin % Fraction(width))
    # Rounded values get a whole number of their steps to a bin, or the histogram would look like a comb.
    gaps = np.diff(distinct := np.unique(sample[(sample >= low) & (sample <= high)]))
    step = float(f"{gaps.min():.6g}") if len(gaps) > 1 else 0.0
    if step > width / 50 and np.allclose(gaps / step, np.round(gaps / step), rtol=0, atol=0.01):
        width = step * (1 if high - low < 30 * step else math.ceil(width / step - 1e-6))
        phase = round(float((origin + Fraction(distinct[0])) / Fraction(step) % 1), 2) % 1
        start = (phase - 0.5) * step - float(origin % Fraction(width))
    first, last = (math.floor((end - start) / width) for end in (low, high))
    return start + width * np.arange(first, last + 2, dtype=float)


def round_ticks(edges: np.ndarray, origin: int, kind: pa.DataType) -> dict[float, str]:
    """Label round times, or round integers, between the edges. Places are counted from `origin`."""
    low, high = origin + math.ceil(edges[0]), origin + math.floor(edges[-1])
    if pa.types.is_temporal(kind):
        ticks = _times(max(low, 1 - 2**63), min(high, 2**63 - 1), kind)
    elif hasattr(kind, "freq"):  # The periods of pandas.
        ticks = {tick: str(pd.Period(ordinal=tick, freq=kind.freq)) for tick in _multiples(low, high, 3)}
    else:
        ticks = {tick: str(tick) for tick in _multiples(low, high, 2)}
    return {float(tick - origin): label for tick, label in ticks.items()}


def _multiples(low: int, high: int, most: int, steps: tuple[int, ...] | None = None) -> range:
    least = max((high - low + 1) / most, 1)
    step = next((step for step in steps or () if step >= least), round(round_step(least)))
    return range(-(-low // step) * step, high + 1, step)


def _times(low: int, high: int, kind: pa.DataType) -> dict[int, str]:
    """Put ticks on the coarsest unit of the calendar or the clock that has at least three in the range."""
    native: Any = getattr(kind, "unit", "D" if kind == pa.date32() else "ms")
    is_duration, offset = pa.types.is_duration(kind), 0
    if getattr(kind, "tz", None):
        middle = pd.Timestamp(np.datetime64((low + high) // 2, native)).tz_localize("UTC").tz_convert(kind.tz)
        offset = int(np.timedelta64(middle.utcoffset()) // np.timedelta64(1, native))
    ends = np.array([low + offset - 1, high + offset], f"M8[{native}]")
    for unit in _UNITS[2 * is_duration :]:
        before, last = ends.astype(f"M8[{unit}]").astype("int64").tolist()
        if last - before >= 3 or unit == native:
            break
    epoch = 1970 * (unit == "Y")
    numbers = (
        np.array(_multiples(epoch + before + 1, epoch + last, _MOST_TICKS, _STEPS.get(unit)), "int64") - epoch
    )
    times = numbers.astype(f"M8[{unit}]")
    if is_duration:
        labels = list(map(str, numbers.astype(f"m8[{unit}]")))
    else:
        labels = [str(time) + ":00" * (unit == "h") for time in times]
        labels = [
            label.partition("T")[2] if pa.types.is_time(kind) else label.replace("T", "\n")
            for label in labels
        ]
    places = times.astype(f"M8[{native}]").astype("int64") - offset
    return dict(zip(places.tolist(), labels, strict=True))
