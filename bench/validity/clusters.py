"""Studies of rows within people, classes, sites and schools. n counts rows, and errors are by cluster."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from bench.validity.estimands import Regression, change, change_over_visits, icc
from bench.validity.real import Population, ranked_gaps, rdataset
from bench.validity.studies import Ampute, Draw, Study, gaps, standard

VISITS = 5
_WIDE = [f"y{visit}" for visit in range(VISITS)]

Outcomes = Callable[[Generator, int], np.ndarray]
"""Draws an array with a row for each of so many people, and a column for each visit."""


def exchangeable(rng: Generator, clusters: int, size: int = VISITS, correlation: float = 0.7) -> np.ndarray:
    """Draw standard normals with a row for each cluster, and this intraclass correlation."""
    levels, noise = rng.normal(size=(clusters, 1)), rng.normal(size=(clusters, size))
    return correlation**0.5 * levels + (1 - correlation) ** 0.5 * noise


def autoregressive(rng: Generator, people: int) -> np.ndarray:
    """Draw standard normals whose correlation is 0.8 to the power of the visits between them."""
    y = rng.normal(size=(people, VISITS))
    for visit in range(1, VISITS):
        y[:, visit] = 0.8 * y[:, visit - 1] + 0.6 * y[:, visit]
    return y


def random_trends(rng: Generator, people: int) -> np.ndarray:
    """Draw outcomes with a random intercept and a random slope over the visits."""
    return 0.8 * exchangeable(rng, people) + rng.normal(0, 0.3, (people, 1)) * np.arange(VISITS)


def _long(y: np.ndarray) -> pd.DataFrame:
    person, visit = np.indices(y.shape).reshape(2, -1)
    return pd.DataFrame({"person": person + 1, "visit": visit, "y": y.ravel()})


def cohort(rng: Generator, n: int) -> pd.DataFrame:
    """Draw people with an intraclass correlation of 0.7 and no true change."""
    return _long(exchangeable(rng, n // VISITS))


def wide_cohort(rng: Generator, n: int) -> pd.DataFrame:
    return pd.DataFrame(exchangeable(rng, n), columns=_WIDE)


def trial(outcomes: Outcomes) -> Draw:
    """Put people in two arms at random. The treated gain 0.15 at each visit."""

    def draw(rng: Generator, n: int) -> pd.DataFrame:
        table = _long(outcomes(rng, n // VISITS))
        arm = (rng.permutation(n // VISITS) % 2).repeat(VISITS)
        return table.assign(arm=arm, y=table.y + 0.15 * arm * table.visit)

    return draw


def binary_trial(rng: Generator, n: int) -> pd.DataFrame:
    """Draw a 0/1 outcome from a logistic model with a random intercept of SD 2."""
    table = trial(lambda rng, people: exchangeable(rng, people, correlation=1))(rng, n)
    return table.assign(y=(rng.random(len(table)) < expit(2 * table.y - 0.8)).astype(float))


def _drop_out(rng: Generator, y: np.ndarray) -> np.ndarray:
    """Before each later visit, a person leaves for good with chance expit(1.5 x last value - 2.2)."""
    leaves = rng.random((len(y), VISITS - 1)) < expit(1.5 * y[:, :-1] - 2.2)
    return np.column_stack([y[:, 0], np.where(leaves.cumsum(axis=1) > 0, np.nan, y[:, 1:])])


def dropout(rng: Generator, table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(y=_drop_out(rng, table.y.to_numpy().reshape(-1, VISITS)).ravel())


def wide_dropout(rng: Generator, table: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(_drop_out(rng, table.to_numpy()), columns=_WIDE)


def missed_visits(rng: Generator, table: pd.DataFrame) -> pd.DataFrame:
    """Remove later visits independently, more often for the treated and for those who began high."""
    baseline = table.groupby("person").y.transform("first")
    logit = (baseline + 0.5 * table.arm - 1).mask(table.visit == 0, -np.inf)
    return gaps("y", logit=lambda _: logit)(rng, table)


def _groups(rng: Generator, name: str, count: int, size: int) -> pd.DataFrame:
    """Lay out groups of one size, and treat half of them."""
    treated = rng.permutation(count) % 2
    return pd.DataFrame({name: np.arange(1, count + 1).repeat(size), "treated": treated.repeat(size)})


def classes(rng: Generator, n: int) -> pd.DataFrame:
    """Draw classes of 8 pupils, in which y has an intraclass correlation of 0.5."""
    table = _groups(rng, "classroom", n // 8, 8)
    x = rng.normal(size=len(table))
    return table.assign(x=x, y=0.4 * table.treated + 0.2 * x + exchangeable(rng, n // 8, 8, 0.5).ravel())


def sites(rng: Generator, n: int) -> pd.DataFrame:
    """Draw sites of 200 rows. Both x and y have a level for each site."""
    table = _groups(rng, "site", n // 200, 200)
    x, noise = (exchangeable(rng, n // 200, 200, 0.2).ravel() for _ in range(2))
    z = 0.5 * x + rng.normal(size=len(table))
    return table.assign(z=z, x=x, y=0.4 * table.treated + 0.5 * x + 0.3 * z + noise)


def _trial_study(draw: Draw, ampute: Ampute, family: str = "gaussian", slopes: tuple[str, ...] = ()) -> Study:
    analyses = Regression("y ~ arm * visit", family, cluster="person"), icc("y", "person")
    return Study(draw, ampute, analyses, (1000,), cluster="person", random_slopes=slopes)


def _school_study(population: Population, n: int, incomplete: str, driver: str, formula: str) -> Study:
    """Draw whole schools without replacement, about n rows in all, which makes coverage conservative."""

    def draw(rng: Generator, n: int) -> pd.DataFrame:
        table = population()
        schools = table.school.unique()
        chosen = rng.choice(schools, round(len(schools) * n / len(table)), replace=False)
        return table[table.school.isin(chosen)].reset_index(drop=True)

    analyses = Regression(formula, cluster="school"), icc(incomplete, "school")
    return Study(draw, ranked_gaps([incomplete], [driver]), analyses, (n,), population, "school")


STUDIES = {
    "dropout-long": Study(
        cohort,
        dropout,
        (change_over_visits("y", "person", "visit"), icc("y", "person")),
        (500,),
        cluster="person",
    ),
    "dropout-wide": Study(wide_cohort, wide_dropout, (change(_WIDE[0], _WIDE[-1]),), (100,)),
    "missed-visits": _trial_study(trial(exchangeable), missed_visits),
    "serial": _trial_study(trial(autoregressive), dropout),
    "random-slopes": _trial_study(trial(random_trends), dropout, slopes=("visit",)),
    "binary-visits": _trial_study(binary_trial, dropout, "binomial"),
    "few-sites": Study(
        sites,
        gaps("x", "y", logit=lambda table: 0.7 * standard(table.z) - 0.8),
        (Regression("y ~ treated + x + z", cluster="site"), icc("y", "site")),
        (2400,),
        cluster="site",
    ),
    "classes-of-8": Study(
        classes,
        gaps("y", logit=lambda _: np.log(0.4 / 0.6)),
        (Regression("y ~ treated + x", cluster="classroom"), icc("y", "classroom")),
        (1600,),
        cluster="classroom",
    ),
    # The columns that are dropped would give the removed values away, or number the rows.
    "hsb82": _school_study(
        rdataset("mlmRev", "Hsb82", ["meanses", "cses"]), 3600, "ses", "mAch", "mAch ~ ses + sector + minrty"
    ),
    "chem97": _school_study(
        rdataset("mlmRev", "Chem97", ["student", "gcsecnt"]),
        5000,
        "score",
        "gcsescore",
        "score ~ gcsescore + gender + age",
    ),
}
