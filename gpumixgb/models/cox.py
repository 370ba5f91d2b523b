"""Cox's partial likelihood with Efron's (1977) handling of ties, and the baseline hazard.

Rows are sorted by stratum and from the latest time to the earliest, with the events last among equal times.
Every risk set is then a run of rows from the first one on, less the rows that are in earlier strata or have
not yet started. So every sum over risk sets is a running sum, or the difference of two.
"""

from collections.abc import Sequence

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.models.matrix import DesignMatrix
from gpumixgb.models.sums import split_in_two, sums_before, sums_from


class RiskSets:
    """Who is at risk at each event. Rows are in the sorted `order`; `events` lists those with an event.

    A row is at risk after its `start` and up to its `time`. Of d tied events, the l-th (from 0) counts the
    rows of all d with the weight 1 - l / d.
    """

    def __init__(
        self, time: Array, event: Array, start: Array | None = None, strata: Array | None = None
    ) -> None:
        self._xp = xp = namespace(time)
        self._distinct = None if strata is None else (xp.unique(strata), xp.unique(time))
        key = self._key(time, strata)
        order = xp.concatenate([xp.flatnonzero(event == 0), xp.flatnonzero(event != 0)])
        self.order = order[xp.argsort(key[order], kind="stable")]
        key, happened = key[self.order], event[self.order] != 0
        self.events = xp.flatnonzero(happened)
        self._event_keys = keys = key[self.events]
        # For each row, the number of events sorted before it, and that number with its tie if it is an event.
        self._later = xp.searchsorted(keys, key, side="left")
        self._through = xp.where(happened, xp.searchsorted(keys, key, side="right"), self._later)
        self._first, self._stop = self._later[self.events], self._through[self.events]
        self._gone = (xp.arange(len(self.events)) - self._first) / (self._stop - self._first)
        self._tie_start, self._tie_end = self.events[self._first], self.events[self._stop - 1] + 1

        # For each row, the first event that it started too late for; for each event, how many rows did.
        self._entry = self._by_entry = self._absent = None
        if start is not None or strata is not None:
            key = self._key(xp.full(len(time), -np.inf) if start is None else start, strata)[self.order]
            self._entry = xp.searchsorted(keys, key, side="left")
            if start is not None:
                self._by_entry = xp.argsort(key, kind="stable")
                key = key[self._by_entry]
            self._absent = xp.searchsorted(key, keys, side="right")

    def _key(self, time: Array, strata: Array | None) -> Array:
        """Number the pairs of stratum and time in the sorted order."""
        if self._distinct is None:
            return -time
        xp, (known_strata, known_times) = self._xp, self._distinct
        rank = xp.searchsorted(known_times, xp.ascontiguousarray(time), side="right")
        return xp.searchsorted(known_strata, xp.ascontiguousarray(strata)) * (len(known_times) + 1) - rank

    def span(
        self, time: Array, start: Array | None = None, strata: Array | None = None
    ) -> tuple[Array, Array]:
        """Find the range of the events in each of these intervals, whose strata must be known."""
        start = self._xp.full(len(time), -np.inf) if start is None else start
        first, stop = (self._xp.searchsorted(self._event_keys, self._key(t, strata)) for t in (time, start))
        return first, stop

    def at_risk(self, values: Array, efron: bool = True) -> Array:
        """For each event, sum the rows' values over its risk set."""
        xp = self._xp
        values = values if self._absent is None else split_in_two(values)
        sums = sums_before(values)
        with_tie, without = (xp.take(sums, end, axis=-1) for end in (self._tie_end, self._tie_start))
        if self._absent is not None:
            if self._by_entry is not None:
                sums = sums_before(xp.take(values, self._by_entry, axis=-1))
            absent = xp.take(sums, self._absent, axis=-1)
            with_tie, without = (with_tie - absent).sum(axis=0), (without - absent).sum(axis=0)
        return with_tie * (1 - self._gone) + without * self._gone if efron else with_tie

    def exposure(self, values: Array, efron: bool = True) -> Array:
        """For each row, sum the events' values over the risk sets that hold it."""
        if not efron:
            return self.between(values, self._later, self._entry)
        staying = self.between(values * (1 - self._gone), self._later, self._entry)
        return staying + self.between(values * self._gone, self._through, self._entry)

    def between(self, values: Array, first: Array, stop: Array | None) -> Array:
        """Sum the events' values over ranges. Without `stop`, they run to the last event."""
        xp = self._xp
        if stop is None:
            return xp.take(sums_from(values), first, axis=-1)
        sums = sums_before(split_in_two(values))
        return (xp.take(sums, stop, axis=-1) - xp.take(sums, first, axis=-1)).sum(axis=0)

    def tie_mean(self, values: Array) -> Array:
        """For each event, average the values of the events at its time."""
        xp, sums = self._xp, sums_before(values)
        total = xp.take(sums, self._stop, axis=-1) - xp.take(sums, self._first, axis=-1)
        return total / (self._stop - self._first)


