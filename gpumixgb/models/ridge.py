"""Ridge regression and forward selection from sums of squares, judged on held-out rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

_PENALTIES = (1e-7, 1e-4, 3e-3, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)
_SELECTED = 5
_NEGLIGIBLE = 1e-9
# With this many rows to a column nothing is shrunk or dropped, which would weaken the slopes of an analysis.
AMPLE_ROWS = 12

_Candidate = tuple[np.ndarray, np.ndarray, float]
"""Slopes of the standardised columns, the positions of those that take part, and the penalty."""


def solve_normal_equations(gram: np.ndarray, cross: np.ndarray, penalty: float | np.ndarray) -> np.ndarray:
    """Solve for the slopes under a ridge penalty: one for all columns, or one for each."""
    penalised = gram.copy()
    penalised.flat[:: len(gram) + 1] += penalty
    return np.linalg.solve(penalised, cross)


@dataclass(frozen=True)
class Moments:
    """The means, standard deviations and correlations of the columns that vary, which are `used`."""

    used: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    correlation: np.ndarray

    @classmethod
    def of(cls, gram: np.ndarray, width: int) -> "Moments":
        """Compute them from sums of products that begin with [1, `width` columns]."""
        mean, second = gram[0, 1 : width + 1] / gram[0, 0], gram[1 : width + 1, 1 : width + 1] / gram[0, 0]
        variance = np.diag(second) - mean**2
        used = np.flatnonzero(variance > _NEGLIGIBLE * np.diag(second) + _NEGLIGIBLE**2)
        if len(used) < width:
            mean, second = mean[used], second[np.ix_(used, used)]
        sd = np.sqrt(variance[used])
        return cls(used, mean, sd, (second - mean[:, None] * mean) / (sd[:, None] * sd))

    def cross(self, gram: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Give the means of the responses that end `gram`, and their covariances with the columns."""
        sums = gram[:, width + 1 :] / gram[0, 0]
        return sums[0], (sums[self.used + 1] - self.mean[:, None] * sums[0]) / self.sd[:, None]

    def whitening(self, penalty: float) -> np.ndarray:
        """Give the triangle whose product with its transpose inverts the penalised correlations."""
        identity = np.eye(len(self.used))
        root = np.linalg.cholesky(self.correlation + penalty * identity)
        return solve_triangular(root, identity, lower=True, check_finite=False).T

    def only(self, kept: np.ndarray) -> "Moments":
        return Moments(self.used[kept], self.mean[kept], self.sd[kept], self.correlation[np.ix_(kept, kept)])

    def coefficients(self, intercept: np.ndarray, slopes: np.ndarray, width: int) -> np.ndarray:
        """Compute the coefficients of [1, columns] from those of the standardised columns."""
        raw = np.zeros((width + 1, slopes.shape[1]))
        raw[self.used + 1] = slopes / self.sd[:, None]
        raw[0] = intercept - self.mean @ raw[self.used + 1]
        return raw


@dataclass(frozen=True)
class Ridge:
    """The fit that won. Its `penalty` is per unit of weight, on standardised columns."""

    coefficients: np.ndarray
    moments: Moments
    penalty: float


def best_ridge(gram: np.ndarray, held_out: Callable[[], np.ndarray] | None, width: int) -> Ridge:
    """Find the ridge fit, or the fit of a few unshrunk columns, with the least held-out squared error.

    `gram` holds sums of products of [1, `width` columns, responses], and `held_out` computes the same for
    other rows. Without it, the penalty grows with the number of columns per row.
    """
    moments, total = Moments.of(gram, width), gram[0, 0]
    average, cross = moments.cross(gram, width)

    def error(slopes: np.ndarray, sums: np.ndarray) -> float:
        residual = np.vstack([-moments.coefficients(average, slopes, width), np.eye(len(average))])
        return float(np.sum(residual * (sums @ residual)))

    if total >= AMPLE_ROWS * len(cross) or held_out is None:
        penalty = _PENALTIES[0] if total >= AMPLE_ROWS * len(cross) else len(cross) / total
        slopes = solve_normal_equations(moments.correlation, cross, penalty)
        return Ridge(moments.coefficients(average, slopes, width), moments, penalty)
    sums = held_out()
    candidates = [*_ridges(moments.correlation, cross), *_forward(moments.correlation, cross)]
    slopes, kept, penalty = min(candidates, key=lambda candidate: error(candidate[0], sums))
    return Ridge(moments.coefficients(average, slopes, width), moments.only(kept), penalty)


def _ridges(correlation: np.ndarray, cross: np.ndarray) -> Iterator[_Candidate]:
    spectrum, basis = np.linalg.eigh(correlation)
    rotated = basis.T @ cross
    for penalty in _PENALTIES:
        yield basis @ (rotated / (spectrum[:, None] + penalty)), np.arange(len(cross)), penalty


def _forward(correlation: np.ndarray, cross: np.ndarray) -> Iterator[_Candidate]:
    """Fit least squares on 1, 2, ... columns, each time adding the column that explains most."""
    chosen: list[int] = []
    left, unexplained = cross, np.diag(correlation)
    for _ in range(_SELECTED):
        fresh = unexplained > _NEGLIGIBLE
        if not fresh.any():
            return
        chosen.append(int(np.argmax(np.where(fresh, (left**2).sum(1) / np.where(fresh, unexplained, 1), -1))))
        projection = solve_normal_equations(correlation[np.ix_(chosen, chosen)], correlation[chosen], 0.0)
        slopes = np.zeros_like(cross)
        slopes[chosen] = solve_normal_equations(correlation[np.ix_(chosen, chosen)], cross[chosen], 0.0)
        yield slopes, np.array(chosen), _PENALTIES[0]
        left = cross - correlation[:, chosen] @ slopes[chosen]
        unexplained = np.diag(correlation) - (correlation[chosen] * projection).sum(0)
