"""Bands of rows that are about as likely to be missing, within which the default method matches."""

import numpy as np

from gpumixgb.device import Array, namespace, row_chunks, to_host
from gpumixgb.methods.learner import LinearFit, Model
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.target import Target
from gpumixgb.models.ridge import Moments

# With fewer donors than the first number there is one band. Most bands hold at least the second number.
_FEWEST_DONORS, _BAND = 150, 100
# The rows likeliest to be missing have few donors, and far apart. Bands there start small and grow.
_TOP_BAND, _GROWTH = 5, 1.5


def bands(
    values: Array, target: Target, terms: LinearTerms, moments: Moments | None, donors: Array
) -> tuple[Array, Array] | None:
    """A band number for each donor row and for each recipient, or None where one band will do.

    The score is Fisher's discriminant between the missing and the observed rows.
    """
    xp = namespace(values)
    if len(donors) < _FEWEST_DONORS or moments is None or not len(moments.used):
        return None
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
        return None
    start = moments.coefficients(np.zeros(1), direction[:, None], terms.width)[:, 0]
    score = Model(LinearFit(terms, xp.asarray(start.astype("float32"))))
    given, wanted = score.margin(values, donors), score.margin(values, missing)
    edges = _edges(xp.sort(given))
    return xp.searchsorted(edges, given), xp.searchsorted(edges, wanted)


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
