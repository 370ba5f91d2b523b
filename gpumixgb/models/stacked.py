"""Many small regressions at once. Each array has a regression for each place along its first axis."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.models.ridge import AMPLE_ROWS
from gpumixgb.models.softmax import softmax

_PRIOR_UPDATES, _SOFTMAX_STEPS = 5, 10
_LEAST_PENALTY, _MOST_PENALTY, _LEAST_CLASS_PENALTY = 1e-6, 1e6, 0.01
_LONGEST_STEP = 10.0
_TINY = 1e-20
# Curves are chosen on so many regressions and responses. The limit and the knots are in standard deviations.
_SAMPLED, _TESTED, _MOST_FACTORS, _MOST_CURVES = 48, 4, 16, 8
_FACTOR_LIMIT, _KNOTS = 3.0, (-0.8, 0.0, 0.8)


def standardise(lines: Array, used: Array) -> Array:
    """Give each line mean 0 and variance 1 over the `used` rows. A line that is constant there becomes 0."""
    count = namespace(lines).maximum(used.sum(axis=2, keepdims=True), 1)
    mean = lines @ used.swapaxes(1, 2) / count
    centred = lines - mean
    variance = centred**2 @ used.swapaxes(1, 2) / count
    centred *= (variance > 1e-13 * mean**2 + _TINY) / (variance + _TINY) ** 0.5
    return centred


@dataclass(frozen=True)
class StackedRidge:
    """Bayesian linear regressions with a Student's t prior on the slopes, after Tipping (2001).

    The prior's scale follows the evidence, so it shrinks weak terms and leaves the few strong ones alone.

    Attributes
    ----------
    terms, used
        Regressions by standardised terms by rows, and regressions by 1 by rows: 1 for the rows to fit, or 0.
    penalty, inverse
        Each term's penalty, and the inverse of the penalised sums of products.
    slopes, variance
        Regressions by responses by terms, and each response's residual variance.
    """

    terms: Array
    used: Array
    penalty: Array
    inverse: Array
    slopes: Array
    variance: Array

    @classmethod
    def fit(
        cls, terms: Array, used: Array, responses: Array, updates: int = _PRIOR_UPDATES
    ) -> "StackedRidge":
        """Fit standardised responses, which share their penalties. No `updates` gives least squares."""
        xp, weighted = namespace(terms), terms * used
        gram, cross = weighted @ terms.swapaxes(1, 2), responses @ weighted.swapaxes(1, 2)
        rows, squares = used.sum(axis=2, keepdims=True), responses**2 @ used.swapaxes(1, 2)
        varying = (gram.diagonal(0, 1, 2)[:, None] > 0).sum(axis=2, keepdims=True)
        identity, is_ample = xp.eye(terms.shape[1]), rows >= 2 * AMPLE_ROWS * varying
        penalty = common = xp.where(rows > 2 * varying + 2, _LEAST_PENALTY, varying + 1.0)
        count = xp.maximum((squares > 0).sum(axis=1, keepdims=True), 1)
        for update in range(updates + 1):
            inverse = xp.linalg.inv(gram + penalty * identity)
            slopes = cross @ inverse
            explained = (slopes * cross).sum(axis=2, keepdims=True)
            variance = xp.maximum(squares - explained, _TINY) / xp.maximum(rows - 1, 1)
            if update == updates:
                break
            # MacKay's updates: the share of each slope that the rows determine, over its squared size.
            determined = xp.maximum(1 - penalty * inverse.diagonal(0, 1, 2)[:, None], 0)
            sizes = (slopes**2 / variance).sum(axis=1, keepdims=True) / count
            spread = (sizes * penalty / common).sum(axis=2, keepdims=True) + _TINY
            common = xp.clip(determined.sum(axis=2, keepdims=True) / spread, _LEAST_PENALTY, _MOST_PENALTY)
            penalty = xp.where(is_ample, 0, (determined + 1) / (sizes + 1 / common)) + _LEAST_PENALTY
        return cls(terms, used, penalty, inverse, slopes, variance)

    def draw(self, generator: Any) -> tuple[Array, Array]:
        """Draw from the posterior: every row's prediction, and the residual standard deviation."""
        xp, rows = namespace(self.terms), self.used.sum(axis=2, keepdims=True)
        freedom = xp.maximum(rows - 1, 3)
        sigma = (self.variance * freedom / generator.chisquare(freedom)) ** 0.5
        # Noise in the rows and in the prior's centre moves the fit just as its posterior varies.
        noise = generator.standard_normal(self.used.shape) * self.used
        score = noise @ self.terms.swapaxes(1, 2)
        score += generator.standard_normal(score.shape) * self.penalty**0.5
        intercept = noise.sum(axis=2, keepdims=True) / xp.maximum(rows, 1)
        return (self.slopes + sigma * (score @ self.inverse)) @ self.terms + sigma * intercept, sigma


