"""Run a study once, and sum up many runs' bias, coverage and width."""

import zlib
from time import process_time

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bench.validity.imputers import Imputers
from bench.validity.studies import Study


def analyse(study: Study, tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Pool by Rubin's rules: each estimand's estimate, 95% interval, and within and between variances.

    The degrees of freedom are those of Barnard and Rubin (1999).
    """
    fits, m = [study.estimate(table) for table in tables], len(tables)
    names = pd.Index(list(fits[0]), name="estimand")
    estimates, variances, dfs = np.array([[fit.get(name, (np.nan,) * 3) for fit in fits] for name in names]).T
    estimate, within, between, df = estimates.mean(axis=0), variances.mean(axis=0), 0.0, dfs[0]
    if m > 1:
        between = (1 + 1 / m) * estimates.var(axis=0, ddof=1)
        added = between / (within + between)
        df = 1 / (added**2 / (m - 1) + (df + 3) / ((df + 1) * df * (1 - added)))
    half = stdtrit(df, 0.975) * np.sqrt(within + between)
    interval = {"low": estimate - half, "high": estimate + half}
    return pd.DataFrame({"estimate": estimate, **interval, "within": within, "between": between}, names)


def one_run(name: str, study: Study, n: int, method: str, imputers: Imputers, run: int) -> pd.DataFrame:
    """Draw, ampute, impute and pool. Every method meets the same table and gaps in the same run.

    `full` is the estimate with no gaps, and `cpu_seconds` is this process's time in imputing, so not R's.
    """
    rng = np.random.default_rng([zlib.crc32(name.encode()), n, run])
    table = study.draw(rng, n)
    holes, began = study.ampute(rng, table), process_time()
    tables = [table] if method == "no-gaps" else imputers.complete(method, holes, run, study)
    seconds = process_time() - began
    return analyse(study, tables).assign(full=_estimates(study, table), cpu_seconds=seconds)


def truth(study: Study, n: int) -> pd.Series:
    """Estimate the population's values closely enough to judge the intervals of samples of n rows.

    A real table is its own population. Otherwise 250 n rows are drawn, but from 200,000 to 5 million, which
    up to n = 20,000 misses the true value by about 0.06 standard errors.
    """
    if study.population:
        return _estimates(study, study.population())
    rng, size = np.random.default_rng(0), 200_000
    draws = min(-(-250 * n // size), 25)
    return sum(_estimates(study, study.draw(rng, size)) for _ in range(draws)) / draws


def _estimates(study: Study, table: pd.DataFrame) -> pd.Series:
    return pd.Series({name: estimate for name, (estimate, *_) in study.estimate(table).items()})


def summarise(runs: pd.DataFrame, true: pd.Series) -> pd.DataFrame:
    """Average the runs. As in the paper, bias is against the estimate with no gaps; coverage is of `true`.

    `bias_in_se` is in units of the pooled standard error, and `mc_error` is its Monte Carlo standard error.
    """
    value = true[runs.index].to_numpy()
    by = runs.assign(
        bias=runs.estimate - runs.full,
        coverage=(runs.low <= value) & (value <= runs.high),
        width=runs.high - runs.low,
    ).groupby("estimand", sort=False)
    means = by[["full", "bias", "coverage", "width", "within", "between"]].mean()
    std_error = (means.within + means.between) ** 0.5
    return means.assign(
        spread=by.estimate.var(),
        truth=true,
        runs=by.size(),
        bias_in_se=means.bias / std_error,
        mc_error=by.bias.sem() / std_error,
    )
