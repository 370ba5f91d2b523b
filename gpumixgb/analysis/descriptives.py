"""Means, SDs, medians and shares of one group of rows, and their pooling over the completed tables.

Means, SDs and shares come in two stages. `Moments.of` and `Shares.of` reduce rows to sums on the device,
and the sums of blocks of rows can be added with `+`, provided that no cluster is split. Estimates then come
from the sums, on the host. Variances are those of linearisation, as in survey sampling: the independent units
are the clusters, or else the rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from gpumixgb.analysis import rules
from gpumixgb.device import Array, namespace, row_chunks, to_host


class Sample(NamedTuple):
    """One table's values in one group, with no gap. `weights` are positive, and `clusters` count from 0."""

    values: Array
    weights: Array | None = None
    clusters: Array | None = None

    def take(self, rows: Array) -> "Sample":
        """Keep these rows."""
        return Sample._make(None if array is None else array[rows] for array in self)


@dataclass(frozen=True)
class Moments:
    """Sums over independent `units`, each of which has the weighted sums s of (x - `centre`) ** (0, 1, 2).

    `totals` is the sum of s, and `products` that of its outer product.
    """

    rows: int
    units: int
    centre: float
    totals: np.ndarray
    products: np.ndarray

    @classmethod
    def of(cls, sample: Sample) -> "Moments":
        """Sum a sample's rows."""
        values, weights, clusters = sample
        xp, rows = namespace(values), len(values)
        if not rows:
            return cls(0, 0, 0.0, np.zeros(3), np.zeros((3, 3)))
        # Counted from the first value, a constant column has no rounding error.
        centre = float(values[0] + (values[:: rows // 1024 + 1] - values[0]).mean())
        sums, units = xp.zeros((4, 3)), rows
        for chunk in row_chunks(values, rows, 32) if clusters is None else [slice(None)]:
            deviations = values[chunk] - centre
            powers = xp.empty((3, len(deviations)))
            powers[0] = 1.0 if weights is None else weights[chunk]
            xp.multiply(powers[0], deviations, out=powers[1])
            xp.multiply(powers[1], deviations, out=powers[2])
            if clusters is not None:
                powers = xp.stack([xp.bincount(clusters, power) for power in powers])
                units = int(xp.count_nonzero(powers[0]))
            sums[0] += powers.sum(axis=1)
            for power in range(3):  # BLAS is slow at the product of two such thin matrices.
                sums[1 + power] += powers @ powers[power]
        sums = to_host(sums)
        return cls(rows, units, centre, sums[0], sums[1:])

    def _about(self, centre: float) -> "Moments":
        shift = self.centre - centre
        change = np.array([[1, 0, 0], [shift, 1, 0], [shift * shift, 2 * shift, 1]])
        return Moments(self.rows, self.units, centre, change @ self.totals, change @ self.products @ change.T)

    def __add__(self, other: "Moments") -> "Moments":
        if not self.rows:
            return other
        other = other._about(self.centre)
        sums = self.totals + other.totals, self.products + other.products
        return Moments(self.rows + other.rows, self.units + other.units, self.centre, *sums)

    @np.errstate(all="ignore")
    def estimates(self) -> tuple[np.ndarray, np.ndarray]:
        """Compute the mean and the SD, and their variances."""
        weight, rows = self.totals[0], np.float64(self.rows)
        central = self._about(self.centre + self.totals[1] / weight)
        spread, bessel = max(central.totals[2] / weight, 0.0), rows / (rows - 1)
        sd = np.sqrt(spread * bessel)
        influence = np.array([[0, 1, 0], np.array([-spread, 0, 1]) * bessel / (2 * sd or 1)]) / weight
        variances = ((influence @ central.products) * influence).sum(axis=1).clip(0) * _bessel(self.units)
        return np.array([central.centre, sd]), variances


@dataclass(frozen=True)
class Shares:
    """Sums over independent `units`, for each level: of a unit's weight in that level, and of that weight
    times itself (`squares`) and times the unit's whole weight (`products`)."""

    units: int
    totals: np.ndarray
    squares: np.ndarray
    products: np.ndarray

    @classmethod
    def of(cls, sample: Sample, levels: int) -> "Shares":
        """Sum a sample whose values are codes below `levels`."""
        xp, codes, units = namespace(sample.values), sample.values.astype("int64"), len(sample.values)
        if not units:
            return cls(0, *np.zeros((3, levels)))
        weights = xp.ones(units) if sample.weights is None else sample.weights
        whole = weights
        if sample.clusters is not None:
            of_clusters = xp.bincount(sample.clusters, weights)
            pairs, pair = xp.unique(sample.clusters * levels + codes, return_inverse=True)
            codes, weights, whole = pairs % levels, xp.bincount(pair, weights), of_clusters[pairs // levels]
            units = int(xp.count_nonzero(of_clusters))

        def tally(terms: Array) -> np.ndarray:
            return to_host(xp.bincount(codes, terms, minlength=levels))

        totals = tally(weights)
        squares = totals if sample.weights is None and sample.clusters is None else tally(weights * weights)
        return cls(units, totals, squares, squares if whole is weights else tally(weights * whole))

    def __add__(self, other: "Shares") -> "Shares":
        sums = self.totals + other.totals, self.squares + other.squares, self.products + other.products
        return Shares(self.units + other.units, *sums)

    @np.errstate(all="ignore")
    def estimates(self) -> tuple[np.ndarray, np.ndarray]:
        """Compute each level's share, and its variance."""
        weight = self.totals.sum()
        shares = self.totals / weight
        squares = self.squares - 2 * shares * self.products + shares**2 * self.products.sum()
        return shares, squares.clip(0) / weight**2 * _bessel(self.units)

    @property
    def effective_size(self) -> float:
        """Kish's number of equally weighted units that would be as precise."""
        return self.totals.sum() ** 2 / self.products.sum() if self.units else np.nan


def _bessel(units: int) -> float:
    return units / (units - 1) if units > 1 else np.nan


@np.errstate(all="ignore")
def _rubin(sums: Sequence[Moments] | Sequence[Shares]) -> tuple[np.ndarray, ...]:
    """Pool sums. Return the tables' estimates, their mean, its standard error and t's quantile."""
    estimates, variances = map(np.array, zip(*(table.estimates() for table in sums), strict=True))
    dfcom = max(min(table.units for table in sums) - 1, 1)
    pooled = rules.rubin(estimates, variances, dfcom)
    # With no variance within the tables, the degrees of freedom are undefined.
    df = np.where(pooled["ubar"] == 0, np.where(pooled["b"] == 0, dfcom, len(sums) - 1), pooled["df"])
    return estimates, pooled["estimate"], pooled["std_error"], special.stdtrit(df, 0.975)


@np.errstate(all="ignore")
def pool_moments(sums: Sequence[Moments]) -> np.ndarray:
    """Pool the m tables' sums into rows for the mean and the SD: estimate, lower and upper limit.

    The SD's interval is symmetric on the log scale.
    """
    _, (mean, sd), errors, quantiles = _rubin(sums)
    margin, factor = errors[0] * quantiles[0], np.exp(errors[1] * quantiles[1] / (sd or 1))
    return np.array([[mean, mean - margin, mean + margin], [sd, sd / factor, sd * factor]])


@np.errstate(all="ignore")
def _pooled_shares(sums: Sequence[Shares]) -> tuple[np.ndarray, ...]:
    """Pool shares. Return the tables' shares, their mean, its effective sample size and t's quantile."""
    tables, shares, errors, quantiles = _rubin(sums)
    kish = np.mean([table.effective_size for table in sums])
    spread = shares * (1 - shares)
    return (
        tables,
        shares,
        np.where((spread == 0) | (errors == 0), kish, spread / errors**2) + 0 * errors,
        quantiles,
    )


@np.errstate(all="ignore")
def pool_shares(sums: Sequence[Shares]) -> np.ndarray:
    """Pool the m tables' sums into a row for each level: share, lower and upper limit.

    The interval is symmetric on the logit scale. Where some table's share is 0 or 1, and so has no logit,
    it is Wilson's, for the effective sample size.
    """
    tables, shares, size, quantiles = _pooled_shares(sums)
    spread, sides, pull = shares * (1 - shares), np.array([[-1], [1]]), quantiles**2 / size
    logit = special.expit(special.logit(shares) + sides * np.sqrt(pull / spread))
    wilson = (shares + pull / 2 + sides * np.sqrt(pull * spread + pull**2 / 4)) / (1 + pull)
    low, high = np.where(((tables == 0) | (tables == 1)).any(axis=0), wilson.clip(0, 1), logit)
    return np.column_stack([shares, np.minimum(low, shares), np.maximum(high, shares)])


def pool_median(samples: Sequence[Sample], m: int, sums: Sequence[Shares] | None = None) -> np.ndarray:
    """Pool the median of m samples, or of one that all m tables share: estimate, lower and upper limit.

    The interval is Woodruff's. The share of values up to the median is pooled, and its margin around one half
    is read off each table's quantiles, so that the limits lie among the values. Samples that only stand for
    the rows come with the `sums` of that share.
    """
    if not all(len(sample.values) for sample in samples):
        return np.full(3, np.nan)
    quantiles = [_quantile_function(sample) for sample in samples]
    median = np.mean([quantile([0.5])[0] for quantile in quantiles])
    sums = sums or [Shares.of(sample._replace(values=sample.values > float(median)), 2) for sample in samples]
    _, _, size, t = _pooled_shares(list(sums) * (m // len(sums)))
    if np.isnan(margin := np.minimum(t[0] * 0.5 / np.sqrt(size[0]), 0.5)):
        return np.array([median, np.nan, np.nan])
    return np.array(
        [median, *np.mean([quantile([0.5 - margin, 0.5 + margin]) for quantile in quantiles], axis=0)]
    )


def _quantile_function(sample: Sample) -> Callable[[list[float]], np.ndarray]:
    """Sort a sample, and invert its distribution function. Where that is flat, the two ends are averaged."""
    xp, rows = namespace(sample.values), len(sample.values)
    if sample.weights is None:
        rising, cumulative = xp.sort(sample.values), None
    else:
        order = xp.argsort(sample.values)
        rising, cumulative = sample.values[order], xp.cumsum(sample.weights[order])

    def quantile(shares: list[float]) -> np.ndarray:
        near = xp.asarray(np.array(shares) + np.array([[-1e-11], [1e-11]]))
        ranks = near * rows if cumulative is None else xp.searchsorted(cumulative, near * cumulative[-1])
        return to_host(rising[ranks.astype("int64").clip(0, rows - 1)]).mean(axis=0)

    return quantile
