"""Models of an outcome with several levels: proportional odds, and multinomial logits.

An ordinal model says that logit P(y <= j) = threshold j - x @ slopes. Its coefficients are the slopes and
then the thresholds. A multinomial model has all terms once for each level after the first.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement, pairwise
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from gpumixgb.device import Array, namespace, special, to_host
from gpumixgb.models.matrix import DesignMatrix
from gpumixgb.models.ridge import solve_normal_equations
from gpumixgb.models.whitening import Coordinates

LEVELLED = ("ordinal", "multinomial")


def coefficient_names(family: str, terms: Sequence[str], levels: Sequence[Any]) -> list[str]:
    """Name a model's coefficients, given the columns of its matrix and the outcome's levels."""
    if family == "ordinal":
        return [*terms[1:], *(f"{lower}|{upper}" for lower, upper in pairwise(levels))]
    if family == "multinomial":
        return [f"{level}:{term}" for level in levels[1:] for term in terms]
    return list(terms)


def extend_coordinates(family: str, columns: Coordinates, levels: Sequence[Any]) -> Coordinates:
    """Extend the coordinates of a matrix's columns to all of a model's coefficients."""
    names, k, others = coefficient_names(family, columns.terms, levels), len(columns.terms), len(levels) - 1
    if family == "multinomial":
        matrices = (np.kron(np.eye(others), each) for each in (columns.back, columns.forth, columns.penalty))
        back, forth, penalty = matrices
        return Coordinates(names, back, forth, penalty, lambda: np.tile(columns.spread(), others))
    # The fit keeps the matrix's intercept, holds the first threshold at 0, and adds the other thresholds.
    shift, added = np.eye(len(names)), np.eye(others - 1)
    shift[k:, 0], shift[0, 0] = -1.0, -1.0  # This matrix is its own inverse.
    order = np.r_[1:k, 0, k : len(names)]
    return replace(
        columns,
        terms=names,
        back=(shift @ block_diag(columns.back, added))[order],
        forth=(block_diag(columns.forth, added) @ shift)[:, order],
        penalty=block_diag(columns.penalty, 0 * added),
        spread=lambda: np.r_[columns.spread()[1:], np.zeros(others)],
    )


def level_probabilities(
    family: str, linear_predictor: Callable[[np.ndarray], Array], coefficients: np.ndarray, count: int
) -> Array:
    """Compute the probabilities of `count` levels, along a new first axis.

    `linear_predictor` multiplies the matrix by one coefficient for each of its columns, and adds any offset.
    """
    if family == "multinomial":
        etas = [linear_predictor(row) for row in coefficients.reshape(count - 1, -1)]
        return _against_reference(namespace(etas[0]).stack(etas))
    slopes, thresholds = np.split(coefficients, [1 - count])
    eta = linear_predictor(np.r_[0.0, slopes])
    expit, edges = special(eta).expit, [-np.inf, *np.sort(thresholds).tolist(), np.inf]
    shares = [expit(high - eta) * expit(eta - low) * -np.expm1(low - high) for low, high in pairwise(edges)]
    return namespace(eta).stack(shares)


def _against_reference(eta: Array) -> Array:
    """Turn the log odds of each later level against the first into the probabilities of all levels."""
    xp = namespace(eta)
    odds = xp.concatenate([xp.zeros_like(eta[:1]), eta])
    odds -= odds.max(axis=0)
    xp.exp(odds, out=odds)
    odds /= odds.sum(axis=0)
    return odds


class _Levels:
    """`y` holds positions among `count` levels, and `z` is the whitened matrix."""

    def __init__(self, z: DesignMatrix, y: Array, count: int, weights: Array, offset: Array) -> None:
        self._xp = xp = namespace(y)
        self._z, self._y, self._weights, self._offset = z, y.astype("int64"), weights, offset
        self._indicators = y == xp.arange(count)[:, None]
        self._totals = to_host((self._indicators * weights).sum(axis=1))


class Multinomial(_Levels):
    """The likelihood of multinomial logits against the first level."""

    def start(self) -> np.ndarray:
        return np.zeros((len(self._totals) - 1) * self._z.shape[1])

    def derivatives(self, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        xp, (shares, residuals) = self._xp, self._rows(theta)
        others, k = len(residuals), self._z.shape[1]
        information = np.empty((others, k, others, k))
        for a, b in combinations_with_replacement(range(others), 2):
            covariance = self._weights * shares[a + 1] * ((a == b) - shares[b + 1])
            information[a, :, b] = information[b, :, a] = self._z.gram(covariance)
        value = float((self._weights * xp.log(shares[self._y, xp.arange(len(self._y))])).sum())
        return value, self._z.sums(residuals).ravel(), information.reshape(len(theta), -1)

    def scores(self, theta: np.ndarray) -> DesignMatrix:
        return DesignMatrix.join([self._z.scaled(residual) for residual in self._rows(theta)[1]])

    def _rows(self, theta: np.ndarray) -> tuple[Array, Array]:
        """Compute each row's probabilities, and its weighted residual for each level after the first."""
        shares = _against_reference(self._z.times(theta.reshape(-1, self._z.shape[1])))
        return shares, (self._indicators[1:] - shares[1:]) * self._weights


