"""Cox's partial likelihood with Efron's (1977) handling of ties, and Breslow's baseline hazard.

Rows are sorted from the latest time to the earliest, with the events last among equal times. Every risk set
is then a run of rows from the first one on, and every sum over risk sets is a running sum.
"""

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.models.sums import sums_before, sums_from


class RiskSets:
    """Who is at risk at each event. Rows are in the sorted `order`; `events` lists those with an event.

    Of d tied events, the l-th (from 0) counts the rows of all d with the weight 1 - l / d.
    """

    def __init__(self, time: Array, event: Array) -> None:
        self._xp = xp = namespace(time)
        order = xp.concatenate([xp.flatnonzero(event == 0), xp.flatnonzero(event != 0)])
        self.order = order[xp.argsort(-time[order], kind="stable")]
        key, happened = -time[self.order], event[self.order] != 0
        self.events = xp.flatnonzero(happened)
        # For each row, the number of later events, and that number with its own tie if it is an event.
        self.later = xp.searchsorted(key[self.events], key, side="left")
        self._through = xp.where(happened, xp.searchsorted(key[self.events], key, side="right"), self.later)
        self._first, self._stop = self.later[self.events], self._through[self.events]
        self._gone = (xp.arange(len(self.events)) - self._first) / (self._stop - self._first)
        self._tie_start, self.tie_end = self.events[self._first], self.events[self._stop - 1] + 1

    def at_risk(self, values: Array) -> Array:
        """For each event, the sum of the rows' values over its risk set."""
        xp, sums = self._xp, sums_before(values)
        with_tie = xp.take(sums, self.tie_end, axis=-1)
        return with_tie * (1 - self._gone) + xp.take(sums, self._tie_start, axis=-1) * self._gone

    def exposure(self, values: Array) -> Array:
        """For each row, the sum of the events' values over the risk sets that hold it."""
        xp = self._xp
        staying = xp.take(sums_from(values * (1 - self._gone)), self.later, axis=-1)
        return staying + xp.take(sums_from(values * self._gone), self._through, axis=-1)

    def tie_mean(self, values: Array) -> Array:
        """For each event, the mean of the values of the events at its time."""
        xp, sums = self._xp, sums_before(values)
        total = xp.take(sums, self._stop, axis=-1) - xp.take(sums, self._first, axis=-1)
        return total / (self._stop - self._first)


class Cox:
    """The partial likelihood on the whitened k x n matrix `z`."""

    def __init__(self, z: Array, time: Array, event: Array, weights: Array, offset: Array) -> None:
        self._xp = xp = namespace(z)
        self._sets = sets = RiskSets(time, event)
        self._z, self._weights = xp.take(z, sets.order, axis=1), weights[sets.order]
        self._offset, self._observed = offset[sets.order], (weights * event)[sets.order]
        self._tie_weights = sets.tie_mean(self._weights[sets.events])

    def start(self) -> np.ndarray:
        return np.zeros(len(self._z))

    def derivatives(self, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        xp, z = self._xp, self._z
        eta, risk, total, means = self._risks(theta)
        expected = risk * self._sets.exposure(self._tie_weights / total)
        return (
            float((self._observed * eta).sum() - (self._tie_weights * xp.log(total)).sum()),
            to_host(z @ (self._observed - expected)),
            to_host((z * expected) @ z.T - (means * self._tie_weights) @ means.T),
        )

    def scores(self, theta: np.ndarray) -> Array:
        xp, z, sets = self._xp, self._z, self._sets
        _, risk, total, means = self._risks(theta)
        hazard = self._tie_weights / total
        scores = z * self._observed - risk * (z * sets.exposure(hazard) - sets.exposure(means * hazard))
        scores[:, sets.events] -= sets.tie_mean(means) * self._weights[sets.events]
        return xp.take(scores, xp.argsort(sets.order), axis=1)

    def _risks(self, theta: np.ndarray) -> tuple[Array, Array, Array, Array]:
        """Each row's linear predictor and risk; each event's total risk and the mean of z that it weights."""
        xp = self._xp
        eta = xp.asarray(theta) @ self._z + self._offset
        eta -= eta.max()
        risk = self._weights * xp.exp(eta)
        total = self._sets.at_risk(risk)
        return eta, risk, total, self._sets.at_risk(self._z * risk) / total


def cumulative_hazard(time: Array, event: Array, eta: Array) -> Array:
    """Breslow's cumulative baseline hazard at each row's time: that of a row whose linear predictor is 0.

    Centre `eta` first if it lies far from 0.
    """
    xp = namespace(time)
    sets = RiskSets(time, event)
    total = sums_before(xp.exp(eta[sets.order]))[sets.tie_end]
    hazard = xp.empty(len(time))
    hazard[sets.order] = sums_from(1 / total)[sets.later]
    return hazard
