"""The studies: how a complete table is drawn, how it loses cells, and what is estimated from it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from bench.validity.estimands import Analysis, Estimates, Regression, mean, sd, share, slopes

Draw = Callable[[Generator, int], pd.DataFrame]
Ampute = Callable[[Generator, pd.DataFrame], pd.DataFrame]


@dataclass(frozen=True)
class Study:
    """How tables of n rows are drawn, lose cells and are analysed.

    `population` reads the real table that rows are drawn from. `cluster` and `random_slopes` are told to
    mice's two-level methods, and never to gpumixgb.
    """

    draw: Draw
    ampute: Ampute
    analyses: tuple[Analysis, ...]
    sizes: tuple[int, ...] = (1000, 20_000)
    population: Callable[[], pd.DataFrame] | None = None
    cluster: str | None = None
    random_slopes: tuple[str, ...] = ()

    @property
    def model(self) -> tuple[str, str] | None:
        """The formula and family that an analyst would pass as `analysis` and `family`."""
        models = (analysis for analysis in self.analyses if isinstance(analysis, Regression))
        return next(((model.formula, model.family) for model in models), None)

    def estimate(self, table: pd.DataFrame) -> Estimates:
        return {name: value for analysis in self.analyses for name, value in analysis(table).items()}


def predictors(rng: Generator, n: int, count: int = 5) -> pd.DataFrame:
    """Standard normal columns z1, z2, ... with correlation 0.36."""
    values = 0.8 * rng.normal(size=(n, count)) + 0.6 * rng.normal(size=(n, 1))
    return pd.DataFrame(values, columns=[f"z{number + 1}" for number in range(count)])


def standard(values: pd.Series) -> pd.Series:
    return (values - values.mean()) / values.std()


def gaps(*columns: str, logit: Callable[[pd.DataFrame], pd.Series] | None = None) -> Ampute:
    """Remove cells independently, by default more often where y is large."""

    def ampute(rng: Generator, table: pd.DataFrame) -> pd.DataFrame:
        chance = expit(logit(table) if logit else 0.7 * standard(table.y) - 0.7)
        return table.assign(**{name: table[name].mask(rng.random(len(table)) < chance) for name in columns})

    return ampute


def with_outcome(x: Callable[[Generator, pd.DataFrame], pd.Series], count: int = 5, slope: float = 1) -> Draw:
    def draw(rng: Generator, n: int) -> pd.DataFrame:
        table = predictors(rng, n, count)
        values = x(rng, table)
        return table.assign(x=values, y=slope * values + 0.5 * table.z3 + rng.normal(0, 1.5, n))

    return draw


def plain(rng: Generator, z: pd.DataFrame) -> pd.Series:
    return 0.5 * z.z1 + 0.3 * z.z2 + rng.normal(size=len(z))


def curved(rng: Generator, z: pd.DataFrame) -> pd.Series:
    return z.z1**2 + z.z2 * z.z4 + rng.normal(0, 0.7, len(z))


def skewed(rng: Generator, z: pd.DataFrame) -> pd.Series:
    return np.exp(0.5 * z.z1 + rng.normal(0, 0.5, len(z)))


def zeros(rng: Generator, z: pd.DataFrame) -> pd.Series:
    return (rng.random(len(z)) < expit(z.z1)) * np.exp(0.5 * z.z2 + rng.normal(0, 0.6, len(z)))


def everyday(rng: Generator, n: int) -> pd.DataFrame:
    table = predictors(rng, n, 6)
    x, b = plain(rng, table), rng.random(n) < expit(0.8 * table.z1 - 1.8)
    y = x + b + 0.5 * table.z3 + rng.normal(0, 1.5, n)
    return table.assign(x=x, b=pd.Categorical(b.astype(int)), y=y)


def logistic(rng: Generator, n: int) -> pd.DataFrame:
    table = predictors(rng, n)
    x = 0.5 * table.z1 + rng.normal(size=n)
    return table.assign(x=x, y=(rng.random(n) < expit(x + 0.5 * table.z3 - 1)).astype(int))


def classes(rng: Generator, n: int) -> pd.DataFrame:
    table = predictors(rng, n)
    utility = np.column_stack([0.7 * table, np.zeros(n)]) + np.array([0.5, 0, -0.3, -1, -2.2, 0])
    level = np.argmax(utility + rng.gumbel(size=(n, 6)), axis=1)
    y = np.array([0, 1, -1, 0.5, 1.5, 0])[level] + 0.5 * table.z3 + rng.normal(0, 1.5, n)
    return table.assign(g=pd.Categorical.from_codes(level, list("abcdef")), y=y)


def pair(rng: Generator, n: int) -> pd.DataFrame:
    """x and a repeat measurement of it."""
    table = with_outcome(plain)(rng, n)
    return table.assign(again=table.x + rng.normal(0, 0.3, n))


def pair_gaps(rng: Generator, table: pd.DataFrame) -> pd.DataFrame:
    """Both measurements go missing together, and each also alone."""
    holes = gaps("x")(rng, table)
    holes["again"] = holes.again.mask(holes.x.isna())
    return gaps("x", "again", logit=lambda table: table.z1 * 0.5 - 2)(rng, holes)


LINEAR = mean("x"), slopes("y ~ x + z3")

TUNING = {
    "everyday": Study(
        everyday,
        gaps("x", "b", logit=lambda table: 0.35 * table.y - 0.8),
        (mean("x"), sd("x"), share("b", 1), slopes("y ~ x + b + z3")),
    ),
    "plain": Study(with_outcome(plain, 6), gaps("x"), LINEAR, (200, 1000, 20_000)),
    "wide": Study(with_outcome(plain, 100), gaps("x"), LINEAR, (200,)),
    "logistic": Study(logistic, gaps("x"), (mean("x"), slopes("y ~ x + z3", "binomial"))),
    "curved": Study(with_outcome(curved, slope=0.5), gaps("x"), LINEAR),
    "skewed": Study(with_outcome(skewed), gaps("x"), LINEAR),
    "zeros": Study(with_outcome(zeros), gaps("x"), (*LINEAR, share("x", 0))),
    "classes": Study(classes, gaps("g"), (share("g", *"abcdef"), slopes("y ~ g + z3"))),
    "pair": Study(pair, pair_gaps, (*LINEAR, sd("again"))),
}
