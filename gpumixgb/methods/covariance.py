"""How the residuals of a cluster's rows go together: their variance components, and draws given some of them.

Residuals have a row for each response, the column itself or a contrast of its classes, and a column for
each row of the table. They are zero where they are not `known`. All responses share one covariance.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.methods.clusters import Clusters
from gpumixgb.methods.grouping import Grouping

# As a share of the variance. With less noise, the smoother would divide by rounding errors.
LEAST_NOISE = 1e-5
_STEP = 1e-6
_BATCH_DIVISOR = 5


class Turn(NamedTuple):
    """Some rows to draw next, with their residuals' `means`. The caller sets `errors` to draws less means."""

    rows: Array
    means: Array
    errors: Array


class Levels(NamedTuple):
    """What is known of each cluster's state at its last time. Clusters lie along each array's last axis."""

    means: Array
    variances: Array
    times: Array | None = None


class Innovations(NamedTuple):
    """Independent errors with their variances, and the weight of each in the likelihood."""

    errors: Array
    variances: Array
    weights: Array

    def deviance(self) -> Array:
        xp = namespace(self.errors)
        return self.weights @ (xp.log(self.variances) + (self.errors**2).mean(axis=0) / self.variances)


@dataclass(frozen=True)
class Covariance(ABC):
    """A family of covariances at some `parameters`. The first two are the variances of noise and level."""

    parameters: tuple[float, ...]

    @abstractmethod
    def limits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give each parameter's least and greatest value, and the size of a large step in it."""

    @abstractmethod
    def innovations(self, clusters: Clusters, known: Array, residuals: Array, weights: Array) -> Innovations:
        """Split the known residuals into independent parts. `weights` has one for each cluster."""

    @abstractmethod
    def gram(self, clusters: Clusters, known: Array, columns: Array, weights: Array) -> Array:
        """Sum the products of these columns as generalised least squares does."""

    @abstractmethod
    def levels(self, clusters: Clusters, known: Array, residuals: Array, start: Levels | None) -> Levels:
        """Add these rows to what was known of their clusters at the `start`."""

    @abstractmethod
    def prior(self, like: Array, responses: int) -> Levels:
        """Give what is known of one cluster that was never seen, on the device of an array."""

    @abstractmethod
    def draw_effects(
        self, clusters: Clusters, known: Array, residuals: Array, start: Levels | None, normals: Array
    ) -> Array:
        """Draw every row's residual less its noise, given the known ones. `normals` has one for each row."""

    @abstractmethod
    def in_turn(
        self, clusters: Clusters, known: Array, residuals: Array, start: Levels | None
    ) -> Iterator[Turn]:
        """Go through the unknown rows, each given the known ones and those that were drawn before it."""

    def improved(self, clusters: Clusters, known: Array, residuals: Array, weights: Array) -> "Covariance":
        """Take one step of Fisher scoring, within the parameters' limits."""
        xp, now, (low, high, large) = namespace(residuals), np.array(self.parameters), self.limits()
        base = self.innovations(clusters, known, residuals, weights)
        moved = [
            self.with_parameters(now + step).innovations(clusters, known, residuals, weights)
            for step in np.diag(_STEP * large)
        ]
        # The scoring step is that of a regression of the errors, and of their squares, on these slopes.
        by_mean = xp.sqrt(base.weights / base.variances / len(residuals))
        by_variance = xp.sqrt(base.weights / 2) / base.variances
        slopes = [
            ((base.errors - each.errors) / _STEP, (each.variances - base.variances) / _STEP) for each in moved
        ]
        slopes.append((base.errors, (base.errors**2).mean(axis=0) - base.variances))
        rows = xp.stack(
            [xp.concatenate([(mean * by_mean).ravel(), variance * by_variance]) for mean, variance in slopes]
        )
        sums = to_host(rows @ rows.T)
        information = sums[:-1, :-1] * (1 + 1e-9 * np.eye(len(now))) + np.eye(len(now))
        root = np.linalg.cholesky(information)
        bounds = (low - now) / large, (high - now) / large
        step = lsq_linear(root.T, np.linalg.solve(root, sums[:-1, -1]), bounds, "bvls").x
        # The curvature says little about a variance that falls to a fraction of itself.
        low[0] = max(low[0], now[0] / 30)
        return self.with_parameters(np.clip(now + step * large, low, high))

    def with_parameters(self, parameters: np.ndarray) -> "Covariance":
        return replace(self, parameters=tuple(parameters.tolist()))


