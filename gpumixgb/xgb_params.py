"""The check on a user's `xgb_params`."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import xgboost

from gpumixgb.errors import InputError
from gpumixgb.process import restored_warnings

_ALIASES = {"learning_rate": "eta", "n_jobs": "nthread"}
_BY_TYPE = "it follows from each column's type"
_RESERVED = {
    "device": "use the `device` option",
    "seed": "use the `seed` option",
    "random_state": "use the `seed` option",
    "n_estimators": "use the `nrounds` option",
    "nrounds": "use the `nrounds` option",
    "objective": _BY_TYPE,
    "num_class": _BY_TYPE,
    "eval_metric": _BY_TYPE,
    "base_score": _BY_TYPE,
    "monotone_constraints": "each column has a model of its own",
    "interaction_constraints": "each column has a model of its own",
}
_ONLY = {"booster": "gbtree", "tree_method": "hist"}


def checked(params: Any) -> dict[str, Any]:
    """Give the parameters under their main names, once XGBoost has accepted them. Nothing is trained."""
    if not isinstance(params, Mapping) or not all(isinstance(name, str) for name in params):
        raise InputError(f"xgb_params must be a dict such as {{'max_depth': 4}}, not {params!r}.")
    for name, value in params.items():
        if name in _RESERVED:
            raise InputError(f"xgb_params cannot set {name!r}: {_RESERVED[name]}. Remove it.")
        if name in _ONLY and value != _ONLY[name]:
            raise InputError(f"xgb_params: {name} must be {_ONLY[name]!r}, not {value!r}.")
    params = {_ALIASES.get(name, name): value for name, value in params.items() if value is not None}
    try:
        with (
            restored_warnings(),
            warnings.catch_warnings(record=True, action="always") as caught,
            xgboost.config_context(),
        ):
            trial = {**params, "num_feature": 1, "validate_parameters": True, "verbosity": 1}
            xgboost.Booster(trial).save_config()
    except (ValueError, TypeError) as error:
        reason = re.sub(r"^\[.*?\] \S+: ", "", str(error)).splitlines()[0]
        raise InputError(f"XGBoost refuses xgb_params: {reason}") from None
    for warning in caught:
        if unknown := re.search(r"Parameters: \{ (.*) \} are not used", str(warning.message)):
            raise InputError(f"xgb_params has names that XGBoost does not know: {unknown[1]}. Remove them.")
    return params
