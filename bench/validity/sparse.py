"""Studies in which nearly all of a column is missing, so that there are few donors."""

import numpy as np
import pandas as pd
from numpy.random import Generator

from bench.validity.estimands import mean, slopes
from bench.validity.studies import Study


def line(rng: Generator, n: int) -> pd.DataFrame:
    x = rng.normal(size=n)
    return pd.DataFrame({"x": x, "y": 2 * x + rng.normal(size=n)})


def _study(percent: int) -> Study:
    def ampute(rng: Generator, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(
            y=table.y.mask(100 * rng.permutation(np.arange(len(table))) < percent * len(table))
        )

    return Study(line, ampute, (mean("y"), slopes("y ~ x")), (1000,))


STUDIES = {f"missing-{percent}": _study(percent) for percent in (95, 99)}
