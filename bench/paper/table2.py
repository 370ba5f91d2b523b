"""Table 2, from our runs and from the authors' stored results, and how it meets the targets."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from bench.paper.inputs import read_complete
from bench.paper.section3 import STUDY
from bench.validity.known import SECTION3_TRUTH
from bench.validity.runner import summarise

AUTHORS = "authors' "
TARGETS = {
    "pmm": "bias near mice-default's 0.51",
    "cart": "bias near mice-cart's 0.38",
    "rf": "bias near mice-ranger's 0.39",
    "mixgb-boot": "bias near 0.36",
    "mixgb-oob": "bias at most 0.36, aim 0.29",
    "analysis": "bias at most 0.05, coverage at least 88%, 30 runs or more",
}
_STORED = {
    "full_estimate": "full",
    "full_var": "full_variance",
    "var_within": "within",
    "var_between_adj": "between",
    "var_of_estimate": "spread",
}


def ours(table: pd.DataFrame, runs: Mapping[str, list[pd.DataFrame]]) -> pd.DataFrame:
    """A row for each method and term. `spread` is the variance of the estimate over the runs."""
    fit = pd.DataFrame(STUDY.estimate(table), index=["full", "variance", "df"]).T
    truth = pd.Series(SECTION3_TRUTH, fit.index)
    parts = {}
    for method, results in runs.items():
        if results:
            stacked = pd.concat(results).assign(full=fit.full)
            parts[method] = summarise(stacked, truth).assign(
                full_variance=fit.variance, seconds=stacked.seconds.median()
            )
    return pd.concat(parts, names=["method", "term"])


def stored(path: Path) -> pd.DataFrame:
    """The authors' results in the same form. They hold no coverage or width."""
    columns = ["method", "term", "bias", "complete_case_bias", *_STORED]
    rows = read_complete(path, columns).rename(columns=_STORED)
    rows = rows.assign(method=AUTHORS + rows.method, term=rows.term.map(_our_term))
    cases = rows.drop_duplicates("term")
    cases = cases[["term", "full"]].assign(method=f"{AUTHORS}complete-cases", bias=cases.complete_case_bias)
    return pd.concat([rows.drop(columns="complete_case_bias"), cases]).set_index(["method", "term"])


def _our_term(term: str) -> str:
    """R's name for a coefficient, as formulaic spells it."""
    spelled = {"(Intercept)": "Intercept", "I(norm1^2)": "I(norm1 ** 2)"}
    return spelled.get(term) or re.sub(r"(bin1|ord1)(\d)", r"\1[T.\2]", term)


def on_one_table(results: pd.DataFrame) -> bool:
    """Whether all methods have the same full-data fit."""
    full = results.full.groupby("term")
    return bool((full.max() - full.min()).max() < 1e-6)


def as_printed(results: pd.DataFrame) -> pd.DataFrame:
    """The paper's columns and units: variances times 1000, and coverage in percent."""
    variances = {
        "total": results.within + results.between,
        "total_target": results.full_variance + results.spread,
        "within": results.within,
        "within_target": results.full_variance,
        "between": results.between,
        "between_target": results.spread,
    }
    table = pd.DataFrame(
        {
            "bias": results.bias,
            **{name: 1000 * values for name, values in variances.items()},
            "coverage": 100 * results.coverage,
            "width": results.width,
        }
    )
    return pd.concat(dict(list(table.groupby("term", sort=False))), names=["term"]).droplevel(-1)


def by_method(results: pd.DataFrame) -> pd.DataFrame:
    """Means over the 14 coefficients."""
    table = (
        results.assign(bias=results.bias.abs(), coverage=100 * results.coverage)
        .groupby("method", sort=False)
        .agg(
            runs=("runs", "max"),
            mean_abs_bias=("bias", "mean"),
            worst_bias=("bias", "max"),
            coverage=("coverage", "mean"),
            worst_coverage=("coverage", "min"),
            width=("width", "mean"),
            seconds=("seconds", "max"),
        )
    )
    return table.assign(target=table.index.map(TARGETS))
