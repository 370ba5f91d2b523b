"""Bands of rows that are about as likely to be missing, within which the default method matches."""

import numpy as np

from gpumixgb.device import Array, namespace, row_chunks, to_host
from gpumixgb.methods.learner import Model
from gpumixgb.methods.target import Target

_FEWEST_DONORS = 100


def bands(values: Array, target: Target, model: Model, donors: Array) -> tuple[Array, Array] | None:
    """A band number for each donor row and for each recipient, or None where one band will do.

    The score is Fisher's discriminant between the missing and the observed rows.
    """
    xp, terms, moments = namespace(values), model.terms, model.moments
    count = min(len(donors) // _FEWEST_DONORS, int(len(donors) ** 0.5 / 2))
    if count < 2 or moments is None or not len(moments.used):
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
    score = Model(terms, xp.asarray(start.astype("float32")), None, 0)
    given, wanted = score.margin(values, donors), score.margin(values, missing)
    edges = _edges(xp.sort(given), count)
    return xp.searchsorted(edges, given), xp.searchsorted(edges, wanted)


def _edges(scores: Array, count: int) -> Array:
    """Upper ends of all bands but the last. Tied scores share a band, and no band is left with few donors."""
    xp = namespace(scores)
    size = len(scores) // count
    edges = scores[size - 1 :: size][: count - 1]
    ends = xp.searchsorted(scores, edges, side="right")
    filled = xp.diff(xp.concatenate([xp.zeros(1, ends.dtype), ends])) >= size // 2
    return edges[filled & (len(scores) - ends >= size // 2)]
