"""The likelihoods of logistic and Poisson regression."""

from dataclasses import dataclass

import numpy as np

from gpumixgb.device import Array, namespace, to_host


@dataclass(frozen=True)
class Glm:
    """A logistic model, or else a Poisson one, of `y` on the whitened k x n matrix `z`."""

    logistic: bool
    z: Array
    y: Array
    weights: Array
    offset: Array

    def start(self) -> np.ndarray:
        xp = namespace(self.z)
        link = 4 * self.y - 2 if self.logistic else xp.log(self.y + 0.5)
        return to_host(self.z @ (link - self.offset)) / len(self.y)

    def derivatives(self, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        value, residual, variance = self._rows(theta)
        return (
            float((self.weights * value).sum()),
            to_host(self.z @ (self.weights * residual)),
            to_host((self.z * (self.weights * variance)) @ self.z.T),
        )

    def scores(self, theta: np.ndarray) -> Array:
        return self.z * (self.weights * self._rows(theta)[1])

    def _rows(self, theta: np.ndarray) -> tuple[Array, Array, Array]:
        """Each row's log-likelihood, residual and variance."""
        xp = namespace(self.z)
        eta = xp.asarray(theta) @ self.z + self.offset
        if not self.logistic:
            mean = xp.exp(eta)
            return self.y * eta - mean, self.y - mean, mean
        # Written in the odds of the less likely class, which neither overflow nor round to certainty.
        sign, odds = 2 * self.y - 1, xp.exp(-xp.abs(eta))
        margin, likelier = sign * eta, 1 / (1 + odds)
        residual = sign * likelier * xp.where(margin > 0, odds, 1.0)
        return xp.minimum(margin, 0.0) - xp.log1p(odds), residual, odds * likelier**2
