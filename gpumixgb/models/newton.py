"""Newton's method with step halving. For a generalised linear model it is IRLS."""

from typing import Protocol

import numpy as np

from gpumixgb.device import Array
from gpumixgb.errors import ModelError
from gpumixgb.models.whitening import Whitened

_ITERATIONS = 100
_HALVINGS = 40
_TOLERANCE = 1e-7  # On the step, which in whitened coordinates is the typical change of the linear predictor.
_FLAT = 1e-12  # Curvature below this share of the largest is rounding error.


class Likelihood(Protocol):
    """A concave log-likelihood of the whitened coefficients theta, which live on the host."""

    def start(self) -> np.ndarray:
        """A first guess."""

    def derivatives(self, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The value, the gradient and the information matrix."""

    def scores(self, theta: np.ndarray) -> Array:
        """Each row's share of the gradient, k x n."""


def maximise(
    likelihood: Likelihood, whitened: Whitened, start: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The maximum of the penalised likelihood, and the information there. A poor `start` is abandoned."""

    def penalised(theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        value, gradient, information = likelihood.derivatives(theta)
        pull = whitened.penalty @ theta
        usable = np.isfinite(value) and np.isfinite(information).all()
        return (
            value - theta @ pull / 2 if usable else -np.inf,
            gradient - pull,
            information + whitened.penalty,
        )

    theta = likelihood.start() if start is None else whitened.forth @ start
    value, gradient, information = penalised(theta)
    direction, steepest = np.ones(len(theta)), 0.0
    for _ in range(_ITERATIONS if np.isfinite(value) else 0):
        curvature, axes = np.linalg.eigh(information)
        steepest = max(steepest, curvature[-1])
        if curvature[0] <= _FLAT * steepest:
            flat = axes[:, curvature <= _FLAT * steepest]
            direction = flat @ (flat.T @ direction)
            break
        direction = axes @ (axes.T @ gradient / curvature)
        if np.abs(direction).max() < _TOLERANCE:
            return theta + direction, information
        for halving in range(_HALVINGS):
            trial = theta + direction / 2**halving
            reached = penalised(trial)
            if reached[0] >= value - 1e-10 * abs(value):
                break
        else:
            break
        theta, (value, gradient, information) = trial, reached
    if start is not None:
        return maximise(likelihood, whitened, None)
    raise ModelError(
        f"The model has no finite estimate for {whitened.terms_along(direction)}: the outcome is predicted "
        "perfectly in some rows (separation). Merge rare levels, check for outliers, or leave the term out."
    )
