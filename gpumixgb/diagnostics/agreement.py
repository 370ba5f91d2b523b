"""Whether chains differ by more than chance, and what to do then."""

from collections.abc import Hashable, Mapping
from typing import Any

from gpumixgb.engine.trace import Trace

_CHAINLESS = ("naive", "sample", "amelia", "missranger")
_PAPER = ("mixgb-boot", "mixgb-noboot", "mixgb-subsample")


def unchecked(trace: Trace, settings: Mapping[str, Any]) -> str | None:
    """Say why agreement cannot be judged, or return None when it can."""
    if not trace.means.size:
        return "There is no record of iterations: nothing was iterated, or the imputing was done elsewhere."
    if settings.get("method") in _CHAINLESS:
        return "This method runs no chain of random draws, so there are no chains to compare."
    if not trace.rhat():
        return "Chains were not compared, as that takes m of 2 or more and maxit of 3 or more."
    if settings.get("method") in _PAPER and settings.get("bootstrap"):
        return (
            "This method keeps one bootstrap sample for a whole chain, so chains differ by design and R-hat "
            "stays above 1. Look instead for a drift that all chains share."
        )
    return None


def worst_first(trace: Trace) -> list[Hashable]:
    """List the traced columns, from the highest R-hat down."""
    rhat = trace.rhat()
    return sorted(trace.names, key=lambda name: -rhat.get(name, 0))


def disagreeing(trace: Trace, settings: Mapping[str, Any]) -> list[Hashable]:
    """List the columns whose chains differ by more than chance, the worst first."""
    return [] if unchecked(trace, settings) else trace.disagreeing()


def chain_warning(trace: Trace, settings: Mapping[str, Any]) -> str | None:
    """Say which columns' chains disagree, if any do, and what to do."""
    if not (names := disagreeing(trace, settings)):
        return None
    rhat = trace.rhat()
    listed = ", ".join(f"{name!r} (R-hat {rhat[name]:.1f})" for name in names[:5])
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return (
        f"The chains disagree on {listed}{more}; chance explains up to {trace.rhat_limit():.1f}. "
        f"Impute again with maxit={max(20, 3 * trace.means.shape[1])}. If that does not help, look for "
        "columns that nearly repeat each other and go missing together, and exclude one of them."
    )