def draw_class_probabilities(terms: Array, used: Array, truth: Array, generator: Any) -> Array:
    """Fit multinomial models under Rubin's (1981) Bayesian bootstrap, and predict every row.

    `truth` has a line of indicators for each class. A class that no used row has gets probability 0.
    A linear fit to the indicators gives the penalties, and guides the conjugate gradient steps.
    """
    xp = namespace(terms)
    rows = xp.maximum(used.sum(axis=2, keepdims=True), 1)
    guide = StackedRidge.fit(terms, used, standardise(truth, used))
    weights = generator.standard_exponential(used.shape) * used
    weights *= rows / (weights.sum(axis=2, keepdims=True) + _TINY)
    shares = (truth * weights).sum(axis=2, keepdims=True) / rows
    curvature = xp.maximum(shares * (1 - shares), 1 / rows)
    # The guide's prior, on the scale of log odds. Half of its weight leaves less bias, and no more errors.
    scale = curvature * guide.variance / xp.maximum(2 - 2 * (shares**2).sum(axis=1, keepdims=True), 1)
    penalty = guide.penalty * scale + _LEAST_CLASS_PENALTY
    # A random centre for the prior lets a slope vary where the rows say little about it.
    prior_pull = generator.standard_normal(penalty.shape) * (guide.penalty * scale) ** 0.5
    inverse = xp.linalg.inv(
        (terms * weights) @ terms.swapaxes(1, 2) + (guide.penalty + 0.1) * xp.eye(terms.shape[1])
    )

    def dot(first: Array, second: Array) -> Array:
        return (first * second).sum(axis=(1, 2), keepdims=True)

    margins, slopes, before = xp.log(shares + 1e-300) + 0 * used, xp.zeros_like(penalty), None
    for _ in range(_SOFTMAX_STEPS):
        probabilities = softmax(margins.swapaxes(0, 1)).swapaxes(0, 1)
        errors = (truth - probabilities) * weights
        pull = errors @ terms.swapaxes(1, 2) - penalty * slopes + prior_pull
        gradient = xp.concatenate([errors.sum(axis=2, keepdims=True), pull], axis=2)
        direction = xp.concatenate([gradient[..., :1] / rows, pull @ inverse], axis=2) / curvature
        length = dot(direction, gradient) + _TINY
        if before is not None:  # The rule of Polak and Ribière.
            direction += xp.maximum(length - dot(direction, before[0]), 0) / before[1] * before[2]
        before, change = (gradient, length, direction), direction[..., 1:] @ terms + direction[..., :1]
        centred = change - (probabilities * change).sum(axis=1, keepdims=True)
        bend = dot(probabilities * weights, centred**2) + dot(penalty, direction[..., 1:] ** 2)
        rise, longest = dot(gradient, direction), abs(change * used).max(axis=(1, 2), keepdims=True)
        step = rise / xp.maximum(bend, abs(rise) * longest / _LONGEST_STEP + _TINY)
        slopes, margins = slopes + step * direction[..., 1:], margins + step * change
    return softmax(xp.where(shares > 0, margins, -1e300).swapaxes(0, 1))


def curved_terms(terms: Array, curves: np.ndarray) -> Array:
    """Compute, for each (first, second, knot), the product of two terms, or else the first past its knot."""
    xp = namespace(terms)
    first, second = (terms[:, xp.asarray(curves[:, place].astype("int64"))] for place in (0, 1))
    knots = xp.asarray(curves[:, 2:])
    products = first.clip(-_FACTOR_LIMIT, _FACTOR_LIMIT) * second.clip(-_FACTOR_LIMIT, _FACTOR_LIMIT)
    return xp.where(xp.isnan(knots), products, xp.maximum(first - knots, 0))


def select_curves(terms: Array, used: Array, responses: Array) -> np.ndarray:
    """Choose, by forward selection, the products and linear splines that help the regressions on average.

    One small regression cannot tell these from noise, but a sample of many can, whatever their signs in each.
    """
    sample = slice(None, None, -(-len(terms) // _SAMPLED))
    xp, terms, used, responses = namespace(terms), terms[sample], used[sample], responses[sample, :_TESTED]
    strength = to_host((((responses * used) @ terms.swapaxes(1, 2)) ** 2).sum(axis=(0, 1)))
    factors = np.argsort(-strength, kind="stable")[:_MOST_FACTORS].tolist()
    products = [(*pair, np.nan) for pair in combinations_with_replacement(factors, 2)]
    curves = np.array(products + [(factor, factor, knot) for factor in factors for knot in _KNOTS])
    lines = xp.concatenate([responses, standardise(curved_terms(terms, curves), used)], axis=1)
    lines = (lines - StackedRidge.fit(terms, used, lines, updates=0).slopes @ terms) * used
    freedom = (
        used.sum(axis=2, keepdims=True) - 1 - terms.any(axis=2, keepdims=True).sum(axis=1, keepdims=True)
    )
    # A useless term has a mean squared z of 1, and one of 2 pays for the noise that it brings.
    least = max(2, 1 + (2 / len(terms)) ** 0.5 * ((2 * np.log(len(curves))) ** 0.5 + 1))
    chosen: list[int] = []
    for count in range(_MOST_CURVES):
        unit = lines / ((lines**2).sum(axis=2, keepdims=True) + 1e-4) ** 0.5
        residuals, candidates = unit[:, : -len(curves)], unit[:, -len(curves) :]
        squares = (residuals @ candidates.swapaxes(1, 2)) ** 2 * xp.maximum(freedom - count, 0)
        statistics = to_host(squares.mean(axis=0).max(axis=0))
        if statistics.max() < least:
            break
        chosen.append(int(statistics.argmax()))
        line = candidates[:, chosen[-1], None]
        lines -= (lines @ line.swapaxes(1, 2)) * line
    return curves[chosen]
