"""Studies of `analysis=`: outcomes with squares or interactions. The first is the paper's Section 3."""

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit
from scipy.stats import norm

from bench.validity.estimands import slopes
from bench.validity.studies import Ampute, Draw, Study, gaps, predictors, standard

SECTION3 = (
    "y ~ norm1 + norm2 + norm3 + norm5 + norm7 + bin1 + ord1"
    " + I(norm1**2) + norm2:norm3 + norm5:bin1 + norm7:ord1"
)
SECTION3_TRUTH = (0, 1, 1, 1, 1, 1, 1, -1, -2, 1, 1, -3, -2, 1)


def section3_table(rng: Generator, n: int) -> pd.DataFrame:
    """Equation 3.1. norm1 to norm4 correlate at 0.6, as in the authors' stored table; their text says 0.5."""

    def block(count: int, correlation: float) -> np.ndarray:
        return correlation**0.5 * rng.normal(size=n) + (1 - correlation) ** 0.5 * rng.normal(size=(count, n))

    n1, n2, n3, n4 = block(4, 0.6)
    n5, n6, latent = block(3, 0.7)
    b = (latent > 0).astype(int)
    n7, n8, latent = block(3, 0.7)
    o = np.digitize(latent, norm.ppf([0.25, 0.75]))
    y = n1 + n2 + n3 + n5 + n7 + b - o + n1**2 + n2 * n3 - 3 * n5 * b + n7 * np.array([0, -2, 1])[o]
    numbers = {f"norm{i}": column for i, column in enumerate((n1, n2, n3, n4, n5, n6, n7, n8), 1)}
    return pd.DataFrame(
        {"y": y + rng.normal(size=n), **numbers, "bin1": pd.Categorical(b), "ord1": pd.Categorical(o)}
    )


def section3_gaps(rng: Generator, table: pd.DataFrame) -> pd.DataFrame:
    drivers = {"norm4": ("norm1", "norm2", "norm3"), "norm6": ("norm5", "bin1"), "norm8": ("norm7", "ord1")}
    holes = table.copy()
    for driver, columns in drivers.items():
        chance = np.array([0.6, 0.1, 0.6])[pd.qcut(table.y + table[driver], 3, labels=False)]
        for name in columns:
            holes[name] = table[name].mask(rng.random(len(table)) < chance)
    return holes


def _covariates(rng: Generator, n: int) -> pd.DataFrame:
    table = predictors(rng, n, 3)
    x = 0.5 * table.z1 + rng.normal(size=n)
    return table.assign(x=x, b=pd.Categorical((rng.random(n) < expit(0.5 * table.z2 + 0.3 * x)).astype(int)))


def _signal(table: pd.DataFrame) -> pd.Series:
    b = table.b.astype(int)
    return 0.5 * table.x + 0.5 * b - table.x * b


def linear(rng: Generator, n: int) -> pd.DataFrame:
    table = _covariates(rng, n)
    return table.assign(y=2 * _signal(table) + rng.normal(size=n))


def logistic(rng: Generator, n: int) -> pd.DataFrame:
    table = _covariates(rng, n)
    return table.assign(y=(rng.random(n) < expit(2 * _signal(table) - 0.5)).astype(float))


def survival(rng: Generator, n: int) -> pd.DataFrame:
    table = _covariates(rng, n)
    event, censored = rng.exponential(np.exp(-_signal(table))), rng.exponential(2, n)
    return table.assign(time=np.minimum(event, censored), y=(event < censored).astype(float))


def outside(rng: Generator, n: int) -> pd.DataFrame:
    """w is not in the formula, and drives both the outcome and the gaps."""
    table = linear(rng, n)
    w = rng.normal(size=n)
    return table.assign(w=w, y=table.y + 1.5 * w)


def outcome_gaps(*outcome: str) -> Ampute:
    """x, b and each part of the outcome go missing more often where z1 is large."""
    return gaps("x", "b", *outcome, logit=lambda table: 0.7 * table.z1 - 1.2)


def _study(draw: Draw, ampute: Ampute, formula: str, family: str = "gaussian", n: int = 2000) -> Study:
    return Study(draw, ampute, (slopes(formula, family, intercept=True),), (n,))


COX = "Surv(time, y) ~ x * b"
STUDIES = {
    "section3": _study(section3_table, section3_gaps, SECTION3, n=10_000),
    "logistic-interaction": _study(logistic, gaps("x", "b"), "y ~ x * b", "binomial"),
    "cox-interaction": _study(survival, gaps("x", "b"), COX),
    "outside": _study(outside, gaps("x", "b", logit=lambda t: t.w + 0.5 * standard(t.y) - 0.7), "y ~ x * b"),
    "linear-outcome-gaps": _study(linear, outcome_gaps("y"), "y ~ x * b"),
    "logistic-outcome-gaps": _study(logistic, outcome_gaps("y"), "y ~ x * b", "binomial"),
    "cox-outcome-gaps": _study(survival, outcome_gaps("time", "y"), COX),
}
