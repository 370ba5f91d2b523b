"""Training XGBoost on rows of the matrix, which stay on their device."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import xgboost

from gpumixgb.device import Array, Device, namespace
from gpumixgb.options import Settings
from gpumixgb.table.matrix import Matrix

_SKETCHED_ROWS = 20_000
_PATIENCE = 4
# A round counts as a gain when it lowers the held-out loss by this share.
_LEAST_GAIN = 1e-4


class Rows(NamedTuple):
    """Rows to learn from or to judge by: a copy of the matrix's `block`, with the hidden columns zeroed."""

    block: Array
    labels: Array
    weights: Array | None = None
    margin: Array | None = None


def gather(
    values: Array, rows: Array, hidden: Collection[int], frozen: Mapping[int, Array] | None = None
) -> Array:
    """A copy of these rows in which hidden columns are constant, so that no tree splits on them.

    Every model then has all the matrix's columns, and all can share one set of bin edges.
    `frozen` has whole columns that stand in for the matrix's own.
    """
    block = values.take(rows, axis=0)
    for index, column in (frozen or {}).items():
        block[:, index] = column[rows]
    block[:, list(hidden) if len(hidden) > 1 else next(iter(hidden))] = 0
    return block


class _Booster(xgboost.Booster):
    def _assign_dmatrix_features(self, data: xgboost.DMatrix) -> None:
        """XGBoost would decode every column's type in Python at each round. All fits share one layout."""


class Trainer:
    """Holds what all fits share: the parameters, and the bin edges, which are sketched once."""

    def __init__(
        self, matrix: Matrix, device: Device, settings: Settings, threads: int, check: Callable[[], None]
    ) -> None:
        """`check` is called before each round, and raises once the run is to stop."""
        self._check = check
        # Bins finer than a small table can support cost time, and let trees fit noise.
        bins = min(max(int(len(matrix.values) ** 0.5 / 2), 32), 256) if settings.out_of_bag else 256
        self._params = {"max_bin": bins, **settings.xgb_params, "device": device.name, "tree_method": "hist"}
        self._params["nthread"] = threads
        # On a GPU, a matrix does not inherit the feature types of its reference.
        self._layout = _feature_types(matrix)
        self._bins = int(self._params["max_bin"])
        self._edges = xgboost.QuantileDMatrix(_sketched(matrix), max_bin=self._bins, **self._layout)

    def hold_out(self, rows: Rows) -> xgboost.DMatrix:
        """Rows that are only predicted, which is quicker without bins."""
        return xgboost.DMatrix(
            rows.block, rows.labels, base_margin=rows.margin, nthread=self._params["nthread"], **self._layout
        )

    def quantise(self, rows: Rows) -> xgboost.DMatrix:
        return xgboost.QuantileDMatrix(
            rows.block,
            rows.labels,
            weight=rows.weights,
            base_margin=rows.margin,
            ref=self._edges,
            max_bin=self._bins,
            nthread=self._params["nthread"],
            **self._layout,
        )

    def train(
        self,
        data: xgboost.DMatrix,
        held_out: xgboost.DMatrix | None,
        classes: int,
        rounds: int,
        seed: int,
        has_margin: bool,
    ) -> tuple[xgboost.Booster, int]:
        """A booster, and how many of its rounds to use: all, or as many as help on the held-out rows."""
        params = self._params | _objective(classes) | {"seed": seed}
        if has_margin:
            params["base_score"] = 0.5 if classes else 0.0
        # `xgboost.train` would add callbacks to each round, and a copy of the model at the end.
        booster = _Booster(params, [data] if held_out is None else [data, held_out])
        if held_out is None:
            for done in range(rounds):
                self._check()
                booster.update(data, done)
            return booster, rounds

        def loss() -> float:
            return float(booster.eval(held_out).rpartition(":")[2])

        best, least = 0, loss()
        for done in range(rounds):
            self._check()
            booster.update(data, done)
            if (now := loss()) < least * (1 - _LEAST_GAIN):
                best, least = done + 1, now
            elif done + 1 - best >= _PATIENCE:
                break
        return booster, best


def _sketched(matrix: Matrix) -> Array:
    """Rows that give about the bin edges that all would, with every level and each column's extremes."""
    values, xp = matrix.values, namespace(matrix.values)
    if len(values) <= _SKETCHED_ROWS:
        return values
    # Steps of the golden ratio fall in with no period that the rows may have.
    counter = xp.arange(_SKETCHED_ROWS)
    block = values.take((counter * 0.6180339887498949 % 1 * len(values)).astype("int64"), axis=0)
    block[0], block[1] = xp.nanmin(values, axis=0), xp.nanmax(values, axis=0)
    for index, feature in enumerate(matrix.features):
        if feature.levels:
            block[:, index] = counter % feature.levels
    return block


def _feature_types(matrix: Matrix) -> dict[str, Any]:
    types = ["c" if feature.levels > 2 else "q" for feature in matrix.features]
    return {"feature_types": types, "enable_categorical": True} if "c" in types else {}


def _objective(classes: int) -> dict[str, Any]:
    if classes > 2:
        return {"objective": "multi:softprob", "num_class": classes}
    return {"objective": "binary:logistic" if classes else "reg:squarederror"}
