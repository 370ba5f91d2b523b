"""How near imputed cells are to the removed ones."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

_MOST_TABLES = 5


def score(tables: Sequence[Any], truth: Mapping[str, pd.Series]) -> dict[str, float]:
    """Means over columns and tables: NRMSE and imputed over true SD for numbers, and PFC for categories."""
    scores = defaultdict(list)
    for table in tables[:_MOST_TABLES]:
        for name, true in truth.items():
            cells = table[name].iloc[true.index.to_numpy()]
            cells = cells if isinstance(cells, pd.Series) else cells.to_pandas()
            if cells.isna().any():
                raise RuntimeError(f"gaps were left in {name}")
            if isinstance(true.dtype, pd.CategoricalDtype):
                codes = cells.cat.set_categories(true.cat.categories).cat.codes
                scores["pfc"].append(np.mean(codes.to_numpy() != true.cat.codes.to_numpy()))
            else:
                drawn, wanted = cells.to_numpy("float64"), true.to_numpy("float64")
                scores["nrmse"].append(np.sqrt(np.mean((drawn - wanted) ** 2)) / wanted.std())
                scores["sd_ratio"].append(drawn.std() / wanted.std())
    return {name: float(np.mean(values)) for name, values in scores.items()}
