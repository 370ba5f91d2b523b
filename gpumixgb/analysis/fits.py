"""Pooling of models that were fitted elsewhere, and of plain arrays."""

import math
from collections.abc import Hashable, Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gpumixgb.analysis.foreign import read_fit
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
        One fitted model for each table, with `params` and `cov_params()` as in statsmodels, or the
        results of its `get_margeff()`. Terms are matched by name. A mixed model gives its fixed effects.
    estimates, covariances
        In place of `fits`: arrays of m x k and m x k x k, or m estimates and m variances of one quantity.
    dfcom
        The degrees of freedom without gaps. By default the least among the fits (events less coefficients
        for a Cox model, and at most clusters less one), and infinite for arrays.
    terms
        Names for the k coefficients. By default their labels, or else 0 to k - 1.

    Returns
    -------
    Pooled
        The pooled table, with its tests and contrasts.

    Examples
    --------
    >>> import gpumixgb as gm
    >>> gm.pool(estimates=[1.0, 1.5, 0.5], covariances=[0.04] * 3, terms="mean").table.estimate.tolist()
    [1.0]
    """
    if (estimates is None, covariances is None) != (fits is not None,) * 2:
        raise InputError("Give either a list of fits, or both estimates= and covariances=.")
    if dfcom is not None and not (isinstance(dfcom, Real) and dfcom > 0):
        raise InputError(f"dfcom must be a positive number or None, not {dfcom!r}.")
    read = []
    if fits is not None:
        if not isinstance(fits, Iterable):
            raise InputError("fits must be a list with one fitted model for each completed table.")
        read = [read_fit(fit, number) for number, fit in enumerate(fits, 1)]
        require_several(len(read))
        estimates, covariances = [fit.estimates for fit in read], [fit.covariance for fit in read]
        dfcom = dfcom or min(fit.dfcom for fit in read)
    labels, q, u = _aligned(estimates, covariances)
    names = labels if terms is None else [terms] if isinstance(terms, str) else list(terms)
    if len(names) != len(labels) or len(set(names)) != len(names):
        raise InputError(f"terms must be {len(labels)} distinct name(s), not {names}.")
    if read and len(fixed := np.argwhere(u.diagonal(axis1=1, axis2=2) == 0)):
        table, term = fixed[0]
        raise ModelError(
            f"Fit {table + 1} has no variance for the term {names[term]!r}, so it did not estimate it. Leave "
            "the term out, or merge rare levels."
        )
    r_squared = [fit.r_squared for fit in read if fit.r_squared]
    return Pooled(
        names,
        q,
        u,
        dfcom or math.inf,
        r_squared=r_squared if len(r_squared) == len(read) else (),
        notes=read[0].notes if read else (),
        ratios=all(fit.ratios for fit in read),
    )


def _aligned(estimates: Any, covariances: Any) -> tuple[list[Hashable], np.ndarray, np.ndarray]:
    """Return the terms, with m x k and m x k x k arrays in their order."""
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


def _numbers(option: str, arrays: Any) -> np.ndarray:
    try:
        parts = [to_host(part) for part in arrays] if isinstance(arrays, list | tuple) else to_host(arrays)
        return np.array(parts, dtype=float, ndmin=1)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {option} must be numbers, of the same shape in every imputation.") from error
