"""Penalised multinomial regression. SciPy steers on the host; the rows stay on their device."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import minimize

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.models.ridge import Ridge

# A normal prior with this precision on each standardised slope keeps separated classes finite.
_LEAST_PENALTY = 0.1
_STEPS = 30


def softmax(margins: Array) -> Array:
    """Probabilities from margins, with classes along the first axis."""
    xp = namespace(margins)
    odds = xp.exp(margins - margins.max(axis=0))
    return odds / odds.sum(axis=0)


def fit_softmax(
    design: Array, classes: Array, weights: Array, totals: np.ndarray, guide: Ridge
) -> np.ndarray:
    """Coefficients of [1, design], a column for each class.

    `totals` is each class's weight. `guide` is the least-squares fit to the class indicators, which gives the
    columns to use and the penalty.
    """
    xp, moments, total = namespace(design), guide.moments, totals.sum()
    shares = np.maximum(totals / total, 1e-3 / total)
    curvature = np.maximum(shares * (1 - shares), 1 / total)
    penalty = np.maximum(guide.penalty * curvature, _LEAST_PENALTY / total)
    # The search runs in coordinates where the Hessian at the start is near the identity.
    size = len(moments.used)
    root = np.linalg.cholesky(moments.correlation + (guide.penalty + 1 / total) * np.eye(size))
    whiten = solve_triangular(root, np.eye(size), lower=True, check_finite=False).T
    truth = (classes == xp.arange(len(totals))[:, None]).astype("float32")
    fractions = (weights / float(total)).astype("float32")

    def unpack(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        steps = point.reshape(size + 1, -1) / np.sqrt(curvature)
        slopes = whiten @ steps[1:]
        return moments.coefficients(np.log(shares) + steps[0], slopes, design.shape[1]), slopes

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        raw, slopes = unpack(point)
        weights = xp.asarray(np.ascontiguousarray(raw.T, dtype="float32"))
        chances = softmax(weights[:, 1:] @ design.T + weights[:, :1])
        loss = -(xp.log((chances * truth).sum(axis=0) + 1e-30) * fractions).sum(dtype="float64")
        errors = (chances - truth) * fractions
        sums = to_host(xp.concatenate([loss[None], errors.sum(axis=1), (errors @ design).T.ravel()]))
        by_column = sums[1:].reshape(-1, len(totals))
        standard = (by_column[moments.used + 1] - np.outer(moments.mean, by_column[0])) / moments.sd[:, None]
        gradient = np.vstack([by_column[0], whiten.T @ (standard + penalty * slopes)]) / np.sqrt(curvature)
        return sums[0] + 0.5 * np.sum(penalty * slopes**2), gradient.ravel()

    # A coordinate's standard error is about 1 / sqrt(total).
    options = {"maxiter": _STEPS, "maxfun": 2 * _STEPS, "gtol": 0.05 / np.sqrt(total), "ftol": 1e-7}
    start = np.zeros((size + 1) * len(totals))
    return unpack(minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x)[0]
