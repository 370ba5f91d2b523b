"""Blocked Gibbs sampling, for columns that go missing together and nearly determine each other.

Drawn one at a time, such columns barely move from where a chain began. So in the rows that lack a whole
block, each column of it is drawn without those that come after it, which is one draw from their joint law.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gpumixgb.device import Array, namespace
from gpumixgb.methods.base import Sampler, Step
from gpumixgb.methods.column import Draw, ObservedColumn, Target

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
        excess = None if all(draw.excess is None for _, draw in draws) else xp.zeros(len(rows))
        for places, draw in draws:
            cells[places] = draw.donors if are_donors else column.cells_of(draw)
            if excess is not None and draw.excess is not None:
                excess[places] = draw.excess
        return Draw(donors=cells, excess=excess) if are_donors else Draw(values=cells)


@dataclass(frozen=True)
class Blocks:
    """By column: places among its gaps, each with the further columns that may not predict them."""

    row_sets: Mapping[int, Sequence[tuple[Array, frozenset[int]]]] = field(default_factory=dict)

    @classmethod
    def find(cls, steps: Sequence[Step], unexplained: Sequence[float]) -> "Blocks":
        """Find the blocks of a sweep, given the share of each column's variance that its model leaves."""
        if min(unexplained) >= _TIGHT:
            return cls()
        targets, xp, row_sets = [step.target for step in steps], namespace(steps[0].values), {}
        for turns, rows in _blocks(targets, len(steps[0].values)):
            for turn in turns[:-1] if min(unexplained[turn] for turn in turns) < _TIGHT else ():
                inside, later = rows[targets[turn].missing], targets[turn + 1 : turns.stop]
                both = [
                    (xp.flatnonzero(inside), frozenset(target.index for target in later)),
                    (xp.flatnonzero(~inside), frozenset()),
                ]
                row_sets[targets[turn].index] = [each for each in both if len(each[0])]
        return cls(row_sets)

    def reduced(self, steps: Sequence[Step]) -> list[Step]:
        """List the further steps that blocks need tuned: those without a block's later columns."""
        return [
            _for_rows(step, *self.row_sets[step.target.index][0])
            for step in steps
            if step.target.index in self.row_sets
        ]

    def fit(self, step: Step, fit: Callable[[Step], Sampler]) -> Sampler:
        if not step.iteration or not (row_sets := self.row_sets.get(step.target.index)):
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
