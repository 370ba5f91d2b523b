"""Generated tables, all complete. Numbers are float32, and the same call gives the same table."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd


def continuous(rows: int, columns: int) -> pd.DataFrame:
    """Section 4's independent standard normals."""
    return _frame(_normals(rows, columns, shared=0))


def categorical(rows: int, columns: int) -> pd.DataFrame:
    """Section 4's binary response and independent predictors of three levels."""
    return _frame(_normals(rows, columns, shared=0), [2] + [3] * (columns - 1))


def nonlinear(rows: int, columns: int, levels: Sequence[int] = ()) -> pd.DataFrame:
    """Correlated columns, of which the first three have squares, products and steps of the next five.

    `levels` has the number of levels of each leading column, with 0 for a column of numbers.
    """
    block = _normals(rows, columns, shared=0.6)
    y, x1, x2, a, b, c, d, e = block[:8]
    x2[:] = 0.5 * x2 + 0.9 * np.sin(2 * a) + 0.5 * b * np.sign(e)
    x1[:] = 0.4 * x1 + 0.45 * (a * a - 1) + 0.45 * b * d
    y[:] = 0.4 * y + 0.3 * x1 + 0.35 * x2 * c + 0.6 * (np.abs(d) - 0.8) + 0.3 * e
    return _frame(block, levels)


def grouped(rows: int, groups: int) -> pd.DataFrame:
    """`nonlinear`'s 11 columns, and a `group` that is unrelated to them."""
    return nonlinear(rows, 11).assign(group=pd.Categorical(np.arange(rows) % groups))


def clustered(rows: int, with_id: bool = True) -> pd.DataFrame:
    """`nonlinear`'s 11 columns in clusters of 10 rows. The first three have a level for each cluster."""
    table, cluster = nonlinear(rows, 11), np.arange(rows) // 10
    levels = np.random.default_rng(rows).standard_normal((cluster[-1] + 1, 3), "float32")
    table[["y", "x1", "x2"]] += levels[cluster]
    return table.assign(id=cluster + 1) if with_id else table


def _normals(rows: int, columns: int, shared: float) -> np.ndarray:
    """Standard normals, a row for each column, whose correlations are `shared` squared."""
    block = np.empty((columns, rows), "float32")
    common = shared * np.random.default_rng(columns).standard_normal(rows, "float32")

    def fill(column: int) -> None:
        np.random.default_rng(column).standard_normal(dtype="float32", out=block[column])
        if shared:
            block[column] *= (1 - shared**2) ** 0.5
            block[column] += common

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(columns)))
    return block


def _frame(block: np.ndarray, levels: Sequence[int] = ()) -> pd.DataFrame:
    def column(at: int) -> np.ndarray | pd.Categorical:
        return _cut(block[at], levels[at]) if at < len(levels) and levels[at] else block[at]

    names = ["y"] + [f"x{at}" for at in range(1, len(block))]
    with ThreadPoolExecutor() as pool:
        return pd.DataFrame(dict(zip(names, pool.map(column, range(len(block))), strict=True)), copy=False)


def _cut(values: np.ndarray, levels: int) -> pd.Categorical:
    """Levels of about equal size, coded in no order."""
    edges = np.quantile(values[:100_000], np.arange(1, levels) / levels).astype("float32")
    codes = np.random.default_rng(levels).permutation(levels).astype("int16")[np.searchsorted(edges, values)]
    return pd.Categorical.from_codes(codes, [f"l{code}" for code in range(levels)], validate=False)
