"""Blocked Gibbs sampling, for columns that go missing together and nearly determine each other.

Drawn one at a time, such columns barely move from where a chain began. So in the rows that lack a whole
block, each column of it is drawn without those that come after it, which is one draw from their joint law.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpumixgb.device import Array, namespace
from gpumixgb.methods.base import Context, Pilot, Sampler, Step
from gpumixgb.methods.column import Draw, ObservedColumn, Target
from gpumixgb.methods.two_part import TwoPartOutOfBag

# Chains mix slowly once the other columns leave less than this share of a column's variance unexplained.
_TIGHT = 0.3


@dataclass(frozen=True)
class _ByRows:
    """Draws each set of places among the rows from its own sampler."""

    samplers: Sequence[tuple[Array, Sampler]]

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        xp = namespace(rows)
        draws = [
            (places, sampler.draw(column, values, rows[places], generator))
            for places, sampler in self.samplers
        ]
        are_donors = all(draw.values is None for _, draw in draws)
        cells = xp.empty(len(rows), "int64" if are_donors else "float64")
        for places, draw in draws:
            cells[places] = draw.donors if are_donors else column.cells_of(draw)
        return Draw(donors=cells) if are_donors else Draw(values=cells)


class BlockedOutOfBag(TwoPartOutOfBag):
    """The default method, with blocks where the pilot finds a need for them."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # By column: places among its gaps, each with the further columns that may not predict them.
        self._row_sets: dict[int, list[tuple[Array, frozenset[int]]]] = {}

    def prepare(self, pilot: Callable[[], Pilot]) -> None:
        chain = pilot()
        super().prepare(lambda: chain)
        if self.settings.maxit == 1 or self.context.for_new_rows:
            return
        xp, steps, reduced = self.context.device.xp, chain.steps(1), []
        if not any(self.tuning(step).unexplained < _TIGHT for step in steps):
            return
        for turns, rows in _blocks(self.context.targets, len(self.context.matrix.values)):
            if not any(self.tuning(steps[turn]).unexplained < _TIGHT for turn in turns):
                continue
            for turn in turns[:-1]:
                step, later = (
                    steps[turn],
                    frozenset(steps[other].target.index for other in turns if other > turn),
                )
                inside = rows[step.target.missing]
                row_sets: Sequence[tuple[Array, frozenset[int]]]
                row_sets = (xp.flatnonzero(inside), later), (xp.flatnonzero(~inside), frozenset())
                self._row_sets[step.target.index] = [each for each in row_sets if len(each[0])]
                reduced.append(_for_rows(step, *row_sets[0]))
        self.context.parallel(lambda turn: self.tune(reduced[turn], thorough=True), len(reduced))

    def fit(self, step: Step) -> Sampler:
        fit = super().fit
        if not step.iteration or not (row_sets := self._row_sets.get(step.target.index)):
            return fit(step)
        return _ByRows([(places, fit(_for_rows(step, places, later))) for places, later in row_sets])


def _for_rows(step: Step, places: Array, excluded: frozenset[int]) -> Step:
    target = replace(step.target, missing=step.target.missing[places])
    return step._replace(target=target, excluded_predictors=step.excluded_predictors | excluded)


def _blocks(targets: Sequence[Target], rows: int) -> Iterator[tuple[range, Array]]:
    """Find runs of turns whose columns mostly go missing together, and mark the rows that lack them all."""
    xp, first = namespace(targets[0].missing), 0
    shared = xp.zeros(rows, dtype="bool")
    for turn, target in enumerate(targets):
        common, gaps = shared[target.missing], len(target.missing)
        count = int(common.sum())
        by_chance = int(shared.sum()) * gaps / rows
        joins = count >= gaps / 2 and count >= min(2 * by_chance, 0.95 * gaps)
        if not joins:
            if turn - first > 1:
                yield range(first, turn), shared
            first = turn
        shared = xp.zeros(rows, dtype="bool")
        shared[target.missing] = common if joins else True
    if len(targets) - first > 1:
        yield range(first, len(targets)), shared
