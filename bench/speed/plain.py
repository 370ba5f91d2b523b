"""The yardsticks at equal work: a plain port of Algorithm 1 of Deng and Lumley (2022), and its fits alone."""

import json
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import xgboost

from bench.speed.coding import decode, encode, incomplete, level_counts

ROUNDS, DONORS = 100, 5


def impute(table: pd.DataFrame, m: int, seed: int, device: str) -> list[pd.DataFrame]:
    """One iteration, on host arrays, with a DMatrix for each fit and the chains one after another."""
    generator, levels = np.random.default_rng(seed), level_counts(table)
    start, gaps = _start(table, generator)
    # Each device gets its faster way to take host arrays.
    matrix = xgboost.QuantileDMatrix if device == "cpu" else xgboost.DMatrix
    tables = []
    for _ in range(m):
        values, resample = start.copy(), np.sort(generator.integers(len(start), size=len(start)))
        for at, missing in gaps.items():
            others, column = np.delete(values, at, axis=1), values[:, at]
            layout, rows = _layout(levels[:at] + levels[at + 1 :]), resample[~missing[resample]]
            data = matrix(np.delete(start.take(rows, axis=0), at, axis=1), column[rows], **layout)
            booster = xgboost.train(_parameters(levels[at], device), data, ROUNDS)
            if not json.loads(booster.save_config())["learner"]["generic_param"]["device"].startswith(device):
                raise RuntimeError("XGBoost fell back to the CPU")

            asked = others[missing] if levels[at] else others
            if device == "cpu":
                predicted = booster.inplace_predict(asked)
            else:
                predicted = booster.predict(xgboost.DMatrix(asked, **layout))
            if levels[at]:
                column[missing] = predicted.argmax(axis=1) if levels[at] > 2 else predicted > 0.5
            else:
                column[missing] = column[~missing][match(predicted[~missing], predicted[missing], generator)]
        tables.append(decode(table, ((at, values[:, at]) for at in gaps)))
    return tables


def match(donors: np.ndarray, recipients: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """A random one of each recipient's nearest donors, which are neighbours once sorted."""
    order, k = np.argsort(donors), min(DONORS, len(donors))
    keys = donors[order]
    first = np.searchsorted((keys[:-k] + keys[k:]) / 2, recipients)
    return order[first + generator.integers(k, size=len(recipients))]


def bare_fits(table: pd.DataFrame, m: int, seed: int) -> float:
    """The seconds that XGBoost takes, on all cores, to quantise and train as "mixgb-boot" does.

    Bin edges are sketched once and bootstrap counts are weights. Predicting and copying rows are not counted.
    """
    generator, levels = np.random.default_rng(seed), level_counts(table)
    values, gaps = _start(table, generator)
    layout, began = _layout(levels), perf_counter()
    edges = xgboost.QuantileDMatrix(values, **layout)
    seconds = perf_counter() - began
    for _ in range(m):
        counts = np.bincount(generator.integers(len(values), size=len(values)), minlength=len(values))
        for at, missing in gaps.items():
            rows = np.flatnonzero((counts > 0) & ~missing)
            block, labels, weights = (
                values.take(rows, axis=0),
                values[rows, at],
                counts[rows].astype("float32"),
            )
            block[:, at] = 0
            began = perf_counter()
            data = xgboost.QuantileDMatrix(block, labels, weight=weights, ref=edges, **layout)
            booster = xgboost.Booster(_parameters(levels[at], "cpu"), [data])
            for done in range(ROUNDS):
                booster.update(data, done)
            seconds += perf_counter() - began
    return seconds


def _start(table: pd.DataFrame, generator: np.random.Generator) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """The table with normal draws and modes in its gaps, and where those are, in the order of visits."""
    values, levels, gaps = encode(table, "float32"), level_counts(table), {}
    for at in incomplete(table):
        column = values[:, at]
        gaps[at] = missing = np.isnan(column)
        seen = column[~missing]
        if levels[at]:
            column[missing] = np.bincount(seen.astype("int64")).argmax()
        else:
            column[missing] = generator.normal(seen.mean(), seen.std(), missing.sum())
    return np.ascontiguousarray(values), gaps


def _layout(levels: list[int]) -> dict[str, Any]:
    types = ["c" if count > 2 else "q" for count in levels]
    return {"feature_types": types, "enable_categorical": True} if "c" in types else {}


def _parameters(levels: int, device: str) -> dict[str, Any]:
    shared = {"max_depth": 3, "eta": 0.3, "tree_method": "hist", "device": device}
    if levels > 2:
        return shared | {"objective": "multi:softprob", "num_class": levels}
    return shared | {"objective": "binary:logistic" if levels else "reg:squarederror"}
