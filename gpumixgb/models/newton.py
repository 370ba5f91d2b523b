"""Newton's method with step halving. For a generalised linear model it is IRLS."""

from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from gpumixgb.errors import ModelError
from gpumixgb.models.matrix import DesignMatrix
from gpumixgb.models.whitening import Coordinates, first_dependent

_ITERATIONS = 100
_HALVINGS = 40
_TOLERANCE = 1e-7  # On the step, which in whitened coordinates is the typical change of the linear predictor.
_FLAT = 1e-12  # Curvature below this share of the largest is rounding error.


class Likelihood(Protocol):
    """A concave log-likelihood of the whitened coefficients theta, which live on the host."""

    def start(self) -> np.ndarray:
        """Make a first guess."""

    def derivatives(self, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Compute the value, the gradient and the information matrix."""

    def scores(self, theta: np.ndarray) -> DesignMatrix:
        """Compute each row's share of the gradient."""


def maximise(
    likelihood: Likelihood, coordinates: Coordinates, start: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Find the penalised likelihood's maximum, and the information there. A poor `start` is abandoned."""

    def penalised(theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        value, gradient, information = likelihood.derivatives(theta)
        pull = coordinates.penalty @ theta
        usable = np.isfinite(value) and np.isfinite(information).all()
        return (
            value - theta @ pull / 2 if usable else -np.inf,
            gradient - pull,
            information + coordinates.penalty,
        )

    theta = likelihood.start() if start is None else coordinates.forth @ start
    value, gradient, information = penalised(theta)
    direction, steepest = np.ones(len(theta)), 0.0
    for _ in range(_ITERATIONS if np.isfinite(value) else 0):
        steepest = max(steepest, information.diagonal().max())
        if first_dependent(information, _FLAT * steepest) is not None:
            curvature, axes = np.linalg.eigh(information)
            flat = axes[:, curvature <= max(_FLAT * steepest, curvature[0])]
            direction = flat @ (flat.T @ direction)
            break
        direction = lapack.dposv(information, gradient)[1]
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
        return maximise(likelihood, coordinates, None)
    raise ModelError(
        f"The model has no finite estimate for {coordinates.terms_along(direction)}: the outcome is "
        "predicted perfectly in some rows (separation). Merge rare levels, check for outliers, or leave the "
        "term out."
    )