@dataclass(frozen=True)
class Exchangeable(Covariance):
    """A level for each cluster, and noise."""

    def limits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        noise, level = self.parameters
        total = noise + level
        return np.array([LEAST_NOISE * total + 1e-12, 0]), np.full(2, np.inf), np.array([noise, total])

    def innovations(self, clusters: Clusters, known: Array, residuals: Array, weights: Array) -> Innovations:
        xp, grouping, (noise, level) = namespace(residuals), clusters.grouping, self.parameters
        counts = grouping.sums(known)
        sizes, weights = xp.maximum(counts, 1), weights * (counts > 0)
        means, df = grouping.sums(residuals) / sizes, weights @ (sizes - 1) + 1e-9
        within = xp.maximum((grouping.sums(residuals**2) - sizes * means**2) @ weights, 0) / df
        return Innovations(
            xp.concatenate([means * xp.sqrt(sizes), xp.sqrt(within)[:, None]], axis=1),
            xp.concatenate([level * sizes + noise, xp.full(1, noise)]),
            xp.concatenate([weights, df[None]]),
        )

    def gram(self, clusters: Clusters, known: Array, columns: Array, weights: Array) -> Array:
        grouping, (noise, level) = clusters.grouping, self.parameters
        sums, shares = grouping.sums(columns), weights * level / (noise + level * grouping.sums(known))
        return ((columns * weights[grouping.codes]) @ columns.T - (sums * shares) @ sums.T) / noise

    def prior(self, like: Array, responses: int) -> Levels:
        xp = namespace(like)
        return Levels(xp.zeros((responses, 1)), xp.full(1, self.parameters[1]))

    def levels(self, clusters: Clusters, known: Array, residuals: Array, start: Levels | None) -> Levels:
        grouping, noise = clusters.grouping, self.parameters[0]
        means, variances, _ = start or self.prior(residuals, len(residuals))
        counts = grouping.sums(known)
        gains = variances / (noise + counts * variances)
        return Levels(means + gains * (grouping.sums(residuals) - counts * means), gains * noise)

    def draw_effects(
        self, clusters: Clusters, known: Array, residuals: Array, start: Levels | None, normals: Array
    ) -> Array:
        grouping, (means, variances, _) = clusters.grouping, self.levels(clusters, known, residuals, start)
        return (means[0] + variances**0.5 * normals[grouping.examples])[grouping.codes]

    def in_turn(
        self, clusters: Clusters, known: Array, residuals: Array, start: Levels | None
    ) -> Iterator[Turn]:
        xp, grouping = namespace(residuals), clusters.grouping
        means, variances, _ = self.levels(clusters, known, residuals, start)
        gaps = xp.flatnonzero(~known)
        places = Clusters(Grouping(grouping.codes[gaps], grouping.count)).places
        # A cluster's first gaps come one at a time. Later ones say less about its level, and come in batches.
        ends, longest = [0], int(places.max()) + 1 if len(gaps) else 0
        while ends[-1] < longest:
            ends.append(ends[-1] + max(ends[-1] // _BATCH_DIVISOR, 1))
        order = xp.argsort(places, kind="stable")
        for first, last in pairwise(to_host(xp.searchsorted(places[order], xp.asarray(ends))).tolist()):
            rows = gaps[order[first:last]]
            batch = Grouping(grouping.codes[rows], grouping.count)
            yield (turn := Turn(rows, means[:, batch.codes], xp.empty((len(means), len(rows)))))
            gains = variances / (self.parameters[0] + batch.sizes * variances)
            means, variances = means + gains * batch.sums(turn.errors), gains * self.parameters[0]
