"""Find codes for a missing value, such as -999, that were left among a column's numbers."""

import re

from gpumixgb.device import Array, namespace
from gpumixgb.table.column import Column, Kind

# Nines with any last digit from 6 up, repeated 6s, 7s or 8s, and the limits of 16-bit and 32-bit integers.
_CODE = re.compile(r"-?(9+[6-9]?(\.9+)?|9{2,}\.9*[6-8]|6{2,}|7+|8+|3276[78]|65535|214748364[78])")
_FEWEST_OTHERS = 10
_FAR = 1.5


def suspected_code(column: Column) -> float | None:
    """Return the value that seems to stand for a gap in a column of numbers, or None.

    The value is at an end of the column, is spelled like a code, and stands apart. Either it lies further
    from the other values than 1.5 times their range, or it is negative where they never are. It must occur
    more than once, unless it is 10 ranges away. A top code adjoins the other values, so it is not suspected.
    """
    values = column.values
    xp = namespace(values)
    if column.kind not in (Kind.NUMBER, Kind.INTEGER) or column.origin or bool(xp.isnan(values).all()):
        return None
    if not any(_is_code(float(end(values))) for end in (xp.nanmin, xp.nanmax)):
        return None
    values = values[xp.isfinite(values)]
    return _outlying_code(values, -1) or _outlying_code(values, 1)


def _is_code(value: float) -> bool:
    # Seven digits are what a float32 keeps of 999.9.
    return _CODE.fullmatch(f"{value:.0f}" if value.is_integer() else f"{value:.7g}") is not None


def _outlying_code(values: Array, sign: int) -> float | None:
    """Peel codes, such as 999, 998 and 997, off one end until the rest is far away."""
    others = sign * values
    while len(others) and _is_code(sign * (low := float(others.min()))) and low < -90:
        others = others[others > low]  # Codes at the other end would widen the range.
    count, outermost = len(others), float(others.max()) if len(others) else 0.0
    while len(others) and (code := float(others.max())) > 0 and _is_code(sign * code):
        others = others[others < code]
        if len(others) < _FEWEST_OTHERS:
            break
        low, high = float(others.min()), float(others.max())
        rows, ranges = count - len(others), (code - high) / (high - low) if high > low else 0
        apart = ranges > _FAR or (sign < 0 and low < high <= 0)
        if outermost < 10:  # A single digit is often a count.
            apart = apart and rows >= 5 and (sign < 0 or outermost == 9)
        if apart and (rows > 1 or ranges > 10):
            return sign * outermost
    return None
