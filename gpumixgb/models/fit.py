"""Fit a model to arrays on a device. Only model-sized values reach the host."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import lapack

from gpumixgb.device import Array, namespace, tally, to_host
from gpumixgb.errors import ModelError
from gpumixgb.models.categorical import LEVELLED, Multinomial, Ordinal, coefficient_names, extend_coordinates
from gpumixgb.models.cox import Cox, risk_sets
from gpumixgb.models.glm import Glm
from gpumixgb.models.matrix import DesignMatrix
from gpumixgb.models.newton import Likelihood, maximise
from gpumixgb.models.sandwich import Sampling
from gpumixgb.models.sums import group_sums
from gpumixgb.models.whitening import whiten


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
    x: Array | DesignMatrix,
    outcome: Sequence[Array],
    *,
    weights: Array | None = None,
    offset: Array | None = None,
    cluster: Array | None = None,
    sampling: Sampling | None = None,
    strata: Array | None = None,
    start: np.ndarray | None = None,
    ridge: float = 0.0,
    terms: Sequence[str] | None = None,
    levels: Sequence[Any] = (),
) -> Fit:
    """Fit a model of one of `design.FAMILIES` to the n x k float64 matrix `x`.

    Parameters
    ----------
    x
        A Cox model's matrix is dense and has no intercept. An ordinal model's starts with the intercept.
    outcome
        `(y,)`, or for a Cox model `(time, event)` or `(start, stop, event)`.
    weights
        They multiply each row's log-likelihood. Rows of weight 0 do not count.
    cluster, sampling
        A number for each row's cluster, or the whole sampling design. Either gives a sandwich covariance.
    strata
        For a Cox model, a number for each row's baseline hazard.
    start
        Coefficients to start from.
    ridge
        The precision of a normal prior on each standardised coefficient but the intercept. With it, collinear
        terms, separation and too few rows are no error.
    terms
        The columns' names, for messages.
    levels
        The labels of an ordinal or multinomial outcome, in which `y` holds positions.
    """
    x = x if isinstance(x, DesignMatrix) else DesignMatrix(x)
    xp, (n, k) = namespace(x.dense), x.shape
    sampling = sampling if cluster is None else Sampling(cluster)
    weights = xp.ones(n) if weights is None else weights
    offset = xp.zeros(n) if offset is None else offset
    if not bool((weights > 0).all()):
        keep = xp.flatnonzero(weights > 0)
        x, weights, offset, n = x.take(keep), weights[keep], offset[keep], len(keep)
        outcome, sampling = [part[keep] for part in outcome], sampling and sampling.take(keep)
        strata = None if strata is None else strata[keep]
    terms = terms or [f"column {j}" for j in range(k)]
    size = len(coefficient_names(family, terms, levels))
    sample = _check_outcome(family, outcome, levels, robust=sampling is not None)
    dfcom = sample - size if ridge and n else residual_degrees(family, sample, size)
    if family == "cox":
        x = DesignMatrix(centre_in_strata(x.dense, strata))
        if strata is not None and not ridge and not (varies := to_host(x.dense.any(axis=0))).all():
            raise ModelError(
                f"The term {terms[int(np.argmin(varies))]!r} is constant within each stratum, so the "
                "baseline hazards take its place. Leave it out, or change strata()."
            )
    (z, coordinates), dfcom = whiten(x, terms, ridge), max(dfcom, 1)
    if family in LEVELLED:
        coordinates = extend_coordinates(family, coordinates, levels)

    if family == "gaussian":
        theta, information, residual = _least_squares(z, coordinates.penalty, outcome[0] - offset, weights)
        squares = float((weights * residual**2).sum()) + theta @ coordinates.penalty @ theta
        r_squared = _r_squared(z, outcome[0] - offset, weights, information, squares, dfcom)
        variance = squares / dfcom
    else:
        likelihood: Likelihood
        if family == "cox":
            likelihood = Cox(z.dense, risk_sets(outcome, strata), weights, offset)
        elif family in LEVELLED:
            kind = Ordinal if family == "ordinal" else Multinomial
            likelihood = kind(z, outcome[0], len(levels), weights, offset)
        else:
            likelihood = Glm(family == "binomial", z, outcome[0], weights, offset)
        theta, information = maximise(likelihood, coordinates, start)
        variance, r_squared = 1.0, None
    inverse_root = lapack.dtrtri(np.linalg.cholesky(information).T)[0]
    root = coordinates.back @ inverse_root
    fit = Fit(coordinates.back @ theta, root * math.sqrt(variance), dfcom, n, variance, r_squared)
    if sampling is None:
        return fit
    meat, df = sampling.meat(
        z.scaled(weights * residual) if family == "gaussian" else likelihood.scores(theta)
    )
    if sampling.sizes is None and family != "cox":
        meat *= (n - 1) / dfcom
    return replace(fit, root=root @ inverse_root.T @ covariance_root(meat), dfcom=min(dfcom, df))


def centre_in_strata(x: Array, strata: Array | None) -> Array:
    """Subtract each stratum's means, on which a Cox model does not depend. Constants become exact zeros."""
    if strata is None:
        x = x - x[0]
        x -= x.mean(axis=0)
        return x
    xp = namespace(x)
    _, first, codes, sizes = xp.unique(strata, return_index=True, return_inverse=True, return_counts=True)
    columns = x.T - xp.take(x[first].T, codes, axis=1)
    columns -= xp.take(group_sums(columns, codes) / sizes, codes, axis=1)
    return columns.T


