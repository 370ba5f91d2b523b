"""Resamples of the rows, which carry a model's uncertainty into the imputations."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from gpumixgb.device import Array, namespace, tally
from gpumixgb.methods.streams import draw_below


def bootstrap_counts(rows: int, generator: Any) -> Array:
    """Count how often each row is in a bootstrap sample."""
    return tally(draw_below(rows, generator.random(rows)), rows).astype("float32")


class Split(NamedTuple):
    """Two disjoint sets of positions among a column's observed rows, each in a random order."""

    training: Array
    held_out: Array


@dataclass(frozen=True)
class HalfSamples:
    """Random halves of a column's observed rows.

    An estimate from a random half varies around the whole sample's as a bootstrap estimate does. Unlike a
    bootstrap, a half needs no weights and has a known size, and the other half varies just as much.
    The rows are put in random pairs once, and a coin decides which row of each pair trains.
    """

    order: Array

    @classmethod
    def of(cls, observed: Array, generator: Any) -> "HalfSamples":
        return cls(namespace(observed).argsort(generator.random(len(observed))).astype("int32"))

    def draw(self, most: int, generator: Any) -> Split:
        """Draw two halves of at most `most` rows each."""
        xp, rows = namespace(self.order), len(self.order)
        pairs = max(min(most, rows // 2), 1)
        uniforms = generator.random(pairs + 1)
        # The pairs begin at a random place, so that every row has the same chance of being used.
        first = 2 * xp.arange(pairs) + (uniforms[-1] * rows).astype("int64")
        coins = uniforms[:-1] < 0.5
        return Split(self.order[(first + coins) % rows], self.order[(first + ~coins) % rows])
