"""Resamples of the rows, which carry a model's uncertainty into the imputations."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from gpumixgb.device import Array, namespace, tally
from gpumixgb.methods.clusters import Clusters
from gpumixgb.methods.streams import draw_below

# Half of fewer clusters could not fit the terms that differ only between clusters.
_FEWEST_HALVED_CLUSTERS = 40


def bootstrap_counts(rows: int, generator: Any) -> Array:
    """Count how often each row is in a bootstrap sample."""
    return tally(draw_below(rows, generator.random(rows)), rows).astype("float32")


class Split(NamedTuple):
    """Two disjoint sets of a column's donors, each in a random order of its rows or clusters."""

    training: Array
    held_out: Array


@dataclass(frozen=True)
class HalfSamples:
    """Random halves of a column's observed rows.

    An estimate from a random half varies around the whole sample's as a bootstrap estimate does. Unlike a
    bootstrap, a half needs no weights and has a known size, and the other half varies just as much.
    The rows are put in random pairs once, and a coin decides which row of each pair trains.

    Halves `by_cluster` are two runs of the clusters, which are put in a random order once.
    """

    order: Array
    by_cluster: bool = False

    @classmethod
    def of(cls, observed: Array, generator: Any, clusters: Clusters | None = None) -> "HalfSamples":
        xp = namespace(observed)
        if clusters is None or clusters.grouping.count < _FEWEST_HALVED_CLUSTERS:
            return cls(xp.argsort(generator.random(len(observed))).astype("int32"))
        keys = generator.random(clusters.grouping.count)[clusters.grouping.codes[observed]]
        return cls(xp.argsort(keys, kind="stable").astype("int32"), by_cluster=True)

    def draw(self, most: int, generator: Any) -> Split:
        """Draw two halves of at most `most` rows each."""
        xp, rows = namespace(self.order), len(self.order)
        pairs = max(min(most, rows // 2), 1)
        if self.by_cluster:
            first = xp.arange(pairs) + (generator.random(1) * rows).astype("int64")
            return Split(self.order[first % rows], self.order[(first + rows // 2) % rows])
        uniforms = generator.random(pairs + 1)
        # The pairs begin at a random place, so that every row has the same chance of being used.
        first = xp.arange(0, 2 * pairs, 2) + (uniforms[-1] * rows).astype("int64")
        coins = uniforms[:-1] < 0.5
        return Split(*self.order[(first + xp.stack([coins, ~coins])) % rows])
