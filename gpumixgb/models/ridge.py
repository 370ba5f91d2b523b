"""Ridge regression and forward selection from sums of squares, judged on held-out rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

_PENALTIES = (1e-7, 1e-4, 3e-3, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)
_SELECTED = 5
_NEGLIGIBLE = 1e-9
# With this many rows to a column nothing is shrunk or dropped, which would weaken the slopes of an analysis.
AMPLE_ROWS = 12

_Candidate = tuple[np.ndarray, np.ndarray, float]
"""Slopes of the standardised columns, the positions of those that take part, and the penalty."""


@dataclass(frozen=True)
class Moments:
    """The means, standard deviations and correlations of the columns that vary, which are `used`."""

    used: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    correlation: np.ndarray

    @classmethod
    def of(cls, gram: np.ndarray, allowed: np.ndarray) -> "Moments":
        """From the sums of products of [1, columns], for the `allowed` positions among those columns."""
        mean = gram[0, allowed + 1] / gram[0, 0]
        second = gram[np.ix_(allowed + 1, allowed + 1)] / gram[0, 0]
        covariance = second - np.outer(mean, mean)
        varies = np.diag(covariance) > _NEGLIGIBLE * np.diag(second)
        sd = np.sqrt(np.diag(covariance)[varies])
        return cls(allowed[varies], mean[varies], sd, covariance[np.ix_(varies, varies)] / np.outer(sd, sd))

    def only(self, kept: np.ndarray) -> "Moments":
        return Moments(self.used[kept], self.mean[kept], self.sd[kept], self.correlation[np.ix_(kept, kept)])

    def coefficients(self, intercept: np.ndarray, slopes: np.ndarray, width: int) -> np.ndarray:
        """Coefficients of [1, columns], from those of the standardised columns."""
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


def best_ridge(
    gram: np.ndarray, held_out: Callable[[], np.ndarray] | None, width: int, allowed: np.ndarray
) -> Ridge:
    """The ridge fit, or the fit of a few unshrunk columns, with the least held-out squared error.

    `gram` holds sums of products of [1, `width` columns, responses], and `held_out` computes the same for
    other rows. Without it, the penalty grows with the number of columns per row.
    """
    moments = Moments.of(gram, allowed)
    total, responses = gram[0, 0], slice(width + 1, None)
    average = gram[0, responses] / total
    cross = (gram[moments.used + 1, responses] / total - np.outer(moments.mean, average)) / moments.sd[
        :, None
    ]

    def error(slopes: np.ndarray, sums: np.ndarray) -> float:
        residual = np.vstack([-moments.coefficients(average, slopes, width), np.eye(len(average))])
        return float(np.sum(residual * (sums @ residual)))

    if total >= AMPLE_ROWS * len(cross) or held_out is None:
        penalty = _PENALTIES[0] if total >= AMPLE_ROWS * len(cross) else len(cross) / total
        slopes = np.linalg.solve(moments.correlation + penalty * np.eye(len(cross)), cross)
        kept = np.arange(len(cross))
    else:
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
    """Least-squares fits on 1, 2, ... columns, each adding the column that explains most."""
    chosen: list[int] = []
    left, unexplained = cross, np.diag(correlation)
    for _ in range(_SELECTED):
        fresh = unexplained > _NEGLIGIBLE
        if not fresh.any():
            return
        chosen.append(int(np.argmax(np.where(fresh, (left**2).sum(1) / np.where(fresh, unexplained, 1), -1))))
        projection = np.linalg.solve(correlation[np.ix_(chosen, chosen)], correlation[chosen])
        slopes = np.zeros_like(cross)
        slopes[chosen] = np.linalg.solve(correlation[np.ix_(chosen, chosen)], cross[chosen])
        yield slopes, np.array(chosen), _PENALTIES[0]
        left = cross - correlation[:, chosen] @ slopes[chosen]
        unexplained = np.diag(correlation) - (correlation[chosen] * projection).sum(0)
