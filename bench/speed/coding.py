"""A table of floats and categories as one array, and back: what the peers' users write for themselves."""

from collections.abc import Iterable

import numpy as np
import pandas as pd


def level_counts(table: pd.DataFrame) -> list[int]:
    """The number of levels of each column, or 0 for numbers."""
    return [len(kind.categories) if isinstance(kind, pd.CategoricalDtype) else 0 for kind in table.dtypes]


def encode(table: pd.DataFrame, dtype: str) -> np.ndarray:
    """Categories become their codes, and gaps NaN. The array is in column order."""
    values = np.empty(table.shape, dtype, order="F")
    for at, (levels, name) in enumerate(zip(level_counts(table), table, strict=True)):
        if levels:
            codes = table[name].cat.codes.to_numpy()
            values[:, at] = np.where(codes < 0, np.float32("nan"), codes)
        else:
            values[:, at] = table[name].to_numpy()
    return values


def decode(table: pd.DataFrame, columns: Iterable[tuple[int, np.ndarray]]) -> pd.DataFrame:
    """The table with these encoded columns, given by position. It shares the others, as copies cost time."""
    done, levels = table.copy(deep=False), level_counts(table)
    for at, values in columns:
        name = table.columns[at]
        if levels[at]:
            codes = np.clip(np.rint(values), 0, levels[at] - 1).astype("int32")
            done[name] = pd.Categorical.from_codes(codes, dtype=table[name].dtype)
        else:
            done[name] = table[name].where(table[name].notna(), values.astype(table[name].dtype))
    return done


def incomplete(table: pd.DataFrame) -> list[int]:
    """The positions of the columns with gaps, in order of increasing missingness."""
    counts = table.isna().sum().to_numpy()
    return [int(at) for at in np.argsort(counts, kind="stable") if counts[at]]
