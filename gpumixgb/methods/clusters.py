"""A table's clusters, and the order of their rows in time."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpumixgb.device import Array, namespace, tally, to_host
from gpumixgb.methods.grouping import Grouping

# A filter takes one step for each row of the longest series, so longer clusters are cut into such stretches.
_LONGEST_SERIES = 128


class Series(NamedTuple):
    """The rows laid out for a filter: every series' first row, then every second row, and so on.

    Attributes
    ----------
    rows, times, lags
        Each place's row, its time, and the time since its series' row before.
    steps
        The places of the first rows, of the second, and so on. Series come longest first in each.
    clusters
        Each series' cluster.
    latest
        Each cluster's last series.
    """

    rows: Array
    times: Array
    lags: Array
    steps: list[slice]
    clusters: Array
    latest: Array


@dataclass(frozen=True, eq=False)
class Clusters:
    """Each row's cluster, and its `times` if it has any, scaled to a standard deviation of about 1.

    `second_ids` groups the rows by other columns that may be ids, under their indices in the matrix.
    `time_index` is the column there that the times come from.
    """

    grouping: Grouping
    times: Array | None = None
    second_ids: Mapping[int, Grouping] = field(default_factory=dict)
    time_index: int | None = None

    def laid_out(self) -> "Clusters":
        """Compute now all that is cached, as chains on other streams of a GPU would not wait for it."""
        for grouping in self.grouping, self._stretches[0], *self.second_ids.values():
            _ = grouping.examples
        _ = self.neighbours if self.times is None else self.series
        return self

    def by_id(self, second_id: int | None) -> Grouping:
        return self.grouping if second_id is None else self.second_ids[second_id]

    def subset(self, rows: Array) -> "Clusters":
        second_ids = {index: Grouping.of(each.codes[rows]) for index, each in self.second_ids.items()}
        times = None if self.times is None else self.times[rows]
        return Clusters(Grouping.of(self.grouping.codes[rows]), times, second_ids, self.time_index)

    def sample(self, most: int, generator: Any) -> tuple[Array, "Clusters"]:
        """Draw whole clusters, or stretches of long ones, with about `most` rows. Gives those rows too."""
        codes, xp = self.grouping.codes, namespace(self.grouping.codes)
        if len(codes) < 2 * most:
            return xp.arange(len(codes)), self
        stretches = self._stretches[0]
        rows = xp.flatnonzero((generator.random(stretches.count) < most / len(codes))[stretches.codes])
        return rows, Clusters(self.grouping, self.times).subset(rows)

    @cached_property
    def order(self) -> Array:
        """The rows by cluster, and then by time."""
        codes, xp = self.grouping.codes, namespace(self.grouping.codes)
        if self.times is None:
            return xp.argsort(codes, kind="stable")
        by_time = xp.argsort(self.times, kind="stable")
        return by_time[xp.argsort(codes[by_time], kind="stable")]

    @property
    def places(self) -> Array:
        """Each row's place among its cluster's rows."""
        codes, sizes, xp = self.grouping.codes, self.grouping.sizes, namespace(self.grouping.codes)
        places = xp.empty_like(codes)
        places[self.order] = xp.arange(len(codes)) - (xp.cumsum(sizes) - sizes)[codes[self.order]]
        return places

    @cached_property
    def _stretches(self) -> tuple[Grouping, Array, Array]:
        """The rows by stretch, each row's place in its stretch, and each cluster's last stretch."""
        codes, sizes, xp = self.grouping.codes, self.grouping.sizes, namespace(self.grouping.codes)
        places, pieces = self.places, -(-sizes // _LONGEST_SERIES)
        ends = xp.cumsum(pieces)
        if int(ends[-1]) == len(sizes):
            return self.grouping, places, ends - 1
        lengths = (-(-sizes // pieces))[codes]
        return Grouping((ends - pieces)[codes] + places // lengths, int(ends[-1])), places % lengths, ends - 1

    @cached_property
    def neighbours(self) -> tuple[Array, Array]:
        """Each row's earlier row and its later one, or the row itself at an end of its cluster."""
        order, xp = self.order, namespace(self.order)
        codes, earlier, later = self.grouping.codes[order], xp.arange(len(order)), xp.arange(len(order))
        same = codes[1:] == codes[:-1]
        earlier[order[1:]] = xp.where(same, order[:-1], order[1:])
        later[order[:-1]] = xp.where(same, order[1:], order[:-1])
        return earlier, later

    @cached_property
    def series(self) -> Series:
        assert self.times is not None
        (stretches, places, latest), xp = self._stretches, namespace(self.times)
        ranks = xp.argsort(xp.argsort(-stretches.sizes, kind="stable"))
        starts = np.append(0, to_host(xp.cumsum(tally(places, int(stretches.sizes.max())))))
        rows = xp.empty_like(places)
        rows[xp.asarray(starts)[places] + ranks[stretches.codes]] = xp.arange(len(rows))
        times, steps = self.times[rows], [slice(*ends) for ends in pairwise(starts.tolist())]
        lags = times - self.times[self.neighbours[0][rows]]
        return Series(rows, times, lags, steps, self.grouping.codes[rows[steps[0]]], ranks[latest])
