"""Two studies that played no part in choosing the default's settings."""

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from bench.validity.estimands import mean, sd, share, slopes
from bench.validity.studies import Study, gaps, predictors, standard

GRADES = ["poor", "fair", "good", "very good", "excellent"]


def clinic(rng: Generator, n: int) -> pd.DataFrame:
    """An overdispersed count, an ordered grade and a rare flag explain a Poisson outcome."""
    table = predictors(rng, n, 4)
    visits = rng.poisson(rng.gamma(3, np.exp(0.4 * table.z1 + 0.5) / 3))
    grade = np.digitize(0.8 * table.z2 - 0.15 * visits + rng.logistic(size=n), [-2.5, -1, 0.5, 2])
    flag = rng.random(n) < expit(0.6 * table.z3 - 2.2)
    y = rng.poisson(np.exp(0.5 + 0.06 * visits - 0.15 * grade + 0.4 * flag + 0.2 * table.z4))
    grades = pd.Categorical.from_codes(grade, GRADES, ordered=True)
    return table.assign(visits=visits.astype(float), grade=grades, flag=flag.astype(float), y=y)


def clinic_gaps(rng: Generator, table: pd.DataFrame) -> pd.DataFrame:
    holes = gaps("visits", "flag", logit=lambda t: 0.5 * standard(t.y) - 1)(rng, table)
    return gaps("grade", logit=lambda t: 0.4 * t.z1 - 0.4 * standard(t.y) - 1)(rng, holes)


def waves(rng: Generator, n: int) -> pd.DataFrame:
    """x has a wave, a step and uneven noise; w has heavy tails; the outcome is a survival time."""
    table = predictors(rng, n)
    x = np.sin(2 * table.z1) + (table.z2 > 0.5) + rng.normal(size=n) * (0.4 + 0.5 * expit(2 * table.z3))
    w = 0.5 * np.abs(table.z4) + 0.3 * x + 0.7 * rng.standard_t(6, n)
    event, censored = rng.exponential(np.exp(-0.4 * x + 0.3 * w - 0.3 * table.z3)), rng.uniform(0, 3, n)
    return table.assign(x=x, w=w, time=np.minimum(event, censored), y=(event < censored).astype(float))


STUDIES = {
    "clinic": Study(
        clinic,
        clinic_gaps,
        (
            mean("visits"),
            mean("flag"),
            share("grade", "poor", "excellent"),
            slopes("y ~ visits + grade + flag + z4", "poisson"),
        ),
        (500, 5000),
    ),
    "waves": Study(
        waves,
        gaps("x", "w", logit=lambda table: table.y + 0.4 * table.z1 - 1.5),
        (mean("x"), sd("x"), mean("w"), slopes("Surv(time, y) ~ x + w + z3")),
        (500, 5000),
    ),
}
