"""One look at a column before the chains start, to choose its scale and the products in its linear start."""

from collections.abc import Sequence

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.models.ridge import AMPLE_ROWS

_MOST_ROWS = 10_000
_MOST_FACTORS = 12
_QUANTILES = 40


def survey(
    values: Array,
    barred: frozenset[int],
    terms: LinearTerms,
    observed: Array,
    scales: Sequence[Array],
    weight: float,
) -> tuple[LinearTerms, int]:
    """The terms for a column's linear start, and which of the `scales` to model.

    Each scale has a row of responses for each of the `observed` rows. Of two scales, the first is normal
    scores and the second the values themselves. `weight` is the size of a resample, for each row.
    """
    xp, step = namespace(values), len(observed) // _MOST_ROWS + 1
    rows, allowed = observed[step // 2 :: step], terms.allowed(barred)
    room = min(int(len(observed) * weight), len(rows)) // AMPLE_ROWS - len(allowed)
    if room < 0 or not len(allowed):
        return terms, 0
    block = xp.nan_to_num(values.take(rows, axis=0))
    scales = [scale[step // 2 :: step].astype("float64") for scale in scales]
    plain = terms.expand(block).take(xp.asarray(allowed), axis=1).astype("float64")
    residuals = [_residuals(plain, scale) for scale in scales]

    # A term that is seldom nonzero has too few rows to fit its products.
    strength = _product_strength(plain, residuals[0]) * to_host((plain != 0).sum(axis=0) >= 10 * AMPLE_ROWS)
    noise = 2 * np.log(len(allowed) ** 2 * scales[0].shape[1]) + 8
    count = min(_MOST_FACTORS, int((2 * room + 0.25) ** 0.5 - 0.5), np.count_nonzero(strength))
    if strength.max() > noise and count:
        terms = terms.with_products(np.sort(allowed[np.argsort(-strength, kind="stable")[:count]]))
        design = terms.expand(block).take(xp.asarray(terms.allowed(barred)), axis=1).astype("float64")
        residuals = [_residuals(design, scale) for scale in scales]
    if len(scales) == 1:
        return terms, 0
    scored, raw = (float((residual**2).sum()) ** 0.5 for residual in residuals)
    return terms, int(raw * _stretch(*scales) < scored)


def _residuals(design: Array, responses: Array) -> Array:
    xp = namespace(design)
    design, responses = design - design.mean(axis=0), responses - responses.mean(axis=0)
    gram = to_host(design.T @ design)
    slopes = np.linalg.solve(gram + np.diag(1e-7 * np.diag(gram) + 1e-30), to_host(design.T @ responses))
    return responses - design @ xp.asarray(slopes)


def _product_strength(terms: Array, residuals: Array) -> np.ndarray:
    """For each term, the largest squared z statistic with which one of its products explains a residual."""
    xp = namespace(terms)
    terms = terms - terms.mean(axis=0)
    squares, strength = terms**2, xp.zeros(terms.shape[1])
    for residual in residuals.T:
        score = (terms.T * residual) @ terms
        variance = (squares.T * residual**2) @ squares
        strength = xp.maximum(strength, (score**2 / (variance + 1e-30)).max(axis=1))
    return to_host(strength)


def _stretch(scores: Array, values: Array) -> float:
    """The geometric mean slope of scores in values: the Jacobian that makes two normal fits comparable.

    It is infinite where many values tie.
    """
    at = namespace(scores).asarray(np.linspace(0, len(scores) - 1, _QUANTILES + 2).astype(int)[1:-1])
    rise, run = (np.diff(to_host(scale[at, 0])) for scale in (scores, values))
    return float(np.exp(np.mean(np.log(rise / run)))) if run.all() and rise.all() else np.inf