class Cox:
    """The partial likelihood on the n x k matrix `z`. Its rows, weights and risks are in the sets' order."""

    def __init__(self, z: Array, sets: RiskSets, weights: Array, offset: Array) -> None:
        self._xp = xp = namespace(z)
        self.sets, self.weights = sets, weights[sets.order]
        self._z, self._offset = xp.take(z.T, sets.order, axis=1), offset[sets.order]
        self._observed = xp.zeros(len(z))
        self._observed[sets.events] = self.weights[sets.events]
        self.tie_weights = sets.tie_mean(self.weights[sets.events])

    def start(self) -> np.ndarray:
        return np.zeros(len(self._z))

    def derivatives(self, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        xp, z = self._xp, self._z
        eta, risk, total, means = self.risks(theta)
        expected = risk * self.sets.exposure(self.tie_weights / total)
        return (
            float((self._observed * eta).sum() - (self.tie_weights * xp.log(total)).sum()),
            to_host(z @ (self._observed - expected)),
            to_host((z * expected) @ z.T - (means * self.tie_weights) @ means.T),
        )

    def scores(self, theta: np.ndarray) -> DesignMatrix:
        xp, z, sets = self._xp, self._z, self.sets
        _, risk, total, means = self.risks(theta)
        hazard = self.tie_weights / total
        scores = z * self._observed - risk * (z * sets.exposure(hazard) - sets.exposure(means * hazard))
        scores[:, sets.events] -= sets.tie_mean(means) * self.weights[sets.events]
        return DesignMatrix(xp.take(scores, xp.argsort(sets.order), axis=1).T)

    def risks(self, theta: np.ndarray) -> tuple[Array, Array, Array, Array]:
        """Compute each row's linear predictor less the largest, and its weighted risk.

        Then come each event's total risk, and the mean of z over its risk set.
        """
        xp = self._xp
        eta = xp.asarray(theta) @ self._z + self._offset
        eta -= eta.max()
        risk = self.weights * xp.exp(eta)
        total = self.sets.at_risk(risk)
        return eta, risk, total, self.sets.at_risk(self._z * risk) / total


def risk_sets(outcome: Sequence[Array], strata: Array | None = None) -> RiskSets:
    """Build the risk sets of `(time, event)` or `(start, stop, event)`."""
    return RiskSets(outcome[-2], outcome[-1], outcome[0] if len(outcome) == 3 else None, strata)


def cumulative_hazard(
    time: Array, event: Array, eta: Array, start: Array | None = None, strata: Array | None = None
) -> Array:
    """Compute Breslow's baseline hazard, that of a linear predictor of 0, over each row's time at risk.

    Centre `eta` first if it lies far from 0.
    """
    xp = namespace(time)
    sets = RiskSets(time, event, start, strata)
    hazard = xp.empty(len(time))
    hazard[sets.order] = sets.exposure(1 / sets.at_risk(xp.exp(eta[sets.order]), efron=False), efron=False)
    return hazard
