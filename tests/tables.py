"""Small tables whose right answers are known, and the checks that several test files share."""

import numpy as np
import pandas as pd

import gpumixgb as gm

METHODS = ["mixgb-oob", "mixgb-boot", "mixgb-noboot", "mixgb-subsample"]


def quick(table, device="cpu", **options):
    """Impute with little work."""
    return gm.impute(table, device=device, **{"m": 2, "maxit": 1, "nrounds": 3, "seed": 1, **options})


def linear(rows=400, noise=1.0, seed=0):
    """y = 2 x + noise with every third y missing, and the true values of those."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    y = 2 * x + noise * rng.normal(size=rows)
    gaps = np.arange(rows) % 3 == 0
    return pd.DataFrame({"x": x, "y": np.where(gaps, np.nan, y)}), y[gaps]


def mixed(rows=120):
    """A float, an integer, a boolean and a text column that depend on the complete x, each with gaps."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    noisy = x + rng.normal(size=(4, rows))
    columns = {
        "y": pd.Series(noisy[0]),
        "count": pd.Series(np.round(3 * noisy[1]), dtype="Int64"),
        "flag": pd.Series(noisy[2] > 0, dtype="boolean"),
        "group": pd.Series(np.array(["a", "b", "c"])[np.digitize(noisy[3], [-0.5, 0.5])]),
    }
    return pd.DataFrame({"x": x} | {name: own.mask(rng.random(rows) < 0.2) for name, own in columns.items()})


def drawn(imp, table, name):
    """The values that fill a pandas column's gaps, a row for each imputation."""
    return np.array([done[name][table[name].isna()].to_numpy() for done in imp])


def assert_completes(done, table):
    """`done` has no gap, and is otherwise the pandas frame `table`, down to the sign of zero."""
    pd.testing.assert_index_equal(done.columns, table.columns, exact=True)
    pd.testing.assert_index_equal(done.index, table.index, exact=True)
    for position in range(table.shape[1]):
        after, before = done.iloc[:, position], table.iloc[:, position]
        seen = np.asarray(before.notna())
        assert after.dtype == before.dtype
        assert not np.asarray(after.isna()).any()
        assert list(map(repr, after.array[seen])) == list(map(repr, before.array[seen]))
