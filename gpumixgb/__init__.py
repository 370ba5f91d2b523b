"""Multiple imputation through XGBoost, on the GPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpumixgb.errors import (
    DeviceError,
    InputError,
    ModelError,
    PassedThroughWarning,
    SuspectedCodeWarning,
    UnanswerableWarning,
)
from gpumixgb.version import __version__ as __version__

if TYPE_CHECKING:
    from gpumixgb.accuracy.amputation import ampute
    from gpumixgb.accuracy.boxplots import plot_comparison
    from gpumixgb.accuracy.comparison import compare
    from gpumixgb.accuracy.scores import Scores, score
    from gpumixgb.analysis import pool
    from gpumixgb.analysis.result import Pooled
    from gpumixgb.analysis.rules import RSquared, WaldTest
    from gpumixgb.api import impute
    from gpumixgb.example import example_table
    from gpumixgb.imputations import Imputations
    from gpumixgb.imputer import Imputer, load

__all__ = [
    "DeviceError",
    "Imputations",
    "Imputer",
    "InputError",
    "ModelError",
    "PassedThroughWarning",
    "Pooled",
    "RSquared",
    "Scores",
    "SuspectedCodeWarning",
    "UnanswerableWarning",
    "WaldTest",
    "ampute",
    "compare",
    "example_table",
    "impute",
    "load",
    "plot_comparison",
    "pool",
    "score",
]

# Imported on first use, so that `gpumixgb --help` waits for neither pandas nor XGBoost.
_HOMES = {
    "Imputations": "imputations",
    "Imputer": "imputer",
    "Pooled": "analysis.result",
    "RSquared": "analysis.rules",
    "Scores": "accuracy.scores",
    "WaldTest": "analysis.rules",
    "ampute": "accuracy.amputation",
    "compare": "accuracy.comparison",
    "example_table": "example",
    "impute": "api",
    "load": "imputer",
    "plot_comparison": "accuracy.boxplots",
    "pool": "analysis",
    "score": "accuracy.scores",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpumixgb' has no attribute {name!r}")
    return getattr(import_module(f"gpumixgb.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
