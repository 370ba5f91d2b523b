"""Spells of rows that keep one level, for a category with too many levels to model as classes.

Each row of a cluster stays at the level of the row before with some chance, and else begins a new spell.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from gpumixgb.device import Array, namespace
from gpumixgb.methods.base import Sampler
from gpumixgb.methods.clusters import Clusters
from gpumixgb.methods.column import Draw, ObservedColumn
from gpumixgb.methods.grouping import Grouping

_LEAST_STAYING = 0.02


class Persistence(NamedTuple):
    """The chance that a row `stays` in its spell, and that two spells have one level `by_chance`."""

    stays: float
    by_chance: float

    @classmethod
    def of(cls, column: Array, clusters: Clusters) -> "Persistence | None":
        """Estimate them from neighbouring rows that are both observed, if those agree beyond chance."""
        xp, earlier = namespace(column), clusters.neighbours[0]
        known = ~xp.isnan(column)
        pairs = known & known[earlier] & (earlier != xp.arange(len(column)))
        by_chance = float(((Grouping.of(column[known]).sizes / known.sum()) ** 2).sum())
        agree = float((pairs & (column == column[earlier])).sum() / (pairs.sum() + 1))
        stays = (agree - by_chance) / (1 - by_chance + 1e-9)
        return cls(stays, by_chance) if stays > _LEAST_STAYING else None


@dataclass(frozen=True)
class SpellSampler:
    """Draws spells, and gives each the level of a row in it that is known, or else one draw of `sampler`.

    `donors` has each row's own donor, or -1 for a gap. `generator` covers all rows.
    """

    sampler: Sampler
    persistence: Persistence
    clusters: Clusters
    donors: Array
    generator: Any

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        xp, order, count = namespace(rows), self.clusters.order, len(self.donors)
        donors = self.donors.copy()
        donors[rows] = self.sampler.draw(column, values, rows, generator).donors
        donors, known = donors[order], self.donors[order] >= 0
        spells = Grouping.of(xp.cumsum(self._starts(column.cells[donors], known)))
        sources = spells.known_rows(xp.where(known, 0, xp.nan))
        sources = xp.where(sources < 0, spells.known_rows(xp.where(donors >= 0, 0, xp.nan)), sources)
        filled = xp.empty(count, dtype="int64")
        filled[order] = donors[sources[spells.codes]]
        return Draw(donors=filled[rows])

    def _starts(self, cells: Array, known: Array) -> Array:
        """Draw the places at which spells begin, given the known cells. All is in the clusters' order."""
        xp, order, (stays, by_chance) = namespace(cells), self.clusters.order, self.persistence
        places, codes = xp.arange(len(order)), self.clusters.grouping.codes[order]
        first, second = (self.generator.random(len(order))[order] for _ in range(2))
        # The known rows on either side of the step into each place.
        anchors = xp.concatenate([places[:1] - 1, xp.flatnonzero(known), places[:1] - 1])
        passed = xp.cumsum(known) - known
        before, after = anchors[passed], anchors[passed + 1]
        is_bridge = (before >= 0) & (after >= 0) & (codes[before] == codes[after])
        unbroken = stays ** xp.maximum(after - before, 1)
        unbroken = unbroken / (unbroken + (1 - unbroken) * by_chance)
        is_whole = (cells[before] == cells[after]) & (second[before] < unbroken)
        # Otherwise there is a change, which is as likely at one step as at another.
        changes = places == before + 1 + (second[after] * (after - before)).astype("int64")
        starts = xp.where(is_bridge, ~is_whole & (changes | (first > stays)), first > stays)
        return starts | (codes != xp.roll(codes, 1))
