"""Bands of rows that are about as likely to be missing, within which the default method matches."""

from dataclasses import dataclass

import numpy as np

from gpumixgb.device import Array, namespace, row_chunks, to_host
from gpumixgb.methods.learner import Learner, LinearFit, Model
from gpumixgb.methods.target import Target
from gpumixgb.models.ridge import Moments

# With fewer donors than the first number there is one band. Most bands hold at least the second number.
_FEWEST_DONORS, _BAND = 150, 100
# The rows likeliest to be missing have few donors, and far apart. Bands there start small and grow.
_TOP_BAND, _GROWTH = 5, 1.5


@dataclass(frozen=True)
class Bands:
    """Band b has the rows whose `score` is above edges[b - 1]. No donor's prediction is beyond ±`reach`."""

    score: Model
    edges: Array
    reach: float

    def keys(self, predictions: Array, scores: Array) -> Array:
        """Keys that lie nearer to all in their own band than to any in another."""
        xp = namespace(predictions)
        return xp.clip(predictions, -self.reach, self.reach) + 5 * self.reach * xp.searchsorted(
            self.edges, scores
        )


def bands(
    values: Array, target: Target, learner: Learner, moments: Moments | None, donors: Array, given: Array
) -> tuple[Bands | None, Array]:
    """The bands, or None where one will do, and the keys of the donor rows whose predictions are `given`.

    The score is Fisher's discriminant between the missing and the observed rows.
    """
    xp, terms = namespace(values), learner.terms
    if len(donors) < _FEWEST_DONORS or not len(target.missing) or moments is None or not len(moments.used):
        return None, given
    missing, size = target.missing, len(moments.used)
    total = sum(
        terms.expand(values.take(missing[chunk], axis=0)).sum(axis=0, dtype="float64")
        for chunk in row_chunks(values, len(missing), terms.width)
    )
    shift = (to_host(total)[moments.used] / len(missing) - moments.mean) / moments.sd
    # The moments come from a resample of the observed rows, which doubles their variance.
    noise = 1 / len(missing) + 2 / len(target.observed)
    direction = np.linalg.solve(moments.correlation + size * noise * np.eye(size), shift)
    if shift @ direction / noise < size + 2 * (2 * size) ** 0.5:
        return None, given
    start = moments.coefficients(np.zeros(1), direction[:, None], terms.width)[:, 0]
    score = Model(LinearFit(terms, xp.asarray(start.astype(learner.precision))))
    scores = score.margin(values, donors)
    found = Bands(score, _edges(xp.sort(scores)), float(xp.abs(given).max()) + 1)
    return found, found.keys(given, scores)


def _edges(scores: Array) -> Array:
    """Upper ends of all bands but the last. Tied scores share a band, and every band has a few donors."""
    xp, full = namespace(scores), max(_BAND, int(2 * len(scores) ** 0.5))
    cuts, left, size = [], len(scores), _TOP_BAND
    while left > 1.5 * size:
        left -= size
        cuts.append(left - 1)
        size = min(int(size * _GROWTH) + 1, full)
    edges = scores[xp.asarray(cuts[::-1])]
    ends = xp.searchsorted(scores, edges, side="right")
    filled = xp.diff(xp.concatenate([xp.zeros(1, ends.dtype), ends])) >= _TOP_BAND
    return edges[filled & (len(scores) - ends >= _TOP_BAND)]
