"""The covariance of repeated measurements, by a Kalman filter that steps through all clusters at once.

A row's residual is its cluster's level, plus the cluster's slope times the time, plus a serial part whose
correlation decays with time, plus noise (Diggle, 1988). The first three make the filter's state.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpumixgb.device import Array, namespace
from gpumixgb.methods.clusters import Clusters, Series
from gpumixgb.methods.covariance import LEAST_NOISE, Covariance, Innovations, Levels, Turn


class _Filtered(NamedTuple):
    """For each place of the series, its prediction from the known rows before it.

    `covariances` are those of the state with the residual, and `decays` the serial part's since the last row.
    """

    known: Array
    predictions: Array
    errors: Array
    variances: Array
    covariances: Array
    decays: Array
    end: Levels


@dataclass(frozen=True)
class Serial(Covariance):
    """The parameters are the variances of the noise, the level, the slope and the serial part, the
    correlation of level and slope, and the serial correlation of rows that are `lag` apart."""

    lag: float = 1.0

    def limits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        total = sum(self.parameters[:4])
        return (
            np.array([LEAST_NOISE * total + 1e-12, 0, 0, 0, -0.99, 0.3]),
            np.array([*[np.inf] * 4, 0.99, 0.98]),
            np.array([*[total] * 4, 0.4, 0.2]),
        )

    def prior(self, like: Array, responses: int) -> Levels:
        xp, (_, level, slope, serial, correlation, _) = namespace(like), self.parameters
        both = correlation * (level * slope) ** 0.5
        variances = np.array([[level, both, 0], [both, slope, 0], [0, 0, serial]])[..., None]
        return Levels(xp.zeros((3, responses, 1)), xp.asarray(variances), xp.zeros(1))

    def _filter(self, series: Series, known: Array, residuals: Array, start: Levels | None) -> _Filtered:
        xp, first = namespace(residuals), series.steps[0]
        noise, serial, correlation = self.parameters[0], self.parameters[3], self.parameters[5]
        known, errors, lags = known[series.rows], residuals[:, series.rows], series.lags
        owners = xp.zeros_like(series.clusters) if start is None else series.clusters
        means, spread, times = (part[..., owners] for part in start or self.prior(errors, len(errors)))  # type: ignore[index]
        means, spread = xp.ascontiguousarray(means), xp.ascontiguousarray(spread)
        lags = xp.concatenate([abs(series.times[first] - times), lags[first.stop :]])
        decays = xp.exp(lags * (np.log(correlation) / self.lag))
        predictions, variances = xp.empty(errors.shape), xp.empty(len(known))
        covariances = xp.empty((3, len(known)))
        for step in series.steps:
            time, decay = series.times[step], decays[step]
            mean, variance, times[: len(time)] = means[..., : len(time)], spread[..., : len(time)], time
            mean[2] *= decay
            variance[2] *= decay
            variance[:, 2] *= decay
            variance[2, 2] += serial * (1 - decay**2)
            covariances[:, step] = covariance = _observe(variance, time)
            variances[step] = _observe(covariance, time) + noise
            predictions[:, step] = _observe(mean, time)
            gain = covariance * (known[step] / variances[step])
            mean += gain[:, None] * (errors[:, step] - predictions[:, step])
            variance -= gain[:, None] * covariance
        errors, end = (errors - predictions) * known, Levels(means, spread, times)
        return _Filtered(known, predictions, errors, variances, covariances, decays, end)

    def innovations(self, clusters: Clusters, known: Array, residuals: Array, weights: Array) -> Innovations:
        filtered = self._filter(clusters.series, known, residuals, None)
        weights = weights[clusters.grouping.codes[clusters.series.rows]] * filtered.known
        return Innovations(filtered.errors, filtered.variances, weights)

    def gram(self, clusters: Clusters, known: Array, columns: Array, weights: Array) -> Array:
        errors, variances, weights = self.innovations(clusters, known, columns, weights)
        return (errors * (weights / variances)) @ errors.T

    def levels(self, clusters: Clusters, known: Array, residuals: Array, start: Levels | None) -> Levels:
        end = self._filter(clusters.series, known, residuals, start).end
        return Levels(*(part[..., clusters.series.latest] for part in end))  # type: ignore[index]

    def _backward(
        self, series: Series, filtered: _Filtered, drawn: Array, noise: float
    ) -> Iterator[tuple[Turn, Array]]:
        """Visit the places from last to first, as de Jong and Shephard's (1995) simulation smoother does.

        Each turn has the mean of the state plus this much noise, given all known rows and all later draws,
        and comes with its variance. Its errors count at the places that are marked as `drawn`.
        """
        xp, count = namespace(drawn), series.steps[0].stop
        scores, precisions = xp.zeros((3, len(filtered.errors), count)), xp.zeros((3, 3, count))
        for step in reversed(series.steps):
            time, covariance = series.times[step], filtered.covariances[:, step]
            score, precision = scores[..., : len(time)], precisions[..., : len(time)]
            loading, weight = xp.ones((3, len(time))), filtered.known[step] / filtered.variances[step]
            loading[1] = time

            pulled = (precision * covariance).sum(axis=1) * weight
            surprise = filtered.errors[:, step] - (covariance[:, None] * score).sum(axis=0)
            score += loading[:, None] * (surprise * weight)
            half = loading * (weight * (1 + (pulled * covariance).sum(axis=0)) / 2) - pulled
            precision += loading[:, None] * half + half[:, None] * loading

            pulled = (precision * covariance).sum(axis=1)
            mean = filtered.predictions[:, step] + (covariance[:, None] * score).sum(axis=0)
            variance = filtered.variances[step] - self.parameters[0] - (pulled * covariance).sum(axis=0)
            variance = xp.maximum(variance, 0) + noise
            yield (turn := Turn(series.rows[step], mean, xp.empty_like(mean))), variance
            direction = (loading - pulled) * drawn[step]
            score += direction[:, None] * (turn.errors / variance)
            precision += direction[:, None] * (direction / variance)

            score[2] *= filtered.decays[step]
            precision[2] *= filtered.decays[step]
            precision[:, 2] *= filtered.decays[step]

    def draw_effects(
        self, clusters: Clusters, known: Array, residuals: Array, start: Levels | None, normals: Array
    ) -> Array:
        xp, series = namespace(residuals), clusters.series
        effects = xp.empty(len(known))

        filtered, jitter = self._filter(series, known, residuals, start), 0.01 * self.parameters[0]
        for turn, variance in self._backward(series, filtered, xp.ones_like(known), jitter):
            turn.errors[0] = xp.sqrt(variance) * normals[turn.rows]
            effects[turn.rows] = turn.means[0] + turn.errors[0]
        return effects

    def in_turn(
        self, clusters: Clusters, known: Array, residuals: Array, start: Levels | None
    ) -> Iterator[Turn]:
        filtered = self._filter(clusters.series, known, residuals, start)
        return (
            turn for turn, _ in self._backward(clusters.series, filtered, ~filtered.known, self.parameters[0])
        )


def _observe(state: Array, time: Array) -> Array:
    """Add up the level, the slope's share and the serial part, which lie along the first axis."""
    return state[0] + time * state[1] + state[2]