def covariance_root(matrix: np.ndarray) -> np.ndarray:
    """Factorise a covariance matrix that may be singular as `root @ root.T`."""
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        sizes, axes = np.linalg.eigh(matrix)
        return axes * np.sqrt(sizes.clip(0))


def residual_degrees(family: str, sample: int, coefficients: int) -> int:
    """Count the degrees of freedom that a sample of rows, or of events, leaves, and refuse to have none."""
    if sample <= coefficients:
        raise ModelError(
            f"The model has {coefficients:,} coefficient(s) and only {sample:,} "
            f"{'event' if family == 'cox' else 'row'}(s). Use fewer terms or more rows."
        )
    return sample - coefficients


def _check_outcome(family: str, outcome: Sequence[Array], levels: Sequence[Any], robust: bool) -> int:
    """Refuse an outcome that cannot be fitted. Return the size of the sample: rows, or events for Cox."""
    check_outcome_values(family, outcome, robust)
    y = outcome[-1]
    if family == "gaussian" or not len(y):
        return len(y)
    totals = to_host(tally(y.astype("int64"), len(levels))) if family in LEVELLED else None
    check_events(family, len(y), events := int((y > 0).sum()), levels, totals)
    return events if family == "cox" else len(y)


def check_events(family: str, rows: int, events: int, levels: Sequence[Any], totals: Any) -> None:
    """Refuse an outcome with no events or only events, or one of whose `levels` has `totals` of 0."""
    if family in LEVELLED:
        if not totals.all():
            raise ModelError(f"No row has the outcome {levels[int(np.argmin(totals))]!r}. Merge rare levels.")
    elif family != "gaussian" and (not events or (family == "binomial" and events == rows)):
        raise ModelError(
            f"The outcome has {'only' if events else 'no'} events in these rows. Check its coding."
        )


def check_outcome_values(family: str, outcome: Sequence[Array], robust: bool) -> None:
    """Refuse values that the family cannot have."""
    y = outcome[-1]
    xp = namespace(y)

    def refuse(wrong: Array, values: Array, rule: str) -> None:
        if count := int(wrong.sum()):
            raise ModelError(f"{rule}, but {count:,} row(s) have values such as {float(values[wrong][0]):g}.")

    for part in outcome:
        refuse(~xp.isfinite(part), part, "The outcome must be finite")
    if family == "poisson":
        refuse(y < 0, y, "A Poisson outcome must not be negative")
        if not robust:
            refuse(y != xp.floor(y), y, "Without robust=True, a Poisson outcome must be a whole number")
    elif family in ("binomial", "cox"):
        refuse((y != 0) & (y != 1), y, "An event must be 0 or 1, or a comparison like I(status == 2)")
    if len(outcome) == 3:
        refuse(outcome[1] <= outcome[0], outcome[1], "A stop time must lie after its start time")
    elif len(outcome) == 2:
        refuse(outcome[0] < 0, outcome[0], "A survival time must not be negative")


def exact_fit() -> ModelError:
    return ModelError(
        "The outcome is constant or an exact function of the terms, so there is no error to estimate. "
        "Leave out any term that is computed from it."
    )


def _least_squares(
    z: DesignMatrix, penalty: np.ndarray, y: Array, weights: Array
) -> tuple[np.ndarray, np.ndarray, Array]:
    """Compute theta, the information at unit variance, and the residuals."""
    xp, information = namespace(y), z.gram(weights) + penalty
    theta, residual = np.zeros(len(information)), y
    for _ in range(2):  # The second pass mends the rounding of the first, for an outcome far from zero.
        theta = theta + lapack.dposv(information, z.sums(weights * residual) - penalty @ theta)[1]
        residual = y - z.times(theta)
    if not float(xp.abs(residual).max()) > 1e-14 * float(xp.abs(y).max()):
        raise exact_fit()
    return theta, information, residual


def _r_squared(
    z: DesignMatrix, y: Array, weights: Array, information: np.ndarray, squares: float, dfcom: int
) -> tuple[float, float]:
    """Compute R² and adjusted R²: about the mean if the terms span a constant, and otherwise about zero."""
    total_weight, sums = float(weights.sum()), z.sums(weights)
    centred = bool(sums @ lapack.dposv(information, sums)[1] > (1 - 1e-9) * total_weight)
    centre = float((weights * y).sum()) / total_weight if centred else 0.0
    unexplained = squares / float((weights * (y - centre) ** 2).sum())
    return 1 - unexplained, 1 - unexplained * (len(y) - centred) / dfcom
