"""The middle of a sandwich covariance, for independent rows, clusters and stratified samples."""

from dataclasses import dataclass

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.errors import ModelError
from gpumixgb.models.matrix import DesignMatrix

_MAX_TOTALS = 1 << 25  # Cells in the clusters' totals that are held at once.


@dataclass(frozen=True)
class Sampling:
    """How the rows were sampled. Each array has a number for each row.

    Attributes
    ----------
    cluster
        The row's cluster, numbered across strata. Without it, each row is a cluster.
    strata
        The row's stratum.
    sizes
        For a survey, how many clusters the whole sample has in the row's stratum, inside a subset or not.
    """

    cluster: Array | None = None
    strata: Array | None = None
    sizes: Array | None = None

    def take(self, rows: Array) -> "Sampling":
        return Sampling(*(None if each is None else each[rows] for each in vars(self).values()))

    def meat(self, scores: DesignMatrix) -> tuple[np.ndarray, int]:
        """Estimate the covariance of the sum of the n x k scores, with its degrees of freedom.

        It is the sum of the outer products of the clusters' totals, less those of the strata's means.
        """
        if self.sizes is not None:
            scores = scores.scaled((self.sizes / (self.sizes - 1)) ** 0.5)
        (meat, clusters), strata = _outer_products(scores, self.cluster), 1
        if self.strata is not None:
            assert self.sizes is not None, "Strata come with their sizes."
            means, strata = _outer_products(scores.scaled(self.sizes**-0.5), self.strata)
            meat -= means
        if clusters <= strata:
            raise ModelError(
                f"Sandwich errors need at least two clusters in these rows{' of a stratum' * (strata > 1)}. "
                "Use more rows, or another column as cluster=."
            )
        return meat * (clusters / (clusters - 1) if self.sizes is None else 1), clusters - strata


def _outer_products(scores: DesignMatrix, groups: Array | None) -> tuple[np.ndarray, int]:
    """Sum the outer products of the groups' totals, and count the groups. By default each row is one."""
    if groups is None:
        return scores.gram(), scores.shape[0]
    if scores.entries:  # Totals are dense, so a wide matrix takes its groups in batches.
        xp = namespace(groups)
        distinct = xp.unique(groups)
        if len(distinct) > 1 and len(distinct) * scores.shape[1] > _MAX_TOTALS:
            lower = groups < distinct[len(distinct) // 2]
            halves = (xp.flatnonzero(lower), xp.flatnonzero(~lower))
            first, second = (_outer_products(scores.take(rows), groups[rows])[0] for rows in halves)
            return first + second, len(distinct)
    totals = scores.group_totals(groups)
    return to_host(totals.T @ totals), len(totals)
