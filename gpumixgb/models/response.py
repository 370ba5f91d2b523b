"""What a fitted model expects of each row's outcome, and how that moves with the coefficients."""

from dataclasses import dataclass

import numpy as np

from gpumixgb.device import Array, namespace, special, to_host
from gpumixgb.models.categorical import LEVELLED, level_probabilities
from gpumixgb.models.design import Design
from gpumixgb.models.expression import Values
from gpumixgb.models.matrix import DesignMatrix


@dataclass(frozen=True)
class Response:
    """The expected outcome of some rows: a mean, or the probability of each level. It is not for Cox."""

    design: Design
    x: DesignMatrix
    offset: Array | float

    @classmethod
    def of(cls, design: Design, values: Values) -> "Response":
        offset = design.offset(values)
        return cls(design, design.compact_matrix(values), 0.0 if offset is None else offset)

    def linear_predictor(self, beta: np.ndarray) -> Array:
        return self.x.times(beta) + self.offset

    def probabilities(self, beta: np.ndarray) -> Array:
        """Compute each level's probability in each row: levels x n."""
        return level_probabilities(self.design.family, self.linear_predictor, beta, len(self.design.levels))

    def total(self, beta: np.ndarray, weights: Array) -> tuple[np.ndarray, np.ndarray]:
        """Sum the weighted means, or each level's probabilities, with a row of derivatives for each sum."""
        family, x = self.design.family, self.x
        if family not in LEVELLED:
            mean, slope = inverse_link(family, self.linear_predictor(beta))
            return to_host((mean * weights).sum())[None], x.sums(slope * weights)[None]
        shares = self.probabilities(beta)
        weighted = shares * weights
        if family == "multinomial":
            direct = x.sums(weighted)
            gradient = np.stack([-x.sums(shares[1:] * row) for row in weighted])
            gradient[range(1, len(direct)), range(len(direct) - 1)] += direct[1:]
            return to_host(weighted.sum(axis=1)), gradient.reshape(len(direct), -1)
        sums = x.sums(_densities(shares) * weights)  # The first column of x is the intercept.
        cumulative = np.pad(np.c_[-sums[:, 1:], np.diag(sums[:, 0])], ((1, 1), (0, 0)))
        return to_host(weighted.sum(axis=1)), np.diff(cumulative, axis=0)

    def logit_gradient(self, shares: Array, level: int) -> DesignMatrix:
        """Differentiate the logit of one level's probability by the coefficients, in each row."""
        xp = namespace(shares)
        others = shares[:level].sum(axis=0) + shares[level + 1 :].sum(axis=0)
        if self.design.family == "multinomial":
            slopes = [1.0 + 0 * others if j == level else -shares[j] / others for j in range(1, len(shares))]
            return DesignMatrix.join([self.x.scaled(slope) for slope in slopes])
        step = -np.diff(np.eye(len(shares)), axis=1)[level]  # 1 at the upper threshold, -1 at the lower.
        by_threshold = _densities(shares) * xp.asarray(step)[:, None] / (shares[level] * others)
        by_slope = self.x.scaled(-by_threshold.sum(axis=0)).without_first()
        return DesignMatrix.join([by_slope, DesignMatrix(by_threshold.T)])


def inverse_link(family: str, eta: Array) -> tuple[Array, Array]:
    """Turn a linear predictor into the mean, and give the mean's derivative by it."""
    if family == "gaussian":
        return eta, namespace(eta).ones_like(eta)
    if family == "poisson":
        mean = namespace(eta).exp(eta)
        return mean, mean
    mean = special(eta).expit(eta)
    return mean, mean * (1 - mean)


def _densities(shares: Array) -> Array:
    """Compute an ordinal model's logistic density at each threshold, from its levels' probabilities."""
    xp = namespace(shares)
    return xp.cumsum(shares[:-1], axis=0) * xp.cumsum(shares[:0:-1], axis=0)[::-1]
