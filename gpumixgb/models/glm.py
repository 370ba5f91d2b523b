"""The likelihoods of logistic and Poisson regression."""

from dataclasses import dataclass

import numpy as np

from gpumixgb.device import Array, namespace
from gpumixgb.models.matrix import DesignMatrix
from gpumixgb.models.ridge import solve_normal_equations


@dataclass(frozen=True)
class Glm:
    """A logistic model, or else a Poisson one, of `y` on the whitened matrix `z`.

    The value, the gradient and the information are sums over rows, so those of several blocks add up.
    """

    logistic: bool
    z: DesignMatrix
    y: Array
    weights: Array
    offset: Array

    def start(self) -> np.ndarray:
        xp = namespace(self.y)
        link = 4 * self.y - 2 if self.logistic else xp.log(self.y + 0.5)
        sums = self.z.sums(link - self.offset)
        if not self.z.entries:
            return sums / len(self.y)
        return solve_normal_equations(self.z.gram(), sums, 0.0)  # Sparse columns are not orthogonal.

    def derivatives(self, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        value, residual, variance = self._rows(theta)
        return (
            float((self.weights * value).sum()),
            self.z.sums(self.weights * residual),
            self.z.gram(self.weights * variance),
        )

    def scores(self, theta: np.ndarray) -> DesignMatrix:
        return self.z.scaled(self.weights * self._rows(theta)[1])

    def _rows(self, theta: np.ndarray) -> tuple[Array, Array, Array]:
        """Compute each row's log-likelihood, residual and variance."""
        xp = namespace(self.y)
        eta = self.z.times(theta) + self.offset
        if not self.logistic:
            mean = xp.exp(eta)
            return self.y * eta - mean, self.y - mean, mean
        # Written in the odds of the less likely class, which neither overflow nor round to certainty.
        sign, odds = 2 * self.y - 1, xp.exp(-xp.abs(eta))
        margin, likelier = sign * eta, 1 / (1 + odds)
        residual = sign * likelier * xp.where(margin > 0, odds, 1.0)
        return xp.minimum(margin, 0.0) - xp.log1p(odds), residual, odds * likelier**2
