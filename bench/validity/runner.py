"""Repeat a study, and sum up bias, coverage and width."""

import zlib
from functools import cache

import numpy as np
import pandas as pd
from scipy.stats import t as student

import gpumixgb as gm
from bench.validity.imputers import Imputers
from bench.validity.studies import Study

_CELLS_FOR_TRUTH = 40_000_000


def analyse(study: Study, tables: list[pd.DataFrame]) -> pd.DataFrame:
    """A row for each estimand: its estimate, 95% interval, and within and between variances."""
    fits = [study.estimate(table) for table in tables]
    rows = {}
    for name in fits[0]:
        estimates, variances, df = np.array([fit.get(name, (np.nan,) * 3) for fit in fits]).T
        if len(fits) > 1:
            row = gm.pool(estimates=estimates, covariances=variances, dfcom=df[0]).table.iloc[0]
            rows[name] = row.estimate, row.conf_low, row.conf_high, row.ubar, row.t - row.ubar
        else:
            half = student.ppf(0.975, df[0]) * variances[0] ** 0.5
            rows[name] = estimates[0], estimates[0] - half, estimates[0] + half, variances[0], 0.0
    columns = ["estimate", "low", "high", "within", "between"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("estimand")


def one_run(name: str, study: Study, n: int, method: str, imputers: Imputers, run: int) -> pd.DataFrame:
    """Every method meets the same table and gaps in the same run. `full` is the estimate with no gaps."""
    rng = np.random.default_rng([zlib.crc32(name.encode()), n, run])
    table = study.draw(rng, n)
    result = analyse(study, imputers.complete(method, study.ampute(rng, table), run, study.model))
    return result.assign(full=pd.Series({name: full for name, (full, *_) in study.estimate(table).items()}))


@cache
def truth(study: Study) -> pd.Series:
    """Each estimand in the population, as a very large sample shows it."""
    rng = np.random.default_rng(0)
    size = 200_000
    draws = max(2, _CELLS_FOR_TRUTH // study.draw(rng, size).size)
    fits = [study.estimate(study.draw(rng, size)) for _ in range(draws)]
    return pd.Series({name: np.mean([fit[name][0] for fit in fits]) for name in fits[0]})


def summarise(runs: pd.DataFrame, true: pd.Series) -> pd.DataFrame:
    """Bias is against the estimate with no gaps, and coverage is of the true value, as in the paper."""
    value = true[runs.index].to_numpy()
    by = runs.assign(
        bias=runs.estimate - runs.full,
        coverage=(runs.low <= value) & (value <= runs.high),
        width=runs.high - runs.low,
    ).groupby("estimand", sort=False)
    means = by[["full", "bias", "coverage", "width", "within", "between"]].mean()
    return means.assign(spread=by.estimate.var(), truth=true, runs=by.size())
