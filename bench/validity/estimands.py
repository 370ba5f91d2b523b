"""Complete-data analyses. Each gives an estimate, its variance and its degrees of freedom, by name."""

from collections.abc import Callable, Hashable

import numpy as np
import pandas as pd

from gpumixgb.models.design import Design
from gpumixgb.models.fit import fit_model
from gpumixgb.table.column import Column
from gpumixgb.table.encode import encode

Estimates = dict[str, tuple[float, float, float]]
Analysis = Callable[[pd.DataFrame], Estimates]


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


def slopes(formula: str, family: str = "gaussian", intercept: bool = False) -> Analysis:
    def analysis(table: pd.DataFrame) -> Estimates:
        values = {}

        def read(name: Hashable) -> Column:
            column = encode(name, table[name])
            values[name] = column.values
            return column

        design = Design(formula, list(table), read, family)
        fit = fit_model(design.family, design.matrix(values), design.outcome(values), terms=design.terms)
        return {
            term: (estimate, variance, fit.dfcom)
            for term, estimate, variance in zip(design.terms, fit.coef, np.diag(fit.covariance), strict=True)
            if intercept or term != "Intercept"
        }

    return analysis
