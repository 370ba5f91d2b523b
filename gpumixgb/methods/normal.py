"""A multivariate normal, fitted by EM to rows with gaps (Dempster, Laird and Rubin, 1977)."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpumixgb.device import Array, namespace, row_chunks, to_host

_TOLERANCE, _MOST_STEPS = 1e-4, 500
# Added to each variance, as a share of its first value, so that collinear columns stay solvable.
_JITTER = 1e-6
_BITS = 30


class Normal(NamedTuple):
    """On the host."""

    mean: np.ndarray
    covariance: np.ndarray


class _Batch(NamedTuple):
    """Rows with equally many gaps. Row i lacks the columns slots[pattern[i]]."""

    rows: Array
    pattern: Array
    slots: Array


class Incomplete:
    """Rows with NaN for a gap, sorted once into batches. Each pattern of gaps costs one small inverse."""

    def __init__(self, design: Array) -> None:
        xp = self._xp = namespace(design)
        gaps = xp.isnan(design)
        self._design, self._width = xp.nan_to_num(design), design.shape[1]
        self._complete, self._batches = xp.flatnonzero(~gaps.any(axis=1)), list(_batches(gaps))
        seen = len(design) - to_host(gaps.sum(axis=0))
        self.fewest_observed = int(seen.min())
        sums = self._sums_of(xp.arange(len(design)), xp.ones(len(design)))
        mean = sums[0, 1:] / seen
        variance = np.diag(sums)[1:] / seen - mean**2
        self._start = Normal(mean, np.diag(np.where(variance > 1e-12, variance, 1e-6)))

    def fit(self, weights: Array, prior: int, check: Callable[[], None]) -> Normal:
        """Maximise the likelihood under whole weights, with `prior` more rows of unrelated columns."""
        xp, fit, first = self._xp, self._start, self._start.covariance
        unit = np.sqrt(np.diag(first))
        fixed = self._sums_of(self._complete, weights)
        for _ in range(_MOST_STEPS):
            check()
            sums, spread = fixed.copy(), xp.zeros(first.shape)
            for batch, block, covariance in self._expected(fit):
                sums += self._sums(block, weights[batch.rows])
                shares = xp.bincount(batch.pattern, weights=weights[batch.rows].astype("float64"))
                # A product with indicators adds in a fixed order, where a scatter on a GPU would not.
                places = (batch.slots[:, :, None] == xp.arange(self._width)).astype("float64")
                placed = (covariance * shares[:, None, None]) @ places
                spread += places.reshape(-1, self._width).T @ placed.reshape(-1, self._width)
            total, mean = sums[0, 0], sums[0, 1:] / sums[0, 0]
            squares = sums[1:, 1:] + to_host(spread) - total * np.outer(mean, mean)
            before, fit = fit, Normal(mean, (squares + prior * first) / (total + prior) + _JITTER * first)
            moved = np.vstack([mean - before.mean, (fit.covariance - before.covariance) / unit[:, None]])
            if np.abs(moved / unit).max() < _TOLERANCE:
                break
        return fit

    def draw(self, fit: Normal, generator: Any) -> Array:
        """Fill the rows' gaps with draws, given their observed values."""
        xp, filled = self._xp, self._design.copy()
        for batch, block, covariance in self._expected(fit):
            slots = batch.slots[batch.pattern]
            noise = generator.standard_normal((len(slots), 1, slots.shape[1]))
            gaps = xp.arange(len(slots))[:, None], slots
            block[gaps] = block[gaps] + (xp.linalg.cholesky(covariance)[batch.pattern] * noise).sum(axis=2)
            filled[batch.rows] = block.astype("float32")
        return filled

    def _expected(self, fit: Normal) -> Iterator[tuple[_Batch, Array, Array]]:
        """Yield each batch, its rows with conditional means in the gaps, and each pattern's covariance."""
        xp, precision = self._xp, np.linalg.inv(fit.covariance)
        mean, precision = xp.asarray(fit.mean), xp.asarray((precision + precision.T) / 2)
        for batch in self._batches:
            covariance = xp.linalg.inv(precision[batch.slots[:, :, None], batch.slots[:, None, :]])
            gaps = xp.arange(len(batch.rows))[:, None], batch.slots[batch.pattern]
            centred = self._design[batch.rows] - mean
            centred[gaps] = 0
            pull = (centred @ precision)[gaps]
            centred[gaps] = -(covariance[batch.pattern] * pull[:, None, :]).sum(axis=2)
            yield batch, centred + mean, covariance

    def _sums_of(self, rows: Array, weights: Array) -> np.ndarray:
        total = np.zeros((self._width + 1, self._width + 1))
        for chunk in row_chunks(rows, len(rows), self._width):
            total += self._sums(self._design[rows[chunk]], weights[rows[chunk]])
        return total

    def _sums(self, block: Array, weights: Array) -> np.ndarray:
        """Sum the weighted products of [1, block]."""
        rows = self._xp.concatenate([self._xp.ones((len(block), 1)), block.astype("float64")], axis=1)
        return to_host((rows * weights[:, None]).T @ rows)


def _batches(gaps: Array) -> Iterator[_Batch]:
    xp, (length, width) = namespace(gaps), gaps.shape
    # Patterns are numbered in order of their count of gaps, and then of the gaps' places.
    counts = number = gaps.sum(axis=1)
    for start in range(0, width, _BITS):
        for column in range(start, min(start + _BITS, width)):
            number = 2 * number + gaps[:, column]
        number = xp.unique(number, return_inverse=True)[1]
    order = xp.argsort(number, kind="stable")
    ends = to_host(xp.searchsorted(counts[order], xp.arange(1, width + 1))).tolist()
    for count, (first, last) in enumerate(pairwise([*ends, length]), 1):
        for chunk in row_chunks(gaps, last - first, count * width):
            rows = order[first:last][chunk]
            _, examples, pattern = xp.unique(number[rows], return_index=True, return_inverse=True)
            yield _Batch(rows, pattern, xp.nonzero(gaps[rows[examples]])[1].reshape(-1, count))
