"""Each chain's means and variances by iteration, and what they say about convergence."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd
from scipy.special import fdtri

from gpumixgb.table.matrix import Feature

_NEGLIGIBLE = 0.02
_FALSE_ALARMS = 0.05
# Chains that mix well still remember their last iteration, by about this correlation.
_AUTOCORRELATION = 0.25
_HARMLESS_RHAT = 1.1


@dataclass(frozen=True)
class Trace:
    """`means` and `variances` of the imputed cells are chains by iterations by `names`."""

    names: list[Hashable]
    means: np.ndarray
    variances: np.ndarray
    negligible: frozenset[Hashable] = frozenset()
    """The columns in which the chains differ too little to move an estimate."""

    @classmethod
    def empty(cls, m: int) -> "Trace":
        return cls([], np.empty((m, 0, 0)), np.empty((m, 0, 0)))

    @classmethod
    def of(cls, features: Sequence[Feature], moments: np.ndarray, gaps: Sequence[int], rows: int) -> "Trace":
        """Convert means and variances from the matrix's units. Each column has `gaps` among the `rows`."""
        centre, scale = np.array([(feature.centre, feature.scale) for feature in features]).T
        names = [feature.name for feature in features]
        # How far chains differ in a completed column's mean, against that mean's own sampling variance.
        between = moments[..., 0].var(axis=0).max(axis=0) * (np.array(gaps) / rows) ** 2
        is_small = between <= _NEGLIGIBLE * np.maximum(moments[..., 1].mean(axis=(0, 1)), 0.1) / rows
        negligible = frozenset(compress(names, is_small))
        return cls(names, centre + scale * moments[..., 0], scale**2 * moments[..., 1], negligible)

    def frame(self) -> pd.DataFrame:
        chain, iteration, column = np.indices(self.means.shape).reshape(3, -1)
        return pd.DataFrame(
            {
                "column": [self.names[index] for index in column],
                "chain": chain + 1,
                "iteration": iteration + 1,
                "mean": self.means.ravel(),
                "variance": self.variances.ravel(),
            }
        )

    def rhat(self) -> dict[Hashable, float]:
        """Compute Gelman and Rubin's (1992) statistic for the means, after a third of the iterations."""
        chains, iterations, _ = self.means.shape
        if chains < 2 or iterations < 3:
            return {}
        means = self.means[:, iterations // 3 :]
        means = means - means[:1, :1]
        length = means.shape[1]
        within, between = means.var(axis=1, ddof=1).mean(axis=0), means.mean(axis=1).var(axis=0, ddof=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = np.sqrt((length - 1) / length + between / within)
        return dict(zip(self.names, np.where(within + between == 0, 1.0, ratio).tolist(), strict=True))

    def rhat_limit(self) -> float:
        """Compute the R-hat that no column is likely to pass when chains agree, where `rhat` has values.

        R-hat is a function of the F statistic that compares the chains' means. The limit is that test's, with
        Bonferroni's allowance for the number of columns, and with F inflated as by an AR(1) chain.
        """
        chains, iterations, columns = self.means.shape
        length = iterations - iterations // 3
        lags = np.arange(1, length)
        of_mean = (1 + 2 * ((1 - lags / length) * _AUTOCORRELATION**lags).sum()) / length
        inflation = (length - 1) * of_mean / (1 - of_mean)
        critical = fdtri(chains - 1, chains * (length - 1), 1 - _FALSE_ALARMS / columns)
        return max(_HARMLESS_RHAT, float(np.sqrt((length - 1 + inflation * critical) / length)))

    def disagreeing(self) -> list[Hashable]:
        """List the columns whose chains differ by more than chance, the worst first."""
        if not (rhat := self.rhat()):
            return []
        limit = self.rhat_limit()
        return sorted(
            (name for name in rhat if rhat[name] > limit and name not in self.negligible),
            key=lambda name: -rhat[name],
        )
