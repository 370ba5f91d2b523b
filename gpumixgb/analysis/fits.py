"""Pooling of models that were fitted elsewhere, and of plain arrays."""

import math
from collections.abc import Hashable, Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gpumixgb.analysis.result import Pooled
from gpumixgb.analysis.rules import require_several
from gpumixgb.device import to_host
from gpumixgb.errors import InputError, ModelError


def pool(
    fits: Iterable[Any] | None = None,
    *,
    estimates: Any = None,
    covariances: Any = None,
    dfcom: float | None = None,
    terms: Sequence[Hashable] | None = None,
) -> Pooled:
    """Combine the same analysis of each completed table by Rubin's rules.

    The estimates should be roughly normal, so pool a ratio on the log scale.

    Parameters
    ----------
    fits
        One fitted model for each table, with `params` and `cov_params()` as in statsmodels. Terms are matched
        by name.
    estimates, covariances
        In place of `fits`: arrays of m x k and m x k x k, or m estimates and m variances of one quantity.
    dfcom
        The degrees of freedom without gaps. By default the least among the fits (events less coefficients
        for a Cox model), and infinite for arrays.
    terms
        Names for the k coefficients. By default their labels, or else 0 to k - 1.
    """
    if (estimates is None, covariances is None) != (fits is not None,) * 2:
        raise InputError("Give either a list of fits, or both estimates= and covariances=.")
    if dfcom is not None and not (isinstance(dfcom, Real) and dfcom > 0):
        raise InputError(f"dfcom must be a positive number or None, not {dfcom!r}.")
    r_squared = []
    if fits is not None:
        fits = _checked(fits)
        estimates, covariances = [_params(fit) for fit in fits], [fit.cov_params() for fit in fits]
        dfcom = dfcom or min(map(_dfcom, fits))
        if all(hasattr(fit, name) for fit in fits for name in ("rsquared", "rsquared_adj", "nobs")):
            r_squared = [(fit.rsquared, fit.rsquared_adj, fit.nobs) for fit in fits]
    labels, q, u = _aligned(estimates, covariances)
    names = labels if terms is None else [terms] if isinstance(terms, str) else list(terms)
    if len(names) != len(labels) or len(set(names)) != len(names):
        raise InputError(f"terms must be {len(labels)} distinct name(s), not {names}.")
    return Pooled(names, q, u, dfcom or math.inf, r_squared=r_squared)


def _checked(fits: Any) -> list[Any]:
    if not isinstance(fits, Iterable):
        raise InputError("fits must be a list with one fitted model for each completed table.")
    fits = list(fits)
    require_several(len(fits))
    for number, fit in enumerate(fits, 1):
        if not (hasattr(fit, "params") and hasattr(fit, "cov_params")) or np.ndim(fit.params) != 1:
            raise InputError(
                f"Fit {number} ({type(fit).__name__}) needs a vector `params` and `cov_params()`. For other "
                "models pass estimates= and covariances=; for a formula use Imputations.pool."
            )
        if not getattr(fit, "converged", getattr(fit, "mle_retvals", {}).get("converged", True)):
            raise ModelError(f"Fit {number} did not converge. Allow more iterations, or simplify the model.")
        if (getattr(getattr(fit, "model", None), "rank", None) or math.inf) < len(fit.params):
            raise ModelError(f"Fit {number} has collinear terms. Leave one of them out.")
    return fits


def _params(fit: Any) -> Any:
    """The coefficients, labelled where the model knows their names."""
    names = getattr(getattr(fit, "model", None), "exog_names", None)
    if isinstance(fit.params, pd.Series) or names is None or len(names) != len(fit.params):
        return fit.params
    return pd.Series(fit.params, names)


def _dfcom(fit: Any) -> float:
    status = getattr(getattr(fit, "model", None), "status", None)
    if status is not None:
        return max(int(np.count_nonzero(status)) - len(fit.params), 1)
    df = getattr(fit, "df_resid_inference", None) or getattr(fit, "df_resid", None)
    return math.inf if df is None else max(float(df), 1)


def _aligned(estimates: Any, covariances: Any) -> tuple[list[Hashable], np.ndarray, np.ndarray]:
    """The terms, with m x k and m x k x k arrays in their order."""
    if isinstance(estimates, pd.DataFrame):
        estimates = [row for _, row in estimates.iterrows()]
    labelled = isinstance(estimates, list | tuple) and all(isinstance(each, pd.Series) for each in estimates)
    indexes = [each.index for each in estimates] if labelled else []
    for number, index in enumerate(indexes, 1):
        if odd := sorted(set(index) ^ set(indexes[0]), key=str):
            raise ModelError(
                f"Fits 1 and {number} differ in the terms {odd}. Give each category the same levels in every "
                "table, or use Imputations.pool."
            )
        if not index.is_unique:
            raise ModelError(f"Fit {number} has two terms of one name. Rename one of them.")
    q, u = _numbers("estimates", estimates), _numbers("covariances", covariances)
    require_several(len(q))
    if q.size == u.size == len(q) == len(u):
        q, u = q.reshape(-1, 1), u.reshape(-1, 1, 1)
    if q.ndim != 2 or u.shape != (*q.shape, q.shape[1]) or not q.size:
        raise InputError(
            f"estimates must be m x k and covariances m x k x k, not {q.shape} and {u.shape}. "
            "Pass whole covariance matrices, not standard errors."
        )
    if not indexes:
        return list(range(q.shape[1])), q, u
    for i, (index, matrix) in enumerate(zip(indexes, covariances, strict=True)):
        order = index.get_indexer(indexes[0])
        q[i], u[i] = q[i, order], u[i][np.ix_(order, order)]
        if isinstance(matrix, pd.DataFrame) and set(matrix.index) == set(matrix.columns) == set(index):
            u[i] = matrix.loc[indexes[0], indexes[0]]
    return list(indexes[0]), q, u


def _numbers(option: str, given: Any) -> np.ndarray:
    try:
        parts = [to_host(part) for part in given] if isinstance(given, list | tuple) else to_host(given)
        return np.array(parts, dtype=float, ndmin=1)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {option} must be numbers, of the same shape in every imputation.") from error
