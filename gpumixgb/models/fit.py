"""Linear, logistic, Poisson and Cox fits to arrays on a device. Only model-sized values reach the host."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.errors import ModelError
from gpumixgb.models.cox import Cox
from gpumixgb.models.glm import Glm
from gpumixgb.models.newton import Likelihood, maximise
from gpumixgb.models.sums import group_sums
from gpumixgb.models.whitening import Whitened


@dataclass(frozen=True)
class Fit:
    """One fitted model, on the host.

    `root @ root.T` is the covariance, so `coef + root @ normal` is a draw even where the covariance is too
    badly scaled to factorise. Unless the model is linear, the residual variance is 1 and R² (plain and
    adjusted) is None.
    """

    coef: np.ndarray
    root: np.ndarray
    dfcom: int
    rows: int
    residual_variance: float = 1.0
    r_squared: tuple[float, float] | None = None

    @property
    def covariance(self) -> np.ndarray:
        return self.root @ self.root.T


@np.errstate(all="ignore")
def fit_model(
    family: str,
    x: Array,
    outcome: Sequence[Array],
    *,
    weights: Array = None,
    offset: Array = None,
    cluster: Array = None,
    start: np.ndarray | None = None,
    ridge: float = 0.0,
    terms: Sequence[str] | None = None,
) -> Fit:
    """Fit a "gaussian", "binomial", "poisson" or "cox" model to the n x k float64 matrix `x`.

    Parameters
    ----------
    outcome
        `(y,)`, or `(time, event)` for a Cox model, whose matrix has no intercept.
    weights
        They multiply each row's log-likelihood. Rows of weight 0 do not count.
    cluster
        A number for each row's cluster, which makes the covariance a sandwich estimate.
    start
        Coefficients to start from.
    ridge
        The precision of a normal prior on each standardised coefficient but the intercept. With it, collinear
        terms, separation and too few rows are no error.
    terms
        The columns' names, for messages.
    """
    xp = namespace(x)
    weights = xp.ones(len(x)) if weights is None else weights
    offset = xp.zeros(len(x)) if offset is None else offset
    if not bool((weights > 0).all()):
        keep = xp.flatnonzero(weights > 0)
        x, weights, offset, outcome = x[keep], weights[keep], offset[keep], [part[keep] for part in outcome]
        cluster = None if cluster is None else cluster[keep]
    n, k = x.shape
    dfcom = _check_outcome(family, outcome, robust=cluster is not None) - k
    if dfcom < 1 and not (ridge and n):
        unit = "event" if family == "cox" else "row"
        raise ModelError(
            f"The model has {k} coefficient(s) and only {dfcom + k} {unit}(s). Use fewer terms or more rows."
        )
    if family == "cox":
        x = x - x[0]  # Unlike the mean, this leaves exact zeros in a constant column.
        x -= x.mean(axis=0)
    whitened = Whitened(x, terms or [f"column {j}" for j in range(k)], ridge)
    z, dfcom = whitened.z, max(dfcom, 1)

    if family == "gaussian":
        theta, information, residual = _least_squares(whitened, outcome[0] - offset, weights)
        squares = float((weights * residual**2).sum()) + theta @ whitened.penalty @ theta
        r_squared = _r_squared(z, outcome[0] - offset, weights, information, squares, dfcom)
        variance = squares / dfcom
    else:
        likelihood: Likelihood = (
            Cox(z, outcome[0], outcome[1], weights, offset)
            if family == "cox"
            else Glm(family == "binomial", z, outcome[0], weights, offset)
        )
        theta, information = maximise(likelihood, whitened, start)
        variance, r_squared = 1.0, None
    root = whitened.back @ np.linalg.inv(np.linalg.cholesky(information)).T * math.sqrt(variance)
    fit = Fit(whitened.back @ theta, root, dfcom, n, variance, r_squared)
    if cluster is None:
        return fit
    scores = z * (weights * residual) if family == "gaussian" else likelihood.scores(theta)
    bread = whitened.back @ np.linalg.inv(information)
    return _sandwich(fit, bread, group_sums(scores, cluster), 1.0 if family == "cox" else (n - 1) / dfcom)


def _check_outcome(family: str, outcome: Sequence[Array], robust: bool) -> int:
    """Refuse values that the family cannot have. Returns the size of the sample: rows, or events for Cox."""
    y = outcome[-1]
    xp = namespace(y)

    def refuse(wrong: Array, values: Array, rule: str) -> None:
        if count := int(wrong.sum()):
            raise ModelError(f"{rule}, but {count:,} row(s) have values such as {float(values[wrong][0]):g}.")

    for part in outcome:
        refuse(~xp.isfinite(part), part, "The outcome must be finite")
    if family == "gaussian" or not len(y):
        return len(y)
    if family == "poisson":
        refuse(y < 0, y, "A Poisson outcome must not be negative")
        if not robust:
            refuse(y != xp.floor(y), y, "Without cluster=, a Poisson outcome must be a whole number")
    else:
        refuse((y != 0) & (y != 1), y, "An event must be 0 or 1, or a comparison like I(status == 2)")
    events = int((y > 0).sum())
    if not events or (family == "binomial" and events == len(y)):
        raise ModelError(
            f"The outcome has {'only' if events else 'no'} events in these rows. Check its coding."
        )
    if family != "cox":
        return len(y)
    refuse(outcome[0] < 0, outcome[0], "A survival time must not be negative")
    return events


def _least_squares(whitened: Whitened, y: Array, weights: Array) -> tuple[np.ndarray, np.ndarray, Array]:
    """Theta, the information at unit variance, and the residuals."""
    xp, z = namespace(y), whitened.z
    weighted = z * weights
    information = to_host(weighted @ z.T) + whitened.penalty
    theta, residual = np.zeros(len(z)), y
    for _ in range(2):  # The second pass mends the rounding of the first, for an outcome far from zero.
        theta = theta + np.linalg.solve(information, to_host(weighted @ residual) - whitened.penalty @ theta)
        residual = y - xp.asarray(theta) @ z
    if not float(xp.abs(residual).max()) > 1e-14 * float(xp.abs(y).max()):
        raise ModelError(
            "The outcome is constant or an exact function of the terms, so there is no error to estimate. "
            "Leave out any term that is computed from it."
        )
    return theta, information, residual


def _r_squared(
    z: Array, y: Array, weights: Array, information: np.ndarray, squares: float, dfcom: int
) -> tuple[float, float]:
    """R² and adjusted R²: about the mean if the terms span a constant, and otherwise about zero."""
    total_weight, sums = float(weights.sum()), to_host(z @ weights)
    centred = bool(sums @ np.linalg.solve(information, sums) > (1 - 1e-9) * total_weight)
    centre = float((weights * y).sum()) / total_weight if centred else 0.0
    unexplained = squares / float((weights * (y - centre) ** 2).sum())
    return 1 - unexplained, 1 - unexplained * (len(y) - centred) / dfcom


def _sandwich(fit: Fit, bread: np.ndarray, scores: Array, correction: float) -> Fit:
    """The fit with Liang and Zeger's (1986) covariance, from the k x G sums of the scores in each cluster."""
    clusters = scores.shape[1]
    if clusters < 2:
        raise ModelError(
            "cluster= needs at least two clusters in these rows. Leave it out, or use another column."
        )
    sizes, axes = np.linalg.eigh(to_host(scores @ scores.T) * correction * clusters / (clusters - 1))
    return replace(fit, root=bread @ axes * np.sqrt(sizes.clip(0)), dfcom=min(fit.dfcom, clusters - 1))
