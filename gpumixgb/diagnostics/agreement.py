"""Whether chains differ by more than chance, and what to do then."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from scipy.special import fdtri

from gpumixgb.engine.trace import Trace

_FALSE_ALARMS = 0.05
# Chains that mix well still remember their last iteration, by about this correlation.
_MEMORY = 0.25
_HARMLESS = 1.1
_CHAINLESS = ("naive", "sample", "amelia", "missranger")


def rhat_limit(trace: Trace) -> float:
    """The R-hat that no column is likely to pass when chains agree.

    R-hat is a function of the F statistic that compares the chains' means. The limit is that test's, with
    Bonferroni's allowance for the number of columns, and with F inflated as by an AR(1) chain.
    """
    chains, iterations, columns = trace.means.shape
    kept = iterations - iterations // 3
    lags = np.arange(1, kept)
    of_mean = (1 + 2 * ((1 - lags / kept) * _MEMORY**lags).sum()) / kept
    inflation = (kept - 1) * of_mean / (1 - of_mean)
    critical = fdtri(chains - 1, chains * (kept - 1), 1 - _FALSE_ALARMS / columns)
    return max(_HARMLESS, float(np.sqrt((kept - 1 + inflation * critical) / kept)))


def unchecked(trace: Trace, settings: Mapping[str, Any]) -> str | None:
    """Why agreement cannot be judged, or None when it can."""
    if not trace.means.size:
        return "There is no record of iterations: nothing was iterated, or the imputing was done elsewhere."
    if settings.get("method") in _CHAINLESS:
        return "This method runs no chain of random draws, so there are no chains to compare."
    if not trace.rhat():
        return "Chains were not compared, as that takes m of 2 or more and maxit of 3 or more."
    if settings.get("bootstrap") and not settings.get("out_of_bag"):
        return (
            "This method keeps one bootstrap sample for a whole chain, so chains differ by design and R-hat "
            "stays above 1. Look instead for a drift that all chains share."
        )
    return None


def worst_first(trace: Trace) -> list[Hashable]:
    rhat = trace.rhat()
    return sorted(trace.names, key=lambda name: -rhat.get(name, 0))


def disagreeing(trace: Trace, settings: Mapping[str, Any]) -> list[Hashable]:
    """The columns whose chains differ by more than chance, the worst first."""
    if unchecked(trace, settings):
        return []
    rhat, limit = trace.rhat(), rhat_limit(trace)
    return [name for name in worst_first(trace) if rhat[name] > limit]


def chain_warning(trace: Trace, settings: Mapping[str, Any]) -> str | None:
    if not (names := disagreeing(trace, settings)):
        return None
    rhat = trace.rhat()
    listed = ", ".join(f"{name!r} (R-hat {rhat[name]:.1f})" for name in names[:5])
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return (
        f"The chains disagree on {listed}{more}; chance explains up to {rhat_limit(trace):.1f}. "
        f"Impute again with maxit={max(20, 3 * trace.means.shape[1])}. If that does not help, look for "
        "columns that nearly repeat each other and go missing together, and exclude one of them."
    )
