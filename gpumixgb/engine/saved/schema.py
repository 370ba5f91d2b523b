"""Format 2 of a saved model: its records, and how a model becomes JSON and plain binary members.

The names in `RECORDS` are the format. A class or an attribute may be renamed freely, by changing only the
right-hand side here. A new key needs a default in its class; any other change needs a new format.
"""

import io
from dataclasses import dataclass, field, replace
from datetime import date, time, timedelta
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xgboost

from gpumixgb.device import Device, on_gpu, to_host
from gpumixgb.engine.saved.fitted import ColumnModels, DonorValues, FittedClusters, FittedIds, FittedModel
from gpumixgb.methods.compatible_draws import OutcomeDraw, PredictorDraw, Proposal
from gpumixgb.methods.constant import GroupSampler
from gpumixgb.methods.covariance import Exchangeable, Levels
from gpumixgb.methods.discriminant import LevelDraw
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.marginal import MarginalFill
from gpumixgb.methods.mixed import FixedTerms, MixedModel
from gpumixgb.methods.model import LevelEffects, LinearFit, Model, Trees
from gpumixgb.methods.multilevel import MixedSampler
from gpumixgb.methods.noise import Noise
from gpumixgb.methods.outcome import OutcomeModel, Parameters
from gpumixgb.methods.regression import RegressionDraw
from gpumixgb.methods.residuals import Memory, ResidualModel
from gpumixgb.methods.rules import Limits
from gpumixgb.methods.samplers import Matching, Output, Prediction, RandomDonor, ResidualShift
from gpumixgb.methods.serial import Serial
from gpumixgb.methods.spells import Persistence
from gpumixgb.methods.strata import PropensityStrata
from gpumixgb.methods.tails import Tail
from gpumixgb.methods.tilting import Tilt, ValueStatistics
from gpumixgb.methods.two_part import TwoPart
from gpumixgb.methods.units import ModelColumn
from gpumixgb.plan.clusters import TimeScale
from gpumixgb.plan.relations import Findings
from gpumixgb.table.column import Kind
from gpumixgb.table.grid import Grid
from gpumixgb.table.matrix import Feature

FORMAT = 2


def _keys(*same: str, **attributes: str) -> dict[str, str]:
    """Map a record's keys to the attributes that hold them."""
    return {key: key for text in same for key in text.split()} | attributes


# Loading builds these and nothing else.
RECORDS: dict[str, tuple[type, dict[str, str]]] = {
    "model": (
        FittedModel,
        _keys(
            "names columns fillable by groups where derived m seed settings findings clusters never_together",
            passed_through="passed",
        ),
    ),
    "column": (DonorValues, _keys("feature values cells")),
    "feature": (Feature, _keys("name position kind gaps levels centre scale floating origin")),
    "kind": (Kind, _keys("value")),
    "column models": (
        ColumnModels,
        _keys("index labels classes class_starts limits places first_samplers samplers"),
    ),
    "limits": (
        Limits,
        _keys(
            "exact low high delta low_text high_text shifts grid",
            "has_sparse_donors has_few_donors open_tails",
        ),
    ),
    "grid": (Grid, _keys("step offset decimals low high zero smallest mean")),
    "findings": (Findings, _keys("skipped latent hidden implied equations grids floors answered_shares")),
    "matching": (Matching, _keys("model donors order keys k as_probability strata shift tilt tails")),
    "tilt": (Tilt, _keys("terms statistics residuals coefficients")),
    "value statistics": (ValueStatistics, _keys("table low steps largest_square")),
    "tail": (Tail, _keys("side donor label slope reach")),
    "prediction": (Prediction, _keys("model output")),
    "output": (Output, _keys("value")),
    "random donor": (RandomDonor, _keys("donors cumulative_weights")),
    "regression draw": (RegressionDraw, _keys("fit sigma as_values")),
    "level draw": (LevelDraw, _keys("fit starts")),
    "two parts": (TwoPart, _keys("indicator amount start stop")),
    "marginal fill": (MarginalFill, _keys("how as_values")),
    "strata": (PropensityStrata, _keys("score edges limit")),
    "shift": (
        ResidualShift,
        _keys("labels predictions intercept slope curvature", "log_spread donor_spreads all_labels"),
    ),
    "sum": (Model, _keys("parts")),
    "linear fit": (LinearFit, _keys("terms coefficients limits")),
    "linear terms": (LinearTerms, _keys("columns codes has_gaps factors knots")),
    "level effects": (LevelEffects, _keys("column effects")),
    "predictor draw": (PredictorDraw, _keys("index proposal outcome parameters candidates")),
    "outcome draw": (OutcomeDraw, _keys("name outcome parameters bands donors keys")),
    "proposal": (Proposal, _keys("model residuals edges log_spread grid low high")),
    "outcome model": (
        OutcomeModel,
        _keys("formula family columns others derived sweeps", hidden="outcome_indices"),
    ),
    "model column": (
        ModelColumn,
        _keys("index name kind sample labels origin centre scale edges listed lowest decimals"),
    ),
    "parameters": (Parameters, _keys("estimate beta noise centre hazard times")),
    "noise": (Noise, _keys("sigma spread log_density")),
    "trees": (Trees, _keys("booster rounds columns")),
    "clusters": (FittedClusters, _keys("ids constant time scale")),
    "ids": (FittedIds, _keys("name values")),
    "time scale": (TimeScale, _keys("labels centre scale pace")),
    "group sampler": (GroupSampler, _keys("known sampler donors class_starts coded second_id")),
    "mixed sampler": (
        MixedSampler,
        _keys("model residual memories sampler cells labels likeliest persistence"),
    ),
    "persistence": (Persistence, _keys("stays by_chance")),
    "residual model": (ResidualModel, _keys("contrasts loadings models flattening")),
    "memory": (Memory, _keys("levels sizes by_means")),
    "mixed model": (MixedModel, _keys("fixed covariance coefficients")),
    "fixed terms": (FixedTerms, _keys("terms knots forms sources")),
    "exchangeable": (Exchangeable, _keys("parameters")),
    "serial": (Serial, _keys("parameters lag")),
    "levels": (Levels, _keys("means variances times")),
}
_NAMES = {kind: name for name, (kind, _) in RECORDS.items()}


