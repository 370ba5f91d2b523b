"""Lets XGBoost take the stand-in's arrays: it works on the CPU, and reports the device that it was given."""

import json
from functools import wraps
from unittest.mock import patch

import numpy as np
import xgboost

from stand_in.arrays import ndarray

_DATA_METHODS = {
    xgboost.DMatrix: ("__init__", "set_info", "set_label", "set_weight", "set_base_margin", "set_float_info"),
    xgboost.QuantileDMatrix: ("__init__",),
    xgboost.Booster: ("boost",),
}


def _host(value):
    return value._host if isinstance(value, ndarray) else value


def _device(booster):
    return getattr(booster, "stand_in_device", "cpu")


def _taking_device_arrays(method):
    def replacement(self, *args, **kwargs):
        reference = kwargs.get("ref")
        on_device = any(isinstance(value, ndarray) for value in (*args, *kwargs.values()))
        if on_device and reference and "c" in (reference.feature_types or ()):
            assert kwargs.get("feature_types"), "On a GPU, a matrix does not inherit feature types."
        return method(self, *map(_host, args), **{key: _host(value) for key, value in kwargs.items()})

    return replacement


def _set_param(method):
    def replacement(self, params, value=None):
        pairs = [(params, value)] if isinstance(params, str) else params
        pairs = list(pairs.items() if hasattr(pairs, "items") else pairs)
        for key, device in pairs:
            if key == "device":
                self.stand_in_device = "cuda:0" if device == "cuda" else device
        return method(self, [pair for pair in pairs if pair[0] != "device"])

    return replacement


def _save_config(method):
    def replacement(self):
        config = json.loads(method(self))
        config["learner"]["generic_param"]["device"] = _device(self)
        return json.dumps(config)

    return replacement


def _slice(method):
    def replacement(self, rounds):
        part = method(self, rounds)
        part.stand_in_device = _device(self)
        return part

    return replacement


def _inplace_predict(method):
    def replacement(self, data, *args, **kwargs):
        on_device = isinstance(data, ndarray)
        assert on_device == (_device(self) != "cpu"), "XGBoost would copy between mismatched devices."
        result = _taking_device_arrays(method)(self, data, *args, **kwargs)
        return ndarray(np.array(result)) if on_device else result

    return replacement


def _set_config(function):
    return lambda **config: function(**config | {"use_cuda_async_pool": False})


def patches():
    """Yield the patches, each of which is a context manager."""
    wrappers = [
        (owner, name, _taking_device_arrays) for owner, names in _DATA_METHODS.items() for name in names
    ]
    wrappers += [
        (xgboost.Booster, "set_param", _set_param),
        (xgboost.Booster, "save_config", _save_config),
        (xgboost.Booster, "__getitem__", _slice),
        (xgboost.Booster, "inplace_predict", _inplace_predict),
        (xgboost.config, "set_config", _set_config),
        (xgboost, "build_info", lambda function: lambda: function() | {"USE_CUDA": True}),
    ]
    for owner, name, wrapper in wrappers:
        original = getattr(owner, name)
        yield patch.object(owner, name, wraps(original)(wrapper(original)))
