"""Strata of rows that are about as likely to be missing, within which the default method matches."""

from dataclasses import dataclass

import numpy as np

from gpumixgb.device import Array, namespace
from gpumixgb.methods.model import LinearFit

# With fewer donors than the first number there is one stratum. Most strata hold at least the second number.
FEWEST_DONORS, _STRATUM = 150, 100
# The rows likeliest to be missing have few donors, and far apart. Strata there start small and grow.
_TOP_STRATUM, _GROWTH = 5, 1.5


@dataclass(frozen=True)
class PropensityStrata:
    """Stratum s has the rows whose `score` is above edges[s - 1]. Predictions are cut off at ±`limit`."""

    score: LinearFit
    edges: Array
    limit: float

    @classmethod
    def of(cls, score: LinearFit, donor_scores: Array, limit: float) -> "PropensityStrata":
        """Cut the donors' scores so that tied ones share a stratum, and every stratum has a few."""
        xp, count = namespace(donor_scores), len(donor_scores)
        scores, largest = xp.sort(donor_scores), max(_STRATUM, int(2 * count**0.5))
        cuts, left, size = [], count, _TOP_STRATUM
        while left > 1.5 * size:
            left -= size
            cuts.append(left - 1)
            size = min(int(size * _GROWTH) + 1, largest)
        edges = scores[xp.asarray(cuts[::-1])]
        ends = xp.searchsorted(scores, edges, side="right")
        usable = (xp.diff(ends, prepend=0) >= _TOP_STRATUM) & (count - ends >= _TOP_STRATUM)
        return cls(score, xp.sort(xp.where(usable, edges, np.float32("inf"))), limit)

    def keys(self, predictions: Array, values: Array, rows: Array, scores: Array | None = None) -> Array:
        """Make keys that lie nearer to all in their own stratum than to any in another."""
        xp = namespace(predictions)
        strata = xp.searchsorted(self.edges, self.score.predict(values, rows) if scores is None else scores)
        return xp.clip(predictions, -self.limit, self.limit) + 5 * self.limit * strata