@dataclass(frozen=True)
class Packed:
    """A model on no device: trees that JSON can hold, which refer by name to the binary `members`."""

    options: Any
    model: Any
    members: dict[str, bytes]

    @classmethod
    def of(cls, options: dict[str, Any], model: FittedModel) -> "Packed":
        packer = _Packer()
        if bounds := options.get("bounds"):
            options = options | {"bounds": _spelled(bounds)}
            model = replace(model, settings=model.settings | {"bounds": _spelled(bounds)})
        return cls(packer.pack(options), packer.pack(model), packer.members)

    def unpack_options(self, device: Device) -> dict[str, Any]:
        return _Unpacker(self.members, device).unpack(self.options)

    def unpack_model(self, device: Device) -> FittedModel:
        """Build the model on a device, which is current."""
        pa.array(pd.PeriodIndex([], freq="D"))  # Only now does pandas tell Arrow of periods and intervals.
        return _Unpacker(self.members, device).unpack(self.model)


def _spelled(bounds: dict[Any, Any]) -> dict[Any, Any]:
    """Write the dates and durations among bounds as the text that stands for them there."""

    def spell(end: Any) -> Any:
        if isinstance(end, timedelta | np.timedelta64):
            return str(pd.Timedelta(end))
        return str(end) if isinstance(end, date | time | np.datetime64) else end

    return {name: type(pair)(map(spell, pair)) for name, pair in bounds.items()}


@dataclass
class _Packer:
    members: dict[str, bytes] = field(default_factory=dict)
    names: dict[bytes, str] = field(default_factory=dict)

    def member(self, suffix: str, data: bytes) -> dict[str, str]:
        """Store the bytes once, however often they occur."""
        name = self.names.setdefault(data, f"{len(self.members)}.{suffix}")
        self.members[name] = data
        return {"member": name}

    def pack(self, value: Any) -> Any:
        if value is None or type(value) in (int, float, str, bool):
            return value
        if name := _NAMES.get(type(value)):
            keys = RECORDS[name][1]
            return {"record": name} | {key: self.pack(getattr(value, keys[key])) for key in keys}
        if isinstance(value, np.ndarray) or on_gpu(value):
            np.save(buffer := io.BytesIO(), to_host(value), allow_pickle=False)
            return self.member("npy", buffer.getvalue())
        if isinstance(value, xgboost.Booster):
            return self.member("ubj", bytes(value.save_raw("ubj")))
        if isinstance(value, pa.DictionaryArray):  # Arrow's streams fail on levels that are intervals.
            codes, levels = self.pack([value.indices, value.dictionary])
            return {"codes": codes, "levels": levels, "ordered": value.type.ordered}
        if isinstance(value, pa.Array):
            batch = pa.record_batch([value], ["values"])
            with pa.ipc.new_stream(buffer := io.BytesIO(), batch.schema) as stream:
                stream.write_batch(batch)
            return self.member("arrow", buffer.getvalue())
        if isinstance(value, dict):
            return {"pairs": [self.pack(list(pair)) for pair in value.items()]}
        if isinstance(value, tuple):
            return {"tuple": self.pack(list(value))}
        if isinstance(value, list):
            return [self.pack(item) for item in value]
        return value.item() if isinstance(value, np.number | np.bool_) else value


@dataclass
class _Unpacker:
    members: dict[str, bytes]
    device: Device
    loaded: dict[str, Any] = field(default_factory=dict)

    def unpack(self, tree: Any) -> Any:
        match tree:
            case list():
                return [self.unpack(item) for item in tree]
            case {"record": name}:
                (kind, attributes), stored = RECORDS[name], tree.keys() - {"record"}
                arguments = {attributes[key]: self.unpack(tree[key]) for key in stored}
                return kind(*arguments.values()) if issubclass(kind, Enum) else kind(**arguments)
            case {"tuple": items}:
                return tuple(self.unpack(items))
            case {"pairs": pairs}:
                return dict(self.unpack(pairs))
            case {"codes": codes, "levels": levels, "ordered": ordered}:
                return pa.DictionaryArray.from_arrays(*self.unpack([codes, levels]), ordered=ordered)
            case {"member": name}:
                if name not in self.loaded:
                    self.loaded[name] = self._load(name, self.members[name])
                return self.loaded[name]
        return tree

    def _load(self, name: str, data: bytes) -> Any:
        if name.endswith(".npy"):
            return self.device.asarray(np.load(io.BytesIO(data), allow_pickle=False))
        if name.endswith(".ubj"):
            booster = xgboost.Booster(model_file=bytearray(data))
            booster.set_param({"device": self.device.name})
            return booster
        batch = pa.ipc.open_stream(data).read_next_batch()
        batch.validate(full=True)
        return batch.column(0)
