"""What pooling needs from a model that was fitted elsewhere, above all in statsmodels."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpumixgb.errors import InputError, ModelError
from gpumixgb.models.whitening import dense_coordinates

_RATIO_LINKS = {"log", "logit", "cloglog"}


@dataclass(frozen=True)
class ForeignFit:
    """One table's estimates, labelled where their names are known. `ratios` is as for `Pooled`."""

    estimates: Any
    covariance: Any
    dfcom: float
    ratios: bool = False
    r_squared: tuple[float, float, float] | None = None
    notes: tuple[str, ...] = ()


def read_fit(fit: Any, number: int) -> ForeignFit:
    """Read a fitted model or its marginal effects, and refuse one that failed. `number` is for messages."""
    if hasattr(fit, "margeff_cov"):
        return _marginal_effects(fit, read_fit(fit.results, number))
    model = getattr(fit, "model", None)
    multinomial = hasattr(model, "J") and np.ndim(getattr(fit, "params", 0)) == 2
    if not (
        hasattr(fit, "params") and hasattr(fit, "cov_params") and (multinomial or np.ndim(fit.params) == 1)
    ):
        raise InputError(
            f"Fit {number} ({type(fit).__name__}) needs a vector `params` and `cov_params()`. For other "
            "models pass estimates= and covariances=; for a formula use Imputations.pool."
        )
    names = getattr(model, "exog_names", None)
    if np.ndim(exog := getattr(model, "exog", 0)) == 2 and names:
        _refuse_collinear(np.asarray(exog, dtype=float), names, number)
    if not getattr(fit, "converged", getattr(fit, "mle_retvals", {}).get("converged", True)):
        raise ModelError(f"Fit {number} did not converge. Allow more iterations, or simplify the model.")
    _refuse_separation(fit, names, number)

    estimates, covariance, notes = fit.params, fit.cov_params(), []
    if multinomial:
        labels = [f"{level}:{name}" for level in _levels(model)[1:] for name in names or ()]
        estimates, covariance = pd.Series(np.asarray(estimates).ravel("F"), labels), np.asarray(covariance)
        return ForeignFit(estimates, covariance, _dfcom(fit), ratios=True)
    if hasattr(fit, "fe_params"):
        k = len(fit.fe_params)
        estimates, covariance = fit.fe_params, np.asarray(covariance)[:k, :k]
        notes.append("The variances of the random effects are left out.")
    if not isinstance(estimates, pd.Series) and names is not None and len(names) == len(estimates):
        estimates = pd.Series(estimates, names)
    linear = all(hasattr(fit, name) for name in ("rsquared", "rsquared_adj", "nobs"))
    r_squared = (fit.rsquared, fit.rsquared_adj, fit.nobs) if linear and np.isfinite(fit.rsquared) else None
    return ForeignFit(estimates, covariance, _dfcom(fit), _has_ratios(fit, linear), r_squared, tuple(notes))


def _refuse_collinear(exog: np.ndarray, names: list[str], number: int) -> None:
    """Name a term that the fit cannot have estimated, for which statsmodels returns a number all the same."""
    if not 0 < exog.shape[1] <= min(len(names), len(exog)):
        return
    try:
        dense_coordinates(exog, names[: exog.shape[1]])
    except ModelError as error:
        raise ModelError(f"In fit {number}: {error}") from error


def _refuse_separation(fit: Any, names: Any, number: int) -> None:
    """Name a term of a logistic or Poisson GLM whose estimate was still running off when the fit stopped.

    statsmodels calls such a fit converged. At a true maximum one more Newton step would move nothing, but
    here it moves the linear predictor of the separated rows by about 1.
    """
    model = getattr(fit, "model", None)
    family = getattr(model, "family", None)
    pair = type(family).__name__, type(getattr(family, "link", None)).__name__.lower()
    if (
        model is None
        or type(model).__name__ != "GLM"
        or pair not in (("Binomial", "logit"), ("Poisson", "log"))
    ):
        return
    beta = np.asarray(fit.params)
    step = np.linalg.lstsq(-model.hessian(beta, scale=1.0), model.score(beta, scale=1.0), rcond=0)[0]
    if np.abs(model.exog @ step).max() > 0.5:
        term = names[int(np.argmax(np.abs(step) * model.exog.std(axis=0)))]
        raise ModelError(
            f"Fit {number} has no finite estimate for {term!r}: the outcome is predicted perfectly in some "
            "rows (separation). Merge rare levels, or leave the term out."
        )


def _levels(model: Any) -> list[str]:
    """List the levels of a multinomial model's outcome."""
    labels = getattr(model, "_ynames_map", {})
    return [str(labels.get(j, j)) for j in range(model.J)]


def _marginal_effects(effects: Any, fit: ForeignFit) -> ForeignFit:
    if effects.margeff_cov is None or effects.margeff_options["at"] == "all":
        raise InputError(
            "Effects at each row cannot be pooled. Use get_margeff() with at='overall' or 'mean'."
        )
    model, values = effects.results.model, np.asarray(effects.margeff)
    names = [
        name for name, varies in zip(model.exog_names, np.ptp(model.exog, axis=0), strict=False) if varies
    ]
    if values.ndim == 2:
        names = [f"{level}:{name}" for level in _levels(model) for name in names]
    return ForeignFit(pd.Series(values.ravel("F"), names), np.asarray(effects.margeff_cov), fit.dfcom)


def _has_ratios(fit: Any, linear: bool) -> bool:
    """Tell whether the coefficients may be logarithms of ratios. Those of an unknown model may."""
    model = getattr(fit, "model", None)
    link = getattr(getattr(model, "family", None), "link", None) or getattr(model, "link", None)
    if link is not None and type(link).__name__.lower() in _RATIO_LINKS:
        return True
    if hasattr(model, "distr"):  # An ordered model.
        return getattr(getattr(model, "distr", None), "name", None) == "logistic"
    if link is not None or linear or hasattr(fit, "fe_params") or type(model).__name__ == "RLM":
        return str(getattr(model, "endog_names", "")).removeprefix("np.").startswith(("log(", "log1p("))
    return True


def _dfcom(fit: Any) -> float:
    """Count rows, or a Cox model's events, less coefficients. It is at most the clusters less one."""
    model = getattr(fit, "model", None)
    df = getattr(fit, "df_resid_inference", None) or getattr(fit, "df_resid", None)
    if (status := getattr(model, "status", None)) is not None:
        df = int(np.count_nonzero(status)) - len(fit.params)
    df = math.inf if df is None else float(df)
    if np.ndim(groups := getattr(model, "groups", 0)) == 1:
        df = min(df, len(pd.unique(np.asarray(groups))) - 1)
    return max(df, 1)
