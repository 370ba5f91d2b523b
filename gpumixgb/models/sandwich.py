"""The middle of a sandwich covariance, for independent rows, clusters and stratified samples."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpumixgb.device import Array, namespace
from gpumixgb.errors import ModelError
from gpumixgb.models.matrix import cross_product, is_sparse, scale_rows, sparse_rows
from gpumixgb.models.sums import group_sums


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

    cluster: Array = None
    strata: Array = None
    sizes: Array = None

    def take(self, rows: Array) -> "Sampling":
        return Sampling(*(None if each is None else each[rows] for each in vars(self).values()))

    def meat(self, scores: Any) -> tuple[np.ndarray, int]:
        """Estimate the covariance of the sum of the n x k scores, with its degrees of freedom.

        It is the sum of the outer products of the clusters' totals, less those of the strata's means.
        """
        if self.sizes is not None:
            scores = scale_rows(scores, (self.sizes / (self.sizes - 1)) ** 0.5)
        totals = scores if self.cluster is None else group_totals(scores, self.cluster)
        meat, clusters, strata = cross_product(totals), totals.shape[0], 1
        if self.strata is not None:
            means = group_totals(scale_rows(scores, self.sizes**-0.5), self.strata)
            meat, strata = meat - cross_product(means), means.shape[0]
        if clusters <= strata:
            raise ModelError(
                f"Sandwich errors need at least two clusters in these rows{' of a stratum' * (strata > 1)}. "
                "Use more rows, or another column as cluster=."
            )
        return meat * (clusters / (clusters - 1) if self.sizes is None else 1), clusters - strata


def group_totals(scores: Any, groups: Array) -> Any:
    """Add up the rows of a dense or sparse matrix within each group, in sorted order."""
    if not is_sparse(scores):
        return group_sums(scores.T, groups).T
    xp = namespace(groups)
    distinct, codes = xp.unique(groups, return_inverse=True)
    return sparse_rows([codes], [xp.ones(len(codes))], len(distinct)).T @ scores
