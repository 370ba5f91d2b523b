"""Fit a formula to each completed table, on the device that holds them, and pool the fits."""

from collections.abc import Hashable
from functools import cache
from typing import Any

import numpy as np

from gpumixgb.analysis.result import Pooled
from gpumixgb.analysis.rows import Rows
from gpumixgb.analysis.rules import require_several
from gpumixgb.device import Array, namespace
from gpumixgb.engine.completed import Completed
from gpumixgb.errors import ModelError
from gpumixgb.models.design import Design
from gpumixgb.models.fit import Fit, fit_model

_MODELS = {
    "gaussian": "Linear",
    "binomial": "Logistic",
    "poisson": "Poisson",
    "cox": "Cox",
    "ordinal": "Ordinal",
    "multinomial": "Multinomial",
}


def pool_formula(
    completed: Completed,
    formula: str,
    *,
    family: str = "gaussian",
    weights: Any = None,
    cluster: Any = None,
    strata: Any = None,
    subset: Any = None,
    robust: bool | None = None,
) -> Pooled:
    """The work of `Imputations.pool`."""
    m = completed.completions.m
    require_several(m)
    names, read = list(completed.completions.names), cache(completed.read)
    rows = Rows(names, read, subset, weights, cluster)
    design = Design(formula, names, read, family, rows=rows.mask, spare=rows.columns)
    columns = {name: read(name).values for name in (*design.outcome_columns, *design.predictor_columns)}
    arrays = [*columns.values(), rows.mask, rows.weights, rows.cluster]
    distinct = max(len(array) for array in arrays if array is not None)
    fits: list[Fit] = []
    for table in range(distinct):
        try:
            fits.append(_fit(design, columns, rows, table, fits[0].coef if fits else None))
        except ModelError as error:
            if not table:
                raise
            raise ModelError(f"In imputation {table + 1} of {m}: {error}") from error
    fits *= m // distinct
    return Pooled(
        design.coefficients,
        np.array([fit.coef for fit in fits]),
        np.array([fit.covariance for fit in fits]),
        min(fit.dfcom for fit in fits),
        model=f"{_MODELS[design.family]} model {formula}",
        groups=design.groups,
        r_squared=[(*fit.r_squared, fit.rows) for fit in fits if fit.r_squared],
    )


def _fit(
    design: Design, columns: dict[Hashable, Array], rows: Rows, table: int, start: np.ndarray | None
) -> Fit:
    mask = rows.mask
    kept = slice(None) if mask is None else namespace(mask).flatnonzero(mask[table % len(mask)])

    def pick(array: Array) -> Array:
        return None if array is None else array[table % len(array)][kept]

    values = {name: pick(array) for name, array in columns.items()}
    design.check(values)
    return fit_model(
        design.family,
        design.matrix(values),
        design.outcome(values),
        weights=pick(rows.weights),
        offset=design.offset(values),
        cluster=pick(rows.cluster),
        start=start,
        terms=design.terms,
        levels=design.levels,
        strata=design.strata(values),
    )
