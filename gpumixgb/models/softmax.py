"""Penalised multinomial regression, from nothing or from a nearby fit. The rows stay on their device."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from gpumixgb.device import Array, namespace, row_chunks, special, to_host
from gpumixgb.models.ridge import Ridge

# A normal prior with this precision on each standardised slope keeps separated classes finite.
_LEAST_PENALTY = 0.1
_STEPS = 30
# With more coefficients than this, a warm start's Hessian leaves out the products between classes.
_FULL_HESSIAN = 700
_HESSIAN_ROWS = 10_000
# One step of a refit moves no row's margin further, as the curvature says little beyond that.
_LONGEST_STEP = 10.0


def softmax(margins: Array) -> Array:
    """Compute probabilities from margins, with classes along the first axis."""
    xp = namespace(margins)
    odds = xp.exp(margins - margins.max(axis=0))
    return odds / odds.sum(axis=0)


def class_probabilities(margins: Array) -> Array:
    """Compute each class's probabilities, from their margins or from the one margin of two classes."""
    if margins.ndim > 1:
        return softmax(margins)
    second = special(margins).expit(margins)
    return namespace(margins).stack([1 - second, second])


def likeliest_classes(margins: Array) -> Array:
    return margins.argmax(axis=0) if margins.ndim > 1 else (margins > 0).astype("int64")


def _class_penalties(totals: np.ndarray, guide: Ridge) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give each class's share, the variance of its indicator, and its penalty for each unit of weight."""
    total = totals.sum()
    shares = np.maximum(totals / total, 1e-3 / total)
    curvature = np.maximum(shares * (1 - shares), 1 / total)
    return shares, curvature, np.maximum(guide.penalty * curvature, _LEAST_PENALTY / total)


def fit_softmax(
    design: Array, truth: Array, weights: Array | None, totals: np.ndarray, guide: Ridge
) -> np.ndarray:
    """Fit the coefficients of [1, design], a column for each class. SciPy steers on the host.

    `truth` has a row of indicators for each class, and `totals` each class's weight. `guide` is the
    least-squares fit to the indicators, which gives the columns to use and the penalty.
    """
    xp, moments, total, size = namespace(design), guide.moments, totals.sum(), len(guide.moments.used)
    shares, curvature, penalty = _class_penalties(totals, guide)
    # The search runs in coordinates where the Hessian at the start is near the identity.
    whiten, truth = moments.whitening(guide.penalty + 1 / total), truth.astype("float32")
    fractions = np.float32(1 / total) if weights is None else (weights / float(total)).astype("float32")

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


@dataclass(frozen=True)
class WarmStart:
    """A fit to one sample, from which a similar sample is fitted with no wait for the host.

    `coefficients` and `penalty` have a row for each class, or one row for two classes. `inverse` has the
    diagonal blocks of the inverse Hessian: one in all, or one for each class.
    """

    coefficients: Array
    penalty: Array
    inverse: Array

    @classmethod
    def of(cls, fit: np.ndarray, design: Array, guide: Ridge, totals: np.ndarray, rows: int) -> "WarmStart":
        """Keep a fit to `design`, whose rows are [1, terms], for samples of so many `rows`."""
        xp, used, design = namespace(design), np.append(0, guide.moments.used + 1), design[:, :_HESSIAN_ROWS]
        penalty: np.ndarray = np.zeros(fit.T.shape)
        penalty[:, used[1:]] = np.outer(_class_penalties(totals, guide)[2] * rows, guide.moments.sd**2)
        if len(totals) == 2:
            fit, penalty = fit[:, 1:] - fit[:, :1], penalty[:1] / 2
        coefficients = xp.asarray(fit.T.astype("float32"))
        (classes, size), probabilities = penalty.shape, _probabilities(coefficients @ design)
        blocks = 1 if classes * size <= _FULL_HESSIAN else classes
        hessian = xp.zeros((blocks, classes // blocks * size, classes // blocks * size))
        for chunk in row_chunks(design, design.shape[1], classes * size):
            terms = design[:, chunk]
            weighted = probabilities[:, None, chunk] * terms
            grouped = weighted.reshape(blocks, -1, terms.shape[1])
            hessian -= grouped @ grouped.transpose(0, 2, 1)
            for number, square in enumerate(weighted @ terms.T):
                place = slice(start := 0 if blocks > 1 else number * size, start + size)
                hessian[number % blocks, place, place] += square
        # Terms that take no part get no step. The diagonal gains about one row, which fixes the
        # intercepts' common level, and a share of itself, which outweighs float32's rounding.
        active = np.tile(np.isin(np.arange(size), used), classes).reshape(blocks, -1)
        both = active[:, :, None] & active[:, None, :]
        scale = rows / design.shape[1]
        scaled = to_host(hessian) * scale * both
        diagonal = (penalty + _LEAST_PENALTY * max(scale, 1)).reshape(blocks, -1, 1) + 1e-4 * abs(scaled)
        inverse = np.linalg.inv(scaled + diagonal * np.eye(active.shape[1])) * both
        return cls(coefficients, *(xp.asarray(array.astype("float32")) for array in (penalty, inverse)))

    def refit(self, design: Array, truth: Array, offset: Array | None) -> Array:
        """Fit another sample by a few conjugate gradient steps. Gives the coefficients of [1, terms]."""
        xp, coefficients, binary = namespace(design), self.coefficients, len(self.coefficients) == 1
        margins = coefficients @ design if offset is None else coefficients @ design + offset
        truth, before = truth[1:] if binary else truth, None
        for _ in range(3 if len(self.inverse) == 1 else 5):
            probabilities = _probabilities(margins)
            gradient = (truth - probabilities) @ design.T - self.penalty * coefficients
            direction = (self.inverse @ gradient.reshape(len(self.inverse), -1, 1)).reshape(gradient.shape)
            length = xp.vdot(direction, gradient) + 1e-20
            if before is not None:  # The rule of Polak and Ribière.
                direction = (
                    direction + xp.maximum(length - xp.vdot(direction, before[0]), 0) / before[1] * before[2]
                )
            before, change = (gradient, length, direction), direction @ design
            weighted = probabilities * change
            mean = weighted.sum(axis=0)
            curvature = (
                xp.vdot(weighted, change) - xp.vdot(mean, mean) + xp.vdot(self.penalty * direction, direction)
            )
            slope = xp.vdot(gradient, direction)
            step = slope / xp.maximum(curvature, abs(slope) * abs(change).max() / _LONGEST_STEP + 1e-20)
            coefficients, margins = coefficients + step * direction, margins + step * change
        return coefficients[0] if binary else coefficients.T


def _probabilities(margins: Array) -> Array:
    return special(margins).expit(margins) if len(margins) == 1 else softmax(margins)