class Ordinal(_Levels):
    """The likelihood of proportional odds. Theta has the matrix's columns, then the later thresholds.

    With F the logistic function, a row between the thresholds `low` and `high` has the probability
    F(high - eta) F(eta - low) (1 - exp(low - high)), whose logarithm is a sum of three simple parts.
    """

    def start(self) -> np.ndarray:
        below = self._totals.cumsum()[:-1]
        logits = np.log(below / (self._totals.sum() - below))
        level = self._xp.full(len(self._y), -logits[0]) - self._offset
        slopes = solve_normal_equations(self._z.gram(self._weights), self._z.sums(level * self._weights), 0.0)
        return np.r_[slopes, logits[1:] - logits[0]]

    def derivatives(self, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        xp, z, weights, totals = self._xp, self._z, self._weights, self._totals
        under, over, widths = self._rows(theta)
        pull = 1 / np.expm1(widths)
        value = float((weights * xp.log(under * over)).sum()) + totals @ np.log(-np.expm1(-widths))
        above, below = weights * (1 - under), weights * (1 - over)
        by_threshold = to_host(self._per_threshold(above, -below).sum(axis=1)) - np.diff(totals * pull)[1:]
        densities = self._per_threshold(above * under, below * over)
        mixed, steps = -z.sums(densities), np.diff(np.eye(len(totals)), axis=0)[1:]
        corner = np.diag(to_host(densities.sum(axis=1))) + (steps * totals * pull * (1 + pull)) @ steps.T
        information = np.block([[z.gram(above * under + below * over), mixed.T], [mixed, corner]])
        return value, np.r_[z.sums(below - above), by_threshold], information

    def scores(self, theta: np.ndarray) -> DesignMatrix:
        (under, over, widths), weights = self._rows(theta), self._weights
        pull = self._xp.asarray(1 / np.expm1(widths))[self._y]
        by_threshold = self._per_threshold(weights * (1 - under + pull), weights * (over - 1 - pull))
        return DesignMatrix.join([self._z.scaled(weights * (under - over)), DesignMatrix(by_threshold.T)])

    def _rows(self, theta: np.ndarray) -> tuple[Array, Array, np.ndarray]:
        """Compute each row's F(high - eta) and F(eta - low), and each level's high - low."""
        slopes, thresholds = np.split(theta, [self._z.shape[1]])
        eta, edges = self._z.times(slopes) + self._offset, np.r_[-np.inf, 0.0, thresholds, np.inf]
        low, high = (self._xp.asarray(side)[self._y] for side in (edges[:-1], edges[1:]))
        return 1 / (1 + self._xp.exp(eta - high)), 1 / (1 + self._xp.exp(low - eta)), np.diff(edges)

    def _per_threshold(self, as_high: Array, as_low: Array) -> Array:
        """Place each row's two values at its two thresholds, leaving out the first threshold."""
        return self._indicators[1:-1] * as_high + self._indicators[2:] * as_low
