"""Complete-data analyses. Each gives an estimate, its variance and its degrees of freedom, by name."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpumixgb.models.design import Design
from gpumixgb.models.fit import fit_model
from gpumixgb.table.column import Column
from gpumixgb.table.encode import encode

Estimates = dict[str, tuple[float, float, float]]
Analysis = Callable[[pd.DataFrame], Estimates]

ICC = "ICC of "


def _average(values: np.ndarray) -> tuple[float, float, float]:
    return values.mean(), values.var(ddof=1) / len(values), len(values) - 1


def mean(column: str) -> Analysis:
    return lambda table: {f"mean of {column}": _average(table[column].to_numpy())}


def share(column: str, *levels: object) -> Analysis:
    return lambda table: {
        f"share of {column}={level}": _average((table[column] == level).to_numpy(float)) for level in levels
    }


def sd(column: str) -> Analysis:
    def analysis(table: pd.DataFrame) -> Estimates:
        values = table[column].to_numpy()
        _, variance, df = _average((values - values.mean()) ** 2)
        return {f"SD of {column}": (values.std(ddof=1), variance / (4 * values.var(ddof=1)), df)}

    return analysis


def first_share_or_mean(column: str) -> Analysis:
    """Estimate the share of a category's first level, or the mean of a number."""

    def analysis(table: pd.DataFrame) -> Estimates:
        levels = getattr(table[column].dtype, "categories", None)
        return (mean(column) if levels is None else share(column, levels[0]))(table)

    return analysis


def change(first: str, last: str) -> Analysis:
    """Estimate the mean of `last` less `first`, in a table with a row for each person."""
    return lambda table: {"change": _average((table[last] - table[first]).to_numpy())}


def change_over_visits(column: str, cluster: str, time: str) -> Analysis:
    """Estimate the mean change from the first visit to the last, in a table with a row for each visit."""

    def analysis(table: pd.DataFrame) -> Estimates:
        first, last = (
            table[table[time] == visit].set_index(cluster)[column]
            for visit in table[time].agg(["min", "max"])
        )
        return {"change": _average((last - first).dropna().to_numpy())}

    return analysis


def icc(column: str, cluster: str) -> Analysis:
    """Estimate the intraclass correlation by one-way ANOVA, with its jackknife variance over clusters."""

    def analysis(table: pd.DataFrame) -> Estimates:
        codes, values = pd.factorize(table[cluster])[0], table[column].to_numpy(float)
        sizes, sums, squares = (np.bincount(codes, (values - values.mean()) ** power) for power in range(3))
        parts = np.array([np.ones(len(sizes)), sizes, sizes**2, sums, sums**2 / sizes, squares])
        totals, df = parts.sum(axis=1), len(sizes) - 1
        return {ICC + column: (_anova_icc(*totals), df * _anova_icc(*(totals[:, None] - parts)).var(), df)}

    return analysis


def _anova_icc(*totals: np.ndarray) -> np.ndarray:
    clusters, rows, squared_sizes, total, explained, squares = totals
    between, within = (
        (explained - total**2 / rows) / (clusters - 1),
        (squares - explained) / (rows - clusters),
    )
    size = (rows - squared_sizes / rows) / (clusters - 1)
    return (between - within) / (between + (size - 1) * within)


@dataclass(frozen=True)
class Regression:
    """A model's coefficients. `sandwich` gives errors that are robust by row, and `cluster` by cluster."""

    formula: str
    family: str = "gaussian"
    intercept: bool = False
    sandwich: bool = False
    cluster: str | None = None

    def __call__(self, table: pd.DataFrame) -> Estimates:
        values = {}

        def read(name: Hashable) -> Column:
            column = encode(name, table[name])
            values[name] = column.values
            return column

        design = Design(self.formula, list(table), read, self.family)
        units = np.arange(len(table)) if self.sandwich else None
        if self.cluster:
            units = pd.factorize(table[self.cluster])[0]
        x, outcome = design.matrix(values), design.outcome(values)
        fit = fit_model(design.family, x, outcome, cluster=units, terms=design.terms)
        return {
            term: (estimate, variance, fit.dfcom)
            for term, estimate, variance in zip(design.terms, fit.coef, np.diag(fit.covariance), strict=True)
            if self.intercept or term != "Intercept"
        }


slopes = Regression
