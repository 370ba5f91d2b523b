"""Rubin's (1987) rules, the D1 test and pooled R², on model-sized host arrays."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from gpumixgb.errors import InputError, ModelError


@dataclass(frozen=True)
class WaldTest:
    """The D1 test: `statistic` follows F(df1, df2) if every tested coefficient is zero.

    `riv` is the average relative increase in variance that the gaps cause.
    """

    statistic: float
    df1: int
    df2: float
    p_value: float
    riv: float


@dataclass(frozen=True)
class RSquared:
    """A pooled R², its 95% interval, and the fraction of missing information."""

    estimate: float
    conf_low: float
    conf_high: float
    fmi: float


def require_several(m: int) -> None:
    if m < 2:
        raise InputError(
            f"Pooling needs at least 2 imputations, not {m}: one cannot show how much the gaps add to the "
            "variance. Impute with m=5 or more."
        )


def moments(estimates: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute the mean estimate, and the variances within and between imputations."""
    between = (estimates - estimates[0]).var(axis=0, ddof=1)  # Exactly zero for equal estimates.
    return estimates.mean(axis=0), variances.mean(axis=0), between


def total_error(
    within: np.ndarray, between: np.ndarray, m: int, dfcom: float
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the pooled standard error and its degrees of freedom."""
    added = (1 + 1 / m) * between
    riv = np.divide(added, within, out=np.zeros_like(added), where=within > 0)
    return np.sqrt(within + added), _barnard_rubin(riv, m - 1, dfcom)


def rubin(estimates: np.ndarray, variances: np.ndarray, dfcom: float) -> dict[str, np.ndarray]:
    """Compute the columns of the pooled table, from m x k estimates and variances."""
    m = len(estimates)
    estimate, ubar, b = moments(estimates, variances)
    added = (1 + 1 / m) * b
    t, riv = ubar + added, added / ubar
    std_error, df = total_error(ubar, b, m, dfcom)
    low, high = interval(estimate, std_error, df, 0.95)
    return {
        "estimate": estimate,
        "std_error": std_error,
        "df": df,
        "p_value": 2 * special.stdtr(df, -np.abs(estimate) / std_error),
        "conf_low": low,
        "conf_high": high,
        "ubar": ubar,
        "b": b,
        "t": t,
        "riv": riv,
        "lambda_": added / t,
        "fmi": (riv + 2 / (df + 3)) / (riv + 1),
        "mc_error": np.sqrt(b / m),
    }


def interval(
    estimate: np.ndarray, std_error: np.ndarray, df: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the ends of Student's confidence interval."""
    margin = _t_quantile(df, (1 + level) / 2) * std_error
    return estimate - margin, estimate + margin


def _t_quantile(df: np.ndarray, share: float) -> np.ndarray:
    """Find Student's quantiles. SciPy takes microseconds for each, so many are interpolated in 1 / df."""
    if np.size(df) < 500 or not df.min() >= 0.5 or df.min() == df.max() == math.inf:
        return special.stdtrit(df, share)
    curve = np.polynomial.Chebyshev.interpolate(
        lambda inverse: np.log(special.stdtrit(1 / inverse, share)), 24, [0, 1 / df.min()]
    )
    return np.exp(np.concatenate([curve(part) for part in np.array_split(1 / df, len(df) // 16384 + 1)]))


def _shrunk(dfcom: float) -> float:
    """Compute the degrees of freedom when nothing is missing."""
    return dfcom * (1 - 2 / (dfcom + 3))


@np.errstate(divide="ignore")
def _barnard_rubin(riv: np.ndarray, between_df: float, dfcom: float) -> np.ndarray:
    """Compute Barnard and Rubin's (1999) degrees of freedom, also for riv = 0 and infinite dfcom."""
    return 1 / ((riv / (1 + riv)) ** 2 / between_df + (1 + riv) / _shrunk(dfcom))


def wald(estimates: np.ndarray, covariances: np.ndarray, dfcom: float) -> WaldTest:
    """Run the D1 test of Li, Raghunathan and Rubin (1991) that all k coefficients are zero."""
    m, k = estimates.shape
    within = covariances.mean(axis=0)
    scale = np.sqrt(np.diag(within))
    sizes, axes = np.linalg.eigh(within / np.outer(scale, scale))
    if sizes[0] <= 1e-13 * sizes[-1]:
        raise ModelError(
            "These terms cannot be tested together, as their covariance matrix is singular. "
            "Test fewer terms: with cluster=, fewer than there are clusters."
        )
    whitened = estimates / scale @ axes / np.sqrt(sizes)
    riv = (1 + 1 / m) * float((whitened - whitened[0]).var(axis=0, ddof=1).mean())
    statistic = float((whitened.mean(axis=0) ** 2).mean()) / (1 + riv)
    df2 = _wald_df(riv, k, m, dfcom)
    tail = special.chdtrc(k, k * statistic) if df2 > 1e12 else special.fdtrc(k, df2, statistic)
    return WaldTest(statistic, k, df2, float(tail), riv)


def _wald_df(riv: float, k: int, m: int, dfcom: float) -> float:
    """Compute Reiter's (2007) denominator degrees of freedom, which tend to Li et al.'s as dfcom grows.

    His expansion needs k (m - 1) > 4 and enough complete-data degrees of freedom. Elsewhere the large-sample
    value of Li et al. is combined with dfcom in Barnard and Rubin's way.
    """
    s = k * (m - 1)
    if s <= 4:
        return float(_barnard_rubin(np.array(riv), s * (1 + 1 / k) / 2, dfcom))
    a, complete = riv * s / (s - 2), _shrunk(dfcom)
    large_sample = 4 + (s - 4) * (1 + 1 / a) * (1 + 1 / a) if a else math.inf
    if math.isinf(dfcom):
        return large_sample
    c1, c2 = complete - 2 * (1 + a), complete - 4 * (1 + a)
    if c2 <= 0:
        return 1 / (1 / large_sample + (1 + riv) / complete)
    series = c1 / (1 + a) ** 2 + (8 * c1 / c2 + 4) / (1 + a) + 4 / c1 + 16 * c1 / c2**2 + 8 / c2
    return 4 + c2 / (1 + a**2 * series / (s - 4))


def pool_r_squared(values: np.ndarray, rows: np.ndarray) -> RSquared:
    """Pool R² as Harel (2009) does: Rubin's rules on Fisher's z of its root, with a normal interval."""
    if rows.min() <= 3:
        raise ModelError("A pooled R² needs at least 4 rows.")
    z = np.arctanh(np.sqrt(values.clip(0, 1 - 1e-15)))
    pooled = {
        name: each.item() for name, each in rubin(z[:, None], 1 / (rows[:, None] - 3), math.inf).items()
    }
    centre, margin = pooled["estimate"], 1.96 * pooled["std_error"]
    estimate, low, high = (math.tanh(max(z, 0)) ** 2 for z in (centre, centre - margin, centre + margin))
    return RSquared(estimate, low, high, pooled["fmi"])
