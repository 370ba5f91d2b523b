"""Time `describe` and `assign` beside the same work in pandas and statsmodels.

python -m bench.describe --rows 1000 1000000 --device cpu
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from statsmodels.stats.weightstats import DescrStatsW

import gpumixgb as gm

NUMBERS, CATEGORIES = ["age", "bmi", "visits", "pressure"], ["region", "activity"]


def with_pandas(tables: list[pd.DataFrame]) -> pd.Series:
    """Average each table's figures by group, and their variances for means and shares alone."""
    figures = []
    for table in tables:
        groups = table.groupby("smoker")
        numbers = groups[NUMBERS].agg(["mean", "sem", "std", "median"]).astype(float).to_numpy().ravel()
        shares = np.concatenate(
            [groups[name].value_counts(normalize=True, sort=False) for name in CATEGORIES]
        )
        figures.append([*numbers, *shares, *shares * (1 - shares)])
    return pd.DataFrame(figures).mean()


def with_statsmodels(tables: list[pd.DataFrame]) -> pd.Series:
    """Do the same with weights."""
    figures: list[list[float]] = []
    for table in tables:
        figures.append([])
        for _, group in table.groupby("smoker"):
            numbers = DescrStatsW(group[NUMBERS].to_numpy(float), group["weight"])
            figures[-1] += [*numbers.mean, *numbers.std_mean, *numbers.std, *numbers.quantile(0.5).iloc[0]]
            for name in CATEGORIES:
                figures[-1] += [*group.groupby(name, observed=False)["weight"].sum() / numbers.sum_weights]
    return pd.DataFrame(figures).mean()


def tasks(rows: int, device: str) -> dict[str, tuple[Callable[[], object], Callable[[], object]]]:
    """Pair each of our calls with its rival, which builds the completed tables as a user's loop does."""
    table = gm.example_table(rows).assign(weight=np.random.default_rng(0).uniform(1, 5, rows))
    imp = gm.impute(table, method="sample", seed=1, device=device)
    describe = partial(imp.describe, "smoker", NUMBERS + CATEGORIES)
    return {
        "describe; pandas": (describe, lambda: with_pandas(list(imp))),
        "describe with weights; statsmodels": (
            partial(describe, "weight"),
            lambda: with_statsmodels(list(imp)),
        ),
        "assign; pandas": (
            partial(imp.assign, obese="bmi >= 30"),
            lambda: [done.assign(obese=done.bmi >= 30) for done in imp],
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 1_000_000])
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.device == "cpu" else time.perf_counter

    def seconds(call: Callable[[], object], repeats: int) -> float:
        start = clock()
        for _ in range(repeats):
            call()
        return (clock() - start) / repeats

    for pair in tasks(200, arguments.device).values():  # Imports and compiles, once.
        for call in pair:
            call()
    results = [
        (task, rows, *(seconds(call, 10 if rows <= 10_000 else 1) for call in pair))
        for rows in arguments.rows
        for task, pair in tasks(rows, arguments.device).items()
    ]
    table = pd.DataFrame(results, columns=["task", "rows", "gpumixgb", "rival"])
    print(
        table.assign(ratio=table.rival / table.gpumixgb).to_string(index=False, float_format="{:.3g}".format)
    )


if __name__ == "__main__":
    main()
