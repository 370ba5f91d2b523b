"""What the default and `analysis=` should reach in each study."""

from collections.abc import Iterator, Mapping

import pandas as pd

from bench.validity.estimands import ICC
from bench.validity.groups import GROUPS

LEAST_COVERAGE = 0.90
WIDTH_RATIO = 1.15
"""Against R mice, in the first two groups of simulations, where mice itself covers."""
ICC_BIAS = 0.03
REAL_MEAN_BIAS, REAL_WORST_BIAS, MILLION_ROW_BIAS = 0.3, 0.8, 2
"""In standard errors."""
SECTION3_BIAS, SECTION3_COVERAGE = 0.05, 0.88
"""Means over the coefficients. The bias is in their own units."""


def is_icc(rows: pd.DataFrame) -> pd.Index:
    """Mark the intraclass correlations, which are judged by their bias alone."""
    return rows.index.str.startswith(ICC)


def missed(study: str, n: int, method: str, by_method: Mapping[str, pd.DataFrame]) -> list[str]:
    """List the targets that a method misses, given each method's summary of one study at one size."""
    return [target for target, met in _checks(study, n, method, by_method) if not met]


def _checks(
    study: str, n: int, method: str, by_method: Mapping[str, pd.DataFrame]
) -> Iterator[tuple[str, bool]]:
    rows = by_method[method]
    bias = rows.bias_in_se.abs()
    if study in GROUPS["real"] | GROUPS["real-holdout"]:
        yield f"mean bias at most {REAL_MEAN_BIAS}", bias.mean() <= REAL_MEAN_BIAS
        yield f"worst bias at most {REAL_WORST_BIAS}", bias.max() <= REAL_WORST_BIAS
    elif study == "section3":
        yield (
            f"mean bias at most {SECTION3_BIAS} in the coefficients",
            rows.bias.abs().mean() <= SECTION3_BIAS,
        )
        yield f"mean coverage at least {SECTION3_COVERAGE:.0%}", rows.coverage.mean() >= SECTION3_COVERAGE
    elif n >= 10**6:
        yield f"worst bias under {MILLION_ROW_BIAS}", bias.max() < MILLION_ROW_BIAS
    else:
        yield f"coverage at least {LEAST_COVERAGE:.0%}", rows.coverage[~is_icc(rows)].min() >= LEAST_COVERAGE
    yield f"ICC within {ICC_BIAS}", (rows.bias[is_icc(rows)].abs() <= ICC_BIAS).all()
    mice = by_method.get("mice")
    if (
        study in GROUPS["tuning"] | GROUPS["holdout"]
        and mice is not None
        and mice.coverage.min() >= LEAST_COVERAGE
    ):
        yield (
            f"width at most {WIDTH_RATIO} of mice's",
            round((rows.width / mice.width).max(), 2) <= WIDTH_RATIO,
        )
    if method == "analysis" and "default" in by_method:
        yield "no more bias than the default", bias.mean() <= by_method["default"].bias_in_se.abs().mean()
