"""Section 5: a Cox model of relapse in the US National Wilms Tumor Study."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import gpumixgb as gm
from bench.paper.inputs import read_complete, read_csv
from bench.validity.estimands import slopes
from gpumixgb.errors import InputError

TERMS = ("histol", "age1", "age2", "stage1", "tumdiam", "histol:age1", "histol:age2", "stage1:tumdiam")
FORMULA = f"Surv(trel, relaps) ~ {' + '.join(TERMS)}"
FULL = "full data"
PAPER = {
    FULL: (4.10, -0.66, 0.10, 1.35, 0.07, -2.64, -0.06, -0.08),
    "complete-cases": (6.75, -1.21, 0.14, 2.59, 0.17, -4.59, -0.06, -0.13),
    "mice-default": (4.10, -0.67, 0.10, 1.20, 0.07, -2.65, -0.04, -0.07),
    "mice-cart": (4.32, -0.59, 0.10, 1.46, 0.07, -2.95, -0.04, -0.09),
    "mice-ranger": (4.39, -0.62, 0.10, 1.08, 0.08, -2.98, -0.05, -0.06),
    "mixgb": (4.19, -0.63, 0.10, 1.10, 0.05, -2.71, -0.04, -0.05),
    "mixgb-boot": (4.11, -0.64, 0.10, 1.31, 0.07, -2.65, -0.05, -0.08),
}
"""Table 4, as printed."""
_KEPT = ("trel", "tsur", "relaps", "dead", "study", "histol", "instit", "yr", "specwgt", "tumdiam")
_INCOMPLETE = ["histol", "tumdiam", "stage1"]


def read_full(path: Path) -> pd.DataFrame:
    """nwtsco, with age in two parts and stage in two groups. As in the paper, every column is a number."""
    raw = read_complete(path, [*_KEPT, "age", "stage"])
    coded = raw.assign(age1=raw.age.clip(upper=1), age2=raw.age.clip(lower=1), stage1=raw.stage > 2)
    return coded.drop(columns=["age", "stage"]).astype(float)


def read_gaps(path: Path, full: pd.DataFrame) -> pd.DataFrame:
    """The full table, less the cells that the file lacks."""
    given = read_csv(path, _INCOMPLETE).astype(float)
    if len(given) != len(full) or not given.fillna(full).equals(full[_INCOMPLETE]):
        raise InputError(f"{path} is not the full table with gaps. Keep its rows, in the same order.")
    return full.assign(**given)


def draw_gaps(full: pd.DataFrame, seed: int) -> pd.DataFrame:
    """By the authors' mechanism."""
    rng, relapse = np.random.default_rng(seed), full.relaps.astype(int)
    by_histology = np.array([[0.2, 0.1], [0.6, 0.4]])[relapse, full.instit.astype(int)]
    by_weight = np.array([[0.1, 0.5], [0.5, 0.1]])[relapse, (full.specwgt >= 800).astype(int)]
    chances = np.column_stack([by_histology, by_weight, by_histology])
    return full.assign(**full[_INCOMPLETE].mask(rng.random(chances.shape) < chances))


def fits(
    full: pd.DataFrame, holes: pd.DataFrame, methods: Sequence[str], m: int, seed: int, device: str
) -> pd.DataFrame:
    """A row for each method and term, ours and then the paper's."""
    parts = {FULL: _single(full)}
    for method in methods:
        if method == "complete-cases":
            parts[method] = _single(holes.dropna())
        else:
            chosen = {"analysis": FORMULA} if method == "analysis" else {"method": method}
            imp = gm.impute(holes, m=m, seed=seed, device=device, **chosen)
            parts[method] = imp.pool(FORMULA).table[["estimate", "std_error", "mc_error"]]
    paper = {f"paper's {name}": pd.DataFrame({"estimate": column}, TERMS) for name, column in PAPER.items()}
    return pd.concat(parts | paper, names=["method", "term"])


def table4(fits: pd.DataFrame) -> pd.DataFrame:
    """A row for each method. `distance` is its mean absolute difference from the full-data fit."""
    table = fits.estimate.unstack().loc[fits.index.unique("method"), list(TERMS)]
    return table.assign(distance=(table - table.loc[FULL]).abs().mean(axis=1))


def _single(table: pd.DataFrame) -> pd.DataFrame:
    fit = pd.DataFrame(slopes(FORMULA)(table), index=["estimate", "variance", "df"]).T
    return fit[["estimate"]].assign(std_error=fit.variance**0.5)
