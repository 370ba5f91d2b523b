"""Multiple imputation through XGBoost, on the GPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpumixgb.errors import DeviceError, InputError, ModelError, PassedThroughWarning

if TYPE_CHECKING:
    from gpumixgb.api import impute
    from gpumixgb.example import example_table
    from gpumixgb.imputations import Imputations
    from gpumixgb.pooling import pool

__version__ = "0.1.0"
__all__ = [
    "DeviceError",
    "Imputations",
    "InputError",
    "ModelError",
    "PassedThroughWarning",
    "example_table",
    "impute",
    "pool",
]

# Imported on first use, so that `gpumixgb --help` waits for neither pandas nor XGBoost.
_HOMES = {"impute": "api", "example_table": "example", "Imputations": "imputations", "pool": "pooling"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpumixgb' has no attribute {name!r}")
    return getattr(import_module(f"gpumixgb.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
