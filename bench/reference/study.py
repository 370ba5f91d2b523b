"""One table with gaps, and what is measured on the cells that each imputation puts there."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

FACTORS = ("b", "g")


def table(rows: int = 1000) -> pd.DataFrame:
    """A curved number, a skewed one, two classes and three, each missing at random given y."""
    rng = np.random.default_rng(2022)
    z1, z2, z3, first, second, third = rng.normal(size=(6, rows))
    x, w = z1 + 0.5 * z2**2 + 0.7 * first, np.exp(0.5 * z2 + 0.4 * second)
    b = (z1 + rng.logistic(size=rows) > 0.8).astype(int)
    g = np.argmax(np.stack([0 * z3, z3, z2 - 0.5]) + rng.gumbel(size=(3, rows)), axis=0)
    y = x + 0.5 * w + b + (g == 1) + third
    gaps = rng.random((rows, 4)) < 1 / (1 + np.exp(1.8 - 0.4 * y[:, None]))
    holes = pd.DataFrame({"x": x, "w": w, "b": b, "g": g}).astype(dict.fromkeys(FACTORS, "category"))
    return holes.mask(gaps).assign(y=y, z1=z1, z2=z2, z3=z3)


def measure(holes: pd.DataFrame, tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """A row for each imputation: centre, spread and dependence, over the imputed cells alone."""
    return pd.DataFrame([_statistics(holes, done.astype(float)) for done in tables])


def _statistics(holes: pd.DataFrame, done: pd.DataFrame) -> dict[str, float]:
    x, w, b, g = (done[holes[name].isna()] for name in "xwbg")
    return {
        "mean x": x.x.mean(),
        "sd x": x.x.std(),
        "cor x y": x.x.corr(x.y),
        "cor x z2^2": x.x.corr(x.z2**2),
        "mean w": w.w.mean(),
        "sd w": w.w.std(),
        "lowest tenth w": w.w.quantile(0.1),
        "cor w z2": w.w.corr(w.z2),
        "share b": b.b.mean(),
        "cor b z1": b.b.corr(b.z1),
        "share g=1": (g.g == 1).mean(),
        "cor g=1 z3": (g.g == 1).corr(g.z3),
    }


def summary(measured: pd.DataFrame) -> pd.DataFrame:
    """Each statistic's mean and SD over the imputations."""
    return measured.agg(["mean", "std"]).T.rename_axis("statistic")


def contrast(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    """Of two summaries: the difference in the original's between-imputation SDs, and the ratio of those."""
    shift = (ours["mean"] - theirs["mean"]) / theirs["std"]
    return pd.DataFrame(
        {"ours": ours["mean"], "R": theirs["mean"], "shift": shift, "sd_ratio": ours["std"] / theirs["std"]}
    )
