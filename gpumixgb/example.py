"""A small made-up table to try things on."""

import numpy as np
import pandas as pd
from scipy.special import expit

from gpumixgb.options import check_int


def example_table(rows: int = 1000, seed: int = 0) -> pd.DataFrame:
    """Make up a health survey, with mixed types and values missing at random.

    `pressure` is 70 + 0.4 `age` + 1.2 `bmi` + 6 `smoker` plus noise, so the pooled model
    "pressure ~ age + bmi + smoker" should find those slopes. `bmi`, `smoker`, `activity`, `region` and
    `visits` have gaps, more often where the pressure is high, which biases an analysis of complete rows.

    Parameters
    ----------
    rows
        The number of rows.
    seed
        The same seed gives the same table.

    Returns
    -------
    pandas.DataFrame
        With 8 columns: a date, integers, floats, a boolean, and an ordered and an unordered category.

    Examples
    --------
    >>> import gpumixgb as gm
    >>> gm.example_table(200).shape
    (200, 8)
    """
    rows, random = check_int("rows", rows, least=1), np.random.default_rng(check_int("seed", seed, least=0))
    age = random.integers(20, 80, rows)
    region = random.choice(4, rows, p=[0.35, 0.3, 0.2, 0.15])
    activity = np.digitize(random.normal((50 - age) / 40), [-0.5, 0.7])
    bmi = np.round(np.exp(random.normal(3.25 + 0.002 * (age - 50) - 0.06 * (activity - 1), 0.14)), 1)
    smoker = random.random(rows) < expit(-0.8 - 0.5 * activity + 0.6 * (region == 1))
    pressure = np.round(70 + 0.4 * age + 1.2 * bmi + 6 * smoker + random.normal(0, 8, rows), 1)
    table = pd.DataFrame(
        {
            "examined": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 366, rows), "D"),
            "age": age,
            "region": pd.Categorical.from_codes(region, ["east", "north", "south", "west"]),
            "activity": pd.Categorical.from_codes(activity, ["low", "medium", "high"], ordered=True),
            "bmi": bmi,
            "smoker": pd.array(smoker, "boolean"),
            "visits": pd.array(random.poisson(np.exp(0.02 * (pressure - 90))), "Int64"),
            "pressure": pressure,
        }
    )
    for name, odds in {"region": -3.0, "activity": -2.3, "bmi": -1.3, "smoker": -1.8, "visits": -2.3}.items():
        table[name] = table[name].mask(random.random(rows) < expit(odds + 0.06 * (pressure - 123)))
    return table
