"""Training XGBoost on rows of the matrix, which stay on their device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import xgboost

from gpumixgb.device import Array, namespace
from gpumixgb.methods.base import Context
from gpumixgb.table.matrix import gather

_SKETCHED_ROWS = 20_000


class Rows(NamedTuple):
    """Rows to train or validate on. `block` has a row for each predictor, and `margin` one for each class."""

    block: Array
    labels: Array
    weights: Array | None = None
    margin: Array | None = None


class EarlyStopping(NamedTuple):
    """Stop after `patience` rounds in which the validation loss has not fallen by the share `least_gain`.

    A loss below `floor` counts as that much, so that a near-perfect fit is not polished for ever.
    """

    validation: Rows
    patience: int
    least_gain: float
    floor: float = 0.0


class _Booster(xgboost.Booster):
    def _assign_dmatrix_features(self, data: xgboost.DMatrix) -> None:
        """Skip XGBoost's decoding of every column's type at each round. A booster's matrices all agree."""


class Trainer:
    """Trains boosters on one set of columns, whose bin edges are found once, from `sketched` values."""

    def __init__(self, context: Context, columns: Sequence[int], sketched: Array, bins: int) -> None:
        self.columns, self._check = list(columns), context.check
        self._params = {"max_bin": bins, **context.settings.xgb_params, "tree_method": "hist"}
        self._params |= {"device": context.device.name, "nthread": context.threads}
        self._fine_params = dict(context.settings.fine_params)
        features = [context.matrix.features[index] for index in columns]
        types = ["c" if feature.levels > 2 else "q" for feature in features]
        # On a GPU, a matrix does not inherit the feature types of its reference.
        self._layout: dict[str, Any] = {"nthread": context.threads}
        if "c" in types:
            self._layout |= {"feature_types": types, "enable_categorical": True}
        self._bins = int(self._params["max_bin"])
        self._edges = xgboost.QuantileDMatrix(sketched.T, max_bin=self._bins, **self._layout)

    def train(
        self,
        rows: Rows,
        classes: int,
        rounds: int,
        seed: int,
        stopping: EarlyStopping | None = None,
        is_fine: bool = False,
    ) -> tuple[xgboost.Booster, int]:
        """Train a booster, and count the rounds to use: all, or as many as help on the validation rows."""
        params = self._params | (self._fine_params if is_fine else {}) | _objective(classes) | {"seed": seed}
        if rows.margin is not None:
            params["base_score"] = 0.5 if classes else 0.0
        training = xgboost.QuantileDMatrix(**self._arguments(rows), ref=self._edges, max_bin=self._bins)
        # `xgboost.train` would add callbacks to each round, and a copy of the model at the end.
        if stopping is None:
            booster = _Booster(params, [training])
            for done in range(rounds):
                self._check()
                booster.update(training, done)
            return booster, rounds
        # Rows that are only predicted are quicker without bins.
        validation = xgboost.DMatrix(**self._arguments(stopping.validation))
        booster = _Booster(params, [training, validation])

        def loss() -> float:
            return float(booster.eval(validation).rpartition(":")[2])

        best, least = 0, loss()
        for done in range(rounds):
            self._check()
            booster.update(training, done)
            if (now := loss()) < least - stopping.least_gain * max(least, stopping.floor):
                best, least = done + 1, now
            elif done + 1 - best >= stopping.patience:
                break
        return booster, best

    def _arguments(self, rows: Rows) -> dict[str, Any]:
        margin = None if rows.margin is None else namespace(rows.margin).ascontiguousarray(rows.margin.T)
        arrays = {"data": rows.block.T, "label": rows.labels, "weight": rows.weights, "base_margin": margin}
        return arrays | self._layout


def sketch(context: Context, values: Array, columns: Sequence[int], most: int = _SKETCHED_ROWS) -> Array:
    """Gather rows that give about the bin edges that all would, with every level and all extremes."""
    xp = namespace(values)
    if len(values) <= most:
        return gather(values, xp.arange(len(values)), columns)
    # Steps of the golden ratio fall in with no period that the rows may have.
    counter = xp.arange(most)
    block = gather(values, (counter * 0.6180339887498949 % 1 * len(values)).astype("int64"), columns)
    for place, index in enumerate(columns):
        if levels := context.matrix.features[index].levels:
            block[place] = counter % levels
        else:
            block[place, 0], block[place, 1] = xp.nanmin(values[:, index]), xp.nanmax(values[:, index])
    return block


def _objective(classes: int) -> dict[str, Any]:
    if classes > 2:
        return {"objective": "multi:softprob", "num_class": classes}
    return {"objective": "binary:logistic" if classes else "reg:squarederror"}
