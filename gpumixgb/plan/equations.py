"""Moving drawn values so that they agree with an observed total, or with any observed derived column."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from gpumixgb.device import Array, namespace
from gpumixgb.models.expression import Variable
from gpumixgb.table.grid import Grid

_NEWTON_STEPS, _DIFFERENCE, _TOLERANCE = 30, 1e-4, 1e-12


class Source(NamedTuple):
    """A column that may move in the rows that are `free`, between its bounds. `scale` is its spread."""

    free: Array
    grid: Grid
    scale: float
    low: Array | float
    high: Array | float


@np.errstate(all="ignore")
def solve(
    variable: Variable, total: Array, drawn: Mapping[Hashable, Array], sources: Mapping[Hashable, Source]
) -> dict[Hashable, Array]:
    """Move the free sources until the variable equals the total. A row that gets no nearer stays as drawn.

    A lone free source is solved for. Several share the difference in proportion to their variances, which
    is the conditional draw if they are normal. An amount that is never negative also takes its share in
    proportion to its size, as gamma variables would, so that a zero stays one.
    """
    xp, values = namespace(total), dict(drawn)
    is_lone = sum(source.free * 1 for source in sources.values()) == 1
    ends, weights, slopes = {}, {}, {}
    for name, (free, grid, scale, low, high) in sources.items():
        # What a total implies may be new to the column's scale, though not negative.
        ends[name] = (
            xp.maximum(xp.where(is_lone, grid.zero, grid.low), low),
            xp.minimum(xp.where(is_lone, xp.inf, grid.high), high),
        )
        is_amount = grid.mean > grid.zero > -np.inf
        size = (drawn[name] - grid.zero) / (grid.mean - grid.zero) + 1e-3 if is_amount else 1.0
        weights[name] = free * scale**2 * size

    def error() -> Array:
        return total - variable.at(values)

    def move(name: Hashable, to: Array, rows: Array) -> None:
        low, high = ends[name]
        values[name] = xp.where(rows & xp.isfinite(to), xp.maximum(xp.minimum(to, high), low), values[name])

    first = residual = error()
    for _ in range(_NEWTON_STEPS):
        pulls, is_open = {}, abs(residual) > _TOLERANCE * abs(total)
        for name, source in sources.items():
            step, value = _DIFFERENCE * source.scale, values[name]
            slopes[name] = (variable.at(values | {name: value + step}) - (total - residual)) / step
            is_stuck = xp.where(slopes[name] * residual > 0, value >= ends[name][1], value <= ends[name][0])
            pulls[name] = xp.where(is_stuck, 0.0, weights[name] * slopes[name])
        amount = residual / sum(pulls[name] * slopes[name] for name in sources)
        if not bool((is_open := is_open & xp.isfinite(amount)).any()):
            break
        for name, source in sources.items():
            move(name, values[name] + pulls[name] * amount, source.free & is_open)
        residual = error()
    # Each source in turn is rounded, in each row the coarsest first, and the next makes up for that.
    effects = [xp.nan_to_num(abs(slopes[k]) * each.grid.spacing) * each.free for k, each in sources.items()]
    turns = xp.argsort(xp.argsort(-xp.stack(effects).round(6), axis=0, kind="stable"), axis=0)

    def round_in_turn(steps_first: bool) -> None:
        for turn in range(len(sources)):
            residual = error()
            for (name, (free, grid, *_)), rows in zip(sources.items(), turns == turn, strict=True):
                change = residual / slopes[name]
                change = xp.sign(change) * grid.spacing if steps_first and not turn else change
                move(name, grid.snap(values[name] + change), free & rows)

    round_in_turn(False)
    if len(sources) > 1:  # The finer sources may have run out of range, as months do beside a year.
        rounded, left = dict(values), abs(error())
        round_in_turn(True)
        is_better = abs(error()) < left - _TOLERANCE * abs(total)
        values.update({name: xp.where(is_better, values[name], rounded[name]) for name in sources})
    is_nearer = abs(error()) < abs(first)
    return {name: xp.where(is_nearer, values[name], drawn[name]) for name in sources}
