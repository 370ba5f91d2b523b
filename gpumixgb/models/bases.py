"""Polynomial and spline bases, fixed on a sample and then evaluated on arrays of any shape.

Each takes the values of all tables together and the number of tables, then the options given in the formula.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.interpolate import BSpline, CubicSpline

from gpumixgb.device import Array, namespace, to_host

Basis: TypeAlias = tuple[range, Callable[[Array], list[Array]]]
"""The numbers that name the columns, and the function that computes the columns."""


def poly(sample: Array, tables: int, /, degree: int = 1, raw: bool = False) -> Basis:
    """Build powers, or polynomials that are orthonormal in an average table (three-term recurrence)."""
    _require_whole("degree", degree, 1)
    if namespace(sample).unique(sample).size <= degree:
        raise ValueError("the degree must be below the number of distinct values")
    if raw:
        return range(degree), lambda x: [x**power for power in range(1, degree + 1)]
    first = math.sqrt(tables / sample.size)
    steps: list[tuple[float, float, float]] = []
    previous, current, norm = 0.0, namespace(sample).full(sample.shape, first), 0.0
    for _ in range(degree):
        centre, last_norm = float((sample * current**2).sum()) / tables, norm
        following = (sample - centre) * current - last_norm * previous
        norm = math.sqrt(float((following**2).sum()) / tables)
        previous, current = current, following / norm
        steps.append((centre, last_norm, norm))

    def columns(x: Array) -> list[Array]:
        found: list[Array] = []
        previous: Array | float = 0.0
        current: Array | float = first
        for centre, last_norm, norm in steps:
            found.append(((x - centre) * current - last_norm * previous) / norm)
            previous, current = current, found[-1]
        return found

    return range(1, degree + 1), columns


def bs(
    sample: Array,
    _tables: int,
    /,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    degree: int = 3,
) -> Basis:
    """Build B-splines less the first, with the inner knots at quantiles unless they are given."""
    _require_whole("degree", degree, 1)
    breaks = _breaks(sample, degree if df is None and knots is None else df, knots, degree)
    spline = BSpline(np.pad(breaks, degree, mode="edge"), np.eye(len(breaks) + degree - 1)[:, 1:], degree)
    return _piecewise(spline, degree, breaks, namespace(sample))


def cr(
    sample: Array,
    _tables: int,
    /,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    *,
    constraints: str | None = None,
) -> Basis:
    """Build natural cubic splines, each 1 at one knot and 0 at the rest. They add up to 1 unless centred."""
    if constraints not in (None, "center"):
        raise ValueError("constraints must be 'center' or None")
    xp = namespace(sample)
    breaks = _breaks(xp.unique(sample), df, knots, 1 if constraints else 2)

    def through(heights: np.ndarray) -> Basis:
        return _piecewise(CubicSpline(breaks, heights, bc_type="natural"), 3, breaks, xp, straight=True)

    basis = through(np.eye(len(breaks)))
    if constraints is None:
        return basis
    means = np.array([[float(column.mean())] for column in basis[1](sample)])
    return through(np.linalg.qr(means, mode="complete")[0][:, 1:])


BASES: dict[str, Callable[..., Basis]] = {"poly": poly, "bs": bs, "cr": cr}


def _require_whole(option: str, value: Any, least: int) -> None:
    if not isinstance(value, int) or value < least:
        raise ValueError(f"{option} must be a whole number of at least {least}")


def _breaks(sample: Array, df: Any, knots: Sequence[float] | None, least_df: int) -> np.ndarray:
    """Place the sample's two ends and the inner knots, of which `least_df` columns need none."""
    if (df is None) == (knots is None):
        raise ValueError("give either df or knots")
    if knots is None:
        _require_whole("df", df, least_df)
        xp = namespace(sample)
        breaks = to_host(xp.quantile(sample, xp.linspace(0, 1, df - least_df + 2)))
    else:
        breaks = np.array([float(sample.min()), *sorted(knots), float(sample.max())], dtype=float)
    if not (np.diff(breaks) > 0).all():
        raise ValueError(
            "its knots must differ and lie inside the range of the values, so lower df or set knots"
        )
    return breaks


def _piecewise(
    spline: Callable[..., np.ndarray], degree: int, breaks: np.ndarray, xp: Any, straight: bool = False
) -> Basis:
    """Turn a SciPy spline into Taylor coefficients at each break, which any device can evaluate.

    Beyond the ends, the outer pieces go on, or else `straight` lines do.
    """
    anchors = np.r_[breaks[0], breaks]
    taylor = np.stack([spline(anchors, nu=d) / math.factorial(d) for d in range(degree, -1, -1)])
    if straight:
        taylor[:-2, [0, -1]] = 0.0
    table = xp.asarray(np.ascontiguousarray(taylor.transpose(2, 0, 1)))
    starts = xp.asarray(anchors)

    def columns(x: Array) -> list[Array]:
        piece = xp.searchsorted(starts[1:], xp.ascontiguousarray(x), side="right")
        distance, found = x - starts[piece], []
        for column in range(len(table)):
            total = table[column, 0][piece]
            for power in range(1, degree + 1):
                total = total * distance + table[column, power][piece]
            found.append(total)
        return found

    return range(1, len(table) + 1), columns
